"""`scipy.integrate`, name for name, with differentiable ODE solvers and integrals."""

import scipy.integrate as _library

from autotape.numpy import _namespace
from autotape.scipy import _quadrature  # noqa: F401 (registers its functions)
from autotape.scipy._solvers.integrals import dblquad, quad, tplquad  # noqa: F401 (`mirror` exports them)
from autotape.scipy._solvers.ivp import odeint, solve_ivp  # noqa: F401 (`mirror` exports them)

__getattr__ = _namespace.mirror(_library, globals())
