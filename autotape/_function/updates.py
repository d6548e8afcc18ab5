"""When a compiled call may hand the buffers of the variables that it assigns to XLA."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from autotape._backends import module_of
from autotape._core import Tensor, Variable
from autotape._core.context import current
from autotape._core.execute import RAW_TYPES
from autotape._core.foreign import home_of
from autotape._core.hooks import accelerator_of
from autotape._core.tensor import data_of
from autotape._core.types import Array, Arrays, Data, Home
from autotape._devices.device import ACCELERATORS
from autotape._devices.placement import copies_silently
from autotape._function.program import Program
from autotape._function.unseen import is_unseen


def runs_on_xla(backend: str, operands: Arrays) -> bool:
    return backend == "xla" or (bool(ACCELERATORS) and any(map(accelerator_of, operands)))


class Updates:
    def __init__(self, places: Mapping[int, int]) -> None:
        self._places = places  # of an operand, by the output that is its new value
        self._compiled = WeakKeyDictionary[Program, Any]()

    def run(self, program: Program, holder: Home, operands: Arrays) -> list[Data] | None:
        """The outputs, once the variables have theirs; or `None` if it must go the usual way."""
        if current().active or not all(_is_ready(x, holder) for x in operands):
            return None
        xla = module_of("xla")
        if program not in self._compiled:
            self._compiled[program] = xla.compile_update(program.optimised, self._places)
        compiled = self._compiled[program]
        return compiled and xla.run_update(compiled, holder, operands)


def _is_ready(x: Array, holder: Home) -> bool:
    if not isinstance(x, Tensor):
        return type(x) in RAW_TYPES
    if not is_unseen(x) or not (type(data_of(x)) in RAW_TYPES or holder.holds(data_of(x))):
        return False
    # An optimizer's count and a generator's state are the host's, which is no reason to complain.
    is_bookkeeping = not x.shape or (isinstance(x, Variable) and x.dtype.kind in "iu")
    return bool(home_of(x) or is_bookkeeping or holder._mirrors_host or copies_silently())
