"""Whole programs and reported faults, in both modes, with imports swapped and as they stand."""

import inspect
from contextlib import nullcontext
from functools import cache
from types import ModuleType

import numpy as np
import pytest

import autotape as at
from tests.oracle import difference
from tests.programs import everyday, programs, reported

SWAPS = {
    "import numpy as np": "import autotape.numpy as np",
    "from scipy import": "from autotape.scipy import",
    "import scipy.special": "from autotape import scipy",
}

in_both_modes = pytest.mark.parametrize("grad", [at.grad, at.jacfwd], ids=["reverse", "forward"])
each_program = pytest.mark.parametrize("program", programs.START, ids=lambda f: f.__name__)

# Programs compute branches that they then discard.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


@cache
def swapped(module):
    source = inspect.getsource(module)
    for old, new in SWAPS.items():
        source = source.replace(old, new)
    twin = ModuleType(module.__name__)
    exec(compile(source, module.__file__, "exec"), vars(twin))
    assert twin.np is at.numpy
    return twin


def by_differences(f, step=2e-3):
    def gradient(x):
        return np.array([difference(lambda x: [f(x)], [x], [v], step)[0] for v in np.eye(len(x))])

    return gradient


@cache
def expected(program):
    start = np.array(programs.START[program])
    return by_differences(lambda p: program(p, by_differences))(start)


def check(program, version, grad, wrap=lambda f: f):
    start = np.array(programs.START[program])
    got = wrap(grad(lambda p: version(p, grad)))(start)
    np.testing.assert_allclose(got, expected(program), 1e-6, 1e-7)


@in_both_modes
@each_program
def test_with_imports_swapped(program, grad):
    check(program, getattr(swapped(programs), program.__name__), grad)


@each_program
def test_compiled(program):
    check(program, getattr(swapped(programs), program.__name__), at.grad, at.function)


@each_program
def test_swapped_imports_alone_change_no_value(program):
    start = np.array(programs.START[program])
    got = getattr(swapped(programs), program.__name__)(at.numpy.array(start.tolist()), at.grad)
    assert float(got) == pytest.approx(program(start, at.grad), rel=1e-9)


@in_both_modes
@each_program
def test_with_imports_as_they_stand(program, grad):
    if program in programs.UNCHANGED:
        check(program, program, grad)
    else:
        with pytest.raises(
            at.AutotapeError, match=r"import autotape\.numpy|autotape\.scipy import"
        ):
            check(program, program, grad)


@pytest.mark.parametrize("imports", [swapped, lambda module: module], ids=["swapped", "unchanged"])
@pytest.mark.parametrize("jacobian", [at.jacrev, at.jacfwd], ids=["reverse", "forward"])
@pytest.mark.parametrize("i", range(len(reported.CASES)), ids=[case[0] for case in reported.CASES])
def test_reported(i, jacobian, imports):
    name, _, x, want, order = reported.CASES[i]
    f = imports(reported).CASES[i][1]
    for _ in range(order):
        f = jacobian(f)
    # Singular vectors with tied values are not determined, even if this function of them is.
    with pytest.warns(at.AutotapeWarning, match="tied") if "svd" in name else nullcontext():
        got = f(x)
    np.testing.assert_allclose(np.asarray(got), want, 1e-9, 1e-12, strict=True)


@pytest.mark.filterwarnings("ignore:you are shuffling", "ignore::RuntimeWarning")
@pytest.mark.parametrize("program", everyday.PROGRAMS, ids=lambda f: f.__name__)
def test_everyday_programs(program):
    start, version = np.array(everyday.START), getattr(swapped(everyday), program.__name__)
    want = by_differences(program, 1e-4)(start)
    ways = [at.grad(version), at.jacfwd(version)]
    if program not in (everyday.root_finders, everyday.shuffled_rows):  # tracing these warns
        ways.append(at.function(at.grad(version), backend="numpy"))
    for gradient in ways:
        np.testing.assert_allclose(gradient(start), want, 1e-5, 1e-6)


def test_a_scipy_function_without_a_rule_is_named():
    from autotape.scipy import ndimage

    with pytest.raises(at.AutotapeError, match=r"scipy\.ndimage\S*\.median_filter has no"):
        at.jacrev(ndimage.median_filter)(np.arange(3.0), 3)
