from functools import partial

import jax
import numpy as np
import optax
import pytest

import autotape as at
from autotape import nn
from tests.modes import every_mode
from tests.oracle import assert_close, derivatives, random_like

rng = np.random.default_rng(0)
LINE = np.array([-800, -30, -1.5, -0.2, 0, 0.4, 2, 30, 800])
MATRIX, CLASSES = rng.normal(size=(3, 4)) * 3, np.array([3, 0, 1])
IMAGES, KERNEL = rng.normal(size=(2, 7, 6, 2)), rng.normal(size=(3, 2, 2, 3))
QUERY, KEY, VALUE = rng.normal(size=(3, 2, 2, 4, 3))
MASK = (rng.random((2, 1, 4, 4)) < 0.5) | np.eye(4, dtype=bool)


def jax_conv(x, kernel, stride=(1, 1), padding="VALID", dilation=(1, 1)):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, stride, padding, None, dilation, layout)


def jax_pool(x, start, combine, size, stride, padding, dilation=(1, 1)):
    size, stride, dilation = ((1, *pair, 1) for pair in (size, stride, dilation))
    padding = padding if isinstance(padding, str) else [(0, 0), *padding, (0, 0)]
    return jax.lax.reduce_window(x, start, combine, size, stride, padding, None, dilation)


def jax_average(x, **options):
    total = partial(jax_pool, start=0.0, combine=jax.lax.add, **options)
    return total(x) / total(jax.numpy.ones_like(x))


def jax_attention(q, k, v, bias=None, mask=True, causal=False, scale=3**-0.5):
    scores = q @ k.mT * scale + (0 if bias is None else bias)
    return jax.nn.softmax(scores, where=mask & np.tri(4, k=0 if causal else 4, dtype=bool)) @ v


def both(ours, theirs, *args, **options):
    return partial(ours, **options), partial(theirs, **options), *args


