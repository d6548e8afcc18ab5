"""Writes, views, aliases and `out=`, held to NumPy's values and to finite differences."""

import contextlib
import operator
import random

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from numpy.testing import assert_array_equal

import autotape as at
import autotape.numpy as anp
from tests.oracle import assert_close, difference

START = np.random.default_rng(0).uniform(0.5, 1.5, (3, 4))
HANDLES = st.integers(0, 11)
KEYS = st.sampled_from(
    [
        0, -1, ..., (), None, np.s_[1:], np.s_[:2], np.s_[::-1], np.s_[::2], np.s_[..., 0],
        np.s_[..., 1:], np.s_[0, ...], np.s_[1, 1], np.s_[:, None], np.s_[..., ::-2],
        [0, 0], [1, 0], np.s_[..., [1, 0]], np.array([True, False, True]),
    ]
)  # fmt: skip
DERIVED = {
    "alias": lambda a: a,
    "transpose": lambda a: a.T,
    "ravel": np.ravel,
    "reshape": lambda a: a.reshape(-1, 2),
    "flip": np.flip,
    "squeeze": np.squeeze,
    "expand": lambda a: np.expand_dims(a, 0),
    "swap": lambda a: np.swapaxes(a, 0, -1),
    "diagonal": np.diagonal,
    "broadcast": lambda a: np.broadcast_to(a, (2, *a.shape)),
    "copy": lambda a: a.copy(),
    "sine": np.sin,
    "square": lambda a: a * a / 2,
    "mean": lambda a: a.mean(),
}


def shaped_like(value, target):
    with contextlib.suppress(ValueError):
        if np.broadcast_shapes(value.shape, target.shape) == target.shape:
            return value
    return value.mean()


def run(steps, x):
    """Everything that the steps make of `x`, and a running total that reads between the writes."""
    handles, total = [x], 0.0
    for step in steps:
        step(handles)
        total = total + np.sum(np.sin(handles[-1]))
    return [*handles, total]


def pick(handles, i):
    return handles[~(i % len(handles))]


class Aliasing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.steps, self.arrays, self.tensors = [], [START.copy()], [at.tensor(START)]

    def apply(self, step):
        try:
            step(self.arrays)
        except (IndexError, TypeError, ValueError) as error:
            if "read-only" in str(error) and isinstance(error, ValueError):
                with pytest.raises(ValueError, match="read-only"):
                    step(self.tensors)
        else:
            step(self.tensors)
            self.steps.append(step)

    @rule(i=HANDLES, name=st.sampled_from(sorted(DERIVED)))
    def derive(self, i, name):
        # Of a NumPy scalar, these make arrays or scalars by no common rule.
        if isinstance(pick(self.arrays, i), np.ndarray) or name == "alias":
            self.apply(lambda h: h.append(DERIVED[name](pick(h, i))))

    @rule(i=HANDLES, key=KEYS)
    def index(self, i, key):
        if isinstance(pick(self.arrays, i), np.ndarray):
            self.apply(lambda h: h.append(pick(h, i)[key]))

    @rule(i=HANDLES, j=HANDLES, key=KEYS, adds=st.booleans())
    def write(self, i, j, key, adds):
        def step(h):
            target = pick(h, i)
            value = shaped_like(pick(h, j), target[key]).copy()
            if adds:
                target[key] += value
            else:
                target[key] = value

        self.apply(step)

    @rule(i=HANDLES, j=HANDLES, update=st.sampled_from([operator.iadd, operator.imul]))
    def update(self, i, j, update):
        if np.abs(pick(self.arrays, j)).max(initial=0) < 3:
            self.apply(lambda h: h.append(update(pick(h, i), shaped_like(pick(h, j), pick(h, i)))))

    @rule(i=HANDLES, j=HANDLES)
    def out(self, i, j):
        self.apply(lambda h: h.append(np.cos(shaped_like(pick(h, j), pick(h, i)), out=pick(h, i))))

    @rule(i=HANDLES)
    def forget(self, i):  # so that buffers become unshared, and are written in place
        if len(self.arrays) > 1:
            self.apply(lambda h: h.pop(i % len(h)))

    @invariant()
    def values_are_numpys(self):
        assert_close(self.tensors, self.arrays, rtol=1e-12)

    def teardown(self):
        def loss(x):
            parts = [np.ravel(y) for y in run(self.steps, x)]
            flat = np.concatenate(parts)
            return flat @ np.cos(np.arange(flat.size))

        v = np.random.default_rng(1).normal(size=START.shape)
        (want,) = difference(lambda x: [loss(x)], [START], [v])
        gradient = at.grad(loss)(START)
        assert_close([np.vdot(gradient, v), at.jvp(loss, (START,), (v,))[1]], [want, want], 1e-6)
        assert_close(at.jacfwd(loss)(START), gradient)


