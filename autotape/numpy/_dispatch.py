"""From a call of a NumPy function or ufunc to its implementation on tensors.

An implementation has NumPy's signature without `out`, which is handled here. A keyword that it
lacks is treated like a function that has no implementation at all. Whatever else it refuses is left
to the library too, if nothing follows the arguments.
"""

import importlib
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from autotape._core import EscapeError, NoRuleError, Op, ShapeError, Tensor, WriteError
from autotape._core.execute import execute
from autotape._core.hooks import FUNCTIONS, LAZY_FUNCTIONS
from autotape._core.reading import plain_data
from autotape._core.rich import bare
from autotape._core.shapes import broadcast_shapes, dtype_of, read_only, shape_of
from autotape._core.tensor import data_of
from autotape._core.types import Array, DTypeLike, Func
from autotape._core.views import view_of, write
from autotape._ops import primitives as ops
from autotape.numpy._conversion import holds_tensor, operand
from autotape.numpy._result_orders import ordered, policy_of
from autotape.numpy._rich import are_free, goes_to_library, heeded_by, rich_among

F = TypeVar("F", bound=Func)
_POSITIONAL = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
REFUSALS = TypeError, ValueError, AttributeError, IndexError


def implements(*functions: object) -> Callable[[F], F]:
    """Register the implementation of functions, ufuncs or `(ufunc, "method")` pairs."""

    def register(implementation: F) -> F:
        FUNCTIONS.update({f: ordered(implementation, policy_of(f)) for f in functions})
        return implementation

    return register


def if_present(name: str) -> list[Any]:
    """For `implements`: the function of that name, unless this version of NumPy lacks it."""
    return [getattr(np, name)] if hasattr(np, name) else []


def lookup(function: object) -> Func | None:
    if function not in FUNCTIONS:
        for library, ours in LAZY_FUNCTIONS.items():
            if library in sys.modules:
                importlib.import_module(ours)
    return FUNCTIONS.get(function)


class _Signature(NamedTuple):
    by_position: int  # how many arguments the implementation takes as NumPy does
    later_names: list[str]  # NumPy's names for the positions after those
    keywords: frozenset[str] | None  # None if it takes any
    defaults: dict[str, Any]  # NumPy's


@cache
def _signature(function: Any, implementation: Any) -> _Signature:
    ours = inspect.signature(implementation).parameters.values()
    try:
        theirs = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        theirs = []
    names = [p.name for p in theirs if p.kind in _POSITIONAL]
    kinds = [p.kind for p in ours]
    count = sum(kind in _POSITIONAL for kind in kinds)
    if "out" in names:
        count = min(count, names.index("out"))
    if inspect.Parameter.VAR_POSITIONAL in kinds or not names:
        count = sys.maxsize
    keywords = None if inspect.Parameter.VAR_KEYWORD in kinds else frozenset(p.name for p in ours)
    return _Signature(count, names[count:], keywords, {p.name: p.default for p in theirs})


def call(function: object, args: Sequence[object], kwargs: Mapping[str, Any]) -> Any:
    """Call a function that is not a ufunc."""
    implementation = FUNCTIONS.get(function) or lookup(function)
    if implementation is None:
        return without_rule(function, args, kwargs)
    given = (*args, *kwargs.values()) if kwargs else args
    if (rich := rich_among(given)) and goes_to_library(heeded_by(function, rich), given):
        return without_rule(function, args, kwargs)
    try:
        return _call(function, implementation, args, kwargs)
    except REFUSALS as error:
        return after_refusal(error, function, args, kwargs)


def _call(
    function: object, implementation: Func, args: Sequence[object], kwargs: Mapping[str, Any]
) -> Any:
    if not kwargs and len(args) == 1:  # spares the first look at its signature
        return implementation(*args)
    count, later_names, accepted, defaults = _signature(function, implementation)
    if len(args) <= count:
        for name, value in kwargs.items():
            if accepted is None or name not in accepted or name == "out" or value is np._NoValue:
                break
        else:
            return implementation(*args, **kwargs)
    if len(args) - count > len(later_names):
        return without_rule(function, args, kwargs, " with this many arguments")
    keywords = {**dict(zip(later_names, args[count:])), **kwargs}
    out = keywords.pop("out", None)
    for name, value in list(keywords.items()):
        if value is np._NoValue:
            del keywords[name]
        elif accepted is not None and name not in accepted:
            del keywords[name]
            if value is not defaults.get(name, inspect.Parameter.empty):
                return without_rule(function, args, kwargs, f" with the keyword `{name}`")
    result = implementation(*args[:count], **keywords)
    return result if out is None else store(out, result, casting="unsafe")


