"""SciPy's special functions in JAX's terms: its own function, or the definition."""

from inspect import unwrap

import jax.numpy as jnp
import jax.scipy.special as special
import scipy.special

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import Emitter
from autotape._core.types import Axes, Rule
from autotape.graph._jax.translations import pointwise, translates
from autotape.scipy._special import bessel, error, gamma, integrals, softmax

_ALIKE = """
    beta betainc betaln entr erfinv exp1 expi expit expn gamma gammainc gammaincc gammaln hyp1f1
    hyp2f1 i0e i1e kl_div log_ndtr logit ndtr ndtri poch rel_entr spence xlog1py xlogy
"""
_SINCE_LATER = "boxcox boxcox1p dawsn erfcx loggamma owens_t"  # than the oldest JAX that we admit

_DEFINITIONS: dict[str, Rule] = {
    "psi": special.digamma,
    "rgamma": lambda x: 1 / special.gamma(x),
    "binom": lambda n, k: special.poch(n - k + 1, k) / special.gamma(k + 1),
    "erfcinv": lambda y: -special.ndtri(y / 2) / 2**0.5,
    "ndtri_exp": lambda y: special.ndtri(jnp.exp(y)),
    "exp10": lambda x: 10.0**x,
    "cosm1": lambda x: -2 * jnp.sin(x / 2) ** 2,
    "powm1": lambda x, y: jnp.expm1(y * jnp.log(x)),
    "huber": lambda d, r: jnp.where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2)),
    "pseudo_huber": lambda d, r: r * r / (1 + jnp.sqrt(1 + (r / d) ** 2)),
    "betaincc": lambda a, b, x: special.betainc(b, a, 1 - x),
    "pdtr": lambda k, m: special.gammaincc(jnp.floor(k) + 1, m),
    "pdtrc": lambda k, m: special.gammainc(jnp.floor(k) + 1, m),
}
_OWN = {name: getattr(special, name, None) for name in (_ALIKE + _SINCE_LATER).split()}
for _name, _function in (_OWN | _DEFINITIONS).items():
    if _function:
        pointwise(unwrap(getattr(scipy.special, _name)), _function)

if hasattr(special, "wofz"):
    pointwise(unwrap(scipy.special.wofz), special.wofz, "fc")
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
