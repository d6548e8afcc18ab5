"""`scipy.fft`, name for name."""

import scipy.fft as _fft

from autotape.numpy import _namespace
from autotape.scipy import _fourier  # noqa: F401 (each registers its functions)

__getattr__ = _namespace.mirror(_fft, globals())
