"""A call that is like the one before, checked in one step. Any other goes the long way."""

from typing import Any

import optree

from autotape._backends import Runner
from autotape._compiler.guards import DATA_ERRORS
from autotape._compiler.tracing import GuardFailed
from autotape._core import Tensor, nests
from autotape._core.execute import RAW_TYPES
from autotape._core.shapes import spec_of
from autotape._core.types import Nest
from autotape._devices.device import PARALLEL_DEVICES
from autotape._function.signatures import Arguments, is_traced
from autotape._function.unseen import unseen_data
from autotape._function.variants import Variant

UNLIKE = object()
_CONSTANTS = (int, bool, str)
_PLAIN_NODES = frozenset({None, type(None), list, tuple, dict})  # the first stands for a leaf
_FAILURES = (GuardFailed, *DATA_ERRORS)


def _is_plain_namedtuple(kind: Any) -> bool:
    """Whether it can be made of any items, and read, without running the user's code."""
    is_bare = optree.is_namedtuple_class(kind) and kind.__bases__ == (tuple,)
    return is_bare and vars(kind).keys().isdisjoint(("__len__", "__getitem__"))


def _has_plain_nodes(structure: nests.Structure) -> bool:
    is_plain = structure.type in _PLAIN_NODES or _is_plain_namedtuple(structure.type)
    return is_plain and all(map(_has_plain_nodes, structure.children()))


def _gather(model: Nest, nest: Nest, leaves: list[Any]) -> bool:
    """Put each leaf in the place that `model` has for it, if the two nests are alike."""
    kind = type(model)
    if kind is int:
        leaves[model] = nest
        return True
    if type(nest) is not kind:
        return False
    if model is None:
        return True
    if len(nest) != len(model) or (kind is dict and list(nest) != list(model)):
        return False
    for key in model if kind is dict else range(len(model)):
        if not _gather(model[key], nest[key], leaves):
            return False
    return True


class Repeat:
    def __init__(self, call: Arguments, variant: Variant, run: Runner) -> None:
        leaves, self.variant, self.run = call.leaves, variant, run
        self.model = call.structure.unflatten(range(len(leaves)))
        self.types = list(map(type, leaves))
        self.constants = [x for x in leaves if type(x) in _CONSTANTS]
        self.specs = [spec_of(x) for x in leaves if type(x) not in _CONSTANTS]
        self.gives_tensors = Tensor in self.types

    @staticmethod
    def of(call: Arguments, variant: Variant) -> "Repeat | None":
        """If the arguments are arrays and plain constants, and the variant needs nothing else."""
        if (run := variant.plain_runner) is None or call.expected:
            return None
        others = [x for x in call.leaves if type(x) not in _CONSTANTS]
        is_plain = all(is_traced(x) and (type(x) is Tensor or type(x) in RAW_TYPES) for x in others)
        if not is_plain or unseen_data(others) is None or not _has_plain_nodes(call.structure):
            return None
        return Repeat(call, variant, run)

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Nest:
        """The result, or `UNLIKE`."""
        leaves: list[Any] = [None] * len(self.types)
        if PARALLEL_DEVICES or not _gather(self.model, (args, kwargs), leaves):
            return UNLIKE
        if [type(x) for x in leaves] != self.types:
            return UNLIKE
        operands = leaves
        if self.constants:
            if [x for x in leaves if type(x) in _CONSTANTS] != self.constants:
                return UNLIKE
            operands = [x for x in leaves if type(x) not in _CONSTANTS]
        arrays = unseen_data(operands)
        if arrays is None or [(x.shape, x.dtype) for x in arrays] != self.specs:
            return UNLIKE
        if self.variant.environment.read(leaves) is None:
            return UNLIKE
        try:
            return self.variant.result(self.run(*arrays), self.gives_tensors)
        except _FAILURES:  # the long way knows what to do about them
            return UNLIKE