def array_ufunc(self: object, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: Any) -> Any:
    if method == "at":  # a write, which the library cannot make to a tensor
        return _ufunc_method(ufunc, method, [*map(bare, inputs)], kwargs)
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    if (rich := rich_among(inputs)) and goes_to_library(rich, (*inputs, *kwargs.values())):
        return without_rule(function, inputs, kwargs)
    try:
        if function is not ufunc:
            return _ufunc_method(ufunc, method, inputs, dict(kwargs))
        implementation = FUNCTIONS.get(ufunc) or lookup(ufunc)
        if implementation is not None:
            if kwargs:
                return _with_keywords(ufunc, implementation, inputs, dict(kwargs))
            if type(implementation) is Op and type(self) is Tensor:
                return execute(implementation, inputs)
            return implementation(*inputs)
    except REFUSALS as error:
        return after_refusal(error, function, inputs, kwargs)
    return without_rule(ufunc, inputs, kwargs)


def _with_keywords(
    ufunc: np.ufunc, implementation: Func, inputs: Sequence[object], kwargs: dict[str, Any]
) -> Any:
    if ufunc.signature and "axes" in kwargs:
        implementation = _on_axes(implementation, kwargs.pop("axes"))
    if unknown := kwargs.keys() - {"out", "where", "dtype", "casting", "order", "subok"}:
        if ufunc.signature and unknown <= set(inspect.signature(implementation).parameters):
            extra = {name: kwargs.pop(name) for name in unknown}
            return _call_ufunc(ufunc, lambda *x: implementation(*x, **extra), inputs, **kwargs)
        return without_rule(ufunc, inputs, kwargs, f" with the keyword `{min(unknown)}`")
    return _call_ufunc(ufunc, implementation, inputs, **kwargs)


def _on_axes(implementation: Any, axes: Sequence[Any]) -> Func:
    """A generalised ufunc that works on the given axes of its inputs and result, not the last."""
    cores = [np.ravel(core).tolist() for core in axes]

    def apply(*inputs: Any, **options: Any) -> Array:
        moved = [np.moveaxis(x, core, range(-len(core), 0)) for x, core in zip(inputs, cores)]
        result = implementation(*moved, **options)
        for core in cores[len(inputs) :]:
            result = np.moveaxis(result, range(-len(core), 0), core)
        return result

    return apply


def promoted(
    ufunc: Any, *inputs: Any, dtype: DTypeLike | None = None, casting: Any = "same_kind"
) -> list[Array]:
    """The inputs in the dtypes that `ufunc` computes in; raises as it would if there are none."""
    operands = [operand(x) for x in inputs]
    given = [type(x) if type(x) in (int, float, complex) else dtype_of(x) for x in operands]
    wanted = (*[None] * ufunc.nin, *[dtype] * ufunc.nout)
    loop = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout), signature=wanted, casting=casting)
    return [ops.cast(x, each) for x, each in zip(operands, loop)]


def _call_ufunc(ufunc: Any, implementation: Any, inputs: Sequence[Any], **kwargs: Any) -> Any:
    inputs, casting = [operand(x) for x in inputs], kwargs.get("casting", "same_kind")
    if kwargs.get("dtype") is not None:
        inputs = promoted(ufunc, *inputs, dtype=np.dtype(kwargs["dtype"]), casting=casting)
    if not holds_tensor(inputs) and not ufunc.signature:  # Python's own operators may raise
        implementation = ufunc
    mask = operand(kwargs.get("where", True))
    with np.errstate(**({} if mask is True else {"all": "ignore"})):  # type: ignore[arg-type]
        results = implementation(*inputs)
    outputs = []
    outs = kwargs.get("out") or [None] * ufunc.nout
    for result, out in zip(results if ufunc.nout > 1 else [results], outs):
        if mask is not True:
            result = ops.where(mask, result, result.dtype.type(0) if out is None else out)
        outputs.append(result if out is None else store(out, result, casting))
    return tuple(outputs) if ufunc.nout > 1 else outputs[0]


