"""`scipy.stats`, name for name.

The common distributions are differentiable in the point and in their parameters, called directly
or frozen: `logpdf` and `pdf` (or `logpmf` and `pmf`), and for the univariate ones `cdf`, `logcdf`,
`sf` and `logsf`, with `ppf` and `isf` if they are continuous. Their other methods are SciPy's own.

>>> from autotape.scipy import stats
>>> float(at.grad(lambda mean: stats.norm(mean, 2.0).logpdf(3.0))(1.0))
0.5
"""

import scipy.stats as _library

from autotape.numpy import _extending, _namespace
from autotape.scipy._stats import DISTRIBUTIONS as _DISTRIBUTIONS

_extending.borrow_functions("scipy.stats")
globals().update(_DISTRIBUTIONS)
__getattr__ = _namespace.mirror(_library, globals())
