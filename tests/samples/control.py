"""Ops that carry graphs or rules. The reference is the same program in plain Python."""

import numpy as np

import autotape as at
from tests.samples.table import AUTOTAPE, row


def compiled(xp, f, **options):
    return at.function(f, backend="numpy", **options) if xp is AUTOTAPE else f


def staged(f):
    """Trace `f` and replay its graph, so that the active scopes meet its control-flow ops."""
    from autotape._compiler.tracing import trace_flat

    return lambda *xs: trace_flat(f, xs).replay(*xs)


@row("cond", oracle="differences")
def cond(d):
    def f(xp, x, w):
        if xp is not AUTOTAPE:
            return [np.sin(x) * w if x.sum() > 0 else x * x]
        return staged(lambda x, w: [at.cond(x.sum() > 0, lambda x: np.sin(x) * w, np.square, x)])(
            x, w
        )

    return f, d.array(), d.array(())


@row("scan", oracle="differences")
def scan(d):
    reverse, checkpoint, length = d.flag(), d.flag(), d.integer(1, 7)

    def f(xp, h, xs, w):
        def step(h, x, w):
            return np.tanh(h * w + x), np.sum(h * x)

        def looped(h, xs, w):
            return at.scan(
                lambda h, x: step(h, x, w), h, xs, reverse=reverse, checkpoint=checkpoint
            )

        if xp is AUTOTAPE:
            return *staged(looped)(h, xs, w), *looped(h, xs, w)
        ys = np.zeros(length, h.dtype)
        for i in range(length)[:: -1 if reverse else 1]:
            h, ys[i] = step(h, xs[i], w)
        return h, ys, h, ys

    return f, d.array((2,)), d.array((length, 2)), d.array(())


@row("while_loop", oracle="differences")
def while_loop(d):
    def f(xp, x, w):
        def looped(x, w):
            return [at.while_loop(lambda x: x.sum() < 9, lambda x: x * w + np.cos(x) ** 2, x)]

        if xp is AUTOTAPE:
            return *staged(looped)(x, w), *looped(x, w)
        while x.sum() < 9:
            x = x * w + np.cos(x) ** 2
        return x, x

    return f, d.array((2,), 0.1, 5), d.array((), 1.2, 2)


@row("require", oracle="differences")
def require(d):
    from autotape._compiler import guards

    def f(xp, x):
        if xp is AUTOTAPE:
            guards.require(at.tensor(x) > 0, message="it is positive")
        return xp.sin(x)

    return f, d.array(None, 0.5, 2)


@row("with_length", oracle="differences")
def with_length(d):
    """Three steps, in a scan whose length is known only when it runs, as older files have it."""
    from autotape._compiler.control_ops import lengths, scan
    from autotape._compiler.dimensions import Dim

    def f(xp, x):
        if xp is not AUTOTAPE:
            return [np.sin(np.sin(np.sin(x)))]

        def step(carry, _):
            return [carry[0] + 1, at.cond(carry[0] < 3, np.sin, lambda y: y, carry[1])], []

        length = Dim(None, [])
        return lengths._with_length(
            np.intp(3), length, lambda: scan(step, [np.intp(0), x], [], length)[0][1:]
        )

    return f, d.array((2,))


@row
def call(d):
    return lambda xp, x, y: compiled(xp, lambda x, y: (xp.sin(x) * y, y))(x, y), *d.arrays(
        2, complex=True
    )


@row
def unknown_dimensions(d):
    def f(xp, x):
        def centred(x):
            return (x - xp.mean(x, 0)).reshape(x.shape[0] * 2)[1:] ** 2

        return compiled(xp, centred, input_signature=[(None, 2)])(x)

    return f, d.array((d.integer(2, 5), 2))


@row
def custom_rules(d):
    @at.custom_gradient
    def scaled_exp(x, y):
        e = np.exp(x)
        return e * y, lambda g: (g * np.conj(e * y), g * np.conj(e))

    @at.custom_jvp
    def sine(x):
        return np.sin(x)

    sine.defjvp(lambda xs, ts: (sine(*xs), np.cos(*xs) * ts[0]))

    def f(xp, x, y):
        if xp is not AUTOTAPE:
            return xp.tanh(xp.sin(xp.exp(x) * y) * y)
        return at.recompute_grad(lambda z: np.tanh(sine(z) * y))(scaled_exp(x, y))

    shape = d.shape()
    return f, d.array(shape, -1, 0, complex=True), d.array(shape, -0.5, 0.5)


@row
def numpy_function(d):
    sine, cosine = at.numpy_function(np.sin), at.numpy_function(np.cos)

    @at.custom_jvp
    def wave(x, order):
        return (sine, cosine)[order % 2](x) * (-1) ** (order // 2)

    wave.defjvp(lambda xs, ts: (wave(*xs), wave(xs[0], xs[1] + 1) * ts[0]))
    return lambda xp, x: wave(x, 0) if xp is AUTOTAPE else xp.sin(x), d.array()
