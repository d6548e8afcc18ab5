"""`numpy.polynomial`, name for name."""

import numpy.polynomial as _library

from autotape.numpy import _namespace, _series  # noqa: F401 (it registers the functions)

__getattr__ = _namespace.mirror(_library, globals())
