"""Custom derivative rules as graphs, which need no source code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autotape._autodiff.rules import custom_backward
from autotape._compiler.graph import Graph, Node, maps
from autotape._compiler.tracing import trace_flat
from autotape._core import NoRuleError, Spec
from autotape._core.types import Array, Arrays, Flags
from autotape._ops.linear import zeros
from autotape._ops.reductions import fit

PAST_ORDER = (
    "a custom rule in this saved function was saved only up to a lower order of derivative. Save "
    "the function again with a higher `order`."
)


class SavedRule(NamedTuple):
    """`graph` maps (derivatives in, results, inputs) to derivatives out.

    Derivatives go between the inexact results and the inputs that are `covered`: from the results
    if `backward`, and else to them. For any other input, the rule gives its `refusal`.
    """

    backward: bool
    covered: tuple[bool, ...]
    refusal: str
    graph: Graph | None

    def __call__(self, given: Arrays, *others: Any) -> list[Array]:
        outs, inputs = others[-2:]
        asked = others[0] if self.backward else [tangent is not None for tangent in given]
        if any(is_asked and not is_covered for is_asked, is_covered in zip(asked, self.covered)):
            raise NoRuleError(self.refusal)
        (sources, takes), (targets, gives) = self.ends(outs, inputs)
        if self.graph is None:
            return [None] * len(targets)
        seeds = [zeros(x) if d is None else d for d, x, flag in zip(given, sources, takes) if flag]
        found = iter(self.graph.replay(*seeds, *outs, *inputs))
        terms = [next(found) if flag else None for flag in gives]
        return [x if flag else None for x, flag in zip(terms, asked)] if self.backward else terms

    def ends(self, outs: Sequence[Any], inputs: Arrays) -> Any:
        """Where derivatives come from and where they go: the values, and which of them count."""
        ends = (outs, [x.dtype.kind in "fc" for x in outs]), (inputs, self.covered)
        return ends if self.backward else ends[::-1]

    def signature(self, outs: Sequence[Spec], inputs: Sequence[Spec]) -> list[list[Spec]]:
        """The inputs and the outputs that `graph` has."""
        seeds, terms = ([x for x, flag in zip(*end) if flag] for end in self.ends(outs, inputs))
        return [[*seeds, *outs, *inputs], terms]

    def fits(self, outs: Sequence[Spec], inputs: Sequence[Spec]) -> bool:
        if len(self.covered) != len(inputs):
            return False
        return (
            maps(self.graph, *self.signature(outs, inputs)) if self.graph else not any(self.covered)
        )


def traced_rule(node: Node, order: int) -> SavedRule:
    specs, count = [x.spec for x in node.inputs], node.params["count"]
    outs, inputs, backward = specs[:count], specs[count:], node.op is custom_backward
    refusal = PAST_ORDER

    def attempt(covered: Flags) -> SavedRule | None:
        nonlocal refusal
        blank = SavedRule(backward, tuple(covered), refusal, None)
        if not any(covered):
            return blank
        try:
            flat = _flat(node.params["rule"], blank, count)
            return blank._replace(graph=trace_flat(flat, blank.signature(outs, inputs)[0]))
        except NoRuleError as error:  # it does not cover what it captured
            refusal = str(error)
            return None

    places = range(len(inputs))
    inexact = [order > 0 and x.dtype.kind in "fc" for x in inputs]
    rule = attempt(inexact) or attempt(
        [inexact[i] and attempt([j == i for j in places]) is not None for i in places]
    )
    return rule or SavedRule(backward, (False,) * len(inputs), refusal, None)


def _flat(rule: Any, blank: SavedRule, count: int) -> Callable[..., list[Array]]:
    def flat(*values: Array) -> list[Array]:
        primals, seeds = values[len(values) - count - len(blank.covered) :], iter(values)
        outs, inputs = primals[:count], primals[count:]
        (_, takes), (targets, gives) = blank.ends(outs, inputs)
        given = [next(seeds) if flag else None for flag in takes]
        terms = rule(given, gives, outs, inputs) if blank.backward else rule(given, outs, inputs)
        return [
            zeros(x) if term is None else fit(term, x)
            for term, x, flag in zip(terms, targets, gives)
            if flag
        ]

    return flat
