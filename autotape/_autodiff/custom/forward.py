"""`custom_jvp`: a forward rule of the user's."""

import functools
import inspect
from collections.abc import Sequence
from types import MethodType
from typing import Any

from autotape._autodiff.custom.call import CustomCall, handle
from autotape._autodiff.rules import custom_forward
from autotape._core import ArgumentError, StateError, nests
from autotape._core.types import Array, Arrays, Func, Nest, Tangents
from autotape._ops.linear import zeros
from autotape.numpy._conversion import array


class _JvpCall(CustomCall):
    op = custom_forward

    def __init__(self, fun: Func, jvp: Func, fixed: dict[int, Any]) -> None:
        self.origin = fun  # the same for all the calls of one function

        @functools.wraps(fun)
        def with_fixed(*free: object) -> Nest:
            args = list(free)
            for position in sorted(fixed):
                args.insert(position, fixed[position])
            return fun(*args)

        super().__init__(with_fixed, {})
        self.jvp, self.fixed = jvp, list(fixed.values())

    def prepare(self, result: object) -> None:
        self.jvp = self.surroundings.frozen(self.jvp)
        self.fixed = [self.surroundings.frozen(x) for x in self.fixed]
        for x in [*self.fixed, *self.static]:
            self.surroundings.note_argument(x)

    def __call__(self, tangents: Tangents, outs: Any, inputs: Arrays) -> list[Array]:
        self.refuse_captured([tangent is not None for tangent in tangents])
        own = inputs[: len(self.places)]
        filled = [handle(zeros(x) if t is None else t) for x, t in zip(own, tangents)]
        arguments = self.handles(inputs), self.arguments(filled, [0.0] * len(self.static))
        with self.as_at_the_call(inputs):
            both = self.jvp(*self.fixed, *arguments)
            if not nests.is_pair(both):
                raise ArgumentError(f"the JVP rule of {self.name} must return (value, tangent)")
            given = nests.flatten_like(self.out_structure, both[1], "the rule's tangent")
            return [self.checked(t, y, "tangent") for t, y in zip(given, outs)]


def _sum_of_rules(f: Func, jvps: Sequence[Func | None], primals: Any, tangents: Any) -> Any:
    value = f(*primals)
    if len(jvps) != len(primals):
        raise ArgumentError(f"defjvps got {len(jvps)} rules for {len(primals)} arguments")
    terms = [jvp(t, value, *primals) for jvp, t in zip(jvps, tangents) if jvp]
    return value, sum(terms[1:], terms[0]) if terms else zeros(array(value))


class custom_jvp:
    """Give `fun` its own forward derivative, with `defjvp` or `defjvps`.

    The rule must be linear in the tangents, and serves reverse mode and higher orders too. The
    arguments in `nondiff_argnums` get no tangent, and come first in the rule's call.

    >>> @at.custom_jvp
    ... def softplus(x):
    ...     return np.log1p(np.exp(x))
    >>> softplus.defjvps(lambda t, out, x: t / (1 + np.exp(-x)))
    >>> at.grad(softplus)(0.0)
    np.float64(0.5)
    """

    def __init__(self, fun: Func, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun)
        self._fun, self._fixed = fun, sorted(nondiff_argnums)
        self._jvp: Func | None = None

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def defjvp(self, jvp: Func) -> Func:
        """Set the rule: `jvp(primals, tangents)` returns `(value, tangent)`."""
        self._jvp = jvp
        return jvp

    def defjvps(self, *jvps: Func | None) -> None:
        """Set a rule `jvp(tangent, value, *primals)`, or `None` for zero, for each argument."""
        if self._fixed:
            raise ArgumentError("defjvps does not go with nondiff_argnums; use defjvp")
        self._jvp = functools.partial(_sum_of_rules, self, jvps)

    def __call__(self, *args: object, **kwargs: object) -> Nest:
        if self._jvp is None:
            raise StateError("this custom_jvp function has no rule yet: give it one with defjvp")
        if kwargs or getattr(self._fun, "__defaults__", None):
            bound = inspect.signature(self._fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise ArgumentError("a custom_jvp function cannot have keyword-only arguments")
            args = bound.args
        fixed = {i % len(args): args[i] for i in self._fixed}
        free = [x for i, x in enumerate(args) if i not in fixed]
        return _JvpCall(self._fun, self._jvp, fixed).run(free)
