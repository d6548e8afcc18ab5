"""Derivatives that other autodiff libraries were reported to get wrong, restated in plain NumPy.

Each case is (name, f, x, expected, order): the gradient (order 1) or Hessian (order 2) of f at x,
in x's dtype, to rtol 1e-9 and atol 1e-12. Expected values are closed forms, checked by finite
differences or mpmath. Each stands for a kind of fault.
"""

import numpy as np
import scipy.special


def case(name, f, x, expected, order=1, dtype="float64"):
    return name, f, np.array(x, dtype), np.array(expected, dtype), order


def _svd_rebuilt_energy(x):
    u, s, vt = np.linalg.svd(x, full_matrices=False)
    return np.sum(np.matmul(u * s, vt) ** 2)


def _truncated_power(x):
    z = np.fft.rfft(x, n=5, norm="ortho")
    return np.sum(np.real(z) ** 2 + np.imag(z) ** 2)


def _write_after_double_use(x):
    y = 2.0 * x
    before = y * y
    y[1] = 5.0 * x[0]
    return np.sum(before) + np.sum(y * np.array([1.0, 2.0, 3.0]))


def _write_one_slot_twice(x):
    y = 1.0 * x[:3]
    y[np.array([1, 1])] = x[3:]  # NumPy keeps the last value written
    return np.sum(y * np.array([2.0, 3.0, 5.0]))


def _kernel_with_zero_distances(x):
    points = np.array([0.0, 1.0])
    r = np.sqrt(((points[:, None] - points) / x[0]) ** 2)
    return np.sum((1 + r) * np.exp(-r))


def _masked_after_the_loss(x):
    y = np.array([1.0, np.nan, 4.0])
    return np.sum(((x[0] * np.array([1.0, 2.0, 3.0]) + x[1] - y) ** 2)[~np.isnan(y)])


