"""`scipy.odr`, name for name."""

import scipy.odr as _library

from autotape.numpy import _namespace

__getattr__ = _namespace.mirror_all(_library, globals())
