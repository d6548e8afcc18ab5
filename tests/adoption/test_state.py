"""Caches, objects and arguments that outlive a transform."""

import numpy as np
import pytest

import autotape as at


def on_a_tape(f):
    def gradient(x):
        with at.GradientTape() as tape:
            y = f(variable := at.Variable(x))
        return tape.gradient(y, variable).numpy()

    return gradient


each_transform = pytest.mark.parametrize(
    "transform",
    [
        at.grad,
        at.jacfwd,
        on_a_tape,
        lambda f: at.function(at.grad(f)),
        lambda f: lambda x: at.vjp(f, x)[1](1.0)[0],
        lambda f: lambda x: at.vmap(at.grad(f))(np.array([x]))[0],
    ],
    ids=["grad", "jacfwd", "tape", "function", "vjp", "vmap"],
)

KEEPERS = """
import functools
import numpy as np

def build():
    table = np.zeros(3)
    table[1:] = np.arange(1.0, 3) ** 2
    return table

cached = functools.lru_cache(build)
STORE, held = {}, None

def in_a_dictionary():
    if "table" not in STORE:
        STORE["table"] = build(), 1
    return STORE["table"][0]

def in_a_global():
    global held
    held = build() if held is None else held
    return held

def in_a_default(tables=[]):
    tables += [] if tables else [build()]
    return tables[0]

class Model:
    __slots__ = ("slot", "__dict__")

    @functools.cached_property
    def table(self):
        return build()

    @functools.cache
    def method(self):
        return build()

    def in_a_slot(self):
        if not hasattr(self, "slot"):
            self.slot = build()
        return self.slot

MODEL = Model()
"""
GETTERS = "cached() in_a_dictionary() in_a_global() in_a_default() MODEL.table MODEL.method()"


@each_transform
@pytest.mark.parametrize("getter", [*GETTERS.split(), "MODEL.in_a_slot()"])
def test_what_is_kept_is_plain_afterwards(getter, transform, adopted):
    model = adopted(
        f"{KEEPERS}\ndef get(): return {getter}\ndef f(x): return np.sum(get() * x * x)"
    )
    gradient = transform(model.f)
    assert gradient(1.0) == 10
    assert type(model.get()) is np.ndarray and model.get().tolist() == [0, 1, 4]
    assert gradient(2.0) == 20 and at.grad(model.f)(3.0) == 30


@each_transform
def test_a_cache_never_serves_a_followed_value(transform, adopted):
    model = adopted("""
        import functools, math
        @functools.lru_cache(maxsize=None)
        def square(x): return math.pow(x, 2)
        def f(x): return square(x) * square(2.0)
    """)
    assert model.f(3.0) == 36
    assert [transform(model.f)(3.0) for _ in range(2)] == [24, 24]
    assert type(model.f(3.0)) is float and model.square.cache_info().currsize == 2


def test_a_cached_function_may_read_a_followed_value_from_outside(adopted):
    model = adopted("""
        import functools
        STATE = {}
        @functools.cache
        def same(): return STATE["k"]
        @functools.cache
        def square(): return STATE["k"] ** 2
        def f(k):
            STATE["k"] = k
            return same() + square()
    """)
    assert [at.grad(model.f)(k) for k in (1.0, 2.0)] == [3, 5]
    assert type(model.STATE["k"]) is np.float64


def test_a_cache_that_other_code_calls_is_emptied(adopted):
    cached = adopted(KEEPERS).cached
    assert at.function(at.grad(lambda x: np.sum(cached() * x)))(1.0) == 5
    assert type(cached()) is np.ndarray


def test_an_object_holds_what_a_plain_call_would_have_left(adopted):
    model = adopted("""
        import numpy as np
        class Filter:
            def step(self, x):
                self.state = np.array([x, 2 * x])
                self.head, self.log = self.state[:1], [{"total": self.state.sum()}]
                return self.state @ self.state
    """)
    kept = model.Filter()
    assert at.grad(kept.step)(2.0) == 20
    kept.head[0] = 5
    assert type(kept.state) is np.ndarray and kept.state.tolist() == [5, 4]
    assert type(kept.log[0]["total"]) is np.float64


def test_tensors_that_are_still_wanted_stay(adopted):
    model = adopted("class Layer:\n    def __call__(self, x): self.out = x * x")
    layer, log, v = model.Layer(), [], at.Variable(3.0)
    with at.GradientTape() as tape:
        layer(v)
    assert tape.gradient(layer.out, v) == 6
    at.grad(lambda x: log.append(x * 2) or x)(1.0)
    assert type(log[0]) is at.Tensor


@pytest.mark.parametrize("transform", [at.grad, at.jacfwd, lambda f: at.function(at.grad(f))])
def test_a_copy_of_the_data_can_be_written(transform, adopted):
    model = adopted("""
        def f(x, data, more):
            first, second = data.copy(), more["y"][0] * 2
            first[0] = x
            second += x
            return first @ second
    """)
    assert transform(model.f)(1.0, np.ones(2), more={"y": [np.ones(2)]}) == 5


