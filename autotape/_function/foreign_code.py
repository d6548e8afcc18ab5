"""`numpy_function`: Python that we do not follow, as one op."""

import contextlib
import functools
import inspect
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from autotape._autodiff.batching import Batched
from autotape._autodiff.boundary import NUMBERS, deliver
from autotape._autodiff.custom.call import is_array
from autotape._autodiff.transposing import Opaque
from autotape._compiler.graph import frozen
from autotape._compiler.guards import GuardedTrace
from autotape._compiler.tracing import GuardFailed, Untraceable, is_tracing
from autotape._core import ArgumentError, EscapeError, Op, ShapeError, Spec, Tensor, nests
from autotape._core.context import current
from autotape._core.execute import execute
from autotape._core.foreign import concrete, home_of, is_weak, owner_of
from autotape._core.op import declare
from autotape._core.reading import read
from autotape._core.tensor import data_of
from autotape._core.types import Array, Arrays, Data, Flags, Func, Nest, Result
from autotape._function.signatures import parse_specs
from autotape._ops import primitives as ops

_Results = tuple[list[Spec], nests.Structure]
_REMEMBERED = 64  # kinds of call whose results a function knows without a further call


class _Callee:
    """With no `__dict__`, it hides the function from guards: what that reads, it reads afresh."""

    __slots__ = ("function", "known", "name", "result")

    def __init__(self, function: Func, result: object) -> None:
        self.function, self.result = function, result
        self.name = getattr(function, "__name__", "the function")
        self.known: dict[Hashable, _Results] = {}


class _Call:
    """One call: the arguments that are no arrays, and the results' specs once they are known."""

    def __init__(self, callee: _Callee, leaves: list[Any], structure: nests.Structure) -> None:
        self.callee, self.structure = callee, structure
        self.places = [i for i, x in enumerate(leaves) if is_array(x)]
        self.numbers = {i for i in self.places if is_weak(leaves[i])}
        self.others = [None if is_array(x) else x for x in leaves]
        self.results: _Results | None = None

    def __repr__(self) -> str:
        return self.callee.name

    def __call__(self, *arrays: Data) -> list[Data]:
        leaves, name = self.others.copy(), self.callee.name
        for i, x in zip(self.places, arrays):
            leaves[i] = x.item() if i in self.numbers else np.array(x)[()]
        arguments: Any = self.structure.unflatten(leaves)
        result = self.callee.function(*arguments[0], **arguments[1])
        if self.results is None:
            found, structure = nests.flatten(result)
        else:
            found = nests.flatten_like(self.results[1], result, f"the result of {name}")
        if any(isinstance(x, Tensor) for x in found):
            raise EscapeError(
                f"{name} is a numpy_function, but returned a tensor. Pass the tensors and "
                "variables that it reads as arguments, and compute with NumPy itself."
            )
        values = [np.array(x) for x in found if isinstance(x, NUMBERS) or hasattr(x, "__array__")]
        if not found or len(values) < len(found) or not all(map(is_array, values)):
            raise ArgumentError(f"{name} must return arrays or numbers, but gave {result!r:.80}")
        self.results = self.results or ([Spec(x.shape, x.dtype) for x in values], structure)
        return list(map(self._conformed, values, self.results[0]))

    def _conformed(self, x: Data, spec: Spec) -> Data:
        if x.shape != spec.shape or not np.can_cast(x.dtype, spec.dtype, "same_kind"):
            raise ShapeError(
                f"{self.callee.name} returned {x.dtype} of shape {x.shape}, where {spec.dtype} of "
                f"shape {spec.shape} was expected. Compiled or batched, the shapes and dtypes of "
                "its arguments must fix those of its results."
            )
        return x.astype(spec.dtype, copy=False)[()]

    def find_results(self, operands: Arrays) -> None:
        """By a call of its own, unless one like it has been made."""
        specs = [(tuple(map(operator.index, x.shape)), x.dtype) for x in operands]
        key, known = (self.structure, frozen(self.others), *specs), self.callee.known
        try:
            self.results = known.get(key)
        except TypeError:  # an argument is not hashable
            key, known = (), {}
        if self.results is None:
            examples = list(map(_example, operands))
            traces = [x for x in current().entered if isinstance(x, GuardedTrace)]
            try:
                with traces[0].around_kernels() if traces else contextlib.nullcontext():
                    self(*[_made_up(*spec) if x is None else x for x, spec in zip(examples, specs)])
            except Exception as error:
                if any(x is None for x in examples):
                    error.add_note(
                        f"{self.callee.name} was called on made-up values, to find the shapes of "
                        "its results. Give them with numpy_function(f, result=...)."
                    )
                raise
            if len(known) >= _REMEMBERED:
                known.clear()
            assert self.results
            known[key] = self.results


