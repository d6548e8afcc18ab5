"""Lines of NumPy code give the same values, aliases and errors on tensors as on ndarrays."""

import copy
import math
import pickle

import numpy
import optree
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import as_strided

import autotape as at
from tests.oracle import assert_close

INPUTS = {
    "s": numpy.array(1.5),
    "v": numpy.array([3.0, -1.0, 0.0, 2.5]),
    "m": numpy.arange(12.0).reshape(3, 4) - 4,
    "q": numpy.arange(9.0).reshape(3, 3) ** 2,
    "t": numpy.arange(24.0).reshape(2, 3, 4),
    "e": numpy.zeros((0, 3)),
    "z": numpy.array([1 + 2j, -3j, 0.5]),
    "h": numpy.array([1.0, 2.0, 4.0], "float32"),
    "i": numpy.array([2, 0, 1]),
    "b": numpy.array([True, False, True]),
}

# Each of these is also written to, which shows whether it is a view, a copy or read-only.
ARRAYS = """
np.flip(m); np.fliplr(m); np.rot90(m); np.rot90(m, 4); np.rollaxis(t, 2); np.atleast_1d(s)
np.atleast_1d(v); np.atleast_2d(v); np.atleast_3d(m); np.squeeze(m[:1]); np.expand_dims(s, 0)
np.copy(m); np.copy(m.T).reshape(-1); np.array(m); np.array(m, copy=None, ndmin=3); np.asarray(m)
np.asarray(m.T, order="F"); np.asarray(m.T, order="C"); np.asarray(m, "float32"); np.asanyarray(v)
np.ascontiguousarray(m); np.ascontiguousarray(m.T); np.ascontiguousarray(s); np.asfortranarray(m.T)
np.require(m[0], None, "O"); np.require(m.T, None, ["F"]); np.require(np.diag(q), None, "W")
np.asarray_chkfinite(m); np.astype(m, float); np.astype(m, float, copy=False); m.astype(int)
m.astype(float, "F", copy=False); np.split(m, 2, 1)[1]; np.array_split(v, 3)[0]; np.unstack(t)[1]
np.hsplit(v, [1])[1]; np.concatenate([m]); np.stack([m]); np.block(m); np.block([[m]]); np.hstack(m)
np.vstack([v]); np.diagonal(t, 1, 2, 0); np.diag(m, -1); np.diag(v); np.diagflat(m); np.tril(v)
np.einsum("ii->i", q); np.einsum("ijk->kij", t); np.einsum("...", m); np.einsum("ij,->ji", m, 1)
np.tile(m, 1); np.tile(s, 2); np.repeat(m, 1, 0); np.repeat(m, i, 0); np.resize(m, (3, 4))
np.take(m, 1, 0); np.take(m, [], 1); np.take(m, b); np.pad(m, 0); np.delete(m, [], 0)
np.delete(m, b, 0); np.insert(m, 1, [7, 8, 9], 1); np.insert(m, [1], [[7], [8], [9]], 1)
np.insert(m, i, v[:3, None], 0); np.insert(v, 4, v); np.insert(i, 0, 2.7); np.trim_zeros(v[2:])
np.diff(v, 0); np.meshgrid(v, h)[0]; np.meshgrid(v, copy=False)[0]; np.broadcast_arrays(m, v)[0]
np.broadcast_to(v, (2, 4)); np.lib.stride_tricks.sliding_window_view(m, (2, 2)); np.roll(m, 0)
m.flatten(); m.T.flatten("K"); m.ravel(); m.T.ravel(); m.T.ravel("F"); m.view(); m.real; z.real
z.imag; m.flat[2:7]; m.T.flat[[1, -1]]; m.clip(0); m.clip(max=1); m.compress(b, 0); m.conj()
z.view(float); m.view(complex)
m[::2].reshape(2, 2, 2); m[:, :2].reshape(-1); m.T.reshape(-1, order="A"); s.reshape(1); s[...]
copy.copy(m); copy.deepcopy([m])[0]; np.polyder(v, 0); +m; m.mT; m.swapaxes(0, 1)[1:]; s[None]
m.flatten("f"); m.T.reshape(-1, order="f"); np.ravel(m.T, "k"); m.copy("f").T.reshape(-1)
"""

