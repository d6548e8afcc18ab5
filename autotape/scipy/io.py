"""`scipy.io`, name for name."""

import scipy.io as _library

from autotape.numpy import _namespace

__getattr__ = _namespace.mirror_all(_library, globals())
