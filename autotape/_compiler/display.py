"""Graphs and tapes as text, as DOT and as pictures."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autotape._autodiff.tape import GradientTape
from autotape._compiler.graph import Graph, Node, Value
from autotape._core import ArgumentError, MissingExtraError, require
from autotape._core.hooks import hooks
from autotape._core.tensor import node_of
from autotape._core.types import is_a

_INLINE_LIMIT = 500  # nodes; Graphviz takes minutes to lay out many more, and nobody can read them


def _library(main: Graph) -> dict[Graph, str]:
    """A name for `main` and for each graph that it calls, at any depth."""
    names, pending = {main: "main"}, [main]
    for graph in pending:
        for node in graph.nodes:
            for role, called in node.subgraphs():
                if called not in names:
                    names[called] = f"{role}_{len(names)}"
                    pending.append(called)
    return names


def _type(x: Any) -> str:
    return f"{x.dtype}[{', '.join(map(repr, x.shape))}]"


def _constant(value: Value) -> str:
    return f"<{_type(value)}>" if value.shape else str(value.data)


def _param(x: object, library: dict[Graph, str]) -> str:
    if type(x) is Graph:
        return f"@{library[x]}"
    if type(x) is tuple:
        return f"({', '.join(_param(item, library) for item in x)}{',' * (len(x) == 1)})"
    if type(x) is slice:
        parts = ["" if part is None else repr(part) for part in (x.start, x.stop, x.step)]
        return ":".join(parts).removesuffix(":")
    if x is ...:
        return "..."
    if is_a(x, np.dtype | np.generic):
        return str(x)
    if type(x) is str:
        return repr(x)
    if callable(x) or " object at 0x" in repr(x):
        return f"<{type(x).__name__.strip('_')}>"
    return repr(x)


def _params(node: Node, library: dict[Graph, str]) -> list[str]:
    return [f"{name}={_param(x, library)}" for name, x in node.params.items()]


def _lines(graph: Graph, library: dict[Graph, str]) -> Iterator[str]:
    names: dict[Value, str] = {}

    def defined(values: Iterable[Value]) -> str:
        return ", ".join(f"{names.setdefault(x, f'%{len(names)}')}: {_type(x)}" for x in values)

    def used(values: Iterable[Value]) -> list[str]:
        return [names.get(x, "%?") if x.data is None else _constant(x) for x in values]

    yield f"graph {library[graph]}({defined(graph.inputs)}):"
    for node in graph.nodes:
        arguments = ", ".join(used(node.inputs) + _params(node, library))
        yield f"  {defined(node.outputs)} = {node.op.name}({arguments})"
    yield f"  return {', '.join(used(graph.outputs))}".rstrip()


def _text(main: Graph) -> str:
    library = _library(main)
    return "\n\n".join("\n".join(_lines(graph, library)) for graph in library)


def _label(*lines: str) -> str:
    """A quoted DOT string, in which no character of `lines` is an escape, an entity or markup."""
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
    cut = [line if len(line) <= 60 else f"{line[:57]}..." for line in lines]
    shown = ["".join(c if c.isprintable() else "?" for c in line) for line in cut]
    return 'label="' + "\\n".join(line.translate(escapes) for line in shown) + '"'


def _cluster(graph: Graph, library: dict[Graph, str], prefix: str) -> Iterator[str]:
    sources: dict[Value, str] = {}

    def edges(values: Iterable[Value], target: str) -> Iterator[str]:
        for i, x in enumerate(values):
            if x in sources:
                yield f"{sources[x]} -> {target} [{_label(_type(x))}]"
            else:
                yield f"{target}c{i} [{_label(_constant(x))} shape=plaintext]"
                yield f"{target}c{i} -> {target}"

    yield f"subgraph cluster_{prefix} {{ {_label(library[graph])}"
    for i, x in enumerate(graph.inputs):
        sources[x] = f"{prefix}i{i}"
        yield f"{prefix}i{i} [{_label(f'input {i}')} shape=ellipse]"
    for i, node in enumerate(graph.nodes):
        yield f"{prefix}n{i} [{_label(node.op.name, *_params(node, library))}]"
        yield from edges(node.inputs, f"{prefix}n{i}")
        sources.update(dict.fromkeys(node.outputs, f"{prefix}n{i}"))
    for i, x in enumerate(graph.outputs):
        yield f"{prefix}o{i} [{_label(f'output {i}')} shape=ellipse]"
        yield from edges([x], f"{prefix}o{i}")
    yield "}"


def _tape(tape: GradientTape) -> Iterator[str]:
    made: dict[int, tuple[str, str]] = {}
    variables = {node_of(variable).id: variable for variable in tape.watched_variables()}
    for i, entry in enumerate(tape.entries):
        yield f"n{i} [{_label(entry.op_type)}]"
        for source in entry.input_tensor_id:
            if source is None:
                continue
            if source not in made:
                variable = variables.get(source)
                title = f"tensor {source}" if variable is None else variable.name or "variable"
                made[source] = f"t{source}", "" if variable is None else _type(variable)
                yield f"t{source} [{_label(str(title))} shape=ellipse]"
            yield f"{made[source][0]} -> n{i} [{_label(made[source][1])}]"
        made.update({x.id: (f"n{i}", _type(x)) for x in entry.output_tensor_info})


def to_dot(x: Graph | GradientTape) -> str:
    """A graph with the graphs that it calls, or the ops that a tape holds, as Graphviz DOT."""
    if isinstance(x, GradientTape):
        lines = list(_tape(x))
    elif isinstance(x, Graph):
        library = _library(x)
        lines = [line for i, sub in enumerate(library) for line in _cluster(sub, library, f"g{i}")]
    else:
        raise ArgumentError(f"expected a GradientTape or the result of at.graph.trace, not {x!r}")
    style = ["node [shape=box fontname=Helvetica]", "edge [fontname=Helvetica fontsize=9]"]
    return "\n  ".join(["digraph {", *style, *lines]) + "\n}\n"


def draw(x: Graph | GradientTape) -> Any:
    """`to_dot(x)` as a `graphviz.Source`, which a notebook shows and `.render` writes to a file."""
    return require("graphviz", "viz").Source(to_dot(x))


def _svg(x: Graph | GradientTape) -> str | None:
    """`None` makes a notebook fall back on text."""
    size = sum(len(g.nodes) for g in _library(x)) if isinstance(x, Graph) else len(x.entries)
    try:
        graphviz = require("graphviz", "viz")
    except MissingExtraError:
        return None
    try:
        return draw(x).pipe("svg", encoding="utf-8") if size <= _INLINE_LIMIT else None
    except graphviz.ExecutableNotFound:
        return None


hooks.text, hooks.svg = _text, _svg