TestAliasing = Aliasing.TestCase
TestAliasing.settings = settings(max_examples=60, stateful_step_count=20)


def test_a_view_made_before_its_base_was_watched_follows_it():
    x = at.tensor([1.0, 2.0, 3.0])
    head = x[:2]
    with at.ForwardAccumulator(x, np.ones(3)) as forward, at.GradientTape() as tape:
        tape.watch(x)
        y = np.sum(head * head)
    assert tape.gradient(y, x).tolist() == [2, 4, 0] and forward.jvp(y) == 6


def test_a_view_can_be_watched_before_the_block():
    x, tape = at.tensor([1.0, 2.0, 3.0]), at.GradientTape()
    head = x[:2]
    tape.watch(x)
    with tape:
        y = np.sum(head * head)
    assert tape.gradient(y, x).tolist() == [2, 4, 0]


def test_a_watched_view_stays_a_source_through_writes():
    x = at.tensor([1.0, 2.0, 3.0])
    head, tail = x[:2], x[2:]
    with at.GradientTape() as tape:
        tape.watch([head, tail])
        head *= 2
        y = np.sum(head * head * tail)
    assert_close(tape.gradient(y, [head, tail]), [np.array([24.0, 48]), np.array([20.0])])
    with at.GradientTape() as tape, pytest.warns(at.AutotapeWarning, match="whole tensor"):
        tape.watch(head)
        x *= 2


def test_a_view_read_after_the_block_has_seen_the_write():
    v = at.Variable(3.0)
    with at.GradientTape() as tape:
        x = at.tensor(np.ones(3))
        head = x[:2]
        x *= v
    assert tape.gradient(head, v) == 2


def test_a_copy_made_before_watching_is_a_constant():
    x, copied = at.tensor([1.0, 2.0]), at.tensor([0.0, 0.0])
    for _ in range(2):
        np.copyto(copied, x)
        with at.GradientTape() as tape:
            tape.watch(x)
            y = x * copied
        assert tape.gradient(y, x).tolist() == [1, 2]


@pytest.mark.parametrize("by_tape", [True, False])
def test_gradients_that_are_equal_are_still_distinct_sources(by_tape):
    a, b = at.Variable(1.0), at.Variable(2.0)
    with at.GradientTape():
        with at.GradientTape() as inner:
            y = (a + b) ** 2
        g, h = inner.gradient(y, [a, b]) if by_tape else at.grad(lambda p: sum(p) ** 2)([a, b])
        with at.GradientTape() as tape:
            tape.watch([g, h])
            z = g + 10 * h
    assert tape.gradient(z, [g, h]) == [1, 10]


def test_a_write_to_a_view_of_a_variable_is_refused():
    v = at.Variable(np.zeros((2, 2)))
    with pytest.raises(at.AutotapeError, match=r"v\[i, j\]"):
        v[0][1] = 1.0
    v[0] += 2
    v[0, 1] = 1.0
    assert_array_equal(v, [[2, 1], [0, 0]])


@pytest.mark.parametrize("name, value", [("reshape", 2.0), ("transpose", np.ones((4, 3)))])
def test_a_write_through_a_view_keeps_the_memory_order(name, value):
    x = at.tensor(START)
    np.cos(at.tensor(value), out=DERIVED[name](x))
    x.ravel()[0] = 7
    assert x[0, 0] == 7


def test_watching_a_base_leaves_its_views_known_to_earlier_recorders():
    x = at.tensor([1.0, 2.0, 3.0])
    with at.GradientTape(persistent=True) as tape, at.ForwardAccumulator(x, np.ones(3)) as forward:
        tape.watch(x)
        head = x[:2]
        energy = np.sum(head**2)
    with at.GradientTape() as later:
        later.watch(x)
    assert tape.gradient(energy, head).tolist() == [2, 4]
    assert tape.gradient(head, x).tolist() == [1, 1, 0]
    assert forward.jvp(head).tolist() == [1, 1]


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_rows_are_shuffled_under_any_name(make):
    def reorder(x, how):
        how(x)
        return x

    rows = np.arange(14.0).reshape(7, 2)
    order = reorder(list(range(7)), make(3).shuffle)
    assert reorder(at.tensor(rows), make(3).shuffle).tolist() == rows[order].tolist()
    gradient = at.grad(lambda x: np.sum(reorder(x * 1, make(3).shuffle) * rows))(rows)
    assert gradient[order].tolist() == rows.tolist()


