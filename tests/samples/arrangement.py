"""Shapes, joins, copies, creation, selection, padding and diagonals."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.samples.table import row


def rearrangement(build):
    """These are linear, so differences of NumPy's own results are an exact, and quick, oracle."""
    return row(build.__name__, build, oracle="differences")


@rearrangement
def flips(d):
    x = d.array(d.shape(2))
    axes, k, axis, start = d.axes(x.ndim), d.integer(-4, 4), d.axis(x.ndim), d.integer(-2, x.ndim)

    def f(xp, x):
        turned = xp.rot90(x, k, (-1, 0)), xp.rollaxis(x, axis, start)
        return xp.flip(x, axes), xp.fliplr(x), xp.flipud(x), *turned

    return f, x


@rearrangement
def more_axes(d):
    def f(xp, x, y):
        return xp.atleast_1d(x), xp.atleast_2d(x, y), xp.atleast_3d(y), xp.broadcast_arrays(x, y)

    return f, *d.arrays(2)


@rearrangement
def copies(d):
    def f(xp, x):
        ordered = xp.ascontiguousarray(x.T), xp.asfortranarray(x), xp.require(x.T, None, "CWO")
        same = xp.asarray(x), xp.asanyarray(x), xp.asarray_chkfinite(x)
        return xp.copy(x), xp.astype(x, complex), *ordered, *same

    return f, d.array()


@rearrangement
def filled(d):
    def f(xp, x, value):
        sizes = xp.shape(x), xp.ndim(x), xp.size(x)
        like = xp.zeros_like(x), xp.ones_like(x, shape=sizes[1:]), xp.empty_like(x, bool) & False
        return *like, xp.full_like(x, value, order="F"), xp.full(sizes[0], value)

    shape = d.shape()
    return f, d.array(shape), d.array(*d.broadcastable(1, shape))


@rearrangement
def stacks(d):
    def f(xp, x, y):
        pair = [x, y]
        stacked = xp.vstack(pair), xp.hstack(pair), xp.dstack(pair), xp.column_stack(pair)
        return *stacked, xp.append(x, y), xp.block([pair, pair[::-1]])

    shape = d.shape()
    return f, d.array(shape), d.array(shape, complex=True)


@rearrangement
def splits(d):
    x, axis, cuts = d.array((2, 4, 2)), d.axis(3), d.choice(2, [1, -1], [3, 1, 9])

    def f(xp, x):
        by_name = xp.hsplit(x, cuts), xp.vsplit(x, 1), xp.dsplit(x, 2)
        return xp.split(x, cuts, axis), xp.array_split(x, 3, axis), xp.unstack(x[0]), by_name

    return f, x


@rearrangement
def repeats(d):
    x = d.array(d.shape(1))
    axis, reps, shape = d.axis(x.ndim), d.shape(0, 3, 0, 2), d.shape()
    counts = d.choice(2, d.integers(x.shape[axis], 0, 3), 0)

    def f(xp, x):
        return xp.repeat(x, counts, axis), x.repeat(2), xp.tile(x, reps), xp.resize(x, shape)

    return f, x


@rearrangement
def takes(d):
    x = d.array(d.shape(1))
    axis, mode = d.axis(x.ndim), d.choice("wrap", "clip")
    n = x.shape[axis]

    def f(xp, x, i, j):
        taken = xp.take(x, i, axis), x.take(3 * i, mode=mode), xp.take_along_axis(x, j, axis)
        place = xp.unravel_index(xp.argmax(x), x.shape)
        return (
            *taken,
            place,
            xp.ravel_multi_index(place, x.shape, mode, "F"),
            xp.ix_(i.ravel(), [0]),
        )

    return f, x, d.integers(d.shape(0, 2), -n, n), d.integers(x.shape, -n, n)


