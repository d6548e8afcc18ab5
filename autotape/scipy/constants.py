"""`scipy.constants`, name for name."""

import scipy.constants as _library

from autotape.numpy import _borrowing, _namespace

_borrowing.borrow_functions("scipy.constants")
__getattr__ = _namespace.mirror(_library, globals())
