"""NumPy's writes and views, on immutable values.

A write computes a new value for the root of a family of views and rebinds the root's handle.
Each view reads itself again from its parent when it is next used.
"""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from autotape._core.context import Context, Recorder, current, using
from autotape._core.errors import WriteError, warn
from autotape._core.execute import execute
from autotape._core.following import is_followed, links_of
from autotape._core.foreign import Foreign, owner_of
from autotape._core.links import TapeTensor
from autotape._core.op import Op
from autotape._core.orders import UNKNOWN, blank, order_of, set_order, two_wide
from autotape._core.reading import refreshed, snapshot
from autotape._core.shapes import is_known
from autotape._core.tensor import Tensor, twin, wrap
from autotape._core.types import Array, Arrays, Data, NDArray, Params

Read = Callable[[Array], Array]  # parent -> view
Write = Callable[[Array, Array], Array]  # parent, new view -> new parent

_VARIABLE_VIEW = (
    "a slice, transpose or reshape of a Variable is a snapshot, so a write to it would be lost. "
    "Index the variable once (v[i, j] = x), call v.assign, or write to a .copy()."
)
_WATCHED_BASE = (
    "A tensor was written while a view of it is a source. What was read from the tensor itself, as "
    "in `x *= 2`, does not count towards the view's derivative. Watch the whole tensor instead."
)
_SPOILED = (
    "this array may share memory with one that was written: NumPy's reshape or ravel is a view or "
    "a copy by the memory order, which is not known here. Take x = x.copy() before reshaping to "
    "get a view, or use x.flatten() to get a copy."
)


class History:
    """What the views of a root need to know about it."""

    __slots__ = (
        "context", "doubtful", "last_slice", "lock", "original", "swap", "version",
        "watched_views", "writes",
    )  # fmt: skip

    def __init__(self, lock: str | None = None) -> None:
        self.lock = lock  # why it cannot be written
        self.version = self.writes = 0
        self.context: Context | None = None  # where it last changed
        self.last_slice: object = None  # these two are for `numpy/_swaps.py`
        self.swap: object = None
        self.original: NDArray | None = None  # these two are for `layouts.py`
        self.doubtful: list[weakref.ref[Tensor]] | None = None
        self.watched_views: list[weakref.ref[Tensor]] = []

    def changed(self, context: Context) -> None:
        self.version += 1
        self.writes += 1
        self.context = context


class View:
    __slots__ = (
        "former", "history", "index", "items", "parent", "read", "version", "watched_at", "write",
        "writes",
    )  # fmt: skip

    def __init__(self, parent: Tensor, read: Read, write: Write | None, index: object) -> None:
        self.parent, self.read, self.write = parent, read, write
        self.history = history_of(parent)
        self.index = self.history.last_slice = index  # the basic index that it reads, if any
        self.version, self.writes = self.history.version, self.history.writes
        self.items: Any = index  # the same, also where it has traced integers
        self.watched_at = -1
        self.former: list[tuple[weakref.ref[TapeTensor], int]] = []  # its nodes, and `writes` then

    def _is_stale(self) -> bool:
        # A watched view is a source in its own right until its data really changes.
        return self.version != self.history.version and self.watched_at != self.history.writes

    def refresh(self, tensor: Tensor) -> None:
        if self.version == self.history.version:
            return
        stale = []
        while tensor._view is not None and tensor._view._is_stale():
            stale.append((tensor, tensor._view))
            tensor = tensor._view.parent
        # The recorders that saw the root change must see this too, even if they have closed.
        context = self.history.context or current()
        for tensor, view in reversed(stale):
            if tensor._node is not None:
                while view.former and view.former[-1][0]() is None:
                    view.former.pop()
                view.former.append((weakref.ref(tensor._node), view.writes))
            with using(_with_followers(context, tensor) if view.has_same_data() else context):
                tensor._rebind(view.read(view.parent))
            view.version, view.writes = self.history.version, self.history.writes

    def has_same_data(self) -> bool:
        return self.writes == self.history.writes


class Pending(View):
    """The value of a tensor that is computed when it is first used. It is then no view."""

    __slots__ = ()

    def __init__(self, parent: Tensor, read: Read, index: int, history: History) -> None:
        self.parent, self.read, self.history = parent, read, history
        self.index: int = index

    def refresh(self, tensor: Tensor) -> None:
        with using(self.history.context or current()):
            value = self.read(self.index)
        tensor._view = None
        tensor._rebind(value)


def pending(parent: Tensor, read: Read, indices: range, like: Data) -> list[Tensor]:
    """`read(i)` for each index. Until then, `like` stands for the data."""
    history = History()
    history.context = current()
    tensors = []
    for i in indices:
        tensors.append(tensor := wrap(like))
        tensor._view = Pending(parent, read, i, history)
    return tensors


def _with_followers(context: Context, tensor: Tensor) -> Context:
    """A view that is read again only for a new watcher stays known to recorders that closed."""
    links = [link for link in links_of(tensor._node) if link.recorder.follows(link)]
    recorders = [link.recorder for link in links if isinstance(link.recorder, Recorder)]
    closed = [r for r in recorders if not r.open and r not in context.entered]
    return Context((*closed, *context.active), (*closed, *context.entered))


