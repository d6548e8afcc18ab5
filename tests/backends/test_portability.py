"""Native code for systems other than this one, and for a C library that lacks a function."""

import random
from contextlib import contextmanager

import numpy as np
import pytest
from llvmlite import binding as llvm
from scipy import special

import autotape as at
from autotape._backends.native import driver, executable, jit
from autotape._backends.native.functions import FUNCTIONS
from autotape._backends.native.symbols import undefined_symbols
from tests.ops.test_samples import Case
from tests.oracle import assert_close
from tests.samples import ROWS
from tests.samples.table import Draw

# The triple that the JIT would use, a processor, and the bytes in a vector.
TARGETS = {
    "linux-aarch64": ("aarch64-unknown-linux-gnu", "generic", 32),
    "macos-arm64": ("arm64-apple-darwin22", "apple-m1", 32),
    "macos-x86-64": ("x86_64-apple-darwin22", "haswell", 32),
    "windows-avx512": ("x86_64-pc-windows-msvc-elf", "skylake-avx512", 64),
    "windows-sse2": ("x86_64-pc-windows-msvc-elf", "x86-64", 32),
}
# What LLVM may call unasked: Windows's stack probe, and what a processor has no instruction for.
ADDED = {"__chkstk", "fma"} | {
    f + size for f in ("ceil", "floor", "rint", "trunc") for size in ("", "f")
}
# It joins a sine and a cosine where the system's C library has a function for both.
JOINED = {"linux": {"sincos", "sincosf"}, "macos": {"__sincos_stret", "__sincosf_stret"}}


def large_program(x):
    """Sizes at which loops are vectorised and shared between threads, and products have panels."""
    ufuncs = [f for f in FUNCTIONS if isinstance(f, np.ufunc) and "dd->d" in f.types]
    pairs = [f(x, x.T) for f in ufuncs]
    ufuncs = {f for f in FUNCTIONS if isinstance(f, np.ufunc) and "d->d" in f.types}
    singles = [f(x) for f in ufuncs | {special.erf, special.erfc}]
    return pairs, singles, x @ x, x[:, :9] @ x[:9, :20], np.exp(x).sum(0), x.max(1)


@contextmanager
def spying_on(module, name):
    original, seen = getattr(module, name), []

    def spy(first, *others):
        seen.append(first if isinstance(first, str) else list(first))
        return original(seen[-1], *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, spy)
        yield seen


def every_kernel():
    with spying_on(executable, "compile_kernels") as seen:
        for i, (name, row) in enumerate(ROWS.items()):
            dtype = "float32" if row.float32 and i % 2 else "float64"
            case = Case(row, Draw(random.Random(name).randint, i, dtype))
            at.function(case.everything, backend="native")(*case.args)
        for dtype in "fd":
            at.function(large_program, backend="native")(np.full((600, 600), 0.5, dtype))
    return list(dict.fromkeys(kernel for kernels in seen for kernel in kernels))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # what the rows compute is checked elsewhere
def test_the_sample_table_compiles_for_other_systems():
    kernels = every_kernel()
    with spying_on(driver, "compile_module") as texts:
        driver.driver.__wrapped__()
    libm = {f.libm + size for f in FUNCTIONS.values() if f.libm for size in ("", "f")}
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for name, (triple, processor, vector_bytes) in TARGETS.items():
        machine = llvm.Target.from_triple(triple).create_target_machine(processor, jit=True)
        assert undefined_symbols(jit.object_file(texts[0], machine)) == set(), name
        image = jit.object_file(jit.module_text(kernels, vector_bytes), machine)
        added = ADDED | JOINED.get(name.partition("-")[0], set())
        assert {"hypotf", "erfc"} <= undefined_symbols(image) - added <= libm, name


@pytest.mark.parametrize(("f", "symbol"), [(np.hypot, "hypotf"), (np.arctan2, "atan2f")])
def test_a_function_that_the_c_library_lacks_runs_on_numpy(monkeypatch, f, symbol):
    find = llvm.address_of_symbol
    monkeypatch.setattr(llvm, "address_of_symbol", lambda s: None if s == symbol else find(s))

    def fallbacks():
        return at.runtime.counters()["native_fallbacks"].get((f.__name__,), 0)

    for dtype, added in (("f", 1), ("d", 0)):
        x, before = np.arange(37, dtype=dtype), fallbacks()
        assert_close(at.function(lambda x: f(x, 2), backend="native")(x), f(x, 2), 1e-6)
        assert fallbacks() == before + added


def test_a_symbol_that_cannot_be_found_is_an_error():
    text = "declare void @absent()\ndefine void @f() {\ncall void @absent()\nret void\n}"
    with pytest.raises(at.AutotapeError, match=r'needs absent.*backend="numpy"'):
        jit.compile_module(text, ["f"])


def test_so_is_one_that_only_the_machine_code_names(monkeypatch):
    find = llvm.address_of_symbol
    monkeypatch.setattr(llvm, "address_of_symbol", lambda s: None if s == "fmod" else find(s))
    text = "define double @f(double %x, double %y) {\n%z = frem double %x, %y\nret double %z\n}"
    with pytest.raises(at.AutotapeError, match="needs fmod"):
        jit.compile_module(text, ["f"])
