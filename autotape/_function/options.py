"""How a function is to be compiled."""

from typing import NamedTuple

from autotape._compiler.pipeline import Pipeline


class Options(NamedTuple):
    backend: str
    passes: Pipeline
    roll_loops: bool
    loop_memory: int
