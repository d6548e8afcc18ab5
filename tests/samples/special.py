"""`scipy.special`, a few related functions to a row."""

import numpy as np
import optree

from tests.samples.table import row

ANY, POSITIVE, UNIT, SHAPE = (-2, 2), (0.3, 3), (0.1, 0.9), (0.5, 5)


def group(names, *ranges, fixed=(), complex=False, name=None):
    """Functions with the same inputs: the constants in `fixed`, then one from each range."""

    def f(xp, *args):
        results = [getattr(xp.scipy.special, name)(*fixed, *args) for name in names.split()]
        return optree.tree_leaves(results)

    def build(d):
        shapes = d.broadcastable(len(ranges))
        return f, *[d.array(shape, *bounds, complex) for shape, bounds in zip(shapes, ranges)]

    row(name or "special." + "_".join(names.split()), build, oracle="differences")


group("gamma loggamma rgamma digamma", POSITIVE, complex=True)
group("gammaln gamma rgamma digamma", (-1.8, -1.2))
group("beta betaln poch binom agm", SHAPE, (0.3, 1.2))
group("zeta zetac", (1.5, 5))
group("zeta", (1.5, 5), POSITIVE)
group("polygamma", POSITIVE, fixed=[2])
row(
    "special.multigammaln",
    lambda d: (lambda xp, a: xp.scipy.special.multigammaln(a, 3), d.array(None, 1.5, 5)),
)

group("erf erfc erfcx erfi dawsn wofz", ANY, complex=True)
group("ndtr log_ndtr fresnel", (-1.5, 1.5), complex=True)
group("erfinv erfcinv ndtri logit entr", UNIT)
group("ndtri_exp", (-4, -0.2))
group("owens_t", ANY, ANY)
group("voigt_profile", ANY, POSITIVE, POSITIVE)

group("expit log_expit softplus exprel exp10 cosm1", (-3, 3))
group("xlogy xlog1py", ANY, POSITIVE, complex=True)
group("rel_entr kl_div", POSITIVE, POSITIVE)
group("boxcox boxcox1p powm1 huber pseudo_huber", POSITIVE, ANY)
group("inv_boxcox inv_boxcox1p", (-0.7, 0.7), (-1, 1))


@row("special.softmax_log_softmax_logsumexp")
def _(d):
    x = d.array(d.shape(1))
    axis, keepdims = d.axes(x.ndim) or None, d.flag()

    def f(xp, x):
        special = xp.scipy.special
        total = special.logsumexp(x, axis, keepdims=keepdims)
        return special.softmax(x, axis=axis), special.log_softmax(x, axis=axis), total

    return f, x


@row("special.logsumexp_weighted", oracle="differences", empty=False)
def _(d):
    x = d.array(d.shape(1), -0.5, 0.5, complex=True)
    axis, signed = d.axis(x.ndim), d.flag()
    b = d.array(x.shape[-1:], *((-2, -0.5) if signed else POSITIVE))
    return lambda xp, x, b: xp.scipy.special.logsumexp(x, axis, b, return_sign=signed), x, b


group("gammainc gammaincc chdtr chdtrc", SHAPE, (0.2, 8))
group("gammaincinv gammainccinv chdtri", SHAPE, UNIT)
group("betainc betaincc", SHAPE, SHAPE, UNIT)
group("betaincinv betainccinv", SHAPE, SHAPE, UNIT)
group("fdtr fdtrc gdtr gdtrc", SHAPE, SHAPE, POSITIVE)
group("stdtr", SHAPE, ANY)
group("stdtrit", (2, 6), UNIT)
group("pdtr pdtrc expn yn kn", POSITIVE, fixed=[2])
group("bdtr bdtrc nbdtr nbdtrc", UNIT, fixed=[2, np.int64(5)])

group("j0 j1 i0 i1 i0e i1e", (-4, 4))
group("y0 y1 k0 k1 k0e k1e", POSITIVE)
group("ber bei ker kei", POSITIVE)
group("airy airye", POSITIVE, complex=True)
group("jv yv iv kv hankel1 hankel2", POSITIVE, fixed=[1.5], complex=True)
group("jve yve ive kve hankel1e hankel2e", POSITIVE, fixed=[0.75], complex=True)
group("jvp yvp ivp kvp", POSITIVE, fixed=[2], complex=True)
group("spherical_jn spherical_yn spherical_in spherical_kn", POSITIVE, fixed=[1], complex=True)
group("struve modstruve", (0.3, 5), fixed=[1.25])

group("exp1 expi sici shichi", POSITIVE, complex=True)
group("spence lambertw wrightomega", POSITIVE, complex=True)
group("ellipk ellipkm1 ellipe kolmogorov", UNIT)
group("ellipkinc ellipeinc ellipj", (-5, 5), UNIT)
group("elliprc", POSITIVE, POSITIVE, complex=True)
group("elliprd elliprf elliprg", POSITIVE, POSITIVE, POSITIVE, complex=True)
group("elliprj", POSITIVE, POSITIVE, POSITIVE, POSITIVE)

group("hyp0f1", ANY, fixed=[1.5], complex=True)
group("hyp1f1 hyperu", POSITIVE, fixed=[1.0, 2.5])
group("hyp2f1", (-0.7, 0.7), fixed=[0.5, 1.25, 2.0])
group("eval_gegenbauer eval_genlaguerre", ANY, fixed=[3, 0.75])
group("eval_jacobi", ANY, fixed=[3, 0.5, 1.5])


@row("special.polynomials", oracle="differences")
def _(d):
    names = "legendre chebyt chebyu hermite hermitenorm laguerre".split()
    x = d.array()

    def f(xp, n, x):
        return [getattr(xp.scipy.special, f"eval_{name}")(n, x) for name in names]

    return f, d.integers(x.shape[-1:], 0, 6), x


@row("special.legendre_and_harmonics", oracle="differences")
def _(d):
    n = d.integer(0, 4)
    m, diff_n = d.integer(0, 2 * n) - n, d.integer(0, 2)

    def f(xp, x, phi):
        special = xp.scipy.special
        harmonic = special.sph_harm_y(n, m, x + 1, phi)
        return special.lpmv(m, n, x), special.legendre_p(n, x, diff_n=diff_n), harmonic

    return f, *map(np.asarray, d.arrays(2, -0.8, 0.8))
