"""Values on one of JAX's devices: they stay there, and steps update variables in place."""

import copy
import threading
import warnings
from contextlib import contextmanager

import jax
import numpy as np
import pytest

import autotape as at
from autotape._backends.xla import accelerators, programs, residents
from tests.oracle import DEVICE, assert_close
from tests.processes import python

RNG = np.random.default_rng(0)
INPUTS, LABELS = RNG.normal(size=(32, 20)), RNG.normal(size=(32, 10))
FIRST = RNG.normal(size=(20, 30)) / 5, RNG.normal(size=30), RNG.normal(size=(30, 10)) / 5


def there(x, dtype=None):
    return at.tensor(x, dtype, device=DEVICE)


NAME = there(0.0).device


@contextmanager
def transfers():
    """Gives the bytes that went to and came from the device in the block, after it."""

    def totals():
        found = at.runtime.counters()["transferred_bytes"]
        return np.array([found.get((NAME, direction), 0) for direction in ("to", "from")])

    before, moved = totals(), []
    yield moved
    moved += (totals() - before).tolist()


def address(variable):
    return variable._data.payload.jax.unsafe_buffer_pointer()


def training(device, optimizer, dropout=0.0):
    weights, source = [at.Variable(x, device=device) for x in FIRST], at.random.Generator(0)

    def step(x, y):
        with at.GradientTape() as tape:
            hidden = np.tanh(x @ weights[0] + weights[1])
            hidden = at.nn.dropout(hidden, dropout, generator=source) if dropout else hidden
            loss = np.mean((hidden @ weights[2] - y) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
        return loss

    return step, weights, [at.tensor(x, device=device) for x in (INPUTS, LABELS)]


def test_the_counter_counts():
    with transfers() as moved:
        x = there(INPUTS)
    assert moved == [INPUTS.nbytes, 0]
    with transfers() as moved:
        np.sin(x).numpy(), x.to_device("cpu"), x + LABELS[:, :1], float(x[0, 0])
    assert moved == [32 * 8, 2 * INPUTS.nbytes + 8]


@pytest.mark.parametrize("dropout", [0.0, 0.25])
@pytest.mark.parametrize("backend", [None, "auto", "xla"])
def test_a_hundred_steps_move_no_parameter_and_no_gradient(backend, dropout):
    step, weights, data = training(DEVICE, at.optim.Adam(0.01), dropout)
    step = at.function(step, backend=backend) if backend else step
    with transfers() as moved:
        losses = [step(*data) for _ in range(100)]
    # Eagerly, the optimizer sends two numbers for each step, and a generator its state.
    assert moved[0] <= 200 + (0 if backend else 100 * 32)
    assert moved[1] <= (24 if backend else 0)  # the first call's count of steps, and that state
    plain, on_host, data = training("cpu", at.optim.Adam(0.01), dropout)
    assert_close(losses, [plain(*data) for _ in range(100)], 1e-7)
    assert_close(weights, on_host, 1e-7)
    assert {x.device for x in (*losses, *weights)} == {NAME}


def test_a_step_updates_variables_and_slots_in_their_own_buffers():
    optimizer = at.optim.Adam(0.01)
    step, weights, data = training(DEVICE, optimizer)
    step = at.function(step)
    for _ in range(3):
        step(*data)
    variables = [*weights, *optimizer.state(weights)["mean"]]
    before = list(map(address, variables))
    with transfers() as moved:
        step(*data)
    assert list(map(address, variables)) == before and moved == [0, 0]
    assert optimizer.step.numpy() == 4 and optimizer.step.device == "cpu"


def test_a_value_that_someone_holds_is_never_overwritten():
    w = at.Variable(np.ones(3), device=DEVICE)
    double = at.function(lambda: w.assign(2 * w).copy())
    returned = double()
    with at.GradientTape() as tape:
        loss = np.sum(w**3)
    double()
    held = w.copy()
    double()
    seen = np.asarray(w, copy=False)
    double()
    lent = np.from_dlpack(w, device="cpu", copy=None if DEVICE == "gpu" else False)
    twin = copy.deepcopy(w)
    double(), double()
    found = [returned, tape.gradient(loss, w), held, seen, lent, twin, w]
    assert [float(x[0]) for x in found] == [2, 12, 4, 8, 16, 16, 64] and twin.device == NAME


def test_another_thread_may_read_during_steps():
    w, seen = at.Variable(np.zeros(1000), device=DEVICE), []
    step = at.function(lambda: w.assign_add(1.0) is None)
    stepping = threading.Thread(target=lambda: [step() for _ in range(300)])
    stepping.start()
    while stepping.is_alive():
        seen.append(w.numpy())
    counts = [x[0] for x in seen]
    assert all(np.ptp(x) == 0 for x in seen) and counts == sorted(counts) and w[0] == 300


def test_a_step_that_fails_or_takes_another_path_changes_nothing():
    w = at.Variable(np.arange(3.0), device=DEVICE)

    @at.function
    def step(i, x):
        w.assign_add(w[i] if x > 0 else x)

    step(there(1), there(1.0)), step(there(0), there(1.0))
    with pytest.raises(IndexError):
        step(there(7), there(1.0))
    assert w.tolist() == [2, 3, 4]
    step(there(0), there(-1.0))
    assert w.tolist() == [1, 2, 3]


def test_running_out_of_memory_is_a_clear_error():
    w = at.Variable(np.ones(3), device=DEVICE)

    def huge():
        return np.cumsum(np.broadcast_to(w[:1], (2**44,)))[-3:]

    with pytest.raises(at.runtime.DeviceError, match="ran out of memory"):
        huge().numpy()
    assert w.tolist() == [1, 1, 1]


@pytest.mark.parametrize("uses_up", [False, True])
def test_after_a_failure_a_variable_has_its_old_value_or_says_it_is_lost(monkeypatch, uses_up):
    w = at.Variable(np.ones(3), device=DEVICE)
    step = at.function(lambda: w.assign_add(1.0) is None)
    step(), step()

    def fail(buffer):
        if uses_up:
            buffer.delete()
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    with monkeypatch.context() as patch:
        launch = programs.DeviceProgram._launch
        patch.setattr(
            programs.DeviceProgram, "_launch", lambda self, on, _, xs: launch(self, on, fail, xs)
        )
        with pytest.raises(at.runtime.DeviceError, match="ran out of memory"):
            step()
    if uses_up:
        for use in w.numpy, step, lambda: w + 1:
            with pytest.raises(at.runtime.DeviceError, match="was lost"):
                use()
        w.assign(np.full(3, 3.0))
    step()
    assert w.tolist() == [4, 4, 4]


def test_transforms_keep_values_on_the_device():
    def f(x):
        y = np.zeros_like(x)
        y[1:] = np.sin(x[:-1]) * x[1:]
        return np.sum(np.where(y > 0, y, y * y))

    def rolled(x):
        for _ in range(20):
            x = np.sin(x) + 0.1
        return x

    def modes(x):
        with at.ForwardAccumulator(x, x) as accumulator:
            y = f(x)
        unused = at.grad(lambda x, y: f(x), 1)(x, x)
        others = at.hessian(f)(x), at.vmap(at.grad(f))(np.stack([x, -x])), at.function(rolled)(x)
        return accumulator.jvp(y), unused, at.grad(at.function(f))(x), *others

    x = there(INPUTS[0, :4])
    with transfers() as moved:
        found = modes(x)
    assert moved[1] < x.nbytes  # only the outcomes of checks
    assert {y.device for y in found} == {NAME}
    assert_close(found, modes(x.to_device("cpu")))
    assert all(loop.rolled for loop in at.graph.loops(lambda: rolled(x)))


def test_a_gradient_comes_back_across_a_copy():
    assert at.grad(lambda x: np.sum(x.to_device(DEVICE) ** 2))(at.tensor([3.0])).device == "cpu"
    assert at.grad(lambda x: np.sum(x.to_device("cpu") ** 2))(there([3.0])).device == NAME


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "int64", "uint8", "bool"])
def test_dtypes_stay(dtype):
    x = np.array([1 + 2.0**-40, 1]).astype(dtype)
    np.testing.assert_array_equal((there(x) * there(x) + 1).numpy(), x * x + 1, strict=True)


