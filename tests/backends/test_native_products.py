"""Products of whole numbers, which are exact in any order, at sizes that reach every edge."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import autotape as at
from autotape._backends.native import blas_calls, jit
from autotape._backends.native.products import ProductKernel
from tests.oracle import assert_close

SHAPES = [
    ((13, 7), (7, 29)),
    ((1, 50), (50, 3)),
    ((33, 50), (50, 1)),
    ((1200, 600), (600, 1)),
    ((9, 2, 33, 31), (2, 31, 35)),
    ((2, 100, 90), (2, 90, 80)),
    ((1031, 37), (37, 70)),  # several blocks of rows
    ((23, 1543), (1543, 67)),  # several stretches of the sum
    ((7, 600), (600, 650)),  # and those innermost
    ((1024, 9), (9, 259)),  # turned, the columns of `a` are whole pages apart
    *[((19, k), (k, 35)) for k in (9 * 1024, 9 * 1024 + 1, 9999)],  # chunks, and what is left
]


def native(f):
    return at.function(f, backend="native")


def whole_numbers(shapes, dtype):
    rng = np.random.default_rng(0)
    return [rng.integers(-9, 10, shape).astype(dtype) for shape in shapes]


def in_every_layout(a, turned_a, b, turned_b):
    products = a @ b, turned_a.mT @ b, a @ turned_b.mT, turned_a.mT @ turned_b.mT
    return *products, a[..., ::-1] @ b[..., ::-1, :]


def check_layouts(shapes, dtype):
    a, b = whole_numbers(shapes, dtype)
    for result in native(in_every_layout)(a, a.mT, b, b.mT):
        np.testing.assert_array_equal(result, a @ b, strict=True)


@pytest.mark.parametrize("dtype", "fd")
@pytest.mark.parametrize("shapes", SHAPES)
def test_every_layout(shapes, dtype):
    check_layouts(shapes, dtype)


SIZES = st.integers(2, 40) | st.integers(2, 700)
STEPS = st.sampled_from([1, 1, 1, -1, 2])


@settings(max_examples=40)
@given(SIZES, SIZES, SIZES, st.tuples(*[STEPS] * 4), st.data())
def test_any_size_and_strides_in_vectors_of_either_width(m, k, n, steps, data):
    dtype, width = data.draw(st.sampled_from("fd")), data.draw(st.sampled_from([32, 64]))
    turns = data.draw(st.tuples(st.booleans(), st.booleans()))

    def view(x, rows, columns, down, across, is_turned):
        return (x.T if is_turned else x)[::down, ::across][:rows, :columns]

    def product(a, b):
        return view(a, m, k, *steps[:2], turns[0]) @ view(b, k, n, *steps[2:], turns[1])

    shapes = [(2 * m, 2 * k), (2 * k, 2 * n)]
    a, b = whole_numbers([x[:: -1 if turn else 1] for x, turn in zip(shapes, turns)], dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "_vector_bytes", lambda: width)
        np.testing.assert_array_equal(native(product)(a, b), product(a, b), strict=True)


@pytest.mark.parametrize("shapes", [*SHAPES[:6], *SHAPES[7:9], SHAPES[-1], ((5, 1), (1, 4))])
def test_a_sum_that_follows(shapes):
    def sums(a, b, c, whole, row, column, narrow):
        first = a @ b + whole, row + a @ c, column + (a + 1) @ b, (a + 2) @ b + narrow
        return *first, (a + 3) @ b + (a + 4) @ c + (a + 5) @ c + row, (x := (a + 6) @ b) + x

    a, b = whole_numbers(shapes, "d")
    shape = (a @ b).shape
    whole, row, column = whole_numbers([shape, shape[-1], (shape[-2], 1)], "d")
    args = a, b, b + 1, whole, row, column, row.astype("f")
    assert_close(native(sums)(*args), sums(*args), 0)


def test_broadcast_operands():
    def product(u, v):
        return np.broadcast_to(u[:, None], (40, 300)) @ np.broadcast_to(v[:, None], (300, 90))

    u, v = whole_numbers([40, 300], "d")
    np.testing.assert_array_equal(native(product)(u, v), product(u, v))


def test_an_infinity_reaches_only_its_own_row_and_column():
    a, b = (abs(x) + 1 for x in whole_numbers([(45, 1100), (1100, 75)], "f"))
    a[-1, -1] = b[0, -1] = np.inf
    expected = np.zeros((45, 75), bool)
    expected[-1] = expected[:, -1] = True
    np.testing.assert_array_equal(np.isposinf(native(np.matmul)(a, b)), expected)


def test_a_long_sum_is_added_in_stretches():
    a = np.full((4, 500_000), 0.1, "f")
    assert_close(native(lambda a: a @ a.T)(a), np.full((4, 4), 5000, "f"), 2e-5)


def test_the_bits_do_not_depend_on_the_threads():
    a, b = np.random.default_rng(0).normal(size=(2, 310, 310))
    product = native(np.matmul)
    with threadpool_limits(1):
        alone = product(a, b)
    np.testing.assert_array_equal(product(a, b), alone)


@pytest.mark.parametrize("shapes", [SHAPES[0], SHAPES[4], SHAPES[7]])
def test_blas_takes_large_products_where_it_has_more_threads(monkeypatch, shapes):
    monkeypatch.setattr(blas_calls, "usable_cores", lambda: 64)
    monkeypatch.setattr(blas_calls, "_LARGE", 1)
    monkeypatch.delattr(ProductKernel, "emit")
    check_layouts([(*x[:-2], x[-2] + 1, x[-1] + 1) for x in shapes], "f")
