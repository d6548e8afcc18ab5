"""How values enter and leave a functional transform."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core import ArgumentError, Tensor, nests
from autotape._core.adoption import ADOPTION
from autotape._core.execute import execute
from autotape._core.following import is_followed, is_followed_elsewhere
from autotape._core.foreign import is_foreign, is_weak
from autotape._core.layouts import imitate
from autotape._core.links import TapeTensor
from autotape._core.reading import snapshot
from autotape._core.rich import warn_if_rich
from autotape._core.tensor import data_of, node_if_any, wrap
from autotape._core.types import Data, Func, Nest, is_a
from autotape._core.views import layout, owns_buffer, view_of
from autotape._ops.structure import identity
from autotape.numpy._conversion import as_mutable, constant, tensor

Argnums = int | Sequence[int]

_NUMPY = (np.ndarray, np.generic)
_ARRAYS = frozenset({Tensor, np.ndarray})
NUMBERS = (Tensor, *_NUMPY, int, float, complex)


def is_writable(x: object) -> bool:
    """Whether a function could write to `x`, and so should be given a `fresh` one."""
    return type(x) in (Tensor, np.ndarray) and not is_weak(x)


def fresh(x: Any) -> Tensor:
    """A tensor with the value of `x`, and a handle and an identity of its own."""
    if isinstance(x, Tensor):
        copy = execute(identity, (x,))
        return copy if view_of(x) is None or not x.ndim else imitate(copy, layout(x))
    if is_a(x, np.generic | int | float | complex):
        return constant(np.array(x))
    copy = as_mutable(tensor(x))
    warn_if_rich(type(x))
    return imitate(copy, x) if type(x) is np.ndarray and not x.flags.forc else copy


def differentiable(x: object, transform: str) -> Tensor:
    if not isinstance(x, NUMBERS) and not hasattr(x, "__array__"):
        raise ArgumentError(
            f"{transform} cannot differentiate an argument of type {type(x).__name__}"
        )
    result = fresh(x)
    if result.dtype.kind not in "fc":
        raise ArgumentError(
            f"{transform} cannot differentiate with respect to an integer or boolean "
            f"({result.dtype}). Pass floats (2.0, not 2), or leave it out of `argnums`; mark a "
            "dataclass's field with `field(metadata={'static': True})`."
        )
    return result


def as_result(x: object, what: str) -> Tensor:
    """One leaf of a function's result, as it is now."""
    if not isinstance(x, NUMBERS):
        raise ArgumentError(f"{what} must hold arrays or numbers, not {type(x).__name__}")
    return snapshot(x) if isinstance(x, Tensor) else fresh(x)


def _must_stay(x: Tensor) -> bool:
    node = node_if_any(x)
    if node is not None and (is_followed(node) or is_followed_elsewhere(node)):
        return True
    return is_foreign(x) and bool(data_of(x).stays)


def deliver(values: list[Any], arguments: Sequence[object]) -> list[Any]:
    """Results as tensors, if an argument was one or anything follows them; else as NumPy values.

    The list is emptied, so that arrays which nothing else refers to need not be copied.
    """
    handles = [_handle(x) for x in values]
    values.clear()
    if _has_tensor(arguments) or True in [_must_stay(x) for x in handles if isinstance(x, Tensor)]:
        seen: set[TapeTensor] = set()
        return [_adopted(x, seen) if isinstance(x, Tensor) else x for x in handles]
    return [_released(x) if isinstance(x, Tensor) else x for x in handles]


def _has_tensor(values: Sequence[object]) -> bool:
    for x in values:  # noqa: SIM110 (a generator is slower)
        if isinstance(x, Tensor):
            return True
    return False


def _handle(x: object) -> Nest:
    if isinstance(x, Tensor):
        return snapshot(x)
    if isinstance(x, _NUMPY):
        return wrap(x if x.ndim else np.asarray(x)[()])
    return x


def _adopted(x: Tensor, seen: set[TapeTensor]) -> Tensor:
    """Results that happen to be one value get an identity each, in case they become sources."""
    if (node := node_if_any(x)) is None:
        return x if is_foreign(x) else constant(data_of(x))
    if node in seen:
        return identity(x)
    seen.add(node)
    return x


