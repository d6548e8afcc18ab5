"""`function`: trace once for each kind of call, and run the compiled graph after that."""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from autotape._autodiff.boundary import deliver, fresh
from autotape._autodiff.wrappers import Wrapper
from autotape._backends import compiler, resolve
from autotape._compiler.control_ops import DEFAULT_BUDGET
from autotape._compiler.pipeline import Switches, select
from autotape._compiler.tracing import GuardFailed, TooLong, Untraceable, is_tracing
from autotape._core import ArgumentError, Tensor, counters, nests, warn
from autotape._core.context import Scope, current
from autotape._core.reading import snapshot
from autotape._core.tensor import data_of, set_data
from autotape._core.types import Nest, is_a
from autotape._function import signatures
from autotape._function.environment import Changes
from autotape._function.options import Options
from autotape._function.repeats import UNLIKE, Repeat
from autotape._function.signatures import Arguments, is_traced, leaf_key
from autotape._function.variants import NeedsPython, Variant, locked, traced

VARIANT_LIMIT = 16  # for one signature; calls that fit none of them run eagerly
SIGNATURE_LIMIT = 64  # the oldest is dropped
RETRACES_BEFORE_WARNING = 8


class _Transaction(Scope):
    """Undoes the assignments of an eager call that fails."""

    def __init__(self) -> None:
        self.before: dict[Tensor, Any] = {}

    def assign(self, variable: Tensor, value: Tensor) -> bool:
        self.before.setdefault(variable, data_of(variable))
        return False

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for variable, data in self.before.items() if error else ():
            set_data(variable, data)
        super().__exit__(kind, error, traceback)


class _Traces:
    """The variants for one signature, the one last used first."""

    def __init__(self, objects: list[Any], forget: Callable[[Any], Any]) -> None:
        self.variants: tuple[Variant, ...] = ()
        self.is_untraceable = False
        self.unmet: str | None = None  # what a rolled loop could not do, so that all are unrolled
        self.changes = Changes()
        # The signature holds the ids of these, so it must not outlive them.
        self._anchors = [
            weakref.ref(x, forget) if type(x).__weakrefoffset__ else x for x in objects
        ]

    def put_first(self, variant: Variant) -> None:
        self.variants = variant, *[other for other in self.variants if other is not variant]


