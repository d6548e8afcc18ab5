"""`save`, `load`, and the function that a file becomes."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache
from typing import Any

import numpy as np

from autotape._autodiff.boundary import deliver
from autotape._backends import compiler, module_of, resolve
from autotape._compiler.graph import Node, Value, evaluate, walk
from autotape._compiler.guards import guard
from autotape._compiler.pipeline import select
from autotape._compiler.tracing import GuardFailed, is_tracing
from autotape._core import ArgumentError, Tensor, Variable, nests
from autotape._core.execute import execute
from autotape._core.foreign import is_weak
from autotape._core.types import Array, Arrays, Func, Nest, Result
from autotape._function.program import Program, call
from autotape._function.updates import runs_on_xla
from autotape._ops.structure import cast, stop_gradient
from autotape._storage import Location, read_file, write_file
from autotape.graph._functions import Traced
from autotape.graph._saved import container
from autotape.graph._saved.container import GraphFileError
from autotape.graph._saved.reading import Reader, entry, read_arrays, refusing, typed
from autotape.graph._saved.structures import filled, matches, read_nest
from autotape.graph._saved.writing import Writer
from autotape.numpy._conversion import array, tensor

TRACE_LIMIT = 256


class _Trace:
    def __init__(self, described: Any, arrays: list[Value], state: list[Any], backend: str) -> None:
        self.described, self.arrays, self.backend = described, arrays, backend
        self.captured = [entry(state, i, "tensor") for i in described["captured"]]
        self.assigned = [typed(entry(state, i, "tensor"), Variable) for i in described["assigned"]]
        roots = [rest for kind, *rest in described["dims"] if kind == "size"]
        self.places = [(typed(operand, int), typed(axis, int)) for operand, axis, _ in roots]
        examples = [typed(size, int) for _, _, size in roots]
        reader, taken, given = Reader(described, arrays, examples), list[int](), list[int]()
        self.arguments = typed(read_nest(described["arguments"], reader.plain, taken), tuple)
        self.result = read_nest(described["result"], reader.plain, given)
        self.result_count = len(given)
        if any(sorted(slots) != list(range(len(slots))) for slots in (taken, given)):
            raise ValueError("the arguments or results are misnumbered")
        self.passes = select(None)
        self.program_for = lru_cache(maxsize=64)(self._program_for)
        program = self.program_for(*examples)
        if program is None or len(program.graph.inputs) != len(taken) + len(self.captured):
            raise ValueError("a trace does not fit its own example")
        self.inputs = program.graph.inputs[: len(taken)]
        self.shapes: list[list[int | None]] = [list(x.shape) for x in self.inputs]
        for operand, axis in self.places:
            entry(shape := entry(self.shapes, operand, "argument"), axis, "axis")
            shape[axis] = None

    def _program_for(self, *sizes: int) -> Program | None:
        with refusing(f"a trace for the sizes {sizes}" if sizes else "a trace"):
            reader = Reader(self.described, self.arrays, sizes)
            if not reader.applies():
                return None
            graph = reader.main()
            read = graph.inputs[len(graph.inputs) - len(self.captured) :]
            written = graph.outputs[self.result_count :]
            if len(graph.outputs) < self.result_count or not (
                _alike(read, self.captured) and _alike(written, self.assigned)
            ):
                raise ValueError("its graph does not fit its results and variables")
        return Program(graph, self.backend, self.passes)

    def bind(self, args: tuple[Any, ...]) -> tuple[Program, list[Array]] | None:
        given: list[Any] = [None] * len(self.inputs)
        if not matches(self.arguments, args, given):
            return None
        operands = list(map(_conformed, given, self.inputs))
        if any(x is None or x.ndim != len(shape) for x, shape in zip(operands, self.shapes)):
            return None
        program = self.program_for(*[int(operands[i].shape[axis]) for i, axis in self.places])
        if program is None or not _alike(operands, program.graph.inputs[: len(operands)]):
            return None
        return program, [*operands, *self.captured]

    def run(self, program: Program, operands: list[Array]) -> list[Array]:
        """The arrays of the result, or `GuardFailed` with nothing assigned."""
        if is_tracing():
            outputs = evaluate(program.graph, operands, _replay_deciding)
        else:
            if runs_on_xla(self.backend, operands):
                module_of("xla").holder_for(operands)
            outputs = list(execute(call, operands, {"program": program}))
        for variable, value in zip(self.assigned, outputs[self.result_count :]):
            variable.assign(stop_gradient(value))
        return outputs[: self.result_count]

    def __str__(self) -> str:
        types = [_Text(f"{x.dtype}{shape}") for x, shape in zip(self.inputs, self.shapes)]
        return str(filled(self.arguments, types))


class _Text(str):
    __repr__ = str.__str__


def _alike(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return [(x.shape, x.dtype) for x in a] == [(x.shape, x.dtype) for x in b]


def _conformed(x: object, like: Value) -> Array:
    """Python's numbers and lists take the dtype that the trace had; arrays keep theirs."""
    if not isinstance(x, Tensor | np.ndarray | np.generic | int | float | complex | list):
        return None
    value = array(x)
    if (hasattr(x, "dtype") and not is_weak(x)) or not np.can_cast(
        value.dtype, like.dtype, "same_kind"
    ):
        return value
    if isinstance(value, Tensor):
        return cast(value, like.dtype)
    return np.asarray(x, like.dtype)[()]  # raises for an integer that a cast would wrap around


