"""Ops that move values between devices.

Their row is apart from the table: it needs a device that is open, and it cannot be compiled.
"""

import contextlib

from autotape import runtime
from tests.samples.table import AUTOTAPE, Row


@contextlib.contextmanager
def device_row():
    def f(xp, a, b, shared):
        if xp is not AUTOTAPE:
            return xp.cos(a), [x * (xp.sin(a * shared) + xp.sin(b * shared)) for x in (a, b)]
        x = parallel.pack([a, b])
        there_and_back = xp.cos(a.to_device(runtime.Device("other"))).to_device("cpu")
        return there_and_back, parallel.unpack(x * parallel.all_reduce(xp.sin(x * shared)))

    def build(d):
        shape = d.shape()
        return f, d.array(shape), d.array(shape), d.array(shape[1:])

    with runtime.ParallelDevice(2) as parallel:
        yield Row("devices", build, "jax", batches=True, float32=True)
