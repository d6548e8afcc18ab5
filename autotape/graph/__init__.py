"""The graphs behind `at.function`: look at them, rewrite them, save them and export them."""

from autotape._compiler.display import draw, to_dot
from autotape._compiler.graph import Graph
from autotape._compiler.pipeline import PassError, register_pass
from autotape._compiler.pipeline import defaults as passes
from autotape.graph._functions import loops, named, rewrite, to_stablehlo, trace
from autotape.graph._jax.tracing import to_jax
from autotape.graph._saved.container import GraphFileError
from autotape.graph._saved.functions import load, save

__all__ = [
    "Graph",
    "GraphFileError",
    "PassError",
    "draw",
    "load",
    "loops",
    "named",
    "passes",
    "register_pass",
    "rewrite",
    "save",
    "to_dot",
    "to_jax",
    "to_stablehlo",
    "trace",
]