CASES = [
    case(
        "broadcast_to_adds_leading_axis",
        lambda x: np.sum(np.broadcast_to(x, (3, 2)) * np.arange(6.0).reshape(3, 2)),
        [0.5, -1.5],
        [6, 9],
    ),
    case(
        "einsum_stretches_length_one_operand",
        lambda x: np.einsum("k,k->", x, np.array([-3.5])),
        [1, 2, 4],
        [-3.5, -3.5, -3.5],
    ),
    case(
        "gather_repeats_an_index",
        lambda x: np.sum(x[np.array([2, 0, 2, -1])] * np.array([1.0, 10.0, 100.0, 1000.0])),
        [0.3, 0.6, 0.9],
        [10, 0, 1101],
    ),
    case(
        "einsum_partial_trace",
        lambda x: np.sum(np.einsum("aba->b", x) * np.array([2.0, -5.0])),
        np.arange(8).reshape(2, 2, 2),
        [[[2, 0], [-5, 0]], [[0, 2], [0, -5]]],
    ),
    case(
        "prod_rows_with_one_and_two_zeros",
        lambda x: np.sum(np.prod(x, axis=1)),
        [[4, 0, -2], [0, 5, 0], [1, 2, 3]],
        [[0, -8, 0], [0, 0, 0], [6, 3, 2]],
    ),
    case(
        "cumprod_through_zeros", lambda x: np.sum(np.cumprod(x)), [3, 0, 4, 0, 5], [1, 15, 0, 0, 0]
    ),
    case(
        "expm1_far_negative",
        lambda x: 1e20 * np.sum(np.expm1(x)),
        [-45, -48],
        1e20 * np.exp([-45.0, -48.0]),
    ),
    case(
        "expit_saturated_on_both_sides",
        lambda x: 1e18 * np.sum(scipy.special.expit(x)),
        [42, -42],
        np.full(2, 1e18 / (4 * np.cosh(21.0) ** 2)),
    ),
    case(
        "det_of_rank_deficient_matrix",
        lambda x: np.linalg.det(x),
        [[1, 0, 2], [2, 0, 4], [3, 5, 1]],
        [[-20, 10, 10], [10, -5, -5], [0, 0, 0]],
    ),
    case(
        "cholesky_unread_triangle",
        lambda x: np.sum(np.linalg.cholesky(x)),
        [[9, 6], [6, 20]],
        [[1 / 9, 0], [1 / 6, 1 / 8]],
    ),
    case(
        "squared_norm_at_zero_residual",
        lambda x: np.linalg.norm(x - np.array([1.0, -2.0, 3.0])) ** 2 + x[0],
        [1, -2, 3],
        [1, 0, 0],
    ),
    case(
        "eigh_values_with_a_repeat",
        lambda x: np.sum(np.linalg.eigh(0.5 * (x + x.T))[0] ** 3),
        [[2, 1, 0], [1, 2, 0], [0, 0, 3]],
        [[15, 12, 0], [12, 15, 0], [0, 0, 27]],
    ),
    case(
        "svd_rebuild_with_tied_values",
        _svd_rebuilt_energy,
        [[0, 3, 0], [3, 0, 0], [0, 0, 5]],
        [[0, 6, 0], [6, 0, 0], [0, 0, 10]],
    ),
    case(
        "rfft_truncates_to_odd_n_ortho",
        _truncated_power,
        [1, -2, 4, 0, 7, 3, 9],
        [3, 0, 6, 2, 9, 0, 0],
    ),
    case(
        "angle_of_complex_number", lambda x: np.angle(x[0] + 1j * x[1]), [-3, 4], [-4 / 25, -3 / 25]
    ),
    case(
        "sort_matrix_down_columns",
        lambda x: np.sum(np.sort(x, axis=0) * np.arange(1.0, 7.0).reshape(3, 2)),
        [[9, 4], [1, 8], [5, 2]],
        [[5, 4], [1, 6], [3, 2]],
    ),
    case(
        "pad_reflect_wider_than_input",
        lambda x: np.sum(np.pad(x, (4, 3), mode="reflect") * np.arange(1.0, 11.0)),
        [0.5, 1.5, -2],
        [15, 30, 10],
    ),
    case(
        "tile_with_more_reps_than_axes",
        lambda x: np.sum(np.tile(x, (2, 1, 2)) * np.arange(8.0).reshape(2, 1, 4)),
        [1.5, -0.5],
        [12, 16],
    ),
    case(
        "diag_offset_of_tall_matrix",
        lambda x: np.sum(np.diag(x, -1) * np.array([3.0, 7.0])),
        np.arange(8).reshape(4, 2),
        [[0, 0], [3, 0], [0, 7], [0, 0]],
    ),
    case(
        "max_keeps_float32",
        lambda x: np.sum(np.max(x, axis=0) ** 2),
        [[1, 6, -3], [4, 2, -5]],
        [[0, 12, -6], [8, 0, 0]],
        dtype="float32",
    ),
    case(
        "sinc_hessian_at_zero",
        lambda x: np.sum(np.sinc(x)),
        [0, 1],
        np.diag([-(np.pi**2) / 3, 2]),
        order=2,
    ),
    case(
        "power_hessian_at_zero_base",
        lambda x: np.sum(x ** np.arange(4)),
        [0, 0, 0, 0],
        np.diag([0, 0, 2, 0]),
        order=2,
    ),
    case("write_after_double_use", _write_after_double_use, [1, 2, 3], [20, 16, 30]),
    case("write_one_slot_twice", _write_one_slot_twice, [1, 2, 3, 4, 5], [2, 0, 5, 0, 3]),
    case(
        "handwritten_sigmoid_far_negative",
        lambda x: np.sum(1 / (1 + np.exp(-x))),
        [-800, 0, 800],
        [0, 0.25, 0],
    ),
    case(
        "kernel_lengthscale_through_zero_distance",
        _kernel_with_zero_distances,
        [2],
        [np.exp(-0.5) / 4],
    ),
    case("missing_targets_masked_after_the_loss", _masked_after_the_loss, [2, 1], [22, 10]),
    case(
        "float16_max_over_many_ties",
        lambda x: np.max(x[0] * np.ones(131072, "float16")),
        [1],
        [1],
        dtype="float16",
    ),
]
