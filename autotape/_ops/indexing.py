"""Reading, writing and adding at an index.

An index is the static basic index `index`; or integer `arrays`, which broadcast together and index
the leading axes; or both, where `index` has an `AT` for each of the arrays and they are scalars.
`autotape.numpy` reduces every other form to these. A written value has the target's dtype, and
broadcasts to the shape that a read would have.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core import Op, ShapeError, Spec, Tensor
from autotape._core.op import declare
from autotape._core.shapes import broadcast_shapes, is_known, shape_of
from autotape._core.tensor import data_of
from autotape._core.types import Array, Arrays, Data, Flags, Index, Params, Result, Shape, Tangents
from autotape._kernels.rows import add_into
from autotape._ops.cotangents import Cleared, Masked, Scattered
from autotape._ops.linear import batch_all, expand, reshape, with_rank, zeros
from autotape._ops.parameters import SIZE, WHOLE, each, takes
from autotape._ops.structure import cast, copy, inverse_permutation, transpose

AT = "at"


def key_of(arrays: Arrays, index: Index) -> Index:
    """What NumPy is to index with."""
    if not (arrays and index):
        return tuple(arrays) or index
    given = iter(arrays)
    return tuple([int(next(given)) if item == AT else item for item in index])


def _leading(x: Array, index: Index, skipped: int) -> tuple[Index, tuple[int, ...]]:
    """A basic index and then a transpose, after which the axes of `AT` follow the first few."""
    items = spell_out((*[slice(None)] * skipped, *index), x.ndim)
    kept = [item for item in items if type(item) is not int]
    axes = sorted(range(len(kept)), key=lambda i: i >= skipped and kept[i] != AT)
    return tuple([slice(None) if item == AT else item for item in items]), tuple(axes)


def spell_out(index: Index, ndim: int) -> Index:
    """A basic index with an int or a slice for every axis, and no ellipsis."""
    missing = ndim - sum(item is not None and item is not ... for item in index)
    ellipses = [i for i, item in enumerate(index) if item is ...]
    if missing < 0:
        raise IndexError(f"too many indices for a tensor with {ndim} dimensions")
    if len(ellipses) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    at = ellipses[0] if ellipses else len(index)
    return (*index[:at], *[slice(None)] * missing, *index[at + 1 :])


def _slice_length(item: slice, dim: Any) -> Data:
    if all(part is None or type(part) is int for part in (item.start, item.stop, dim)):
        return len(range(*item.indices(dim)))
    if item.start is None and item.stop is None and item.step in (None, 1, -1):
        return dim
    if item.step not in (None, 1):
        return len(range(*item.indices(dim)))

    def edge(at: Any, default: Any) -> Data:
        return default if at is None else max(dim + at, 0) if at < 0 else min(dim, at)

    return max(edge(item.stop, dim) - edge(item.start, 0), 0)


def indexed_shape(shape: Shape, arrays: Arrays, index: Index) -> Shape:
    if arrays and not index:
        return (*broadcast_shapes(*map(shape_of, arrays)), *shape[len(arrays) :])
    dims, result = iter(shape), []
    for item in spell_out(index, len(shape)):
        if item is None:
            result.append(1)
        elif isinstance(item, slice):
            result.append(_slice_length(item, next(dims)))
        elif item == AT:
            next(dims)
        elif not -(dim := next(dims)) <= item < dim:
            raise IndexError(f"index {item} is out of bounds for an axis of size {dim}")
    return tuple(result)


def _batch_arrays(mapped: Flags, arrays: Arrays, size: Any) -> list[Array]:
    """Index arrays for a batched target: each example looks in its own row."""
    ndim = max(len(shape_of(array)) - is_mapped for array, is_mapped in zip(arrays, mapped))
    rows = np.arange(size).reshape(size, *[1] * ndim)
    return [rows, *[with_rank(a, ndim) if m else a for a, m in zip(arrays, mapped)]]


def _getitem_batch(op: Op, mapped: Flags, x: Array, *arrays: Array, index: Index) -> Array:
    if arrays and index and any(mapped[1:]):
        basic, axes = _leading(x, index, mapped[0])
        x = transpose(getitem(x, index=basic), axes=axes)
    elif index or not arrays:
        part = getitem(x, *arrays, index=(slice(None), *index))
        # A small view that a tape saves would keep the whole alive, once for each write to it.
        is_small = type(data := data_of(part)) is np.ndarray and 16 * data.size <= x.size
        return copy(part, order="K") if is_small else part
    size = (x, *arrays)[list(mapped).index(True)].shape[0]
    rows, *aligned = _batch_arrays(mapped[1:], arrays, size)
    return getitem(x, *([rows] if mapped[0] else []), *aligned, index=())


def _getitem(x: Data, *arrays: object, index: Index) -> Data:
    if arrays and index:
        return x[key_of(arrays, index)]
    if len(arrays) == 1 and x.ndim > 1 and x.flags.c_contiguous:
        return x.take(arrays[0], 0)  # faster than indexing, for whole rows
    return x[arrays or index]


def _getitem_layout(x: Data, *arrays: Data, index: Index) -> Data:
    if arrays and not index:
        return x[*[array.astype(np.intp) for array in arrays]]
    return x[*[{slice: slice(None), int: 0, str: 0}.get(type(item), item) for item in index]]


def _only_adds_axes(index: Index) -> bool:
    return None in index and all(
        x is None or x is ... or (type(x) is slice and x.start is x.stop is x.step is None)
        for x in index
    )


def _getitem_vjp(g: Array, wanted: int, out: Result, inputs: Arrays, params: Params) -> Result:
    if _only_adds_axes(index := params["index"]):
        return (reshape(g, shape=inputs[0].shape),)
    return (Scattered(g, tuple(inputs[1:]), index),)


def _is_index_item(x: object, operands: Sequence[Spec]) -> bool:
    if type(x) is slice:
        return all(part is None or WHOLE(part, operands) for part in (x.start, x.stop, x.step))
    return x is None or x is ... or type(x) is int or (type(x) is str and x == AT)


def _can_index(x: Spec, *arrays: Spec, index: Index) -> bool:
    are_integers = all(array.dtype.kind in "iu" for array in arrays)
    are_placed = index.count(AT) == len(arrays) and not any(array.shape for array in arrays)
    return are_integers and len(arrays) <= x.ndim and (are_placed or not index)


getitem = declare(
    "getitem",
    _getitem,
    takes(0, ..., index=each(_is_index_item), fits=_can_index),
    infer=lambda x, *arrays, index: Spec(indexed_shape(x.shape, arrays, index), x.dtype),
    batch=_getitem_batch,
    vjp=_getitem_vjp,
    jvp=lambda tangents, out, inputs, params: getitem(tangents[0], *inputs[1:], **params),
    saves=lambda wanted: (-1 << 1, False),
    layout=_getitem_layout,
    rearranges=True,
)


def flip(x: Array, axis: int = -1) -> Array:
    return getitem(x, index=(*[slice(None)] * (axis % x.ndim), slice(None, None, -1)))


def flipped(x: Array, count: int) -> Array:
    """`x` reversed along its last `count` axes."""
    return getitem(x, index=(..., *[slice(None, None, -1)] * count))


def window(x: Array, starts: Shape, lengths: Shape) -> Array:
    """A part of the last axes of `x`, with zeros where it reaches outside."""
    lead = x.shape[: x.ndim - len(lengths)]
    source, target = [], []
    for start, length, size in zip(starts, map(int, lengths), map(int, x.shape[len(lead) :])):
        first = max(start, 0)
        last = max(first, min(start + length, size))
        source.append(slice(first, last))
        target.append(slice(first - start, last - start))
    common, shape = getitem(x, index=(..., *source)), (*lead, *lengths)
    if common.shape == shape:
        return common
    return setitem(zeros(Spec(shape, x.dtype)), common, index=(..., *target))


def resized(x: Array, *lengths: int) -> Array:
    """`x` with its last axes cut, or padded with zeros, to `lengths`."""
    fits = x.shape[x.ndim - len(lengths) :] == lengths
    return x if fits else window(x, (0,) * len(lengths), lengths)


def _infer_write(x: Spec, value: Spec, *arrays: Spec, index: Index) -> Spec:
    region = indexed_shape(x.shape, arrays, index)
    if broadcast_shapes(region, value.shape) != region:
        raise ShapeError(f"the value does not broadcast to the indexed shape {region}")
    return Spec(x.shape, x.dtype)


def _can_write(x: Spec, value: Spec, *arrays: Spec, index: Index) -> bool:
    return value.dtype == x.dtype and _can_index(x, *arrays, index=index)


def _writer(name: str, in_place: Any, vjp: object) -> Op:
    def kernel(x: Data, *others: Any, index: Index) -> Data:
        x = np.asarray(x)
        if x.size > 1 and not any(x.strides) and not x.flat[0].tobytes().strip(b"\0"):
            return in_place(np.zeros(x.shape, x.dtype), *others, index=index)
        return in_place(x.copy("C" if 0 in x.strides else "K"), *others, index=index)

    def batch(op: Op, mapped: Flags, *operands: Array, index: Index) -> Array:
        x, value, *arrays = batch_all(mapped, operands)[0], *operands[1:]
        if arrays and index and any(mapped[2:]):
            basic, axes = _leading(x, index, 1)
            part = transpose(getitem(x, index=basic), axes=axes)
            part = batch(op, [True, *mapped[1:]], part, value, *arrays, index=())
            return setitem(x, transpose(part, axes=inverse_permutation(axes)), index=basic)
        if arrays and not index:
            arrays = _batch_arrays(mapped[2:], arrays, x.shape[0])
        else:
            index = (slice(None), *index)
        if mapped[1]:
            value = with_rank(value, len(indexed_shape(x.shape, arrays, index)) - 1)
        return op(x, value, *arrays, index=index)

    def jvp(tangents: Tangents, out: Array, inputs: Arrays, params: Params) -> Array:
        x = zeros(out) if tangents[0] is None else tangents[0]
        value = out.dtype.type(0) if tangents[1] is None else tangents[1]
        return op(x, value, *inputs[2:], **params)

    op: Op = declare(
        name,
        kernel,
        takes(0, 0, ..., index=each(_is_index_item), fits=_can_write),
        infer=_infer_write,
        batch=batch,
        vjp=vjp,
        jvp=jvp,
        saves=lambda wanted: (-1 << 2, False),
        in_place=in_place,
        routes=True,
        allocates=True,
    )
    return op


def _set(x: Data, value: Data, *arrays: object, index: Index) -> Data:
    x[key_of(arrays, index) if arrays and index else arrays or index] = value
    return x if x.ndim else x[()]


def _surviving_writes(shape: Shape, arrays: Arrays) -> Array:
    """Where an index repeats, NumPy keeps the last value written."""
    positions = broadcast_shapes(*map(shape_of, arrays))
    order = np.arange(math.prod(positions)).reshape(positions)
    if is_known(positions + shape) and 0 < order.size**2 < math.prod(shape[: len(arrays)]):
        # Comparing each with the later ones is less work than marking the array.
        is_later: Array = order.reshape(-1, 1) < order.reshape(-1)
        for array, size in zip(arrays, shape):
            flat = reshape(expand(cast(array, np.intp) % size, positions), shape=(order.size,))
            is_later = is_later & (reshape(flat, shape=(order.size, 1)) == flat)
        survives = ~np.any(is_later, axis=1)
    else:
        last = setitem(expand(np.intp(0), shape[: len(arrays)]), order, *arrays, index=())
        survives = getitem(last, *arrays, index=()) == order
    return reshape(survives, shape=(*positions, *[1] * (len(shape) - len(arrays))))


def _setitem_vjp(g: Array, wanted: int, out: Any, inputs: Sequence[Any], params: Params) -> Result:
    arrays, written = tuple(inputs[2:]), None
    if wanted & 2:
        written = getitem(g, *arrays, **params)
        if any(map(shape_of, arrays)):
            written = Masked(written, _surviving_writes(g.shape, arrays))
        elif not isinstance(written, Tensor):
            written = written.copy()  # a view would stop `g` from being cleared in place
    return Cleared(g, arrays, params["index"]) if wanted & 1 else None, written


def _flat_rows(arrays: Arrays, shape: Shape) -> Data:
    """One index for the leading axes taken together. Only the first may be left out of bounds."""
    rows = np.asarray(arrays[0], np.intp)
    for array, dim in zip(arrays[1:], shape[1:]):
        rows = rows * dim + np.arange(dim)[array]
    return rows


def _add(x: Any, value: Any, *arrays: Any, index: Index) -> Data:
    if not arrays and type(value) is np.ndarray and value.ndim > 1:
        add_into(x[index], value)
    elif not arrays:
        x[index] += value
    elif index:
        x[key_of(arrays, index)] += value
    elif not any(map(shape_of, arrays)):
        x[*map(int, arrays)] += value
    elif value is np.True_ and x.dtype == bool:
        x[arrays] = True
    elif x.ndim > 1 and x.flags.c_contiguous and x.size:
        # ufunc.at has a fast loop for one dimension only.
        rows, row_shape = _flat_rows(arrays, x.shape), x.shape[len(arrays) :]
        width = math.prod(row_shape)
        if not row_shape:
            flat = rows
        elif rows.size * width > 2 * x.size:  # looking rows up is the faster way to number them
            flat = np.arange(x.size).reshape(-1, width).take(rows, 0)
        else:
            flat = (rows * width)[..., None] + np.arange(width)
        flat = flat.reshape(rows.shape + row_shape)
        spread = value if shape_of(value) == flat.shape else expand(value, flat.shape)
        np.add.at(x.reshape(-1), flat.reshape(-1), spread.reshape(-1))
    else:
        np.add.at(x, arrays, value)
    return x if x.ndim else x[()]


def _add_at_vjp(g: Array, wanted: int, out: Result, inputs: Arrays, params: Params) -> Any:
    return g if wanted & 1 else None, getitem(g, *inputs[2:], **params) if wanted & 2 else None


def _infer_nonzero(mask: Spec, count: int) -> tuple[Spec, ...]:
    return (Spec((count,), np.dtype(np.intp)),) * mask.ndim


def _nonzero_batch(op: Op, mapped: Flags, mask: Array, count: int) -> tuple[Array, ...]:
    size = mask.shape[0]
    return tuple(reshape(i, shape=(size, count)) for i in nonzero(mask, count=size * count)[1:])


# A shape may not depend on data, so the caller counts first, which in a trace is a guard.
nonzero = declare(
    "nonzero",
    lambda mask, count: np.nonzero(mask),
    takes(1, count=SIZE),
    infer=_infer_nonzero,
    batch=_nonzero_batch,
)
setitem = _writer("setitem", _set, _setitem_vjp)
add_at = _writer("add_at", _add, _add_at_vjp)
