"""Calls. The user's functions are interpreted, and a library's only if it is known to be pure."""

import ast
import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotape._autodiff.wrappers import Transformed, Wrapper
from autotape._compiler.tracing import weakened
from autotape._core import Op, Tensor
from autotape._core.library import is_library_class, is_library_file
from autotape._core.shapes import dtype_of, read_only
from autotape._core.types import Func, is_a
from autotape._ops import primitives as ops
from autotape._rolling.expressions import Expressions, check_plain, holds_symbol
from autotape._rolling.lists import extend
from autotape._rolling.numbers import is_integer, negation
from autotape._rolling.ragged import ON_SLICES, Ragged, mapped
from autotape._rolling.regions import REGION, own
from autotape._rolling.sequences import DEFERRED, Deferred
from autotape._rolling.sources import source_of
from autotape._rolling.syntax import Definition
from autotape._rolling.values import Unrollable, is_number
from autotape.numpy._counterparts import counterpart, home_of
from autotape.numpy._math import number
from autotape.numpy._switches import is_instance, original_of, switched
from autotape.numpy._twins import Twin

# These look at their arguments and do nothing else.
_LOOKING = len, abs, callable, hasattr, slice, issubclass
_PURE_MODULES = (
    "math", "cmath", "autotape.nn", "autotape.numpy", "autotape.scipy", "autotape._compiler.control",
    "scipy.special", "scipy.linalg", "scipy.interpolate", "scipy.stats", "numpy.linalg",
    "autotape._autodiff.transforms", "autotape._autodiff.batching",
)  # fmt: skip
_WITH_PURE_METHODS = "scipy.stats", "autotape.scipy._stats", "autotape.random"
_ROUNDING = {
    int: np.trunc,
    math.trunc: np.trunc,
    math.floor: np.floor,
    math.ceil: np.ceil,
    round: np.rint,
}
_READING_METHODS = frozenset("get keys values items index count copy startswith endswith".split())


class Closure:
    """A function of the user's that is interpreted, whoever calls it."""

    def __init__(self, run: Func, node: Definition, defaults: Mapping[str, Any]) -> None:
        self.run, self.__name__, given = run, getattr(node, "name", "<lambda>"), node.args
        kinds = inspect.Parameter
        groups = [
            (given.posonlyargs, kinds.POSITIONAL_ONLY),
            (given.args, kinds.POSITIONAL_OR_KEYWORD),
            ([given.vararg], kinds.VAR_POSITIONAL),
            (given.kwonlyargs, kinds.KEYWORD_ONLY),
            ([given.kwarg], kinds.VAR_KEYWORD),
        ]
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(x.arg, kind, default=defaults.get(x.arg, kinds.empty))
                for names, kind in groups
                for x in filter(None, names)
            ]
        )

    def __call__(self, /, *args: object, **options: object) -> Any:
        bound = self.__signature__.bind(*args, **options)
        bound.apply_defaults()
        return self.run(bound.arguments)


