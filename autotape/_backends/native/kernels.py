"""From scheduled steps to calls of kernels: which values are stored, and what runs in parallel."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from autotape._backends.native.blas_calls import gemm, is_for_blas
from autotape._backends.native.functions import FUNCTIONS, name_of
from autotape._backends.native.index_maps import broadcast
from autotape._backends.native.jit import Kernel
from autotape._backends.native.loop_nests import Nest, Output, resolve
from autotape._backends.native.loops import LoopKernel, reduced_from
from autotape._backends.native.products import ProductKernel
from autotape._backends.native.schedule import Direct, Fallback, Loop, Product, Schedule, Step, Task
from autotape._backends.native.sources import Buffer, Strided, constant, fresh
from autotape._backends.native.stacks import stack_kernel
from autotape._backends.native.threads import PARTS

# Some tens of microseconds of work, which is what waking a thread takes.
_PARALLEL_FROM = 4_000_000  # bytes times instructions
_PARALLEL_PRODUCTS_FROM = 1 << 20  # multiplications


@dataclass(eq=False)
class Launch:
    step: Step
    kernel: Kernel | None  # none for a call into Python
    operands: Sequence[tuple[Buffer, int]]


def describe(call: Launch) -> tuple[str, int] | None:
    """What a profile says of a call: its kernel in a few words, and the bytes that it writes."""
    step, kernel = call.step, call.kernel
    written = {buffer for buffer, _ in call.operands if buffer in step.writes}
    most = math.prod(step.shape) if isinstance(step, Loop) else math.inf  # it may fill a part
    size = sum(int(min(buffer.size, most)) * buffer.dtype.itemsize for buffer in written)
    if hasattr(kernel, "is_optimised"):
        return "a whole loop", 0
    if isinstance(step, Fallback):
        return f"{step.name} (NumPy)", size
    if isinstance(step, Direct):
        return step.name, size
    if isinstance(step, Product):
        return f"matmul {step.operands[0].shape} @ {step.operands[1].shape}", size
    if not isinstance(step, Loop) or not isinstance(kernel, LoopKernel):
        return None  # only a place to jump to
    names = [name_of(x.function) for nest in kernel.nests for x in nest.expressions if x.function]
    names += [f"reduce {task.combine.__name__}" for task in step.tasks if task.combine]
    names = list(dict.fromkeys(names)) or ["copy"]
    return f"loop {step.shape}: {', '.join(names[:5])}{', ...' * (len(names) > 5)}", size


def is_vectorised(step: Step) -> bool:
    """Whether it calls neither Python nor BLAS nor, for each element, the C library."""
    if isinstance(step, Product):
        return isinstance(_product_kernel(step), ProductKernel)
    if not isinstance(step, Loop):
        return isinstance(step, Direct)
    nests, _ = resolve(step, step.writes)
    used = {x.function for nest in nests for x in nest.expressions}
    return not any(FUNCTIONS[key].is_by_lane for key in used if key in FUNCTIONS)


def plan_calls(steps: Sequence[Step]) -> list[Launch]:
    stored = {buffer for step in steps for buffer in step.reads if buffer not in step.writes}
    writers = Counter(buffer for step in steps for buffer in step.writes)
    stored.update(buffer for buffer, count in writers.items() if count > 1)
    stored.update(b for step in steps for b in step.writes if b.is_external)
    return [call for step in steps for call in _calls(step, stored)]


def _calls(step: Step, stored: Collection[Buffer]) -> Iterator[Launch]:
    if isinstance(step, Loop):
        yield from _loop_calls(step, stored)
    elif isinstance(step, Product):
        yield Launch(step, _product_kernel(step), [(x.buffer, x.offset) for x in step.operands])
    elif isinstance(step, Direct):
        yield Launch(step, step.kernel, [(x.buffer, x.offset) for x in step.operands])
    elif isinstance(step, Fallback):
        yield Launch(step, None, [(buffer, 0) for buffer in step.reads | step.writes])
    else:
        yield Launch(step, LoopKernel((), 1, ()), [(buffer, 0) for buffer in step.writes])


def _product_kernel(step: Product) -> Kernel:
    a, _, c, *_ = step.operands
    stack, sizes = c.shape[:-2], (*c.shape[-2:], a.shape[-1])
    if is_for_blas(sizes):
        return stack_kernel(gemm, step.operands)
    parts = PARTS if math.prod(stack + sizes) >= _PARALLEL_PRODUCTS_FROM else 1
    return ProductKernel(c.dtype, stack, sizes, tuple(x.strides for x in step.operands), parts)


def _alone(task: Task) -> Iterator[Launch]:
    return _loop_calls(Schedule().add(task, alone=True), ())


def _is_worth_sharing(loop: Loop) -> bool:
    if any(task.target is None or (task.combine and task.start is None) for task in loop.tasks):
        return False
    if any(not isinstance(task.target, Strided) for task in loop.tasks):
        return False
    size = math.prod(loop.shape)
    work = size * (loop.cost + len(loop.reads)) * max(b.dtype.itemsize for b in loop.writes)
    return work >= _PARALLEL_FROM


def _loop_calls(loop: Loop, stored: Collection[Buffer]) -> Iterator[Launch]:
    nests, operands = resolve(loop, stored)
    size = math.prod(loop.shape)
    reductions = [(i, x) for i, x in enumerate(nests[0].outputs) if x.start is not None]
    # Parts whose rows all add into the same elements each get a copy of those.
    crossing = {
        i for i, x in reductions if x.target and (len(nests) > 1 or not x.target.strides[0])
    }
    buffers = {i: operands[x.target.operand][0] for i, x in reductions if x.target}
    copies_are_small = all(4 * PARTS * buffers[i].size <= size for i in crossing)
    parts = PARTS if copies_are_small and _is_worth_sharing(loop) else 1
    private, after, primed = [], [], set()
    for i, output in reductions:
        assert output.target is not None
        buffer = whole = buffers[i]
        if parts > 1 and i in crossing:
            copies = fresh((parts, whole.size), whole.dtype)
            total = broadcast(Strided(whole, (whole.size,)), copies.shape)
            after.append(Task(total, copies, output.combine, output.start))
            private.append((output.target.operand, whole.size))
            operands[output.target.operand] = (buffer := copies.buffer), 0
        elif len(nests) == 1 and all(output.target.strides[: reduced_from(output)]):
            continue  # each element is finished in registers
        start = broadcast(constant(buffer.dtype.type(output.start)), (buffer.size,))
        yield from _alone(Task(Strided(buffer, (buffer.size,)), start))
        primed.add(i)
    kernel = LoopKernel(
        tuple(_adding_to_memory(nest, primed) for nest in nests), parts, tuple(private)
    )
    yield Launch(loop, kernel, operands)
    for task in after:
        yield from _alone(task)


def _adding_to_memory(nest: Nest, primed: Collection[int]) -> Nest:
    outputs = [Output(*x[:3], None) if i in primed else x for i, x in enumerate(nest.outputs)]
    return Nest(nest.extents, nest.expressions, tuple(outputs)) if primed else nest
