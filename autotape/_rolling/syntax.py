"""What the syntax tree of a function says: its names, its jumps, and which variables are live."""

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.Lambda
Loop: TypeAlias = ast.For | ast.While
Names: TypeAlias = frozenset[str]

TOTAL = "<total>"  # what a comprehension gives; no variable can have this name
_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def within(nodes: Iterable[ast.AST], stops: tuple[type, ...] = _SCOPES) -> Iterator[ast.AST]:
    """The nodes and all that they hold, but not what is inside other functions."""
    for node in nodes:
        yield node
        if not isinstance(node, stops):
            yield from within(ast.iter_child_nodes(node), stops)


def stored_in(nodes: Iterable[ast.AST]) -> Names:
    found = set()
    for node in within(nodes, (*_SCOPES, ast.comprehension)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.add(node.name)
    return frozenset(found)


def parameters_of(node: Definition) -> Names:
    return frozenset(x.arg for x in ast.iter_child_nodes(node.args) if isinstance(x, ast.arg))


def read_in(node: ast.AST) -> Names:
    if isinstance(node, ast.Name):
        return frozenset(() if isinstance(node.ctx, ast.Store) else [node.id])
    found = frozenset[str]().union(*map(read_in, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign):
        return found | stored_in([node.target])
    if isinstance(node, COMPREHENSIONS):
        return found - stored_in(x.target for x in node.generators) | read_in(
            node.generators[0].iter
        )
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        return found - parameters_of(node) | read_in(node.args)
    return found


@lru_cache(maxsize=4096)
def written_in(node: ast.AST) -> Names:
    """The variables whose arrays it seems to change in place. A guess, to spare some tracing."""
    updated = {x.target for x in within([node]) if isinstance(x, ast.AugAssign)}
    found, bound = set[str](), set[str]()
    for x in within([node]):
        if isinstance(x, ast.Subscript | ast.Name) and isinstance(x.ctx, ast.Store):
            base: ast.expr = x
            while isinstance(base, ast.Subscript):
                base = base.value
            if isinstance(base, ast.Name):
                (bound if base is x and x not in updated else found).add(base.id)
    return frozenset(found - bound)


@lru_cache(maxsize=4096)
def has(node: ast.AST, kinds: type | tuple[type, ...]) -> bool:
    """Whether there is such a node inside it."""
    return any(isinstance(x, kinds) for x in within(ast.iter_child_nodes(node)))


def leaves(block: Sequence[ast.stmt], kinds: tuple[type, ...]) -> bool:
    """Whether the block returns, or has such a statement for the loop around it."""
    for node in within(block, (*_SCOPES, ast.For, ast.While)):
        is_loop = isinstance(node, ast.For | ast.While)
        if isinstance(node, (ast.Return, *kinds)):
            return True
        if is_loop and (has(node, ast.Return) or leaves(node.orelse, kinds)):  # type: ignore[attr-defined]
            return True
    return False


def _kept_for_later(nodes: Sequence[ast.AST], used: Collection[ast.AST]) -> Names:
    """What closures, generators and handlers of exceptions may read at any time."""
    later: list[ast.AST] = [
        x for x in nodes if isinstance(x, (*_SCOPES, ast.GeneratorExp)) and x not in used
    ]
    later += [y for x in nodes if isinstance(x, ast.Try) for y in (*x.handlers, *x.finalbody)]
    return frozenset[str]().union(*map(read_in, later))


def _consumes(call: ast.Call) -> bool:
    name = call.func.id if isinstance(call.func, ast.Name) else ""
    is_generator = all(isinstance(x, ast.GeneratorExp) for x in call.args[:1])
    return is_generator and len(call.args) == 1 and name in "sum min max any all list tuple".split()


class Liveness:
    """The variables that may be read before they are next assigned, at places in one function."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        declarations = [x for x in within(body) if isinstance(x, ast.Global | ast.Nonlocal)]
        self.declared = frozenset(name for x in declarations for name in x.names)
        nodes = list(within(body))
        # The generators that are used up where they stand.
        self.consumed = {x.args[0] for x in nodes if isinstance(x, ast.Call) and _consumes(x)}
        self._always = _kept_for_later(nodes, self.consumed)
        self.after: dict[ast.stmt, Names] = {}  # for a loop, also if its `else` runs
        self.entering: dict[ast.stmt, Names] = {}  # the body of a loop
        self._block(body, frozenset(), frozenset(), frozenset())

    def _block(self, body: Sequence[ast.stmt], live: Names, broken: Names, head: Names) -> Names:
        for node in reversed(body):
            self.after[node] = live = live | self._always
            live = self._statement(node, live, broken, head)
        return live | self._always

    def _statement(self, node: ast.stmt, live: Names, broken: Names, head: Names) -> Names:
        match node:
            case ast.Break():
                return broken
            case ast.Continue():
                return head
            case ast.Return() | ast.Raise():
                return read_in(node)
            case ast.If(test, body, orelse):
                sides = [self._block(side, live, broken, head) for side in (body, orelse)]
                return read_in(test).union(*sides)
            case ast.For() | ast.While():
                return self._loop(node, live, self._block(node.orelse, live, broken, head))
            case ast.Assign() | ast.AnnAssign(value=ast.expr()) if not has(node, ast.NamedExpr):
                return live - stored_in([node]) | read_in(node)
        # Any part of another compound statement may be skipped, or follow any other.
        always, self._always = self._always, self._always | live
        live |= read_in(node)
        for inner in () if isinstance(node, _SCOPES) else (node, *ast.iter_child_nodes(node)):
            if inner is node or isinstance(inner, ast.ExceptHandler | ast.match_case):
                for field in ("body", "orelse", "finalbody"):
                    live |= self._block(getattr(inner, field, []), live, broken, head)
        self._always = always
        return live

    def _loop(self, node: Loop, live: Names, ended: Names) -> Names:
        is_for = isinstance(node, ast.For)
        first: ast.expr = node.target if isinstance(node, ast.For) else node.test
        head = ended | read_in(first)
        while True:
            entering = self._block(node.body, head, live, head)
            entering = (entering - stored_in([first]) if is_for else entering) | read_in(first)
            if entering <= head:
                break
            head |= entering
        self.after[node], self.entering[node] = live | ended, entering
        return head | read_in(node.iter) if isinstance(node, ast.For) else head


def body_of(node: Definition) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node)]
    return node.body


@lru_cache(maxsize=1024)
def liveness_of(node: Definition) -> Liveness:
    return Liveness(body_of(node))


@lru_cache(maxsize=1024)
def as_loops(node: Any, sums: bool) -> tuple[list[ast.stmt], Liveness]:
    """A comprehension as the statements that it stands for."""
    total, stored = ast.Name(TOTAL, ast.Load()), ast.Name(TOTAL, ast.Store())
    inner: Any
    if sums:
        inner = ast.Assign([stored], ast.BinOp(total, ast.Add(), node.elt))
    elif isinstance(node, ast.DictComp):
        inner = ast.Assign([ast.Subscript(total, node.key, ast.Store())], node.value)
    else:
        inner = ast.Expr(ast.Call(ast.Attribute(total, "append", ast.Load()), [node.elt], []))
    for part in reversed(node.generators):
        for test in reversed(part.ifs):
            inner = ast.If(test, [ast.copy_location(inner, node)], [])
        inner = ast.For(part.target, part.iter, [ast.copy_location(inner, node)], [])
    body = [ast.copy_location(x, node) for x in (inner, ast.Return(total))]
    return body, Liveness(body)
