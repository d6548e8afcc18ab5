import random
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import autotape as at
from autotape._core.op import OPS
from tests.fixtures import saved_v1
from tests.ops.test_samples import Case
from tests.oracle import assert_close
from tests.processes import python
from tests.samples import ROWS
from tests.samples.table import Draw

URL = "memory://saved/f.atf"
X = np.array([0.5, -1.0, 2.0])


def round_trip(f, *examples, backend="numpy", **options):
    at.graph.save(URL, f, *examples, **options)
    return at.graph.load(URL, backend=backend)


@pytest.mark.parametrize("backend", ["numpy", "native", "xla"])
def test_a_file_of_version_1_opens(backend):
    loaded = at.graph.load(Path(saved_v1.__file__).with_suffix(".atf"), backend=backend)
    original, variables = saved_v1.build()
    assert [v.name for v in loaded.variables] == ["weights", "calls"]
    for x in (np.linspace(0.1, 1, 10).reshape(5, 2), -np.ones((3, 2)))[: 1 + (backend != "xla")]:
        results = []
        for f, (w, _) in ((loaded, loaded.variables), (original, variables)):
            with at.GradientTape() as tape:
                tape.watch(t := at.tensor(x))
                out = f(t, 2.0)
            results.append([out, tape.gradient(out["loss"], [t, w])])
        assert_close(*results, 1e-12)
        assert loaded.variables[1].numpy() == variables[1].numpy()


def test_a_file_with_the_former_convolution_opens():
    def f(x, y):
        results = [np.convolve(x, y, mode) for mode in ("full", "valid", "same")]
        return [*results, *at.grad(lambda x, y: np.sum(np.convolve(x, y) ** 2), (0, 1))(x, y)]

    loaded = at.graph.load(Path(saved_v1.__file__).with_name("convolve_v1.atf"))
    *results, gradients = loaded(x := np.arange(5.0), X[:2])
    assert_close([*results, *gradients], f(x, X[:2]))


def test_another_process_needs_no_source(tmp_path):
    at.graph.save(tmp_path / "f.atf", lambda x: np.sum(scipy.special.erf(x)), (X,))
    code = (
        "import sys, numpy as np, autotape as at;"
        "print(at.grad(at.graph.load(sys.argv[1], backend='numpy'))(np.zeros(3))[0])"
    )
    run = python("-c", code, tmp_path / "f.atf")
    assert float(run.stdout) == pytest.approx(2 / np.pi**0.5)


@pytest.mark.filterwarnings("ignore")
def test_every_row_of_the_sample_table_and_its_gradient():
    refused = {}
    for name, row in ROWS.items():
        case = Case(row, Draw(random.Random(name).randint, 1, "float64"))
        try:
            loaded = round_trip(case.everything, tuple(case.args), order=0)
        except at.AutotapeError as error:
            refused[name] = str(error)
            continue
        assert_close(loaded(*case.args), case.everything(*case.args), case.rtol)
    assert {name: x for name, x in refused.items() if "cannot hold the op" not in x} == {}
    unsaveable = {name for name, op in OPS.items() if op.takes is None and not op.effect}
    assert unsaveable == {
        "call",
        "numpy_function",
        "copy_in",
        "copy_out",
        "pack",
        "unpack",
        "sum_out",
    }


def test_transforms_and_compiled_functions_take_a_loaded_one():
    def f(x):
        y = at.while_loop(lambda c: c.sum() < 50, lambda c: c * c + 1, x)
        return np.sum(np.sin(y)) if x[0] > 0 else np.sum(y**3)

    loaded = round_trip(f, (X,), (-X,))
    for x in (X * 1.1, -X):
        assert_close(at.hessian(loaded)(x), at.hessian(f)(x), 1e-10)
    compiled = at.function(at.grad(loaded), backend="numpy")
    assert_close([compiled(X), compiled(-X)], [at.grad(f)(X), at.grad(f)(-X)], 1e-10)
    with pytest.raises(at.AutotapeError, match="vmap"):
        at.vmap(loaded)(np.stack([X, X / 2]))
    assert_close(round_trip(at.grad(loaded), (X,))(X / 2), at.grad(f)(X / 2), 1e-10)