jax_max = partial(jax_pool, start=-np.inf, combine=jax.lax.max)
ACTIVATIONS = "relu leaky_relu elu sigmoid softplus log_sigmoid silu gelu".split()
CASES = {
    **{name: both(getattr(nn, name), getattr(jax.nn, name), LINE) for name in ACTIVATIONS},
    "exact_gelu": both(nn.gelu, jax.nn.gelu, LINE, approximate=False),
    "softmax": both(nn.softmax, jax.nn.softmax, MATRIX + 1000, axis=0),
    "log_softmax": both(nn.log_softmax, jax.nn.log_softmax, MATRIX * 300),
    "class_numbers": both(
        nn.cross_entropy, optax.softmax_cross_entropy_with_integer_labels, MATRIX, labels=CLASSES
    ),
    "probabilities": both(nn.cross_entropy, optax.softmax_cross_entropy, MATRIX, np.eye(3, 4)),
    "binary": both(nn.binary_cross_entropy, optax.sigmoid_binary_cross_entropy, LINE, LINE % 1),
    "layer_norm": (
        nn.layer_norm,
        lambda x, a, b: jax.nn.standardize(x, epsilon=1e-5) * a + b,
        MATRIX,
        *MATRIX[:2],
    ),
    "conv": both(nn.conv2d, jax_conv, IMAGES, KERNEL),
    "conv_same": both(nn.conv2d, jax_conv, IMAGES, KERNEL, stride=(2, 3), padding="SAME"),
    "conv_dilated": both(
        nn.conv2d, jax_conv, IMAGES, KERNEL, padding=((0, 2), (1, 1)), dilation=(2, 3)
    ),
    "max": (
        partial(nn.max_pool2d, size=2),
        partial(jax_max, size=(2, 2), stride=(2, 2), padding="VALID"),
        IMAGES,
    ),
    "max_same": both(nn.max_pool2d, jax_max, IMAGES, size=(3, 2), stride=(2, 1), padding="SAME"),
    "average": both(
        nn.avg_pool2d,
        jax_average,
        IMAGES,
        size=(2, 3),
        stride=(1, 2),
        padding="SAME",
        dilation=(2, 1),
    ),
    "attention": both(nn.attention, jax_attention, QUERY, KEY, VALUE),
    "causal": both(nn.attention, jax_attention, QUERY, KEY, VALUE, causal=True, scale=0.3),
    "masked": both(
        nn.attention,
        jax_attention,
        QUERY,
        KEY,
        VALUE,
        mask=MASK,
        causal=True,
        bias=np.eye(4, dtype="f"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives_match_jax(name):
    ours, theirs, *xs = CASES[name]
    value = ours(*xs)
    assert type(value) is np.ndarray
    vs, ws = random_like(rng, xs), random_like(rng, [value])
    with jax.enable_x64():
        assert_close(value, jax.jit(theirs)(*xs))
        want = jax.jit(partial(derivatives, jax, lambda *xs: [theirs(*xs)]))(xs, vs, ws)
    assert_close(derivatives(at, lambda *xs: [ours(*xs)], xs, vs, ws), want)


@every_mode
@pytest.mark.parametrize("name", CASES)
def test_single_precision_batches(name, run):
    f, _, *xs = CASES[name]
    step = at.value_and_grad(lambda *xs: np.sum(f(*xs) ** 2), tuple(range(len(xs))))
    got = run(at.vmap(step))(*[np.float32([x, x]) for x in xs])
    want = jax.tree.map(lambda x: np.float32([x, x]), step(*xs))
    assert_close(got, want, 1e-3)


def test_tails_keep_their_relative_accuracy():
    for x in (-45.0, 45.0):
        assert at.grad(nn.sigmoid)(x) == pytest.approx(np.exp(-45), rel=1e-12, abs=0)
        tail = at.grad(at.grad(nn.softplus))(x)
        assert tail == pytest.approx(np.exp(-45), rel=1e-12, abs=0)
    assert nn.binary_cross_entropy(45.0, 1) == pytest.approx(np.exp(-45), rel=1e-12, abs=0)
    assert np.isnan(nn.relu(np.nan))


@pytest.mark.parametrize("labels", [np.array(0), np.array([1.0, 0, 0])])
def test_a_class_may_be_ruled_out(labels):
    got = at.value_and_grad(nn.cross_entropy)(np.array([0, 0, -np.inf]), labels)
    assert_close(got, (np.log(2), np.array([-0.5, 0.5, 0])))


@every_mode
@pytest.mark.parametrize("label", [-1, 4])
def test_a_label_out_of_range_is_an_error(label, run):
    with pytest.raises(at.AutotapeError, match="from 0 to 3"):
        run(nn.cross_entropy)(MATRIX, np.array([0, label, 0]))


def test_a_query_that_sees_no_key_gives_zeros():
    mask = np.tri(4, k=-1, dtype=bool)
    out, pull = at.vjp(partial(nn.attention, mask=mask), QUERY, KEY, VALUE)
    assert not out[..., 0, :].any()
    assert_close(out[..., 1, :], VALUE[..., 0, :])
    assert all(np.isfinite(g).all() for g in pull(np.ones_like(out)))


def test_a_numpy_scale_keeps_single_precision():
    single = np.float32([QUERY, KEY, VALUE])
    assert nn.attention(*single, scale=1 / np.sqrt(3)).dtype == np.float32


def test_a_mean_in_half_precision_does_not_overflow():
    image = np.full((8, 8, 1), 2000, np.float16)
    assert_close(nn.avg_pool2d(image, 8), image[:1, :1], 0)


def test_tied_maxima_share_the_derivative():
    slope = at.grad(lambda x: nn.max_pool2d(x, 2).sum())(np.ones((2, 2, 1)))
    assert_close(slope, np.full((2, 2, 1), 0.25))


def test_one_trace_of_a_network_serves_every_batch_size():
    traces = []

    def loss(x, labels):
        traces.append(x)
        x = nn.max_pool2d(nn.conv2d(nn.dropout(x, 0.0), KERNEL, padding="same"), 2)
        return nn.cross_entropy(nn.layer_norm(nn.avg_pool2d(x, 3)[:, 0, 0]), labels).mean()

    compiled = at.function(at.grad(loss), input_signature=[(None, 7, 6, 2), ((None,), int)])
    batches = [(rng.normal(size=(n, 7, 6, 2)), np.arange(n) % 3) for n in (2, 5)]
    got = [compiled(*batch) for batch in batches]
    assert len(traces) == 1
    assert_close(got, [at.grad(loss)(*batch) for batch in batches])


@every_mode
def test_dropout(run):
    source, x = at.random.Generator(0), np.ones(4000, np.float32)

    @run
    def dropped(x, rate):
        y, pull = at.vjp(lambda x: nn.dropout(x, rate, generator=source), x)
        return np.stack([y, *pull(x)])

    (first, slope), (second, _) = np.asarray(dropped(x, 0.75)), np.asarray(dropped(x, 0.75))
    assert_close(slope, first, 0)
    assert first.dtype == np.float32
    assert set(first) == {0, 4}
    assert abs(first.mean() - 1) < 0.1
    assert (first != second).any()
    assert not dropped(x, 1.0).any()
    assert_close(nn.dropout(x, 0.75, training=False), x, 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.conv2d(IMAGES, KERNEL.mT), "rows, columns"),
        (lambda: nn.conv2d(IMAGES, KERNEL, dilation=4), "does not fit"),
        (lambda: nn.conv2d(IMAGES, KERNEL, stride=0), "stride"),
        (lambda: nn.conv2d(IMAGES, KERNEL, padding="full"), "'same'"),
        (lambda: nn.max_pool2d(MATRIX, 2), "height, width"),
        (lambda: nn.cross_entropy(MATRIX, CLASSES[:, None]), "class numbers of shape"),
        (lambda: nn.cross_entropy(MATRIX, CLASSES * 1.0), "integers"),
        (lambda: nn.binary_cross_entropy(MATRIX[:, :1], CLASSES), "that shape"),
        (lambda: nn.attention(QUERY, KEY, VALUE, MASK * 1.0), "bias"),
        (lambda: nn.attention(QUERY, KEY.mT, VALUE), "depth"),
        (lambda: nn.dropout(MATRIX, 1.5), "rate"),
        (lambda: nn.relu(1j), "real"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(at.AutotapeError, match=message):
        mistake()
