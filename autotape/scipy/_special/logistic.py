"""The logistic function, entropies, robust losses and power transforms."""

import inspect
import math

import numpy as np
import scipy.special as sp

from autotape._core.types import Array, Data
from autotape._ops.elementwise import log, log1p, nonzero_or_one, power, sign, sin, where
from autotape._ops.families import elementwise
from autotape.numpy._conversion import operand
from autotape.numpy._dispatch import implements
from autotape.scipy._special.families import composed, derivatives, series, special

_EXPIT = inspect.unwrap(sp.expit)


def _expit(x: Data) -> Data:
    """SciPy's formula, with NumPy's vectors."""
    if type(x) is not np.ndarray or x.size < 2048 or x.dtype.char not in "fd":
        return _EXPIT(x)
    result = np.negative(x)
    with np.errstate(all="ignore"):
        np.exp(result, result)
        result += 1
        return np.reciprocal(result, result)


# 1 - expit(x) would cancel to nothing in the tail.
expit = special(sp.expit, _expit, x=lambda g, out, x: g * out * expit(-x), activation=True)
log_expit = special(sp.log_expit, x=lambda g, x: g * expit(-x))
logit = special(sp.logit, x=lambda g, x: g / (x * (1 - x)))
exp10 = special(sp.exp10, x=lambda g, out: g * out * math.log(10))
cosm1 = special(sp.cosm1, x=lambda g, x: -g * sin(x))
composed(sp.expm1)(np.expm1)
composed(sp.log1p)(np.log1p)
composed(sp.exp2)(np.exp2)
composed(sp.cbrt)(np.cbrt)
implements(sp.softplus)(lambda x, **options: np.logaddexp(0, operand(x), **options))


def _ratio(x: Array, y: Array) -> Array:
    """`x / y`, and 0 at 0/0: these functions are constant in `y` while `x` is 0."""
    return x / where((x == 0) & (y == 0), 1, y)


entr = special(sp.entr, x=lambda g, x: -g * (log(x) + 1))
xlogy = special(sp.xlogy, x=lambda g, y: g * log(y), y=lambda g, x, y: g * _ratio(x, y))
xlog1py = special(sp.xlog1py, x=lambda g, y: g * log1p(y), y=lambda g, x, y: g * _ratio(x, 1 + y))
rel_entr = special(
    sp.rel_entr, x=lambda g, x, y: g * (log(_ratio(x, y)) + 1), y=lambda g, x, y: -g * _ratio(x, y)
)
kl_div = special(
    sp.kl_div, x=lambda g, x, y: g * log(_ratio(x, y)), y=lambda g, x, y: g * (1 - _ratio(x, y))
)

_EXPREL = [(1 / math.factorial(k + 1), k) for k in range(32)]


def _exprel_derivative(x: Data, order: int) -> Data:
    value = np.expm1(x) / x
    for n in range(1, order + 1):
        value = (np.exp(x) - n * value) / x
    near = np.abs(x) < 2
    value[near] = series(_EXPREL, x[near], order)
    return value


exprel_derivative = derivatives("exprel_derivative", _exprel_derivative)
exprel = special(sp.exprel, x=lambda g, x: g * exprel_derivative(x, order=1))


def _boxcox_slope(logarithm: Array, lmbda: Array) -> Array:
    """The derivative in `lmbda` of `expm1(lmbda * logarithm) / lmbda`."""
    origin = (logarithm == -np.inf) & (lmbda > 0)
    logarithm = where(origin, 0, logarithm)
    slope = logarithm * logarithm * exprel_derivative(lmbda * logarithm, order=1)
    return where(origin, where(origin, lmbda, 1.0) ** -2, slope)


boxcox = special(
    sp.boxcox,
    x=lambda g, x, lmbda: g * power(x, lmbda - 1.0),
    lmbda=lambda g, x, lmbda: g * _boxcox_slope(xlogy(1, x), lmbda),
)
boxcox1p = special(
    sp.boxcox1p,
    x=lambda g, x, lmbda: g * power(1 + x, lmbda - 1.0),
    lmbda=lambda g, x, lmbda: g * _boxcox_slope(xlog1py(1, x), lmbda),
)
inv_boxcox = special(
    sp.inv_boxcox,
    y=lambda g, out, lmbda: g * out ** (1 - lmbda),
    lmbda=lambda g, out, lmbda: -g * out ** (1 - lmbda) * _boxcox_slope(xlogy(1, out), lmbda),
)
inv_boxcox1p = special(
    sp.inv_boxcox1p,
    y=lambda g, y, lmbda: g * inv_boxcox(y, lmbda) ** (1 - lmbda),
    lmbda=lambda g, out, y, lmbda: (
        -g * inv_boxcox(y, lmbda) ** (1 - lmbda) * _boxcox_slope(xlog1py(1, out), lmbda)
    ),
)
powm1 = special(
    sp.powm1,
    x=lambda g, x, y: g * y * power(x, where((x == 0) & (y == 0), 1, y - 1.0)),
    y=lambda g, x, y: g * power(x, y) * log(nonzero_or_one(x)),
)

huber = special(
    sp.huber,
    delta=lambda g, delta, r: g * where(r * sign(r) > delta, r * sign(r) - delta, 0),
    r=lambda g, delta, r: g * where(r * sign(r) > delta, delta * sign(r), r),
)
# The quotient rule would cancel for a large `x`.
unit_slope = elementwise(
    "unit_slope", lambda x: x / np.hypot(1, x), x=lambda g, x: g * (1 + x * x) ** -1.5
)


def _pseudo_huber_width_slope(delta: Array, r: Array) -> Array:
    length = np.hypot(delta, r)
    return (r * _ratio(r, length + delta)) ** 2 / nonzero_or_one(length)


pseudo_huber = special(
    sp.pseudo_huber,
    delta=lambda g, delta, r: g * _pseudo_huber_width_slope(delta, r),
    r=lambda g, delta, r: g * delta * unit_slope(r / where(delta == 0, 1e-30, delta)),
)
