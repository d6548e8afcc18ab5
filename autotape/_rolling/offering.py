"""The rewrite by which each loop of a function first offers itself for rolling."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

from autotape._rolling.syntax import (
    Definition,
    Liveness,
    Loop,
    as_loops,
    has,
    liveness_of,
    read_in,
    stored_in,
    within,
)

_REFLECTION = frozenset({"locals", "vars", "eval", "exec"})
_ITERATORS = frozenset({"enumerate", "zip", "reversed", "product", "ndindex"})
_BOUND_TO_THEIR_FUNCTION = ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom


class _Template:
    """Code for one loop. In it, `attempt` is a variable that no source can name."""

    def __init__(self, key: str, place: ast.AST) -> None:
        self.key, self.place = key, place

    def statement(self, text: str) -> Any:
        (new,) = ast.parse(text).body
        for x in ast.walk(new):
            ast.copy_location(x, self.place)
            for field in ("id", "arg"):
                if getattr(x, field, None) == "_attempt_":
                    setattr(x, field, self.key)
        return new

    def call(self, text: str, *args: ast.expr) -> Any:
        call = self.statement(f"{text}()").value
        call.args = list(args)
        return call

    def begin(self, names: Any) -> str:
        """The lambda makes cells of the variables, through which they can be read and set."""
        return f"{self.key!r}.begin(lambda: [{', '.join(sorted(names))}])"

    def over(self, items: ast.expr) -> Any:
        """They are none, if the loop rolls."""
        return self.call("_attempt_.over", self._deferred(items))

    def _deferred(self, items: Any) -> Any:
        function = getattr(items, "func", None)
        if getattr(function, "id", getattr(function, "attr", None)) not in _ITERATORS:
            return items
        call = self.call("_attempt_.call", items.func, *map(self._deferred, items.args))
        call.keywords = items.keywords
        return call


class Offering(ast.NodeTransformer):
    def __init__(
        self, originals: Mapping[ast.AST, Any], make: Callable[[Loop, Liveness], object]
    ) -> None:
        """It changes a copy of the tree. `make` gives a site for a loop of the original."""
        self.originals, self.make = originals, make
        self.sites: dict[str, object] = {}  # by the constant that holds their place
        self.function: Definition | None = None

    def _template(self, loop: Any, liveness: Liveness) -> _Template:
        self.sites[key := f"autotape loop {len(self.sites)}"] = self.make(loop, liveness)
        return _Template(key, loop.iter if isinstance(loop, ast.For) else loop.test)

    def _inside(self, node: ast.AST, function: Definition | None) -> ast.AST:
        outer, self.function = self.function, function
        self.generic_visit(node)
        self.function = outer
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        reflects = any(isinstance(x, ast.Name) and x.id in _REFLECTION for x in within(node.body))
        return self._inside(node, None if reflects else self.originals[node])

    def visit_ClassDef(self, node: ast.AST) -> ast.AST:
        return self._inside(node, None)

    visit_AsyncFunctionDef = visit_ClassDef

    def visit_For(self, node: Any) -> Any:
        original = self.originals[node]
        self.generic_visit(node)
        if self.function is None:
            return node
        code = self._template(original, liveness_of(self.function))
        if isinstance(node, ast.For):
            node.iter = code.over(node.iter)
        else:
            test, node.test = node.test, code.statement("_attempt_.goes_on() and 0").value
            node.test.values[1] = test
        if node.orelse:
            orelse, node.orelse = node.orelse, [code.statement("if not _attempt_.broke(): pass")]
            node.orelse[0].body = orelse
        if has(original, ast.Return):
            returning = code.statement("if _attempt_.returned(): return _attempt_.value()")
            node.orelse.insert(0, returning)
        names = read_in(original) | stored_in([original])
        return [code.statement(f"_attempt_ = {code.begin(names)}"), node]

    visit_While = visit_For

    def _comprehension(self, node: Any, method: str, *args: ast.expr) -> Any:
        """`site.begin(...).method(lambda attempt: [... for x in attempt.over(items)], *args)`."""
        original = self.originals[node]
        names = read_in(original)
        if self.function is None or "super" in names or has(original, _BOUND_TO_THEIR_FUNCTION):
            return None
        (loop, _), liveness = as_loops(original, False)
        code = self._template(loop, liveness)
        node.generators[0].iter = code.over(node.generators[0].iter)
        rest = code.statement("lambda _attempt_: 0").value
        rest.body = node
        return code.call(f"{code.begin(names)}.{method}", rest, *args)

    def visit_ListComp(self, node: Any) -> Any:
        return self._comprehension(self.generic_visit(node), "listed") or node

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        is_sum = getattr(node.func, "id", None) == "sum" and not node.keywords
        if is_sum and [type(x) for x in node.args] == [ast.GeneratorExp]:
            return self._comprehension(node.args[0], "summed", node.func) or node
        return node
