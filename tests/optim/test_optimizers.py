import jax
import numpy as np
import optax
import pytest

import autotape as at
from autotape import optim
from tests.modes import every_mode, modes
from tests.oracle import assert_close

PAIRS = {
    "sgd": (lambda: optim.SGD(0.1), optax.sgd(0.1)),
    "momentum": (lambda: optim.SGD(0.1, 0.9), optax.sgd(0.1, 0.9)),
    "nesterov": (lambda: optim.SGD(0.1, 0.8, nesterov=True), optax.sgd(0.1, 0.8, nesterov=True)),
    "adam": (lambda: optim.Adam(0.1), optax.adam(0.1)),
    "adam_options": (lambda: optim.Adam(0.1, 0.5, 0.9, 0.1), optax.adam(0.1, 0.5, 0.9, 0.1)),
    "adamw": (lambda: optim.AdamW(0.1), optax.adamw(0.1)),
    "rmsprop": (lambda: optim.RMSprop(0.1, eps=0.01), optax.rmsprop(0.1, eps=0.01)),
    "cosine": (
        lambda: optim.AdamW(optim.cosine_decay(0.1, 8, 3, 0.01), weight_decay=0.3),
        optax.adamw(optax.warmup_cosine_decay_schedule(0, 0.1, 3, 8, 0.01), weight_decay=0.3),
    ),
    "exponential": (
        lambda: optim.SGD(optim.exponential_decay(0.1, 4, 0.5)),
        optax.sgd(optax.exponential_decay(0.1, 4, 0.5)),
    ),
}


@every_mode
@pytest.mark.parametrize("name", PAIRS)
def test_trajectories_match_optax(name, run):
    rng = np.random.default_rng(0)
    want = {"matrix": rng.normal(size=(3, 2)), "scalar": rng.normal(size=())}
    variables = {key: at.Variable(x) for key, x in want.items()}
    ours, theirs = PAIRS[name][0](), optax.chain(optax.clip_by_global_norm(2.0), PAIRS[name][1])

    @run
    def step(gradients):
        ours.apply_gradients([(optim.clip_by_global_norm(gradients, 2.0), variables)])

    with jax.enable_x64():
        state, update = theirs.init(want), jax.jit(theirs.update)
        for _ in range(10):
            gradients = {key: rng.normal(size=x.shape) for key, x in want.items()}
            step(gradients)
            change, state = update(gradients, state, want)
            want = optax.apply_updates(want, change)
            # Optax evaluates schedules in single precision.
            assert_close(variables, want, 1e-6 if name in ("cosine", "exponential") else 1e-12)
    assert ours.step == 10


@every_mode
@pytest.mark.parametrize("name", ["nesterov", "cosine", "rmsprop"])
def test_a_sparse_update_adds_repeated_rows_and_leaves_the_others_alone(name, run):
    rng = np.random.default_rng(0)
    start = rng.normal(size=(6, 2))
    table, used = at.Variable(start), at.Variable(start[[1, 5]])
    sparse, dense = PAIRS[name][0](), PAIRS[name][0]()
    step = run(lambda gradient: sparse.apply_gradients([(gradient, table)]))
    for rows in ([1, 5, 1, 1], [5, -1, 1, 5], [1, 1, 5, 5]):
        gradient = at.IndexedSlices(rng.normal(size=(4, 2)), np.array(rows), (6, 2))
        step(gradient)
        dense.apply_gradients([(np.asarray(gradient)[[1, 5]], used)])
    start[[1, 5]] = used.numpy()
    assert_close(table, start, 1e-12)
    before = [x.numpy() for x in (table, *sparse.state(table).values()) if x.ndim]
    step(at.IndexedSlices(np.ones((4, 2)), np.zeros(4, int), (6, 2)))
    after = [x.numpy() for x in (table, *sparse.state(table).values()) if x.ndim]
    for old, new in zip(before, after):
        assert np.array_equal(old[1:], new[1:])
        assert (old[0] != new[0]).all()


