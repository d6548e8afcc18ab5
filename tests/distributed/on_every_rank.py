"""Checks that hold on each rank of a job of any size. Prints `passed` once for each rank."""

import numpy as np
import optree
import pytest

import autotape as at
from autotape.distributed import _ops, all_gather, all_reduce, barrier, broadcast, rank, size
from autotape.distributed._world import world
from tests.oracle import assert_close

RANKS = range(size())
LAST = size() - 1


def nest_of(r):
    return {
        "small": [np.full((2, 3), r + 1.0).T, np.float32(r), np.float16([r]), np.zeros((0, 2))],
        "others": (np.int32([r, 1]), np.array([r * 1j]), None),
        "buckets": [np.full(n, r + 0.5) for n in (100_000, 200_000, 100_000)],
    }


def stacked(combine):
    return optree.tree_map(lambda *xs: combine(np.stack(xs)), *map(nest_of, RANKS))


def check_values(run):
    mine = nest_of(rank())
    assert_close(run(all_reduce)(mine), stacked(lambda x: x.sum(0, x.dtype)), 0)
    assert_close(run(all_reduce)(mine, "mean"), stacked(lambda x: x.mean(0)), 1e-15)
    assert_close(run(all_gather)(mine), stacked(lambda x: x), 0)
    assert_close(run(broadcast)(mine, LAST), nest_of(LAST), 0)
    assert_close(mine, nest_of(rank()), 0)
    assert run(all_reduce)(np.True_) == size()
    shuffled = {"a": 1.0, "b": 2.0} if rank() else {"b": 2.0, "a": 1.0}
    assert run(all_reduce)(shuffled, "mean") == {"a": 1, "b": 2}
    variable = at.Variable(rank() + 5)
    run(lambda: (barrier(), broadcast(variable)))()
    assert variable == 5


def check_derivatives(run):
    """Each rank's gradient is its part of the gradient of the sum of all targets."""

    def target(r, x, total, root, everyone):
        return np.sum(np.sin(total * (r + 1)) * x + root**3 * r + everyone[r - 1] ** 2 * x)

    def distributed(x):
        total, _ = all_reduce((x**2, np.int64(1)), "mean")
        return target(rank(), x, total, broadcast(x, LAST), all_gather(x))

    def whole(xs):
        return sum(target(r, xs[r], np.mean(xs**2, axis=0), xs[LAST], xs) for r in RANKS)

    xs, vs = np.random.default_rng(0).normal(size=(2, size(), 3))
    x, v, slope = xs[rank()], vs[rank()], at.grad(whole)(xs)
    assert_close(run(at.grad(distributed))(x), slope[rank()])
    assert_close(at.grad(run(distributed))(x), slope[rank()])
    assert_close(all_reduce(at.jvp(run(distributed), (x,), (v,))[1]), np.sum(slope * vs))
    assert_close(run(lambda x: at.hvp(distributed, x, v))(x), at.hvp(whole, xs, vs)[rank()])
    assert_close(run(at.vmap(all_gather))(x), xs.T)


def check_sparse_gradients(run, rows_of):
    def gradient(r):
        return at.IndexedSlices(np.full((rows_of(r), 2), r + 1.0), np.arange(rows_of(r)), (9, 2))

    got, dense = run(all_reduce)([gradient(rank()), np.ones(1)], "mean")
    assert got.values.shape == (sum(map(rows_of, RANKS)), 2)
    assert_close(np.asarray(got), np.mean([np.asarray(gradient(r)) for r in RANKS], axis=0))
    assert dense == 1


def check_disagreements(run):
    for mine, others, message in [
        (np.ones((2, 3)), np.ones((3, 2)), r"(?s)rank 0.*\(2, 3\).*rank 1.*\(3, 2\)"),
        (np.ones(2), np.ones(2, int), "float64"),
        ({"a": np.ones(1)}, {"b": np.ones(1)}, "'b'"),
        ([None, np.ones(1)], [np.ones(1), None], "None"),
        ([None], [np.ones(1)], "None"),
    ]:
        with pytest.raises(at.AutotapeError, match=message):
            run(all_reduce)(others if rank() else mine)
    with pytest.raises(at.AutotapeError, match="barrier"):
        run(lambda: barrier() if rank() else all_gather(1))()


class Narrow:
    """A communicator that refuses a large buffer, as Open MPI does from 2 GiB."""

    limit = 100_001

    def __getattr__(self, name):
        def call(*arguments):
            assert all(np.asarray(x).nbytes <= self.limit for x in arguments)
            return getattr(world(), name)(*arguments)

        return call


def check_large_messages():
    def ramp(r):
        return np.arange(100_003.0) * (r + 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_ops, "world", Narrow)
        patch.setattr(_ops, "_MESSAGE_BYTES", Narrow.limit)
        check_values(lambda f: f)
        assert_close(all_reduce(ramp(rank())), sum(map(ramp, RANKS)), 0)
        assert_close(all_gather(ramp(rank())), np.stack([ramp(r) for r in RANKS]), 0)
        assert_close(broadcast(ramp(rank()), LAST), ramp(LAST), 0)


if size() > 1:
    check_large_messages()
for run in (lambda f: f), at.function(backend="numpy"), at.function:
    check_values(run)
    check_derivatives(run)
    check_sparse_gradients(run, lambda r: 3)
    if size() > 1:
        check_disagreements(run)
check_sparse_gradients(lambda f: f, lambda r: 2 * r)
print("passed")
