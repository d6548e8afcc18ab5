"""Lowerings of the special functions that XLA has. Like SciPy, they compute in double precision."""

from functools import reduce
from inspect import unwrap

import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
import scipy.special as sp
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.pointwise import pointwise
from autotape._core.types import Rule


def _in_double(theirs: Rule, ours: Rule, differs: Rule | None = None) -> None:
    def widened(*operands: JaxArray) -> JaxArray:
        return ours(*[x.astype(float) for x in operands])

    pointwise(unwrap(theirs), widened, "biuf", differs)


def _is_at_an_edge(*operands: JaxArray) -> JaxArray:
    """Where the libraries have conventions of their own, or XLA's series converge slowly."""
    return reduce(jnp.logical_or, [~((x > 0) & (x < 1e4)) for x in operands])


def _log_gamma(x: JaxArray) -> JaxArray:
    return jnp.where(x == -np.inf, x, jnp.where((x == 1) | (x == 2), 0, lax.lgamma(x)))


pointwise(unwrap(sp.erf), special.erf, "f")
pointwise(unwrap(sp.erfc), special.erfc, "f")
pointwise(unwrap(sp.expit), lambda x: 1 / (1 + jnp.exp(-x)), "f")
pointwise(unwrap(sp.log_expit), lambda x: -jnp.logaddexp(0, -x), "f")
for _function in (sp.erfinv, sp.i0e, sp.i1e, sp.logit, sp.ndtr, sp.ndtri):
    _in_double(_function, getattr(special, _function.__name__))
for _function in (sp.betainc, sp.gammainc, sp.gammaincc):
    _in_double(_function, getattr(special, _function.__name__), _is_at_an_edge)
_in_double(sp.gammaln, _log_gamma)
_in_double(sp.psi, lambda x: jnp.where(x == 0, -1 / x, lax.digamma(x)))
# JAX's own lose a NaN where the factor is 0.
_in_double(sp.xlogy, lambda x, y: jnp.where(y != y, y, special.xlogy(x, y)))
_in_double(sp.xlog1py, lambda x, y: jnp.where(y != y, y, special.xlog1py(x, y)))
