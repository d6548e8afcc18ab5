"""Rewrite the table in docs/functions.md from the registry: python scripts/list_functions.py"""

import pkgutil
from pathlib import Path

from autotape._core.hooks import FUNCTIONS
from autotape.numpy._extending import Extended
from autotape.numpy._twins import Twin

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
MARKER = "<!-- scripts/list_functions.py writes the rest of this page. -->\n"
MODULES = """numpy numpy.emath numpy.fft numpy.linalg scipy.fft scipy.integrate scipy.interpolate
scipy.linalg scipy.ndimage scipy.optimize scipy.optimize.elementwise scipy.signal
scipy.sparse scipy.sparse.linalg scipy.spatial.distance scipy.spatial.transform scipy.special
scipy.stats""".split()
NOT_IN_ALL = {"minmax", "row_stack", "trapz"}  # only some versions of NumPy have them


def supported(module):
    """The names that have a rule or a stand-in. Functions that are only borrowed have neither."""
    ours, theirs = (pkgutil.resolve_name(prefix + module) for prefix in ("autotape.", ""))

    def is_ours(name):
        if name not in vars(theirs) or not callable(own := getattr(ours, name)):
            return False
        if isinstance(own, Twin):
            return own.__wrapped__ in FUNCTIONS
        return own is not vars(theirs)[name] and not (isinstance(own, Extended) and own.is_borrowed)

    return sorted(filter(is_ours, set(ours.__all__) - NOT_IN_ALL), key=str.lower)


def page():
    lines = ["", "| Module | Count | Names |", "|---|---|---|"]
    for module in MODULES:
        names = supported(module)
        lines.append(f"| `{module}` | {len(names)} | {' '.join(f'`{x}`' for x in names)} |")
    head = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return head + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
