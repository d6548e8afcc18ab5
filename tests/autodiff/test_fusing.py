"""Large eager work that goes through native code gives what NumPy's kernels do."""

import random
import tracemalloc
import warnings

import numpy as np
import pytest

import autotape as at
from autotape._autodiff import activations
from autotape._core.tensor import data_of
from autotape._fusing import single_ops, sweeps
from autotape._fusing.ledger import Ledger
from tests.ops.test_samples import Case
from tests.oracle import assert_close
from tests.processes import python
from tests.samples import ROWS
from tests.samples.table import AUTOTAPE, Draw

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 240))


class Counting(Ledger):
    """Compiles at the first use, and counts the ops and sweeps that native code then did."""

    def __init__(self):
        super().__init__(
            least_work=0, least_sweeps=0, least_uses=1, least_share=0, allowance=np.inf
        )
        self.ops, self.whole = [], 0

    def run(self, key, *arguments):
        results = super().run(key, *arguments)
        if results is not None and not hasattr(key[0], "name"):
            self.whole += 1
        elif results is not None:
            self.ops.append(key[0].name)
        return results


def use(monkeypatch, ledger):
    monkeypatch.setattr(single_ops, "LEDGER", ledger)
    monkeypatch.setattr(sweeps, "LEDGER", ledger)
    return ledger


@pytest.fixture
def ledger(monkeypatch):
    monkeypatch.setattr(single_ops, "_LEAST_WORK", 30_000)  # so that cheap ops on X count too
    return use(monkeypatch, Counting())


def plainly(f, *args):
    with pytest.MonkeyPatch.context() as patch:
        use(patch, Ledger(least_work=np.inf))
        return f(*args)


PROGRAMS = {
    "slices": lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2),
    "transposes": lambda x: np.sum(np.tanh(x.T * 2) * x.T[::-1]),
    "pairs": lambda x: np.sum(1 / np.sqrt(np.sum((x[:, None, :3] - x[:, :3]) ** 2, -1) + 1)),
    "softmax": lambda x: np.sum(np.log(np.sum(np.exp(x - x.max(1, keepdims=True)), 1))),
    "masks": lambda x: np.sum(np.where(x > 0, np.sqrt(abs(x)), np.arctan(x)) * np.clip(x, -1, 1)),
    "lookups": lambda x: np.sum(np.sin(x[np.arange(900) % 7]) * x[5]),
    "products": lambda x: np.sum(np.maximum(np.tanh(x) @ x.T, 0) @ x[:, 0]),
    "factors": lambda x: np.sum(
        np.sin(np.linalg.cholesky(np.sin(x).T @ np.sin(x) / 300 + np.eye(240)))
    ),
    "powers": lambda x: np.sum(np.cumsum((x * x + 1) ** 1.7, 1) * np.roll(x, 1, 0)),
}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-11), ("float32", 1e-3)])
def test_programs_agree(ledger, name, dtype, rtol):
    f = at.value_and_grad(PROGRAMS[name])
    for x in X.astype(dtype), RNG.normal(size=X.shape).astype(dtype):
        assert_close(f(x), plainly(f, x), rtol)
    assert ledger.whole == 2 and ledger.ops


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_the_sweep_of_every_sample_row_agrees(ledger, monkeypatch, name):
    monkeypatch.setattr(sweeps, "LEAST_WORK_OF_A_STEP", -np.inf)
    case = Case(ROWS[name], Draw(random.Random(1).randint, 1, "float64"))

    def pulled():
        with at.GradientTape() as tape:
            tape._recording.large_elements = 1
            tape.watch(sources := [at.tensor(x) for x in case.xs])
            targets = [at.tensor(y) for y in case.on(AUTOTAPE, *sources)]
        return tape.gradient(targets, sources, case.ws, "zero")

    assert_close(pulled(), plainly(pulled), case.rtol)


