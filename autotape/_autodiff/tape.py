"""`GradientTape`: reverse mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from autotape._autodiff import explanations, view_sources
from autotape._autodiff.activations import restored
from autotape._autodiff.batching import standard_basis, vmap
from autotape._autodiff.hazards import audit
from autotape._autodiff.recording import Recording, Step
from autotape._autodiff.sweep import pull_back, sweep
from autotape._autodiff.totals import add, dense, fitted
from autotape._core import ArgumentError, ShapeError, StateError, Tensor, Variable, nests
from autotape._core.context import current, set_context, using
from autotape._core.following import reject_unseen
from autotape._core.hooks import hooks, on_device_of
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.links import TapeTensor, find, unlinked
from autotape._core.reading import snapshot
from autotape._core.shapes import same_shape
from autotape._core.tensor import node_if_any
from autotape._core.types import Array, Nest
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, constant, tensor


@dataclass(frozen=True)
class OpTapeEntry:
    """One recorded op.

    `input_tensor_id` has the `TapeTensor.id` of each input, or `None` for a constant.
    `backward_function` takes a gradient for each output and returns a list with a gradient, or
    `None`, for each input.
    """

    op_type: str
    output_tensor_info: tuple[TapeTensor, ...]
    input_tensor_id: tuple[int | None, ...]
    backward_function: Callable[..., list[Any]]


def _entry(node: TapeTensor, step: Step) -> OpTapeEntry:
    op, wanted, out, inputs, params = step.op, step.wanted, step.out, step.inputs, step.params
    parents, has_several = step.nodes, bool(step.siblings)
    outputs = tuple(map(unlinked, step.siblings or [node]))

    def backward_function(*gradients: Nest) -> list[Any]:
        g = tuple(checked_seed(*pair) for pair in zip(gradients, outputs, strict=True))
        saved = restored(out), tuple(map(restored, inputs))
        terms = list(pull_back(op, wanted, *saved, params, g if has_several else g[0]))
        return [
            None if term is None else _result(dense(add(None, fitted(term, x), x)))
            for term, x in zip(terms + [None] * len(parents), parents)
        ]

    ids = tuple(parent and parent.id for parent in parents)
    return OpTapeEntry(op.name, outputs, ids, backward_function)


def checked_seed(gradient: Any, target: Any, what: str = "output_gradients") -> Array:
    """A user's gradient for `target`, in the sweep's convention."""
    if gradient is None:
        return ops.full(target, 1)
    gradient = array(gradient)
    if not same_shape(gradient.shape, target.shape):
        raise ShapeError(
            f"{what} has shape {gradient.shape}, but its target has shape {target.shape}"
        )
    if gradient.dtype.kind == "c" and target.dtype.kind != "c":
        raise ArgumentError(f"{what} is complex, but its target is {target.dtype}")
    owned = snapshot(gradient) if isinstance(gradient, Tensor) else gradient.copy()
    return ops.conj(ops.cast(owned, target.dtype))


def _result(cotangent: object) -> Nest:
    """A handle and an identity of its own, in the user's convention."""
    if isinstance(cotangent, IndexedSlices):
        rows = _result(cotangent.indices)
        return IndexedSlices(_result(cotangent.values), rows, cotangent.dense_shape)
    value = ops.conj(cotangent)
    return ops.identity(value) if isinstance(value, Tensor) else constant(value)


def tensors_in(nest: Nest, what: str) -> tuple[list[Tensor], nests.Structure]:
    leaves, structure = nests.flatten(nest)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise ArgumentError(
                f"{what} must be a Tensor, a Variable or a nest of them, not {type(leaf).__name__}."
                " Make sources with at.tensor or at.Variable, and compute the target from those."
            )
    return leaves, structure


