"""The user's function as an op's parameter: a function of its operands alone.

It becomes a graph if it can be traced. If it branches on values or leaves NumPy, it stays Python,
and the tensors that it closes over are substituted on each call.
"""

import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.optimize

from autotape._autodiff.batching import Batch
from autotape._autodiff.boundary import as_result, fresh
from autotape._autodiff.capture import Capture, Substitution
from autotape._autodiff.closures import rebound
from autotape._backends.numpy_backend import compile_graph
from autotape._compiler.control import scan
from autotape._compiler.control_ops.lists import pick, spread
from autotape._compiler.graph import Graph
from autotape._compiler.guards import GuardedTrace
from autotape._compiler.passes import prune
from autotape._compiler.staging import Flat, stage
from autotape._compiler.tracing import GuardFailed, Untraceable, is_tracing, trace_flat
from autotape._core import EscapeError, NoRuleError, Op, StateError, Tensor
from autotape._core.context import Interpreter, current, no_scopes, using
from autotape._core.following import is_followed, unseen_by
from autotape._core.foreign import concrete, owner_of
from autotape._core.op import ParamTest
from autotape._core.reading import read
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Array, ArrayLike, Arrays, Flags, Func, Result, is_a
from autotape._function.search import search
from autotape._ops.parameters import each
from autotape.numpy._conversion import array, holds_tensor


class Untraced(NamedTuple):
    """Stands in for a `Graph`."""

    replay: Flat
    check: Callable[[], None]  # raises if the function no longer computes what it did

    def run(self, *arrays: object) -> list[Any]:
        with no_scopes():
            return [np.asarray(x) for x in self.replay(*arrays)]


Callee: TypeAlias = Graph | Untraced
_RUNNERS: weakref.WeakKeyDictionary[Graph, Flat] = weakref.WeakKeyDictionary()


def runner(function: Any) -> Flat:
    """The function on NumPy data. A backend hands kernels one that it has compiled already."""
    if type(function) is not Graph:
        return function.run
    if function not in _RUNNERS:
        _RUNNERS[function] = compile_graph(prune(function))
    return _RUNNERS[function]


def checked_runner(function: Any) -> Flat:
    """For a kernel that a graph may run long after the function was given."""
    if isinstance(function, Untraced):
        function.check()
    return runner(function)


def derived(source: Callee, function: Flat, specs: Sequence[object]) -> Callee:
    """`function`, which calls `source`, in the same form."""
    if isinstance(source, Graph):
        return trace_flat(function, specs)
    source.check()
    return Untraced(function, source.check)


class _Unrecorded(Capture):
    """With no scope to hide from, a function may reuse a buffer from outside it."""

    def before_write(self, tensor: Tensor) -> None:
        pass


class Problem:
    """One call of a solver, with the user's `function` and its extra `args`."""

    def __init__(self, function: Func, args: Sequence[object], calls_back: bool = False) -> None:
        """With `calls_back`, a graph may hold the function as Python."""
        self.function, self.args, self.calls_back = function, args, calls_back
        self.handles: list[Tensor] = []
        self.values: list[Tensor] = []
        self.solution: Any = None

    def solve_now(self, solve: Callable[[], Any]) -> bool:
        """Set `solution` by SciPy's own call, if there are values to solve with.

        Returns whether that is all: whether nothing that it read is followed.
        """
        if is_tracing():
            return False
        capture = Capture() if current().active else _Unrecorded()
        try:
            with using(capture.hidden()), capture:
                self.solution = solve()
        except EscapeError:
            if not any(isinstance(scope, Batch) for scope in current().active):
                raise
        self.handles, self.values = capture.finish()
        nodes = list(map(node_if_any, self.values))
        followed = any(map(is_followed, nodes)) or unseen_by(nodes, current())
        return self.solution is not None and not followed

    def closed(self, call: Callable[..., Array], *point: Array) -> tuple[Callee, list[Tensor]]:
        """`call(function, args, *point)` as a function of the point and then of constants."""
        try:
            staged = stage([lambda *point: [call(self.function, self.args, *point)]], point)
        except GuardFailed:
            raise
        except Exception as error:  # a real mistake shows again when the function is called
            if self.calls_back and _is_differentiated_in_a_call():
                return self._called_back(call, point)
            if is_tracing():
                raise Untraceable(
                    f"the function given to a solver cannot be traced: {error}"
                ) from error
            if self.solution is None:
                raise
            return self._untraced(call, point, plain), self.values
        if staged.variables:
            raise NoRuleError("a solver's function cannot assign variables or draw random numbers")
        return staged.graphs[0], staged.constants

    def _called_back(self, call: Func, point: Arrays) -> tuple[Callee, list[Tensor]]:
        """The solver runs it as Python. Where a rule runs it, its branches become guards."""
        capture = Capture()
        with using(capture.hidden()), capture:
            call(self.function, self.args, *point)
            for x in search([self.function, *self.args]).objects:  # another branch may read these
                if isinstance(x, Tensor) and getattr(owner_of(x), "open", True):
                    read(x)
        self.handles, self.values = capture.finish()
        return self._untraced(call, point, _example), self.values

    def _untraced(self, call: Func, point: Arrays, value_of: Func) -> Untraced:
        function, args = rebound(self.function, _copied), list(map(_copied, self.args))
        handles, example = self.handles, list(map(value_of, [*point, *self.values]))

        def replay(*operands: Array) -> list[Array]:
            with Substitution(handles, list(map(fresh, operands[len(point) :]))):
                return [as_result(call(function, args, *operands[: len(point)]), "the result")]

        def check() -> None:
            if not np.array_equal(untraced.run(*example), expected, equal_nan=True):
                raise StateError(
                    "the function given to a solver gave a different result when it was run again "
                    "for its derivative. Do not change what it reads until then."
                )

        untraced = Untraced(replay, check)
        expected = untraced.run(*example)
        return untraced


