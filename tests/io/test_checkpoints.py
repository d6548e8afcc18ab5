import collections
import os
import signal
from pathlib import Path

import fsspec
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import autotape as at
from autotape.io import CheckpointError, load, restore, save
from tests.oracle import assert_close
from tests.processes import ROOT, python

Layer = collections.namedtuple("Layer", "w b")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def test_a_nest_comes_back(path):
    grid = np.arange(6.0).reshape(2, 3)
    layer = Layer(at.Variable(grid), at.tensor(grid).T)
    save(path, {"z": [layer, None], 3: (grid[:, ::2], 7, 0.5, True), "empty": {}})
    got = load(path)
    assert list(got) == ["z", 3, "empty"]
    assert_close(got["z"][0], {"w": grid, "b": grid.T}, 0)
    assert_close(got[3][0], grid[:, ::2], 0)
    assert repr((got["z"][1], got[3][1:], got["empty"])) == "(None, (7, 0.5, True), {})"
    assert_close(safetensors.numpy.load_file(path)["z.0.w"], grid, 0)


@pytest.mark.parametrize("dtype", "? u1 i2 u8 >i4 f2 f4 f8 c8 c16 >c16".split())
def test_every_dtype_and_shape_comes_back(path, dtype):
    for shape in [(), (0, 2), (2, 3)]:
        x = np.full(shape, 1 + 2j if "c" in dtype else 1, dtype)
        save(path, x)
        assert_close(load(path), x.astype(x.dtype.newbyteorder("=")), 0)
        assert np.array_equal(restore(path, np.zeros_like(x)), x)
        assert load(path).flags.writeable


def test_restore_writes_in_place(path):
    save(path, [np.ones(2), np.ones(2), np.ones(2), {"epoch": 4, "best": np.float32(2)}])
    leaves = at.Variable(np.zeros(2)), at.tensor(np.zeros(2)), np.zeros(2)
    counts = {"epoch": 0, "best": np.float32(0)}
    restore(path, [*leaves, counts])
    assert_close(leaves, [np.ones(2)] * 3, 0)
    assert repr(counts) == repr({"epoch": 4, "best": np.float32(2)})


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ({"b": np.zeros(3)}, r"'b' has shape \(3,\), but \(2,\)"),
        ({"b": np.zeros(2, "f")}, "'b' has dtype float32, but float64"),
        ({"b": np.zeros(2), "c": 1}, "'c' is not in the file"),
        ({}, "'b' is only in the file"),
        ({"b": np.broadcast_to(0.0, 2)}, "read-only"),
        ({"b": np.broadcast_to(at.tensor(0.0), 2)}, "read-only"),
        ({"b": (0.0, 0.0)}, "not in the file"),
    ],
)
def test_a_restore_that_does_not_fit_changes_nothing(path, rest, message):
    save(path, {"a": 1.0, "b": np.ones(2)})
    first = at.Variable(0.0)
    with pytest.raises(at.AutotapeError, match=message):
        restore(path, {"a": first, **rest})
    assert first == 0
    assert restore(path, {"a": first}, partial=True)["a"] == 1


def new_run():
    weights = {"late": at.Variable([1.0, 2.0]), "w": at.Variable(np.float32([[3, 4]]))}
    return {"optimizer": at.optim.Adam(0.1), "weights": weights, "rng": at.random.Generator(1)}


def train(run, *names):
    variables = [run["weights"][name] for name in names]
    run["optimizer"].apply_gradients((v * run["rng"].normal(v.shape), v) for v in variables)
    return [v.numpy() for v in run["weights"].values()]


def test_an_optimizer_is_restored_whether_it_is_fresh_or_ahead(path):
    run = new_run()
    train(run, "w")
    save(path, run)
    want = train(run, "w", "late")
    assert_close(train(restore(path, new_run()), "w", "late"), want, 0)
    assert_close(train(restore(path, run), "w", "late"), want, 0)
    with pytest.raises(CheckpointError, match=r"optimizer\.mean\.weights\.w"):
        restore(path, {**new_run(), "optimizer": at.optim.RMSprop()})
    with pytest.raises(CheckpointError, match="velocity"):
        restore(path, {**new_run(), "optimizer": at.optim.SGD(0.1, 0.9)}, partial=True)


def test_an_optimizer_without_its_variables(path):
    run, fresh = new_run(), new_run()
    train(run, "w", "late")
    with pytest.raises(at.AutotapeError, match=r"optimizer\.state\(variables\)"):
        save(path, run["optimizer"])
    save(path, state := run["optimizer"].state(run["weights"]))
    assert_close(restore(path, fresh["optimizer"].state(fresh["weights"])), state, 0)


def test_a_checkpoint_of_format_1_still_opens():
    fixture = ROOT / "tests" / "fixtures" / "checkpoint-1.safetensors"
    run, want = new_run(), new_run()
    train(want, "w")
    extras = {"epoch": 0, "phases": np.zeros(1, complex)}
    restore(fixture, run | {"extras": extras})
    assert extras == {"epoch": 3, "phases": [1 + 2j]} == load(fixture)["extras"]
    assert_close(train(run, "w", "late"), train(want, "w", "late"), 1e-6)