VALUES = """
np.array([s, 2]); np.array([[h[0], h[1]], h[1:]]); np.array([v, [1, 2, s, 4]], "float32")
np.concatenate([v, [s, 1]]); np.concatenate([h, 2.0], axis=None); np.sum([v, v], axis=0)
np.hstack([s, 1, v]); np.column_stack([v, m.T]); np.append(h, 1.0); np.append(m, [v], 0)
np.concatenate([i, i], dtype=float); np.stack([v, v], out=np.zeros((2, 4))); np.add.reduce([v, v])
np.dot(h, 2.0); np.dot(i, i); np.dot(b, b); np.dot(e.T, e); np.dot(t, v); np.inner(m, t); v @ v
np.dot(m, v, out=np.zeros(3)); np.outer(e, v); np.kron(s, s); np.kron(e, m); np.tensordot(e, e)
np.tensordot(s, s, 0); np.vdot(z, z); np.einsum("i,i", b, b); np.einsum("ij,ik", e, e)
np.einsum("i->", i.astype("int8")); np.einsum("i,i->i", h, h, dtype=float); np.einsum(",", s, s)
np.einsum("ab,bc,cd,de,ef,fg", q, q, q, q, q, m, optimize=True); np.einsum("i,j,k", h, i, v)
np.vecdot(m, m, axis=0, keepdims=True); np.matmul(m, m, axes=[(1, 0), (0, 1), (0, 1)])
np.matvec(m, h, axes=[(1, 0), 0, 0]); np.vecdot(t, m, axes=[1, 0]); np.linalg.multi_dot([h, m, v])
np.cross(q, h, axis=0); np.cross(i, [1, 0, 0]); np.trace(e); np.trace(m > 0); np.diagonal(m, 9)
np.trace(m, dtype=int); np.tril(m > 0); np.triu(e); np.diag(e[:, 0]); np.tile(e, 2); np.flip(s)
np.repeat(e, 2, 1); np.repeat(s, 2); np.resize(e, 3); np.resize(v, 0); np.split(e, 3, 1)
np.pad(e, 1); np.pad(s, 1); np.pad(i, 2, "mean"); np.pad(i, (3, 2), "linear_ramp", end_values=9)
np.pad(m, 2, "median", stat_length=3); np.pad(m, 1, constant_values=((s, 2), (3, 4)))
np.pad(b, 1, constant_values=True); np.pad(m, 1, "empty")[1:-1, 1:-1]; np.pad(v, [[1, 2]], "edge")
np.pad(m, 1, lambda line, width, axis, options: line.__setitem__(0, line[1] + options["by"]), by=2)
np.nonzero(m); np.argwhere(s); np.argwhere(e); np.flatnonzero(e); np.where(b); m.nonzero()
np.trim_zeros(v * 0); np.trim_zeros(np.pad(q, 1)); np.take_along_axis(m, i, None); np.take(s, 0)
np.unravel_index(i + 5, (3, 4), "F"); np.extract(b, h); np.ix_(i, b); np.ravel_multi_index([i], 3)
np.zeros_like(m, int); np.isfortran(np.ones_like(m.T)); np.full_like(i, 2.7); np.full((2, 4), v)
np.zeros_like(m, shape=2, subok=False); np.empty_like(m, order="F").flags.f_contiguous
np.zeros(i[0]); np.ones(i[::2], "float32"); np.eye(i[0]); np.arange(i[0]); np.zeros(2, like=v)
np.linspace(s, 3, 0); np.linspace(s, 3, 1); np.linspace(h, 9, 4, dtype=int); np.linspace(0, h, 2)
np.linspace(i, 4, 3); np.logspace(h, 2, 3); np.geomspace(z, 2j, 3); np.geomspace(h, 9, 1)
np.diff(b); np.diff(i, 5); np.ediff1d(s); np.gradient(i); np.gradient(h, 2); np.gradient(m, i, v)
np.trapezoid(e); np.trapezoid(i); np.interp(s, [1, 2], z[:2]); np.interp(h, [1, 2, 4], [5, 6, 9])
np.interp(v, [0, 0, 3, 3], v); np.interp([np.nan, np.inf], h, h); np.interp(e, h, h)
np.convolve(i, i); np.convolve(s, v); np.convolve(b, b); np.correlate(z, v, "same")
np.polyval([], v); np.polyval([s, 1], h); np.polyval(h, 2); np.polyval(i, i); np.vander(i)
np.polymul([0, 1], v); np.polydiv(h, v); np.polydiv(v, [2]); np.polyint(h)
np.poly(e[:, 0]); np.poly([s * 1j, s * -1j]); np.poly(i); np.roots(v); np.roots(i)
np.roots([0, s, -3, 0]); np.polyfit(i, h, 1); np.r_[h, 1]; np.c_[m, h]; np.r_[1:2:3j]
np.shape([v, v]); np.size(m, 1); np.ndim(s); np.can_cast(h, float); np.triu_indices_from(m, 1)
np.tril_indices_from(q); np.diag_indices_from(q); np.common_type(h) is np.float32; np.isfortran(m.T)
np.result_type(h, 1.0) == "float32"; np.array2string(v) == "[ 3.  -1.   0.   2.5]"; np.iterable(s)
np.shares_memory(m, m.T); np.shares_memory(v[::2], v[1::2]); np.may_share_memory(v[::2], v[1::2])
np.may_share_memory(v[:2], v[2:]); np.shares_memory(z.real, z.imag); np.shares_memory(m, m.copy())
np.einsum_path("ij,jk", q, m)[0][1]; m.itemsize; m.nbytes; m.T[0].base is not None
m.flags.c_contiguous; m.T.flags["F"]; m.diagonal().flags.writeable; m.device == "cpu"; list(m.flat)
m.to_device("cpu"); np.sum(m.flat); len(m.flat); 2.5 in v; 7.5 in m; round(v[3]); round(v[3], 1)
math.floor(v[3]); math.ceil(v[3]); math.trunc(v[3]); sum(v); max(v); sorted(v); list(reversed(v))
[isinstance(x, np.ndarray) for x in (v, s, v[0], [1], np.arange(2))]; np.ndarray(2).shape
issubclass(type(v), np.ndarray); m.view(np.ndarray); np.pi; np.newaxis is None
len({*i, 2, *(v > 0)}); v[0].is_integer(); v[3].is_integer(); np.where(v > 0, "up", "down") == "up"
divmod(v, 2); [1, 2, 3] * h; h - (1, 2, 3); np.isscalar(v[0]); np.isscalar(s); list(e); m.imag
m.flat == 0; m.T.flat > v[1]; np.isfortran(np.zeros_like(m, order="f")); np.full(i[0], "a") == "a"
np.zeros_like(v, str) == ""; np.zeros(i[0], "U2") == ""; np.ones(i[0], object) == 1
np.fft.fftfreq(4, s); np.fft.rfftfreq(5, d=s)
np.fromfunction(lambda j, k, c: j * c + k, (2, 3), c=s)
np.interp([0, 0.5, 1, 2, 3], range(4), v * [1, 1, np.nan, 1]); np.interp(4, h, h + [0, 1e20, 0])
np.interp(np.arange(7) / 2, range(4), v - [np.inf, 0, 0, np.inf]); np.interp(3, h, h + np.inf)
list(np.nditer(m.T)); list(np.nditer([m, v], order="F")); list(np.nditer(e, ["zerosize_ok"]))
[(walk.multi_index, x) for walk in [np.nditer(m.T, ["multi_index"])] for x in walk]
list(np.nditer(s)); list(np.nditer(m[::-1, ::2]))
"""

