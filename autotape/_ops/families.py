"""Constructors that derive most of an `Op` from the little that its author has to say.

A rule here names what it needs. Its first parameter is the incoming tangent or cotangent; the rest
are picked by name from the op's inputs and `out`, and only those are saved for the backward pass.
The op's static parameters follow them.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from inspect import CO_VARKEYWORDS
from typing import Any

import numpy as np

from autotape._core.dispatch import FUNCTIONS
from autotape._core.errors import NoRuleError
from autotape._core.op import OPS, Op, Params, Saves
from autotape._core.shapes import Array, Spec, broadcast_shapes, dtype_of, shape_of

Rule = Callable[..., Any]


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


class _Rules:
    """A rule for each input, called with the values that its parameters name."""

    def __init__(self, name: str, rules: dict[str, Rule | None]) -> None:
        available = {"out": "out"} | {x: f"inputs[{i}]" for i, x in enumerate(rules)}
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

    def total(
        self, tangents: Sequence[Any], out: Any, inputs: Sequence[Any], params: Params
    ) -> Any:
        total = None
        for i, tangent in enumerate(tangents):
            if tangent is not None:
                term = self.each(tangent, 1 << i, out, inputs, params)[i]
                total = term if total is None else total if term is None else total + term
        return total


def _refusal(name: str, argument: str) -> Rule:
    def refuse(g: Array, **params: Any) -> None:
        raise NoRuleError(
            f"{name} has no derivative with respect to its argument `{argument}`. "
            f"Pass a constant, or at.stop_gradient({argument})."
        )

    return refuse


def with_rank(x: Array, ndim: int) -> Array:
    """A batched `x` with unit axes after the batch axis, so that each example has `ndim` axes."""
    missing = ndim + 1 - x.ndim
    return OPS["reshape"](x, shape=(x.shape[0], *[1] * missing, *x.shape[1:])) if missing else x


def align(mapped: Sequence[bool], operands: Sequence[Array]) -> list[Array]:
    """Reshape the batched operands so that broadcasting keeps the batch axis first."""
    ndim = max(len(shape_of(x)) - is_mapped for x, is_mapped in zip(operands, mapped))
    return [with_rank(x, ndim) if is_mapped else x for x, is_mapped in zip(operands, mapped)]


def batch_all(mapped: Sequence[bool], operands: Sequence[Array]) -> list[Array]:
    """The operands, with a batch axis broadcast onto those that have none."""
    size = operands[list(mapped).index(True)].shape[0]
    return [
        x if is_mapped else OPS["broadcast_to"](x, shape=(size, *shape_of(x)))
        for x, is_mapped in zip(operands, mapped)
    ]


def over_leading_axes(name: str) -> Rule:
    """The batching rule of an op that broadcasts over all but its last few axes."""

    def batch(mapped: Sequence[bool], *operands: Array, **params: Any) -> Any:
        return OPS[name](*align(mapped, operands), **params)

    return batch


@cache
def _result_dtype(kernel: Rule, *dtypes: Any, **params: Any) -> np.dtype[Any]:
    with np.errstate(all="ignore"):
        return dtype_of(kernel(*[np.ones(1, dtype) for dtype in dtypes], **params))


def _infer_elementwise(kernel: Rule, *specs: Spec, **params: Any) -> Spec:
    dtype = _result_dtype(kernel, *[spec.dtype for spec in specs], **params)
    return Spec(broadcast_shapes(*[spec.shape for spec in specs]), dtype)


def elementwise(function: Any, kernel: Rule | None = None, /, **partials: Rule | None) -> Op:
    """An op that broadcasts its inputs and works on each element alone.

    `function` is the ufunc that the op implements, or a name for `kernel`. Each keyword names an
    input, in order, and gives `g` times the partial derivative; that one rule serves both modes.
    `None` makes differentiating that input an error. With no keyword, it is piecewise constant.
    """
    ufunc = None if isinstance(function, str) else function
    name, kernel = getattr(function, "__name__", function), kernel or function
    op = Op(name, kernel, partial(_infer_elementwise, kernel), over_leading_axes(name), ufunc=ufunc)
    op.layout = "elementwise"
    if ufunc:
        FUNCTIONS[ufunc] = op
    if partials:
        rules = _Rules(name, partials)
        op.vjp, op.jvp, op.saves = rules.each, rules.total, rules.saves
    return op


def linear(
    name: str, kernel: Rule, *, transpose: Rule, infer: Rule, batch: Rule, **more: Any
) -> Op:
    """An op that is linear in its one input.

    `transpose(g, x, **params)` may use only the shape and dtype of `x`; `batch(x, **params)` has
    the batch axis first.
    """

    def vjp(g: Array, wanted: int, out: Any, inputs: Sequence[Any], params: Params) -> Any:
        return (transpose(g, inputs[0], **params),)

    def jvp(tangents: Sequence[Any], out: Any, inputs: Sequence[Any], params: Params) -> Any:
        return OPS[name](tangents[0], **params)

    return Op(name, kernel, infer, _unary(batch), vjp, jvp, save_nothing, **more)


def _unary(batch: Rule) -> Rule:
    return lambda mapped, x, **params: batch(x, **params)


@cache
def save_nothing(wanted: int) -> Saves:
    return 0, False


def bilinear(
    name: str, kernel: Rule, *, infer: Rule, batch: Rule, x: Rule, y: Rule, apply: Any = None
) -> Op:
    """An op that is linear in each of its inputs `x` and `y`, given the transpose for each.

    Tangents go through `apply`, if the op is not to be called directly.
    """
    transposes = _Rules(name, {"x": x, "y": y})
    op = Op(name, kernel, infer, batch, transposes.each, saves=transposes.saves)
    apply = apply or op
    tangents: dict[str, Any] = {
        "x": lambda t, y, **params: apply(t, y, **params),
        "y": lambda t, x, **params: apply(x, t, **params),
    }
    op.jvp = _Rules(name, tangents).total
    return op


def general(
    name: str,
    kernel: Rule,
    *,
    infer: Rule,
    jvp: Rule | None = None,
    vjp: Rule | None = None,
    batch: Rule | None = None,
) -> Op:
    """Any other op, with one result or a tuple of them. All its inputs and results are saved.

    `jvp(tangents, out, *inputs, **params)` has `None` for a zero tangent.
    `vjp(g, wanted, out, *inputs, **params)` has a boolean in `wanted` for each input, returns a
    cotangent for each, and with several results has `None` in `g` for those not used. Either rule
    is enough. By default the op is batched by broadcasting over its leading axes.
    """
    op = Op(name, kernel, infer, batch or over_leading_axes(name))
    if jvp:
        op.jvp = lambda tangents, out, inputs, params: jvp(tangents, out, *inputs, **params)
    if vjp:
        op.vjp = lambda g, wanted, out, inputs, params: vjp(
            g, [bool(wanted >> i & 1) for i in range(len(inputs))], out, *inputs, **params
        )
    return op
