"""One call of a function that has a derivative of its own.

The function runs hidden from the recorders. They see one op, which returns the function's results
and carries the `CustomCall` as its rule (see `rules`).
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autotape._autodiff.boundary import as_result, deliver
from autotape._autodiff.capture import Capture, Substitution, cut
from autotape._autodiff.closures import rebound
from autotape._autodiff.custom.surroundings import Surroundings
from autotape._core import NoRuleError, Op, ShapeError, StateError, Tensor, Variable, nests
from autotape._core.context import using
from autotape._core.execute import execute
from autotape._core.following import is_followed
from autotape._core.foreign import Foreign, is_weak
from autotape._core.reading import snapshot
from autotape._core.shapes import same_shape
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Array, Arrays, Flags, Func, Nest
from autotape._ops.structure import identity
from autotape.numpy._conversion import array, as_tensor, constant


def is_array(x: object) -> bool:
    return isinstance(x, Tensor | np.ndarray | np.generic) and x.dtype.kind in "biufc"


def _is_source(x: object) -> bool:
    return type(x) is Tensor and is_followed(node_if_any(x))


def handle(x: Array) -> Tensor:
    """A saved value or a gradient, as a tensor that the user's code may write to."""
    return identity(x) if isinstance(x, Tensor) else constant(np.asarray(x))


class CustomCall:
    """The rule's inputs are the array arguments, then the tensors that were captured."""

    op: Op
    variable_cure = ""  # how else a rule could cover a captured variable

    def __init__(self, fun: Func, kwargs: dict[str, Any]) -> None:
        self.fun, self.kwargs = fun, kwargs
        self.name = getattr(fun, "__name__", "the function")
        self.surroundings = Surroundings()

    def value_in(self, result: object) -> Nest:
        return result

    def prepare(self, result: object) -> None:
        """Fix what the rule will see."""

    def run(self, args: Sequence[object]) -> Nest:
        leaves, self.in_structure = nests.flatten_objects(tuple(args), _is_source)
        self.places = [i for i, x in enumerate(leaves) if is_array(x) and not is_weak(x)]
        self.static = [None if is_array(x) and not is_weak(x) else x for x in leaves]
        inputs = [snapshot(as_tensor(leaves[i])) for i in self.places]
        capture = Capture()
        arguments = self.arguments([capture.argument(x) for x in inputs])
        with using(capture.hidden()), capture:
            result = self.fun(*arguments, **self.kwargs)
            outputs, self.out_structure = self._outputs(result)
            outputs = [cut(y) for y in outputs]  # they leave by the proper way
            # By position among the inputs. What `prepare` captures is read by the rule alone.
            self.read_by_function = dict(enumerate(capture.handles.values(), len(inputs)))
            for x in self.static:
                if isinstance(x, Tensor):  # a traced Python number, which only the rule may read
                    snapshot(x)
            self.prepare(result)
        self.fun = rebound(self.fun, lambda x: x)  # a loop may go on to rebind what it closes over
        self.captured, values = capture.finish()
        params = {"rule": self, "count": len(outputs)}
        results = list(execute(self.op, (*outputs, *inputs, *values), params))
        return self.out_structure.unflatten(deliver(results, leaves))

    def _outputs(self, result: object) -> tuple[list[Tensor], nests.Structure]:
        leaves, structure = nests.flatten(self.value_in(result))
        return [as_result(x, f"the result of {self.name}") for x in leaves], structure

    def arguments(self, inputs: Arrays, others: Sequence[Any] | None = None) -> Any:
        """The call's arguments, with `inputs` for its arrays and `others` for the other leaves."""
        given = dict(zip(self.places, inputs))
        leaves = self.static if others is None else others
        return self.in_structure.unflatten(given.get(i, x) for i, x in enumerate(leaves))

    def handles(self, inputs: Arrays) -> Nest:
        return self.arguments([handle(x) for x in inputs[: len(self.places)]])

    def as_at_the_call(self, inputs: Arrays) -> Substitution:
        self.surroundings.check(self.name)
        return Substitution(self.captured, [handle(x) for x in inputs[len(self.places) :]])

    def rerun(
        self, past: Substitution, arguments: Any, outs: Arrays, wanted: Flags
    ) -> tuple[Any, list[Tensor]]:
        """Call the function again, inside `past`: its result, and the leaves of its value."""
        result = self.fun(*arguments, **self.kwargs)
        again, _ = self._outputs(result)
        skipped = any(wanted[i] and id(x) in past.unread for i, x in self.variables().items())
        if skipped or len(again) != len(outs) or not all(map(_agree, again, outs)):
            raise StateError(
                f"{self.name} gave a different result when it was run again for its derivative. "
                "It must depend only on its arguments, tensors and variables: draw random numbers "
                "with at.random, and do not change or replace what it reads."
            )
        return result, again

    def variables(self) -> dict[int, Variable]:
        """Those that the function read, by position among the inputs."""
        return {i: x for i, x in self.read_by_function.items() if isinstance(x, Variable)}

    def refuse_captured(self, flows: Flags, covered: Iterable[Variable] = ()) -> None:
        nodes = {node_if_any(variable) for variable in covered}  # which their snapshots share
        for i, x in self.read_by_function.items():
            if flows[i] and node_if_any(x) not in nodes:
                kind, cure = (
                    ("variable", self.variable_cure) if isinstance(x, Variable) else ("tensor", "")
                )
                raise NoRuleError(
                    f"{self.name} reads a {kind} that is being differentiated but is not a "
                    "positional argument, so its custom rule does not cover it. Pass it as an "
                    f"argument{cure}."
                )

    def checked(self, derivative: Any, like: Array, what: str) -> Array:
        if derivative is None or like.dtype.kind not in "fc":
            return None
        derivative = array(derivative)
        if not same_shape(derivative.shape, like.shape):
            raise ShapeError(
                f"the custom rule of {self.name} returned a {what} of shape {derivative.shape} "
                f"for a value of shape {like.shape}"
            )
        return snapshot(derivative) if isinstance(derivative, Tensor) else derivative.copy()


def _agree(a: Array, b: Array) -> bool:
    a, b = (data_of(x) for x in (a, b))
    if isinstance(a, Foreign) or isinstance(b, Foreign):
        return same_shape(a.shape, b.shape)
    is_equal = np.array_equal(a, b)
    if is_equal or a.shape != b.shape or a.dtype.kind not in "fc":
        return is_equal
    # The first run may have been compiled, and have rounded differently.
    slack = np.finfo(a.dtype).eps ** 0.75 * np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, 0, slack, equal_nan=True)
