"""From loops with several passes to plain loops and stacks, which is all that backends run.

The result is no longer fit to differentiate.

1. `twins` finds the loops and branches whose work a derivative of theirs repeats.
2. `trimming` drops the state and the results that nothing needs.
3. `splitting` makes a loop for each pass. `stages` decides what each saves for the next, and
   `stacks` how. The first of them takes the place of its twin.
4. `hoisting` moves out of each loop what does not change in it.
"""

from autotape._compiler.graph import Graph
from autotape._compiler.unwinding.hoisting import hoisted
from autotape._compiler.unwinding.splitting import Splitter
from autotape._compiler.unwinding.stacks import IN_PYTHON, Stacks
from autotape._compiler.unwinding.trimming import is_control, trimmed
from autotape._compiler.unwinding.twins import find_twins


def unwound(graph: Graph, stacks: Stacks = IN_PYTHON) -> Graph:
    if not any(map(is_control, graph.nodes)):
        return graph
    twins = find_twins(graph)
    graph = Splitter(stacks, twins).graph(trimmed(graph, twins), set(graph.inputs), is_outside=True)
    return trimmed(hoisted(trimmed(graph)))
