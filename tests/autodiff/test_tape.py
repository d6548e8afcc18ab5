"""`GradientTape`, as code ported from TensorFlow uses it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at

X = np.array([0.5, 1.0, 2.0])


def recorded(f, x=X, **options):
    x = at.tensor(x)
    with at.GradientTape(**options) as tape:
        tape.watch(x)
        y = f(x)
    return tape, y, x


def test_targets_may_be_many_weighted_and_repeated():
    tape, (a, b), x = recorded(lambda x: (x * x, np.sum(x)), persistent=True)
    assert_allclose(tape.gradient(a, x), 2 * X)
    assert_allclose(tape.gradient({"a": a, "b": [b, b, None]}, x), 2 * X + 2)
    assert_allclose(tape.gradient([a, b], x, output_gradients=(X, None)), 2 * X * X + 1)
    assert_allclose(tape.gradient(a, x, output_gradients=[X]), 2 * X * X)
    assert_allclose(tape.gradient(a, x, [1, 0, 0]), [1, 0, 0])
    assert_allclose(tape.gradient(x, x), 1)


def test_sources_may_be_nested_intermediate_and_repeated():
    tape, (h, y), x = recorded(lambda x: (h := x * 3, h * h))
    got = tape.gradient(y, {"x": (x, x), "h": h, "y": y})
    assert_allclose([*got["x"], got["h"], got["y"]], [18 * X, 18 * X, 6 * X, X**0])
    got["x"][0][:] = 0
    assert_allclose(got["x"][1], 18 * X)


def test_unconnected_sources():
    tape, (y, other), x = recorded(lambda x: (x * 2, x.astype("f4")), persistent=True)
    assert tape.gradient(y, other) is None
    zero = tape.gradient(y, other, unconnected_gradients="zero")
    assert zero.dtype == "f4" and zero.tolist() == [0, 0, 0]
    assert tape.gradient(at.tensor(1.0), x) is None
    assert tape.gradient(y, []) == []


def test_variables_are_watched_when_read():
    a, b, frozen = at.Variable(2.0), at.Variable(3.0), at.Variable(4.0, trainable=False)
    with at.GradientTape() as tape, at.GradientTape(watch_accessed_variables=False) as choosy:
        choosy.watch([frozen])
        y = b * a * frozen
    assert [id(v) for v in tape.watched_variables()] == [id(b), id(a)]
    assert [id(v) for v in choosy.watched_variables()] == [id(frozen)]
    assert tape.gradient(y, [a, b]) == [12, 8]
    assert choosy.gradient(y, frozen) == 6


def test_a_variable_is_the_sum_over_its_reads():
    v = at.Variable(2.0)
    with at.GradientTape() as tape:
        y = v * v
        v.assign(5.0)
        y = y + v * v
    v.assign(100.0)
    assert tape.gradient(y, v) == 14


def test_a_source_is_its_value_when_watched():
    def f(x):
        x *= x
        x[0] = 7.0
        return x

    tape, y, x = recorded(f)
    assert_allclose(tape.gradient(y, x), [0, 2, 4])


def test_stop_recording_hides_a_block_from_one_tape():
    v = at.Variable(3.0)
    with at.GradientTape() as outer, at.GradientTape() as inner:
        with inner.stop_recording():
            hidden = v * v
        y = hidden * v
    assert (inner.gradient(y, v), outer.gradient(y, v)) == (9, 27)
    with pytest.raises(RuntimeError, match="inside the block"), inner.stop_recording():
        pass


def test_reset_forgets_and_goes_on():
    v = at.Variable(3.0)
    with at.GradientTape() as tape:
        y = v * v
        with tape.stop_recording():
            tape.reset()
            y = y + v
        y = y + 2 * v
    assert tape.gradient(y, v) == 2


def test_a_tape_may_be_opened_again():
    v, tape = at.Variable(3.0), at.GradientTape()
    for _ in range(2):
        with tape:
            y = v * v
        with tape:
            y = y * v
            with pytest.raises(RuntimeError, match="already open"), tape:
                pass
        assert tape.gradient(y, v) == 27


def test_gradient_inside_the_block():
    v = at.Variable(2.0)
    with at.GradientTape() as once:
        assert float(once.gradient(v**3, v)) == 12
    with at.GradientTape(persistent=True) as tape:
        derivatives = [np.exp(2 * v)]
        for _ in range(3):
            derivatives.append(tape.gradient(derivatives[-1], v))
    assert_allclose(derivatives, np.exp(4) * np.array([1, 2, 4, 8]))


def test_the_gradient_is_differentiable_in_output_gradients():
    tape, y, x = recorded(np.sin)
    outer, g, seed = recorded(lambda seed: tape.gradient(y, x, seed))
    assert_allclose(outer.gradient(g, seed), np.cos(X))


def test_a_tape_that_sees_only_the_backward_pass_warns():
    tape, y, x = recorded(lambda x: np.exp(x) * x)
    with at.GradientTape() as late, pytest.warns(at.AutotapeWarning, match="around both"):
        late.watch(x)
        tape.gradient(y, x)


def test_errors_are_clear_and_leave_the_tape_usable():
    tape, y, x = recorded(lambda x: x * x)
    for message, call in {
        r"output_gradients has shape \(2,\).*\(3,\)": lambda: tape.gradient(y, x, np.ones(2)),
        "structure": lambda: tape.gradient([y, y], x, [X]),
        "complex": lambda: tape.gradient(y, x, X * 1j),
        "'none' or 'zero'": lambda: tape.gradient(y, x, unconnected_gradients="zeros"),
        "forget to return": lambda: tape.gradient(None, x),
        "not ndarray": lambda: tape.gradient(y, X),
        "at.tensor": lambda: tape.watch(1.0),
        r"add .* \(3,\) and \(2,\)": lambda: recorded(lambda x: x + np.ones(2)),
        r"\(3,\) and \(2, 2\)": lambda: recorded(lambda x: x @ np.ones((2, 2))),
    }.items():
        with pytest.raises(at.AutotapeError, match=message):
            call()
    assert_allclose(tape.gradient(y, x), 2 * X)
    with pytest.raises(RuntimeError, match="persistent=True"):
        tape.gradient(y, x)


@pytest.mark.parametrize(
    "how", [{}, {"parallel_iterations": 2}, {"experimental_use_pfor": False}], ids=str
)
def test_jacobians(how):
    m = np.arange(6.0).reshape(2, 3)
    tape, (y, other), x = recorded(lambda x: (np.cumsum(x * x, 1), -x), m, persistent=True)
    blocks = np.tri(3) * 2 * m[:, None, :]
    full, missing = tape.jacobian(y, [x, other], **how)
    assert missing is None
    assert_allclose(full, np.einsum("bij,bc->bicj", blocks, np.eye(2)))
    assert_allclose(tape.batch_jacobian(y, x, **how), blocks)
    assert_array_equal(tape.batch_jacobian(y, other, "zero", **how), np.zeros((2, 3, 3)))
    assert tape.jacobian(y[:0], x, "zero", **how).shape == (0, 3, 2, 3)


def test_a_jacobian_spends_its_tape_and_can_be_differentiated():
    v = at.Variable(X)
    with at.GradientTape() as outer:
        with at.GradientTape() as inner:
            y = np.sum(v**3)
        first = inner.jacobian(y, v)
    assert_allclose(outer.jacobian(first, v), np.diag(6 * X))
    with pytest.raises(RuntimeError, match="persistent"):
        inner.jacobian(y, v)


def test_jacobians_refuse_what_they_cannot_hold():
    tape, (y, z), x = recorded(lambda x: (x[:2], x * 1j))
    with pytest.raises(ValueError, match="first axis"):
        tape.batch_jacobian(y, x)
    with pytest.raises(ValueError, match="complex"):
        tape.jacobian(z, x)


def test_entries_describe_the_ops_without_their_data():
    tape, y, x = recorded(lambda x: np.sin(x) * 2.0)
    sine, product = tape.entries
    (info,) = sine.output_tensor_info
    assert isinstance(sine, at.OpTapeEntry) and isinstance(info, at.TapeTensor)
    assert (sine.op_type, product.op_type) == ("sin", "multiply")
    assert product.input_tensor_id == (info.id, None)
    assert (info.shape, info.dtype, info.zeros_like().tolist()) == ((3,), "f8", [0, 0, 0])
    assert_allclose(sine.backward_function(info.ones_like()), [np.cos(X)])
    tape.gradient(y, x)
    assert tape.entries == ()


def test_explain_names_the_cause_even_after_gradient():
    early, frozen = at.Variable(1.0), at.Variable(1.0, trainable=False)
    count, unwatched, doubled = at.tensor(2), at.tensor(2.0), early * 2
    sources = live, floored, stopped, unused = [at.tensor(1.5) for _ in range(4)]
    with at.GradientTape() as tape:
        tape.watch([sources, count])
        y = live * doubled * frozen * count * unwatched
        y = y * np.floor(floored) * at.stop_gradient(stopped)
    with pytest.warns(at.AutotapeWarning) as caught:
        assert tape.gradient(y, [early, frozen, count, unwatched, floored]) == [None] * 5
    assert len(caught) == 4 and caught[0].filename == __file__
    for source, reason in [
        (live, "depends on the source"),
        (early, "before the tape opened"),
        (frozen, "not trainable"),
        (count, "integer"),
        (unwatched, "never watched"),
        (floored, "cut at floor"),
        (stopped, "cut at stop_gradient"),
        (unused, "does not depend"),
    ]:
        assert reason in tape.explain(y, source)


def test_row_lookups_give_sparse_gradients():
    table = at.Variable(np.arange(10.0).reshape(5, 2))
    with at.GradientTape(persistent=True) as tape:
        y = np.sum(table[[[1, 1], [-1, 3]]]) + 2 * np.sum(np.take(table, [1], 0)) + table[0].sum()
        mixed = y + np.sum(table)
    g, want = tape.gradient(y, table, sparse=True), np.outer([1, 4, 0, 1, 1], [1, 1])
    assert isinstance(g, at.IndexedSlices) and g.dense_shape == (5, 2)
    assert sorted(g.indices.tolist()) == [0, 1, 1, 1, 3, 4]
    assert isinstance(g + g * 2, at.IndexedSlices)
    assert_array_equal(np.asarray(g + g * 2), 3 * want)
    assert isinstance(tape.gradient(y, table), at.Tensor)
    assert_array_equal(tape.gradient(mixed, table, sparse=True).numpy(), want + 1)


def test_a_sparse_gradient_can_be_differentiated_again():
    v = at.Variable(X)
    with at.ForwardAccumulator(v, np.ones(3)) as forward, at.GradientTape() as outer:
        with at.GradientTape() as inner:
            y = np.sum(v[[2, 0, 2]] ** 3)
        g = inner.gradient(y, v, sparse=True)
        total = np.sum(g.to_dense())
    assert_allclose(np.asarray(outer.gradient(total, v, sparse=True)), [3, 0, 24])
    assert_allclose(np.asarray(forward.jvp(g)), [3, 0, 24])


def test_more_sources_than_the_tape_has_distinct_bits():
    variables = [at.Variable(float(i)) for i in range(1100)]
    with at.GradientTape() as tape:
        squares = [v * v for v in variables]
    assert tape.gradient(squares[-2], variables[-3:]) == [None, 2196, None]


def test_watching_again_after_a_write_moves_the_source():
    x, tape = at.tensor(4.0), at.GradientTape(persistent=True)
    for _ in range(2):
        with tape:
            tape.watch(x)
            y = x * x
        x -= 0.25 * tape.gradient(y, x)
    assert x == 1


def test_a_tape_cannot_watch_inside_a_later_vmap():
    with at.GradientTape() as tape, pytest.raises(at.AutotapeError, match="Open the tape inside"):
        at.vmap(tape.watch)(X)


@pytest.mark.parametrize("count", [3, 33, 70, 130])
def test_more_sources_and_operands_than_a_machine_word_has_bits(count):
    def f(xs):
        share = float(np.mean(xs[0] > 0))
        return share * np.sum(xs[0] * np.asarray(at.stop_gradient(xs[0]))) + sum(
            map(np.sum, xs[1:])
        )

    x = np.array([1.0, 2.0, 0.0, 0.0])
    assert np.array_equal(at.grad(f)([x] * count), [x / 2] + [np.ones(4)] * (count - 1))
    product = at.function(lambda *xs: np.sum(np.prod(np.stack(xs), axis=0)))
    for combine in product, lambda *xs: np.prod(np.concatenate(xs)):
        xs = [at.Variable([1.0]) for _ in range(count)]
        with at.GradientTape() as tape:
            y = combine(*[(1 + (i == 0)) * x for i, x in enumerate(xs)])
        assert tape.gradient(y, xs[-1]) == 2
