"""One trace of a function: its graph, when it applies, and how to call it."""

import contextlib
import gc
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autotape._autodiff.boundary import deliver
from autotape._backends import Runner, module_of
from autotape._compiler.dimensions import Condition, Dim, hold, specialise
from autotape._compiler.graph import Graph, Node, Value
from autotape._compiler.guards import DATA_ERRORS, GuardedTrace, Unmet, communicates
from autotape._compiler.held import Held
from autotape._compiler.origins import GraphOrigins
from autotape._compiler.tracing import GuardFailed, TooLong, Trace, Untraceable
from autotape._core import ShapeError, Spec, Tensor, Variable, counters, nests
from autotape._core.adoption import ADOPTION
from autotape._core.execute import RAW_TYPES, execute
from autotape._core.following import check_escape
from autotape._core.foreign import concrete, home_of, owner_of
from autotape._core.library import line_of
from autotape._core.orders import order_of, set_order
from autotape._core.reading import read
from autotape._core.shapes import spec_of
from autotape._core.tensor import data_of, node_if_any, set_data, wrap
from autotape._core.types import Array, Arrays, Func, Nest, is_a
from autotape._core.updates import Locks, to_completion
from autotape._core.views import as_array, is_scalar, update, write
from autotape._devices.device import PARALLEL_DEVICES
from autotape._devices.split_tracing import new_trace, split_of
from autotape._function.audits import can_repeat
from autotape._function.environment import Changes, Environment, NotLive
from autotape._function.options import Options
from autotape._function.program import Program, call
from autotape._function.signatures import Arguments, Expected, is_traced
from autotape._function.unseen import unseen_data
from autotape._function.updates import Updates, runs_on_xla
from autotape._ops.indexing import key_of, setitem
from autotape._rolling.counts import Count
from autotape._rolling.sites import rolling
from autotape.numpy._conversion import operand

_ARGUMENT_LOCK = (
    "a compiled function cannot write to its argument, as the caller would not see it. Write to a "
    ".copy() and return that, or make the argument an at.Variable."
)


def locked(handle: Tensor, original: object) -> Tensor:
    """`handle` as the argument of a compiled function. On a scalar, `+=` is no write."""
    if is_a(original, np.ndarray) or (isinstance(original, Tensor) and not is_scalar(original)):
        as_array(handle, _ARGUMENT_LOCK)
    return handle


class NeedsPython(Exception):
    """This call has to run eagerly. Its argument, if any, says where a rolled loop fell short."""


class _CannotRoll(Exception):
    """What came after a loop failed, and perhaps only because that was rolled."""


class Assignment(NamedTuple):
    variable: Variable
    outputs: slice  # its new value, or the operands of the one write that gives it
    index: Any  # of that write, which is made in place once the call has succeeded