def test_a_path_or_shape_that_was_not_saved_is_an_error():
    count = at.Variable(0)

    def f(x, mode):
        count.assign_add(1)
        return x if x.sum() > 0 else -x

    loaded = round_trip(f, (X, "a"))
    with pytest.raises(at.AutotapeError, match="took the path"):
        loaded(-X, "a")
    for args in [(X, "b"), (X[:2], "a"), (X.astype("f4"), "a"), (X,), (None, "a")]:
        with pytest.raises(at.AutotapeError, match=r"\(float64\[3\], 'a'\)"):
            loaded(*args)
    assert loaded([1, 2, 3], "a").tolist() == [1, 2, 3]
    assert (count.numpy(), loaded.variables[0].numpy()) == (0, 1)


def test_an_integer_too_large_for_the_saved_dtype_is_an_error():
    loaded = round_trip(np.negative, (np.int8([1]),))
    assert_close(loaded([100]), np.int8([-100]), 0)
    with pytest.raises(OverflowError, match="300"):
        loaded([300])


def test_unknown_sizes_keep_their_conditions():
    @at.function(input_signature=[(None,), (None,)])
    def f(x, y):
        return np.mean(x[1:] * y[:-1]) if x.shape[0] > 2 else x.sum()

    loaded = round_trip(f, (X, X))
    assert loaded(np.arange(5.0), np.ones(5)) == 2.5
    for sizes in [(2, 2), (4, 5)]:
        with pytest.raises(at.AutotapeError, match="sizes"):
            loaded(*map(np.ones, sizes))


@at.custom_jvp
def wrong_exp(x):
    return np.exp(x)


wrong_exp.defjvps(lambda t, out, x: 2 * t * out)


def test_custom_rules_hold_to_their_order_and_are_loud_past_it():
    loaded = round_trip(wrong_exp, (0.0,), order=2)
    assert [loaded(0.0), at.grad(loaded)(0.0), at.jacfwd(at.grad(loaded))(0.0)] == [1, 2, 4]
    assert at.vmap(at.grad(loaded))(np.zeros(2)).tolist() == [2, 2]
    with pytest.raises(at.AutotapeError, match="higher `order`"):
        at.grad(at.grad(at.grad(loaded)))(0.0)
    with pytest.raises(at.AutotapeError, match="higher `order`"):
        at.grad(round_trip(wrong_exp, (0.0,), order=0))(0.0)


def test_a_rule_still_refuses_what_it_does_not_cover():
    def f(x, y):
        return at.custom_gradient(lambda x: (x * y, lambda g: g / 2))(x) + at.recompute_grad(
            np.sin
        )(x)

    loaded = round_trip(f, (0.0, 3.0))
    assert at.grad(loaded)(0.0, 3.0) == 1.5 == at.jacfwd(loaded)(0.0, 3.0)
    with pytest.raises(at.AutotapeError, match="Pass it as an argument"):
        at.grad(loaded, 1)(0.0, 3.0)


def test_draws_go_on_from_the_saved_state():
    generator = at.random.Generator(3)
    loaded = round_trip(lambda: generator.normal((2,)), ())
    assert_close([loaded(), loaded()], [generator.normal((2,)), generator.normal((2,))], 0)


def test_structures():
    def f(params, x):
        return {"eig": np.linalg.eigh(params["a"] * x), "rest": [None, 1.5, "text"]}

    result = round_trip(f, ({"a": np.eye(2), "n": 3}, 1.0))({"n": 3, "a": np.eye(2)}, 2)
    assert result["eig"].eigenvalues.tolist() == [2, 2] and result["rest"] == [None, 1.5, "text"]
    assert len(at.function(lambda: result["eig"])()) == 2


@pytest.mark.parametrize(
    ("f", "examples", "reason"),
    [
        (np.sin, (X,), "tuple of arguments"),
        (np.sin, (), "needs examples"),
        (lambda g, x: g(x), ((np.sin, X),), "ufunc"),
        (np.sin, ((X.astype(np.longdouble),),), "differs among machines"),
    ],
)
def test_a_failed_save_leaves_the_old_file(tmp_path, f, examples, reason):
    at.graph.save(tmp_path / "f", np.cos, (0.0,))
    with pytest.raises(at.AutotapeError, match=reason):
        at.graph.save(tmp_path / "f", f, *examples)
    assert at.graph.load(tmp_path / "f")(0.0) == 1
