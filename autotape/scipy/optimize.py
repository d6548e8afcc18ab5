"""`scipy.optimize`, name for name, with differentiable roots, fixed points and optima."""

import scipy.optimize as _library

from autotape.numpy import _namespace
from autotape.scipy._solvers import elementwise as _elementwise  # noqa: F401 (registers its functions)
from autotape.scipy._solvers.optima import least_squares, minimize, minimize_scalar  # noqa: F401 (`mirror` exports them)
from autotape.scipy._solvers.roots import (  # noqa: F401 (`mirror` exports them)
    bisect,
    brenth,
    brentq,
    fixed_point,
    fsolve,
    newton,
    ridder,
    root,
)

__getattr__ = _namespace.mirror(_library, globals())
