"""The loader, on files that were damaged by accident or edited on purpose."""

import contextlib
import copy
import random
import struct
from pathlib import Path

import fsspec
import numpy as np
import pytest

import autotape as at
from autotape.graph import GraphFileError
from autotape.graph._saved import container
from tests.fixtures import saved_v1

URL = "memory://saved/edited.atf"
FILE = Path(saved_v1.__file__).with_suffix(".atf").read_bytes()
X = np.arange(6.0).reshape(2, 3)


def load(file, backend="numpy"):
    fsspec.filesystem("memory").pipe_file(URL, file)
    return at.graph.load(URL, backend=backend)


def parts(f, *args):
    at.graph.save(URL, f, args)
    description, data = container.unpack(fsspec.filesystem("memory").cat_file(URL))
    return description, bytes(data)


def test_any_truncation_or_changed_byte_is_refused():
    rng = random.Random(0)
    for size in [*range(1, 80), *rng.sample(range(80, len(FILE)), 100), len(FILE) - 1]:
        with pytest.raises(GraphFileError, match="truncated"):
            load(FILE[:size])
    for at_byte in [*range(80), *rng.sample(range(len(FILE)), 100)]:
        damaged = bytearray(FILE)
        damaged[at_byte] ^= 1 << rng.randrange(8)
        with pytest.raises(GraphFileError):
            load(bytes(damaged))


def test_every_flipped_bit_is_refused():
    good = container.pack(*parts(lambda x: x * X, X))
    assert load(good)(X).tolist() == (X * X).tolist()
    for bit in range(8 * len(good)):
        damaged = bytearray(good)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(GraphFileError):
            load(bytes(damaged))


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (b"", "not a saved function"),
        (b"\x80\x04pickle" * 20, "not a saved function"),
        (b"\x02" + FILE[1:], "version 2.*upgrade"),
        (FILE + b"\0", "corrupt"),
        (FILE[:16] + struct.pack("<Q", 2**60) + FILE[24:], "oversized"),
        (container.pack([], b""), "corrupt"),
    ],
    ids=range(6),
)
def test_the_reason_is_given(file, reason):
    with pytest.raises(GraphFileError, match=f"edited.atf.*{reason}"):
        load(file)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (["add", [0, 2], {}], "cyclic"),
        (["cond", [0], {"true": {"graph": 0}, "false": {"graph": 0}}], "cyclic"),
        (["broadcast_to", [0], {"shape": [2**40, 2, 3]}], "oversized"),
        (["eval", [0], {}], "lacks"),
        (["call", [0], {}], "cannot hold"),
        (["add", [0, 0, 0], {}], "3 operands"),
        (["sign", [0, 0], {}], "2 operands"),
        (["sin", [0], {"out": None}], "'out'"),
        (["transpose", [0], {"axes": [1, 1]}], "'axes'"),
        (["transpose", [0], {"axes": [0]}], "'axes'"),
        (["reshape", [0], {"shape": [-2, -3]}], "'shape'"),
        (["reshape", [0], {"shape": [7]}], "do not fill"),
        (["sum", [0], {"axis": [2], "keepdims": False}], "'axis'"),
        (["roll", [0], {"shift": 1, "axis": -1}], "'axis'"),
        (["concatenate", [0, 0], {"axis": 0, "sizes": [2]}], "fit together"),
        (["getitem", [0], {"index": [2]}], "out of bounds"),
        (["getitem", [0, 0], {"index": []}], "fit together"),
        (["getitem", [0, 1, 1, 1], {"index": []}], "fit together"),
        (["windows", [0], {"size": 4, "axis": 1}], "does not fit"),
        (["matmul", [0, 0], {}], "inner dimensions"),
        (["matmul", [1, 1], {}], "too few axes"),
        (["kinked", [1, 0], {}], "fit together"),
        (["astype", [0], {"dtype": {"dtype": "object"}}], "object"),
        (["sinc_derivative", [0], {"order": 10**9}], "'order'"),
        (["matrix_function", [0], {"name": "test"}], "'name'"),
    ],
    ids=lambda x: x[0] if isinstance(x, list) else "",
)
def test_a_node_that_a_backend_must_not_see(node, reason):
    description, data = parts(lambda x, i: np.sin(x), X, np.int64(0))
    description["traces"][0]["graphs"][0]["nodes"] = [node]
    with pytest.raises(GraphFileError, match=reason):
        load(container.pack(description, data))


