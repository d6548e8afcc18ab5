"""Branches and loops as ops that carry graphs.

Each rule is written as ordinary control flow around a replay of the carried graph, and is staged in
its turn, so any derivative or batch of a loop is again a loop. The functions here take and return
flat lists; `control` has the public forms.
"""

# ruff: noqa: F403
from autotape._compiler.control_ops.branches import *
from autotape._compiler.control_ops.flags import *
from autotape._compiler.control_ops.lengths import *
from autotape._compiler.control_ops.lists import *
from autotape._compiler.control_ops.loops import *
from autotape._compiler.control_ops.mapping import *
from autotape._compiler.control_ops.packing import *
from autotape._compiler.control_ops.scans import *
from autotape._compiler.control_ops.shared import *
