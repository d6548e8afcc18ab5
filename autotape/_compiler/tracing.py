"""Running Python on symbols, to get a graph."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, final

import numpy as np

from autotape._compiler.graph import Builder, Graph, Node, Value, constant
from autotape._compiler.held import Held
from autotape._compiler.specs import adopted_dtypes, number_for, result_specs
from autotape._core import EscapeError, Op, Spec, StateError, Tensor, Variable, WriteError, warn
from autotape._core.adoption import counted
from autotape._core.context import Context, Interceptor, Interpreter, current, no_scopes, using
from autotape._core.cures import diagnose
from autotape._core.foreign import Foreign, is_weak
from autotape._core.orders import order_of, set_order
from autotape._core.reading import plain_data
from autotape._core.shapes import unstretched
from autotape._core.tensor import data_of, node_if_any, wrap
from autotape._core.types import Array, Arrays, Data, DType, Params, Result, Shape, Shaped, Values
from autotape._ops import primitives as ops
from autotape._ops.families import elementwise
from autotape._ops.parameters import keeps_shape, takes

NODE_LIMIT = 200_000


class GuardFailed(Exception):
    """This call would take another path through the Python code than the trace did."""


class Untraceable(Exception):
    """The function is fine, but can only run eagerly."""


class OutsideWrite(WriteError):
    def __init__(self, tensor: Any) -> None:
        super().__init__(
            "a compiled function or a loop body cannot write to a tensor from outside it. Make "
            "that tensor an at.Variable, or write to a .copy() and return it."
        )
        self.tensor = tensor


class TooLong(StateError):
    def __init__(self, reason: str = "") -> None:
        super().__init__(
            f"this trace has more than {NODE_LIMIT:,} ops, as a Python loop is unrolled. {reason}"
            "at.graph.loops tells which loops are; change those, or write them with at.scan or "
            "at.while_loop."
        )


def _stopped(g: Array) -> None:
    warn(
        "A compiled function assigns a value that is being differentiated to a Variable and reads "
        "it back, and the derivative stops there. Compute with the assigned tensor itself, or "
        "assign at.stop_gradient(x) to leave that path out on purpose."
    )


# A variable's value after an assignment. To a tape outside, it is one more read of the variable.
reassigned = elementwise(
    "reassigned",
    lambda new, old: new,
    takes(0, 0, fits=keeps_shape),
    new=_stopped,
    old=lambda g: g,
    marker=True,
)


@final
class Symbol(Foreign):
    """A value of the graph. A `weak` one stands for a Python number, and adopts others' dtypes."""

    __slots__ = ("dtype", "home", "owner", "shape", "value", "weak")
    owner: "Trace"

    def __init__(self, value: Value, owner: "Trace", weak: bool = False, home: Any = None) -> None:
        self.value, self.owner, self.weak, self.home = value, owner, weak, home
        self.shape, self.dtype = value.shape, value.dtype

    def compute(self, op: Op, values: Values, params: Params) -> Result:
        raise _leaked()

    def concrete(self, action: str) -> Data:
        if not self.owner.open:
            raise _leaked()
        return self.owner.reveal(self.value, action)

    def decide(self, kind: Callable[[Any], Any]) -> Any:
        if not self.owner.open:
            raise _leaked()
        return self.owner.decide(self.value, kind)

    def constant(self) -> Data:
        return self.owner.constant_value(self.value)

    def left_behind(self) -> Data:
        return self.owner.last_value(self.value)

    def shown(self) -> Data:
        """Text that is made from Python's own state must be what it would be eagerly."""
        is_state = self.owner.open and self.owner.is_state(self.value)
        return self.concrete("printing") if is_state else self

    def __str__(self) -> str:
        return f"<traced {self.shape}>"


def weakened(x: Tensor) -> Tensor:
    """`x`, which stands for a Python number."""
    data = data_of(x)
    if type(data) is not Symbol or data.weak:
        return x
    return wrap(Symbol(data.value, data.owner, True, data.home), node_if_any(x))


def _leaked() -> EscapeError:
    return EscapeError(
        "a value from inside a compiled function or a loop body was used outside it, or in another "
        "thread. Return it, or assign it to a Variable."
    )


