"""`scipy.signal`, name for name."""

import scipy.signal as _signal

from autotape.numpy import _extending, _namespace
from autotape.scipy import _convolution, _recursive_filters  # noqa: F401 (each registers its functions)

_extending.borrow_functions("scipy.signal")
__getattr__ = _namespace.mirror(_signal, globals())
