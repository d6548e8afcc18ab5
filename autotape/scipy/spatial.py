"""`scipy.spatial`, name for name."""

import scipy.spatial as _library

from autotape.numpy import _extending, _namespace
from autotape.scipy import _distances, _rotations  # noqa: F401 (for what is registered there)

_extending.borrow_functions("scipy.spatial")
__getattr__ = _namespace.mirror(_library, globals())
