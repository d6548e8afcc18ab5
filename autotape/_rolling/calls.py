"""Calls. The user's functions are interpreted, and a library's only if it is known to be pure."""

import ast
import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from autotape._autodiff.wrappers import Transformed, Wrapper
from autotape._compiler.tracing import weakened
from autotape._core import Tensor
from autotape._core.library import is_library_class, is_library_file
from autotape._core.shapes import read_only
from autotape._core.types import Func, is_a
from autotape._ops import primitives as ops
from autotape._rolling.builtin_calls import BUILTINS
from autotape._rolling.expressions import Expressions, check_plain, holds_symbol
from autotape._rolling.lists import extend
from autotape._rolling.numbers import is_integer
from autotape._rolling.purity import is_pure, library_function
from autotape._rolling.ragged import Ragged, mapped
from autotape._rolling.ragged_functions import counted, on_slices
from autotape._rolling.regions import REGION, own
from autotape._rolling.sequences import DEFERRED, Deferred
from autotape._rolling.sources import source_of
from autotape._rolling.syntax import Definition
from autotape._rolling.values import Unrollable, is_number
from autotape.numpy._counterparts import counterpart
from autotape.numpy._switches import original_of, switched

_READING_METHODS = frozenset("get keys values items index count copy startswith endswith".split())


class Closure:
    """A function of the user's that is interpreted, whoever calls it."""

    def __init__(self, run: Func, node: Definition, defaults: Mapping[str, Any]) -> None:
        self.run, self.__name__, given = run, getattr(node, "name", "<lambda>"), node.args
        kinds = inspect.Parameter
        groups: list[tuple[Any, Any]] = [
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
            return partial(self._call_with, f.func, *f.args, **f.keywords)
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
        is_sum = function is sum and len(node.args) == 1 and not node.keywords
        if is_sum and isinstance(node.args[0], ast.GeneratorExp | ast.ListComp):
            return self.comprehension(node.args[0], sums=True)
        args, options = self.values(node.args), dict[str, Any]()
        for x in node.keywords:
            options.update({x.arg: self.value(x.value)} if x.arg else self.value(x.value))
        return self.call(function, args, options)

    def comprehension(self, node: Any, sums: bool = False) -> Any:
        raise NotImplementedError

    def call(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        function = library_function(function)
        if getattr(function, "__func__", None) is Calls._call_with:
            return function(*args, **options)
        if (users := self.interpreted(function)) is not function or type(function) is Closure:
            return users(*args, **options)
        if any(function is x for x in DEFERRED):
            is_plain = function is range and not holds_symbol(args)
            return range(*args) if is_plain else Deferred(function, tuple(args), dict(options))
        is_range = function is np.arange and all(map(is_integer, args)) and not options
        if is_range and holds_symbol(args):
            return counted(self.numbers, *args)
        if Ragged in map(type, args):
            is_elementwise = is_a(function, np.ufunc) and not function.signature
            if is_elementwise and not options and len(args) == function.nin and is_pure(function):
                return mapped(function, *args)
            if not (ours := on_slices(function)):
                raise Unrollable(f"{_name(function)} is applied to a slice whose bounds vary")
            return ours(*args, **options)
        if id(function) in BUILTINS:
            return BUILTINS[id(function)](self, function, *args, **options)
        if _is_harmless_method(function):
            result = function(*map(self._listed, args), **options)
            return own(result) if function.__name__ == "copy" else result
        if _is_record(function):
            return function(*args, **options)
        if not is_pure(function):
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
                return x if is_pure(library_function(x)) else partial(self._call_with, x)
            check_plain(x)
            return read_only(x) if type(x) is np.ndarray else self._listed(x)

        owner = getattr(function, "__self__", None)
        is_scatter = is_a(owner, np.ufunc) and function.__name__ == "at"
        overwrites = any(name.startswith("overwrite") and x for name, x in options.items())
        if overwrites or (is_scatter and type(args[0]) is np.ndarray):
            raise Unrollable(f"{_name(function)} may write to an ndarray")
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


def _is_harmless_method(f: Any) -> bool:
    """Whether it only reads one of Python's containers, or changes one that the body has made."""
    if type(f) is not BuiltinMethodType or type(f.__self__) not in (list, dict, tuple, str):
        return False
    region = REGION.get()
    return f.__name__ in _READING_METHODS or bool(region and region.owns(f.__self__))


def _is_record(f: Any) -> bool:
    """Whether it is a named tuple with no constructor of the user's."""
    is_named = is_a(f, type) and issubclass(f, tuple) and hasattr(f, "_fields")
    return is_named and all(
        "_fields" in vars(x) or "__new__" not in vars(x) for x in f.__mro__[:-2]
    )


def _name(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))
