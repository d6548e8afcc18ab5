"""Calls for `test_extensions.py`. `xp` is NumPy or autotape, and `xp.scipy` the matching SciPy."""

import importlib
from functools import partial

import numpy as np
import scipy.interpolate
import scipy.signal

from tests.samples.table import AUTOTAPE

CASES = {}
X = np.array([0, 0.7, 1.1, 2, 2.4, 3.3, 4])
Y = np.array([1, 2.2, 2.5, 1, 0.3, 0.9, 1.1])
QUERY = np.array([[0.31, 1.5], [3.9, 2.23]])
IMAGE = np.random.default_rng(0).normal(size=(5, 6))
POINTS = np.random.default_rng(1).uniform(-4, 9, (2, 20))


def case(*args, options=(None,), step=1e-5, rtol=1e-6):
    """A case for each of the options, which the function takes first."""

    def register(f):
        arrays = [np.asarray(x, float) for x in args]
        for option in options:
            name = f"{f.__name__.replace('_', ' ')} {'' if option is None else option}".strip()
            CASES[name] = f if option is None else partial(f, option), arrays, step, rtol

    return register


def solved(*args):
    """A solver stops early, and so its differences need a long step."""
    return case(*args, step=1e-2, rtol=1e-4)


def uses(curve, q):
    slopes = curve(q, 1), curve.derivative(2)(q)
    return curve(q + 1), *slopes, curve.antiderivative()(q), curve.integrate(q[0, 0], q[1, 0])


@case(X, Y, QUERY, options=["not-a-knot", "natural", ((1, 0.5), "not-a-knot")])
def cubic_spline(ends, xp, x, y, q):
    spline = partial(xp.scipy.interpolate.CubicSpline, bc_type=ends)
    return uses(spline(x, y), q), spline(x[:2], y[:2])(q), spline(x[:3], y[:3])(q)


@case(X, Y[:-1], QUERY)
def periodic_splines(xp, x, y, q):
    y, module = xp.append(y, y[0]), xp.scipy.interpolate
    quartic = module.make_interp_spline(x, y, 4, bc_type="periodic")
    return uses(module.CubicSpline(x, y, bc_type="periodic"), q), quartic(q + 2.03)


@case(X, Y, QUERY)
def pchip_along_an_axis(xp, x, y, q):
    return uses(xp.scipy.interpolate.PchipInterpolator(x, xp.outer(y[:2], y), axis=1), q)


@case(X, Y, QUERY, options=[2, 3, 5])
def interpolating_spline(k, xp, x, y, q):
    return uses(xp.scipy.interpolate.make_interp_spline(x, y, k), q)


@case(QUERY)
def plain_curves(xp, q):
    module = xp.scipy.interpolate
    tables = [module.interp1d(X, Y, kind)(q) for kind in ("linear", "nearest", "next", "cubic")]
    grid = module.RegularGridInterpolator((X, X), np.outer(Y, Y))
    return (
        [uses(make(X, Y), q) for make in (module.CubicSpline, module.make_interp_spline)],
        (*tables, grid(q), grid(q[0]), grid((q[0, 0], q[1]))),
        module.splev(q, scipy.interpolate.splrep(X, Y)),
    )


@case(X, Y, QUERY, options="linear nearest previous zero slinear quadratic".split())
def interp1d(kind, xp, x, y, q):
    table = partial(xp.scipy.interpolate.interp1d, x[::-1], y, kind, bounds_error=False)
    fills = [(y[0], 2.0), *["extrapolate"] * (kind != "previous")]
    return [table(fill_value=fill)(q * 1.3 - 0.5) for fill in fills]


@case(X, Y, QUERY, options=["linear", "nearest", "cubic_legacy"])
def grid(method, xp, x, y, q):
    values = xp.outer(y, y[:5] ** 2)
    return xp.scipy.interpolate.RegularGridInterpolator((x, x[:1:-1]), values, method, False, None)(
        q
    )


@case([1, 2, 0.3], rtol=1e-5)
def quad(xp, p):
    def area(end):
        return xp.scipy.integrate.quad(lambda x, k: xp.exp(-k * x * x) * p[1], p[2], end, (p[0],))

    singular = xp.scipy.integrate.quad(lambda x: x ** -p[2], 0, p[1])
    return area(np.inf)[0], area(3 * p[1])[0], singular[0]


@case([0.3, 2])
def dblquad(xp, p):
    return xp.scipy.integrate.dblquad(lambda y, x: xp.sin(p[0] * x + y), 0, p[1], 0, xp.exp)[0]


