"""`scipy.sparse`, name for name."""

import scipy.sparse as _library

from autotape.numpy import _namespace
from autotape.scipy._sparse import construction as _construction  # noqa: F401 (each registers its functions)
from autotape.scipy._sparse import iterating as _iterating  # noqa: F401
from autotape.scipy._sparse import solving as _solving  # noqa: F401
from autotape.scipy._sparse import spectra as _spectra  # noqa: F401

__getattr__ = _namespace.mirror(_library, globals())
