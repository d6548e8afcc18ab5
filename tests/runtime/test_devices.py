from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape import runtime
from tests.runtime.helpers import Boxes

X = np.array([0.5, 1.0, 2.0])


@pytest.fixture
def boxes():
    return runtime.register_device(Boxes())


def test_placement_follows_the_inputs(boxes):
    x = at.tensor(X, "float32").to_device("boxes")
    y = np.sin(x) * 2
    assert (y.device, y.shape, y.dtype) == ("boxes", (3,), np.float32)
    back = y.to_device("cpu")
    assert boxes.log == ["in", "sin", "in", "multiply", "out"]
    assert back.device == "cpu" and back.dtype == np.float32
    assert_allclose(back, 2 * np.sin(X), 1e-6)
    assert str(y) == str(back) and y[0] < 1


def test_the_innermost_block_decides(boxes):
    x, other = at.tensor(X), Boxes("other")
    with runtime.device("boxes"):
        y = x + 1
        with runtime.device(other):
            z = y + 1
        with runtime.device("cpu"):
            w = z + 1
    assert [t.device for t in (x, y, z, w)] == ["cpu", "boxes", "other", "cpu"]
    assert_array_equal(w, X + 3)


def test_the_policy_for_mixed_inputs_is_per_thread(boxes):
    host, placed = at.tensor(X), at.tensor(X).to_device(boxes)
    assert (host + placed).device == "boxes"
    with runtime.mixed_inputs("warn"), pytest.warns(at.AutotapeWarning, match="'cpu' and 'boxes'"):
        host + placed
    with runtime.mixed_inputs("error"), ThreadPoolExecutor(1) as pool:
        with pytest.raises(runtime.DeviceError, match="add has inputs on"):
            host + placed
        assert pool.submit(lambda: host + placed).result().device == "boxes"
        gradient = at.grad(lambda x: np.sum(np.sin(x.to_device(boxes) * X)[1:] + 1))(host)
    assert_allclose(gradient, np.cos(X * X) * X * [0, 1, 1])


def test_a_derivative_is_computed_where_its_op_ran(boxes):
    x = at.Variable(X)
    with at.GradientTape() as tape:
        on_host = np.sin(x)
        placed = on_host.to_device(boxes)
        loss = np.sum(placed * 3)
    boxes.log.clear()
    with runtime.device(Boxes("unused")) as block:
        gradients = tape.gradient(loss, [x, placed])
    assert [g.device for g in gradients] == ["cpu", "boxes"]
    assert "multiply" in boxes.log and "cos" not in boxes.log and not block.target.log
    assert_allclose(gradients[0], 3 * np.cos(X))


def program(x):
    y = x * 1
    y[1:] *= np.where(x[:2] > 0.7, np.sqrt(x[:2]), 2)
    return np.linalg.eigh(np.outer(y, y) + np.diag(x))[0] @ x[np.array([2, 0, 0])]


@pytest.mark.parametrize("whole_calls", [True, False])
@pytest.mark.parametrize(
    "transform",
    [at.grad, at.jacfwd, at.hessian, lambda f: lambda x: at.vmap(at.grad(f))(np.stack([x, 2 * x]))],
)
def test_transforms_compose(boxes, transform, whole_calls):
    boxes.whole_calls = whole_calls
    f = program if whole_calls else at.function(program, backend="numpy")
    expected = transform(program)(X)
    with runtime.device(boxes):
        assert_allclose(transform(f)(X), expected)
    assert_allclose(transform(lambda x: f(x.to_device(boxes)))(X), expected)
    assert "eigh" in boxes.log and "call" not in boxes.log


def test_a_compiled_call_is_one_op(boxes):
    x = at.tensor(X).to_device(boxes)
    y = at.function(program, backend="numpy")(x)
    assert boxes.log == ["in", "call"] and y.device == "boxes"
    with pytest.warns(at.AutotapeWarning, match="runs eagerly"):
        assert at.function(lambda x: x.to_device(boxes) + 1)(at.tensor(X)).device == "boxes"


def test_a_variable_keeps_its_device(boxes):
    host, placed = at.Variable(X), at.Variable(at.tensor(X).to_device(boxes))
    with runtime.device(boxes):
        host.assign_add(X)
    placed.assign(3 * X)
    assert (host.device, placed.device) == ("cpu", "boxes")
    assert_array_equal([host, placed], [2 * X, 3 * X])


def test_mistakes_are_named():
    class Shrinking(runtime.Device):
        def execute(self, op, *payloads):
            return np.zeros(1)

    x = at.tensor(np.eye(2)).to_device(Shrinking("shrinking"))
    with pytest.raises(runtime.DeviceError, match="shape"):
        (x + 1).numpy()
    with pytest.raises(runtime.DeviceError, match="tuple of 2"):
        np.linalg.eigh(x)
    with pytest.raises(ValueError, match="add cannot take"):
        x + X
    for mistake in [
        lambda: runtime.device("nowhere"),
        lambda: x.to_device("nowhere"),
        lambda: runtime.Device("cpu"),
        lambda: runtime.register_device(Shrinking),
        lambda: runtime.mixed_inputs("silent").__enter__(),
    ]:
        with pytest.raises(at.AutotapeError):
            mistake()


def test_a_product_with_a_view_whose_base_has_moved_to_a_device():
    matrix = at.tensor(np.arange(6.0).reshape(2, 3))
    row = matrix[0]
    with at.runtime.device(at.runtime.Device("other")):
        matrix += 1
    assert row @ np.ones(3) == 6