def test_writes_to_the_data_reach_the_caller(adopted):
    model = adopted("""
        def f(x, counts, notes):
            counts += 1
            notes["calls"] += 1
            notes["arrays"].append(counts)
            del notes["old"]
            return x * notes["arrays"][0].sum()
        def lost(x, out):
            out[0] = x
            return x
    """)
    counts = np.zeros(2)
    notes = {"calls": 0, "arrays": [counts], "old": None}
    assert at.grad(model.f)(1.0, counts, notes) == 2
    assert counts.tolist() == [1, 1] and list(notes) == ["calls", "arrays"] and notes["calls"] == 1
    assert [x is counts for x in notes["arrays"]] == [True, True]
    with pytest.raises(at.AutotapeError, match="would drop the derivative"):
        at.grad(model.lost)(1.0, counts)


MEMO = """
import numpy as np
class Square:
    x = None
    def __call__(self, x):
        if not SAME:
            self.x, self.y = x, x * x
        return self.y
"""


@pytest.mark.parametrize("same", ["x == self.x", "np.array_equal(self.x, x)"])
def test_a_result_that_is_remembered_warns(same, adopted):
    square = adopted(MEMO.replace("SAME", same)).Square()
    assert square(3.0) == 9 and at.grad(square)(2.0) == 4
    with pytest.warns(at.AutotapeWarning, match="remembers"):
        at.grad(square)(2.0)


@pytest.mark.parametrize(
    "run", [lambda f: at.function(f)(3.0), lambda f: at.vmap(f)(np.array([2.0, 3.0]))]
)
def test_traced_and_batched_values_leave_what_plain_calls_would(run, adopted):
    square = adopted(MEMO.replace("SAME", "x == self.x")).Square()
    run(square)
    assert (square.x, square.y) == (3, 9) and type(square.y) is np.float64 and square(4.0) == 16


def test_state_that_a_compiled_call_carries_on_is_never_stale(adopted):
    model = adopted("""
        class Product:
            value = 1.0
            def __call__(self, x):
                self.value = self.value * x
                return self.value
    """)
    compiled = at.function(product := model.Product())
    assert [compiled(x) for x in (2.0, 3.0, 2.0, 5.0)] == [2, 6, 12, 60] and product.value == 60


def test_a_cached_method_sees_a_followed_attribute(adopted):
    model = adopted("""
        import functools
        class Square:
            @functools.cache
            def area(self): return self.side**2
            def resized(self, side):
                self.side = side
                return self.area()
    """)
    square = model.Square()
    assert square.resized(3.0) == 9 and at.grad(square.resized)(3.0) == 6


@pytest.mark.parametrize("transform", [at.grad, at.function])
@pytest.mark.parametrize("scale", ["x", "2.0"])
def test_scipys_objects_that_are_kept_give_plain_values(scale, transform, adopted):
    model = adopted(f"""
        import numpy as np
        from scipy import interpolate, spatial, stats
        class Model:
            def fit(self, x):
                y = np.arange(4.0) * {scale}
                self.parts = [
                    interpolate.interp1d(np.arange(4.0), y),
                    interpolate.CubicSpline(np.arange(4.0), y),
                    interpolate.RegularGridInterpolator([np.arange(4.0)], y),
                    stats.norm(y[:3], 1),
                    spatial.transform.Rotation.from_rotvec(y[:3]),
                ]
                return x
            def use(self):
                *curves, law, turn = self.parts
                x = np.ones(3)
                return [f(x) for f in curves] + [law.pdf(x), turn.apply(x)]
    """)
    kept, plain = model.Model(), model.Model()
    transform(kept.fit)(2.0)
    plain.fit(2.0)
    assert set(map(type, kept.use())) == {np.ndarray}
    np.testing.assert_allclose(kept.use(), plain.use())


def test_data_that_is_written_under_another_name_is_an_error(adopted):
    model = adopted("""
        import numpy as np
        TABLE = np.ones(3)
        def f(x, a, b):
            (TABLE if b is None else b)[0] += 5
            return x * a.sum()
    """)
    for arguments in [(model.TABLE, None), (model.TABLE, model.TABLE[:2])]:
        with pytest.raises(at.AutotapeError, match="shares memory"):
            at.grad(model.f)(1.0, *arguments)


def test_a_compiled_call_under_a_tape_sees_through_the_switches(adopted):
    model = adopted("""
        import math, numpy as np, scipy.sparse
        MATRIX = scipy.sparse.csr_array(np.eye(2))
        root = math.sqrt
        def f(x): return (MATRIX @ x).sum() * root(4.0)
    """)
    gradient = at.grad(at.function(model.f))
    assert gradient(np.ones(2)).tolist() == [2, 2]
    model.MATRIX.data[0] = 3
    assert gradient(np.ones(2)).tolist() == [6, 2]
