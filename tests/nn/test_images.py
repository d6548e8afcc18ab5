"""An eager convolution is one step, and gives what the ops that a trace sees in its place do."""

import tracemalloc

import jax
import numpy as np
import pytest

import autotape as at
from autotape import nn
from autotape._kernels import images
from tests.autodiff.test_fusing import Counting, use
from tests.modes import every_mode
from tests.nn.test_functions import jax_conv
from tests.oracle import assert_close, derivatives, random_like


def drawn(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(3))
    padding = tuple(map(tuple, rng.integers(0, 3, (2, 2)).tolist()))
    x = rng.normal(size=(3, *rng.integers(7, 12, 2), rng.choice([1, 2, 9])))
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    return rng, [x, rng.normal(size=(*size, x.shape[-1], 2))], options


@pytest.mark.parametrize("seed", range(6))
def test_blocks_of_any_size_match_jax(monkeypatch, seed):
    rng, xs, options = drawn(seed)
    vs, ws = random_like(rng, xs), random_like(rng, [nn.conv2d(*xs, **options)])
    with jax.enable_x64():
        want = derivatives(jax, lambda *xs: [jax_conv(*xs, **options) ** 2], xs, vs, ws)
    for size in 1, 1000, 10_000, 1 << 30:
        monkeypatch.setattr(images, "_BLOCK_BYTES", size)
        got = derivatives(at, lambda *xs: [nn.conv2d(*xs, **options) ** 2], xs, vs, ws)
        assert_close(got, want)


@pytest.mark.parametrize("seed", range(3))
def test_a_batched_sweep_of_an_eager_convolution(seed):
    _, xs, options = drawn(seed)

    def of(conv):
        return lambda x, k: (conv(x, k, **options) ** 2).sum((1, 2))

    with jax.enable_x64():
        want = jax.jacrev(of(jax_conv), (0, 1))(*xs)
    assert_close(at.jacrev(of(nn.conv2d), (0, 1))(*xs), want)


def test_the_transposes_have_derivatives_in_both_operands():
    _, xs, options = drawn(0)

    def third(lib, conv):
        def steepness(f):
            return lambda x, k: sum((g * g).mean() for g in lib.grad(f, (0, 1))(x, k))

        f = steepness(steepness(lambda x, k: (conv(x, k, **options) ** 2).sum() / 100))
        return lib.grad(f, (0, 1))(*xs)

    with jax.enable_x64():
        assert_close(third(at, nn.conv2d), third(jax, jax_conv))


def test_native_code_takes_over(monkeypatch):
    rng = np.random.default_rng(0)
    xs = rng.normal(size=(8, 20, 20, 8)), rng.normal(size=(3, 3, 8, 16))
    step = at.value_and_grad(lambda x, k: np.sum(nn.conv2d(x, k, (1, 2), "same") ** 3), (0, 1))
    want, ledger = at.function(step, backend="numpy")(*xs), use(monkeypatch, Counting())
    assert_close(step(*xs), want)
    assert ledger.whole == 1
    assert "correlate_images" in ledger.ops


@pytest.mark.parametrize(
    ("shape", "kernel", "types"),
    [
        ((5, 6, 2), (2, 3, 2, 3), "fd"),
        ((2, 3, 5, 6, 2), (2, 3, 2, 3), "df"),
        ((2, 5, 6, 2), (1, 1, 2, 3), "ee"),
        ((0, 5, 6, 2), (2, 3, 2, 3), "ff"),
        ((2, 5, 6, 0), (2, 3, 0, 3), "ff"),
        ((2, 5, 6, 2), (2, 3, 2, 0), "ff"),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_shapes_types_and_orders(shape, kernel, types, order):
    rng = np.random.default_rng(0)
    xs = [rng.integers(-3, 4, s).astype(t, order) for s, t in zip((shape, kernel), types)]

    def step(x, k):
        y, pull = at.vjp(nn.conv2d, x, k)
        return y, pull(y)

    assert_close(step(*xs), at.function(step, backend="numpy")(*xs), 0)


@every_mode
@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")
@pytest.mark.parametrize("options", [{"stride": 3}, {"stride": 2, "dilation": 2}])
def test_a_pixel_that_no_window_meets_contributes_nothing(run, options):
    kernel, x = np.ones((2, 2, 1, 1)), np.ones((6, 6, 1))
    uses = at.grad(lambda x: nn.conv2d(x, kernel, **options).sum())(x)
    assert not uses.all()
    slope = run(at.grad(lambda x: nn.conv2d(np.sqrt(x), kernel, **options).sum()))(x * (uses > 0))
    assert_close(slope, uses / 2)


@every_mode
@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")
@pytest.mark.parametrize("size", [2, (4, 2), 3])
def test_a_pixel_that_loses_its_window_contributes_nothing(run, size):
    x = np.zeros((4, 4, 1))
    x[0, 0] = x[0, 3] = x[3, 0] = x[3, 3] = 4
    uses = at.grad(lambda x: nn.max_pool2d(x, size).sum())(x)
    assert_close(run(at.grad(lambda x: nn.max_pool2d(np.sqrt(x), size).sum()))(x), uses / 4)


def test_a_stride_longer_than_the_image():
    _, (x, k), _ = drawn(0)
    assert_close(nn.conv2d(x, k, 10**30), nn.conv2d(x, k)[:, :1, :1])


def test_a_tape_saves_no_patches():
    x, k = at.Variable(np.ones((1, 64, 64, 16))), at.Variable(np.ones((5, 5, 16, 16)))
    tracemalloc.start()
    try:
        with at.GradientTape():
            y = nn.conv2d(x, k, padding="same")
            held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 2 * y.numpy().nbytes
