"""Which passes run and in what order, and the check that a user's pass left the graph whole."""

from collections.abc import Mapping
from functools import partial
from typing import TypeAlias

from autotape._compiler import passes
from autotape._compiler.graph import Graph, Node, Value, walk
from autotape._compiler.passes import Pass, everywhere, named
from autotape._core import ArgumentError, AutotapeError
from autotape._core.op import outputs_of

Pipeline: TypeAlias = tuple[Pass, ...]
Switches: TypeAlias = Mapping[str, bool | None] | None

_BUILT_IN = {
    graph_pass.__name__: graph_pass
    for graph_pass in (passes.fold_constants, passes.simplify, passes.merge_common, passes.prune)
}
DEFAULT: Pipeline = tuple(_BUILT_IN.values())

_registered: dict[str, tuple[Pass, bool]] = {}


class PassError(AutotapeError, RuntimeError):
    """A graph pass failed, or returned a graph that is broken."""


def register_pass(name: str, function: Pass, *, default: bool = False) -> None:
    """Add a pass, a function from a graph to a graph, for `at.function(f, passes={name: True})`.

    With `default`, it is on for the functions that are made from now on. It runs after the built-in
    passes but before `prune`, on each called graph and then on the main one. Its result is
    verified, and a `PassError` names it if it broke the graph. A second pass of a name replaces the
    first.
    """
    if not isinstance(name, str) or not callable(function):
        raise ArgumentError("register_pass takes a name and a function from a graph to a graph")
    if name in _BUILT_IN:
        raise ArgumentError(f"{name!r} is a built-in pass; turn it off, and choose another name")
    _registered[name] = partial(_run_verified, name, function), bool(default)


def _all_passes() -> dict[str, tuple[Pass, bool]]:
    *early, last = [(name, (graph_pass, True)) for name, graph_pass in _BUILT_IN.items()]
    return dict([*early, *_registered.items(), last])


def defaults() -> dict[str, bool]:
    """The name of each pass, in the order in which they run, and whether it is on by default."""
    return {name: default for name, (_, default) in _all_passes().items()}


def select(switches: Switches) -> Pipeline:
    known, switches = _all_passes(), {} if switches is None else switches
    if not isinstance(switches, Mapping) or not all(
        name in known and (state is None or type(state) is bool) for name, state in switches.items()
    ):
        raise ArgumentError(
            f"`passes` must map some of {list(known)} to True, False or None (the default), "
            f"but is {switches!r}"
        )
    return tuple(
        graph_pass
        for name, (graph_pass, default) in known.items()
        if (default if switches.get(name) is None else switches[name])
    )


def run_passes(graph: Graph, pipeline: Pipeline) -> Graph:
    for graph_pass in (passes.remove_markers, *pipeline):
        graph = everywhere(graph_pass, graph)
    return graph


def optimise(graph: Graph, pipeline: Pipeline = DEFAULT) -> Graph:
    """The graph that a backend gets, to which names mean nothing."""
    graph = run_passes(graph, pipeline)
    return everywhere(passes.remove_names, graph) if _names(graph) else graph


def _run_verified(name: str, function: Pass, graph: Graph) -> Graph:
    try:
        result = function(_copy(graph))
    except Exception as error:
        raise PassError(f"the pass {name!r} raised {error!r}") from error
    try:
        verify(graph, result)
    except Exception as error:
        raise PassError(f"the pass {name!r} broke the graph: {error}") from None
    return passes.remove_markers(result)


def _copy(graph: Graph) -> Graph:
    """A pass may edit its argument's lists and nodes, which the traced graph shares."""
    nodes = [
        Node(node.op, node.inputs, dict(node.with_subgraphs(_copy).params), node.outputs)
        for node in graph.nodes
    ]
    return Graph(list(graph.inputs), nodes, list(graph.outputs))


def verify(before: Graph, after: object) -> None:
    """Raise `ValueError` unless `after` is well formed and can stand in for `before`."""
    if type(after) is not Graph:
        raise ValueError(f"it returned {type(after).__name__}, not a graph")
    if list(after.inputs) != list(before.inputs):
        raise ValueError("it changed the inputs")
    if [x.spec for x in after.outputs] != [x.spec for x in before.outputs]:
        raise ValueError("it changed the number, shapes or dtypes of results and variable updates")
    _check_nodes(after)
    if lost := _names(before) - _names(after):
        raise ValueError(f"it removed the node named {min(lost)!r}")
    if _effects(before) != _effects(after):
        raise ValueError("it removed, added or reordered guards or other ops with an effect")


def _check_nodes(graph: Graph) -> None:
    known: set[Value] = set(graph.inputs)
    for i, node in enumerate(graph.nodes):
        where = f"node {i} ({node.op.name})"
        if any(x.data is None and x not in known for x in node.inputs):
            raise ValueError(f"{where} reads a value that nothing before it computes")
        if not known.isdisjoint(node.outputs):
            raise ValueError(f"{where} computes a value that already exists")
        for _, called in node.subgraphs():
            _check_nodes(called)
        try:
            specs = outputs_of(node.op.infer(*[x.spec for x in node.inputs], **node.params))
        except Exception as error:
            raise ValueError(f"{where} cannot take its operands: {error}") from None
        if list(specs) != [x.spec for x in node.outputs]:
            raise ValueError(f"{where} does not give the shapes and dtypes that it claims")
        known.update(node.outputs)
    if any(x.data is None and x not in known for x in graph.outputs):
        raise ValueError("nothing computes one of the outputs")


def _names(graph: Graph) -> set[str]:
    return {node.params["name"] for node in walk(graph) if node.op is named}


def _effects(graph: Graph) -> list[str]:
    return [node.op.name for node in walk(graph) if node.op.effect]