def test_products_keep_full_precision_unless_less_is_asked_for():
    x = np.ones((2, 2), np.float32)
    assert "HIGHEST" in at.graph.to_stablehlo(lambda x: x @ x, x)
    with jax.default_matmul_precision("tensorfloat32"):
        assert "HIGHEST" not in at.graph.to_stablehlo(lambda x: x @ x, x)


def test_a_callers_array_may_change_afterwards():
    x = np.ones(100_000)
    results = there(x), there(1.0) * x, at.function(np.multiply)(there(1.0), x)
    x[:] = 0
    assert [float(np.sum(y)) for y in results] == [100_000] * 3


def test_decompositions_stay_on_the_device():
    def f(a):
        q, r = np.linalg.qr(a)
        parts = np.linalg.eigh(a.T @ a)[1], np.linalg.svd(a)[1], np.linalg.pinv(a), q, r
        return sum(np.sum(np.cos(x) ** 3) for x in parts)

    a = INPUTS[:4, :3]
    assert "stablehlo" in at.graph.to_stablehlo(at.value_and_grad(f), a)
    assert_close(at.function(at.value_and_grad(f))(there(a)), at.value_and_grad(f)(a), 1e-9)


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("uniform", [(3, 333), 0, 1, "float64"]),
        ("uniform", [(333,), 0, 1, "float32"]),
        ("normal", [(200_000,), 0, 1, "float64"]),  # enough to reach the tail a few dozen times
        ("normal", [(200_000,), 0, 1, "float32"]),
        ("normal", [()]),
        ("integers", [(999,), -5, 3_000_000_000]),
        ("integers", [(9,), 2, 7, "int32"]),
    ],
)
def test_draws_on_the_device_are_those_of_the_host(method, arguments):
    ours, theirs = at.random.Generator(7), at.random.Generator(7)
    zero = there(0, "int8")
    draw = at.function(lambda zero: getattr(ours, method)(*arguments) + zero)
    for _ in range(2):
        got, want = draw(zero), getattr(theirs, method)(*arguments).numpy()
        assert got.device == NAME
        np.testing.assert_allclose(got.numpy(), want, 1e-12 if want.itemsize == 8 else 1e-6)


