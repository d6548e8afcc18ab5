"""How each op is lowered: `rule(emitter, node, *operands)` gives a source, or a list of them.

A rule that returns `None` leaves the node to its NumPy kernel.
"""

from autotape._backends.native.rules import (
    arithmetic,
    control,
    indexing,
    products,
    reductions,
    structure,
)

RULES = {
    op: rule
    for module in (arithmetic, control, indexing, products, reductions, structure)
    for op, rule in module.RULES.items()
}
