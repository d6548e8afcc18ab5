"""Break twenty derivative rules in a copy of the source, one at a time, and expect tests to fail.

Each fault names the tests of the quick suite to run: a row of the sample table, or a file.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
CHECKS = [
    "tests/ops/test_samples.py::test_value_adjoint_and_batching",
    "tests/ops/test_samples.py::test_derivatives_against_the_oracle",
    "tests/ops/test_conjugates.py",
    "tests/numpy/test_kinks_and_zeros.py",
]

# The module, the rule's text, what replaces it, and the tests.
FAULTS = {
    "a sign": [
        ("_ops/elementwise", "x: -(g * sin(x))", "x: g * sin(x)", "cos"),
        ("_ops/elementwise", "out * tanh * -2", "out * tanh * 2", "tanh"),
        ("_ops/transcendental", "-_turning(g, y, x)", "_turning(g, y, x)", "two_legs"),
        ("_ops/structure", "roll(g, shift=-shift", "roll(g, shift=shift", "roll"),
        ("_ops/elementwise", "y: -(g / y * out)", "y: g / y * out", "divide"),
    ],
    "a transpose": [
        ("_ops/products", "product(swap_last(x), g)", "product(x, g)", "matmul"),
        ("_ops/solves", "gb = solve(swap_last(a), g)", "gb = solve(a, g)", "linalg.solve"),
        ("_ops/solves", "product(g, swap_last(out))", "product(g, out)", "linalg.inverses"),
        ("_ops/convolution", "g, flipped(other, count)", "g, other", "convolutions"),
        ("_ops/equations", "swap_last(b), g)", "b, g)", "scipy.linalg.sylvester"),
    ],
    "a dropped term": [
        ("_ops/determinants", "imag(change) * out[0] * 1j", "None", "linalg.inverses"),
        ("_ops/spectra", "(pushed - u @ rotated)", "pushed", "linalg.svd"),
        ("_ops/factors", "@ da - turn @ r", "@ da", "linalg.qr"),
        ("_ops/reductions", "(g / count,", "(g,", "test_kinks_and_zeros.py"),
        (
            "scipy/_special/elliptic",
            "return whole + sine",
            "return sine",
            "special.ellipkinc_ellipeinc_ellipj",
        ),
    ],
    "a missing conjugate": [
        ("_ops/elementwise", "conj(sign(x))", "sign(x)", "absolute"),
        ("_ops/solves", "(g_end), conj(side))", "(g_end), side)", "linalg.cholesky_large"),
        ("_ops/spectra", "adjoint(v) @ tangents", "swap_last(v) @ tangents", "linalg.eigh"),
        ("_ops/fourier", "conj(rfft(", "(rfft(", "fft.one_axis"),
        ("_ops/norms", "conj(x) /", "x /", "vector_norms"),
    ],
}


def passes(copy, names):
    words = " or ".join(name if name.endswith(".py") else f"[{name}]" for name in names)
    tests = [*CHECKS, "-k", words]
    # Python would take the bytecode of one fault for that of another, made within a second.
    environment = os.environ | {"PYTHONPATH": str(copy), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "pytest", "-qx", "--tb=line", "-m", "not slow", *tests]
    run = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
    if run.returncode not in (0, 1):
        sys.exit(f"pytest could not run {tests}:\n{run.stdout}{run.stderr}")
    return run.returncode == 0


def main(copy):
    for folder in ("autotape", "tests"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", copy)
    faults = [(kind, *fault) for kind, group in FAULTS.items() for fault in group]
    for _, module, right, _, _ in faults:
        if (copy / f"autotape/{module}.py").read_text().count(right) != 1:
            sys.exit(f"{module} no longer has `{right}` exactly once")
    if not passes(copy, [fault[-1] for fault in faults]):
        sys.exit("the tests fail with no fault")
    missed = 0
    for kind, module, right, wrong, tests in faults:
        path = copy / f"autotape/{module}.py"
        source = path.read_text()
        path.write_text(source.replace(right, wrong))
        missed += (is_missed := passes(copy, [tests]))
        path.write_text(source)
        print("MISSED" if is_missed else "caught", f"{kind} in {module}: {right}", flush=True)
    print(f"{len(faults) - missed} of {len(faults)} faults were caught")
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