@rearrangement
def insertions(d):
    x = d.array(d.shape(1, min_side=2))
    axis = d.choice(d.axis(x.ndim), None)
    at = d.choice(1, [-1], [2, 0, 0], slice(None, None, 2), [])
    gone = d.choice(-1, [1, 0, 1], slice(1, None, 2), [])

    def f(xp, x, value, i):
        return xp.insert(x, at, value, axis), xp.delete(x, gone, axis), xp.delete(x, i, axis)

    return f, x, d.array(()), d.integers((), -2, 2)


@row("counted_selections", oracle="differences", batches=False)
def counted_selections(d):
    x = d.array(d.shape(1))
    axis, trim = d.axis(x.ndim), d.choice("fb", "f", "b")

    def f(xp, x, mask):
        kept = x * (x > 0)
        places = xp.nonzero(kept), xp.flatnonzero(kept), xp.argwhere(kept)
        return xp.compress(mask, x, axis), xp.extract(x > 0, x), xp.trim_zeros(kept, trim), places

    return f, x, d.mask(x.shape[axis])


def padding(name, *modes):
    def build(d):
        x = d.array(d.shape(1, 2))
        widths = d.choice(d.integers((x.ndim, 2), 0, 10), 2, (0, 3))

        def f(xp, x, ends):
            return [xp.pad(x, widths, **mode(ends)) for mode in modes]

        return f, x, d.array(d.choice((), (2,), (x.ndim, 2)))

    row(name, build, oracle="differences")


padding(
    "pad_with_values",
    lambda ends: {},
    lambda ends: {"constant_values": ends},
    lambda ends: {"mode": "linear_ramp", "end_values": ends},
)
padding(
    "pad_with_copies",
    *[lambda _, mode=mode: {"mode": mode} for mode in ("edge", "wrap", "reflect", "symmetric")],
)
padding(
    "pad_with_odd_reflections",
    lambda _: {"mode": "reflect", "reflect_type": "odd"},
    lambda _: {"mode": "symmetric", "reflect_type": "odd"},
)
padding(
    "pad_with_statistics",
    lambda _: {"mode": "maximum", "stat_length": 2},
    lambda _: {"mode": "minimum"},
    lambda _: {"mode": "mean", "stat_length": (1, 3)},
)


@rearrangement
def diagonals(d):
    x, k = d.array(d.shape(2)), d.integer(-2, 2)
    axes = d.rng.permutation(x.ndim)[:2].tolist()

    def f(xp, x):
        last = xp.linalg.diagonal(x, offset=k), xp.linalg.trace(x, offset=k)
        return xp.diagonal(x, k, *axes), xp.trace(x, k, *axes), *last

    return f, x


@rearrangement
def triangles(d):
    k = d.integer(-2, 2)
    return lambda xp, x: (xp.tril(x, k), xp.triu(x, k), xp.diagflat(x, k)), d.array(d.shape(1))


@rearrangement
def sliding_windows(d):
    x = d.array(d.shape(1, 3, 3, 6))
    axes = d.choice((0,), (-1, 0), (0, 0))
    sizes = [d.integer(1, x.shape[0])] if len(axes) == 1 else [2, d.integer(1, 2)]
    return lambda xp, x: sliding_window_view(x * x, sizes, axes), x


@row("spaced", oracle="differences")
def spaced(d):
    num, endpoint, axis, sign = d.integer(2, 5), d.flag(), d.choice(0, -1), d.choice(1, -1)

    def f(xp, a, b, base):
        return (
            xp.linspace(a, b, num, endpoint, retstep=True, axis=axis),
            xp.logspace(a, b, num, endpoint, base, axis=axis),
            xp.geomspace(sign * a, sign * b, num, endpoint, axis=axis),
        )

    return f, *d.arrays(3, 0.5, 2)


@rearrangement
def meshgrid(d):
    options = {"sparse": d.flag(), "indexing": d.choice("xy", "ij"), "copy": d.flag()}
    xs = [d.array(d.shape(0, 1)) for _ in range(d.integer(1, 3))]
    return lambda xp, *xs: xp.meshgrid(*xs, **options), *xs


