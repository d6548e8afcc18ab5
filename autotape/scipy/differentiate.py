"""`scipy.differentiate`, name for name."""

import scipy.differentiate as _library

from autotape.numpy import _namespace

__getattr__ = _namespace.mirror_all(_library, globals())
