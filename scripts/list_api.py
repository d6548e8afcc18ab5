"""Rewrite docs/api.md from the docstrings: python scripts/list_api.py

With --pin, also rewrite the list of public names and signatures that the tests hold the package to.
"""

import importlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np

import autotape as at

ROOT = Path(__file__).parents[1]
PAGE, PIN = ROOT / "docs" / "api.md", ROOT / "tests" / "fixtures" / "public-names.txt"
HEAD = """# API

<!-- scripts/list_api.py writes this page from the docstrings. -->

Each public name, with the first paragraph of its docstring; `help()` shows the rest.
`autotape.numpy` and `autotape.scipy` have their libraries' names and signatures: see
[the table of functions](functions.md). `Tensor` also has
[an ndarray's methods](numpy-code.md#tensors-as-ndarrays).
"""


def public_modules():
    found = [info.name for info in pkgutil.walk_packages(at.__path__, "autotape.")]
    return [at, *[importlib.import_module(name) for name in found if "._" not in name]]


def is_mirror(module):
    return module.__name__.startswith(("autotape.numpy", "autotape.scipy"))


def public(x):
    return [name for name in dir(x) if not name.startswith("_")]


def signature(x):
    """Without annotations and `self`; nothing for a value, or a class that users do not call."""
    if not callable(x) or x is at.Tensor or (inspect.isclass(x) and issubclass(x, BaseException)):
        return ""
    parameters = inspect.signature(x).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<class 'numpy\.(\w+)'>", r"np.\1", str(inspect.Signature(bare)))


def entries(module):
    """(name, object) for each export, and for the methods and properties that a class adds."""
    exports = {name: getattr(module, name) for name in module.__all__}
    for name, x in exports.items():
        if not inspect.ismodule(x):
            yield name, x
        if inspect.isclass(x):
            known = [b for b in x.__mro__[1:] if b.__name__ in (*exports, "BaseException")]
            known += [np.ndarray] * (x is at.Tensor)
            for member in sorted(set(public(x)).difference(*map(public, known))):
                value = getattr(x, member)
                if callable(value) or isinstance(value, property):
                    yield f"{name}.{member}", value


def summary(x):
    docstring = inspect.getdoc(x) if not inspect.isclass(x) else vars(x).get("__doc__")
    return " ".join((docstring or "").split("\n\n")[0].split()).replace("|", "\\|")


def short(module):
    return module.__name__.replace("autotape", "at")


def page():
    lines = [HEAD]
    for module in public_modules():
        if not is_mirror(module):
            lines += [
                f"## `{short(module)}`",
                "",
                summary(module),
                "",
                "| Name | Summary |",
                "|---|---|",
            ]
            lines += [f"| `{name}{signature(x)}` | {summary(x)} |" for name, x in entries(module)]
            lines.append("")
    return "\n".join(lines)


def examples():
    """An object of each kind that users hold, for the attributes that only instances have."""
    with at.runtime.profile() as profile, at.GradientTape() as tape:
        variable = at.Variable(np.ones(2))
        result = variable[[0]]
    entry = tape.entries[0]
    at.graph.save("memory://pin.atf", np.sin, (1.0,))
    return [
        *[tape, variable, result, entry, entry.output_tensor_info[0]],
        *[tape.gradient(result, variable, sparse=True), at.ForwardAccumulator(result, result)],
        *[at.function(np.sin), at.graph.trace(np.sin, 1.0), profile],
        *[at.optim.SGD(0.1), at.optim.Adam(), at.optim.AdamW(), at.optim.RMSprop()],
        *[at.random.Generator(0), at.graph.load("memory://pin.atf", backend="numpy")],
    ]


def graph_parts():
    """A graph hands out the compiler's own objects. Only these attributes of them are public."""
    (node,) = at.graph.trace(np.sin, 1.0).nodes
    return [
        (node, "inputs op outputs params"),
        (node.op, "name"),
        (node.inputs[0], "data dtype shape"),
    ]


def pin():
    lines = []
    for module in public_modules():
        lines.append(short(module))
        if not is_mirror(module):
            lines += [f"{short(module)}.{name}{signature(x)}" for name, x in entries(module)]
    lines += [f"{type(x).__name__} has {' '.join(public(x))}" for x in examples()]
    for x, names in graph_parts():
        present = [name for name in names.split() if hasattr(x, name)]
        lines.append(f"{type(x).__name__} has {' '.join(present)}")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    if "--pin" in sys.argv:
        PIN.write_text(pin(), encoding="utf-8")
