"""However adopted code names NumPy, SciPy, `math` and the builtins."""

import cmath
import math

import numpy as np
import pytest

import autotape as at
from tests.oracle import assert_close, difference

HEAD = """
import cmath, collections.abc, functools, math, numbers
import numpy, numpy as np, numpy.linalg as la, scipy.linalg, scipy.stats
from math import log
from numpy import *
from numpy import asanyarray as convert
from scipy import interpolate
from scipy.stats import norm

REAL, PHI, FROZEN = np.float64, norm.cdf, norm(1, 2)
TABLE, PAIR = {"log": math.log}, (math.sin, np.array)
ROOT = functools.partial(math.pow, 2.0)
SPLINE = interpolate.CubicSpline([0, 1, 2, 3], [0, 1, 4, 2])
LOOKUP = interpolate.interp1d([0, 1, 2, 3], [0, 1, 4, 2], "quadratic")
UNMASKED = np.ma.array([1.0, 2.0])
lazy = None

def decorated(f):
    return lambda *args: f(*args)

@decorated
def hidden(x, exp=math.exp, *, make=np.array):
    return make([exp(x), x])

def imports_inside(x):
    global lazy
    import numpy as n
    import scipy.special
    from math import erf
    from scipy.linalg import det
    if lazy is None:
        from math import atan as lazy
    return det(n.array([[x, 1], [erf(x), 2]])) + scipy.special.logsumexp([x, lazy(x)])

class Model:
    xp, root = np, staticmethod(math.sqrt)
    def __init__(self):
        self.convert = np.asarray
    @property
    def unit(self):
        return self.xp.ones(2)
    def __call__(self, x):
        y = self.unit
        y += self.convert([self.root(x), x])
        return y

MODEL = Model()

class Field(np.ndarray):
    def __new__(cls, values, scale):
        field = np.asarray(values).view(cls)
        field.scale = scale
        return field
    def scaled(self):
        return self * self.scale

def filled(x):
    y = zeros(2, dtype=float)
    y[0] = x
    y += exp(np.ones(2))
    return y * x
"""
EXPRESSIONS = """
np.array([x, 2 * x]) + numpy.asarray([x, 1]) + convert([1, x]) + la.norm([x, x])
filled(x)
REAL(x) * np.complex128(x).real * np.dtype(REAL).itemsize
float(x) ** 2 + complex(x, 2 * x).imag + complex(x).real + float("1.5")
np.asarray(x).item() * np.array([[x, 2]]).tolist()[0][0] * np.array([1, x]).item(1)
np.vectorize(lambda a, b: math.sin(a) if a < b else a * b)(x, [0.1, 2])
log(x) + math.log(x, 3) + TABLE["log"](x) + PAIR[0](x) + ROOT(x)
math.fsum([x, x * x, 1]) + math.hypot(x, 1, 2) + math.dist((x, 1), (2, 3)) + math.prod([x, x])
cmath.exp(1j * x).real + cmath.polar(x + 1j)[1] + abs(cmath.sqrt(-x)) + cmath.rect(x, x).imag
hidden(x)
imports_inside(x)
MODEL(x) + Model()(x)
PHI(x) + FROZEN.pdf(x) + scipy.stats.gamma.logpdf(2, x) + scipy.linalg.expm(x * np.eye(2))
SPLINE(x) + LOOKUP(x) + SPLINE.derivative()(x) + interpolate.interp1d([0, 1], [x, 2])(0.5)
np.polynomial.Chebyshev([1, x, 3])(x) + np.emath.sqrt(-x).imag
np.asarray(UNMASKED - x) * np.asarray(x * UNMASKED)
np.ma.getdata(np.ma.masked_invalid(x * np.ones(2))) + np.ma.is_masked(x) + np.ma.array([x, 1])
np.asarray(Field([x, 2], x).scaled())
""".strip().splitlines()
QUESTIONS = """
isinstance(x, float), isinstance(x, numbers.Real), isinstance(x, np.floating), np.isscalar(x)
isinstance(np.zeros(2), np.ndarray), isinstance(np.ones(2)[0], float), isinstance(1.0, (int, float))
isinstance(x, np.ndarray), isinstance(x, collections.abc.Sized), hasattr(x, "__len__")
hasattr(x * np.ones(2), "__len__"), isinstance(1, float | int), isinstance(float, type)
type(1.0) is float, type(x) is np.float64, type(np.ones(2) * x) is np.ndarray, type(1j) == complex
np.ones(2, float).dtype == float, np.issubdtype(float, np.float64), np.finfo(REAL).bits
issubclass(np.float64, np.floating), issubclass(bool, float), {float: 1}[type(1.0)], repr(float)
isinstance(np.sin, np.ufunc), np.sin.__name__, isinstance(SPLINE, interpolate.CubicSpline)
math.isnan(x), math.isfinite(x), math.isclose(x, 0.7), math.floor(x), float.fromhex("0x1p1")
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_derivative_in_every_mode(expression, adopted):
    model = adopted(f"{HEAD}\ndef f(x):\n    return np.sum({expression})")
    x = np.float64(0.7)
    value, (slope,) = model.f(x), difference(lambda x: [model.f(x[()])], [x], [1.0])
    assert_close(at.value_and_grad(model.f)(x), (value, slope), 1e-7, strict=False)
    assert_close(at.jvp(model.f, (x,), (1.0,)), (value, slope), 1e-7, strict=False)
    assert_close(at.function(at.grad(model.f), backend="numpy")(x), slope, 1e-7)
    assert_close(at.vmap(at.grad(model.f))(np.array([0.8, x]))[1], slope, 1e-7)
    assert type(model.f(x)) is type(value) and model.f(x) == value


@pytest.mark.parametrize("transform", [at.grad, at.function])
@pytest.mark.parametrize("question", QUESTIONS)
def test_a_type_test_answers_as_for_the_plain_value(question, transform, adopted):
    model = adopted(f"{HEAD}\nseen = []\ndef f(x):\n    seen.append(({question}))\n    return x")
    model.f(np.float64(0.7))
    transform(model.f)(np.float64(0.7))
    assert model.seen[0] == model.seen[1]


def takes_a_number(function, *args):
    try:
        return isinstance(function(*args), float | complex)
    except (TypeError, ValueError):
        return False


@pytest.mark.parametrize(
    ("module", "name", "args"),
    [
        (module.__name__, name, args)
        for module, starts in ((math, (0.6, 1.6)), (cmath, (0.6 + 0.2j,)))
        for name, function in vars(module).items()
        for args in [(x, 0.7)[:count] for x in starts for count in (1, 2)]
        if callable(function) and name[0] != "_" and takes_a_number(function, *args)
    ],
    ids=str,
)
def test_every_function_of_math(module, name, args, adopted):
    f = adopted(f"import {module}\ndef f(*args): return {module}.{name}(*args)").f
    directions = [0.3, -0.8][: len(args)]
    (slope,) = difference(lambda *xs: [f(*[x.item() for x in xs])], args, directions)
    got = at.jvp(f, args, [type(x)(v) for x, v in zip(args, directions)])
    assert_close(got, (f(*args), slope), 1e-7, strict=False, noise=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("run", [lambda f: f, at.function], ids=["eager", "compiled"])
def test_math_raises_as_it_does_for_a_float(run, adopted):
    model = adopted("""
        from math import exp, log
        def f(x):
            try:
                return log(x) + exp(x)
            except ValueError:
                return 2 * x
            except OverflowError:
                return 3 * x
    """)
    slope = run(at.grad(model.f))
    assert [slope(x) for x in (1.0, -1.0, 0.0, 1e3)] == pytest.approx([1 + math.e, 2, 2, 3])


def test_fsum_loses_no_small_term(adopted):
    f = adopted("import math\ndef f(x): return math.fsum([1e100, x, -1e100])").f
    assert at.value_and_grad(f)(3.0) == (3, 1)


def test_a_class_made_under_a_tape_has_the_real_base(adopted):
    model = adopted("""
        def f(x):
            global Length
            class Length(float):
                pass
            match 2.0:
                case float(scale):
                    return x * scale
    """)
    assert at.grad(model.f)(1.0) == 2
    assert model.Length.__bases__ == (float,) and type(model.Length) is type


def test_checks_of_arguments_pass_under_vmap_if_the_examples_agree(adopted):
    f = adopted("def f(x): return x * x if x > 0 else -x").f
    assert at.vmap(at.grad(f))(np.array([1.0, 2.0])).tolist() == [2, 4]
    assert at.function(at.vmap(f))(np.array([-1.0, -2.0])).tolist() == [1, 2]
    with pytest.raises(at.AutotapeError, match="one for each example"):
        at.vmap(f)(np.array([1.0, -2.0]))


def test_code_that_is_not_adopted_is_as_loud_as_ever(adopted):
    adopted("import numpy as np")
    for escape in (float, lambda x: x.item(), lambda x: np.array([x]).sum()):
        with pytest.raises(at.AutotapeError, match="would drop the derivative"):
            at.grad(escape)(1.0)


def test_an_escape_in_adopted_code_names_the_line(adopted):
    model = adopted("""
        import numpy as np, pandas as pd
        BUFFER = np.zeros(2)
        def write(x):
            BUFFER[0] = x
        def frame(x):
            return pd.Series(np.ones(2)) @ (x * np.ones(2))
    """)
    with pytest.raises(at.AutotapeError, match=r"at model\.py:5, .* inside the differentiated"):
        at.grad(model.write)(1.0)
    with pytest.raises(at.AutotapeError, match=r"A pandas object, at model\.py:7,"):
        at.grad(model.frame)(1.0)


def test_a_subclass_with_arithmetic_of_its_own_is_refused(adopted):
    model = adopted("""
        import numpy as np
        class Odd(np.ndarray):
            def __add__(self, other): return 0
        def f(x): return x.view(Odd) + x
    """)
    with pytest.raises(at.AutotapeError, match="Odd has its own __add__"):
        at.jacrev(model.f)(np.ones(2))


def test_an_object_may_convert_itself_to_an_array(adopted):
    model = adopted("""
        import numpy as np
        class Pair:
            def __init__(self, x): self.x = x
            def __array__(self, dtype=None, copy=None): return np.array([self.x, 2.0], dtype)
        def f(x):
            return np.asarray(Pair(x)) @ (x * np.linalg.norm(Pair(0.0)) + np.ones(2) * Pair(x))
    """)
    assert at.grad(model.f)(1.0) == 10


def test_what_libraries_do_with_arrays_that_they_made(adopted):
    model = adopted("""
        import copy, numpy as np
        def f(x):
            table = np.zeros(2)
            table.setflags(write=False)
            try:
                table[0] = 1
            except ValueError:
                table.setflags(write=True)
                table[1] = x
            ratio = np.divide(1.0, 0.0, out=np.ones(()), where=False)
            return table.sum() * ratio * isinstance(copy.deepcopy(table[0]), float)
    """)
    assert at.value_and_grad(model.f)(3.0) == (3, 1)


@pytest.mark.parametrize("run", [lambda f: f, at.function], ids=["eager", "compiled"])
def test_compiled_code_may_read_and_fill_arrays_that_nothing_follows(run, adopted):
    model = adopted("""
        import numpy as np
        from scipy import ndimage, signal
        from scipy.spatial.transform import Rotation
        DOUBLE = np.vectorize(lambda x: 2 * x)
        def f(x):
            data, smooth = np.array([1.0, 5, 2]), np.zeros(3)
            ndimage.gaussian_filter(data, 1, output=smooth)
            turned = Rotation.from_rotvec(np.ones(3)).apply(data)
            peak = signal.find_peaks(data)[0][0]
            return DOUBLE(x) * np.sum(ndimage.median_filter(data, 3) * smooth + turned) * peak
    """)
    assert run(at.grad(model.f))(1.0) == pytest.approx(model.f(1.0))
