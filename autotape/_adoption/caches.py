"""`functools.lru_cache` under a transform: it keeps what no tensor went into, and nothing else."""

import gc
from collections.abc import Callable
from types import ModuleType
from typing import Any

from autotape._core import Tensor
from autotape._core.context import Interceptor, no_scopes
from autotape._core.types import Nest, is_a
from autotape.numpy._switches import Switch


class _ReadATensor(BaseException):
    """No `except Exception` of the function's may stop it."""


class _Alarm(Interceptor):
    def read(self, tensor: Tensor) -> Tensor:
        raise _ReadATensor


def holds(x: Any, is_sought: Callable[[object], bool], depth: int = 5) -> bool:
    if not depth or not is_a(x, dict | list | tuple):
        return is_sought(x)
    return any(holds(item, is_sought, depth - 1) for item in (x.values() if is_a(x, dict) else x))


def entries(cache: object) -> list[object]:
    """Its keys and results, among other things; a cache has no other way to show them."""
    return gc.get_referents(cache)


def _is_tensor(x: object) -> bool:
    return type(x) is Tensor


class _Careful:
    def __init__(self, cache: Any) -> None:
        self.cache = cache

    def __call__(self, /, *args: object, **kwargs: object) -> Nest:
        states = [getattr(x, "__dict__", None) for x in args if not is_a(x, type | ModuleType)]
        if not holds((args, kwargs, states), _is_tensor):
            try:
                with no_scopes(), _Alarm():
                    result = self.cache(*args, **kwargs)
            except _ReadATensor:
                pass
            else:
                if not holds(result, _is_tensor):
                    return result
                self.cache.cache_clear()
        return self.cache.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cache, name)


def cache_switch(cache: object) -> Switch:
    careful = _Careful(cache)
    return Switch(cache, lambda: careful)
