"""`Op`: everything that autotape knows about one primitive."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from autotape._core.execute import execute
from autotape._core.shapes import Array
from autotape._core.tensor import Tensor

Params: TypeAlias = Mapping[str, Any]
Saves: TypeAlias = tuple[int, bool]  # a bit for each input, and whether the output is saved

OPS: dict[str, "Op"] = {}


def save_everything(wanted: int) -> Saves:
    return -1, True


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """A primitive. Operands are arrays and are positional; parameters are static keywords.

    `wanted` has a bit set for each input that needs a cotangent. A rule receives raw arrays when
    nothing else is recording and tensors otherwise; an input that `saves` did not ask for arrives
    as its `TapeTensor` or as `None`. `vjp` is the plain transpose of `jvp`: tapes conjugate once,
    at either end of the sweep. Both may return `None` for zero, and values that still have to be
    broadcast, summed or cast to fit. With only one of the two, the other is derived from it; with
    neither, the op is piecewise constant.
    """

    name: str
    kernel: Callable[..., Any]  # (*arrays, **params); never changes its arguments
    infer: Callable[..., Any]  # (*specs, **params) -> Spec, or a tuple of them
    batch: Callable[..., Any]  # (mapped, *operands, **params); batch axes come first
    vjp: Callable[[Any, int, Any, Sequence[Array], Params], Sequence[Any]] | None = None
    jvp: Callable[[Sequence[Any], Any, Sequence[Array], Params], Any] | None = None
    saves: Callable[[int], Saves] = save_everything
    # How output elements correspond to input elements, where they do so one to one.
    layout: Literal["elementwise", "rearranges", None] = None
    in_place: Callable[..., Any] | None = None  # as `kernel`, but reuses its first argument
    effect: bool = field(default=False, kw_only=True)  # never pruned, folded, merged or reordered
    takes_masks: bool = field(default=False, kw_only=True)  # `g` may hold `Masked` cotangents
    ufunc: Any = field(default=None, kw_only=True)  # the ufunc that `kernel` stands for

    def __post_init__(self) -> None:
        if OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"there are two ops named {self.name!r}")

    def __call__(self, *operands: Array, **params: Any) -> Any:
        for operand in operands:
            if isinstance(operand, Tensor):
                return execute(self, operands, params)
        return self.kernel(*operands, **params)

    def __repr__(self) -> str:
        return f"<op {self.name}>"