WRITES = """
m.fill(s); m.T.sort(); v[::-1].sort(); m.sort(0, "stable"); v.partition(1) or v.sort(); s.fill(2)
setattr(z, "real", h); setattr(z, "imag", 2); setattr(m.T, "flat", h); m.put([1, -1], s)
m.T.flat.__setitem__(slice(1, 9, 2), h); m.T.flat.__setitem__(-2, s); np.put(m.T, i, [7, 8])
np.put(m, [], 1); np.put_along_axis(m, i, h, None); np.putmask(m, m > 0, h); np.place(m, m > 0, h)
np.copyto(m, v[None, None]); np.copyto(h, 2.0, where=b); np.copyto(i, h, "unsafe"); np.copyto(v, 1)
np.copyto(v[1:], v[:-1]); np.fill_diagonal(m, 0); np.fill_diagonal(t.reshape(8, 3), h, True)
np.fill_diagonal(t[:, :2, :2], s); np.fill_diagonal(t.reshape(8, 3), 5); m.clip(0, 1, m)
np.take(m, i, 0, m); np.add.at(t, ([1, -1, 0], i - 3), v); np.einsum("ij,jk", q, q, out=q)
[x.fill(y) for x, y in np.nditer([m, v], op_flags=[["readwrite"], ["readonly"]])]
"""

