"""SciPy's special functions in JAX's terms: its own function, or the definition."""

from inspect import unwrap

import jax.numpy as jnp
import jax.scipy.special as special
import scipy.special as sp

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import Emitter
from autotape._core.types import Axes, Rule
from autotape.graph._jax.translations import pointwise, translates
from autotape.scipy._special import bessel, error, gamma, integrals, softmax

for _alike in (
    sp.beta, sp.betaln, sp.boxcox, sp.boxcox1p, sp.dawsn, sp.entr, sp.erfcx, sp.exp1, sp.expi,
    sp.expit, sp.expn, sp.gamma, sp.hyp1f1, sp.hyp2f1, sp.kl_div, sp.log_ndtr, sp.loggamma,
    sp.owens_t, sp.poch, sp.rel_entr, sp.spence, sp.wofz,
):  # fmt: skip
    if _theirs := getattr(special, _alike.__name__, None):  # an older JAX lacks a few
        pointwise(unwrap(_alike), _theirs, "fc" if _alike is sp.wofz else "biuf")

_DEFINITIONS: dict[Rule, Rule] = {
    sp.rgamma: lambda x: 1 / special.gamma(x),
    sp.binom: lambda n, k: special.poch(n - k + 1, k) / special.gamma(k + 1),
    sp.erfcinv: lambda y: -special.ndtri(y / 2) / 2**0.5,
    sp.ndtri_exp: lambda y: special.ndtri(jnp.exp(y)),
    sp.exp10: lambda x: 10.0**x,
    sp.cosm1: lambda x: -2 * jnp.sin(x / 2) ** 2,
    sp.powm1: lambda x, y: jnp.expm1(y * jnp.log(x)),
    sp.huber: lambda d, r: jnp.where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2)),
    sp.pseudo_huber: lambda d, r: r * r / (1 + jnp.sqrt(1 + (r / d) ** 2)),
    sp.betaincc: lambda a, b, x: special.betainc(b, a, 1 - x),
    sp.pdtr: lambda k, m: special.gammaincc(jnp.floor(k) + 1, m),
    sp.pdtrc: lambda k, m: special.gammainc(jnp.floor(k) + 1, m),
}
for _function, _definition in _DEFINITIONS.items():
    pointwise(unwrap(_function), _definition)

pointwise(bessel.cephes_i0, special.i0)
pointwise(bessel.cephes_i1, special.i1)
pointwise(gamma.hurwitz_zeta, special.zeta)
pointwise(gamma.multigammaln, special.multigammaln)
pointwise(gamma.psi_derivative, lambda x, order: special.polygamma(order, x))
pointwise(error.fresnel, lambda x, part: special.fresnel(x)[part])
pointwise(integrals.sici, lambda x, part: special.sici(x)[part])
translates(gamma.polygamma, "iuf")(lambda e, n, x: special.polygamma(n.astype(int), x))
translates(softmax.shares, "f")(lambda e, x, axis: special.softmax(x, axis=axis))


@translates(softmax.log_total, "f")
def _log_total(e: Emitter, x: JaxArray, axis: Axes) -> JaxArray:
    return special.logsumexp(x, axis, keepdims=True)
