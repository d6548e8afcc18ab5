"""`custom_gradient`: a backward rule of the user's."""

import functools
import inspect
from typing import Any

import numpy as np

from autotape._autodiff.capture import Substitution
from autotape._autodiff.closures import rebound
from autotape._autodiff.custom.call import CustomCall, handle, is_array
from autotape._autodiff.recording import Recording
from autotape._autodiff.rules import custom_backward
from autotape._autodiff.totals import dense
from autotape._core import ArgumentError, Tensor, Variable, nests
from autotape._core.context import Interpreter, current
from autotape._core.following import is_followed, links_of
from autotape._core.foreign import is_foreign
from autotape._core.tensor import node_if_any
from autotape._core.types import Array, Arrays, Flags, Func, Nest
from autotape._ops.elementwise import conj
from autotape._ops.linear import zeros


def _is_seen(x: Array) -> bool:
    return isinstance(x, Tensor) and (is_foreign(x) or is_followed(node_if_any(x)))


def _is_on_a_private_tape(y: object) -> bool:
    """Whether the function recorded `y` itself, so that its rule may ask for the gradient of it."""
    tapes = [link.recorder for link in links_of(node_if_any(y))]
    return any(type(t) is Recording and not t.spent and t not in current().entered for t in tapes)


def _takes_variables(gradient: Func) -> bool:
    parameters = inspect.signature(gradient).parameters.values()
    return any(p.name == "variables" or p.kind is p.VAR_KEYWORD for p in parameters)


class _GradientCall(CustomCall):
    op = custom_backward
    variable_cure = ", or have the gradient function take `variables`"

    def value_in(self, result: Any) -> Nest:
        if not nests.is_pair(result) or not callable(result[1]):
            raise ArgumentError(
                f"{self.name} has a custom gradient, so it must return (value, gradient function)"
            )
        return result[0]

    def prepare(self, result: Any) -> None:
        # What a trace or a `vmap` computed is gone by the time that their ops are differentiated.
        is_eager = not any(isinstance(scope, Interpreter) for scope in current().active)
        gradient = self.surroundings.frozen(result[1])
        self.first_gradient = gradient if is_eager else None

    def _gradient_function(
        self, past: Substitution, wanted: Flags, outs: Any, inputs: Arrays
    ) -> Func:
        """A higher derivative needs what the function closes over, computed in plain sight."""
        if self.first_gradient is not None and not any(map(_is_seen, inputs)):
            return self.first_gradient
        arguments = self.handles(inputs)
        (value, gradient), _ = self.rerun(past, arguments, outs, wanted)
        # Where the rule uses the function's result, the derivative of that is the rule again.
        pairs = zip(nests.flatten(value)[0], outs)
        results = {id(y): out for y, out in pairs if not _is_on_a_private_tape(y)}
        for x in self.in_structure.flatten_up_to(arguments):
            results.pop(id(x), None)
        return rebound(gradient, lambda x: handle(results[id(x)]) if id(x) in results else x)

    def __call__(self, gs: Any, wanted: Flags, outs: Any, inputs: Arrays) -> list[Array]:
        upstream = [handle(zeros(y) if g is None else conj(dense(g))) for g, y in zip(gs, outs)]
        variables = {i: x for i, x in self.variables().items() if x.trainable}
        with self.as_at_the_call(inputs) as past:
            gradient = self._gradient_function(past, wanted, outs, inputs)
            if variables and not _takes_variables(gradient):
                variables = {}
            self.refuse_captured(wanted, variables.values())
            with past.passing_assignments():
                found = self._call(gradient, upstream, variables)
            checked = [
                self.checked(found.get(i), x, "gradient") if want else None
                for i, (x, want) in enumerate(zip(inputs, wanted))
            ]
        return [None if g is None else conj(g) for g in checked]

    def _call(
        self, gradient: Func, upstream: list[Tensor], variables: dict[int, Variable]
    ) -> dict[int, Any]:
        """What the user's function gives, by position among the inputs."""
        if not variables:
            return dict(enumerate(self._by_input(gradient(*upstream))))
        both = gradient(*upstream, variables=list(variables.values()))
        is_listed = nests.is_pair(both) and isinstance(both[1], tuple | list)
        if not is_listed or len(both[1]) != len(variables):
            raise ArgumentError(
                f"the gradient function of {self.name} must return (gradients of the arguments, "
                f"a list of {len(variables)} gradients for `variables`)"
            )
        return dict(enumerate(self._by_input(both[0]))) | dict(zip(variables, both[1]))

    def _by_input(self, given: object) -> list[Any]:
        """From a gradient for each array among the arguments, each leaf, or each argument."""
        if not self.places:
            return []
        listed = list(given) if isinstance(given, tuple | list) else [given]
        if all(g is None or is_array(g) or np.isscalar(g) for g in listed):
            if len(listed) == len(self.places):
                return listed
            if len(listed) == len(self.static):
                return [listed[i] for i in self.places]
        parts = self.in_structure.children()
        if len(parts) == 1 and (len(listed) != 1 or parts[0].type is type(given)):
            listed = [given]  # the only argument's gradient, not wrapped in a tuple
        if len(listed) != len(parts):
            raise ArgumentError(
                f"the gradient function of {self.name} must return a gradient, or None, for each "
                f"of its {len(parts)} arguments"
            )
        leaves: list[Any] = []
        for part, g in zip(parts, listed):
            leaves += (
                [None] * part.num_leaves if g is None else nests.flatten_like(part, g, "a gradient")
            )
        return [leaves[i] for i in self.places]


def custom_gradient(f: Func | None = None) -> Func:
    """Give `f` its own gradient: `f(*args)` returns `(value, gradient)`.

    `gradient` takes the upstream gradient of each result and returns one gradient for each
    positional argument. If `f` reads trainable variables, it also takes the keyword `variables` and
    returns `(argument gradients, variable gradients)`. The rule serves forward mode and higher
    orders too; for those, `f` may be run again.

    >>> @at.custom_gradient
    ... def halve_gradient(x):
    ...     return x, lambda g: g / 2
    >>> at.grad(halve_gradient)(3.0)
    np.float64(0.5)
    """
    if f is None:
        return custom_gradient
    return functools.wraps(f)(lambda *args, **kwargs: _GradientCall(f, kwargs).run(args))