def history_of(tensor: Tensor) -> History:
    if type(tensor._view) is Pending:
        tensor._view.refresh(tensor)
    if tensor._view is not None:
        return tensor._view.history
    if tensor._history is None:
        tensor._history = History()
    return tensor._history


def view(
    parent: Array,
    read: Read,
    write: Write | None = None,
    result: Array = None,
    index: object = None,
) -> Array:
    """`read(parent)`, kept in step with `parent`. Without `write` it is read-only."""
    if result is None:
        result = read(parent)
    if type(parent) is Tensor:
        if not parent._data.shape and is_scalar(parent):  # NumPy copies it into an array first
            if write:
                return result if index is None else as_array(result)
            parent = snapshot(parent)
        result._view = View(parent, read, write, index)
        if result._order is UNKNOWN and (strided := layout(result)) is not None:
            set_order(result, order_of(strided))
    elif isinstance(parent, Tensor):
        as_array(result, _VARIABLE_VIEW)
    return result


def view_of(x: Array) -> View | None:
    return x._view if isinstance(x, Tensor) and type(x._view) is not Pending else None


def pending_of(x: object) -> Pending | None:
    return x._view if type(x) is Tensor and type(x._view) is Pending else None


def pending_runs(items: Iterable[Any]) -> list[tuple[Any, slice | None]]:
    """Each run of pending rows as their parent and a slice of it, and any other item as it is."""
    runs: list[list[Any]] = []
    parent, following = None, 0
    for x in items:
        if (row := pending_of(x)) is None:
            runs.append([x, None, None])
            parent = None
            continue
        if row.parent is not parent or row.index != following:
            runs.append([parent := row.parent, row.index, None])
        runs[-1][2] = following = row.index + 1
    return [(x, None if start is None else slice(start, stop)) for x, start, stop in runs]


def as_array(tensor: Tensor, lock: str | None = None) -> Tensor:
    """Make a new tensor an array even if it is 0-d, so that `+=` writes. A `lock` refuses that."""
    tensor._history = History(lock)
    return tensor


def is_scalar(tensor: Tensor) -> bool:
    """Whether `+=` makes a new handle, as it does for a NumPy scalar."""
    if tensor._view is not None:
        return type(tensor._view) is Pending and not tensor.shape
    history = tensor._history
    return not tensor.shape if history is None else history.lock is _VARIABLE_VIEW


def plain_class(tensor: Tensor) -> type:
    """The type of the value that `tensor` takes the place of."""
    return tensor.dtype.type if is_scalar(tensor) else np.ndarray


def _apparent_class(tensor: Tensor) -> type:
    data = tensor._data
    if (isinstance(data, Foreign) and data.stands_in) or is_followed(tensor._node):
        return plain_class(tensor)
    return Tensor


Tensor._apparent_class = staticmethod(_apparent_class)


def was_written(tensor: Tensor) -> bool:
    history = tensor._history if tensor._view is None else tensor._view.history
    return history is not None and history.writes > 0


def note_watched(tensor: Tensor) -> None:
    """Make the views of a new source follow it, and keep a watched view a source."""
    if view_of(tensor) is not None:
        history = tensor._view.history
        tensor._view.watched_at = history.writes
        history.watched_views = [ref for ref in history.watched_views if ref() is not None]
        history.watched_views.append(weakref.ref(tensor))
    elif tensor._history is not None:
        tensor._history.version += 1
        tensor._history.context = current()


def lineage(tensor: Tensor) -> list[Tensor]:
    """`tensor`, what it is a view of, and so on up to the root."""
    chain = [refreshed(tensor) if type(tensor._view) is Pending else tensor]
    while (step := chain[-1]._view) is not None:
        chain.append(step.parent)
    return chain


def is_read_only(tensor: Tensor) -> bool:
    while (step := view_of(tensor)) is not None and step.write is not None:
        tensor = step.parent
    return step is not None


def as_view(tensor: Tensor, root: Array) -> Array:
    """What `tensor` shows of its root, taken from the stand-in `root` instead."""
    for child in reversed(lineage(tensor)[:-1]):
        root = child._view.read(root)
    return root


def layout(x: Array) -> NDArray | None:
    """An ndarray with the strides that `x` would have in NumPy, or `None` if they are unknown."""
    if not isinstance(x, Tensor):
        return np.asarray(x)
    root = x if x._view is None else lineage(x)[-1]
    whole, history = root._data, root._history
    if history is not None and history.original is not None:
        whole = history.original
    elif root._order is not None or type(whole) is not np.ndarray or not whole.flags.forc:
        if isinstance(whole, Foreign):
            for scope in current().entered:
                scope.used_order = True
        if (order := order_of(root)) is UNKNOWN:
            return None
        if not is_known(root.shape):
            return blank(two_wide(root.shape), root.dtype, order) if root is x else None
        whole = blank(root.shape, root.dtype, order)
    return whole if root is x else np.asarray(as_view(x, whole))


