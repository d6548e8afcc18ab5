"""Modules that stand in for NumPy's and SciPy's, name for name."""

import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from autotape.numpy._counterparts import counterpart, stands_in_for


def import_files(package: str) -> None:
    """Each file of the package registers its functions as it is imported."""
    for file in pkgutil.iter_modules(sys.modules[package].__path__, f"{package}."):
        importlib.import_module(file.name)


def _public(library: ModuleType) -> list[str]:
    names = getattr(library, "__all__", None) or dir(library)
    return sorted(name for name in names if not name.startswith("_"))


def _finder(namespace: dict[str, Any], original: str) -> Callable[[str], Any]:
    home = namespace["__name__"]

    def find(name: str) -> Any:
        if name.startswith("_") and name not in ("__all__", "__version__"):
            raise AttributeError(f"module {home!r} has no attribute {name!r}")
        library = importlib.import_module(original)
        found = _public(library) if name == "__all__" else counterpart(getattr(library, name))
        if isinstance(found, ModuleType):
            found = sys.modules.get(f"autotape.{found.__name__}", found)
        namespace[name] = found
        return found

    namespace["__dir__"] = lambda: find("__all__")
    return find


def mirror(library: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """Make the module whose globals are `namespace` mirror `library`; returns its `__getattr__`."""
    namespace["__all__"] = _public(library)
    for name in namespace.keys() & namespace["__all__"] & vars(library).keys():
        if not isinstance(namespace[name], ModuleType):
            stands_in_for(getattr(library, name))(namespace[name])
    return _finder(namespace, library.__name__)


def mirror_all(library: ModuleType, namespace: dict[str, Any]) -> Callable[[str], Any]:
    """As `mirror`, and the library's public submodules can be imported from the mirror too."""
    _add_submodules(namespace["__name__"], library.__path__)
    return mirror(library, namespace)


def mirror_unloaded(namespace: dict[str, Any]) -> Callable[[str], Any]:
    """As `mirror_all`, for a package that has no rules, and so need not load until it is used."""
    original = namespace["__name__"].removeprefix("autotape.")
    spec = importlib.util.find_spec(original)
    _add_submodules(namespace["__name__"], (spec and spec.submodule_search_locations) or ())
    return _finder(namespace, original)


def _add_submodules(parent: str, folders: Iterable[str]) -> None:
    """As with `os.path`, an import finds them in `sys.modules`. Each loads on first use."""
    for folder in folders:
        for _, name, is_package in pkgutil.iter_modules([folder]):
            if not name.startswith(("_", "test")):
                module = sys.modules[f"{parent}.{name}"] = ModuleType(f"{parent}.{name}")
                vars(module)["__getattr__"] = _finder(
                    vars(module), module.__name__.removeprefix("autotape.")
                )
                _add_submodules(module.__name__, [str(Path(folder, name))] * is_package)