def written(write, x):
    x = x.copy()
    write(x)
    return x


@rearrangement
def writes_at_positions(d):
    x = d.array(d.shape(2, 2))
    axis, mode, wrap = d.axis(2), d.choice("wrap", "clip"), d.flag()

    def f(xp, x, v, i):
        return (
            written(lambda a: xp.put(a, 3 * i, v, mode), x),
            written(lambda a: xp.put_along_axis(a, i, x * x, axis), x),
            written(lambda a: xp.fill_diagonal(a.T, v, wrap), x),
        )

    return f, x, d.array(), d.integers(x.shape, -x.shape[axis], x.shape[axis])


@rearrangement
def writes_under_masks(d):
    x = d.array(d.shape(1))

    def f(xp, x, v, mask):
        return (
            written(lambda a: xp.putmask(a, mask, v), x),
            written(lambda a: xp.place(a, mask, v), x),
            written(lambda a: xp.copyto(a, v.sum(), where=mask), x),
        )

    return f, x, d.array(), d.mask(x.shape)


@rearrangement
def applied(d):
    x = d.array(d.shape(1, 3, 1, 2))
    axis = d.axis(x.ndim)

    def f(xp, x):
        along = xp.apply_along_axis(lambda line, by: xp.outer(line, line) * by, axis, x, by=2)
        return along, xp.apply_over_axes(xp.sum, x, [0, -1])

    return f, x


@rearrangement
def joined_by_index(d):
    directive = d.choice("0,2", "1,2,0", "-1,3,1")

    def f(xp, v, s):
        bent = xp.vectorize(lambda a, b: (a * b, a - b))(v, b=s)
        return xp.r_[v, 0, s, 1:3, s : 2 * s : 3j], xp.c_[v, v * s], xp.r_[directive, v, v], bent

    return f, d.array(d.shape(1, 1)), d.array(())


@rearrangement
def questions(d):
    def f(xp, x):
        sharing = xp.shares_memory(x[0], x[1:]), xp.may_share_memory(x[:, 0], x[:, 1])
        types = xp.result_type(x, 1j), xp.common_type(x)
        places = xp.diag_indices_from(x), xp.tril_indices_from(x), xp.triu_indices_from(x, 1)
        texts = xp.array2string(x[:0]), xp.array_repr(x[:0]), xp.array_str(x[:0])
        answers = (
            *sharing,
            *map(bool, texts),
            xp.isscalar(x),
            xp.can_cast(x, "float32"),
            *xp.einsum_path("ij,jk", x, x)[0][1],
        )
        return [x.astype(t) for t in types], [x[i] for i in places], np.array(answers)

    return f, d.array((3, 3))


@rearrangement
def fresh_arrays(d):
    def f(xp, x):
        filled = xp.empty(xp.size(x), x.dtype, like=x)
        filled[:] = x.ravel()
        n = xp.sum(xp.ones(2, int) + xp.zeros_like(x, int, shape=2))
        return filled, xp.zeros(n), xp.ones(n)

    return f, d.array()


@rearrangement
def complex_views(d):
    def f(xp, x):
        y = x * x
        z = y.view(np.result_type(y.dtype, 1j))
        z *= z
        return y, z, (z * 2j).view(y.dtype)

    return f, d.array((*d.shape(0, 2), 4))


@row("arange_fromiter", oracle="differences", batches=False, float32=False)
def _(d):
    def f(xp, start, step):
        steps = xp.arange(start, start + 3.5 * step, step)
        frequencies = xp.fft.fftfreq(4, step), xp.fft.rfftfreq(5, step)
        table = xp.fromfunction(lambda i, j, by: i * by + j, (2, 3), by=step)
        return steps, xp.fromiter((x * x for x in steps), float, 3), frequencies, table

    return f, d.array(()), d.array((), 0.5, 1)