class Variant:
    def __init__(
        self,
        function: Func,
        example: Arguments,
        options: Options,
        changes: Changes,
        local_variables: bool = False,
        fixed_sizes: bool = False,
    ) -> None:
        """With `local_variables`, those made during the trace start afresh at each call.

        With `fixed_sizes`, the trace sees unknown dimensions as the ints that they are now.
        """
        self._fixed_sizes = fixed_sizes
        self.backend, self.passes, leaves = options.backend, options.passes, example.leaves
        self.conditions: list[Condition] = []
        self.dims: list[tuple[int, int, Dim]] = []  # operand, axis, and the dimension that is there
        self.operands = [i for i, x in enumerate(leaves) if is_traced(x)]
        self.gives_tensors = any(isinstance(x, Variable) for x in leaves)
        counters.traces.add(function=getattr(function, "__name__", "the function"))
        trace, block = new_trace(self._operands(leaves))
        record = partial(self._record, function, example, trace, block, local_variables)
        self.environment = Environment()
        if ADOPTION:
            record = partial(ADOPTION[0].around, partial(_ignoring, record), function, leaves, {})

        def with_loops(functions: list[FunctionType]) -> Graph:
            with rolling(functions if options.roll_loops else None, options.loop_memory) as loops:
                self.loops = loops.reports
                try:
                    return record()
                except Exception as error:
                    if loops.may_have_caused(error) and not isinstance(error, NotLive | TooLong):
                        raise _CannotRoll(loops.reports) from error
                    raise

        self.environment.trace(function, leaves, changes, trace, with_loops)
        position = {id(x): i for i, x in enumerate(self.captured)}
        self._revealed = [position[id(x)] for x in trace.revealed]
        # Pairs of positions: among the captured tensors, and among the live values.
        stand_ins = enumerate(map(id, self.environment.stand_ins))
        self._live = [(position[key], i) for i, key in stand_ins if key in position]
        self.program_for = lru_cache(maxsize=64)(self._program_for)

    def _record(
        self,
        function: Func,
        example: Arguments,
        trace: GuardedTrace,
        block: contextlib.AbstractContextManager[object],
        local_variables: bool,
    ) -> Graph:
        leaves, origins = example.leaves, GraphOrigins(trace)
        try:
            with trace.alone(), trace, block, origins:
                args, kwargs = example.structure.unflatten(
                    self._argument(trace, x, example.expected.get(i)) if is_traced(x) else x
                    for i, x in enumerate(leaves)
                )
                self.results, self.structure = nests.flatten_objects(
                    function(*args, **kwargs), partial(_hides_symbol, trace=trace, depth=0)
                )
                self.places = [i for i, x in enumerate(self.results) if _is_array(x)]
                outputs = [trace.value_of(_readable(self.results[i])) for i in self.places]
        except ShapeError as error:
            shapes = ", ".join(str(np.shape(leaves[i])) for i in example.expected)
            sizes = f", for arguments of shape {shapes}" if self.dims else ""
            error.args = (f"{error} (while tracing {line_of(error)}{sizes})",)
            raise
        self._integers = [i for i in self.places if type(self.results[i]) is Count]
        homes = [home_of(self.results[i]) for i in self.places]
        for i in self.places:
            self.results[i] = None
        for x in self.results:
            if _hides_symbol(x, trace):
                raise Untraceable(
                    f"it returns arrays inside a {type(x).__name__}, which is no nest"
                )
        self.captured = [handle for handle, _ in trace.captures.values()]
        arrays = [leaves[i] for i in self.operands] + self.captured
        self.orders = (
            list(map(order_of, arrays)) if trace.used_order and trace.showed_order else None
        )
        self.split = split_of(self._operands(leaves) + self.captured)
        if self.split and origins.differentiates_in_a_body:  # where symbols have no device
            raise Untraceable("it takes a gradient in a loop body or a branch on a parallel device")
        self.shared = [i for i, home in zip(self.places, homes) if self.split and home is None]
        self.made_variables = bool(trace.made)
        self.assignments: list[Assignment] = []
        for variable, value in trace.assigned.items():
            if local_variables and variable in trace.made:
                continue
            patch = None if runs_on_xla(self.backend, arrays) else _patch(trace, variable, value)
            start = len(outputs)
            outputs += patch.inputs[1:] if patch else [value]
            index = patch.params["index"] if patch else None
            self.assignments.append(Assignment(variable, slice(start, len(outputs)), index))
        self._writes_parts = any(index is not None for _, _, index in self.assignments)
        place = {id(x): i for i, x in enumerate(self.captured, len(self.operands))}
        pairs = {outputs.start: place[id(variable)] for variable, outputs, _ in self.assignments}
        self._updates = Updates(pairs) if pairs and not self._writes_parts else None
        self._locks = Locks(variable for variable, _, _ in self.assignments)
        self.graph: Graph = trace.graph(outputs)
        self.origins = origins.found
        return self.graph

    def _operands(self, leaves: Sequence[Any]) -> list[Array]:
        return [
            np.float64(x) if type(x := leaves[i]) is float else operand(x) for i in self.operands
        ]

    def _argument(self, trace: Trace, x: object, entry: Expected | None) -> Tensor:
        shape, dtype = spec_of(x)
        if entry is not None:
            shape = tuple(
                Dim(n, self.conditions) if m is None else n for n, m in zip(shape, entry.shape)
            )
            self.dims += [
                (len(trace.arguments), i, n) for i, n in enumerate(shape) if type(n) is Dim
            ]
            shape = tuple(map(int, shape)) if self._fixed_sizes else shape
        argument = trace.argument(Spec(shape, dtype), weak=type(x) is float)
        return locked(set_order(argument, order_of(x)), x)

    def _program_for(self, *sizes: int) -> Program | None:
        bound = {id(dim): size for (_, _, dim), size in zip(self.dims, sizes)}
        if not hold(self.conditions, bound):
            return None
        graph = specialise(self.graph, bound) if bound else self.graph
        return Program(graph, self.backend, self.passes, self.origins)

    def run(self, leaves: Sequence[object], live: Sequence[Array]) -> Nest:
        """The function's result, or an error such as `GuardFailed` with nothing assigned."""
        captured: list[Array] = self.captured.copy() if self._live else self.captured
        for place, i in self._live:
            captured[place] = x if isinstance(x := live[i], Tensor) else np.asarray(x)[()]
        try:
            if not self.assignments:
                return self._run(leaves, captured)
            with self._locks:
                return self._run(leaves, captured)
        except (
            DATA_ERRORS
        ) as error:  # the function may catch them, and if not the traceback shows its line
            if communicates(self.graph.nodes):
                raise
            raise NeedsPython(*error.args if type(error) is Unmet else ()) from None

    def _run(self, leaves: Sequence[Any], captured: list[Array]) -> Any:
        given = [leaves[i] for i in self.operands]
        sizes = [given[i].shape[axis] for i, axis, _ in self.dims] if self.dims else ()
        program = self.program_for(*sizes)
        if program is None:
            raise GuardFailed
        if self.orders and self.orders != list(map(order_of, given + captured)):
            raise GuardFailed
        if PARALLEL_DEVICES and split_of(given + captured) != self.split:
            raise GuardFailed
        if runs_on_xla(self.backend, given + captured):
            holder = module_of("xla").holder_for(given + captured)
            operands = self._operands(leaves) + captured
            if self._updates and (found := self._updates.run(program, holder, operands)):
                has_tensors = self.gives_tensors or Tensor in map(type, given)
                return self.result(found, has_tensors or holder._is_accelerator)
        arrays = unseen_data(given + captured)
        if arrays is None:
            for x in (captured[i] for i in self._revealed):
                if isinstance(x, Tensor):
                    check_escape(node_if_any(read(x)), "Taking a plain value in a compiled call")
            results = self.results.copy()
            outputs = execute(call, self._operands(leaves) + captured, {"program": program})
            self._assign(outputs)
            for i, output in zip(self.places, outputs):
                results[i] = output
            for i in self.shared:
                results[i] = home_of(results[i])._fetch_shared(results[i])
            for i in self._integers:
                results[i] = results[i] if owner_of(results[i]) else int(results[i])
            outputs = output = None  # so that `deliver` need not copy them
            return self.structure.unflatten(deliver(results, leaves))
        outputs = program.run(*arrays)
        del arrays  # so that a write to part of a variable finds its buffer unshared
        if self._writes_parts:
            self._assign(list(map(wrap, outputs)))
        elif self.assignments:
            to_completion(partial(self._set_data, outputs))
        return self.result(outputs, self.gives_tensors or Tensor in map(type, given))

    @cached_property
    def plain_runner(self) -> Runner | None:
        """From the arguments' data to the outputs, if a call needs no more and may be repeated."""
        has_conditions = self.dims or self.orders or self.split or self.backend == "xla"
        if has_conditions or self.assignments or self.captured or self.environment.stand_ins:
            return None
        program = self.program_for()
        return program.run if program and all(map(can_repeat, self.graph.nodes)) else None

    def result(self, outputs: Arrays, as_tensors: bool) -> Nest:
        results = self.results.copy()
        for i, x in zip(self.places, outputs):
            results[i] = wrap(x) if as_tensors else x if type(x) in RAW_TYPES else wrap(x).numpy()
        for i in self._integers:
            results[i] = int(results[i])
        return self.structure.unflatten(results)

    def _set_data(self, outputs: Arrays) -> None:
        for variable, place, _ in self.assignments:
            set_data(variable, outputs[place.start])

    def _assign(self, outputs: Sequence[Tensor]) -> None:
        for variable, place, index in self.assignments:  # all that can fail comes first
            for x in outputs[place]:
                if owner_of(x):
                    concrete(x, "Assigning to a variable")
            if index is not None and (arrays := tuple(x.numpy() for x in outputs[place][1:])):
                np.broadcast_to(False, variable.shape if index else variable.shape[: len(arrays)])[
                    key_of(arrays, index)
                ]
        to_completion(partial(self._write, outputs))

    def _write(self, outputs: Sequence[Tensor]) -> None:
        for variable, place, index in self.assignments:
            write(variable, _new_value(outputs[place], index))


