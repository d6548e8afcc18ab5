"""Tensors, ops and the one way to run them. The classes that all layers use are named here."""

# ruff: noqa: F403
from autotape._core.errors import *
from autotape._core.op import Op as Op
from autotape._core.shapes import Spec as Spec
from autotape._core.tensor import Tensor as Tensor
from autotape._core.variable import Variable as Variable
