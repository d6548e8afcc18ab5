"""`AsyncExecutor`: ops run on a worker thread, in order, while Python goes on."""

import atexit
import contextvars
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from autotape._compiler.origins import ORIGIN, Origin, Watching, origin
from autotape._compiler.specs import result_specs, typed
from autotape._core import ArgumentError, Op, StateError, Tensor
from autotape._core.context import Compute, Context, current, no_scopes, set_context
from autotape._core.errors import AutotapeError
from autotape._core.execute import compute_op
from autotape._core.foreign import Foreign, concrete, settled
from autotape._core.op import outputs_of
from autotape._core.shapes import Spec
from autotape._core.tensor import data_of, set_data
from autotape._core.types import Data, Home, Params, Result, Values
from autotape._devices.placement import home_of_result
from autotape._function.program import call

_PATIENCE = 1.0  # seconds to wait for a running op, after Ctrl-C or as the interpreter exits


class AsyncError(AutotapeError, RuntimeError):
    """An op failed on the worker of an `AsyncExecutor`. `__cause__` is the op's own error."""


@dataclass
class Failure:
    what: str
    cause: BaseException
    is_reported: bool = False

    def error(self, consequence: str) -> AsyncError:
        self.is_reported = True
        error = AsyncError(f"{self.what} ({type(self.cause).__name__}: {self.cause}) {consequence}")
        error.__cause__ = self.cause
        return error


class Pending(Foreign):
    """In the end it has either `data` or the `failure` that it was dropped for."""

    __slots__ = ("data", "dtype", "failure", "home", "queue", "shape")

    def __init__(self, spec: Spec, queue: "Queue", home: Home) -> None:
        self.shape, self.dtype, self.queue, self.home = spec.shape, spec.dtype, queue, home
        self.data: Data = None
        self.failure: Failure | None = None

    def settled(self) -> Data:
        if self.data is None:
            self.queue.wait_for(self)
        return self.data

    @property
    def stays(self) -> bool:
        return self.queue in current().active or getattr(self.data, "stays", False)

    def compute(self, op: Op, values: Values, params: Params) -> Result:
        return compute_op(op, list(map(settled, values)), params)

    def concrete(self, action: str) -> Data:
        return concrete(settled(self), action)

    def shown(self) -> Data:
        data = settled(self)
        return data.shown() if isinstance(data, Foreign) else data


_STOPPED = "The ops queued after it were dropped; call clear_error() on the executor to go on."
_POISONED = "This value was not computed as a result; compute it again."


class _Job(NamedTuple):
    op: Op
    values: Sequence[Any]
    params: Params
    proceed: Compute
    outputs: tuple[Pending, ...]
    origin: Origin
    context: contextvars.Context  # which has the caller's `np.errstate` too

    def run(self) -> tuple[Any, ...]:
        ORIGIN.set(self.origin)
        set_context(Context((), current().entered))
        return outputs_of(self.proceed(self.op, list(map(settled, self.values)), self.params))


def _is_poisoned(data: object) -> bool:
    return type(data) is Pending and data.failure is not None


def _steers_python(op: Op, params: Params) -> bool:
    """The caller must hear at once of a failed guard, and communicate in program order."""
    return op.effect or (op is call and params["program"].has_effect)


