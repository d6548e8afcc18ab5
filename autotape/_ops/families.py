"""Constructors that derive most of an `Op` from the little that its author has to say.

A rule here names what it needs. Its first parameter is the incoming tangent or cotangent; the rest
are picked by name from the op's inputs and `out`, and only those are saved for the backward pass.
`x_like` is the input `x` for its shape and dtype alone. The op's static parameters follow them.

Each constructor also takes any field of `Op`, such as a trait, in place of what it would derive.
"""

import dataclasses
from collections.abc import Callable
from functools import cache, partial
from inspect import CO_VARKEYWORDS
from typing import Any

import numpy as np

from autotape._core import NoRuleError, Op, Spec
from autotape._core.hooks import FUNCTIONS
from autotape._core.op import Takes, declare
from autotape._core.shapes import broadcast_shapes, dtype_of
from autotape._core.types import Array, Arrays, DType, Kernel, Params, Result, Rule, Saves, Tangents
from autotape._ops.linear import over_leading_axes
from autotape._ops.parameters import takes

_FIELDS = frozenset(field.name for field in dataclasses.fields(Op))

# Hazards: a slope may be infinite where the value is finite, at a pole, or by an overflow.
STEEP, POLE, OVERFLOW = 1, 2, 4
MIXED_OVERFLOW = 8  # one that has gone through an op which mixes elements
TAME = 16  # told to the rule of a graph: no infinite slope lies inside it or after it
steep, pole, overflow = (lambda *inputs, bit=bit: bit for bit in (STEEP, POLE, OVERFLOW))


def zero(g: Array) -> None:
    """The rule for an input on which the op is piecewise constant."""


@cache
def _dispatcher(signatures: tuple[tuple[str, ...], ...]) -> Callable[..., Rule]:
    """From rules that take these arguments to one VJP, spelled out: a loop costs more than they."""
    rules = [f"rule{i}" for i in range(len(signatures))]
    terms = [
        f"{rule}(g, {', '.join(arguments)}) if wanted & {1 << i} else None"
        for i, (rule, arguments) in enumerate(zip(rules, signatures))
    ]
    vjp = f"lambda g, wanted, out, inputs, params: ({', '.join(terms)},)"
    return eval(f"lambda {', '.join(rules)}: {vjp}")


class Rules:
    """A rule for each input, called with the values that its parameters name."""

    def __init__(self, name: str, rules: dict[str, Rule | None]) -> None:
        available = {"out": "out"} | {x: f"inputs[{i}]" for i, x in enumerate(rules)}
        available |= {f"{x}_like": available[x] for x in rules}
        functions = [rule or _refusal(name, argument) for argument, rule in rules.items()]
        self.inputs, self.needs, signatures = list(rules), [], []
        for code in (function.__code__ for function in functions):
            names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
            self.needs.append(needs := [x for x in names if x in available])
            takes_params = len(needs) < len(names) or bool(code.co_flags & CO_VARKEYWORDS)
            signatures.append((*map(available.__getitem__, needs), *["**params"] * takes_params))
        self.each = _dispatcher(tuple(signatures))(*functions)
        self.saves = cache(self._saves)

    def _saves(self, wanted: int) -> Saves:
        needed = {x for i, names in enumerate(self.needs) if wanted >> i & 1 for x in names}
        return sum(1 << i for i, x in enumerate(self.inputs) if x in needed), "out" in needed

    def total(self, tangents: Tangents, out: Result, inputs: Arrays, params: Params) -> Array:
        total = None
        for i, tangent in enumerate(tangents):
            if tangent is not None:
                term = self.each(tangent, 1 << i, out, inputs, params)[i]
                total = term if total is None else total if term is None else total + term
        return total


def _refusal(name: str, argument: str) -> Rule:
    def refuse(g: Array, **params: object) -> None:
        raise NoRuleError(
            f"{name} has no derivative with respect to its argument `{argument}`. "
            f"Pass a constant, or at.stop_gradient({argument})."
        )

    return refuse


@cache
def _result_dtype(kernel: Rule, *dtypes: object, **params: object) -> DType:
    with np.errstate(all="ignore"):
        return dtype_of(kernel(*[np.ones(1, dtype) for dtype in dtypes], **params))


def _infer_elementwise(kernel: Rule, *specs: Spec, **params: object) -> Spec:
    dtype = _result_dtype(kernel, *[spec.dtype for spec in specs], **params)
    return Spec(broadcast_shapes(*[spec.shape for spec in specs]), dtype)


def elementwise(
    function: Any, kernel: Kernel | None = None, operands: Takes | None = None, /, **given: Any
) -> Op:
    """An op that broadcasts its inputs and works on each element alone.

    `function` is the ufunc that the op implements, or a name for `kernel`. Each keyword names an
    input, in order, and gives `g` times the partial derivative; that one rule serves both modes.
    `None` makes differentiating that input an error. With no input named, it is piecewise constant.
    `operands` is what it takes, if that is more than those inputs.
    """
    ufunc = None if isinstance(function, str) else function
    name, kernel = getattr(function, "__name__", function), kernel or function
    fields = {field: given.pop(field) for field in _FIELDS & given.keys()}
    derived: dict[str, Any] = {"infer": partial(_infer_elementwise, kernel), "jumps": not given}
    if given:
        rules = Rules(name, given)
        derived.update(vjp=rules.each, jvp=rules.total, saves=rules.saves)
    operands = operands or takes(*[0] * (ufunc.nin if ufunc else len(given) or 1))
    derived.update(batch=over_leading_axes, elementwise=True, ufunc=ufunc, allocates=bool(ufunc))
    op = declare(name, kernel, operands, **derived | fields)
    if ufunc:
        FUNCTIONS[ufunc] = op
    return op


def bilinear(
    name: str,
    kernel: Kernel,
    takes: Takes,
    *,
    x: Rule,
    y: Rule,
    apply: Rule | None = None,
    **fields: object,
) -> Op:
    """An op that is linear in each of its inputs `x` and `y`, given the transpose for each.

    Tangents go through `apply`, if the op is not to be called directly.
    """
    transposes = Rules(name, {"x": x, "y": y})
    tangents: dict[str, Rule | None] = {
        "x": lambda t, y, **params: (apply or op)(t, y, **params),
        "y": lambda t, x, **params: (apply or op)(x, t, **params),
    }
    fields.update(vjp=transposes.each, jvp=Rules(name, tangents).total, saves=transposes.saves)
    op: Op = declare(name, kernel, takes, bilinear=True, **fields)
    return op


def general(
    name: str,
    kernel: Kernel,
    takes: Takes | None,
    *,
    jvp: Rule | None = None,
    vjp: Rule | None = None,
    batch: Rule = over_leading_axes,
    **fields: object,
) -> Op:
    """Any other op, with one result or a tuple of them. All its inputs and results are saved.

    `jvp(tangents, out, *inputs, **params)` has `None` for a zero tangent.
    `vjp(g, wanted, out, *inputs, **params)` has a boolean in `wanted` for each input, returns a
    cotangent for each, and with several results has `None` in `g` for those not used. Either rule
    is enough. By default the op is batched by broadcasting over its leading axes.
    """
    if jvp:
        fields["jvp"] = lambda tangents, out, inputs, params: jvp(tangents, out, *inputs, **params)
    if vjp:
        fields["vjp"] = lambda g, wanted, out, inputs, params: vjp(
            g, [bool(wanted >> i & 1) for i in range(len(inputs))], out, *inputs, **params
        )
    return declare(name, kernel, takes, batch=batch, **fields)
