"""Why a gradient is missing, from the bits that outlive a tape's saved values."""

from collections.abc import Sequence

from autotape._autodiff.recording import ASSIGNMENT, Recording, Step
from autotape._core import Tensor, Variable, warn
from autotape._core.context import current
from autotape._core.links import Nodes, TapeTensor, find


def _reach(tape: Recording, nodes: Nodes) -> int:
    reach = 0
    for node in nodes:
        link = find(node, tape)
        reach |= link.reach if link else 0
    return reach


def _cuts(tape: Recording, target_reach: int, source_bits: int) -> list[str]:
    on_path = [
        n for (n, bits), bit in tape.cuts.items() if bit & target_reach and bits & source_bits
    ]
    return list(dict.fromkeys(on_path))


def _not_followed(tape: Recording, source: Tensor, node: TapeTensor | None) -> str | None:
    """Why the tape does not follow `source`, if it does not."""
    if source.dtype.kind not in "fc":
        return (
            f"The source is an integer or boolean ({source.dtype}), and those have no gradient: "
            "create it from floats."
        )
    reach = _reach(tape, [node])
    if reach & tape.source_bits:
        return None
    if cuts := _cuts(tape, reach, -1):
        return f"The source was never watched, and was cut from those that were at {cuts[0]}."
    if not isinstance(source, Variable):
        return (
            "The source was never watched: call tape.watch(x) in the block before using it. If it "
            "was a Variable, `v = v - x` has replaced it by a tensor: write `v -= x`."
        )
    if not source.trainable:
        return "The variable was never watched, as it is not trainable: call tape.watch on it."
    if not tape.watch_variables:
        return (
            "The variable was never watched: watch_accessed_variables is off, so call tape.watch."
        )
    return (
        "The variable was never watched, as it was not read inside the block: if it was read "
        "before the tape opened, move that computation into the block."
    )


def explain(tape: Recording, targets: Nodes, source: Tensor) -> str:
    node = tape.source_node(source)
    if reason := _not_followed(tape, source, node):
        return reason
    assert node is not None
    reach, bits = _reach(tape, targets), _reach(tape, [node]) & tape.source_bits
    cuts = " and at ".join(_cuts(tape, reach, bits))
    is_intermediate = type(find(node, tape)) is Step
    if reach & bits == bits and (not is_intermediate or _leads_to(tape, targets, node)):
        others = f", though another path is cut at {cuts}" if cuts else ""
        return f"The target depends on the source through recorded ops{others}."
    if cuts:
        return f"The path from the source to the target is cut at {cuts}, which has no gradient."
    return (
        "The target does not depend on the source through any recorded op: it does not use the "
        "source, or it was finished after the tape's block, or the source was read before the tape "
        "opened or watched it, under stop_recording, or through .numpy()."
    )


def _leads_to(tape: Recording, targets: Nodes, source: TapeTensor) -> bool:
    """Whether a path may lead from `source` to a target; a freed step may hide one."""
    pending, seen = list(targets), set()
    while pending:
        node = pending.pop()
        if node is None or node.id < source.id or node.id in seen:
            continue
        seen.add(node.id)
        step = find(node, tape)
        if node is source or (type(step) is Step and not step.wanted):
            return True
        pending += step.nodes if type(step) is Step else ()
    return False


def warn_about(
    tape: Recording, targets: Nodes, sources: Sequence[Tensor], nodes: Nodes, is_model: bool = False
) -> None:
    """Warn of sources that cannot have a gradient, and of gradients that an assignment stopped.

    A model's frozen variables come along with those that it trains, and are no mistake.
    """
    is_model = is_model and any(x.trainable for x in sources)
    for position, (source, node) in enumerate(zip(sources, nodes)):
        if (not is_model or source.trainable) and (reason := _not_followed(tape, source, node)):
            name = repr(source.name) if getattr(source, "name", None) else position
            warn(f"No gradient for source {name}. {reason}")
    warn_of_assignments(tape, targets, nodes)


def missed_by_others(tape: Recording, source: TapeTensor | None) -> bool:
    """Whether an active recorder follows `source`, but did not see what `tape` recorded of it."""
    others = [r for r in current().recorders if r is not tape and r not in tape.companions]
    return any(r.open and (link := find(source, r)) and r.follows(link) for r in others)


def warn_of_partial_view() -> None:
    warn(
        "A tape or accumulator sees this gradient being computed, but did not see the computation "
        "of its target, so a derivative of the gradient would be incomplete. Open it around both, "
        "or call `gradient` outside its block to use the result as a constant."
    )


def warn_of_assignments(tape: Recording, targets: Nodes, sources: Nodes) -> None:
    if ASSIGNMENT not in [name for name, _ in tape.cuts]:
        return
    if ASSIGNMENT in _cuts(tape, _reach(tape, targets), _reach(tape, sources)):
        warn(
            "The target depends on a source through an assignment to a Variable, and the gradient "
            "stops there. Compute with the assigned tensor itself to include that path, or assign "
            "at.stop_gradient(x) to leave it out on purpose."
        )