def _is_differentiated_in_a_call() -> bool:
    """Whether the rules will run in the trace of a compiled call, which has values to branch on."""
    context = current()
    interpreters = [scope for scope in context.active if isinstance(scope, Interpreter)]
    return bool(context.recorders) and [isinstance(x, GuardedTrace) for x in interpreters] == [True]


def _example(x: Array) -> Any:
    data = data_of(read(x)) if isinstance(x, Tensor) else x
    return np.array(data.owner.example(data.value, "Solving") if owner_of(data) else data)[()]


def _copied(x: Any) -> Any:
    return x.copy() if is_a(x, np.ndarray) else x


def plain(x: Array) -> Any:
    """A copy of the value of an array, a tensor or a list of them, whoever follows it."""
    x = array(x)
    if isinstance(x, Tensor):
        x = concrete(read(x), "Solving")
    return np.array(x)[()]


def untensored(x: Any) -> Any:
    """For SciPy: `x` as it is, unless it holds tensors."""
    return plain(x) if holds_tensor(x) else x


def posed(solver: Any, args: Any, kwargs: Any, **options: bool) -> tuple[Problem, dict[str, Any]]:
    """The problem in a call of SciPy's `solver`, and all the call's arguments by name."""
    call = inspect.signature(solver).bind(*args, **kwargs)
    call.apply_defaults()
    given = call.arguments
    if solver is scipy.optimize.newton:  # it unpacks any sequence, where the others wrap it
        given["args"] = tuple(given["args"])
    elif not isinstance(given["args"], tuple):
        given["args"] = (given["args"],)
    return Problem(next(iter(given.values())), given["args"], **options), given


def as_plain(given: dict[str, Any]) -> dict[str, Any]:
    """Arguments that SciPy can take: functions return NumPy data, and only `args` hold tensors."""

    def converted(x: ArrayLike) -> Any:
        if callable(x):
            return lambda *inputs: untensored(x(*inputs))
        return untensored(x)

    return {name: x if name == "args" else converted(x) for name, x in given.items()}


def one_by_one(op: Op, mapped: Flags, *operands: Array, **params: object) -> Result:
    """The batching rule of a solver: each example takes its own steps."""

    def solve(carry: None, rows: list[Array]) -> Result:
        given = [x if row is None else row for x, row in zip(operands, spread(mapped, rows))]
        return None, op(*given, **params)

    return scan(solve, None, pick(mapped, operands))[1]


def as_pairs(options: Any) -> Any:
    """Options as plain, hashable data."""
    if isinstance(options, dict):
        return tuple((name, as_pairs(value)) for name, value in options.items())
    return tuple(plain(options).tolist()) if np.ndim(options) else options


def _is_data(x: object) -> bool:
    if type(x) is tuple:
        return all(map(_is_data, x))
    return x is None or is_a(x, str | int | float | np.floating)


def settings_among(names: str) -> ParamTest:
    """A test of what `as_pairs` gives."""
    return each(lambda pair, _: _is_data(pair) and pair[0] in names.split())