def traced(
    function: Func, example: Arguments, options: Options, changes: Changes, **flags: bool
) -> Variant:
    """A variant for all sizes, or for those of `example` if the function needs them as ints."""

    def again(options: Options, **more: bool) -> Variant:
        return traced(function, example, options, changes, **flags, **more)

    try:
        return Variant(function, example, options, changes, **flags)
    except NotLive:
        return again(options)
    except _CannotRoll as failure:
        cause, (reports,) = failure.__cause__, failure.args
    except (TypeError, ValueError, AttributeError, IndexError):
        if not flags.get("fixed_sizes") and any(None in x.shape for x in example.expected.values()):
            with contextlib.suppress(Exception):
                return again(options, fixed_sizes=True)
        raise
    try:
        variant = again(options._replace(roll_loops=False))
    except TooLong:
        raise cause from None  # type: ignore[misc]
    reason = f"what follows a loop failed if that was rolled: {cause} ({line_of(cause)})"  # type: ignore[arg-type]
    variant.loops = {
        key: x._replace(rolled=False, reason=x.reason or reason) for key, x in reports.items()
    }
    return variant


def _ignoring(record: Callable[[], Graph], *leaves: object) -> Graph:
    return record()


def _hides_symbol(x: object, trace: Trace, depth: int = 4) -> bool:
    """Whether a result that is no nest, such as a dataclass, holds values of the trace."""
    if isinstance(x, Tensor):
        return owner_of(x) is trace or type(data_of(x)) is Held
    if not depth or isinstance(x, type | ModuleType):
        return False
    # A function refers to its globals too, which are not its own.
    parts = (x.__closure__ or ()) if isinstance(x, FunctionType) else gc.get_referents(x)
    return any(_hides_symbol(part, trace, depth - 1) for part in parts)


def _new_value(outputs: Sequence[Tensor], index: object) -> Callable[[Tensor], Array]:
    if index is None:
        return lambda old: outputs[0]
    return lambda old: update(setitem, old, outputs, {"index": index})


def _is_array(x: object) -> bool:
    return isinstance(x, Tensor | Dim | Count) or (is_traced(x) and type(x) is not float)


def _readable(x: object) -> Array:
    return x.as_operand() if isinstance(x, Dim | Count) else read(x) if isinstance(x, Tensor) else x


def _patch(trace: Trace, variable: Variable, value: Value) -> Node | None:
    """The node that gives `value`, if it just writes to part of the variable."""
    node = trace.builder.made_by(value, setitem)
    if node is None or node.inputs[0] is not trace.captured(variable):
        return None
    bounds = [(item.start, item.stop) for item in node.params["index"] if type(item) is slice]
    return None if any(type(at) is Dim for pair in bounds for at in pair) else node
