"""Adopting, undoing, and what plain calls and other threads see meanwhile."""

import importlib
import pickle
import sys
import threading
import types

import numpy as np
import pytest
import scipy.linalg

import autotape as at
from autotape._adoption.bindings import Bindings
from tests.processes import python

SOURCE = """
import numpy as np
from math import log
REAL = np.float64
def f(x, make=np.array):
    import math
    return make([log(x), float(x), math.sin(0 * x), REAL(0)]).sum()
"""


def is_adopted(f):
    try:
        return at.grad(f)(2.0) == 1.5
    except at.AutotapeError:
        return False


def state(module):
    return [*vars(module).items(), module.f.__code__, module.f.__defaults__]


def test_the_module_is_untouched_between_transforms_and_after_undoing(write):
    write(SOURCE)
    model, finders = importlib.import_module("model"), list(sys.meta_path)
    before = state(model)
    with at.adopt(model):
        assert is_adopted(model.f)
        with pytest.raises(ValueError, match=r"domain|positive"):
            at.grad(model.f)(-1.0)
        assert repr(state(model)) == repr(before) and model.np is np and model.REAL is np.float64
    assert state(model) == before and sys.meta_path == finders
    assert not is_adopted(model.f)


def test_each_adoption_is_undone_on_its_own(write):
    write(SOURCE)
    first, model = at.adopt("model"), importlib.import_module("model")
    with at.adopt(model, "model"):
        assert is_adopted(model.f)
    assert is_adopted(model.f)
    first.undo()
    first.undo()
    assert not is_adopted(model.f)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("no_such_package", "no module"),
        ("model.no_such_part", "no module"),
        ("", "no module"),
        (".model", "no module"),
        (3, "modules and their names"),
        (len, "modules and their names"),
        *[(x, "cannot be adopted") for x in ("numpy", np, scipy.linalg, at, "autotape.nn", "math")],
    ],
    ids=str,
)
def test_bad_input_changes_nothing(bad, message, write):
    write(SOURCE)
    with pytest.raises(at.AutotapeError, match=message):
        at.adopt("model", bad)
    assert not is_adopted(importlib.import_module("model").f)


@pytest.mark.parametrize("transform", [at.grad, lambda f: at.function(at.grad(f))])
def test_a_submodule_may_load_while_a_transform_runs(transform, write):
    write("import numpy as np\ndef make(x): return np.array(x, float)", "package/__init__.py")
    write(f"from . import *\nTABLE = make([1, 2])\n{SOURCE}", "package/part.py")
    with at.adopt("package"):
        assert transform(lambda x: importlib.import_module("package.part").f(x))(2.0) == 1.5
        part = sys.modules["package.part"]
        assert type(part.TABLE) is np.ndarray and part.np is np
        assert type(part.__loader__) is type(sys.modules["package"].__loader__)


def test_a_module_with_no_file():
    module = types.ModuleType("nowhere")
    exec(SOURCE, vars(module))
    with at.adopt(module):
        assert is_adopted(module.f)
    assert not is_adopted(module.f)


def test_adopting_inside_a_transform(write):
    write(SOURCE)
    model = importlib.import_module("model")

    def f(x):
        with at.adopt(model):
            return model.f(x)

    assert is_adopted(f) and model.np is np


def test_reloading_and_pickling(adopted, write):
    model = adopted(SOURCE)
    assert is_adopted(pickle.loads(pickle.dumps(model.f)))
    write(SOURCE.replace("log(x), float(x)", "math.log(x * x) / 2, REAL(x)"))
    assert is_adopted(importlib.reload(model).f)
    with at.GradientTape():
        stored = pickle.dumps([model.log, model.np.zeros, model.REAL, model.f])
    assert b"autotape" not in stored and pickle.loads(stored)[1:3] == [np.zeros, np.float64]


def test_a_name_that_is_assigned_keeps_its_new_value(adopted):
    model = adopted("import math\nact = math.sin\ndef f(x): return act(x)")
    assert at.grad(model.f)(0.0) == 1
    model.act = np.cos
    assert at.grad(model.f)(0.0) == 0
    with at.GradientTape():
        model.act = abs
    assert model.act is abs


def test_other_threads_get_plain_values_meanwhile(adopted):
    model = adopted(f"{SOURCE}\ndef kinds(): return [np.zeros(1), float('1'), REAL(1), f(2.0)]")
    before, seen = list(map(type, model.kinds())), []
    with at.GradientTape():
        (thread := threading.Thread(target=lambda: seen.extend(model.kinds()))).start()
        thread.join()
        assert type(model.kinds()[0]) is at.Tensor
    assert list(map(type, seen)) == before


def test_threads_differentiate_at_once(adopted):
    model, results = adopted(SOURCE), []

    def work():
        results.extend(is_adopted(model.f) and type(model.f(2.0)) is np.float64 for _ in range(200))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert results == [True] * 800 and model.np is np


def test_a_script_adopts_what_it_defines_later():
    script = f"""
import autotape as at
at.adopt(__name__)
def f(x): return x
assert at.grad(f)(2.0) == 1
{SOURCE}
assert at.grad(f)(2.0) == 1.5
v = at.Variable(2.0)
with at.GradientTape() as tape:
    y, count = f(v), (v > 0) * 1
assert tape.gradient(y, v) == 1.5 and count.numpy() == 1 and type(f(2.0)) is np.float64
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_to_look_through_all_modules_imports_nothing():
    script = """
import sys, autotape as at, autotape.scipy.stats
def f(x):
    if x < 0:
        from scipy.cluster.vq import whiten
    return x
at.adopt(__name__)
at.grad(f)(1.0)
assert not [module for module in sys.modules.values() if hasattr(module, "DEFAULT_DTYPE")]
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_objects_of_other_code_are_not_looked_into(adopted):
    class Proxy:
        @property
        def __dict__(self):
            raise RuntimeError("used outside a request")

    model = adopted(SOURCE)
    model.proxy, model.other = Proxy(), (other := threading.Thread(target=np.exp))
    with at.GradientTape():
        assert any(x is np.exp for x in vars(other).values())
    assert is_adopted(model.f)


def test_an_interrupt_while_switching_leaves_the_originals(adopted, monkeypatch):
    def interrupt(self):
        switch(self)
        raise KeyboardInterrupt

    model, switch = adopted(SOURCE), Bindings.switch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Bindings, "switch", interrupt)
        with at.GradientTape():
            pass
    assert model.np is np and "float" not in vars(model) and is_adopted(model.f)


def test_a_module_may_draw_random_numbers_as_it_loads_in_a_trace(adopted, write):
    write("import random\nNAME = random.random()", "package/__init__.py")
    f = adopted("def f(x):\n    import package\n    return x").f
    assert at.function(f)(2.0) == 2
