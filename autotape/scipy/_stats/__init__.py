"""The distributions of `scipy.stats` that have derivatives."""

from typing import Any

import scipy.stats

from autotape.numpy._counterparts import CONVERSIONS
from autotape.scipy._stats.distribution import Distribution
from autotape.scipy._stats.laws import LAWS
from autotape.scipy._stats.multivariate import LOG_DENSITIES, density_methods
from autotape.scipy._stats.univariate import univariate_methods

_METHODS = {
    **{name: univariate_methods(getattr(scipy.stats, name), law) for name, law in LAWS.items()},
    **{name: density_methods(logpdf) for name, logpdf in LOG_DENSITIES.items()},
}
DISTRIBUTIONS = {name: Distribution(name, methods) for name, methods in _METHODS.items()}


def _thawed(frozen: Any) -> Any:
    """A distribution that SciPy has frozen, as one of ours if its law is."""
    family = DISTRIBUTIONS.get(frozen.dist.name)
    return (
        family(*frozen.args, **frozen.kwds)
        if family and isinstance(frozen.dist, family.__class__)
        else frozen
    )


CONVERSIONS[type(scipy.stats.norm())] = CONVERSIONS[type(scipy.stats.poisson(1))] = _thawed
