import contextlib
import json

import numpy as np
import pytest

import autotape as at
from autotape import runtime
from tests.runtime.helpers import here

X = np.linspace(0.1, 1, 100)


def loss(x):
    y = np.sin(x)
    return np.sum(y * y)


SINE = here(-4)


def costs(rows, name):
    return {cost.phase: cost for cost in rows if cost.name == name}


@pytest.mark.parametrize(
    "blocks", [[], [runtime.AsyncExecutor], [runtime.check_numerics]], ids=["", "async", "checked"]
)
@pytest.mark.parametrize("is_outermost", [True, False])
def test_both_passes_are_charged_to_the_forward_line(blocks, is_outermost):
    run, others = runtime.profile(), [block() for block in blocks]
    with contextlib.ExitStack() as stack:
        for block in [run, *others] if is_outermost else [*others, run]:
            stack.enter_context(block)
        gradients = [at.grad(loss)(X) for _ in range(2)]
    np.testing.assert_allclose(gradients[1], np.sin(2 * X))
    sine = costs(run.ops, "sin")
    assert sine["forward"][2:4] == sine["backward"][2:4] == (SINE, 2)
    assert sine["forward"].bytes == 2 * X.nbytes
    assert sine["backward"].bytes == 4 * X.nbytes  # a cosine and a product
    assert set(costs(run.ops, "add")) == {"backward"}
    assert "test_profile.py" in str(run) and "backward" in str(run)


def test_tangents_and_batches_are_seen_whichever_block_is_outside():
    x = at.tensor(X)
    with at.ForwardAccumulator(x, X), runtime.profile() as run:
        loss(x)
    assert costs(run.ops, "sin")["tangent"].line == SINE
    with runtime.profile() as run:
        at.vmap(at.grad(loss))(X.reshape(10, 10))
    assert costs(run.ops, "sin")["backward"].line == SINE
    run = runtime.profile()

    def profiled(x):
        with run:
            return loss(x)

    at.vmap(profiled)(X.reshape(10, 10))
    assert costs(run.ops, "sin")["forward"].bytes == X.nbytes


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_compiled_call_shows_its_kernels_and_graphs(backend):
    def f(x):
        np.exp(x)
        total = at.scan(lambda total, x: (total + np.tanh(x), None), 0.0, x[:3])[0]
        return loss(x) + total + np.linalg.det(x[:4].reshape(2, 2))

    compiled = at.function(at.grad(f), backend=backend)
    with runtime.profile() as run:
        results = [compiled(X) for _ in range(2)]
    np.testing.assert_array_equal(results[1], compiled(X))
    assert set(costs(run.ops, "call")) == {"compile", "forward"}
    ((traced, optimised, used),) = run.graphs
    assert used == backend and "exp" in str(traced) and "exp" not in str(optimised)
    assert all(cost.calls % 2 == 0 for cost in run.kernels)
    assert any("cos" in cost.name and cost.bytes >= 2 * X.nbytes for cost in run.kernels)
    assert "kernel" in str(run)
    if backend == "numpy":
        assert costs(run.kernels, "cos")["backward"].line == SINE


def test_a_native_loop_is_one_kernel():
    rows = at.function(lambda x: at.scan(lambda c, _: (np.sin(c), c), x, length=50)[1])
    with runtime.profile() as run:
        rows(X)
    assert [cost.calls for cost in run.kernels if cost.name == "a whole loop"] == [1]


def test_a_guard_still_fails_under_a_profile():
    f = at.function(lambda x: x if x.sum() > 0 else -x)
    with runtime.profile() as run:
        np.testing.assert_array_equal([f(X), f(-X)], [X, X])
    assert len(run.graphs) == 2


def test_the_trace_nests_kernels_in_their_call(tmp_path):
    with runtime.profile() as run:
        at.function(loss)(X)
    run.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X" and event["name"] != "compile"]
    *kernels, call = spans
    assert call["name"] == "call" and kernels
    assert all(0 <= k["ts"] - call["ts"] <= call["dur"] - k["dur"] for k in kernels)
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["MainThread"]


def test_the_table_is_cut_and_may_be_empty():
    with runtime.profile() as run:
        assert len(str(run).splitlines()) == 1
        at.grad(loss)(X)
    assert run.table(2).splitlines()[-1].endswith(f"({len(run.ops) - 2} more)")
