"""Imports while a transform runs: inside an adopted function, or of an adopted module."""

import dis
import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from autotape._core.context import is_transforming, no_scopes
from autotape.numpy._counterparts import LIBRARIES
from autotape.numpy._switches import switched


def _attribute(module: str, name: str) -> object:
    """Tools ask things of every module as they go through `sys.modules`, which must not grow."""
    is_special = name.startswith("__") and name not in ("__all__", "__version__")
    if is_special or (module not in sys.modules and not is_transforming()):
        raise AttributeError(name)
    return switched(getattr(importlib.import_module(module), name))


def _alias(name: str) -> str:
    """A name under which `import` finds a module of switches. No source can spell it."""
    for part in (name.partition(".")[0], name):
        alias = sys.modules.setdefault(f"autotape:{part}", ModuleType(part))
        vars(alias)["__getattr__"] = functools.partial(_attribute, part)
    return f"autotape:{name}"


def _exists(name: str) -> bool:
    """Whether it is a library's module. To ask `importlib` would import its parents."""
    top, *rest = name.split(".")
    if top not in LIBRARIES or name in sys.modules:
        return top in LIBRARIES
    folders = getattr(importlib.util.find_spec(top), "submodule_search_locations", None) or ()
    paths = [Path(folder, *rest) for folder in folders]
    return any(path.is_dir() or path.with_suffix(".py").exists() for path in paths)


def _imported(code: CodeType) -> set[str]:
    """The names of library modules that `code` imports, and uses for nothing else."""
    names = set(filter(_exists, code.co_names))
    steps = list(dis.get_instructions(code)) if names else []
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        is_absolute_import = step.opname == "IMPORT_NAME" and steps[i - 2].argval == 0
        if step.opcode in dis.hasname and not is_absolute_import:
            names.discard(step.argval)
    return names


def with_switched_imports(code: CodeType) -> CodeType:
    """`code`, in which `import numpy` and the like give switches; itself if it has none."""
    constants = [with_switched_imports(x) if type(x) is CodeType else x for x in code.co_consts]
    imported = _imported(code)
    if not imported and all(a is b for a, b in zip(constants, code.co_consts)):
        return code
    names = [_alias(name) if name in imported else name for name in code.co_names]
    return code.replace(co_names=tuple(names), co_consts=tuple(constants))


class _Loader(Loader):
    def __init__(self, loader: Any, loaded: Callable[[ModuleType], None]) -> None:
        self._loader, self._loaded = loader, loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        with no_scopes():  # what a module computes as it loads outlives every transform
            self._loader.exec_module(module)
        self._loaded(module)


class Finder(MetaPathFinder):
    """Lets the other finders find a module that is `wanted`, and reports when it has loaded."""

    def __init__(self, wanted: Callable[[str], bool], loaded: Callable[[ModuleType], None]) -> None:
        self._wanted, self._wrap = wanted, functools.partial(_Loader, loaded=loaded)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for finder in list(sys.meta_path) if self._wanted(name) else ():
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = self._wrap(spec.loader)
                return spec
        return None
