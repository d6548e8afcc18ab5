"""`scipy.special`, name for name."""

import scipy.special as _library

from autotape.numpy import _borrowing, _namespace
from autotape.scipy import _special  # noqa: F401 (registers its functions)

_borrowing.borrow_functions("scipy.special")
__getattr__ = _namespace.mirror(_library, globals())
