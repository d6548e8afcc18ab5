"""Adding into a slice with short rows, which NumPy first copies to buffers and then back."""

from autotape._core.types import NDArray

try:
    from autotape._kernels._rows import add_rows
except ImportError:  # installed with no C compiler

    def add_rows(total: NDArray, term: NDArray) -> bool:
        return False


def add_into(total: NDArray, term: NDArray) -> None:
    """`total += term`, bit for bit."""
    if not add_rows(total, term):
        total += term
