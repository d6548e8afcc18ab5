"""`scipy.linalg`, `scipy.signal` and `scipy.fft`, against differences of SciPy itself."""

from functools import partial

import numpy as np

from tests.samples import table
from tests.samples.linalg import rectangular, separated

row = partial(table.row, oracle="differences")


def _adjoint(xp, a):
    return xp.conjugate(xp.swapaxes(a, -1, -2))


def _signless(xp, w, v):
    """For the drivers whose signs turn on rounding."""
    return w, v * xp.conjugate(v[:1]) + 0j


def _ascending(xp, w, v):
    """The order in which LAPACK finds the values of a general matrix turns on rounding too."""
    order = xp.argsort(xp.real(w))
    return _signless(xp, w[order], v[:, order])


def _right_side(d, n, complex=True):
    return d.array(d.choice((n,), (n, 2)), complex=complex)


@row("scipy.linalg.solve")
def solve(d):
    a, lower = d.positive_definite(d.integer(2, 4), d.shape(0, 1, 2, 2), complex=True), d.flag()
    structure = d.choice(
        None, "sym", "her", "pos", "diagonal", "tridiagonal", "lower triangular", "upper triangular"
    )
    transposed = d.flag() and a.dtype.kind == "f"
    trans, unit = d.choice(0, "T", 2), d.flag()
    b = _right_side(d, a.shape[-1])
    transposed = transposed and b.dtype.kind == "f"  # SciPy transposes no complex system

    def f(xp, a, b):
        la = xp.scipy.linalg
        return (
            la.solve(a, b, lower, assume_a=structure, transposed=transposed and not structure),
            la.solve_triangular(a, b, trans, lower, unit, check_finite=False),
            la.inv(a),
            la.det(a),
        )

    return f, a, b


@row("scipy.linalg.cholesky")
def cholesky(d):
    a, lower = d.positive_definite(stack=(), complex=True), d.flag()

    def f(xp, a, b):
        la = xp.scipy.linalg
        factor = la.cho_factor(a, lower)
        filled = (xp.tril if lower else xp.triu)(factor[0])  # the rest differs among versions
        return la.cholesky(a, lower), filled, la.cho_solve(factor, b)

    return f, a, _right_side(d, len(a))


@row("scipy.linalg.lu", empty=False)
def lu(d):
    a, trans, options = d.matrices(stack=(), complex=True)[::-1], d.integer(0, 2), d.integer(0, 2)

    def f(xp, a, b, c):
        la = xp.scipy.linalg
        factors = la.lu_factor(a)
        parts = la.lu(c, options == 1, p_indices=options == 2)
        return factors, la.lu_solve(factors, b, trans), parts

    c = rectangular(d)
    if c.shape[-2:] == (1, 1):  # for which alone SciPy's permutation has another dtype
        c = np.repeat(c, 2, -1)
    if c.shape[-2] <= c.shape[-1]:
        c = np.roll(c, 1, -2)
    return f, a, _right_side(d, len(a)), c + 0.5


@row("scipy.linalg.qr")
def qr(d):
    mode, pivoting = d.choice("full", "economic", "r"), d.flag()

    def f(xp, a):
        la = xp.scipy.linalg
        return la.qr(a, mode=mode, pivoting=pivoting), la.rq(a[::-1, ::-1], mode=mode)

    return f, rectangular(d, ())


@row("scipy.linalg.reductions", float32=False)
def reductions(d):
    lower, hermitian = d.flag(), d.flag()
    a = d.array((d.integer(2, 4),) * 2, 1, 2, complex=True)
    hollow = 1 - 0.99 * np.eye(len(a)) * d.flag()  # asks for pivots of two rows

    def f(xp, a):
        la, b = xp.scipy.linalg, a * hollow
        b = b + (_adjoint(xp, b) if hermitian else b.T)
        return [x + 0j for x in la.hessenberg(a, calc_q=True)], la.ldl(b, lower, hermitian)

    return f, a


@row("scipy.linalg.schur", float32=False)
def schur(d):
    a = separated(d, d.integer(2, 4), (), complex=False)
    if d.flag():  # a conjugate pair
        a[:2, :2] += [[0, 5], [-2, 0]]

    def f(xp, a):
        la = xp.scipy.linalg
        return la.schur(a), xp.sum(xp.diag(la.schur(a, "complex")[0]) ** 3)

    return f, a


@row("scipy.linalg.svd")
def svd(d):
    side = d.choice("right", "left")

    def f(xp, a):
        la = xp.scipy.linalg
        u, s, vh = la.svd(a, False)
        pairs = u[..., None] * vh[..., None, :, :]  # the sign of each pair turns on rounding
        return pairs, s, la.svdvals(a), la.polar(a, side), la.pinv(a, return_rank=True)

    return f, rectangular(d)