class Trace(Interpreter, Interceptor):
    """Claims every op, and adds it to a graph.

    A tensor or variable from outside becomes a further input, found by its handle, so each call
    sees its value of the moment and gradients reach it.
    """

    def __init__(self) -> None:
        self.builder, self.outer = Builder(), current()
        self.arguments: list[Value] = []
        self.captures: dict[int, tuple[Tensor, Value]] = {}
        self.assigned: dict[Variable, Value] = {}
        self.made: set[Tensor] = set()
        self._reread: dict[Tensor, Value] = {}
        self._constants: dict[Any, Value] = {}
        self._specs: dict[Any, Spec] = {}
        self._shapes: dict[Any, Shape] = {}  # equal ones are made one object, as far as ids tell

    def alone(self) -> using:
        """Hide the scopes outside, which will see the finished graph as one op."""
        monitors = [monitor for monitor in self.outer.monitors if monitor.enters_traces]
        return using(Context(tuple(monitors), self.outer.entered))

    def argument(self, spec: Shaped, weak: bool = False) -> Tensor:
        self.arguments.append(Value(spec.shape, spec.dtype))
        return set_order(counted(wrap(Symbol(self.arguments[-1], self, weak))), order_of(spec))

    def graph(self, outputs: Sequence[Value]) -> Graph:
        inputs = self.arguments + [value for _, value in self.captures.values()]
        return Graph(inputs, self.builder.nodes, list(outputs))

    def _is_inside(self, data: Any) -> bool:
        owner = getattr(data, "owner", None)
        if owner is not None and owner not in current().entered:
            data.compute(ops.identity, (), {})  # raises: it has leaked
        return owner is not None and owner not in self.outer.entered

    def captured(self, tensor: Tensor) -> Value:
        if id(tensor) not in self.captures:
            self.captures[id(tensor)] = tensor, Value(tensor.shape, tensor.dtype)
        return self.captures[id(tensor)][1]

    def read(self, tensor: Tensor) -> Tensor:
        data = data_of(tensor)
        if (type(data) is Symbol and data.owner is self) or self._is_inside(data):
            return tensor
        value = self.captured(tensor)
        if isinstance(tensor, Variable) and tensor in self.assigned:
            value = self.latest(tensor)
        seen = wrap(Symbol(value, self, getattr(data, "weak", False)), node_if_any(tensor))
        return set_order(seen, order_of(tensor))

    def latest(self, variable: Variable) -> Value:
        if variable not in self._reread:
            new, old = self.assigned[variable], self.captured(variable)
            self._reread[variable] = self.builder.add(reassigned, new, old)
        return self._reread[variable]

    def assign(self, variable: Tensor, value: Tensor) -> bool:
        assert isinstance(variable, Variable)
        self.captured(variable)
        self.assigned[variable] = self.value_of(value)
        self._reread.pop(variable, None)
        return True

    def created(self, variable: Tensor) -> None:
        self.made.add(variable)

    def before_write(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Variable) and not self._is_inside(data_of(tensor)):
            raise OutsideWrite(tensor)

    def value_of(self, x: Array) -> Value:
        if not isinstance(x, Tensor):
            return self._constant(np.asarray(x))
        data = data_of(self.read(x))
        if data.owner is not self:
            data.concrete("Leaving `vmap`")
        return data.value

    def _constant(self, data: Any) -> Value:
        if not data.ndim:
            key: Any = data.dtype, data.tobytes()
            if key not in self._constants:
                self._constants[key] = constant(data.copy())
            return self._constants[key]
        if data.dtype.kind not in "biufc":
            raise TypeError(f"an array of dtype {data.dtype} cannot be an operand")
        core = unstretched(data)
        raw = core.tobytes()
        if core.size > 1 and raw == raw[: data.itemsize] * core.size:
            core = core[(0,) * core.ndim + (...,)]
        if core.shape != data.shape:
            return self.builder.add(ops.broadcast_to, self._constant(core), shape=data.shape)
        key = data.dtype, data.shape, raw
        if key not in self._constants:
            self._constants[key] = constant(np.frombuffer(raw, data.dtype).reshape(data.shape))
        return self._constants[key]

    def claims(self, values: Sequence[object]) -> bool:
        return True

    def run(self, op: Op, operands: Arrays, params: Params) -> Result:
        if not self.open:
            raise _leaked()
        if len(self.builder.nodes) >= NODE_LIMIT:
            raise TooLong
        inputs = self._own_values(operands)
        stays_weak = op.keeps_weak and not operands
        if inputs is None:
            dtypes = adopted_dtypes(op, operands)
            inputs = tuple([self._typed(op, x, dtype) for x, dtype in zip(operands, dtypes)])
            stays_weak = op.keeps_weak and all(map(is_weak, operands))
        specs = result_specs(op, inputs, params) if params else self._cached_specs(op, inputs)
        if type(specs) is tuple:
            outputs = tuple([Value(*spec) for spec in specs])
            self.builder.append(Node(op, inputs, params, outputs))
            return tuple([Symbol(value, self) for value in outputs])
        output = Value(specs.shape, specs.dtype)
        self.builder.append(Node(op, inputs, params, (output,)))
        return Symbol(output, self, stays_weak)

    def _own_values(self, operands: Arrays) -> tuple[Value, ...] | None:
        """The operands' values if, as in most ops, all are arrays that this trace has computed."""
        values = []
        for x in operands:
            data = data_of(x) if type(x) is Tensor else None
            if type(data) is not Symbol or data.owner is not self or data.weak:
                return None
            values.append(data.value)
        return tuple(values)

    def _typed(self, op: Op, x: Array, dtype: DType | None) -> Value:
        """Graphs have no weak types: a Python number gets the dtype that NumPy would give it."""
        if dtype is None:
            return self.value_of(x)
        if not isinstance(x, Tensor):
            return self._constant(number_for(op, x, dtype))
        value = self.value_of(x)
        return value if value.dtype == dtype else self.builder.add(ops.astype, value, dtype=dtype)

    def _cached_specs(self, op: Op, inputs: Sequence[Value]) -> Result:
        # An unrolled loop asks the same again and again. To hash a shape would fix its dimensions.
        key: tuple[Any, ...] = (op,)
        for value in inputs:
            key += id(value.shape), value.dtype
        if (known := self._specs.get(key)) is not None:
            return known
        specs = result_specs(op, inputs, {})
        if type(specs) is not tuple:
            shape = self._shapes.setdefault(tuple(map(id, specs.shape)), specs.shape)
            specs = self._specs[key] = Spec(shape, specs.dtype)
        return specs

    def _ancestry(self, value: Value) -> tuple[list[Node], set[Value], dict[Value, Tensor]]:
        """The nodes that `value` needs, and the arguments and captured tensors that they read."""
        needed, nodes = {value}, []
        for node in reversed(self.builder.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        captured = {x: handle for handle, x in self.captures.values() if x in needed}
        return nodes[::-1], needed.intersection(self.arguments), captured

    def is_state(self, value: Value) -> bool:
        """Whether `value` comes from `Held` values alone."""
        _, arguments, captured = self._ancestry(value)
        kinds = {type(data_of(handle)) for handle in captured.values()}
        return not arguments and kinds == {Held}

    def constant_value(self, value: Value) -> Data:
        """What `value` is at every call, or `None` if that depends on the call."""
        nodes, arguments, captured = self._ancestry(value)
        if arguments or captured or any(node.op.volatile for node in nodes):
            return None
        with no_scopes():
            return data_of(Graph([], nodes, [value]).replay()[0])

    def last_value(self, value: Value) -> Data:
        return self.constant_value(value)

    def _ask_outside(self, value: Value, action: str) -> Tensor:
        """In a branch or a loop body: a value that is the same each time, computed outside it."""
        nodes, arguments, captured = self._ancestry(value)
        if arguments or any_variable(captured.values()):
            cause, cure = diagnose(action)
            raise EscapeError(
                f"{cause} needs a value, but the body of a cond, scan or while_loop is traced "
                f"once for all values. {cure}"
            )
        with using(self.outer):
            (result,) = Graph(list(captured), nodes, [value]).replay(*captured.values())
        return result if isinstance(result, Tensor) else wrap(result)

    def decide(self, value: Value, kind: Callable[[Any], Any]) -> Any:
        """`kind(value)`, for `bool`, `int` or `operator.index`."""
        outside = self._ask_outside(value, f"{kind.__name__}()")
        with using(self.outer):
            return kind(outside)

    def reveal(self, value: Value, action: str) -> Data:
        """The NumPy data of `value`."""
        outside = self._ask_outside(value, action)
        with using(self.outer):
            return outside.numpy() if action == ".numpy()" else plain_data(outside, action)


def any_variable(handles: Iterable[Tensor]) -> bool:
    return any(isinstance(handle, Variable) for handle in handles)


def is_tracing() -> bool:
    return any(isinstance(scope, Trace) for scope in current().active)


def trace_flat(function: Callable[..., Arrays], specs: Sequence[object]) -> Graph:
    """The graph of a function that captures nothing, without its results that are `None`."""
    trace = Trace()
    with trace.alone(), trace:
        results = function(*[trace.argument(spec) for spec in specs])
        outputs = [trace.value_of(x) for x in results if x is not None]
    if trace.captures:
        raise StateError(
            "a custom rule inside a compiled function or a loop body reads a tensor or variable "
            "through another function or object. Pass it to the function as an argument."
        )
    return trace.graph(outputs)
