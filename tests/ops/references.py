"""Which results of each row JAX can differentiate, and so which ops it checks.

`python -m tests.ops.references` writes the table in the docs.
"""

import random
import textwrap
import warnings
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np

from autotape._autodiff.capture import cut
from autotape._compiler.graph import walk
from autotape._compiler.guards import GuardedTrace
from autotape._core.op import OPS
from autotape.graph._jax.translator import translation_of
from tests.ops.test_samples import Case
from tests.samples import ROWS
from tests.samples.devices import device_row
from tests.samples.table import AUTOTAPE, Draw

PAGE = Path(__file__).parents[2] / "docs" / "oracle.md"
SEEDS = range(8)

# Ops that go to JAX, but not in both modes and at second order for all their operands.
PARTLY = {
    "betainc betaincc gammainc gammaincc": "JAX lacks a derivative in the parameters",
    "exp1 expi expn spence": "JAX's own derivative fails, or is NaN for some arguments",
    "with_length": "Only older saved functions hold it",
    "eig": "JAX has no derivative for the vectors",
    "reassigned": "A derivative stops there by design",
}
WHY = {name: why for names, why in PARTLY.items() for name in names.split()}

DEEP_RUN = """
## What is drawn

Hypothesis draws the structure of an example: shapes, axes, options, memory orders, precision, and
one twist, which is none, an empty axis, a long axis or mixed magnitudes. Values come from a seed.
In the quick suite each example has a structure of its own, and each row that takes complex values
also meets its oracle on the most complex of twelve draws.

`make deep` checks a hundred times as many inputs. Compiling costs far more than running, so it
gives each structure several sets of fresh values, tangents and cotangents.

| Check, for each row | Quick inputs | Deep inputs | Inputs for one structure |
|---|---|---|---|
| The value, the adjoint identity and `vmap` | 10 | 1,000 | 20 |
| Derivatives against JAX or differences | 2 | 200 | 10 |
| The `numpy` backend | 2 | 200 | 20 |
| The `native` backend | 2 | 200 | 25 |
| The `xla` backend | 1, in `make test-slow` | 100 | 34 |

An input counts once, and not at all if differences straddle a kink there. The inputs of a structure
go through `vmap` as one batch. Only the first is also used for the shape rules, for a VJP under a
JVP in the first check, and for `vmap` over some of the arguments.

A deep run compares 1,500 random programs across the modes. For each of six choices of passes it
compiles 50 more for `numpy`, 25 for `native` and 10 for `xla`, and runs each on 20 sets of three
inputs where the quick suite has one.

## Faults made on purpose

`make faults` breaks twenty rules in a copy of the source, one at a time: five signs, five
transposes, five dropped terms and five missing conjugates. It fails unless the quick suite catches
each, or if the text of a rule in `scripts/break_rules.py` is no longer in the source.
"""


def has_slope(node):
    has_rule = node.op.vjp or node.op.jvp or node.op is cut
    return has_rule and any(x.dtype.kind in "fc" for x in node.outputs)


def differentiates_qr(node):
    """JAX 0.8 does so only for the thin factors of a tall matrix."""
    a = np.ones(node.inputs[0].shape, np.float32)
    try:
        jax.eval_shape(jax.jacfwd(partial(jax.lax.linalg.qr, full_matrices=node.params["full"])), a)
    except NotImplementedError:
        return False
    return True


def is_expressible(node, used):
    if node.op.name == "qr" and not differentiates_qr(node):
        return False
    if node.op.name in ("eigh", "svd") and node.inputs[0].dtype.kind == "c":
        return not any(x.dtype.kind == "c" for x in used)  # JAX moves the vectors' phases otherwise
    inside = [x for _, graph in node.subgraphs() for x in walk(graph) if has_slope(x)]
    if any(x.op.name == "loop" and x.params["limit"] is None for x in [node, *inside]):
        return False  # JAX has no reverse mode for a loop of unknown length
    return all(x.op.name not in WHY and (x.op.marker or translation_of(x)) for x in [node, *inside])


def survey(case):
    """The places of the results that JAX can differentiate, their ops, and all the row's ops."""
    trace = GuardedTrace(case.xs)
    with trace.alone(), trace:
        results = case.on(AUTOTAPE, *map(trace.argument, case.xs))
        graph = trace.graph(list(map(trace.value_of, results)))
    moving, nodes = set(trace.arguments), []
    for node in graph.nodes:
        if has_slope(node) and not moving.isdisjoint(node.inputs):
            moving.update(node.outputs)
            nodes.append(node)
    places, checked = [], set()
    for i, output in enumerate(graph.outputs):
        needed, path, is_open = {output}, [], True
        for node in reversed(nodes):
            if used := needed.intersection(node.outputs):
                needed.update(node.inputs)
                path += [node, *node.nested()]
                is_open = is_open and is_expressible(node, used)
        if is_open and output in moving:
            places.append(i)
            checked.update(node.op.name for node in path)
    return places, checked, {node.op.name for node in walk(graph)}


def drawn(name, seed):
    return Case(ROWS[name], Draw(random.Random(f"{name} {seed}").randint, seed, "float64"))


@cache
def best_draw(name):
    """The seed, of a few, for which JAX checks the most ops; and its survey."""
    with warnings.catch_warnings(action="ignore"):
        cases = {seed: drawn(name, seed) for seed in SEEDS}
        surveys = [(seed, *survey(x)) for seed, x in cases.items() if x.is_differentiable]
    return max(surveys, key=lambda x: len(x[2]), default=(0, [], set(), set()))


def reference_of(op, checked, traced):
    if not (op.vjp or op.jvp):
        return "NumPy's or SciPy's value", "It has no derivative"
    if op.name in checked:
        return "JAX", "In both modes, and at second order"
    if op.name in WHY:
        return "Differences", WHY[op.name]
    if op.transfers or op.effect or op.marker:
        return "Differences or JAX, on the plain function", "It only moves, marks or checks values"
    if op.name in traced:
        return "Differences", "JAX lacks the function, or one that the row needs with it"
    return "The second derivative of another op", "Only rules and compiled calls issue it"


def page():
    with device_row():  # so that the devices' ops are declared
        draws = list(map(best_draw, ROWS))
    checked, traced = (set().union(*[draw[i] for draw in draws]) for i in (2, 3))
    groups, ops = defaultdict(list), {op.name: op for op in OPS.values()}
    for name, op in sorted(ops.items()):
        groups[reference_of(op, checked, traced)].append(f"`{name}`")
    fill = partial(textwrap.fill, width=100)
    lines = [
        "# What each op is checked against\n",
        fill(
            f"One table of {len(ROWS)} sample rows drives the tests of all {len(ops)} ops. `make "
            "test` holds each row's value to NumPy or SciPy, and its derivatives in both modes and "
            "at second order to the same row written for JAX, or else to fourth-order differences. "
            "`make test-slow` also gives every result that JAX can differentiate to JAX, through "
            "the bridge behind [`to_jax`](graphs.md#functions-for-jax), which holds none of our "
            "rules. The tails of the elementary and special functions are held to mpmath as well. "
            "`python -m tests.ops.references` writes this page."
        ),
        "\n| Reference | Why | Count | Ops |\n|---|---|---|---|",
    ]
    for (reference, why), names in sorted(groups.items(), key=lambda item: -len(item[1])):
        lines.append(f"| {reference} | {why} | {len(names)} | {', '.join(names)} |")
    return "\n".join(lines) + "\n" + DEEP_RUN


if __name__ == "__main__":
    PAGE.write_text(page())
