"""What the tests of `autotape.runtime` share."""

import sys
import threading

import numpy as np

import autotape as at
from autotape._core.execute import execute
from autotape._core.op import Op


def here(offset=0):
    """The caller's `file:line`."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"


def our_threads():
    """But for the one that launches steps on a GPU, which lasts as long as the process."""
    ours = [thread for thread in threading.enumerate() if thread.name.startswith("autotape")]
    return [thread for thread in ours if not thread.name.startswith("autotape-steps")]


_hooked = Op("hooked", lambda x, hook: hook(x) or x, None, infer=lambda x, hook: x, batch=None)


def hooked(x, hook):
    """`x`, through an op whose kernel first calls `hook` on the data."""
    return execute(_hooked, (x,), {"hook": hook})


def fail(x):
    raise KeyError("injected")


class Boxes(at.runtime.Device):
    """A device whose payloads are no arrays, and that logs what it receives."""

    def __init__(self, name="boxes"):
        super().__init__(name)
        self.log = []

    def copy_in(self, array):
        self.log.append("in")
        return {"array": np.array(array)}

    def copy_out(self, payload):
        self.log.append("out")
        return payload["array"]

    def execute(self, op, *payloads):
        self.log.append(op.name)
        result = op(*[payload["array"] for payload in payloads])
        boxes = [{"array": np.asarray(x)} for x in (result if type(result) is tuple else [result])]
        return tuple(boxes) if type(result) is tuple else boxes[0]
