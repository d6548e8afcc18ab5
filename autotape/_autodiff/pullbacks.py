"""One call of a function under a tape of its own: what the reverse-mode transforms share."""

import weakref
from typing import Any

from autotape._autodiff.boundary import differentiable, split_result
from autotape._autodiff.explanations import warn_of_assignments
from autotape._autodiff.hazards import audit
from autotape._autodiff.recording import Recording
from autotape._autodiff.sweep import sweep
from autotape._core import Tensor, Variable, nests
from autotape._core.following import reject_unseen
from autotape._core.hooks import on_device_of
from autotape._core.tensor import node_if_any, node_of
from autotape._core.types import Array, Arrays, Cotangent, Flags, Func, Nest, is_a
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Masked
from autotape._ops.families import TAME

_LIST_NOTE = (
    "The differentiated argument is a list, and stays a list of separate scalars. For a vector, "
    "pass np.array([...])."
)


def _is_list_of_floats(nest: Nest) -> bool:
    return type(nest) is list and all(is_a(x, float) for x in nest)


class Pullback:
    """One recorded call of `fun(nest)`, which can pull cotangents back to `nest`."""

    def __init__(
        self,
        fun: Func,
        nest: Nest,
        name: str,
        has_aux: bool = False,
        persistent: bool = False,
        hazards: int = 0,
    ) -> None:
        self.leaves, self.in_structure = nests.flatten_sources(nest)
        inputs = [differentiable(x, name) for x in self.leaves]
        self.tape = tape = Recording(persistent)
        if Variable in map(type, self.leaves):
            tape.meet_variable()
        if persistent:
            weakref.finalize(self, tape.discard)
        try:
            with tape:
                self.sources: list[Any] = list(map(node_of, inputs))
                for node in self.sources:
                    tape.add_source(node, hazards)
                result = fun(self.in_structure.unflatten(inputs))
                self.outputs, self.out_structure, self.aux = split_result(result, has_aux)
        except BaseException as error:
            tape.discard()
            if isinstance(error, TypeError | AttributeError) and _is_list_of_floats(nest):
                error.add_note(_LIST_NOTE)
            raise
        for y in self.outputs:
            reject_unseen(node_if_any(y), tape)
        warn_of_assignments(tape, [node_if_any(y) for y in self.outputs], self.sources)

    def transpose(self, seeds: Arrays, is_tame: bool = False) -> list[Array]:
        """The plain transpose; `None` stands for zero on both sides."""
        pairs = [
            (node_if_any(y), g if type(g) is Masked else on_device_of(g, y))
            for y, g in zip(self.outputs, seeds)
            if g is not None
        ]
        try:
            return sweep(self.tape, pairs, self.sources, is_tame=is_tame)
        finally:
            if not self.tape.persistent:
                self.tape.discard()

    def flat_gradients(self, seeds: Arrays) -> list[Array]:
        found = self.transpose(seeds)
        suspects = [g for g, x in zip(found, self.sources) if x.id not in self.tape.finite]
        audit(suspects, self.leaves, self.outputs, seeds)
        return [
            ops.zeros_beside(x, leaf) if g is None else ops.conj(g)
            for g, x, leaf in zip(found, self.sources, self.leaves)
        ]

    def gradients(self, seeds: Arrays) -> Nest:
        return self.in_structure.unflatten(self.flat_gradients(seeds))

    def value(self) -> Nest:
        return self.out_structure.unflatten(self.outputs)


def pull_back(
    fun: Func, inputs: Arrays, wanted: Flags, seeds: Arrays, hazards: int = 0
) -> list[Cotangent]:
    """The plain transpose of `fun`, from arrays to a list of them; `None` stands for zero.

    The results may be `Masked` if there are `hazards` behind the inputs.
    """
    places = [i for i, want in enumerate(wanted) if want]

    def of_wanted(sources: list[Tensor]) -> Nest:
        given = dict(zip(places, sources))
        return fun(*[given.get(i, x) for i, x in enumerate(inputs)])

    call = Pullback(of_wanted, [inputs[i] for i in places], "vjp", hazards=hazards & ~TAME)
    found = iter(call.transpose(seeds, bool(hazards & TAME)))
    return [next(found) if want else None for want in wanted]