@modes("eager", "numpy", "native")  # an array on an XLA device cannot be written in place
def test_a_sparse_step_copies_no_table(run):
    table, optimizer = at.Variable(np.ones((1000, 4))), optim.Adam()

    @run
    def step(rows):
        with at.GradientTape() as tape:
            loss = np.sum(table[rows] ** 2)
        gradient = optim.clip_by_global_norm(tape.gradient(loss, table, sparse=True), 1.0)
        optimizer.apply_gradients([(gradient, table)])

    def addresses():
        return [x._data.ctypes.data for x in (table, *optimizer.state(table).values()) if x.ndim]

    step(np.array([3, 3, 7]))
    before = addresses()
    step(np.array([1, 2, 3]))
    assert addresses() == before


@every_mode
@pytest.mark.parametrize(
    "bad",
    [
        np.ones(2),
        np.ones((1, 2)),
        np.ones((3, 2), complex),
        at.IndexedSlices(np.ones((1, 2)), np.array([0]), (4, 2)),
        at.IndexedSlices(np.ones((1, 2)), np.array([3]), (3, 2)),
        at.IndexedSlices(np.ones((1, 2)), np.array([-4]), (3, 2)),
    ],
)
def test_a_bad_gradient_changes_nothing(bad, run):
    variables, optimizer = [at.Variable(np.zeros((3, 2))) for _ in range(2)], optim.Adam()
    with pytest.raises((at.AutotapeError, IndexError)):
        run(lambda g: optimizer.apply_gradients(zip([np.ones((3, 2)), g], variables)))(bad)
    assert optim.global_norm([variables, optimizer.state(variables)]) == 0


def test_none_is_skipped():
    a, b, optimizer = at.Variable(1.0), at.Variable(1.0), optim.AdamW(0.5, weight_decay=1.0)
    optimizer.apply_gradients([(None, a), ([None, 0.0], [a, b])])
    assert (a, b) == (1, 0.5)


@every_mode
def test_a_new_learning_rate_takes_effect(run):
    x, optimizer = at.Variable(0.0), optim.SGD(1)
    step = run(lambda: optimizer.apply_gradients([(-1.0, x)]))
    step()
    optimizer.learning_rate *= 0.25
    step()
    assert x == 1.25


@every_mode
def test_a_schedule_may_branch_in_python(run):
    x, optimizer = at.Variable(0.0), optim.SGD(lambda step: 1.0 if step < 2 else 0.125)
    step = run(lambda: optimizer.apply_gradients([(-1.0, x)]))
    for _ in range(4):
        step()
    assert x == 2.25


@every_mode
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "complex128"])
def test_other_dtypes_descend(dtype, run):
    x, optimizer = at.Variable(np.zeros(2, dtype)), optim.Adam(0.1)
    goal = np.array([0, 1 - 1j if x.dtype.kind == "c" else 1], dtype)
    step = run(lambda: optimizer.apply_gradients([(x - goal, x)]))
    for _ in range(150):
        step()
    assert_close(x, goal, 0.01)


def test_clipping():
    rows = at.IndexedSlices(np.ones((3, 1), np.float32), np.array([4, 4, 4]), (9, 1))
    assert optim.global_norm([rows, None, 4.0]) == 5
    clipped, nothing, _ = optim.clip_by_global_norm([rows, None, 4.0], 2.5)
    assert nothing is None
    assert_close(clipped.values, rows.values / 2)
    assert_close(optim.clip_by_global_norm(np.float32([3e30, 4e30]), 5), np.float32([3, 4]), 1e-6)
    slope = at.grad(lambda g: optim.clip_by_global_norm(g, 1.0).sum())
    assert_close(slope(np.zeros(2)), np.ones(2))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda v: optim.SGD(-1.0), "negative"),
        (lambda v: optim.SGD([v, v]), "learning rate"),
        (lambda v: optim.Adam(b1=1.0), "b1"),
        (lambda v: optim.SGD(1.0).apply_gradients([(v, at.tensor(1.0))]), "at.Variable"),
        (lambda v: optim.SGD(1.0).apply_gradients(zip({"w": v}, {"w": v})), "two nests"),
        (lambda v: optim.SGD(1.0).apply_gradients([(1.0, v), (1.0, v)]), "two gradients"),
        (lambda v: optim.SGD(1.0).apply_gradients([(1, at.Variable(1))]), "int64"),
        (lambda v: optim.clip_by_global_norm(v, 0), "positive"),
        (lambda v: optim.clip_by_global_norm(v, np.float32(-1)), "positive"),
        (lambda v: optim.cosine_decay(1.0, 5, 5), "warmup_steps"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(at.AutotapeError, match=message):
        mistake(at.Variable(1.0))
