"""Modules that stand in for NumPy's and SciPy's, name for name."""

import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from importlib.abc import Loader, PathEntryFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from autotape.numpy._counterparts import counterpart, stands_in_for


def import_files(package: str) -> None:
    """Each file of the package registers its functions as it is imported."""
    for file in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
        importlib.import_module(file.name)


def mirror(library: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Make the module whose globals are `namespace` mirror `library`; returns its `__getattr__`."""
    home, public = namespace["__name__"], getattr(library, "__all__", None) or dir(library)
    namespace["__all__"] = sorted(name for name in public if not name.startswith("_"))
    namespace["__dir__"] = lambda: namespace["__all__"]
    for name in namespace.keys() & namespace["__all__"] & vars(library).keys():
        if not isinstance(namespace[name], ModuleType):
            stands_in_for(getattr(library, name))(namespace[name])
    if hasattr(library, "__path__") and library is not np:
        mirror_submodules(namespace)

    def find(name: str) -> Any:
        if name.startswith("_") and name != "__version__":
            raise AttributeError(f"module {home!r} has no attribute {name!r}")
        found = counterpart(getattr(library, name))
        is_part = getattr(found, "__name__", None) == f"{library.__name__}.{name}"
        if isinstance(found, ModuleType) and is_part and library is not np:
            found = importlib.import_module(f"{home}.{name}")
        namespace[name] = found
        return found

    return find


class _Submodules(PathEntryFinder, Loader):
    """Finds a mirror for each public submodule of a library's that has no file of ours."""

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        is_public = not name.rpartition(".")[2].startswith("_")
        exists = is_public and importlib.util.find_spec(name.removeprefix("autotape."))
        return ModuleSpec(name, self) if exists else None

    def exec_module(self, module: ModuleType) -> None:
        library = importlib.import_module(module.__name__.removeprefix("autotape."))
        vars(module)["__getattr__"] = mirror(library, vars(module))


def mirror_submodules(namespace: dict[str, Any]) -> None:
    """`import` asks the finder of each entry in a package's path, and this file is no folder."""
    sys.path_importer_cache.setdefault(__file__, _Submodules())
    namespace["__path__"] = [*namespace.get("__path__", ()), __file__]
