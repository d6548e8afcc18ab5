"""The allocator that a tape's arrays come from, in a build that has it."""

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import autotape as at

recycler = pytest.importorskip("autotape._core._recycler")


def test_it_is_in_effect_while_a_tape_records_or_is_swept_and_not_after():
    usual, seen = get_handler_name(), []

    def f(x):
        seen.append(get_handler_name())
        at.grad(np.sin)(1.0)
        seen.append(get_handler_name())
        return 1 // int(x)

    with pytest.raises(ZeroDivisionError):
        at.grad(f)(0.0)
    assert seen == ["autotape"] * 2 and get_handler_name() == usual != "autotape"


@pytest.mark.parametrize(("size", "is_recycled"), [(10, False), (100_000, True)])
def test_the_numpy_backend_uses_it_for_large_arrays(size, is_recycled):
    usual, seen = get_handler_name(), []
    spy = at.numpy_function(lambda x: seen.append(get_handler_name()) or x + 1)
    at.function(lambda x: spy(x * 2), backend="numpy")(np.ones(size))
    assert (seen[-1] == "autotape") == is_recycled and get_handler_name() == usual


def test_a_block_is_used_again_and_zeros_are_zero():
    with at.GradientTape():
        address = np.full(12_345, 7.0).ctypes.data
        zeros, other = np.zeros(12_345), np.ones(12_345)
    assert zeros.ctypes.data == address != other.ctypes.data and not zeros.any()
    other.resize(50_000, refcheck=False)
    assert other.sum() == 12_345


def test_what_it_keeps_is_bounded():
    with at.GradientTape():
        arrays = [np.empty(2_000_000 + i // 3) for i in range(40)]
    del arrays
    assert 0 < recycler.kept_bytes() <= 2**27


def test_a_tape_that_is_reset_gives_the_allocator_back():
    usual = get_handler_name()
    with at.GradientTape() as tape:
        tape.reset()
    assert get_handler_name() == usual
