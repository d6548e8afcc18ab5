import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import autotape as at
from tests.modes import every_mode
from tests.oracle import assert_close
from tests.processes import python


def one_of_each(source):
    return (
        source.uniform((2, 3), -1, 4, np.float32),
        source.normal(),
        source.integers(5, -3, 1000),
        source.bernoulli(40, 0.3),
        source.permutation(9),
    )


@every_mode
def test_each_call_draws_what_the_eager_call_would(run):
    ours, reference = at.random.Generator(5), at.random.Generator(5)
    draw = run(lambda: one_of_each(ours))
    first, second = draw(), draw()
    assert_close([first, second], [one_of_each(reference), one_of_each(reference)], 1e-6)
    assert not any(np.array_equal(a, b) for a, b in zip(first, second))
    ours.seed(5)
    assert_close(draw(), first, 0)


def test_the_functions_share_one_seeded_generator():
    at.random.seed(2**64 - 1)
    assert_close(one_of_each(at.random), one_of_each(at.random.Generator(2**64 - 1)), 0)
    assert at.random.state.numpy()[1] == 5
    assert at.random.Generator().normal() != at.random.Generator().normal()


def test_distributions():
    source, n = at.random.Generator(0), 5000
    assert stats.kstest(source.uniform(n, 2, 5).numpy(), stats.uniform(2, 3).cdf).pvalue > 0.01
    assert stats.kstest(source.normal(n, 2, 5).numpy(), stats.norm(2, 5).cdf).pvalue > 0.01
    assert stats.kstest([source.uniform().numpy() for _ in range(500)], "uniform").pvalue > 0.01
    assert set(source.integers(n, -1, 3).tolist()) == {-1, 0, 1, 2}
    assert stats.binomtest(int(source.bernoulli(n, 0.2).sum()), n, 0.2).pvalue > 0.01
    rows = np.arange(20).reshape(10, 2).tolist()
    shuffled = source.permutation(rows).tolist()
    assert sorted(shuffled) == rows != shuffled


def test_neighbouring_seeds_and_counters_share_no_stream():
    sources = map(at.random.Generator, [0, 1, 2, 2**32])
    assert len({source.uniform().item() for source in sources for _ in range(4)}) == 16


def test_derivatives_reach_the_parameters():
    unit, source = at.random.Generator(1).normal(3).numpy(), at.random.Generator(1)
    total = at.grad(lambda mean, std: source.normal(None, mean, std).sum(), (0, 1))
    assert_close(total(np.zeros(3), 2.0), (np.ones(3), unit.sum()))


def test_the_examples_of_a_vmap_share_a_draw():
    rows = at.vmap(lambda x: x + at.random.normal(3))(np.zeros((2, 3)))
    assert np.array_equal(rows[0], rows[1])


def test_each_pass_of_a_scan_draws_anew():
    source, reference = at.random.Generator(3), at.random.Generator(3)
    steps = at.function(lambda: at.scan(lambda c, x: (c, source.normal()), 0.0, np.zeros(3))[1])
    assert list(steps()) == [reference.normal().item() for _ in range(3)]


def test_a_recomputed_function_sees_the_same_draw():
    source = at.random.Generator(3)
    f = at.recompute_grad(lambda x: x * source.normal())
    value, slope = at.value_and_grad(f)(1.0)
    assert value == slope
    assert source.state.numpy()[1] == 1


@every_mode
def test_threads_never_get_the_same_draw(run):
    source = at.random.Generator(0)
    draw = run(lambda: source.normal(2000)[0])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(lambda _: float(draw()), range(400)))) == 400
    finally:
        sys.setswitchinterval(interval)


def test_forked_children_repeat_only_seeded_draws():
    program = """
import os, autotape as at

unseeded, seeded, late, restored, released = map(at.random.Generator, [None, 1, None, None, 2])
late.seed(3)
restored.state.assign([4, 5])
released.seed()
compiled = at.function(at.random.Generator().normal)
compiled()

def draw():
    sources = at.random, unseeded, released, seeded, late, restored
    print(compiled(), *[source.normal().item() for source in sources], flush=True)

def family(depth):
    for _ in range(2 * (depth > 0)):
        if not os.fork():
            family(depth - 1)
            os._exit(0)
        os.wait()
    draw()

with at.GradientTape():
    family(2)
"""
    job = python("-W", "ignore::DeprecationWarning", "-c", program)
    assert job.stderr == ""
    columns = zip(*map(str.split, job.stdout.splitlines()))
    assert [len(set(column)) for column in columns] == [7, 7, 7, 7, 1, 1, 1]


def test_a_copy_continues_the_stream():
    source = at.random.Generator(4)
    source.normal()
    twins = copy.deepcopy(source), pickle.loads(pickle.dumps(source))
    assert twins[0].normal() == twins[1].normal() == source.normal()


@pytest.mark.parametrize(
    "draw",
    [
        lambda source: source.seed(-1),
        lambda source: source.normal(-1),
        lambda source: source.normal(2, mean=np.zeros((3, 2))),
        lambda source: source.uniform(2, dtype=int),
        lambda source: source.integers(2, 5, 5),
        lambda source: source.integers(2, 0, 300, np.uint8),
    ],
)
def test_a_bad_request_draws_nothing(draw):
    source = at.random.Generator(1)
    with pytest.raises(at.AutotapeError):
        draw(source)
    assert source.state.tolist() == [1, 0]
