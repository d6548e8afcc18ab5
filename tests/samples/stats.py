"""`scipy.stats`: every method of a distribution in its row."""

import numpy as np

from tests.samples.table import row


def continuous(name, shapes=0, low=0.3, high=2.0):
    def f(xp, z, q, loc, scale, *shapes):
        family = getattr(xp.scipy.stats, name)
        frozen, x = family(*shapes, loc=loc, scale=scale), loc + scale * z
        tails = [frozen.cdf(x), frozen.sf(x), frozen.logcdf(x), frozen.logsf(x)]
        direct = family.logpdf(x, *shapes, loc, scale), family.ppf(q, *shapes, scale=scale)
        return *tails, *direct, frozen.pdf(x), frozen.isf(q)

    @row(f"stats.{name}", oracle="differences", float32=False)
    def _(d):
        ranges = [(low, high), (0.1, 0.9), (-1, 1), (0.5, 2), *[(1.5, 4)] * shapes]
        return f, *[d.array(s, *r) for s, r in zip(d.broadcastable(len(ranges), (2,)), ranges)]


for name in "norm cauchy laplace logistic gumbel_r".split():
    continuous(name, low=-2)
for name in "expon rayleigh halfnorm halfcauchy".split():
    continuous(name)
for name in "gamma chi2 invgamma lognorm weibull_min".split():
    continuous(name, 1)
continuous("t", 1, low=-2)
continuous("genextreme", 1, low=-1, high=0.2)
continuous("pareto", 1, low=1.2)
continuous("uniform", 0, 0.1, 0.9)
continuous("beta", 2, 0.1, 0.9)


@row("stats.discrete", oracle="differences", float32=False)
def _(d):
    def f(xp, k, p, rate):
        stats = xp.scipy.stats
        laws = stats.poisson(rate), stats.binom(4, p), stats.nbinom(rate, p), stats.geom(p, loc=-1)
        methods = [getattr(law, name) for law in laws for name in ("logpmf", "pmf", "cdf", "sf")]
        return [method(k) for method in methods], stats.bernoulli.logpmf(k > 1, p)

    return f, d.integers((3,), 0, 5), d.array((3,), 0.1, 0.9), d.array((), 0.5, 4)


@row("stats.multivariate", oracle="differences", float32=False)
def _(d):
    n = d.integer(1, 3)
    cov = d.choice(d.positive_definite(n, ()), d.array((n,), 1, 2), d.array((), 1, 2))

    def f(xp, x, mean, cov, df):
        stats = xp.scipy.stats
        normal = stats.multivariate_normal
        return (
            normal.logpdf(x, mean, cov),
            normal(mean, cov).pdf(x),
            stats.multivariate_t.logpdf(x, mean, cov, df),
        )

    return f, d.array((*d.shape(0, 2), n)), d.array((n,)), cov, d.array((), 2, 5)


@row("stats.dirichlet", oracle="differences", float32=False)
def _(d):
    x = d.array((2, *d.shape(0, 1)), 0.1, 0.4)
    return (
        lambda xp, x, a: xp.scipy.stats.dirichlet.logpdf(x, a),
        np.asarray(x),
        d.array((3,), 1, 3),
    )