class Function(Wrapper):
    """What `at.function` returns."""

    def __init__(
        self,
        python: Callable[..., Any],
        backend: str,
        input_signature: object,
        passes: Switches = None,
        roll_loops: bool = True,
        loop_memory: float = DEFAULT_BUDGET,
    ) -> None:
        if not callable(python):
            raise ArgumentError(f"at.function takes a function, not {python!r}; name its options")
        super().__init__(
            python, Function, (backend, input_signature, passes, roll_loops, loop_memory)
        )
        if type(roll_loops) is not bool:
            raise ArgumentError(f"roll_loops must be True or False, not {roll_loops!r}")
        if not is_a(loop_memory, int | float | np.integer | np.floating) or not loop_memory >= 0:
            raise ArgumentError(f"loop_memory must be a number of bytes, not {loop_memory!r}")
        self._python, budget = python, int(min(loop_memory, 2**62))
        self._options = Options(resolve(backend), select(passes), roll_loops, budget)
        self._name = getattr(python, "__name__", "the function")
        if backend != "auto":
            compiler(backend)  # a missing extra is reported now
        self._signature = (
            None if input_signature is None else signatures.parse_signature(input_signature)
        )
        self._traces: dict[Any, _Traces] = {}
        self._lock = threading.RLock()
        self._last_key: list[Any] = []  # a tuple here would be guarded by functions that call this
        self._retraces = self._signatures = 0
        self._has_warned = False
        self._last_used = 0  # the id of a variant
        self._repeat: Repeat | None = None

    @property
    def backend(self) -> str:
        """The backend in use: "numpy", "native" or "xla"."""
        return self._options.backend

    def __call__(self, /, *args: object, **kwargs: object) -> Nest:
        if (repeat := self._repeat) is not None:
            if (result := repeat.attempt(args, kwargs)) is not UNLIKE:
                return result
            self._repeat = None
        call = self._parse(args, kwargs)
        if current().interceptors and is_tracing():  # it becomes part of the enclosing graph
            return self._run_python(call)
        try:
            return self._run_compiled(call)
        except (GuardFailed, NeedsPython) as error:
            # A guard that was just made can fail too, as compiled code rounds differently.
            reasons = error.args if type(error) is NeedsPython else ()
        with _Transaction():
            results, structure = nests.flatten_objects(self._run_python(call), _is_tensor)
        if reasons and (traces := self._traces.get(call.key)):  # Python found nothing wrong there
            traces.variants, traces.unmet = (), reasons[0]
        return structure.unflatten(deliver(results, call.leaves))

    def _parse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        if self._signature is None:
            leaves, structure, orders = signatures.flatten((args, kwargs))
            return Arguments(leaves, structure, {}, (structure, orders, *map(leaf_key, leaves)))
        if kwargs:
            bound = inspect.signature(self._python).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        return signatures.conformed(self._signature, args, kwargs)

    def _run_compiled(self, call: Arguments) -> Nest:
        traces, reason = self._traces.get(call.key), None
        tried = traces.variants if traces else ()
        for variant in tried:
            if (live := variant.environment.read(call.leaves)) is None:
                name = variant.environment.note_changes(call.leaves)
                reason = reason or f"`{name}`"
                counters.guard_failures.add(function=self._name, guard=name)
                continue
            try:
                result = variant.run(call.leaves, live)
            except GuardFailed:
                reason = "the path that Python takes on a traced value or size"
                counters.guard_failures.add(function=self._name, guard="<branch>")
                continue
            if traces and variant is not tried[0]:
                with self._lock:
                    traces.put_first(variant)
            elif self._last_used == id(variant) and self._signature is None:
                self._repeat = Repeat.of(call, variant)
            self._last_used = id(variant)
            return result
        with self._lock:
            is_news = len(self._traces_for(call).variants) > len(tried)
            new = None if is_news else self._trace(call, reason)
        if is_news:  # another thread has just traced it
            return self._run_compiled(call)
        if new is None:
            raise NeedsPython
        return new.run(call.leaves, new.environment.originals)

    def _run_python(self, call: Arguments) -> Nest:
        args, kwargs = call.structure.unflatten(
            locked(_own(x), x) if is_traced(x) and type(x) is not float else x for x in call.leaves
        )
        return self._python(*args, **kwargs)

    def _trace(self, call: Arguments, reason: str | None) -> Variant | None:
        """A new variant for this call, unless the call is to run eagerly."""
        traces = self._traces_for(call)
        if traces.is_untraceable:
            return None
        if len(traces.variants) >= VARIANT_LIMIT:
            self._warn_once(
                f"has been traced {VARIANT_LIMIT} times for these shapes, and runs eagerly where "
                f"no trace fits. What keeps changing is {reason}. Pass it as an argument, make it "
                "a Variable, or use at.cond, at.while_loop or at.scan."
            )
            return None
        if traces.variants:
            traces.variants[0].environment.note_changes(call.leaves, traces.changes)
        options = self._options._replace(roll_loops=False) if traces.unmet else self._options
        trace = functools.partial(traced, self._python, call, options, traces.changes)
        try:
            first = later = trace()
            if first.made_variables:  # once, such as an optimizer's slots, or at every call?
                later = trace(local_variables=True)
                first.backend = "numpy"  # it runs once
        except (Untraceable, TooLong) as error:
            if type(error) is TooLong and not traces.unmet:
                raise
            traces.is_untraceable = True
            cause = traces.unmet if type(error) is TooLong else error
            self._warn_once(f"runs eagerly, as {cause}.")
            return None
        traces.put_first(later)
        return first

    def _traces_for(self, call: Arguments) -> _Traces:
        key, known = call.key, self._traces
        if (traces := known.get(key)) is None:
            self._note_signature(call)
            for oldest in list(known)[: 1 - SIGNATURE_LIMIT]:
                known.pop(oldest, None)
            traces = known[key] = _Traces(call.objects(), lambda _: known.pop(key, None))
        return traces

    def _note_signature(self, call: Arguments) -> None:
        last, self._last_key = self._last_key, list(call.key)
        self._signatures += 1
        if not last:
            return
        change, is_expected = call.difference(last)
        self._retraces += not is_expected
        if self._retraces >= RETRACES_BEFORE_WARNING or self._signatures > SIGNATURE_LIMIT:
            self._warn_once(
                f"is traced again and again, most recently for {change}. Pass changing numbers as "
                "floats or arrays, and give changing sizes as None in an input_signature."
            )

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(f"{self._name} {message}")


def _is_tensor(x: object) -> bool:
    return type(x) is Tensor


def _own(x: object) -> Tensor:
    """A new handle that keeps the identity, so that a tape inside can be asked about it."""
    return snapshot(x) if isinstance(x, Tensor) else fresh(x)


@overload
def function(f: Callable[..., Any], **options: Any) -> Function: ...
@overload
def function(f: None = None, **options: Any) -> Callable[[Callable[..., Any]], Function]: ...
def function(  # type: ignore[misc]
    f: Any = None,
    *,
    backend: str = "auto",
    input_signature: Any = None,
    passes: Switches = None,
    roll_loops: bool = True,
    loop_memory: float = DEFAULT_BUDGET,
) -> Any:
    """Compile `f`, with the gradients and variable updates inside it. Also a decorator.

    A call gives what the eager call would. `f` is traced once for each structure, shape and dtype
    of its arguments; arrays and Python floats are traced, and other arguments are constants.
    `backend` is "numpy", "native", "xla", or "auto" for native where llvmlite is installed.
    `input_signature` has a shape, or a `(shape, dtype)` pair, for each argument; where it has
    `None`, one trace serves every size. `passes` turns graph passes on or off by name, as in
    `{"simplify": False}`; see `at.graph.passes`.

    Python's loops become loops of the graph where that is safe, unless `roll_loops` is false; see
    `at.graph.loops`. Where a loop's gradient would save more than `loop_memory` bytes, it keeps
    checkpoints and computes the rest again.

    >>> slope = at.function(at.grad(lambda x: np.sum(np.sin(x))))
    >>> slope(np.zeros(2))
    array([1., 1.])
    """
    options = backend, input_signature, passes, roll_loops, loop_memory
    return (lambda f: Function(f, *options)) if f is None else Function(f, *options)