def _example(x: Array) -> Data:
    """A value that `x` has in the present call, or `None` if that cannot be had."""
    data = data_of(read(x)) if isinstance(x, Tensor) else x
    if type(data) is Batched:
        whole = _example(data.whole)
        return None if whole is None or not len(whole) else whole[0]
    if isinstance(owner := owner_of(data), GuardedTrace):
        with contextlib.suppress(GuardFailed, Untraceable, EscapeError):
            return np.asarray(owner.example(data.value, "Finding a result's shape"))
    return None if owner else concrete(data, "numpy_function")


def _made_up(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Data:
    """Positive and unequal, so seldom singular; integers are 0, which is an index."""
    values = np.random.default_rng(0).uniform(0.5, 1, shape)
    return np.asarray(values, dtype)


def _run(*arrays: Data, call: _Call, batched: int) -> tuple[Data, ...]:
    """The first `batched` axes run over examples."""
    if not batched:
        return tuple(call(*arrays))
    batch = arrays[0].shape[:batched]
    rows = [call(*[x[i] for x in arrays]) for i in np.ndindex(batch)]
    if call.results is None:
        call.find_results([np.zeros(x.shape[batched:], x.dtype) for x in arrays])
    specs = _infer(*arrays, call=call, batched=batched)
    return tuple(
        np.array([row[i] for row in rows], dtype).reshape(shape)
        for i, (shape, dtype) in enumerate(specs)
    )


def _infer(*specs: Any, call: _Call, batched: int) -> tuple[Spec, ...]:
    if call.results is None:
        raise ShapeError("its results are not known yet")
    batch = specs[0].shape[:batched] if batched else ()
    return tuple(Spec((*batch, *shape), dtype) for shape, dtype in call.results[0])


def _batch(op: Op, mapped: Flags, *operands: Array, call: _Call, batched: int) -> Result:
    return op(*ops.batch_all(mapped, operands), call=call, batched=batched + 1)


def _no_rule(*args: Any) -> Result:
    raise Opaque(
        f"{args[-1]['call']} is a numpy_function, and so has no derivative. Give it one with "
        "at.custom_gradient or at.custom_jvp; for a higher order, the rule must have one too."
    )


foreign_call = declare(
    "numpy_function",
    _run,
    None,
    infer=_infer,
    batch=_batch,
    vjp=_no_rule,
    jvp=_no_rule,
    saves=lambda wanted: (0, False),
    volatile=True,
)


def _declared(result: object, args: Any, kwargs: Any) -> _Results:
    entries, structure = parse_specs(result(*args, **kwargs) if callable(result) else result)
    if not entries or not all(x and None not in x.shape for x in entries):
        raise ArgumentError(
            "`result` must be a shape such as (3,), a pair such as ((3,), 'float32'), an array, a "
            f"nest of those, or a function from the arguments to one; got {result!r:.80}"
        )
    specs = [Spec(tuple(map(int, x.shape)), np.dtype(x.dtype)) for x in entries if x]  # type: ignore[arg-type]
    return specs, structure


def numpy_function(f: Func, result: object = None) -> Func:
    """`f` as one op, which runs on plain arrays: at each compiled call, and for each example.

    It has no derivative but that of a `custom_gradient` or `custom_jvp` around it. A trace calls
    `f` once to find the shapes and dtypes of its results, unless `result` gives them: as a shape,
    a `(shape, dtype)` pair, an array, a nest of those, or a function from the arguments to one.

    >>> import zlib
    >>> checksum = at.numpy_function(zlib.crc32, result=((), int))
    >>> at.vmap(checksum)(np.eye(2, dtype=np.uint8))
    array([1489118142,  920527465])
    """
    if not callable(f):
        raise ArgumentError(f"numpy_function takes a function, not a {type(f).__name__}")
    if result is not None and not callable(result):
        _declared(result, (), {})
    callee = _Callee(f, result)

    @functools.wraps(f, updated=())
    def as_op(*args: object, **kwargs: object) -> Nest:
        leaves, structure = nests.flatten_objects((args, kwargs), _is_value)
        call = _Call(callee, leaves, structure)
        operands = [leaves[i] for i in call.places]
        if callee.result is not None:
            call.results = _declared(callee.result, args, kwargs)
        elif (
            is_tracing()
            or current().placements
            or any(map(home_of, operands))
            or any(monitor.defers for monitor in current().monitors)
        ):
            call.find_results(operands)
        outputs = list(execute(foreign_call, operands, {"call": call, "batched": 0}))
        assert call.results
        return call.results[1].unflatten(deliver(outputs, leaves))

    del as_op.__wrapped__  # which guards would follow
    with contextlib.suppress(ValueError):  # some built-in functions have none
        vars(as_op)["__signature__"] = inspect.signature(f)
    return as_op


def _is_value(x: object) -> bool:
    return is_array(x) or type(x) is float