ERRORS = """
np.concatenate([v, m]); np.concatenate([s, s]); np.stack([v, h]); np.concatenate([v], dtype=int)
np.split(v, 3); np.vsplit(v, 2); np.block([v, [v]]); np.block([(v, v)]); np.fliplr(v)
np.rot90(m, 1, (0, 0)); np.dot(v, h); np.inner(v, h); np.inner(v, v[:1]); np.vdot(v, h)
np.tensordot(m, m, 1); np.vecdot(v, v[:1]); np.matvec(v, v); np.linalg.outer(m, v); np.cross(v, v)
np.einsum("ii", m); np.einsum("i,i", v, h); np.einsum("i", m); np.einsum("i->j", v)
np.einsum("i->ii", v); np.einsum("...i->i", m); np.einsum("i,j", v); np.einsum("i1", m)
np.diagonal(v); np.take(v, 4); np.take(v, [0.5] * v[:1]); np.repeat(v, i); np.repeat(v, -1)
np.delete(v, 4); np.delete(v, b); np.insert(v, 5, 0); np.pad(v, -1); np.pad(v, 1.5)
np.pad(e, 1, "edge"); np.pad(v, 1, "other"); np.pad(v, 1, "edge", constant_values=1); np.nonzero(s)
np.asarray(m.T, order="C", copy=False); np.asarray_chkfinite(v + np.inf); np.geomspace(v, 1)
np.gradient(v[:1]); np.gradient(v, h); np.diff(s); np.interp(s, v, h); np.convolve(e[:, 0], v)
np.copyto(i, h); np.put(v, 4, 1); np.putmask(v, b, 1); np.fill_diagonal(t, 0); np.place(h, b, [])
np.lib.stride_tricks.sliding_window_view(v, 5); np.unravel_index(i + 11, (3, 4)); len(s); hash(s)
np.add.at(t, (i - 1, i + 1), 1); np.add.at(t, (i, i), 1); m.flat[12]; m.ravel("X")
"""


def lines(text):
    return [line.strip() for row in text.strip().splitlines() for line in row.split(";")]


def run(line, np):
    names = {name: (numpy.array if np is numpy else at.tensor)(x) for name, x in INPUTS.items()}
    return eval(line, {"np": np, "copy": copy, "math": math, **names}), names


def plain(nest):
    return optree.tree_map(lambda x: x.numpy() if isinstance(x, at.Tensor) else x, nest)


def after_a_write(line, np):
    result, names = run(line, np)
    before = numpy.array(result)
    try:
        result[...] = -77
    except ValueError:
        return before, names
    return before, result, names


@pytest.mark.parametrize("line", lines(ARRAYS))
def test_views_and_copies(line):
    assert_close(after_a_write(line, at.numpy), after_a_write(line, numpy))


@pytest.mark.parametrize("line", lines(VALUES) + lines(WRITES))
def test_values(line):
    assert_close(run(line, at.numpy), run(line, numpy), 1e-6)


