"""NumPy, name for name, for code that builds arrays out of tensors.

`import autotape.numpy as np` makes `np.array([x, y])` and filling `np.zeros(n)` differentiable. Its
functions return new floating-point arrays as tensors. Names with no derivative to give, such as
`np.pi` and `np.random`, are NumPy's own.
"""

import numpy as _numpy

from autotape.numpy import (  # noqa: F401 (each registers its functions)
    _absent,
    _applying,
    _attributes,
    _creation,
    _diagonals,
    _elementwise,
    _fourier,
    _histograms,
    _inspecting,
    _joining,
    _leaving,
    _methods,
    _namespace,
    _nan_reductions,
    _norms,
    _padding,
    _polynomials,
    _predicates,
    _products,
    _quantiles,
    _reductions,
    _solving,
    _sorting,
    _spectra,
    _statistics,
    _ufunc_methods,
    fft,
    linalg,
)
from autotape.numpy._iterating import ndenumerate, nditer  # noqa: F401 (`mirror` exports them)
from autotape.numpy._stand_ins import (  # noqa: F401 (`mirror` exports them)
    c_,
    mgrid,
    ndarray,
    ogrid,
    r_,
    vectorize,
)

__getattr__ = _namespace.mirror(_numpy, globals())
