"""`functools.lru_cache` under a transform: it keeps what no tensor went into, and nothing else."""

import gc
from collections.abc import Callable
from typing import Any

from autotape._core import Tensor
from autotape._core.context import Interceptor, no_scopes
from autotape._core.types import Nest
from autotape.numpy._switches import Switch


class _ReadATensor(BaseException):
    """No `except Exception` of the function's may stop it."""


class _Alarm(Interceptor):
    def read(self, tensor: Tensor) -> Tensor:
        raise _ReadATensor


def holds(x: object, is_sought: Callable[[object], bool]) -> bool:
    if isinstance(x, dict | list | tuple) and not isinstance(x, Tensor):
        return any(holds(item, is_sought) for item in (x.values() if isinstance(x, dict) else x))
    return is_sought(x)


def entries(cache: object) -> list[object]:
    """Its keys and results, among other things; a cache has no other way to show them."""
    return gc.get_referents(cache)


def _is_tensor(x: object) -> bool:
    return type(x) is Tensor


class _Careful:
    def __init__(self, cache: Any) -> None:
        self.cache = cache

    def __call__(self, /, *args: object, **kwargs: object) -> Nest:
        if not holds((args, kwargs), _is_tensor):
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
