"""`scipy.linalg`, name for name."""

import scipy.linalg as _linalg

from autotape.numpy import _extending, _namespace
from autotape.scipy import _banded, _decompositions, _matrix_functions, _solving, _special_matrices  # noqa: F401 (each registers its functions)

_extending.borrow_functions("scipy.linalg")
__getattr__ = _namespace.mirror(_linalg, globals())
