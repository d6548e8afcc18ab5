"""How each op is lowered: `rule(emitter, node, *operands)` gives a source, or a list of them.

A rule that returns `None` leaves the node to its NumPy kernel.
"""

from autotape._backends.native.rules import (  # noqa: F401 (the table)
    control,
    indexing,
    integers,
    linalg,
    products,
    scans,
    structure,
)