def _released(x: Tensor) -> Data:
    return data_of(x) if owns_buffer(x) else x.numpy()


def partially(fun: Func, argnums: Argnums, args: Any, kwargs: Any) -> tuple[Func, Any]:
    """`fun` as a function of one nest, and that nest: the argument or arguments in `argnums`."""
    if not callable(fun):
        raise ArgumentError(
            f"cannot differentiate a {type(fun).__name__}, only a function: write at.grad(f)(x), "
            "not at.grad(f(x))"
        )
    if is_a(argnums, float) or getattr(argnums, "ndim", 0) > 0:
        raise ArgumentError(
            "argnums must be a position or a tuple of them: write at.grad(f)(x), not at.grad(f, x)"
        )
    is_single = type(argnums) is int or not isinstance(argnums, Sequence)
    numbers = [operator.index(i) for i in ([argnums] if is_single else argnums)]  # type: ignore
    if not all(-len(args) <= i < len(args) for i in numbers):
        raise ArgumentError(
            f"argnums is {argnums}, but there are {len(args)} positional arguments. Pass what you "
            "differentiate by position, not by keyword."
        )
    numbers = [i % len(args) for i in numbers]
    if len(set(numbers)) != len(numbers):
        raise ArgumentError(f"argnums names an argument twice: {argnums}")

    def of_one_nest(nest: Nest) -> Nest:
        given = dict(zip(numbers, [nest] if is_single else nest))
        positional = [given[i] if i in given else _shielded(x) for i, x in enumerate(args)]
        call = ADOPTION[0].with_data(fun) if ADOPTION else fun
        return call(*positional, **{name: _shielded(x) for name, x in kwargs.items()})

    return of_one_nest, args[numbers[0]] if is_single else tuple(args[i] for i in numbers)


def _shielded(nest: Nest) -> Nest:
    """An argument that is not differentiated, with handles of its own for its tensors."""
    if type(nest) is Tensor or type(nest) is np.ndarray:
        return snapshot(nest) if type(nest) is Tensor else nest
    if type(nest) is list and nest and _ARRAYS.issuperset(kinds := set(map(type, nest))):
        return [_shielded(x) for x in nest] if Tensor in kinds else nest
    leaves, structure = nests.flatten_objects(nest)
    if Tensor not in map(type, leaves):
        return nest
    return structure.unflatten([snapshot(x) if type(x) is Tensor else x for x in leaves])


def split_result(result: Any, has_aux: bool) -> tuple[list[Tensor], nests.Structure, Any]:
    aux = None
    if has_aux:
        if not nests.is_pair(result):
            raise ArgumentError("with has_aux=True the function must return a pair (value, aux)")
        extras, shape = nests.flatten_objects(result[1])
        result, aux = result[0], shape.unflatten(map(_private, extras))
    leaves, structure = nests.flatten(result)
    return [as_result(x, "the function's result") for x in leaves], structure, aux


def _private(x: object) -> Nest:
    return snapshot(x) if isinstance(x, Tensor) else x.copy() if is_a(x, np.ndarray) else x


def delivered(results: list[Any], aux: Nest, arguments: object) -> tuple[Nest, ...]:
    """`results`, a list of nests that the caller lets go of, and then `aux`, fit for the user."""
    leaves, structure = nests.flatten(tuple(results))
    results.clear()
    leaves, aux = with_aux(leaves, aux, arguments)
    return *structure.unflatten(leaves), aux


def with_aux(leaves: list[Any], aux: Nest, arguments: object) -> tuple[list[Any], Nest]:
    """The same for a list of arrays."""
    if aux is None:
        return deliver(leaves, _leaves_of(arguments)), None
    count, (extras, shape) = len(leaves), nests.flatten_objects(aux)
    leaves += extras
    leaves = deliver(leaves, _leaves_of(arguments))
    return leaves[:count], shape.unflatten(leaves[count:])


def _leaves_of(arguments: Nest) -> list[Any]:
    """Enough of them to tell whether any is a tensor."""
    last = arguments[-1] if arguments else ()
    return (
        last
        if type(last) is list and Tensor in map(type, last)
        else nests.flatten_objects(arguments)[0]
    )