def _ufunc_method(ufunc: Any, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    implementation = lookup((ufunc, method))
    if implementation is None and (generic := FUNCTIONS.get((np.ufunc, method))) and lookup(ufunc):
        implementation, inputs = generic, (ufunc, *inputs)
    if implementation is None:
        return without_rule(getattr(ufunc, method), inputs, kwargs)
    (out,) = kwargs.pop("out", (None,))
    result = implementation(*inputs, **kwargs)
    return result if out is None else store(out, result, casting="unsafe")


def store(target: Any, value: Array, casting: Any = "same_kind") -> Any:
    """Overwrite a whole tensor or ndarray, as `out=` and `+=` do."""
    if not isinstance(target, Tensor):
        if isinstance(value, Tensor):
            value = plain_data(value, "Writing into an ndarray (`+=` or `out=`)")
        np.copyto(target, value, casting)
        return target
    if not np.can_cast(dtype_of(value), target.dtype, casting):
        raise NoRuleError(
            f"cannot write {dtype_of(value)} values into a tensor of {target.dtype} with casting "
            f"rule {casting!r}; create it as floats, or write `x = x + y` for `x += y`"
        )
    shape = shape_of(value)
    if shape != target.shape and broadcast_shapes(shape, target.shape) != target.shape:
        raise ShapeError(f"cannot write a result of shape {shape} into shape {target.shape}")
    write(target, lambda old: _laid_out_like(old, ops.cast(value, target.dtype)))
    return target


def _laid_out_like(old: Tensor, value: Array) -> Array:
    """A write keeps the memory order, which decides whether a later reshape is a view."""
    if isinstance(value, Tensor):
        strides = [getattr(data_of(x), "strides", None) for x in (old, value)]
        if view_of(old) or None in strides or strides[0] == strides[1]:
            return value if value.shape == old.shape else ops.expand(value, old.shape)
    return ops.setitem(old, value, index=(...,))


def full_name(function: Any) -> str:
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{full_name(owner)}.{function.__name__}"
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else function.__name__


def after_refusal(
    error: Exception, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """The library's result where ours is `error`, if it has one and nothing is followed."""
    given = (*args, *kwargs.values())
    # The first attempt may have used up an iterator, or run the user's code.
    can_repeat = not any(isinstance(x, Iterator) or inspect.isroutine(x) for x in given)
    # The library would not know of aliases, or of a memory order that the data does not show.
    if can_repeat and not isinstance(error, WriteError) and are_free(given):
        with suppress(*REFUSALS):
            return without_rule(function, args, kwargs)
    raise error


def no_rule(name: str) -> NoRuleError:
    return NoRuleError(
        f"{name} has no derivative rule, and an input is being differentiated, batched or traced. "
        "Rewrite it with other functions, give it a rule with at.custom_gradient, or pass "
        "x.numpy() to leave it out of the derivative."
    )


def without_rule(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], detail: str = ""
) -> Any:
    """NumPy's own result, provided that no derivative is lost."""
    name = full_name(function) + detail

    def plain(x: Array) -> Any:
        if isinstance(x, Tensor) and x.dtype.kind in "iu" and not x.shape:
            return x.dtype.type(operator.index(x))  # in a trace, a guard
        if isinstance(x, Tensor):  # read-only, so that a write is refused rather than lost
            return read_only(plain_data(x, name))
        return type(x)(map(plain, x)) if type(x) in (list, tuple) else x

    outs = kwargs.get("out")
    outs = outs if type(outs) is tuple else (outs,)
    try:
        args, kwargs = plain(tuple(args)), {key: plain(value) for key, value in kwargs.items()}
    except EscapeError:
        raise no_rule(name) from None
    if not any(isinstance(out, Tensor) for out in outs):
        return function(*args, **kwargs)
    buffers = tuple(np.array(out) if isinstance(out, Tensor) else out for out in outs)
    function(*args, **{**kwargs, "out": buffers if len(outs) > 1 else buffers[0]})
    results = tuple(store(out, buffer) for out, buffer in zip(outs, buffers))
    return results if len(outs) > 1 else results[0]
