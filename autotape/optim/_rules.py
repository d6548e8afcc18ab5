"""The update rules. Their formulas and defaults are those of Optax."""

from typing import Any

import numpy as np

from autotape._core import ArgumentError
from autotape._core.types import Array, Arrays
from autotape._fusing.exact import Exact
from autotape._ops.structure import cast
from autotape.optim._gradients import squared_magnitude
from autotape.optim._optimizer import Optimizer, Rule


def _below(limit: float, name: str, value: float) -> float:
    if not 0 <= value < limit:
        raise ArgumentError(f"{name} must be at least 0 and less than {limit}, not {value}")
    return float(value)


class SGD(Optimizer):
    """Gradient descent, with plain or Nesterov momentum. With momentum, its slot is `velocity`."""

    def __init__(self, learning_rate: Any, momentum: float = 0.0, nesterov: bool = False) -> None:
        super().__init__(learning_rate)
        self._momentum, self._nesterov = _below(1, "momentum", momentum), nesterov
        self._slot_names = ("velocity",) if momentum else ()

    def _rule(self, rate: Array, step: Array) -> Rule:
        if not self._momentum:
            return Exact(_descend, rate)
        return Exact(_with_momentum, rate, self._momentum, bool(self._nesterov))


def _descend(rate: Array, value: Array, g: Array) -> Arrays:
    return (value - g * rate,)


def _with_momentum(
    rate: Array, momentum: float, nesterov: bool, value: Array, g: Array, velocity: Array
) -> Arrays:
    velocity = velocity * momentum + g
    direction = velocity * momentum + g if nesterov else velocity
    return value - direction * rate, velocity


class Adam(Optimizer):
    """Steps along the gradient's running `mean`, over the root of its running `mean_square`."""

    _slot_names = ("mean", "mean_square")
    _weight_decay = 0.0

    def __init__(
        self, learning_rate: object = 1e-3, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
    ) -> None:
        super().__init__(learning_rate)
        self._b1, self._b2 = _below(1, "b1", b1), _below(1, "b2", b2)
        self._eps = _below(np.inf, "eps", eps)

    def _rule(self, rate: Array, step: Array) -> Rule:
        # The corrections for starting from zero go into two scalars, not into the arrays.
        b1, b2, count = self._b1, self._b2, cast(step, np.float64)
        root = np.sqrt(1 - b2**count)
        size = rate * cast(root / (1 - b1**count), rate.dtype)
        eps = cast(root * self._eps, rate.dtype)
        shrinkage = rate * self._weight_decay if self._weight_decay else None
        return Exact(_adam, size, eps, shrinkage, b1, b2)


def _adam(
    size: Array,
    eps: Array,
    shrinkage: Array,
    b1: float,
    b2: float,
    value: Array,
    g: Array,
    mean: Array,
    mean_square: Array,
) -> Arrays:
    mean = mean * b1 + g * (1 - b1)
    mean_square = mean_square * b2 + squared_magnitude(g) * (1 - b2)
    if shrinkage is not None:
        value = value - value * shrinkage
    return value - mean * size / (np.sqrt(mean_square) + eps), mean, mean_square


class AdamW(Adam):
    """`Adam` that also shrinks each variable by the fraction `learning_rate * weight_decay`."""

    def __init__(
        self,
        learning_rate: object = 1e-3,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 1e-4,
    ) -> None:
        super().__init__(learning_rate, b1, b2, eps)
        self._weight_decay = _below(np.inf, "weight_decay", weight_decay)


class RMSprop(Optimizer):
    """Steps along the gradient over `sqrt(mean_square + eps)`, a running mean of its square."""

    _slot_names = ("mean_square",)

    def __init__(self, learning_rate: object = 1e-3, decay: float = 0.9, eps: float = 1e-8) -> None:
        super().__init__(learning_rate)
        self._decay, self._eps = _below(1, "decay", decay), _below(np.inf, "eps", eps)

    def _rule(self, rate: Array, step: Array) -> Rule:
        return Exact(_rms, rate, self._decay, self._eps)


def _rms(
    rate: Array, decay: float, eps: float, value: Array, g: Array, mean_square: Array
) -> Arrays:
    mean_square = mean_square * decay + squared_magnitude(g) * (1 - decay)
    return value - g * rate / np.sqrt(mean_square + eps), mean_square
