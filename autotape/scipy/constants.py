"""`scipy.constants`, name for name."""

import scipy.constants as _library

from autotape.numpy import _extending, _namespace

_extending.borrow_functions("scipy.constants")
__getattr__ = _namespace.mirror(_library, globals())
