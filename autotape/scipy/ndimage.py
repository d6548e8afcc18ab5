"""`scipy.ndimage`, name for name."""

import scipy.ndimage as _library

from autotape.numpy import _extending, _namespace
from autotape.scipy import _filters, _resampling  # noqa: F401 (for what is registered there)

_extending.borrow_functions("scipy.ndimage")
__getattr__ = _namespace.mirror(_library, globals())