@pytest.mark.parametrize("line", lines(ARRAYS) + lines(VALUES) + lines(WRITES))
def test_values_inside_a_tape(line):
    names = {name: at.tensor(x) for name, x in INPUTS.items()}
    with at.GradientTape() as tape:
        tape.watch([x for x in names.values() if x.dtype.kind in "fc"])
        result = eval(line, {"np": at.numpy, "copy": copy, "math": math, **names})
    assert_close(plain((result, names)), run(line, numpy), 1e-6)


@pytest.mark.parametrize("line", lines(ERRORS))
def test_errors(line):
    with pytest.raises((ValueError, TypeError, IndexError)) as expected:
        run(line, numpy)
    kinds = tuple(k for k in (ValueError, TypeError, IndexError) if issubclass(expected.type, k))
    with pytest.raises(kinds):
        run(line, at.numpy)


def test_a_sparse_matrix_handles_its_own_operators():
    assert_close(at.numpy.ones(2) @ scipy.sparse.eye_array(2), numpy.ones(2))


def test_code_that_walks_memory_by_strides_is_refused():
    with pytest.raises(AttributeError, match="sliding_window_view"):
        as_strided((x := at.tensor([1.0, 2.0]))[1:], (2,), (-x.strides[0],))


def test_nditer_passes_derivatives_and_never_loses_a_write():
    def f(x):
        y = at.numpy.zeros(2)
        with at.numpy.nditer([x, y], ["c_index"], [["readonly"], ["writeonly"]]) as walk:
            while not walk.finished:
                walk[1] = walk[0] ** (walk.index + 2)
                walk.iternext()
        return y.sum()

    for gradient in (at.grad(f), at.function(at.grad(f), backend="numpy")):
        assert gradient(numpy.array([3.0, 2.0])).tolist() == [6, 12]
    with pytest.raises(at.AutotapeError, match="external loop"):
        at.grad(lambda x: next(at.numpy.nditer(x, ["external_loop"])).sum())(numpy.ones(2))
    with pytest.raises(ValueError, match="read-only"):
        at.numpy.nditer(at.numpy.zeros(2), ["external_loop"], ["readwrite"])


@pytest.mark.parametrize(
    ("name", "cure"),
    [("backward", "tape"), ("grad", "tape"), ("detach", "stop_gradient"), ("at", r"x\[i\] = v")],
)
def test_another_librarys_attribute_is_absent_and_names_the_cure(name, cure):
    for x in (at.tensor(1.0), at.Variable(1.0)):
        assert name not in dir(x)
        with pytest.raises(AttributeError, match=cure):
            getattr(x, name)


def test_assigning_a_shape_names_the_cure():
    with pytest.raises(AttributeError, match="reshape"):
        at.tensor([1.0, 2.0]).shape = (2, 1)


def test_memory_order_with_an_unknown_length():
    f = at.function(lambda x: x.ravel("K"), input_signature=[((None, 4), "float64")])
    assert_close(f(INPUTS["m"]), INPUTS["m"].ravel())


def test_a_followed_scalar_is_no_key_for_a_cache():
    with pytest.raises(at.AutotapeError, match="hash"):
        at.grad(lambda x: {x * 2: x}[2.0])(1.0)


def test_pickle_keeps_the_value_and_refuses_to_drop_a_derivative():
    x, sin = pickle.loads(pickle.dumps((at.tensor(INPUTS["h"])[::-1], at.numpy.sin)))
    assert isinstance(x, at.Tensor)
    assert_close(sin(x), numpy.sin(INPUTS["h"][::-1]))
    with pytest.raises(at.AutotapeError, match="Pickling"):
        at.grad(lambda x: pickle.dumps(x))(1.0)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_keep_the_derivative(duplicate):
    assert at.grad(lambda x: duplicate(x) * x)(3.0) == 6


@pytest.mark.parametrize(
    "write", [numpy.copyto, numpy.fill_diagonal, lambda a, x: at.numpy.put(a, 0, x)]
)
def test_a_followed_value_is_not_written_into_an_ndarray(write):
    target = numpy.zeros((1, 1))
    at.numpy.copyto(target, at.tensor(2.0))
    assert target[0, 0] == 2
    with pytest.raises(at.AutotapeError, match=r"ndarray|autotape\.numpy"):
        at.grad(lambda x: write(target, x))(1.0)
