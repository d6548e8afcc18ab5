"""From a graph to a callable."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType

from autotape._backends.numpy_backend import Report
from autotape._backends.numpy_backend import Runner as Runner
from autotape._compiler.graph import Graph
from autotape._core import ArgumentError, require
from autotape._core.types import Home

# Backend -> our module, and the dependency that the extra of the same name installs.
_BACKENDS = {
    "numpy": ("numpy_backend", None),
    "native": ("native", "llvmlite"),
    "xla": ("xla", "jax"),
}


def resolve(backend: str) -> str:
    if backend == "auto":
        return "native" if importlib.util.find_spec("llvmlite") else "numpy"
    if backend not in _BACKENDS:
        raise ArgumentError(f"backend must be 'auto' or one of {list(_BACKENDS)}, not {backend!r}")
    return backend


def module_of(backend: str) -> ModuleType:
    module, dependency = _BACKENDS[backend]
    if dependency:
        require(dependency, extra=backend)
    return importlib.import_module(f"{__name__}.{module}")


def accelerator_named(name: str) -> Home:
    return module_of("xla").named(name)


def compiler(backend: str) -> Callable[[Graph], Runner]:
    """A backend's `compile_graph`, whose results return arrays that nothing else refers to."""
    return module_of(backend).compile_graph


def timed(backend: str, graph: Graph, run: Runner, report: Report) -> Runner:
    """`run`, the compiled `graph`, reporting each kernel if the backend can tell them apart."""
    module = module_of(backend)
    return module.timed(graph, run, report) if hasattr(module, "timed") else run