class GradientTape:
    """Records ops on the tensors that it watches, to give gradients afterwards.

    >>> x = at.tensor(3.0)
    >>> with at.GradientTape() as tape:
    ...     tape.watch(x)
    ...     y = x * x
    >>> tape.gradient(y, x)
    Tensor(6., dtype=float64)

    A tape answers once and frees what it saved, unless it is `persistent`. It watches the trainable
    variables that are read inside it, unless `watch_accessed_variables` is false. Nest tapes for
    higher derivatives.
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._recording = Recording(persistent, watch_accessed_variables)

    def __enter__(self) -> Self:
        if self._recording.spent and not self._recording.open:
            self.reset()
        self._recording.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._recording.__exit__(kind, error, traceback)

    def __del__(self) -> None:
        if hasattr(self, "_recording"):
            self._recording.discard()

    def _usable(self) -> Recording:
        if self._recording.spent:
            raise StateError(
                "this tape has already given its gradient and freed what it recorded. Use "
                "GradientTape(persistent=True) to ask more than once, or open a new tape."
            )
        return self._recording

    def watch(self, tensor: object) -> None:
        """Record what is computed from now on from a tensor, a variable or a nest of them."""
        for leaf in tensors_in(tensor, "what a tape watches")[0]:
            self._usable().watch(leaf)

    def watched_variables(self) -> tuple[Variable, ...]:
        """The variables that the tape watches, in the order in which it met them."""
        return tuple(self._recording.variables)

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Hide a block from this tape, and from it alone."""
        if self._recording not in current().active:
            raise StateError("stop_recording works only inside the block of a recording tape")
        set_context(current().keeping(lambda scope: scope is not self._recording))
        try:
            yield
        finally:
            set_context(current().showing(self._recording))

    def reset(self) -> None:
        """Forget all that was recorded and watched. An open tape goes on recording."""
        self._recording = self._recording.renewed()

    @property
    def entries(self) -> tuple[OpTapeEntry, ...]:
        """A snapshot of the ops that the tape holds, oldest first."""
        entries = {}
        for node in self._recording.linked_nodes():
            step = find(node, self._recording)
            if type(step) is Step and step.wanted:
                entries[(step.siblings or [node])[0].id] = _entry(node, step)
        return tuple(entries.values())

    def _repr_svg_(self) -> str | None:
        return hooks.svg(self)

    def gradient(
        self,
        target: Any,
        sources: object,
        output_gradients: Any = None,
        unconnected_gradients: str = "none",
        *,
        sparse: bool = False,
    ) -> Nest:
        """The gradient of the sum of `target` for each of `sources`, in a nest shaped like it.

        `output_gradients` weights the elements of `target`. A source that the target does not
        depend on gets `None`, or zeros with `unconnected_gradients="zero"`. With `sparse=True`, a
        source that is reached only through row lookups gets an `IndexedSlices`.
        """
        tape, zero = self._usable(), wants_zeros(unconnected_gradients)
        if target is None:
            raise ArgumentError("the target is None; did the loss function forget to return?")
        targets, target_structure = tensors_in(target, "the target")
        leaves, structure = tensors_in(sources, "sources")
        if output_gradients is None:
            given = [None] * len(targets)
        else:
            if target_structure.is_leaf() and _is_one_array_in_a_list(output_gradients, target):
                (output_gradients,) = output_gradients
            given = nests.flatten_like(target_structure, output_gradients, "output_gradients")
        seeds = [
            (self._target_node(y), on_device_of(checked_seed(g, y), y))
            for y, g in zip(targets, given)
        ]
        nodes = [tape.source_node(leaf) for leaf in leaves]
        if any(node and node.id in tape.used_unseen for node in nodes):
            raise StateError(
                "a source was computed in a loop that is compiled as one op, so the tape has not "
                "seen what that loop did with it. Pass roll_loops=False to at.function."
            )
        is_model = isinstance(sources, dict) and all(isinstance(x, Variable) for x in leaves)
        explanations.warn_about(tape, [node for node, _ in seeds], leaves, nodes, is_model)
        view_sources.warn_of_other_reads(tape, [node for node, _ in seeds], leaves, nodes)
        ends = {node for node, _ in seeds}
        missed = [node not in ends and explanations.missed_by_others(tape, node) for node in nodes]
        others = [(i, x) for i, leaf in enumerate(leaves) for x in view_sources.aliases(tape, leaf)]
        found = sweep(tape, seeds, nodes + [x for _, x in others], sparse)
        for (i, _), g in zip(others, found[len(nodes) :]):
            if g is not None:
                found[i] = g if found[i] is None else array(found[i]) + array(g)
        del found[len(nodes) :]
        values = [g.values if isinstance(g, IndexedSlices) else g for g in found]
        audit(values, leaves, targets, [seed for _, seed in seeds])
        if any(is_missed and g is not None for is_missed, g in zip(missed, found)):
            explanations.warn_of_partial_view()
        return structure.unflatten(
            (tensor(ops.zeros_beside(leaf, leaf)) if zero else None) if g is None else _result(g)
            for leaf, g in zip(leaves, found)
        )

    def _target_node(self, target: Tensor) -> TapeTensor | None:
        node = node_if_any(target if isinstance(target, Variable) else snapshot(target))
        reject_unseen(node, self._recording)
        return node

    def jacobian(
        self,
        target: object,
        sources: object,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Nest:
        """For each source, the derivative of each element of `target`: `target.shape + shape`.

        The rows are computed together, `parallel_iterations` at a time if that is given to bound
        memory. With `experimental_use_pfor=False` they are computed one by one, which suits a
        custom gradient that leaves autotape.
        """
        leaves, structure = tensors_in(sources, "sources")
        target = _one_tensor(target, "the target of a Jacobian")
        count, unit = standard_basis(target.shape, target.dtype)
        how = unconnected_gradients, parallel_iterations, experimental_use_pfor
        rows = self._rows(target, leaves, count, unit, *how)
        return structure.unflatten(
            None if g is None else ops.reshape(g, shape=(*target.shape, *g.shape[1:])) for g in rows
        )

    def batch_jacobian(
        self,
        target: object,
        source: object,
        unconnected_gradients: str = "none",
        parallel_iterations: int | None = None,
        experimental_use_pfor: bool = True,
    ) -> Any:
        """The Jacobian of `target[i]` in `source[i]` for each `i`, for independent examples."""
        target = _one_tensor(target, "the target of a Jacobian")
        source = _one_tensor(source, "the source of batch_jacobian")
        if not target.ndim or not source.ndim or target.shape[0] != source.shape[0]:
            raise ShapeError(
                f"batch_jacobian needs a shared first axis, but the target has shape "
                f"{target.shape} and the source {source.shape}"
            )
        count, unit = standard_basis(target.shape[1:], target.dtype)
        how = unconnected_gradients, parallel_iterations, experimental_use_pfor
        (rows,) = self._rows(
            target, [source], count, lambda i: ops.expand(unit(i), target.shape), *how
        )
        if rows is None:
            return None
        return ops.reshape(ops.move_axis(rows, 0, 1), shape=(*target.shape, *source.shape[1:]))

    def _rows(
        self,
        target: Tensor,
        sources: Sequence[Tensor],
        count: int,
        seed: Callable[[Array], Array],
        unconnected: str,
        chunk_size: int | None,
        together: bool,
    ) -> list[Any]:
        """For each source, its gradients for `count` seeds, stacked."""
        tape = self._usable()
        reject_complex([target], "the elements of a Jacobian's target", "`gradient`")

        def row(i: Array) -> Nest:
            return self.gradient(target, sources, seed(i), unconnected)

        persistent, context = tape.persistent, current()
        if not persistent:
            context = context.keeping(lambda scope: scope is not tape)
        tape.persistent = True
        try:
            with using(context):
                if together or not count:
                    rows = vmap(row, chunk_size=chunk_size)(tensor(range(count), int))
                else:
                    each = zip(*map(row, range(count)))
                    rows = [None if gs[0] is None else tensor(gs) for gs in each]
        finally:
            tape.persistent = persistent
        if not persistent:
            tape.finish()
        return rows

    def explain(self, target: object, source: object) -> str:
        """A sentence on whether, or why not, a gradient flows from `target` to `source`."""
        source = _one_tensor(source, "the source to explain")
        targets = [self._target_node(y) for y in nests.flatten(target)[0] if isinstance(y, Tensor)]
        return explanations.explain(self._recording, targets, source)


def _one_tensor(x: object, what: str) -> Tensor:
    if not isinstance(x, Tensor):
        raise ArgumentError(f"{what} must be one Tensor, not {type(x).__name__}")
    return x


def _is_one_array_in_a_list(gradients: Nest, target: Tensor) -> bool:
    """TensorFlow takes `[g]` for a single target."""
    is_single = isinstance(gradients, list | tuple) and len(gradients) == 1
    return is_single and (gradients[0] is None or array(gradients[0]).ndim == target.ndim)


def reject_complex(values: Sequence[Any], what: str, other: str) -> None:
    if any(x.dtype.kind == "c" for x in values):
        raise ArgumentError(
            f"{what} are complex, so one matrix cannot hold the derivative. Use {other}, or split "
            "them into real and imaginary parts."
        )


def wants_zeros(unconnected_gradients: object) -> bool:
    if unconnected_gradients not in ("none", "zero"):
        raise ArgumentError(
            f"unconnected_gradients must be 'none' or 'zero', not {unconnected_gradients!r}"
        )
    return unconnected_gradients == "zero"
