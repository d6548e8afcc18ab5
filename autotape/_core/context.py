"""The stack of tapes, accumulators, `vmap`s, traces and monitors that are in effect."""

from __future__ import annotations

import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Self, TypeAlias, cast

from autotape._core import recycling
from autotape._core.adoption import ADOPTION
from autotape._core.errors import EscapeError, StateError
from autotape._core.links import Follower, Link, Nodes, TapeTensor
from autotape._core.op import Op
from autotape._core.tensor import Tensor
from autotape._core.types import Arrays, Home, Params, Result, Values

Compute: TypeAlias = Callable[[Op, Values, Params], Result]
BoundRule: TypeAlias = Callable[[Result], Result]  # a rule that lacks only the derivative
_weak = weakref.ref


class Scope(Follower):
    """Anything on the stack. Its subclasses are the ways to take part in an op."""

    transforms = False  # it differentiates, batches or traces the code inside it
    _contexts = cast("weakref.WeakSet[Context] | None", None)  # those that hold a non-recorder
    # Whether code inside it asked for the memory order of foreign data, and whether it did
    # something by which an order could show in its results.
    used_order = showed_order = False

    def __enter__(self) -> Self:
        if self.open:
            raise StateError("this block is already open; nest a new object instead")
        if ADOPTION and self.transforms:
            ADOPTION[0].enter(self)
        self.open, self._contexts = True, None
        set_context(current().with_scope(self))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.open = False
        context = current()
        set_context(Context(_omit(context.active, self), _omit(context.entered, self)))
        for other in list(self._contexts or ()):  # a thread that began in the block may have one
            other.rebuild(_omit(other.active, self), _omit(other.entered, self))
        for adoption in ADOPTION:
            adoption.leave(self)
        # NumPy answers `array[i] = tensor` with an error of its own that hides the cure.
        if type(error) is ValueError and isinstance(error.__cause__, EscapeError):
            raise error.__cause__.with_traceback(error.__traceback__) from None

    def read(self, tensor: Tensor) -> Tensor:
        """See, and perhaps replace, a variable (an `Interceptor`: any tensor) that is read."""
        return tensor

    def created(self, variable: Tensor) -> None:
        """See a variable being made."""

    def assign(self, variable: Tensor, value: Tensor) -> bool:
        """See an assignment; return true to keep it from the variable and from outer scopes."""
        return False


class Interceptor(Scope):
    """A scope that must know every tensor that comes from outside it."""

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The tensor whose identity the reads of `tensor` have here."""
        return tensor

    def before_write(self, tensor: Tensor) -> None:
        """Raise if `tensor` may not be written here."""


class Interpreter(Scope):
    """A scope that computes the ops it claims, by issuing others to the scopes before it."""

    transforms = True

    def claims(self, values: Values) -> bool:
        raise NotImplementedError

    def run(self, op: Op, operands: Arrays, params: Params) -> Result:
        """The data of the result, or a tuple of them."""
        raise NotImplementedError


class Placement(Scope):
    """A scope that chooses the device of its ops."""

    def __init__(self, target: Home) -> None:
        self.target = target


class Monitor(Scope):
    """A scope that wraps each kernel call, unseen by recorders. Their order does not matter."""

    enters_traces = False  # a trace that is opened inside it does not hide it
    defers = False  # it runs kernels later: it wraps the others, and gets copies of callers' arrays

    def around(self, op: Op, values: Values, params: Params, proceed: Compute) -> Result:
        raise NotImplementedError

    def saw(self, outputs: Sequence[Tensor], linked: bool) -> None:
        """See the results of any op before the recorders do; `linked` if one may take note."""

    def sweep(self, run: BoundRule) -> BoundRule:
        """Wrap a whole backward pass."""
        return run

    def backward(self, op: Op, node: TapeTensor, rule: BoundRule) -> BoundRule:
        """Wrap the rule that a sweep is about to run for the op that made `node`."""
        return rule

    def tangent(self, op: Op, outputs: Sequence[Tensor], rule: BoundRule) -> BoundRule:
        """Wrap the rule that an accumulator is about to run for the op that made `outputs`."""
        return rule


class Recorder(Scope):
    """A scope that sees each op after it ran, and links notes to the results."""

    transforms = True

    def __init__(self) -> None:
        self.plain = True  # all it saw was NumPy data that no other thread follows
        self._linked: list[weakref.ref[TapeTensor]] = []
        self._sweep_at = 1024
        self._recycles = False
        self.may_fuse = False  # native code may take over, and change the last bits of results
        self.large_elements = 0  # of the large operands that it has seen, if so

    def __enter__(self) -> Self:
        if not has_recorded.get():
            has_recorded.set(True)
        super().__enter__()
        self._recycles = recycling.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._recycles:
            recycling.stop()
        super().__exit__(kind, error, traceback)

    def record(
        self, op: Op, operands: Arrays, values: Values, nodes: Nodes, params: Params, result: Result
    ) -> None:
        raise NotImplementedError

    def link_new(self, node: TapeTensor, link: Link) -> None:
        """Link a result that no other thread has seen yet, until `release`."""
        link.recorder, link.next, node._link = self, node._link, link
        self.remember(node)

    def remember(self, node: TapeTensor) -> None:
        linked = self._linked
        linked.append(_weak(node))
        if (count := len(linked)) > self._sweep_at:
            self._sweep_at = sys.maxsize  # other threads may go on appending meanwhile
            linked[:count] = filter(operator.call, linked[:count])
            self._sweep_at = 1024 + 2 * len(linked)

    def count(self) -> int:
        """The number of linked nodes, and perhaps of some that have died."""
        return len(self._linked)

    def linked_nodes(self) -> list[TapeTensor]:
        return list(filter(None, map(operator.call, self._linked)))

    def release(self) -> None:
        """Free all that this recorder's links hold."""
        linked, self._linked = self._linked, []
        for ref in linked:
            link = None if (node := ref()) is None else node._link
            while link is not None:
                if link.recorder is self:
                    link.release()
                link = link.next