def test_a_result_has_numpys_layout(ledger):
    def f(x):
        y = np.sin(x.T) + x[:, 0]
        assert y.flags.f_contiguous and not y.flags.c_contiguous
        return np.sum(y)

    at.grad(f)(X)
    assert {"sin", "add"} <= set(ledger.ops)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (1, 0, 2, 3), (0, 1, 3, 2), (2, 3, 1, 0)])
def test_so_has_a_product_of_stacks(ledger, axes):
    x = RNG.normal(size=(12, 13, 14, 15)).transpose(axes)

    def f(t):
        y = t @ t.mT
        assert data_of(y).strides == (x @ x.mT).strides
        return np.sum(y * y)

    assert_close(at.grad(f)(x), plainly(at.grad(f), x), 1e-11)
    assert "matmul" in ledger.ops


def test_an_empty_stack_of_products(ledger):
    gradient = at.grad(lambda w, x: np.sum(w @ x))(X, np.zeros((0, 240, 200)))
    assert gradient.shape == X.shape and not gradient.any()


def test_a_number_or_a_parameter_that_changes_is_not_frozen(ledger):
    def f(x, power, scale, shift):
        return np.sum(np.roll(np.sin(x) ** power, shift, 0) * scale * x)

    for others in (
        (2, 1.0, 1),
        (3, 1.0, 1),
        (3, -1.0, 1),
        (3, np.float64(2), 1),
        (3, np.float64(5), 2),
    ):
        assert_close(at.grad(f)(X, *others), plainly(at.grad(f), X, *others), 1e-11)
    assert ledger.whole == 5


def test_tapes_that_differ_only_in_their_wiring_or_their_sources(ledger):
    def gradient(f, chosen):
        xs = [at.tensor(X), at.tensor(X + 1)]
        with at.GradientTape() as tape:
            tape.watch(xs)
            y = np.sum(f(*xs))
        return tape.gradient(y, xs[chosen])

    for f in (lambda a, b: np.sin(a) * b * a), (lambda a, b: np.sin(a) * b * b):
        for chosen in 0, 1:
            assert_close(gradient(f, chosen), plainly(gradient, f, chosen), 1e-11)
    assert ledger.whole == 4


@pytest.mark.parametrize("f", [np.log, np.sqrt, lambda x: np.exp(1000 * x)])
def test_numpy_still_warns_and_raises(ledger, f):
    value = at.value_and_grad(lambda x: np.sum(np.sin(f(x))))
    value(np.full(X.shape, 0.5))
    with pytest.warns(RuntimeWarning):
        value(X)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        value(X)


def test_underflow_raises_if_asked_to(ledger):
    with np.errstate(under="raise"), pytest.raises(FloatingPointError):
        at.grad(lambda x: np.sum(np.exp(x - 800)))(X)


def test_zero_times_infinity_is_as_in_a_plain_sweep(ledger):
    f = at.grad(lambda x: np.sum(np.sqrt(np.maximum(x, 0)) + np.sqrt(x * x)))
    for x in abs(X), np.where(X > 1, 0, X):
        with warnings.catch_warnings(action="ignore"):
            np.testing.assert_allclose(f(x), plainly(f, x), 1e-11)
    assert ledger.whole


def test_a_custom_rule_runs_at_every_sweep(ledger):
    calls = []

    @at.custom_gradient
    def doubled(x):
        return 2 * x, lambda g: calls.append(1) or 2 * g

    for _ in range(3):
        assert_close(at.grad(lambda x: np.sum(np.sin(doubled(x))))(X), 2 * np.cos(2 * X))
    assert len(calls) == 3 and not ledger.whole


def test_a_persistent_tape_answers_again(ledger):
    _, pullback = at.vjp(lambda x: np.tanh(x) * x, X)
    for seed in X, np.ones_like(X), X * (X > 0):
        assert_close(pullback(seed), plainly(pullback, seed), 1e-11)
    assert ledger.whole == 3


def test_training_rounds_alike_at_every_step(ledger):
    w = at.Variable(X)
    with at.GradientTape() as tape:
        loss = np.sum(np.sin(w))
    tape.gradient(loss, w), at.grad(lambda w: np.sum(np.sin(w)))(w)
    assert not ledger.whole and not ledger.ops


