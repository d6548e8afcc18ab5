"""The mistakes of a first hour, each with the cure that its message must name."""

import math
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.fft
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.sparse
import scipy.stats

import autotape as at

X = np.array([1.0, 2.0, 3.0])


def fill(x):
    u = np.zeros(3)
    u[0] = x[0]
    return u.sum()


CURES = {
    "pass np.array": lambda: at.grad(lambda x: np.sum(x**2))([1.0, 2.0]),
    "2.0, not 2": lambda: at.grad(np.sin)(2),
    "Sum it": lambda: at.grad(np.sin)(X),
    "forget to return": lambda: at.grad(lambda x: None)(X),
    "has_aux=True": lambda: at.grad(lambda x: (x.sum(), x))(X),
    "by position": lambda: at.grad(np.sum)(a=X),
    r"not at.grad\(f\(x\)\)": lambda: at.grad(np.sum(X))(X),
    r"not at.grad\(f, x\)": lambda: at.grad(np.sum, X)(X),
    "rather than `math`": lambda: at.grad(math.sin)(1.0),
    "import autotape.numpy as np": lambda: at.grad(fill)(X),
    "put None in in_axes": lambda: at.vmap(np.add)(X, 1.0),
    "a shape must be": lambda: at.random.normal(0.0, 1.0, (3,)),
    r"zip\(gradients, variables\)": lambda: at.optim.SGD(0.1).apply_gradients([X]),
    "'numpy', 'native', 'xla'": lambda: at.function(np.sin, backend="cuda"),
    "use at.function": lambda: at.jit,
    "use np.sin": lambda: at.sin,
}


@pytest.mark.parametrize("cure", CURES)
def test_a_mistake_is_told_its_cure(cure):
    with pytest.raises((at.AutotapeError, TypeError, AttributeError), match=cure):
        CURES[cure]()


RNG = np.random.default_rng(0)
SPARSE = scipy.sparse.eye_array(3).tocsr()
ESCAPES = [
    (lambda x: SPARSE @ x, "A scipy.sparse matrix", "toarray"),
    (lambda x: RNG.normal(0, x[0]), "The random draw", "scale * rng.normal"),
    (lambda x: np.random.default_rng(0).uniform(0, x), "The random draw", "scale * rng.normal"),
    (lambda x: RNG.choice(x), "RNG.choice()", "index"),
    (lambda x: math.gamma(x[0]), "math.gamma()", "rather than `math`"),
    (lambda x: np.float32(x), "np.float32()", "astype"),
    (lambda x: X.dot(x), "The ndarray method", "a @ x"),
    (fill, "Writing into an ndarray", "import autotape.numpy"),
    (lambda x: np.array([x[0], 1.0]), "Converting to an ndarray", "import autotape.numpy"),
    (lambda x: np.sum([x[0], 1.0]), "NumPy's own sum", "import autotape.numpy"),
    (lambda x: pd.Series(X) @ x, "A pandas object", "to_numpy"),
    (lambda x: np.ma.log(x), "A masked array", "np.where"),
    (lambda x: scipy.fft.fft(x), "scipy.fft.fft", "autotape.scipy import fft"),
    (lambda x: scipy.linalg.expm(np.diag(x)), "scipy.linalg.expm", "autotape.scipy import linalg"),
    (lambda x: scipy.stats.norm(x).cdf(0), "scipy.stats.norm.cdf", "autotape.scipy import stats"),
    (lambda x: scipy.stats.rice.pdf(x, 1), "scipy.stats.rice.pdf", "custom_gradient"),
    (
        lambda x: scipy.integrate.quad(lambda t: x[0], 0, 1),
        "scipy.integrate.quad",
        "autotape.scipy import integrate",
    ),
    (lambda x: scipy.interpolate.CubicSpline(X, x), "scipy.interpolate.Cubic", "at.adopt('tests')"),
    (lambda x: scipy.interpolate.Akima1DInterpolator(X, x), "scipy.interpolate.Ak", "custom_grad"),
]


@pytest.mark.parametrize("transform", [at.jacrev, at.vmap, at.function])
@pytest.mark.parametrize(("escape", "cause", "cure"), ESCAPES)
def test_an_escape_opens_with_its_cause_and_gives_one_cure(escape, cause, cure, transform):
    with pytest.raises(at.AutotapeError) as caught:
        transform(escape)(np.stack([X, X]) if transform is at.vmap else X)
    message = str(caught.value)
    assert message.startswith(cause) and cure in message and len(message) <= 240
    assert ("import autotape.numpy" in message) == (cure == "import autotape.numpy")


def test_a_loss_finished_outside_the_tape_does_not_train_silently():
    w = at.Variable(X)
    with at.GradientTape() as tape:
        squares = w**2
    loss = squares.mean()
    with pytest.warns(at.AutotapeWarning, match="inside the tape's block"):
        at.optim.SGD(0.1).apply_gradients([(tape.gradient(loss, w), w)])
    assert "after the tape's block" in tape.explain(loss, w)


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("native", "llvmlite", lambda: at.function(np.sin, backend="native")),
        ("xla", "jax", lambda: at.function(np.sin, backend="xla")),
        ("io", "fsspec", lambda: at.io.load("memory://absent")),
        ("viz", "graphviz", lambda: at.graph.draw(at.GradientTape())),
    ],
)
def test_a_missing_extra_is_told_its_install_command(extra, module, use, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"pip install 'autotape\[{extra}\]'"):
        use()
