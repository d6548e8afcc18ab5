"""What each op may be given in a file.

Shape rules and backends trust their callers, and a file is no such caller. So every op that may be
saved has a row here, with the least rank of each operand and a test for each parameter. Its shape
rule then checks that the shapes fit together.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.control_ops import Binding
from autotape._compiler.dimensions import Dim
from autotape._compiler.graph import Graph
from autotape._core.op import Op, Params
from autotape._core.shapes import Spec, broadcast_shapes
from autotape.graph._saved.rules import SavedRule

Test = Callable[[Any, Sequence[Spec]], Any]  # of a parameter, given the operands


class _Row(NamedTuple):
    ranks: str  # a digit for each operand; a final "*" allows any number more
    tests: dict[str, Test]
    fits: Callable[..., Any] | None  # (*operands, **params), for what the shape rule assumes


_ROWS: dict[str, _Row] = {}


def _row(names: str, ranks: str, fits: Callable[..., Any] | None = None, /, **tests: Test) -> None:
    _ROWS.update(dict.fromkeys(names.split(), _Row(ranks, tests, fits)))


def is_saveable(op: Op) -> bool:
    return op.name in _ROWS or op.ufunc is not None


def check(op: Op, operands: Sequence[Spec], params: Params) -> None:
    """Raise `ValueError` unless it is safe to infer the results of this node and to run it."""
    if not is_saveable(op):
        raise ValueError("a saved function cannot hold this op")
    row = _ROWS.get(op.name) or _Row("0" * op.ufunc.nin, {}, None)
    ranks = row.ranks.removesuffix("*")
    if len(operands) < len(ranks) or (len(operands) > len(ranks) and ranks == row.ranks):
        raise ValueError(f"it cannot take {len(operands)} operands")
    if any(x.ndim < int(rank) for x, rank in zip(operands, ranks)):
        raise ValueError("an operand has too few axes")
    for name in {*params, *row.tests}:
        test = row.tests.get(name)
        if test is None or not test(params.get(name, _MISSING), operands):
            raise ValueError(f"its parameter {name!r} is unknown, missing or out of range")
    if row.fits and not row.fits(*operands, **params):
        raise ValueError("its operands and parameters do not fit together")


_MISSING = object()


def is_size(x: Any) -> bool:
    """An int, or the trip count of a loop. Arithmetic on a count could make it negative."""
    return not x.function if type(x) is Dim else type(x) is int and 0 <= x < 2**62


def _of(*types: type) -> Test:
    return lambda x, _: isinstance(x, types)


def _among(*options: Any) -> Test:
    return lambda x, _: any(type(x) is type(option) and x == option for option in options)


def _between(low: float, high: float) -> Test:
    return lambda x, _: type(x) is int and low <= x <= high


def _each(test: Test) -> Test:
    return lambda x, operands: type(x) is tuple and all(test(item, operands) for item in x)


def _optional(test: Test) -> Test:
    return lambda x, operands: x is _MISSING or test(x, operands)


def _axis(x: Any, operands: Sequence[Spec]) -> bool:
    return type(x) is int and 0 <= x < operands[0].ndim


def _from_end(x: Any, operands: Sequence[Spec]) -> bool:
    return type(x) is int and -operands[0].ndim <= x < 0


def _axes(x: Any, operands: Sequence[Spec]) -> bool:
    return _each(_axis)(x, operands) and list(x) == sorted(set(x))


def _permutation(x: Any, operands: Sequence[Spec]) -> bool:
    return _each(_axis)(x, operands) and sorted(x) == list(range(operands[0].ndim))


def _index_item(x: Any, operands: Any) -> bool:
    if type(x) is slice:
        return all(part is None or _whole(part, operands) for part in (x.start, x.stop, x.step))
    return x is None or x is ... or type(x) is int


def _is_data(x: Any, operands: Any) -> bool:
    kinds = type(None), str, int, float, np.floating
    return isinstance(x, kinds) or _each(_is_data)(x, operands)


_size: Test = lambda x, _: is_size(x)  # noqa: E731
_flag, _text, _graph, _dtype = _among(False, True, 0, 1), _of(str), _of(Graph), _of(np.dtype)
_shape, _whole, _real = _each(_size), _between(-(2**63), 2**63 - 1), _of(int, float, np.floating)
_order = _between(0, 64)  # of a derivative, which a kernel's time grows with
_powers = _each(lambda x, operands: _real(x, operands) and abs(x) <= 64)


def _indexes(x: Spec, *arrays: Spec, index: Any) -> bool:
    are_integers = all(array.dtype.kind in "iu" for array in arrays)
    return are_integers and len(arrays) <= x.ndim and not (arrays and index)


def _writes(x: Spec, value: Spec, *arrays: Spec, index: Any) -> bool:
    return value.dtype == x.dtype and _indexes(x, *arrays, index=index)


def _joins(*parts: Spec, axis: int, sizes: Any) -> bool:
    return len(sizes) == len(parts)


def _passes_on(x: Spec, other: Spec) -> bool:
    """These ops are replaced by their first operand, which must have their result's shape."""
    return broadcast_shapes(x.shape, other.shape) == x.shape