def _replay_deciding(node: Node, operands: Arrays) -> Result:
    """Within another trace, a guard is a branch in Python once more."""
    if node.op is not guard:
        return execute(node.op, operands, node.params)
    x, expected = operands
    if not np.all((x == expected) | ((x != x) & (expected != expected))):
        raise GuardFailed
    return np.True_


def _state(described: Any, arrays: list[Value]) -> Tensor:
    data = entry(arrays, described["array"], "array").data
    if "variable" not in described:
        return tensor(data)
    name, trainable = described["variable"]
    return Variable(data, typed(trainable, bool), typed(name, str, type(None)))


class SavedFunction:
    """What `load` returns: a compiled function that takes positional arguments.

    `variables` holds its own copies of the variables that it reads and assigns.
    """

    def __init__(self, file: bytes, backend: str) -> None:
        description, data = container.unpack(file)
        with refusing("its description"):
            self.__name__ = typed(description["name"], str)
            arrays = read_arrays(description["arrays"], data)
            if len({x["array"] for x in description["state"]}) != len(description["state"]):
                raise ValueError("two tensors share an array")
            if len(description["traces"]) > TRACE_LIMIT:
                raise GraphFileError(f"it is oversized: it has more than {TRACE_LIMIT} traces")
            state = [_state(x, arrays) for x in description["state"]]
            self._traces = [_Trace(x, arrays, state, backend) for x in description["traces"]]
        self.variables = tuple(x for x in state if isinstance(x, Variable))
        self._lock = threading.RLock()  # so that two threads never get the same random draw

    def __call__(self, *args: object) -> Nest:
        fits = False
        for trace in self._traces:
            if bound := trace.bind(args):
                fits = True
                with suppress(GuardFailed), self._lock if trace.assigned else nullcontext():
                    results = trace.run(*bound)
                    return filled(trace.result, deliver(results, nests.flatten(args)[0]))
        if fits:
            raise ArgumentError(
                f"{self.__name__} branches on values, and none of the examples that it was saved "
                "with took the path of this call. Save it with one that does, or use at.cond. "
                "A value that vmap batches cannot choose a path."
            )
        raise ArgumentError(
            f"{self.__name__} was saved for the arguments {' or '.join(map(str, self._traces))}, "
            "and these have another structure, dtype or shape, or sizes for which its code took "
            "another path. Save it with an example like them."
        )


def _differentiable_trace(f: Func, example: tuple[Any, ...]) -> Traced:
    """A custom rule takes a Python float for a constant, but a caller may differentiate it."""
    traced = Traced(f, example)
    has_rule = any("rule" in node.params for node in walk(traced.graph))
    if not has_rule or float not in map(type, nests.flatten(example)[0]):
        return traced
    strong = Traced(
        f, nests.map_leaves(lambda x: np.float64(x) if type(x) is float else x, example)
    )
    dtypes = [[x.dtype for x in each.graph.outputs] for each in (traced, strong)]
    return strong if dtypes[0] == dtypes[1] else traced


def save(
    url: Location,
    f: Func,
    *examples: tuple[Any, ...],
    order: int = 2,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Trace `f` on each example, a tuple of arguments, and write it to a path or an fsspec URL.

    The file has the present values of the tensors and variables that `f` reads. It serves the
    shapes of the examples, or all that the `input_signature` of `f` allows, and the paths that they
    take through Python's branches. Custom rules are saved for derivatives up to `order`; all else
    is differentiable to any order. A failure leaves the previous file whole.

    >>> at.graph.save("memory://wave.atf", lambda x: np.sum(np.sin(x)), (np.zeros(2),))
    >>> at.grad(at.graph.load("memory://wave.atf"))(np.zeros(2))
    array([1., 1.])
    """
    if not examples or not all(type(example) is tuple for example in examples):
        raise ArgumentError("save needs examples, each a tuple of arguments: save(url, f, (x, y))")
    if type(order) is not int or order < 0:
        raise ArgumentError(f"order must be a whole number, not {order!r}")
    traces = [_differentiable_trace(f, example) for example in examples]
    file = Writer().file(str(getattr(f, "__name__", "the function")), traces, order)
    try:
        SavedFunction(file, "numpy")
    except GraphFileError as error:
        raise GraphFileError(f"this function was not saved, as `load` would say: {error}") from None
    write_file(url, file, storage_options)


def load(
    url: Location, *, backend: str = "auto", storage_options: dict[str, Any] | None = None
) -> SavedFunction:
    """The function that `save` wrote, to be compiled by `backend`. No code in the file is run.

    A file that is truncated, corrupt, cyclic, oversized or too new raises `GraphFileError`.
    """
    compiler(backend := resolve(backend))
    try:
        return SavedFunction(read_file(url, storage_options), backend)
    except GraphFileError as error:
        raise GraphFileError(f"cannot load {url}: {error}") from None