def _defaults(node: Definition, last: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    names = [x.arg for x in node.args.posonlyargs + node.args.args]
    return dict(zip(names[::-1], last[::-1])) | dict(named)


def _original(function: Any) -> Any:
    """NumPy's own, for ours and for a switch."""
    return function.__wrapped__ if type(function := original_of(function)) is Twin else function


def _is_pure(function: Any) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if is_a(function, np.ufunc | Op) or is_a(owner, np.ufunc) or isinstance(owner, Tensor):
        return True
    if is_a(owner, np.ndarray | np.generic):
        return hasattr(Tensor, name)
    if owner is not None and not is_a(owner, ModuleType):
        return name == "dot" or (name not in ("rvs", "seed") and home_of(owner).startswith(_WITH_PURE_METHODS))
    if is_a(function, type):
        return issubclass(function, (np.number, np.bool, np.finfo, np.iinfo, np.dtype))
    if (home := home_of(function)).startswith("autotape.random"):
        return name not in ("seed", "reseed")
    is_known = home.startswith(_PURE_MODULES) or counterpart(function) is not function
    return is_known and not home.startswith("scipy.io") and not _draws(function)


def _draws(function: Any) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return not {"rng", "random_state", "seed", "file"}.isdisjoint(names)


class Calls(Expressions):
    def enter(
        self,
        node: Definition,
        outer: Mapping[str, CellType],
        scope: Any,
        file: str | None,
        arguments: Any,
    ) -> Any:
        """Interpret a function's body."""
        raise NotImplementedError

    def closure(self, node: Definition) -> Closure:
        given = node.args
        named = {x.arg: self.value(y) for x, y in zip(given.kwonlyargs, given.kw_defaults) if y}
        run = partial(self.enter, node, {**self.outer, **self.cells}, self.scope, None)
        return Closure(run, node, _defaults(node, self.values(given.defaults), named))

    on_Lambda = closure

    def interpreted(self, f: Any) -> Any:
        """`f`, unless it is the user's code. Then it is something that interprets that."""
        if type(f) is MethodType and (inner := self.interpreted(f.__func__)) is not f.__func__:
            return partial(inner, f.__self__)
        if type(f) is partial:
            return lambda *args, **options: self.call(f.func, f.args + args, f.keywords | options)
        if isinstance(f, Wrapper):
            inner = partial(self._call_with, f.__wrapped__)
            if isinstance(f, Transformed):
                return f._recipe[0](inner, *f._recipe[1])
            return inner if hasattr(f, "backend") else f  # a compiled function is traced anyway
        if type(f) is FunctionType and not is_library_file(f.__code__.co_filename):
            if (source := source_of(f)) is None:
                raise Unrollable(f"it calls {f.__name__}, whose source is missing or has changed")
            outer = dict(zip(f.__code__.co_freevars, f.__closure__ or ()))
            run = partial(
                self.enter, node := source.definition, outer, f.__globals__, f.__code__.co_filename
            )
            return Closure(run, node, _defaults(node, f.__defaults__ or (), f.__kwdefaults__ or {}))
        if callable(f) and not is_library_class(type(f)) and not is_a(f, type):
            return partial(self._call_with, type(f).__call__, f)
        return f

    def _call_with(self, function: Any, /, *args: Any, **options: Any) -> Any:
        return self.call(function, args, options)

    def on_Call(self, node: ast.Call) -> Any:
        target = node.func
        if isinstance(target, ast.Attribute) and target.attr == "append":
            owner = self.base(target.value)
            if type(owner) is list:
                return extend(owner, [self.value(*node.args)])
            function = self.attribute(owner, target.attr)
        else:
            function = self.value(target)
        if function is sum and len(node.args) == 1 and not node.keywords:
            if isinstance(node.args[0], ast.GeneratorExp | ast.ListComp):
                return self.comprehension(node.args[0], sums=True)
        args, options = self.values(node.args), {}
        for x in node.keywords:
            options.update({x.arg: self.value(x.value)} if x.arg else self.value(x.value))
        return self.call(function, args, options)

    def comprehension(self, node: Any, sums: bool = False) -> Any:
        raise NotImplementedError

    def call(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        function = _original(function)
        if type(function) is Closure or (own_ := self.interpreted(function)) is not function:
            return (function if type(function) is Closure else own_)(*args, **options)
        if any(function is x for x in DEFERRED):
            is_plain = function is range and not holds_symbol(args)
            return range(*args) if is_plain else Deferred(function, tuple(args), dict(options))
        if Ragged in map(type, args):
            if is_a(function, np.ufunc) and not function.signature and not options:
                return mapped(function, *args)
            if function not in ON_SLICES:
                raise Unrollable(f"{_name(function)} is applied to a slice whose bounds vary")
            return ON_SLICES[function](*args, **options)
        if not options and (builtin := self._builtin(function, args)) is not None:
            return builtin()
        owner = getattr(function, "__self__", None)
        if type(function) is BuiltinMethodType and type(owner) in (list, dict, tuple, str):
            region = REGION.get()
            if function.__name__ in _READING_METHODS or (region and region.owns(owner)):
                result = function(*map(self._listed, args), **options)
                return own(result) if function.__name__ == "copy" else result
        if is_a(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
            if "__new__" not in vars(function) or "_fields" in vars(function):
                return function(*args, **options)
        if not _is_pure(function):
            raise Unrollable(f"it calls {_name(function)}, which may have an effect")
        return self._library(function, args, options)

    def _listed(self, x: Any) -> Any:
        return self.items(x) if hasattr(x, "__next__") or type(x) is Deferred else x

    def _library(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        """As in adopted code. It cannot write to an ndarray, nor run the user's code unseen."""

        def passed(x: Any) -> Any:
            if type(x) in (list, tuple) and not all(map(is_number, x)):
                return x if all(type(y) is Tensor for y in x) else type(x)(map(passed, x))
            if callable(x) and not is_a(original_of(x), type):
                return x if _is_pure(_original(x)) else partial(self._call_with, x)
            check_plain(x)
            return read_only(x) if type(x) is np.ndarray else self._listed(x)

        owner = getattr(function, "__self__", None)
        if type(owner) is np.ndarray:
            function = getattr(
                counterpart(np.array)(owner) if holds_symbol(args) else read_only(owner),
                function.__name__,
            )
        if isinstance(owner, Tensor) and function.__name__ == "_item" and not args:
            return weakened(ops.reshape(owner, shape=()))
        result = switched(function)(
            *map(passed, args), **{k: passed(x) for k, x in options.items()}
        )
        is_math = getattr(function, "__module__", None) in ("math", "cmath")
        if is_math and type(result) is Tensor and all(map(is_number, args)):
            return weakened(result)
        return own(result) if type(result) is list else result

    def _builtin(self, f: Any, args: Sequence[Any]) -> Callable[[], Any] | None:
        """How to call it, if it is one of Python's functions that needs no library."""
        x, numbers, name = args[0] if args else None, self.numbers, getattr(f, "__name__", "")
        is_symbol = len(args) == 1 and isinstance(x, Tensor)
        if f is isinstance or f is is_instance or f is type:
            example = dtype_of(x).type(0).item() if type(x) is Tensor and is_number(x) else x
            return lambda: (
                switched(type)(example)
                if f is type and len(args) == 1
                else is_instance(example, args[1])
            )
        if f is getattr and len(args) == 2:
            return lambda: self.attribute(*args)
        if f is min or f is max:
            return lambda: reduce(
                partial(numbers.extreme, f), self.items(x) if len(args) == 1 else args
            )
        if f is sum:
            return lambda: reduce(
                partial(self.binary, operator.add), self.items(x), *args[1:] or [0]
            )
        if f is any or f is all:
            return lambda: self.truth(
                reduce(
                    operator.or_ if f is any else operator.and_,
                    map(self.truth, self.items(x)),
                    f is all,
                )
            )
        if f is tuple or f is list or f is dict:
            return lambda: own(f(*[y if type(y) is dict else self.items(y) for y in args]))
        if f is pow and len(args) == 2:
            return lambda: self.binary(operator.pow, *args)
        if f is divmod:
            return lambda: tuple(self.binary(g, *args) for g in (operator.floordiv, operator.mod))
        if f is bool:
            return lambda: self.truth(x)
        if is_symbol and (rounding := next((g for h, g in _ROUNDING.items() if h is f), None)):
            return lambda: numbers.integer(x, rounding)
        if is_symbol and (f is float or f is complex):
            return lambda: weakened(number(x, f))
        if is_symbol and f is abs and is_number(x):
            return lambda: (
                numbers.extreme(max, x, numbers.apply(operator.sub, 0, x))
                if is_integer(x)
                else weakened(abs(x))
            )
        if is_symbol and getattr(f, "__module__", "") == "math" and name.startswith("is"):
            return lambda: negation(negation(getattr(np, name)(x)))
        if f is complex and holds_symbol(args):
            return lambda: weakened(switched(complex)(*args))
        is_conversion = f is float or f is complex or f is int or f is round
        if any(f is g for g in _LOOKING) or (is_conversion and not holds_symbol(args)):
            check_plain(*args)
            return lambda: f(*args)
        return None


def _name(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))