def _rule(backward: bool) -> Test:
    return lambda x, _: type(x) is SavedRule and x.backward is backward


def _has_rule(*operands: Spec, rule: SavedRule, count: int) -> bool:
    outs, inputs = operands[:count], operands[count:]
    if count > len(operands) or len(rule.covered) != len(inputs):
        return False
    if rule.graph is None:
        return not any(rule.covered)
    return _maps(rule.graph, *rule.signature(outs, inputs))


def _scans(*operands: Spec, body: Graph, carried: int, scanned: int, **others: Any) -> bool:
    """The last results stack the carry that each iteration began with, for the derivative."""
    starts = body.outputs[max(len(body.outputs) - carried, carried) :]
    return carried + scanned <= len(operands) and starts == body.inputs[:carried]


def _counts(*operands: Spec, test: Graph, body: Graph, counter: int) -> bool:
    return counter < len(body.outputs) and body.outputs[counter].spec == ((), np.dtype(np.intp))


def _binds(*operands: Spec, body: Graph, length: Binding) -> bool:
    specs = [*operands, *[x.spec for x in body.outputs]]
    return not any(dim is length.dim for x in specs for dim in x.shape)


def _maps(graph: Graph, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> bool:
    found = [[x.spec for x in values] for values in (graph.inputs, graph.outputs)]
    return found == [list(inputs), list(outputs)]


_TIME = Spec((), np.dtype(np.float64))


def _is_rate(rate: Graph, y0: Spec, constants: Sequence[Spec]) -> bool:
    return y0 == (y0.shape[:1], _TIME.dtype) and _maps(rate, [_TIME, y0, *constants], [y0])


def _steps(y0: Spec, t0: Spec, t1: Spec, *constants: Spec, rate: Graph, **others: Any) -> bool:
    return t0 == t1 == _TIME and _is_rate(rate, y0, constants)


def _integrates(y0: Spec, t0: Spec, t1: Spec, times: Spec, *constants: Spec, **params: Any) -> bool:
    return times.ndim == 1 and _steps(y0, t0, t1, *constants, **params)


def _pulls(g: Spec, *operands: Spec, pull: Graph, flags: Any, **params: Any) -> bool:
    y0, constants = operands[0], operands[4:]
    terms = [x for x, flag in zip(constants, flags, strict=True) if flag]
    return _integrates(*operands, **params) and _maps(
        pull, [y0, _TIME, y0, *constants], [y0, *terms]
    )


def _solves(x0: Spec, *constants: Spec, function: Graph, **others: Any) -> bool:
    return x0.dtype == np.float64 and _maps(function, [x0, *constants], [x0])


def _settings(names: str) -> Test:
    return _each(lambda pair, operands: _is_data(pair, operands) and pair[0] in names.split())


# Elementwise ops that are not plain ufuncs.
_row("identity stop_gradient real imag sign complex_sign sech_squared binary_exponent", "0")
_row("arcsin_slope cephes_i0 cephes_i1 zeta unit_slope", "0")
_row("share gated tanh_slope complex_from_parts polygamma hurwitz_zeta", "00")
_row("spherical_jn spherical_yn spherical_in spherical_kn", "00")
_row("where direction_cosine doubted jve yve complex_ive", "000")
_row("sph_harm_y", "0000")
_row("kinked reassigned", "00", _passes_on)
_row("copy", "0", order=_among(*"ACFK"))
_row("astype", "0", dtype=_dtype)
_row("named", "0", name=_text)
_row("round", "0", decimals=_between(-400, 400))
_row("isclose", "0000", equal_nan=_flag)
_row("warn_where refuse_where", "00", message=_text)
_row("soft_share", "00", rate=_real)
_row("sinc_derivative i0_derivative erfcx_derivative", "0", order=_order)
_row("psi_derivative exprel_derivative", "0", order=_order)
_row("psi_gap zeta_derivative", "00", order=_order)
_row("struve_derivative", "00", order=_order, sign=_among(-1, 1))
_row(
    "scaled_bessel_derivative",
    "00",
    order=_order,
    kind=_among("hankel1e", "hankel2e", "ive", "kve"),
)
_row("airy fresnel sici shichi", "0", part=_between(0, 3))
_row("airye ellipj", "00", part=_between(0, 3))
_row("gamma_moment", "00", power=_order)
_row("beta_moment", "000", powers=_powers)
_row("carlson", "0000", powers=_powers)
_row("multigammaln", "0", d=_between(0, 2**16))
_row("lambertw", "00", tol=_real)

# Shapes, indices and reductions.
_row("reshape broadcast_to", "0", shape=_shape)
_row("transpose", "0", axes=_permutation)
_row("concatenate", "1*", _joins, axis=_axis, sizes=_shape)
_row("roll", "1", shift=_whole, axis=_axis)
_row("getitem", "0*", _indexes, index=_each(_index_item))
_row("setitem add_at", "00*", _writes, index=_each(_index_item))
_row("nonzero", "1", count=_size)
_row("windows", "1", size=_size, axis=_axis)
_row("overlap_add", "2", lambda x, axis: axis < x.ndim - 1, axis=_axis)
_row("sum max min euclidean_norm", "0", axis=_axes, keepdims=_flag)
_row("logsumexp logsumexp_shares", "0", axis=_axes)
_row("argmax argmin cumsum", "1", axis=_axis)
_row("cumprod prod", "1")
_row("linear_recurrence", "00")
_row("argsort", "1", stable=_among(False, True, None))
_row("argpartition partition_order", "1", kth=_each(_whole))
_row("searchsorted", "11", side=_among("left", "right"))
_row("draw", "1", distribution=_text, shape=_shape, dtype=_dtype, bounds=_each(_of(int)))
_row("dimension", "", size=lambda x, operands: type(x) is Dim or _whole(x, operands))

# Transforms and linear algebra.
_norm = _among("backward", "ortho", "forward")
_row("fft ifft rfft irfft", "1", n=_between(1, math.inf), axis=_from_end, norm=_norm)
_row("trigonometric_transform", "1", kind=_among("dct", "dst"), type=_between(1, 4), axis=_from_end)
_row("convolve", "11", mode=_among("full", "valid"))
_row(
    "convolve_nd",
    "11",
    starts=_each(_whole),
    lengths=_shape,
    method=_among("auto", "direct", "fft"),
)
_row("roots", "1", count=_size)
_row("inv cholesky schur det slogdet lu column_order polar", "2")
_row("matmul solve", "22")
_row("sylvester", "222")
_row("eig cofactors", "2*")
_row("svd qr", "2", full=_flag)
_row("eigh", "2", lower=_flag, driver=_among(None, "ev", "evd", "evr", "evx"))
_row("ldl", "2", lower=_flag, hermitian=_flag)
_row("row_order", "1", size=_size)
_row("solve_triangular", "22", lower=_flag)
_row("solve_banded", "22", upper=_size)
_row("solve_factored", "2222", transposed=_flag)
_row("spectrum", "2222", singular=_flag)
_row("pinv", "22222", truncates=_flag)
_row("riccati", "2222", discrete=_flag, balanced=_flag)
_functions = _among("expm", "logm", "sqrtm", "fractional_matrix_power")
_row("matrix_function", "2", name=_functions, t=_optional(_real))

# Ops that carry graphs, and guards.
_count = _between(0, math.inf)
_row("guard", "00", _passes_on)
_row("cond", "0*", true=_graph, false=_graph)
_row("scan", "*", _scans, body=_graph, carried=_count, scanned=_count, length=_size, reverse=_flag)
_row("while_loop", "*", _counts, test=_graph, body=_graph, counter=_count)
_row("with_length", "0*", _binds, body=_graph, length=_of(Binding))
_row("custom_gradient", "*", _has_rule, rule=_rule(backward=True), count=_count)
_row("custom_jvp", "*", _has_rule, rule=_rule(backward=False), count=_count)

# Solvers, which call their graphs.
_ivp = _settings("method rtol atol first_step min_step max_step lband uband")
_row("ode_steps", "100*", _steps, rate=_graph, options=_ivp, size=_size)
_row("ode_jumps", "100*", _steps, rate=_graph, flags=_each(_flag), options=_ivp)
_row("ode", "1001*", _integrates, rate=_graph, options=_ivp)
_row("ode_adjoint", "21001*", _pulls, rate=_graph, pull=_graph, flags=_each(_flag), options=_ivp)
_root = _settings("method tol options xtol maxiter")
_row("implicit_root", "0*", _solves, function=_graph, fixed=_flag, options=_root)