def minimum(xp, p, **options):
    def objective(x):
        return xp.sum((x - p) ** 2) + xp.exp(x[0] * x[1] / 4)

    result = xp.scipy.optimize.minimize(objective, [0, 0], jac="3-point", tol=1e-14, **options)
    return result.x, result.fun


@solved([1, 2])
def minimize(xp, p):
    return minimum(xp, p)


@solved([1, 2])
def minimize_with_bounds(xp, p):
    return minimum(xp, p, bounds=[(None, p[0] / 9), (0, None)])


@solved([1, 2])
def minimize_with_constraints(xp, p):
    binds, is_slack = (lambda x: p[0] - x @ x), (lambda x: x[0] + 5)
    return minimum(xp, p, constraints=[{"type": "ineq", "fun": f} for f in (binds, is_slack)])


@solved([1, 2])
def minimize_scalar(xp, p):
    ways = {"tol": 1e-10}, {"bounds": (p[0], 4), "options": {"xatol": 1e-11}}
    search = partial(xp.scipy.optimize.minimize_scalar, lambda x: xp.cosh(x - p[0]) + x * p[1])
    return [(result.x, result.fun) for result in (search(**way) for way in ways)]


@solved(Y)
def least_squares(xp, y):
    def residuals(p):
        return p[0] * xp.exp(-p[1] * X) - y

    tight = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
    fit = partial(xp.scipy.optimize.least_squares, residuals, [1, 1], "3-point", **tight)
    return [(r.x, r.cost) for r in (fit(), fit(loss="soft_l1", bounds=([0, 0], [1.2, 5])))]


@case([1, 2])
def brentq(xp, p):
    return xp.scipy.optimize.brentq(lambda x: x**3 - p[0] * x - p[1], 0, 5)


@solved([1.5, 2, 30])
def elementwise_solvers(xp, p):
    module = importlib.import_module("autotape." * (xp is AUTOTAPE) + "scipy.optimize.elementwise")
    cubic, bowl = (lambda x, a: x**3 - a), (lambda x, a: xp.exp(x) - a * x)
    root = module.find_root(cubic, module.bracket_root(cubic, 0.0, args=(p,)).bracket, args=(p,))
    around = module.bracket_minimum(bowl, 0.0, args=(p,)).bracket
    return root.x, module.find_minimum(bowl, around, args=(p,)).f_x


@case(X, Y, QUERY, options=["polynomial", "chebyshev", "legendre"])
def series(family, xp, x, y, q):
    prefix, module = family[:4].replace("lege", "leg"), getattr(xp.polynomial, family)

    def call(name, *args):
        return getattr(module, prefix + name)(*args)

    values = call("val", q, y), call("val2d", q, q, xp.outer(y[:2], x[:3])), call("vander", q, 3)
    roots = xp.real(call("roots", call("fromroots", x[:3])))
    return values, roots, call("int", y), call("mul", x[:3], y[:3]), call("fit", x, y, 2)


@case(X, Y, QUERY)
def series_as_objects(xp, x, y, q):
    power, chebyshev = xp.polynomial.Polynomial, xp.polynomial.Chebyshev
    return (power(y[:3]) ** 2 + 1).integ()(q), chebyshev(Y).deriv()(q), chebyshev.fit(x, y, 2)(q)


@case(IMAGE, QUERY, options="reflect constant nearest mirror wrap".split())
def filters(mode, xp, a, w):
    module = xp.scipy.ndimage
    return (
        module.correlate(a, w, mode=mode, cval=0.5),
        module.convolve(a, w, mode=mode, origin=(-1, 0)),
        module.convolve1d(a, w[0], 0, mode=mode),
        module.gaussian_filter(a, (w[0, 1], 0.5), mode=mode, radius=3),
        module.uniform_filter(a, (2, 3), mode=mode),
        module.sobel(a, mode=mode) + module.laplace(a, mode=mode),
    )


@case(IMAGE, POINTS, options="reflect constant nearest mirror wrap grid-wrap grid-constant".split())
def map_coordinates(mode, xp, a, points):
    read = partial(xp.scipy.ndimage.map_coordinates, mode=mode, cval=0.5)
    long = read(xp.tile(a.ravel(), 2), 8 * points[:1], order=5)
    return long, [read(a, points, order=order) for order in range(4)]


@case(IMAGE, [0.3, -1.4])
def shift(xp, a, by):
    return xp.scipy.ndimage.shift(a, by, mode="mirror")