@row("scipy.linalg.fitting")
def fitting(d):
    a = d.array((5, 2), -0.5, 0.5, complex=True) + 2 * np.eye(5, 2, dtype=d.dtype)

    def f(xp, a, b, c):
        la = xp.scipy.linalg
        x, residuals, _, s = la.lstsq(a, c)
        moved = la.orthogonal_procrustes(a, a + b[:, :2] / 4)
        residuals = residuals.real  # SciPy 1.18 gives them the dtype of `a`
        return x, residuals, s, moved, la.subspace_angles(a, b), la.pinvh(a[:2])

    return f, a, d.array((5, d.integer(2, 3))), _right_side(d, 5)


@row("scipy.linalg.eigh")
def eigh(d):
    a, lower, kind = separated(d, d.integer(2, 4), ()), d.flag(), d.integer(1, 3)

    def f(xp, a, b):
        la = xp.scipy.linalg
        general = _signless(xp, *la.eigh(a, b, lower=lower, type=kind))
        part = _signless(xp, *la.eigh(a, lower=lower, subset_by_index=(1, len(a) - 1)))
        return part, general, la.eigvalsh(a, b)

    return f, a, np.eye(len(a), dtype=d.dtype) + d.array(a.shape, -0.1, 0.1, complex=True) / 8


@row("scipy.linalg.eig")
def eig(d):
    a = separated(d, d.integer(2, 4), ())

    def f(xp, a, b):
        la = xp.scipy.linalg
        values = xp.sort(la.eigvals(a)), xp.sort(la.eigvals(a, b))
        return values, _ascending(xp, *la.eig(a)), _ascending(xp, *la.eig(xp.real(a), b))

    return f, a, np.eye(len(a), dtype=d.dtype) + d.array(a.shape, -0.02, 0.02)


@row("scipy.linalg.expm")
def expm(d):
    def f(xp, a):
        names = "expm sinm cosm tanm sinhm coshm tanhm".split()
        return [getattr(xp.scipy.linalg, name)(a) for name in names]

    return f, d.array((*d.shape(0, 1, 2, 2), 3, 3), -0.5, 0.5, complex=True) / 2


@row("scipy.linalg.branches", float32=False)
def branches(d):
    a, power = separated(d, d.integer(2, 3), ()), d.choice(0.3, -1.5, 2)

    def f(xp, a, e):
        la = xp.scipy.linalg
        return (
            la.sqrtm(a),
            la.logm(a),
            la.fractional_matrix_power(a, power),
            la.expm_frechet(a / 4, e),
        )

    return f, a, d.array(a.shape)


@row("scipy.linalg.sylvester", float32=False)
def sylvester(d):
    a = d.matrices(stack=d.shape(0, 1, 2, 2), complex=True)
    b = d.matrices(stack=()).astype(a.dtype)

    def f(xp, a, b, c, q):
        la = xp.scipy.linalg
        discrete = la.solve_discrete_lyapunov(a / 12, q)
        return la.solve_sylvester(a, b, c), la.solve_continuous_lyapunov(a, q), discrete

    return f, a, b, d.array((a.shape[-1], len(b))), d.array(a.shape[-2:])


@row("scipy.linalg.riccati", float32=False)
def riccati(d):
    n, m, is_general = d.integer(1, 3), d.integer(1, 2), d.flag()

    def f(xp, a, b, q, r, e, s):
        la, extras = xp.scipy.linalg, (e, s, False) if is_general else ()
        q, r = q + _adjoint(xp, q), r + _adjoint(xp, r)
        return [
            are(a, b, q, r, *extras) for are in (la.solve_continuous_are, la.solve_discrete_are)
        ]

    a = d.array((n, n), -0.3, 0.3, not is_general) / 2 - 0.5 * np.eye(n)
    weights = d.matrices(n, ()), d.matrices(m, (), not is_general)
    return (
        f,
        a,
        d.array((n, m), complex=not is_general),
        *weights,
        d.matrices(n, ()) / 2,
        d.array((n, m)) / 8,
    )


@row("scipy.linalg.banded")
def banded(d):
    below, above, lower, n = d.integer(0, 2), d.integer(0, 2), d.flag(), d.integer(3, 5)
    band, half = [d.array((k, n), -1, 1, complex=True) for k in (below + above + 1, above + 2)]
    band[above] += 8
    half[0 if lower else -1] += 12

    def f(xp, band, half, b):
        la = xp.scipy.linalg
        factor = la.cholesky_banded(half, lower=lower)
        twice = la.cho_solve_banded((factor, lower), b), la.solveh_banded(half, b, lower=lower)
        return la.solve_banded((below, above), band, b), factor, twice

    return f, band, half, _right_side(d, n)


