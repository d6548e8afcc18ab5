"""What all optimizers share: checking gradients, keeping slots and assigning variables."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError, Tensor, Variable, nests, warn
from autotape._core.context import current, no_scopes
from autotape._core.foreign import Foreign
from autotape._core.hooks import accelerator_of
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.reading import read
from autotape._core.shapes import same_shape
from autotape._core.tensor import data_of, set_data
from autotape._core.types import Array, Arrays, DType, is_a
from autotape._core.updates import Locks, to_completion
from autotape._core.views import overwrite
from autotape._fusing.exact import Exact
from autotape._kernels.elementwise import LARGE
from autotape._ops.indexing import getitem
from autotape._ops.linear import zeros_beside
from autotape._ops.structure import cast, identity
from autotape.numpy._conversion import array, as_mutable
from autotape.optim._gradients import add_repeated_rows

# (value, gradient, *slots) -> (value, *slots), for all of a variable or for some of its rows.
Rule = Callable[..., Arrays]

_PAIRS = (
    "Pass (gradient, variable) pairs: zip(gradients, variables) for lists, or "
    "[(gradients, variables)] for any two nests of one structure."
)


def _operand(x: Array) -> Array:
    """The bare array, on which arithmetic is cheaper, if no scope could be watching."""
    if not isinstance(x, Tensor) or current().active:
        return x
    data = data_of(read(x))
    return x if isinstance(data, Foreign) else data


@cache
def _working_dtype(dtype: DType) -> DType:
    return np.result_type(dtype, np.float32)  # half precision cannot hold a moment


def _checked_variable(variable: object) -> Variable:
    if not isinstance(variable, Variable):
        raise ArgumentError(
            f"an optimizer updates an at.Variable, not a {type(variable).__name__}. {_PAIRS}"
        )
    return variable


def _trainable(variable: Variable) -> Variable:
    if variable.dtype.kind not in "fc":
        raise ArgumentError(f"cannot train {variable._label()} that holds {variable.dtype} values")
    return variable


def _checked_gradient(gradient: Any, variable: Variable) -> Any:
    gradient = gradient if is_a(gradient, IndexedSlices) else array(gradient)
    if not same_shape(gradient.shape, variable.shape):
        raise ShapeError(
            f"a gradient of shape {gradient.shape} does not fit {variable._label()} of shape "
            f"{variable.shape}; are the gradients in the order of their variables?"
        )
    if gradient.dtype != variable.dtype and not np.can_cast(
        gradient.dtype, variable.dtype, "same_kind"
    ):
        raise ArgumentError(
            f"a {gradient.dtype} gradient does not fit {variable._label()} of {variable.dtype}"
        )
    if is_a(gradient, IndexedSlices) and gradient.indices.dtype.kind not in "iu":
        raise ArgumentError(f"IndexedSlices needs integer indices, not {gradient.indices.dtype}")
    return gradient


def _by_variable(pairs: Iterable[tuple[Any, Any]]) -> dict[Variable, Any]:
    found: dict[Variable, Any] = {}
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ArgumentError(f"apply_gradients got a {type(pair).__name__} as a pair. {_PAIRS}")
        gradients, variables = pair
        if gradients is None:
            continue
        leaves, structure = nests.flatten(variables)
        leaves = list(map(_checked_variable, leaves))
        for gradient, variable in zip(
            nests.flatten_like(structure, gradients, "gradients"), leaves
        ):
            if gradient is None:
                continue
            if variable in found:
                raise ArgumentError(
                    f"{variable._label()} of shape {variable.shape} has two gradients. List it "
                    "once: a tape's gradient already covers all of its uses."
                )
            found[variable] = _checked_gradient(gradient, _trainable(variable))
    return found


class Optimizer:
    """The base of `SGD`, `Adam`, `AdamW` and `RMSprop`.

    `learning_rate` is a number, a scalar `Variable`, or a schedule: a function of the number of
    steps already taken, which it gets as an integer tensor. `step` is the variable that counts.
    """

    _slot_names: tuple[str, ...] = ()

    def __init__(self, learning_rate: object) -> None:
        if not callable(learning_rate) and not isinstance(learning_rate, Variable):
            learning_rate = Variable(_checked_rate(learning_rate) * np.float64(1), trainable=False)
        self._rate = learning_rate
        self._slots: dict[Variable, list[Variable]] = {}
        self.step = Variable(np.int64(0), trainable=False, name="step")

    @property
    def learning_rate(self) -> Any:
        """The rate of the next step. Setting it reaches functions that are already compiled."""
        return (
            self._rate(self.step.copy())
            if callable(self._rate)
            else as_mutable(identity(self._rate))
        )

    @learning_rate.setter
    def learning_rate(self, rate: object) -> None:
        if callable(self._rate) or callable(rate):
            raise ArgumentError("a schedule is fixed when the optimizer is made; make a new one")
        self._rate.assign(_checked_rate(rate))

    def state(self, variables: object) -> dict[str, Any]:
        """The variables that hold the optimizer's state for a nest of trained `variables`.

        That is `step`, and under the name of each slot a nest shaped like `variables`.
        """
        leaves, structure = nests.flatten(variables)
        slots = [
            self._slots_of(x) if x.dtype.kind in "fc" else None
            for x in map(_checked_variable, leaves)
        ]
        return {"step": self.step} | {
            name: structure.unflatten(each and each[i] for each in slots)
            for i, name in enumerate(self._slot_names)
        }

    def apply_gradients(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        """Take one step, given (gradient, variable) pairs. A pair may be two matching nests.

        A gradient of `None` is skipped. An `IndexedSlices` changes only its own rows, of the
        variable and of its slots. If anything is wrong, nothing is changed.
        """
        gradients = _by_variable(pairs)
        if not gradients:
            warn(
                "apply_gradients got no gradient but None, so nothing was trained. Compute all of "
                "the loss inside the tape's block; tape.explain(loss, variable) says what is wrong."
            )
            return
        slots = [slot for variable in gradients for slot in self._slots_of(variable)]
        with Locks([self.step, *gradients, *slots]):
            self._update(gradients)

    def _update(self, gradients: dict[Variable, Any]) -> None:
        rate, step = _operand(array(_checked_rate(self.learning_rate))), _operand(self.step) + 1
        rules: dict[DType, Rule] = {}
        writes = []
        for variable, gradient in gradients.items():
            if (dtype := _working_dtype(variable.dtype)) not in rules:
                rules[dtype] = self._rule(cast(rate, np.finfo(dtype).dtype), step)
            targets = [variable, *self._slots_of(variable)]
            rows, values = _stepped(rules[dtype], targets, gradient, dtype)
            writes += [(x, rows, cast(value, x.dtype)) for x, value in zip(targets, values)]
        writes.append((self.step, None, cast(step, self.step.dtype)))

        def store_all() -> None:
            for target, rows, value in writes:
                if rows is None:
                    overwrite(target, value)
                else:
                    target[rows] = value

        to_completion(store_all)

    def _rule(self, rate: Array, step: Array) -> Rule:
        """The update for step number `step`, counted from 1, in the precision of `rate`."""
        raise NotImplementedError("Optimizer has no update rule; use SGD, Adam, AdamW or RMSprop")

    def _slots_of(self, variable: Variable) -> list[Variable]:
        if variable not in self._slots:
            dtype = _working_dtype(variable.dtype)
            slots = [
                Variable(np.zeros(variable.shape, dtype), trainable=False, name=name)
                for name in self._slot_names
            ]
            for slot in slots if accelerator_of(variable) else ():
                with no_scopes():  # a trace would leave them on the host
                    set_data(slot, data_of(zeros_beside(slot, variable)))
            self._slots.setdefault(variable, slots)  # another thread may have got there first
        return self._slots[variable]


def _checked_rate(rate: Any) -> Any:
    value = array(rate)
    if value.shape or value.dtype.kind not in "iuf":
        raise ArgumentError(
            "the learning rate must be one real number, or a function from the step to one, not "
            f"a {type(rate).__name__} of shape {value.shape} and dtype {value.dtype}"
        )
    if not isinstance(value, Tensor) and not value >= 0:
        raise ArgumentError(f"the learning rate must not be negative, but it is {rate}")
    return rate


def _stepped(
    rule: Rule, targets: list[Variable], gradient: Any, dtype: DType
) -> tuple[Array, Arrays]:
    """The rows that change, or `None` for all, and their new values in a variable and its slots."""
    rows, old = None, list(map(_operand, targets))
    if is_a(gradient, IndexedSlices):
        # Each mention of a row gets the row's total, so all of them write the same result.
        rows, values = _operand(gradient.indices), cast(_operand(gradient.values), dtype)
        totals, places = add_repeated_rows(values, rows, gradient.shape[0])
        gradient = getitem(totals, places, index=())
        old = [getitem(x, rows, index=()) for x in old]
    operands = cast(old[0], dtype), cast(_operand(gradient), dtype), *old[1:]
    is_large = _are_large_and_dense(old[0], *operands[2:])
    if is_large and type(rule) is Exact and type(operands[1]) is np.ndarray:
        return rows, rule.fused(*operands)
    return rows, rule(*operands)


def _are_large_and_dense(*state: Array) -> bool:
    return all(type(x) is np.ndarray and x.size >= LARGE and x.flags.c_contiguous for x in state)
