"""Products, einsum, calculus, signals and polynomials."""

import numpy as np

from tests.samples.table import row


def by_differences(build):
    return row(build.__name__, build, oracle="differences")


@row
def dots(d):
    k = d.integer(1, 4)
    a = d.array(d.choice((*d.shape(0, 2), k), (k,), ()), complex=True)
    b = d.array(d.choice((*d.shape(0, 1), k, k), (k,), ()), complex=True)
    return lambda xp, a, b: (xp.dot(a, b), xp.inner(a, b), xp.vdot(b, b), xp.outer(a, b)), a, b


@row
def tensor_products(d):
    axes = d.choice(1, 0, ([2, 0], [0, -1]), (1, 1))

    def f(xp, a, b, c):
        contracted = xp.tensordot(a, b, axes), xp.linalg.tensordot(b, b[..., None], axes=0)
        return *contracted, xp.kron(a, c), xp.linalg.outer(a[0, 0], b[0, 0])

    return f, d.array((2, 3, 4)), d.array((4, 3, 2), complex=True), d.array(d.shape(max_side=2))


@row
def vector_products(d):
    left, right = d.broadcastable(2, d.shape(0, 2))

    def f(xp, m, v):
        dots = xp.vecdot(m, v[..., None], axis=-2), xp.linalg.vecdot(m[..., 0], v)
        return xp.matvec(m, v), xp.vecmat(v, m), *dots

    return f, d.array((*left, 3, 3), complex=True), d.array((*right, 3), complex=True)


@row
def cross(d):
    def f(xp, a, b):
        return xp.linalg.cross(a, b), xp.cross(a, xp.moveaxis(b, -1, 0), axisb=0, axisc=0)

    return f, *[d.array((*shape, 3)) for shape in d.broadcastable(2)]


@row("linalg.multi_dot")
def multi_dot(d):
    n = d.shape(3, 6, 1, 5)
    chain = [d.array(n[i : i + 2]) for i in range(len(n) - 1)]
    chain[0], chain[-1] = d.choice(chain[0], chain[0][0]), d.choice(chain[-1], chain[-1][:, 0])
    return lambda xp, *chain: xp.linalg.multi_dot(chain), *chain


def any_einsum(d):
    """Subscripts with repeats, ellipses and stretched axes, and operands to fit."""
    lengths, terms, shapes = dict(zip("abCd", d.shape(4, 4, 1, 3))), [], []
    for hidden in d.broadcastable(d.integer(1, 4), d.shape(0, 2, 1, 2)):
        letters = "".join(d.choice(*lengths) for _ in range(d.integer(0, 3)))
        own = {letter: d.choice(n, n, n, 1) for letter, n in lengths.items()}
        shape, cut = [own[letter] for letter in letters], d.integer(0, len(letters))
        terms.append(f"{letters[:cut]}...{letters[cut:]}")
        shapes.append((*shape[:cut], *hidden, *shape[cut:]))
    kept = [x for x in d.rng.permutation(list(lengths)) if x in "".join(terms) and d.flag()]
    output = d.choice(f"->{''.join(kept[:1])}...{''.join(kept[1:])}", "")
    return ",".join(terms) + output, [d.array(shape, complex=True) for shape in shapes]


@by_differences
def einsum(d):
    subscripts, operands = any_einsum(d)
    return lambda xp, *operands: xp.einsum(subscripts, *operands), *operands


@row
def einsum_with_sublists(d):
    def f(xp, a, b):
        return xp.einsum(a, [0, 1, 2], b, [0, 2, 3], [3, 0, 1]), xp.einsum(a, [..., 30, 30])

    return f, d.array((2, 3, 3)), d.array((2, 3, 4))


@by_differences
def differences(d):
    x = d.array(d.shape(1))
    n, axis = d.integer(0, 2), d.axis(x.ndim)

    def f(xp, x, end):
        padded = xp.diff(x, n, axis, prepend=end, append=x)
        return xp.diff(x, n, axis), padded, xp.ediff1d(x), xp.ediff1d(x, end, [end, 2 * end])

    return f, x, d.array(())


def increasing(d, n):
    return np.cumsum(d.array((n,), 0.3, 1))


@by_differences
def gradient(d):
    order = d.choice(1, 2)
    y = d.array(d.shape(1, 2, order + 1, 5))
    axis = d.axis(y.ndim)

    def f(xp, y, x):
        uneven = xp.gradient(y, x, axis=axis, edge_order=order)
        areas = xp.trapezoid(y, x, axis=axis), xp.trapezoid(y, dx=x[0]), xp.trapezoid(y, y**2)
        return xp.gradient(y, x[0], edge_order=order), uneven, *areas

    return f, y, increasing(d, y.shape[axis])


@by_differences
def interp(d):
    n = d.integer(1, 4)

    def f(xp, x, knots, values, end):
        periodic = xp.interp(x, knots, values, period=end + 2)
        return xp.interp(x, knots, values), xp.interp(x, knots, values, end, -end), periodic

    return f, d.array(None, -0.5, 3), increasing(d, n), d.array((n,)), d.array((), 0, 1)


@by_differences
def convolutions(d):
    def f(xp, a, v):
        return [(xp.convolve(a, v, m), xp.correlate(a, v, m)) for m in ("full", "same", "valid")]

    return f, *[d.array(d.shape(1, 1, 1, 6), complex=True) for _ in range(2)]


# In single precision, or with tiny or many terms, rounding decides how long NumPy's remainder is.
@row("polynomial_arithmetic", oracle="differences", float32=False)
def polynomial_arithmetic(d):
    def f(xp, p, q):
        return xp.polyadd(p, q), xp.polysub(p, q), xp.polymul(p, q), xp.polydiv(p, q)

    return f, d.array((d.integer(1, 4),), 0.5, 2, complex=True), d.array((d.integer(1, 4),), 1, 2)


@by_differences
def polynomial_calculus(d):
    m, columns, rising = d.integer(0, 2), d.choice(None, 1, 3), d.flag()

    def f(xp, p, x):
        integrals = xp.polyint(p, m), xp.polyint(p, m, p[0])
        return xp.polyval(p, x), xp.polyder(p, m), *integrals, xp.vander(p, columns, rising)

    return f, d.array(d.shape(1, 1)), d.array(complex=True)


@by_differences
def roots(d):
    def f(xp, zeros, a):
        return xp.poly(zeros), xp.poly(a), xp.roots(xp.poly(zeros) + 1j)

    n = d.integer(1, 3)
    return f, 2 * increasing(d, n), d.array((n, n)) + np.diag(np.arange(n, dtype=d.dtype) * 9)


@row("polyfit", oracle="differences", float32=False)
def polyfit(d):
    degree, cov = d.integer(0, 2), d.choice(True, "unscaled")

    def f(xp, x, y, w):
        return xp.polyfit(x, y, degree, full=True)[:4], xp.polyfit(x, y, degree, w=w, cov=cov)

    return f, increasing(d, 5) - 2, d.array(d.choice((5,), (5, 2))), d.array((5,), 0.5, 2)
