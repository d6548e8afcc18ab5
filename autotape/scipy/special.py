"""`scipy.special`, name for name."""

import scipy.special as _library

from autotape.numpy import _extending, _namespace
from autotape.scipy import _special  # noqa: F401 (registers its functions)

_extending.borrow_functions("scipy.special")
__getattr__ = _namespace.mirror(_library, globals())
