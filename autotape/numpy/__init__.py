"""NumPy, name for name, for code that builds arrays out of tensors.

`import autotape.numpy as np` makes `np.array([x, y])` and filling `np.zeros(n)` differentiable. Its
functions return new floating-point arrays as tensors. Names with no derivative to give, such as
`np.pi` and `np.random`, are NumPy's own.
"""

import numpy as _numpy

from autotape.numpy import _namespace
from autotape.numpy._iterating import ndenumerate, nditer  # noqa: F401 (`mirror` exports them)
from autotape.numpy._stand_ins import c_, mgrid, ndarray, ogrid, r_, vectorize  # noqa: F401 (`mirror` exports them)

_namespace.import_files(__name__)
__getattr__ = _namespace.mirror(_numpy, globals())
