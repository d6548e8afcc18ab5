"""A tape that is alone takes a shortcut, which must leave what the general path does."""

import numpy as np
import pytest

import autotape as at
from autotape._autodiff.recording import Recording
from autotape._core.links import find
from tests.oracle import assert_close


def program(x, data):
    row = x[1]
    x[0] = row**2
    y = np.tanh(x @ data) * data - data * row + 0.5 / (x.T + 3) + (1 + 2j) * x
    y = y * y + at.tensor(data) * (x > 0) + x.astype(int) + np.linalg.slogdet(x)[1]
    return np.sum(np.abs(y + np.floor(row) + x[[2, 0, 0]]))


def steps_and_gradient():
    data = np.arange(9.0).reshape(3, 3) / 9
    x = at.tensor(np.cos(np.arange(9.0) ** 2).reshape(3, 3))
    with at.GradientTape() as tape:
        tape.watch(x)
        y = program(x * 1, data)
    data[:] = np.nan
    recording, first = tape._recording, x._node.id
    steps = [
        (
            (node.id - first, node.shape, node.dtype),
            (step.op, step.params, step.wanted, step.reach, type(step.out)),
            [parent and parent.id - first for parent in step.nodes],
            [type(saved) for saved in step.inputs],
        )
        for node in recording.linked_nodes()
        for step in [find(node, recording)]
    ]
    return steps, tape.gradient(y, x)


def test_the_steps_are_those_of_the_general_path(monkeypatch):
    taken, shortcut = [], Recording.shortcut

    def spy(*arguments):
        result = shortcut(*arguments)
        taken.append(result is not None)
        return result

    monkeypatch.setattr(Recording, "shortcut", spy)
    steps, gradient = steps_and_gradient()
    assert sum(taken) > 15
    monkeypatch.setattr(Recording, "shortcut", None)
    want_steps, want_gradient = steps_and_gradient()
    assert steps == want_steps
    assert np.isfinite(gradient.numpy()).all()
    assert_close(gradient, want_gradient, 0)


def test_a_shape_error_names_the_op_and_the_shapes():
    with pytest.raises(at.AutotapeError, match=r"add .* \(3,\) and \(2,\)"):
        at.grad(lambda x: np.sum(x + np.ones(2)))(np.ones(3))


def test_a_variable_times_its_earlier_value_is_no_square():
    v = at.Variable(3.0)
    with at.GradientTape() as tape:
        old = at.cond(True, lambda x: x, lambda x: -x, v)
        v.assign(5.0)
        y = old * v
    assert tape.gradient(y, v) == 8
