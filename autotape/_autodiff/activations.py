"""A large activation is not saved beside its operands, but computed again when a rule needs it.

Its own rule needs the operands to be accurate in the tails, and the next layer's needs the result.
Only products take it so: its last bits may then differ, which would mislead a rule that finds ties.
"""

from autotape._core import Op
from autotape._core.context import current
from autotape._core.types import Data, Values

RECOMPUTED_ABOVE = 1 << 20  # bytes


class Recomputed:
    """Takes the place of `op(*operands)` among a tape's saved values."""

    __slots__ = ("data", "op", "operands")

    def __init__(self, op: Op, operands: Values) -> None:
        self.op, self.operands = op, operands
        self.data: Data = None


def is_worth_dropping(data: Data) -> bool:
    """Not if another scope is in effect, which may save it too."""
    return data.nbytes > RECOMPUTED_ABOVE and len(current().active) == 1


def restored(saved: Data, is_last_sweep: bool = False) -> Data:
    """In a tape's last sweep, the data stays for as long as the steps that have still to use it."""
    if type(saved) is not Recomputed:
        return saved
    data = saved.op.kernel(*saved.operands) if saved.data is None else saved.data
    saved.data = data if is_last_sweep else None
    return data