@case(IMAGE[:, :3])
def distances(xp, a):
    module = xp.scipy.spatial.distance
    metrics = "euclidean cityblock chebyshev minkowski sqeuclidean cosine correlation canberra"
    pairs = [getattr(module, name)(a[0], a[1]) for name in metrics.split()]
    metrics = [*metrics.split(), "braycurtis", "seuclidean", "mahalanobis"]
    crossed = [module.cdist(a[:2], a[2:], name) for name in metrics]
    return pairs, crossed, module.squareform(module.pdist(a)), module.pdist(a, "minkowski", p=3)


@case(IMAGE[:3, :3])
def rotations(xp, a):
    rotation = xp.scipy.spatial.transform.Rotation
    turns, fixed = rotation.from_rotvec(a), rotation.from_euler("x", 0.3)
    return (
        (
            turns.apply(a),
            turns.inv().as_quat(),
            rotation.from_matrix(turns.as_matrix()).as_rotvec(),
        ),
        (fixed.apply(a), (rotation.from_euler("zy", a[0, :2]) * fixed).as_euler("ZYX")),
    )


@case(np.zeros(3))
def no_rotation_at_first_order(xp, a):
    return xp.scipy.spatial.transform.Rotation.from_rotvec(a).apply(IMAGE[:, :3])


@case(*scipy.signal.butter(2, 0.3), IMAGE)
def recursive_filters(xp, b, a, x):
    module, sections = xp.scipy.signal, scipy.signal.butter(3, 0.3, output="sos")
    states = [module.lfilter(b, 2 * a[:2], x[:n], 0, x[:2]) for n in (1, 5)]
    return module.filtfilt(b, a, x.ravel()), module.sosfiltfilt(sections, x.ravel()), states


@case(IMAGE, 0.3)
def borrowed_functions(xp, x, cutoff):
    signal, stats = xp.scipy.signal, xp.scipy.stats
    smooth = signal.savgol_filter(x, 5, 2), signal.hilbert(x).imag, signal.detrend(x)
    return smooth, signal.butter(2, cutoff), stats.skew(x), stats.zscore(x), stats.entropy(x**2)


def methods(law, q):
    return [getattr(law, name)(q) for name in "pdf logpdf cdf sf logcdf logsf ppf isf".split()]


@case([-1, 2, 0.1, 1.2], [0.3, 0.8])
def truncnorm(xp, p, q):
    ends = (p[0], p[1]), (-p[0] / 9, np.inf), (-np.inf, p[1])
    return [methods(xp.scipy.stats.truncnorm(a, b, p[2], p[3]), q) for a, b in ends]


@case([-0.4, 0, 0.3], [0.3, 0.8])
def genextreme(xp, c, q):
    return methods(xp.scipy.stats.genextreme(c[:, None], 0.1, 1.3), q)


@case(IMAGE[:2, :3])
def singular_normal_at_first_order(xp, a):
    logpdf = partial(xp.scipy.stats.multivariate_normal.logpdf, allow_singular=True)
    return logpdf(a[0, :2] @ a, None, a.T @ a), logpdf(a[0], a[1], a[0, 0] ** 2 * np.eye(3))


@case(Y, [1, 0, -1])
def rotations_written_and_raised_at_first_order(xp, y, powers):
    rotation = xp.scipy.spatial.transform.Rotation
    turns = rotation.from_rotvec(IMAGE[:2, :3])
    turns[0] = rotation.from_rotvec(y[:3] / 2)
    return turns.as_rotvec(), [(turns[1] ** n).apply(Y[:3]) for n in powers]


@case(Y, QUERY)
def interpolation_at_its_edges(xp, y, q):
    module = xp.scipy.interpolate
    return (
        module.RegularGridInterpolator((X[:1], X), y[None])((0, q)),
        module.interp1d([0, 0, 1, 2], y[:4])([0, 0.5]),
        module.make_interp_spline(X, xp.append(y[:-1], y[0]), 1, bc_type="periodic")(q + 1),
        [module.splev(q + 1, scipy.interpolate.splrep(X, Y), der, ext=3) for der in (0, 1)],
    )


@case(X, Y)
def a_fitted_series_in_its_own_domain(xp, x, y):
    return xp.polynomial.Polynomial.fit(x, y, 2).convert().coef[:3]


@solved([1, 2])
def minimize_with_a_bounds_object(xp, p):
    return minimum(xp, p, bounds=xp.scipy.optimize.Bounds(0, p[1] / 2))