def test_a_killed_run_continues_bit_for_bit(tmp_path):
    script, whole, broken = Path(__file__).with_name("resumable.py"), tmp_path / "a", tmp_path / "b"
    assert python(script, whole, 8).stderr == ""
    assert python(script, broken, 4, "kill").returncode == -signal.SIGKILL
    assert load(broken)["done"] == 3
    assert python(script, broken, 8).stderr == ""
    assert_close(load(broken), load(whole), 0)


def test_a_write_that_runs_out_of_room_leaves_the_previous_file(path):
    save(path, [1])
    program = (
        "import resource, sys, numpy as np, autotape as at\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "at.io.save(sys.argv[1], np.ones(100_000))"
    )
    assert "OSError" in python("-B", "-c", program, path).stderr
    assert load(path) == [1]
    assert os.listdir(path.parent) == [path.name]


def test_a_save_keeps_links_and_permissions_and_makes_folders(tmp_path):
    target, link = tmp_path / "new" / "folder" / "[1].gz", tmp_path / "latest"
    save(target, 1)
    target.chmod(0o600)
    link.symlink_to(target)
    save(f"file://{link}", 2)
    assert load(target) == 2
    assert target.stat().st_mode & 0o777 == 0o600


def test_damaged_and_foreign_files_change_nothing(path):
    save(path, {"w": np.ones(4)})
    good, w = path.read_bytes(), at.Variable(np.zeros(4))
    files = {good[:cut]: "truncated" for cut in [0, *range(9, len(good), 7)]} | {
        good[:-1] + b"\0": "checksum",
        good + b"more": "damaged",
        good.replace(b'version":"1"', b'version":"2"'): "upgrade autotape",
        good.replace(b"crc32", b"crc33"): "metadata is damaged",
        b"PK\x03\x04" + bytes(99): "torch.save",
        b"<html>Not found</html>": "not in the safetensors format",
        b"\xff" * 8 + b"{}": "damaged",
    }
    for data, message in files.items():
        path.write_bytes(data)
        for read in (load, lambda path: restore(path, {"w": w})):
            with pytest.raises(CheckpointError, match=message):
                read(path)
    assert not w.any()


def test_every_flipped_bit_is_an_error(path):
    save(path, {"a0": np.ones((1, 2), "i2"), "é": [1j, True], 7: np.zeros((0, 3), "f")})
    good, store = path.read_bytes(), fsspec.filesystem("memory")
    for bit in range(8 * len(good)):
        damaged = bytearray(good)
        damaged[bit // 8] ^= 1 << bit % 8
        store.pipe_file("flipped", bytes(damaged))
        for read in (load, lambda url: restore(url, {}, partial=True)):
            with pytest.raises(CheckpointError):
                read("memory://flipped")


def test_another_tool_may_write_a_checkpoint_again(path):
    save(path, nest := {"w": [1.0, 2j], "b": 3})
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata() | {"format": "pt"}
    path.write_bytes(safetensors.numpy.save(safetensors.numpy.load(path.read_bytes()), metadata))
    assert load(path) == nest


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_file_from_another_tool_loads(path, dtype):
    dtype = np.dtype(getattr(ml_dtypes, dtype))
    every_value = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    safetensors.numpy.save_file({"layers.0.weight": every_value}, path, {"format": "pt"})
    np.testing.assert_array_equal(
        load(path)["layers.0.weight"], every_value.astype("f"), strict=True
    )
    nest = restore(path, {"layers": [{"weight": np.zeros(every_value.size, "f")}]})
    np.testing.assert_array_equal(nest["layers"][0]["weight"], every_value.astype("f"))


@pytest.mark.parametrize(
    ("nest", "message"),
    [
        ({"a.b": 1, "a": {"b": 2}}, "'a.b' is taken"),
        ({"name": "text"}, "'name' is a str"),
        ({"g": at.IndexedSlices([1.0], [0], (2,))}, "IndexedSlices"),
        ({(1, 2): 3}, "keys"),
        ({"x": np.array([None])}, "no dtype object"),
    ],
)
def test_what_cannot_be_saved(path, nest, message):
    with pytest.raises(at.AutotapeError, match=message):
        save(path, nest)
    assert not path.exists()


@pytest.mark.parametrize("action", [save, restore])
def test_a_trace_refuses_to_freeze_a_file(path, action):
    with pytest.raises(at.AutotapeError, match="between the calls"):
        at.function(lambda: action(path, at.Variable(1.0)))()


def test_a_masked_array_is_refused_rather_than_saved_without_its_mask(path):
    at.io.save(path, {"x": np.ones(2)})
    with pytest.raises(at.AutotapeError, match="'x' is a masked array"):
        at.io.save(path, {"x": np.ma.array([1.0, 2.0], mask=[True, False])})
    assert at.io.load(path)["x"].tolist() == [1, 1]
