"""Functions that another row's function nearly is."""

from tests.samples.special import POSITIVE, UNIT, group
from tests.samples.table import row

group("berp beip kerp keip", POSITIVE)
group("h1vp h2vp", POSITIVE, fixed=[1], complex=True)
group("expm1 log1p exp2 cbrt", UNIT)


def together(module, names):
    def f(xp, x):
        return [getattr(getattr(xp.scipy, module), name)(x) for name in names.split()]

    name = f"scipy.{module}.{'_'.join(names.split())}"
    row(name, lambda d: (f, d.array(d.shape(2, 2, 2, 4))), oracle="differences")


together("fft", "fft2 fftn ifft ifft2 ifftn rfft")
together("fft", "rfft2 irfft irfftn hfft ihfft")
together("fft", "idctn dstn")
together("linalg", "norm")


@row("histogram_bin_edges", oracle="differences")
def bin_edges(d):
    return lambda xp, x: xp.histogram_bin_edges(x, 3), d.array(d.shape(1, 2, 2))


@row("special.gammasgn", oracle="differences")
def gammasgn(d):
    return lambda xp, x: xp.scipy.special.gammasgn(x) * x, d.array(None, -4, 2)


@row("emath", oracle="differences", float32=False)
def emath(d):
    def f(xp, x):
        alone = "sqrt log log2 log10 arccos arcsin arctanh".split()
        results = [getattr(xp.emath, name)(x) for name in alone]
        return results, xp.emath.logn(3, x), xp.emath.power(x, 0.7)

    return f, d.array(d.shape(1), *d.choice((0.2, 0.8), (-0.8, -0.2)))