class Queue(Watching):
    """The part of an executor that sits on the stack. `changed` guards all that threads share."""

    name = "an AsyncExecutor"
    defers = True

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.jobs: deque[_Job] = deque()  # the first stays until it has run
        self.changed = threading.Condition()
        self.failure: Failure | None = None
        self.worker: threading.Thread | None = None  # a thread stops once this is not itself
        self.earlier: dict[Tensor, deque[Any]] = {}  # the values to go back to after a failure

    def around(self, op: Op, values: Values, params: Params, proceed: Compute) -> Result:
        if _steers_python(op, params):
            self.drain()
            with no_scopes():
                return proceed(op, list(map(settled, values)), params)
        self._check()
        for value in filter(_is_poisoned, values):
            raise value.failure.error(_POISONED)
        specs = result_specs(op, typed(op, values), params)
        home = home_of_result(op, values, params)
        outputs = tuple([Pending(spec, self, home) for spec in outputs_of(specs)])
        job = _Job(op, values, params, proceed, outputs, origin(), contextvars.copy_context())
        with self.changed:
            while len(self.jobs) >= self.limit:
                self.changed.wait()
            self._check()
            if self.worker is not None:
                self.jobs.append(job)
                self.changed.notify_all()
                return outputs if type(specs) is tuple else outputs[0]
        return proceed(op, values, params)  # another thread has just left the block

    def _check(self) -> None:
        if (failure := self.failure) is not None:
            raise failure.error(_STOPPED)

    def assign(self, variable: Tensor, value: Tensor) -> bool:
        with self.changed:
            earlier = self.earlier.setdefault(variable, deque())
            earlier.append(data_of(variable))
            while len(earlier) > 1 and (
                type(earlier[1]) is not Pending or earlier[1].data is not None
            ):
                earlier.popleft()
        return False

    def _restore_variables(self) -> None:
        for variable, earlier in self.earlier.items():
            while earlier and _is_poisoned(data_of(variable)):
                set_data(variable, earlier.pop())

    def _work(self) -> None:
        thread = threading.current_thread()
        while self._run_next(thread):  # a call for each job, so that none is held while idle
            pass

    def _run_next(self, thread: threading.Thread) -> bool:
        with self.changed:
            while not self.jobs and self.worker is thread:
                self.changed.wait()
            if self.worker is not thread:
                return False
            job = self.jobs[0]
        failure = None
        try:
            results = job.context.run(job.run)
        except BaseException as error:
            failure = Failure(
                f"{job.origin.describe(job.op.name)} failed at {job.origin.line}", error
            )
        with self.changed:
            if self.worker is not thread:
                return False
            if failure is not None:
                self.failure = failure
                self._drop(failure)
            else:
                for output, data in zip(job.outputs, results):
                    output.data = data
                self.jobs.popleft()
            self.changed.notify_all()
        return True

    def _drop(self, failure: Failure) -> None:
        for job in self.jobs:
            for output in job.outputs:
                output.failure = failure
        self.jobs.clear()

    def wait_for(self, value: Pending) -> None:
        with self.changed:
            while value.data is None:
                if value.failure is not None:
                    raise value.failure.error(_POISONED)
                if threading.current_thread() is self.worker:
                    raise StateError("an op read a value that is queued after it; pass it in")
                self.changed.wait()

    def drain(self) -> None:
        with self.changed:
            while self.jobs:
                self.changed.wait()
            self._check()

    def clear(self) -> None:
        with self.changed:
            self._restore_variables()
            self.failure = None

    def __enter__(self) -> Self:
        super().__enter__()
        self.worker = threading.Thread(target=self._work, name="autotape-async", daemon=True)
        self.worker.start()
        atexit.register(self._stop, SystemExit())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        interruption = None if isinstance(error, Exception) else error
        try:
            with self.changed:
                while self.jobs and interruption is None:
                    self.changed.wait()
                worker = self._dismiss(interruption)
            self._join(worker, interruption)
        except BaseException as late:
            self._stop(late)
            raise
        finally:
            atexit.unregister(self._stop)
            super().__exit__(kind, error, traceback)
        if self.failure is not None and not self.failure.is_reported:
            if error is None:
                raise self.failure.error("The ops queued after it were dropped.")
            error.add_note(f"Before that, {self.failure.error('on the worker of an executor.')}")

    def _dismiss(self, interruption: BaseException | None) -> threading.Thread | None:
        worker, self.worker = self.worker, None
        if interruption is not None:
            self._drop(Failure("the executor was interrupted", interruption))
        self._restore_variables()
        self.earlier = {}
        self.changed.notify_all()
        return worker

    def _join(self, worker: threading.Thread | None, interruption: BaseException | None) -> None:
        if worker is not None:
            worker.join(None if interruption is None else _PATIENCE)

    def _stop(self, interruption: BaseException) -> None:
        with self.changed:
            worker = self._dismiss(interruption)
        self._join(worker, interruption)


class AsyncExecutor:
    """Queues the ops and compiled calls of its `with` block on a worker thread.

    Each returns a tensor at once, unless `max_pending` are waiting. Reading a value waits for it,
    and so does the end of the block.

    >>> with at.runtime.AsyncExecutor():
    ...     y = at.tensor([1.0, 2.0]) * 3
    >>> y
    Tensor([3., 6.], dtype=float64)

    When an op fails, those queued after it are dropped and their results stay poisoned. Reading
    one raises `AsyncError`, as do `wait` and new ops until `clear_error`, and the end of the block
    if nothing else has.
    """

    def __init__(self, max_pending: int = 64) -> None:
        if not isinstance(max_pending, int) or max_pending < 1:
            raise ArgumentError(f"max_pending must be an integer from 1, not {max_pending!r}")
        self._queue = Queue(max_pending)

    def __enter__(self) -> Self:
        self._queue.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._queue.__exit__(kind, error, traceback)

    def wait(self) -> None:
        """Wait until all that is queued has run, and raise `AsyncError` if any of it failed."""
        self._queue.drain()

    def clear_error(self) -> None:
        """Accept ops again. A variable that holds a poisoned value gets its last good one."""
        self._queue.clear()
