"""A call that is like the one before, checked in one step. Any other goes the long way."""

from typing import Any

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


class Repeat:
    def __init__(self, call: Arguments, variant: Variant, run: Runner) -> None:
        leaves, self.structure, self.variant, self.run = call.leaves, call.structure, variant, run
        self.types = list(map(type, leaves))
        self.constants = [x for x in leaves if type(x) in _CONSTANTS]
        self.specs = [spec_of(x) for x in leaves if type(x) not in _CONSTANTS]
        self.gives_tensors = Tensor in self.types

    @staticmethod
    def of(call: Arguments, variant: Variant) -> "Repeat | None":
        """If the arguments are arrays and plain constants, and the variant needs nothing else."""
        _, dict_orders, *_ = call.key
        if (run := variant.plain_runner) is None or dict_orders or call.expected:
            return None
        others = [x for x in call.leaves if type(x) not in _CONSTANTS]
        is_plain = all(is_traced(x) and (type(x) is Tensor or type(x) in RAW_TYPES) for x in others)
        return Repeat(call, variant, run) if is_plain and unseen_data(others) is not None else None

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Nest:
        """The result, or `UNLIKE`."""
        leaves, structure = nests.flatten_objects((args, kwargs))
        if list(map(type, leaves)) != self.types or structure != self.structure or PARALLEL_DEVICES:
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
        except (GuardFailed, *DATA_ERRORS):  # the long way knows what to do about them
            return UNLIKE