def write(target: Tensor, change: Callable[[Tensor], Array]) -> None:
    """Replace the value of `target`, and so of its aliases, by `change(target)`."""
    if type(target) is Tensor:
        _write(target, change)
    else:
        with target._lock:
            _write(target, change)


def overwrite(variable: Tensor, value: Array) -> None:
    """`write` a new value of the variable's own shape and dtype. The caller holds its lock."""
    history, context = history_of(variable), current()
    if isinstance(value, Tensor) or context.active or history.lock:
        _write(variable, lambda _: value if isinstance(value, Tensor) else wrap(value))
    else:
        variable._data = value
        history.changed(context)


def _write(target: Tensor, change: Callable[[Tensor], Array]) -> None:
    history = history_of(target)
    if history.lock:
        raise WriteError(history.lock)
    chain = lineage(target)
    if is_read_only(target):
        raise WriteError("assignment destination is read-only, as in NumPy; write to a .copy()")
    context = current()
    for interceptor in context.interceptors:
        interceptor.before_write(chain[-1])
    if not context.routine and type(chain[-1]) is Tensor:
        for scope in context.entered:
            scope.showed_order = True
    if history.doubtful:
        _spoil_others(history.doubtful, chain[-1], context)
    if history.watched_views:
        _merge_watched_views(history, target)
    order = order_of(chain[-1])
    value = change(target)
    for child in chain[:-1]:
        value = child._view.write(child._view.parent, value)
    if len(chain) > 1 and _is_laid_out_otherwise(value, chain[-1]):
        value, rearranged = snapshot(chain[-1]), value
        value[...] = rearranged
    chain[-1]._rebind(snapshot(value))
    if type(chain[-1]) is Tensor and order != order_of(chain[-1]):  # the new data may not show it
        set_order(chain[-1], order)
    history.changed(context)


def _refuse_spoiled(parent: Array) -> NoReturn:
    raise WriteError(_SPOILED)


def _spoil_others(group: list[weakref.ref[Tensor]], written: Tensor, context: Context) -> None:
    """Each root that may be an alias of `written` becomes a view that cannot be read."""
    others = [x for ref in group if (x := ref()) is not None and x is not written]
    others = [x for x in others if (owner := owner_of(x)) is None or owner.open]
    for other in others:
        if lock := history_of(other).lock:
            raise WriteError(lock)
        for interceptor in context.interceptors:
            interceptor.before_write(other)
    group[:] = [weakref.ref(written)]
    for other in others:
        spoil(other)


def spoil(root: Tensor) -> None:
    history, parent = history_of(root), twin(root)
    parent._history = history
    root._view = View(parent, _refuse_spoiled, None, None)
    history.lock, history.doubtful = _SPOILED, None
    history.version += 1
    history.writes += 1


@contextmanager
def holding(root: Tensor, value: Tensor) -> Iterator[None]:
    """For a block that is traced apart, `root` and its views show `value`."""
    history, old = history_of(root), twin(root)
    before = history.lock, history.doubtful, history.context
    root._rebind(value)
    history.version, history.context, history.doubtful = history.version + 1, current(), None
    try:
        yield
    finally:
        root._rebind(old)
        root._view, root._order = None, old._order
        history.lock, history.doubtful, history.context = before
        history.version += 1
        history.writes += 1


def _is_laid_out_otherwise(new: Tensor, old: Tensor) -> bool:
    """A write must keep the memory order, which decides whether a later reshape is a view."""
    a, b = new._data, old._data
    return type(a) is type(b) is np.ndarray and a.strides != b.strides


def _merge_watched_views(history: History, target: Tensor) -> None:
    """Views are about to be read again from their root, so it must depend on those watched."""
    refs, history.watched_views = history.watched_views, []
    views = [(v, twin(v)) for ref in refs if (v := ref()) is not None]
    for watched, value in views:
        if is_followed(value._node):
            if any(base is target for base in lineage(watched)[1:]):
                warn(_WATCHED_BASE)
            write(watched, lambda _, value=value: value)  # type: ignore[misc]


def _references(holder: object, field: str) -> int:
    return sys.getrefcount(getattr(holder, field))


_SOLE_REFERENCE = _references(SimpleNamespace(array=np.empty(1)), "array")


def is_sole_holder(holder: object, field: str) -> bool:
    """Whether nothing but this field refers to what it holds."""
    return _references(holder, field) == _SOLE_REFERENCE


def owns_buffer(holder: object, field: str = "_data") -> bool:
    """Whether nothing but a tensor, or this field of some holder, can see its array's memory."""
    return (
        type(getattr(holder, field)) is np.ndarray
        and getattr(holder, field).base is None
        and is_sole_holder(holder, field)
    )


def update(op: Op, target: Array, others: Arrays, params: Params) -> Array:
    """`op(target, *others)` for a caller that is done with the old value of `target`."""
    if not isinstance(target, Tensor):
        return op(target, *others, **params)
    is_final = type(target) is Tensor or current().routine  # a scope may restore a variable
    kernel = op.in_place if is_final and owns_buffer(refreshed(target)) else None
    return execute(op, (target, *others), params, kernel)