def test_an_op_that_visits_the_host_says_so_once(monkeypatch):
    monkeypatch.setattr(residents, "_ANNOUNCED", set())
    x = there([1.0, 2.0])
    with warnings.catch_warnings(record=True, action="always") as seen:
        results = [f(x) for f in (at.scipy.special.j0, at.function(at.scipy.special.j0)) * 2]
    assert [str(w.message).split(",")[0] for w in seen] == ["j0 ran on the host"]
    assert {y.device for y in results} == {NAME} and seen[0].filename == __file__
    assert_close(results, [at.scipy.special.j0(x.numpy())] * 4)


def test_dlpack():
    x = there([1.0, 2.0])
    with transfers() as moved, jax.enable_x64(True):
        theirs = jax.dlpack.from_dlpack(x)
        back = there(theirs), at.Variable(theirs, device=DEVICE), there(jax.numpy.asarray(theirs))
    assert moved[0] <= 4 and moved[1] == 0 and theirs.dtype == np.float64
    assert [y.tolist() for y in back] == [[1, 2]] * 3
    assert theirs.unsafe_buffer_pointer() != address(x)
    with at.GradientTape() as tape, pytest.raises(at.AutotapeError, match="drop the derivative"):
        tape.watch(x)
        jax.dlpack.from_dlpack(x)


