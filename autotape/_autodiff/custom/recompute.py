"""`recompute_grad`: time traded for memory."""

import functools
from typing import Any

from autotape._autodiff.custom.call import CustomCall
from autotape._autodiff.pullbacks import pull_back
from autotape._autodiff.rules import custom_backward
from autotape._core import Tensor
from autotape._core.types import Array, Arrays, Flags, Func


class _RecomputedCall(CustomCall):
    op = custom_backward

    def __call__(self, gs: Any, wanted: Flags, outs: Any, inputs: Arrays) -> list[Array]:
        def again(*inputs: Array) -> list[Tensor]:
            with self.as_at_the_call(inputs) as past:
                return self.rerun(past, self.handles(inputs), outs, wanted)[1]

        return pull_back(again, inputs, wanted, gs)


def recompute_grad(f: Func) -> Func:
    """`f`, saving nothing but its inputs and results: it is run again when its gradient is needed.

    Gradients reach the tensors and variables that it closes over. If the second run gives another
    result, that is an error; `at.random` draws the same numbers both times.
    """
    return functools.wraps(f)(lambda *args, **kwargs: _RecomputedCall(f, kwargs).run(args))