def _omit(scopes: tuple[Scope, ...], scope: Scope) -> tuple[Scope, ...]:
    return tuple([other for other in scopes if other is not scope])


class Context:
    """A stack of scopes. `entered` also holds those that are hidden for the moment.

    It changes only to lose a scope that has ended. Recorders stay, for views that are read later.
    """

    def __init__(self, active: tuple[Scope, ...], entered: tuple[Scope, ...]) -> None:
        self.rebuild(active, entered)
        for scope in () if self.routine else active:
            if scope.open and not isinstance(scope, Recorder):
                if scope._contexts is None:
                    scope._contexts = weakref.WeakSet()
                scope._contexts.add(self)

    def rebuild(self, active: tuple[Scope, ...], entered: tuple[Scope, ...]) -> None:
        self.active = active
        self.entered = entered
        self.recorders = [scope for scope in active if isinstance(scope, Recorder)]
        self.interceptors = [scope for scope in active[::-1] if isinstance(scope, Interceptor)]
        self.routine = len(self.recorders) == len(active) and not self.interceptors
        self.sole = active[0] if len(active) == 1 else None
        self._before: dict[Scope, Context] = {}
        self.monitors: Sequence[Monitor] = ()
        self.placements: Sequence[Placement] = ()
        if not self.routine:
            monitors = [scope for scope in active if isinstance(scope, Monitor)]
            self.monitors = sorted(monitors, key=operator.attrgetter("defers"))
            self.placements = [scope for scope in active if isinstance(scope, Placement)]

    def before(self, scope: Scope) -> Context:
        """This context with `scope` and all that was entered after it hidden, but for monitors."""
        if scope not in self._before:
            end = self.active.index(scope)
            monitors = [other for other in self.active[end:] if other in self.monitors]
            self._before[scope] = Context((*self.active[:end], *monitors), self.entered)
        return self._before[scope]

    def with_scope(self, scope: Scope) -> Context:
        return Context((*self.active, scope), (*self.entered, scope))

    def replacing(self, old: Scope, new: Scope) -> Context:
        active, entered = (
            tuple([new if scope is old else scope for scope in scopes])
            for scopes in (self.active, self.entered)
        )
        return Context(active, entered)

    def keeping(self, keep: Callable[[Scope], bool]) -> Context:
        return Context(tuple(filter(keep, self.active)), self.entered)

    def showing(self, hidden: Scope) -> Context:
        shown = [scope for scope in self.entered if scope is hidden or scope in self.active]
        return Context(tuple(shown), self.entered)


_context = ContextVar("autotape.context", default=Context((), ()))  # noqa: B039 (it has no scope to lose)
current = _context.get
set_context = _context.set

# Whether this thread or task differentiates on its own account, rather than helping another.
has_recorded = ContextVar("autotape.has_recorded", default=False)


def is_transforming() -> bool:
    """Whether a tape, an accumulator, `vmap` or a trace is in effect here."""
    for scope in current().active:  # noqa: SIM110 (adopted code asks at every call)
        if scope.transforms and scope.open:
            return True
    return False


class using:
    """Run a block in another context."""

    __slots__ = ("context", "token")

    def __init__(self, context: Context) -> None:
        self.context = context

    def __enter__(self) -> None:
        self.token = set_context(self.context)

    def __exit__(self, *exception: object) -> None:
        _context.reset(self.token)


def no_scopes() -> using:
    """Hide every scope from a kernel, whose own ops are its own business."""
    return using(Context((), current().entered))