def test_swapping_rows_through_views_says_that_numpy_differs():
    x = at.tensor([[1.0], [2.0]])
    with pytest.warns(at.AutotapeWarning, match="would lose a row"):
        x[0], x[1] = x[1], x[0]
    assert x.tolist() == [[2], [1]]


def test_an_unwatched_view_counts_its_uses_before_and_after_its_base_is_watched_again():
    x = at.tensor([1.0, 2.0, 3.0])
    with at.GradientTape(persistent=True) as tape:
        tape.watch(x)
        head = x[:2]
        y = np.sum(head**2)
        with at.GradientTape() as inner:
            inner.watch(x)
            y = y + np.sum(head[[0, 1]] ** 3)
        with at.ForwardAccumulator(x, np.ones(3)):
            y = y + np.sum(head)
    for sparse in (False, True):
        assert tape.gradient(y, head, sparse=sparse).tolist() == [6, 17]
    assert tape.jacobian(y, head).tolist() == [6, 17]
    assert_array_equal(tape.gradient(y, [head, head]), [[6, 17]] * 2)


PARTS = {
    "row": lambda x: x[0],
    "element": lambda x: x[0, 1],
    "transpose": lambda x: x.T,
    "reshape": lambda x: x.reshape(-1)[1:],
}


@pytest.mark.parametrize("make", [at.tensor, at.Variable])
@pytest.mark.parametrize("part", PARTS.values(), ids=PARTS)
def test_an_unwatched_view_that_the_target_goes_around_is_loud(part, make):
    x = make(START)
    with at.GradientTape(persistent=True) as tape:
        tape.watch(x)
        early = part(x)
        targets = [np.sum(x**2), np.sum(part(x) ** 2)]
        late = [part(x), x[[0, 1]]]
    for y in targets:
        for source in (early, *late, part(x)):
            with pytest.warns(at.AutotapeWarning, match="never watched"):
                assert tape.gradient(y, source) is None


def test_an_unwatched_view_that_the_target_also_goes_around_is_loud_until_it_is_watched():
    def gradient(watches):
        x = at.tensor([1.0, 2.0, 3.0])
        head = x[:2]
        with at.GradientTape() as tape:
            tape.watch([x, head] if watches else x)
            y = np.sum(head**2) + x[1]
        return tape.gradient(y, head).tolist()

    with pytest.warns(at.AutotapeWarning, match="whole tensor"):
        gradient(False)
    assert gradient(True) == [2, 4]


def test_unwatched_views_are_quiet_sources_if_all_reads_go_through_them():
    def gradients(x):
        with at.GradientTape() as tape:
            tape.watch(x)
            first, second, unused = x
            rolled = np.roll(x, 1, 0)
            y = np.sum(first.T[::-1] * second[::-1]) + first[0] * 0
        a, b, *rest = tape.gradient(y, [first, second, unused, rolled])
        return np.stack([b, a]), rest

    compiled = at.function(gradients, backend="numpy")
    for got, rest in (gradients(at.tensor(START)), compiled(START)):
        assert_array_equal(got, START[:2])
        assert rest == [None, None]


def test_an_unwatched_view_used_before_a_write_to_its_base_is_loud():
    with at.GradientTape(persistent=True) as tape:
        tape.watch(x := at.tensor([1.0, 2.0, 3.0]))
        head = x[:2]
        before = np.sum(head**2)
        x[2] = 0
        head *= 2
        after = np.sum(head**2) + x[2]
        both = before + after
    assert tape.gradient(after, head).tolist() == [4, 8]
    for y in (before, both):
        with pytest.warns(at.AutotapeWarning, match="before a write"):
            tape.gradient(y, head)


@pytest.mark.parametrize("flags", [[], ["external_loop"], ["buffered"]])
def test_a_write_through_nditer_reaches_the_tensor_or_is_refused(flags):
    def doubled(x):
        with anp.nditer(x, flags, ["readwrite"]) as walk:
            for element in walk:
                element *= 2
        return x.tolist()

    if flags:
        with pytest.raises(ValueError, match="read-only"):
            doubled(at.tensor([1.0, 2.0]))
    else:
        assert doubled(at.tensor([1.0, 2.0])) == [2, 4]


def test_numpys_own_iterator_reads_a_tensor_and_writes_to_a_copy():
    x = at.tensor([1.0, 2.0])
    with np.nditer([x, np.asarray(x)], [], [["readonly"], ["readwrite"]]) as walk:
        for source, target in walk:
            target += source
        assert walk.operands[1].tolist() == [2, 4] and x.tolist() == [1, 2]