def test_the_array_api():
    x = there([1.0, 2.0])
    xp = x.__array_namespace__()
    made = [f(3, device=x.device) for f in (xp.zeros, xp.arange, xp.eye)]
    made += [xp.asarray([1.0], device=x.device), xp.ones_like(x), xp.from_dlpack(x)]
    assert {y.device for y in made} == {NAME} and x.to_device(x.device) is x
    assert xp.ones_like(x, device="cpu").device == np.asarray(1.0).device == "cpu"
    assert xp.from_dlpack(np.ones(2), device=x.device).device == NAME


def test_a_checkpoint_resumes_on_the_device(tmp_path):
    runs = []
    for is_resumed in False, True:
        step, weights, data = training(DEVICE, optimizer := at.optim.Adam(0.01))
        step, state = at.function(step), {"weights": weights, "optimizer": optimizer}
        if is_resumed:
            at.io.restore(tmp_path / "run.safetensors", state)
        else:
            step(*data), step(*data), at.io.save(tmp_path / "run.safetensors", state)
        runs.append([step(*data).numpy() for _ in range(3)])
        assert {x.device for x in (*weights, *optimizer.state(weights)["mean"])} == {NAME}
    assert_close(*runs, 1e-14)


def test_a_device_that_is_absent():
    with pytest.raises(at.AutotapeError, match=r"present are \['cpu', .*'xla_cpu:0'.*jax\[tpu\]"):
        at.tensor(1.0, device="tpu")
    for name in f"{NAME}9", "xla_cpu:x", "cuda":
        with pytest.raises(at.AutotapeError, match="there is no device"):
            at.Variable(1.0, device=name)
    with pytest.raises(at.runtime.DeviceError, match="cannot hold"):
        there(1.0, np.longdouble)