ROWS, COLUMNS = np.array([0, 1, 2, 2, 0, 1, 0]), np.array([0, 1, 2, 0, 2, 3, 0])
CONSTANT = np.array([[1.0, 0, 2, 0], [0, 0, 3, 0], [4, 5, 0, 0]])


def dense(*matrices):
    return [x.toarray() for x in matrices]


@case(
    Y,
    IMAGE[:4, :2],
    options=[f"{x}_{y}" for x in ("coo", "csr", "csc") for y in ("array", "matrix")],
)
def sparse_arithmetic(kind, xp, values, x):
    make = getattr(xp.scipy.sparse, kind)
    a, c = make((values, (ROWS, COLUMNS)), shape=(3, 4)), make(CONSTANT)
    star = a * x if "matrix" in kind else (a * x[:, 0]).toarray()
    return (
        dense(
            a + c, c - a, -a * x[0, 0], c / x[0, 1], a.multiply(c), a.multiply(a), abs(a).power(2)
        ),
        dense(a @ a.T, c.T @ a, make(a.T).conj(), make(x), a.reshape(2, 6), x[0, 0] * c),
        (a @ x, a @ x[:, 0], c @ x, x[:3].T @ a, x[:3, 0] @ c, star, a.dot(x), a.sum(), a.trace()),
        (a.diagonal(), a.diagonal(2), a.tocsr().data, a.tocsc().data, a.tocsc().indptr),
    )


@case(Y, options=["csr", "csc", "lil"])
def sparse_indexing(format, xp, values):
    a = xp.scipy.sparse.coo_array((values, (ROWS, COLUMNS))).asformat(format)
    parts = dense(a[[2, 0], :][:, [0, 0, 3]], a[1:, ::2], a[np.array([True, False, True]), :])
    return parts, a[0, 0], a[-1, 1] + values[0], a.sum(0), a.mean(1), a + CONSTANT


@case(Y, options=["lil_array", "dok_array", "lil_matrix", "csr_array"])
def sparse_assembly(kind, xp, k):
    a = getattr(xp.scipy.sparse, kind)((4, 4))
    a[3, 3] = 2.0
    for i in range(3):
        a[i, i] += k[i]
        a[i + 1, i + 1] += k[i]
        a[i, i + 1] = a[i + 1, i] = -k[i]
    a[0, :] = 0
    a[:2, 2:] = xp.reshape(k[:4], (2, 2))
    a.setdiag(k[4:6], -2)
    a *= k[6]
    return a.tocsr() @ k[:4], a.toarray()


@case(Y)
def sparse_construction(xp, y):
    module = xp.scipy.sparse
    band, eye = module.diags_array([y[:2], y[2:5], y[5]], offsets=[-1, 0, 2]), module.eye_array(3)
    filled = module.csr_array(CONSTANT)
    filled.data = y[:5]
    return dense(
        module.diags(y[:3]) * band,
        module.dia_array((xp.reshape(y[:6], (2, 3)), [0, 1]), shape=(3, 3)),
        module.csr_array((y[:3], [2, 0, 1], [0, 2, 3]), shape=(2, 3)),
        module.kron(band, module.eye_array(2)) + module.kron(module.eye_array(2), band, "csr"),
        module.block_array([[band, None], [eye, eye * y[0]]], format="csc"),
        module.hstack([band, eye]) @ module.vstack([eye, band]),
        module.block_diag([band, filled]),
        module.tril(band) - module.triu(band, 1),
    )


@case(Y, IMAGE[:3, :2])
def sparse_solves(xp, y, b):
    module = xp.scipy.sparse
    a = module.diags_array([y[:2], y[2:5] + 3, y[5:]], offsets=[-1, 0, 1], format="csc")
    fixed, solvers = module.csc_array(CONSTANT[:, :3]), module.linalg
    return (
        (solvers.spsolve(a, b), solvers.spsolve(a, b[:, :1]), solvers.spsolve(fixed, b[:, 0])),
        (solvers.factorized(a)(b[:, 1]), solvers.splu(fixed).solve(b, "T")),
        abs(solvers.spsolve(a * (1 + 1j), b[:, 0])),
        solvers.spsolve_triangular(module.tril(a, format="csr"), b, unit_diagonal=True),
    )


@case(Y, options=["cg", "gmres", "bicgstab"], step=1e-4)
def sparse_iteration(method, xp, y):
    module = xp.scipy.sparse
    a = module.diags_array([y[:2], y[2:5] + 5, y[:2]], offsets=[-1, 0, 1]).tocsr()
    return getattr(module.linalg, method)(a, y[4:], rtol=1e-14)[0]
