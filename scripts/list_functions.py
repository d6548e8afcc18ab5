"""Rewrite the table in docs/functions.md from the registry: python scripts/list_functions.py"""

import importlib
from pathlib import Path

import autotape.scipy
from autotape._core.hooks import FUNCTIONS

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
MARKER = "<!-- scripts/list_functions.py writes the rest of this page. -->\n"
MODULES = ["numpy", "numpy.linalg", "numpy.fft", *[f"scipy.{x}" for x in autotape.scipy.__all__]]
DEPRECATED = {"row_stack", "trapz"}  # only some versions of NumPy have them


def supported(module):
    """The names that are registered, or that our module defines itself."""
    ours, theirs = (importlib.import_module(prefix + module) for prefix in ("autotape.", ""))
    registered = set(map(id, FUNCTIONS))

    def is_ours(name):
        original, own = vars(theirs).get(name), vars(ours).get(name)
        if id(original) in registered:
            return True
        is_stand_in = own is original or getattr(own, "__wrapped__", None) is original
        return callable(original) and own is not None and not is_stand_in

    return sorted(filter(is_ours, set(ours.__all__) - DEPRECATED), key=str.lower)


def page():
    lines = ["", "| Module | Count | Names |", "|---|---|---|"]
    for module in MODULES:
        names = supported(module)
        lines.append(f"| `{module}` | {len(names)} | {' '.join(f'`{x}`' for x in names)} |")
    head = PAGE.read_text(encoding="utf-8").partition(MARKER)[0]
    return head + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
