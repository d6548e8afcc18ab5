"""`scipy.interpolate`, name for name."""

import scipy.interpolate as _library

from autotape.numpy import _extending, _namespace
from autotape.scipy import _interpolation  # noqa: F401 (for what is registered there)

_extending.borrow_functions("scipy.interpolate")
__getattr__ = _namespace.mirror(_library, globals())