def test_compiling_waits_until_it_pays():
    ledger, built = Ledger(sweeps=9), []

    def run(key, work):
        return ledger.run(key, work, 15_000_000, lambda: built.append(key) or list, [1])

    assert [run("large", 30_000_000) for _ in range(7)] == [None] * 5 + [[1]] * 2
    assert not any(run("small", 1_000) for _ in range(100))
    for shape in range(2000):  # each is used just often enough
        for _ in range(6):
            run(shape, 400_000)
    assert len(built) * 15_000_000 <= ledger.work + ledger.allowance and len(ledger.entries) <= 512


@pytest.mark.parametrize(("setting", "loads"), [("", True), ("0", False)])
def test_only_a_long_script_loads_the_compiler(monkeypatch, setting, loads):
    monkeypatch.setenv("AUTOTAPE_FUSE", setting)
    code = f"""
import sys, numpy as np, autotape as at
slope, x = at.grad(lambda x: np.sum(np.sin(np.tanh(x)))), np.ones(1_000_000)
slope(x), slope(x), slope(x)
assert "llvmlite" not in sys.modules
for _ in range(5):
    assert np.allclose(slope(x), np.cos(np.tanh(1)) / np.cosh(1) ** 2)
assert ("llvmlite" in sys.modules) is {loads}
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def layers(x, activation):
    mixing = np.outer(x[0], x[1]) + 9 * np.eye(8)
    for _ in range(6):
        x = activation(x @ mixing)
    return np.sum(x * x)


@pytest.mark.parametrize(
    "activation", [np.tanh, lambda x: np.maximum(x, 0), at.scipy.special.expit]
)
def test_a_large_activation_is_saved_once_and_gives_the_same_bits(monkeypatch, activation):
    use(monkeypatch, Ledger(least_work=np.inf))
    x, found = RNG.normal(size=(20_000, 8)), []
    for limit in np.inf, activations.RECOMPUTED_ABOVE:
        monkeypatch.setattr(activations, "RECOMPUTED_ABOVE", limit)
        tracemalloc.start()
        _, pullback = at.vjp(lambda x: layers(x, activation), x)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        found.append((pullback(1.0), pullback(1.0), at.hvp(lambda x: layers(x, activation), x, x)))
    assert_close(*found, 0)
    assert held < 8 * x.nbytes


@pytest.mark.parametrize("activation", [np.tanh, at.scipy.special.expit])
@pytest.mark.parametrize(
    "tie",
    [
        lambda h: np.max(h, axis=1),
        lambda h: np.minimum(h, at.stop_gradient(h)),
        lambda h: np.clip(h, None, np.max(at.stop_gradient(h), axis=1, keepdims=True)),
    ],
)
@pytest.mark.parametrize("fuses_sweeps", [False, True])
def test_a_rule_that_finds_ties_sees_the_bits_that_its_op_saw(
    monkeypatch, ledger, activation, tie, fuses_sweeps
):
    if not fuses_sweeps:
        monkeypatch.setattr(sweeps, "LEDGER", Ledger(least_work=np.inf))
    x, gradient = RNG.normal(size=(400, 500)), at.grad(lambda x: np.sum(tie(activation(x))))
    assert_close(gradient(x), plainly(gradient, x), 1e-12)
    assert ledger.ops and ledger.whole == fuses_sweeps


def test_seeds_are_not_taken_for_sources(ledger):
    def gradients(has_two_targets):
        x, seed = at.tensor(X), at.tensor(np.ones_like(X))
        with at.GradientTape() as tape:
            tape.watch(x)
            a = np.sin(x)
            b = a + a
        if has_two_targets:
            return tape.gradient([b, a], [x], [seed, seed])
        return tape.gradient([b], [a, x], [seed])

    assert_close(gradients(False), [np.full_like(X, 2), 2 * np.cos(X)], 1e-12)
    assert_close(gradients(True), [3 * np.cos(X)], 1e-12)
    assert ledger.whole == 2