@row("scipy.linalg.tridiagonal")
def tridiagonal(d):
    n = d.integer(2, 5)

    def f(xp, main, off):
        la = xp.scipy.linalg
        pairs = _signless(xp, *la.eigh_tridiagonal(main, off))
        return pairs, la.eigvalsh_tridiagonal(main, off, "i", (0, 1))

    return f, d.array((n,)) + np.arange(n, dtype=d.dtype) * 5, d.array((n - 1,))


@row("scipy.linalg.special_matrices")
def special_matrices(d):
    n, mode = d.integer(1, 5), d.choice("full", "same", "valid")

    def f(xp, c, r, a):
        la = xp.scipy.linalg
        return (
            (la.toeplitz(c), la.toeplitz(a, r), la.hankel(c), la.hankel(c, r), la.circulant(a)),
            (la.companion(c), la.fiedler(c), la.convolution_matrix(c, n, mode)),
            (la.block_diag(a, c, r[0]), la.khatri_rao(a, a[:1])),
        )

    return (
        f,
        d.array(d.shape(1, 1, 2, 4), 1, 3, complex=True),
        d.array(d.shape(1, 1)),
        d.array((2, 3)),
    )


@row("scipy.linalg.structured_solves")
def structured_solves(d):
    n = d.integer(2, 5)
    c = d.array((n,), -1, 1) + 8 * np.eye(n, dtype=d.dtype)[0]

    def f(xp, c, r, b):
        la = xp.scipy.linalg
        toeplitz = la.solve_toeplitz((c, r), b), la.solve_toeplitz(c, b)
        return toeplitz, la.matmul_toeplitz((c[1:], r), b), la.solve_circulant(c, b)

    return f, c, d.array((n,), -1, 1, complex=True), _right_side(d, n)


def _signals(d, ndim, mode):
    first, second = d.shape(ndim, ndim, 1, 5), d.shape(ndim, ndim, 1, 5)
    if mode == "valid":
        first, second = d.choice(sorted, lambda x: sorted(x)[::-1])(
            [tuple(map(pick, first, second)) for pick in (min, max)]
        )
    return d.array(first, complex=True), d.array(second, complex=True)


@row("scipy.signal.convolve", empty=False)
def convolve(d):
    mode, method = d.choice("full", "same", "valid"), d.choice("auto", "direct", "fft")

    def f(xp, x, y):
        signal = xp.scipy.signal
        plain = signal.convolve(x, y, mode, method), signal.correlate(x, y, mode, method)
        return plain, signal.fftconvolve(x, y, mode), signal.oaconvolve(x, x, mode, axes=0)

    return f, *_signals(d, d.integer(1, 3), mode)


@row("scipy.signal.convolve2d", empty=False)
def convolve2d(d):
    mode = d.choice("full", "same", "valid")
    options = mode, d.choice("fill", "wrap", "symm"), d.choice(0, 1.5)

    def f(xp, x, y):
        signal = xp.scipy.signal
        return signal.convolve2d(x, y, *options), signal.correlate2d(x, y, *options)

    return f, *_signals(d, 2, mode)


@row("scipy.signal.lfilter")
def lfilter(d):
    x = d.array(d.shape(1, 2, 1, 6), complex=True)
    a, axis = d.array(d.shape(1, 1), -1, 1), d.axis(x.ndim)
    a[0] += 3
    return lambda xp, *args: xp.scipy.signal.lfilter(*args, axis), d.array(d.shape(1, 1)), a, x


@row("scipy.fft")
def fft(d):
    x, norm = d.array(d.shape(2, 3, 2, 4)), d.choice(None, "ortho", "forward")
    kind, n, axis = d.integer(1, 4), d.choice(None, d.integer(2, 5)), d.axis(x.ndim)
    orthogonalize = d.choice(None, False, True)

    def f(xp, x):
        sf = xp.scipy.fft
        real = [
            transform(x, kind, n, axis, norm, orthogonalize=orthogonalize)
            for transform in (sf.dct, sf.idct, sf.dst, sf.idst)
        ]
        many = (
            sf.dctn(x, kind, norm=norm),
            sf.idstn(x, kind, axes=axis),
            sf.irfft2(x),
            sf.fftshift(x),
            sf.ifftshift(x),
        )
        return real, many, sf.fft(x, n, axis, norm, workers=1), sf.rfftn(x, axes=axis)

    return f, x
