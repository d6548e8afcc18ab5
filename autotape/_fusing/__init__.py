"""Eager gradients of large arrays, through the `native` backend once that is seen to pay."""

from autotape._core.hooks import hooks
from autotape._fusing.single_ops import fused_op
from autotape._fusing.sweeps import fused_sweep

hooks.fused_op, hooks.fused_sweep = fused_op, fused_sweep