def test_each_rank_takes_its_own_device(monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    code = """
import warnings, jax, numpy as np, autotape as at
warnings.filterwarnings("ignore", ".*ran on the host")
device = f"xla_cpu:{at.distributed.local_rank()}"
w = at.Variable(np.full(2, 1.0 + at.distributed.rank()), device=device)
step = at.function(lambda: w.assign(at.distributed.all_reduce(w * w)) is None)
results = at.distributed.all_reduce(w), at.distributed.all_gather(w)[1], step() or w
assert [(x.device, x[0].item()) for x in results] == [(device, 3), (device, 2), (device, 5)]
at.function(lambda: w.assign_add(1.0) is None)()
assert w._data.payload.jax.device.id == at.distributed.rank()
with jax.default_device(jax.devices()[1]):
    uncommitted = jax.numpy.ones(2)
assert at.tensor(uncommitted, device=device)._data.payload.jax.device.id == at.distributed.rank()
grown = lambda x: np.sum(at.while_loop(lambda x: x[0] < 5, lambda x: 2 * x + np.sin(x), x))
at.function(at.grad(grown))(at.tensor(np.ones(20_000), device=device))
assert {name for name, _ in at.runtime.counters()["transferred_bytes"]} == {device}
assert (w.to_device("xla_cpu:0") + w.to_device("xla_cpu:1")).tolist() == [12, 12]
"""
    result = python("-c", code, ranks=2)
    assert result.returncode == 0, result.stderr


class Lender:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def aligned(size):
    """JAX would copy any other array itself."""
    memory = np.arange(size + 8.0)
    return memory[-memory.ctypes.data % 64 // 8 :][:size]


def test_a_lender_may_write_as_soon_as_its_array_is_taken():
    theirs, matrix = aligned(1_000_000), there(np.ones((500, 500)))
    for _ in range(5):
        theirs[:], busy = 1, matrix @ matrix
        taken, theirs[-1] = there(Lender(theirs)), 0
        assert taken.min() == 1 and busy[0, 0] == 500


@pytest.mark.parametrize("device", ["cpu", NAME])
def test_copying_a_variable_of_a_class_that_knows_no_devices(device):
    class Weight(at.Variable):
        def __init__(self, value, trainable=True, name=None):
            super().__init__(value, trainable, name)

    twin = copy.deepcopy(Weight(at.tensor([1.0, 2.0], device=device), name="w"))
    assert (type(twin), twin.tolist(), twin.name, twin.device) == (Weight, [1, 2], "w", device)


def test_a_signal_in_the_middle_of_a_step_loses_nothing():
    code = f"""
import signal, threading, time, numpy as np, autotape as at
from autotape._backends.xla.programs import DeviceProgram
w, seen, launch = at.Variable(np.zeros(3), device={DEVICE!r}), [], DeviceProgram._launch
step = at.function(lambda: w.assign_add(1.0) is None)
step()
def signalling(*arguments):
    results = launch(*arguments)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.2)
    return results
DeviceProgram._launch = signalling
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
try:
    step()
except KeyboardInterrupt:
    seen.append(w.tolist())
signal.signal(signal.SIGINT, lambda *_: seen.append(w.tolist()))
step()
assert seen == [[2] * 3, [3] * 3], seen
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def test_a_call_that_reads_a_variable_does_not_undo_an_assignment(monkeypatch):
    w, place = at.Variable(np.zeros(3)), accelerators.placed
    read = at.function(lambda x: w.sum() * x)

    def after_an_assignment(data, device):  # as another thread might make
        if device._mirrors_host:
            w.assign(np.ones(3))
        return place(data, device)

    monkeypatch.setattr(accelerators, "placed", after_an_assignment)
    read(there(1.0))
    assert w.tolist() == [1, 1, 1]


def test_a_write_to_part_of_a_hosts_variable_keeps_the_step_in_place():
    w, log = at.Variable(np.ones(1000), device=DEVICE), at.Variable(np.zeros(1000))

    @at.function
    def step(i):
        log[i] = w.assign(w * 2).sum()

    step(np.int64(0)), step(np.int64(1))
    with transfers() as moved:
        before, _ = address(w), step(np.int64(2))
    assert max(moved) <= 16 and address(w) == before and log[:3].tolist() == [2000, 4000, 8000]


def test_a_loaded_function_copies_its_weights_once(tmp_path):
    w, x = at.Variable(np.ones(1000)), there(np.ones(1000))
    at.graph.save(tmp_path / "f", lambda x: w @ x, (np.ones(1000),))
    loaded = at.graph.load(tmp_path / "f")
    loaded(x)
    with transfers() as moved:
        y = loaded(x)
    assert max(moved) == 0 and y == 1000 and y.device == NAME


def test_another_librarys_array_in_any_layout():
    x, xp = aligned(12).reshape(3, 4), there(0.0).__array_namespace__()
    for view in x.T, x[:, 0], x[:, :2]:
        assert (there(Lender(view)) + 1).tolist() == (view + 1).tolist()
        with pytest.raises(BufferError, match="make it contiguous"):
            xp.from_dlpack(Lender(view), device=DEVICE, copy=False)


def test_nothing_of_ours_counts_as_a_mixed_input():
    x = there(np.arange(1.0, 101))
    with at.runtime.mixed_inputs("error"), transfers() as moved:
        results = [
            at.function(lambda x: at.nn.dropout(x, 0.5))(x),
            at.hessian(lambda x: np.sum(x**3))(x),
            at.hessian(np.sum)(x),
            at.jacfwd(lambda x: x)(x),
            at.jacrev(np.sin)(x),
        ]
    assert {y.device for y in results} == {NAME} and max(moved) < 20 * x.nbytes


def test_results_are_those_of_the_host():
    def counted(x):
        count = 0
        while np.sum(x) < 100:
            x, count = x * 2, count + 1
        return count

    assert repr(at.function(counted)(there([1.0]))) == "7"
    assert np.isnan((there([False, True]) * np.nan).numpy()).all()
    z = there([300 + 1j, 1e10 - 1e10j])
    with transfers() as moved:
        found = np.log(z), np.sqrt(z)
    assert moved[1] <= 8
    assert_close(found, (np.log(z.numpy()), np.sqrt(z.numpy())), 1e-14)
