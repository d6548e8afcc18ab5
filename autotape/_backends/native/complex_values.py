"""A graph with complex values as one with real values only.

In memory, a complex array is its pairs: a real array with a last axis of two. Arithmetic is on its
two parts, which fuse like any other values. Either form is made from the other when it is needed.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from autotape._backends.expanding import splice, traced
from autotape._backends.native.complex_math import FORMULAS, Formula, Parts, inv, power, solve
from autotape._backends.native.rules.linalg import MAX_ORDER
from autotape._backends.native.rules.structure import paired
from autotape._backends.numpy_backend import Report, Runner, kernel_of
from autotape._compiler.control_ops import cond, loop
from autotape._compiler.graph import Builder, Graph, Node, Value, constant, evaluate, walk
from autotape._compiler.guards import guard
from autotape._compiler.passes import merge_common, prune
from autotape._core import Op, Spec
from autotape._core.op import outputs_of
from autotape._core.types import Array, Arrays, Data, DType, Func, Shaped
from autotape._kernels.elementwise import LARGE
from autotape._ops import primitives as ops

_CONTROL = (cond, loop)  # whose operands and results are their graphs', in order
_SMALL_FACTOR = 1 << 10  # elements of a matrix; BLAS multiplies larger ones as they are


def _is_complex(x: Shaped) -> bool:
    return x.dtype.char in "FD" and x.dtype.isnative


def _has_complex(graph: Graph) -> bool:
    inner = (x for node in walk(graph) for x in node.inputs + node.outputs)
    return any(map(_is_complex, graph.inputs + graph.outputs)) or any(map(_is_complex, inner))


def _part_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower())


def _in_memory(x: Value) -> Value:
    return Value((*x.shape, 2), _part_dtype(x.dtype)) if _is_complex(x) else x


def _as_pairs(x: Data, dtype: DType) -> Data:
    return np.asarray(x, dtype)[..., None].view(dtype.char.lower())


def _as_complex(pairs: Data, dtype: DType) -> Data:
    pairs = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return pairs.view(dtype)[..., 0][()]


def _converting(
    function: Func, inputs: Sequence[Value], outputs: Sequence[Value], before: Func, after: Func
) -> Runner:
    """`function`, with `before` applied to its complex arguments and `after` to such results."""
    given, returned = (
        [x.dtype if _is_complex(x) else None for x in xs] for xs in (inputs, outputs)
    )

    def converted(*arguments: Data) -> tuple[Data, ...]:
        arrays = [x if d is None else before(x, d) for x, d in zip(arguments, given, strict=True)]
        results = outputs_of(function(*arrays))
        return tuple([x if d is None else after(x, d) for x, d in zip(results, returned)])

    return converted


class OnPairs:
    """A compiled graph of pairs, which takes and returns the complex arrays of `graph`."""

    def __init__(self, graph: Graph, executable: Any) -> None:
        self._ends = graph.inputs, graph.outputs, _as_pairs, _as_complex
        self._executable, self._run = executable, _converting(executable.run, *self._ends)

    def run(self, *arguments: object) -> tuple[Any, ...]:
        return self._run(*arguments)

    def timed(self, report: Report) -> Runner:
        return _converting(self._executable.timed(report), *self._ends)


class _Complex:
    """A complex value, of which at least one form is given."""

    def __init__(self, builder: Builder, like: Shaped, **forms: object) -> None:
        self.builder, self.shape, self.dtype = builder, like.shape, like.dtype
        vars(self).update(forms)

    @property
    def is_stored(self) -> bool:
        return "pairs" in vars(self)

    @cached_property
    def pairs(self) -> Value:
        if all(x.data is not None for x in self.parts):
            return constant(np.stack([x.data for x in self.parts], -1))
        return self.builder.add(paired, *self.parts)

    @cached_property
    def parts(self) -> Parts:
        return Parts(*[self.builder.add(ops.getitem, self.pairs, index=(..., i)) for i in (0, 1)])


Operand: TypeAlias = _Complex | Value


def _formula_graph(formula: Formula, exponent: float | None, *specs: Spec) -> Graph:
    def flat(*arrays: Array) -> Arrays:
        rest, operands = list(arrays), list[Any]()
        while rest:
            is_real = len(operands) in formula.real
            operands.append(rest.pop(0) if is_real else Parts(rest.pop(0), rest.pop(0)))
        result = formula.function(*operands, *[] if exponent is None else [exponent])
        return result if type(result) is Parts else [result]

    return traced(flat, specs)


class _Conversion:
    def __init__(self, compile_body: Callable[[Graph], Runner]) -> None:
        self.compile_body, self.formula_graph = compile_body, cache(_formula_graph)
        self.builder = Builder()

    def graph(self, graph: Graph) -> Graph:
        inputs = [*map(_in_memory, graph.inputs)]
        results = evaluate(graph, self._held(graph.inputs, inputs), self._converted, self._constant)
        outputs = [*map(self._memory, results)]
        return prune(merge_common(Graph(inputs, self.builder.nodes, outputs)))

    def _held(self, likes: Sequence[Value], values: Sequence[Value]) -> tuple[Operand, ...]:
        """What values in the form of memory stand for."""
        return tuple(
            _Complex(self.builder, like, pairs=x) if _is_complex(like) else x
            for like, x in zip(likes, values)
        )

    def _constant(self, data: Data) -> Operand:
        if not _is_complex(data):
            return constant(data)
        return _Complex(self.builder, data, parts=Parts(constant(data.real), constant(data.imag)))

    def _memory(self, x: Operand) -> Value:
        return x.pairs if isinstance(x, _Complex) else x

    def _cast(self, x: Value, dtype: DType) -> Value:
        if x.data is not None and np.can_cast(x.dtype, dtype):
            return x if x.dtype == dtype else constant(x.data.astype(dtype))
        return x if x.dtype == dtype else self.builder.add(ops.astype, x, dtype=dtype)

    def _parts(self, x: Operand, dtype: DType) -> Parts:
        """In the precision of `dtype`. As in NumPy, a real number's zero can make a NaN."""
        dtype = _part_dtype(dtype)
        parts = x.parts if isinstance(x, _Complex) else (x, constant(dtype.type(0)))
        return Parts(*[self._cast(part, dtype) for part in parts])

    def _fitted(self, x: Value, like: Value) -> Value:
        x = self._cast(x, _part_dtype(like.dtype) if _is_complex(like) else like.dtype)
        return (
            x if x.shape == like.shape else self.builder.add(ops.broadcast_to, x, shape=like.shape)
        )

    def _result(self, like: Value, values: Sequence[Value]) -> Operand:
        fitted = [self._fitted(x, like) for x in values]
        return (
            _Complex(self.builder, like, parts=Parts(*fitted)) if _is_complex(like) else fitted[0]
        )

    def _on_memory(self, node: Node, operands: Sequence[Operand], **params: object) -> Any:
        inputs, outputs = tuple(map(self._memory, operands)), tuple(map(_in_memory, node.outputs))
        self.builder.append(Node(node.op, inputs, {**node.params, **params}, outputs))
        return self._held(node.outputs, outputs)

    def _converted(self, node: Node, operands: list[Operand]) -> Any:
        values = node.inputs + node.outputs
        if node.op in _CONTROL:
            inner = partial(as_real, compile_body=self.compile_body)
            return self._on_memory(node.with_subgraphs(inner), operands)
        if not any(map(_is_complex, values)):
            return self._on_memory(node, operands)
        is_plain = all(x.dtype.char in "FDfd" or x.dtype.kind in "iub" for x in values)
        if is_plain and all(x.dtype.isnative and all(x.shape) for x in values):
            rule = _RULES.get(node.op, _Conversion._elementwise)
            if (result := rule(self, node, *operands)) is not None:
                return result
        return self._by_kernel(node, operands)

    def _by_kernel(self, node: Node, operands: Sequence[Operand]) -> Any:
        kernel = kernel_of(node, self.compile_body)
        kernel = _converting(kernel, node.inputs, node.outputs, _as_complex, _as_pairs)
        specs = tuple(_in_memory(x).spec for x in node.outputs)
        traits: Any = {"infer": lambda *_: specs, "batch": None, "effect": node.has_effect}
        op = Op(node.op.name, kernel, None, **traits)
        return self._on_memory(Node(op, node.inputs, {}, node.outputs), operands)

    def _by_formula(
        self, formula: Formula, node: Node, operands: Sequence[Any], exponent: float | None = None
    ) -> Operand | None:
        if any(isinstance(operands[i], _Complex) for i in formula.real):
            return None
        dtypes = [x.dtype for i, x in enumerate(operands) if i not in formula.real]
        dtype, inputs = np.result_type(node.outputs[0].dtype, *dtypes), list[Value]()
        for i, x in enumerate(operands):
            inputs += [x] if i in formula.real else self._parts(x, dtype)
        graph = self.formula_graph(formula, exponent, *[x.spec for x in inputs])
        return self._result(node.outputs[0], splice(self.builder, graph, inputs))

    def _elementwise(self, node: Node, *operands: Operand) -> Operand | None:
        formula = FORMULAS.get(node.op)
        return formula and self._by_formula(formula, node, operands)

    def _power(self, node: Node, z: Operand, _: Operand) -> Operand | None:
        exponent = node.inputs[1].data
        if node.inputs[1].shape or not exponent or exponent.imag or not np.isfinite(exponent):
            return None
        return self._by_formula(Formula(power), node, [z], float(exponent.real))

    def _solve(self, node: Node, *operands: Operand) -> Operand | None:
        if 2 * operands[0].shape[-1] > MAX_ORDER:
            return None
        return self._by_formula(Formula(solve if node.op is ops.solve else inv), node, operands)

    def _astype(self, node: Node, x: Operand) -> Operand | None:
        out = node.outputs[0]
        return self._result(out, self._parts(x, out.dtype)) if _is_complex(out) else None

    def _linear(self, node: Node, *operands: Operand) -> Operand:
        """An op that does the same to each part."""
        out, whole = node.outputs[0], [x.shape for x in operands]
        results = []
        for parts in zip(*[self._parts(x, out.dtype) for x in operands]):
            fitted = [self._fitted(x, Value(shape, x.dtype)) for x, shape in zip(parts, whole)]
            results.append(self.builder.add(node.op, *fitted, **node.params))
        return self._result(out, results)

    def _summed(self, node: Node, z: _Complex) -> Operand | None:
        """NumPy is the faster on a large array, unless the sum can join the loop that makes it."""
        fuses = node.op is ops.reduce_sum and not z.is_stored
        return self._linear(node, z) if fuses or math.prod(z.shape) < LARGE else None

    def _moved(self, node: Node, z: _Complex) -> Any:
        if not z.is_stored:
            return self._linear(node, z)
        last = {"shape": 2, "axes": len(z.shape)}
        params = {name: (*x, last[name]) for name, x in node.params.items() if name in last}
        return self._on_memory(node, [z], **params)

    def _concatenate(self, node: Node, *operands: Operand) -> Any:
        out = node.outputs[0]
        if all(isinstance(x, _Complex) and x.is_stored and x.dtype == out.dtype for x in operands):
            return self._on_memory(node, operands)
        return self._linear(node, *operands)

    def _indexed(self, node: Node, z: _Complex, *others: Operand) -> Any:
        if node.op is ops.getitem and not others and not z.is_stored:
            return self._linear(node, z)
        index = node.params["index"]
        whole = [slice(None)] * any(item is ... for item in index)
        return self._on_memory(node, [z, *others], index=(*index, *whole))

    def _checked(self, node: Node, z: Operand, *masks: Any) -> Any:
        """The masks gain an axis, so that there is one check for both parts."""
        if not isinstance(z, _Complex) or any(isinstance(x, _Complex) for x in masks):
            return None
        wide = [self.builder.add(ops.reshape, x, shape=(*x.shape, 1)) for x in masks]
        return self._on_memory(node, [z, *wide])

    def _guard(self, node: Node, *operands: Operand) -> Any:
        is_complex = all(isinstance(x, _Complex) for x in operands)
        return self._on_memory(node, operands) if is_complex else None

    def _norm(self, node: Node, z: _Complex) -> Operand:
        axes = (*node.params["axis"], len(z.shape))
        norm = self.builder.add(node.op, z.pairs, axis=axes, keepdims=False)
        return self.builder.add(ops.reshape, norm, shape=node.outputs[0].shape)

    def _matmul(self, node: Node, x: Operand, y: Operand) -> Operand | None:
        if max(math.prod(z.shape[-2:]) for z in (x, y, *node.outputs)) > _SMALL_FACTOR:
            return None
        add, out = self.builder.add, node.outputs[0]
        (a, b), (c, d) = self._parts(x, out.dtype), self._parts(y, out.dtype)
        times = partial(add, ops.matmul)
        if not isinstance(x, _Complex):
            return self._result(out, [times(a, c), times(a, d)])
        if not isinstance(y, _Complex):
            return self._result(out, [times(a, c), times(b, c)])
        real = add(ops.subtract, times(a, c), times(b, d))
        return self._result(out, [real, add(ops.add, times(a, d), times(b, c))])


_RULES: dict[Op, Func] = {
    ops.power: _Conversion._power,
    ops.astype: _Conversion._astype,
    ops.concatenate: _Conversion._concatenate,
    ops.euclidean_norm: _Conversion._norm,
    ops.matmul: _Conversion._matmul,
    guard: _Conversion._guard,
    **dict.fromkeys((ops.solve, ops.inv), _Conversion._solve),
    **dict.fromkeys((ops.reduce_sum, ops.cumsum), _Conversion._summed),
    **dict.fromkeys((ops.windows, ops.overlap_add), _Conversion._linear),
    **dict.fromkeys((ops.reshape, ops.broadcast_to, ops.transpose, ops.roll), _Conversion._moved),
    **dict.fromkeys((ops.getitem, ops.setitem, ops.add_at), _Conversion._indexed),
    **dict.fromkeys((ops.warn_where, ops.refuse_where, ops.ambiguous), _Conversion._checked),
}


def as_real(graph: Graph, compile_body: Callable[[Graph], Runner]) -> Graph:
    """The graph on pairs; `graph` itself if nothing in it is complex."""
    if not _has_complex(graph):
        return graph
    return _Conversion(compile_body).graph(graph)