@pytest.mark.parametrize("branches", [1, 2])
def test_deep_or_exponential_nesting_is_oversized(branches):
    description, data = parts(lambda p: p, np.True_)
    graphs = description["traces"][0]["graphs"]
    for i in range(40):
        params = {"true": {"graph": i}, "false": {"graph": i if branches == 2 else 0}}
        graphs.append({**graphs[0], "nodes": [["cond", [0, 0], params]], "outputs": [1]})
    with pytest.raises(GraphFileError, match="oversized"):
        load(container.pack(description, data))


def test_sizes_are_checked_again_for_each_call():
    f = at.function(lambda x, y: x * y, input_signature=[(None,), (None,)])
    description, data = parts(f, np.ones(3), np.ones(3))
    description["traces"][0]["conditions"] = []
    with pytest.raises(GraphFileError, match="do not broadcast"):
        load(container.pack(description, data), "native")(np.ones(9), np.ones(2))


def test_pivots_are_data_and_are_checked_when_they_are_used():
    description, data = parts(lambda a, i: a + 0, np.eye(2), np.zeros((1, 2), "i4"))
    node = ["solve_factored", [0, 0, 0, 1], {"transposed": False}]
    description["traces"][0]["graphs"][0]["nodes"] = [node]
    with pytest.raises(IndexError, match="pivot"):
        load(container.pack(description, data), "native")(np.eye(2), np.array([[10**9, 0]], "i4"))


@pytest.mark.parametrize("backend", ["numpy", "native", "xla"])
def test_names_never_become_code(backend):
    name = '"); raise SystemExit #\n}\ndefine void @f() {'
    w = at.Variable(2.0, name=name)
    at.graph.save(URL, lambda x: {name: at.graph.named(x * w, name)}, (3.0,))
    loaded = at.graph.load(URL, backend=backend)
    assert loaded(3.0) == {name: 6} and loaded.variables[0].name == name


def places(x):
    for key, item in x.items() if isinstance(x, dict) else enumerate(x):
        yield x, key
        if isinstance(item, dict | list):
            yield from places(item)


def mutated(description, rng):
    description = copy.deepcopy(description)
    everywhere = list(places(description))
    (holder, key), (other, other_key) = rng.choice(everywhere), rng.choice(everywhere)
    old, odd = holder[key], [None, -1, 0, 2**40, 2**70, 0.5, "", [], {}, [[]], True]
    if type(old) is int and rng.random() < 0.7:
        holder[key] = old + rng.choice([-2, -1, 1, 2])
    elif rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice([other[other_key], rng.choice(odd)]))
    return description


def busy(x):
    y = np.concatenate([np.roll(x, 1, 1), x[::-1, :].T.reshape(2, 3)])
    y[np.array([0, 3]), 1] = np.cumsum(x, 1).max(1)
    return at.scan(lambda c, row: (np.tanh(c + row), c), x[0], y)[1] @ x.T


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_fuzzed_descriptions_are_refused_or_run_safely(backend, rounds=300):
    rng, opened = random.Random(backend), 0
    description, data = container.unpack(FILE) if backend == "numpy" else parts(busy, X)
    for _ in range(rounds):
        try:
            loaded = load(container.pack(mutated(description, rng), bytes(data)), backend)
        except GraphFileError:
            continue
        opened += 1
        if backend == "native":  # the other file has a while_loop, which an edit can make endless
            with contextlib.suppress(at.AutotapeError, IndexError):
                loaded(X)
    assert 0 < opened < rounds / 2
