"""`numpy.emath`, name for name. Whether a result is complex depends on the values."""

import numpy as _numpy

from autotape.numpy import _extending, _namespace

for _name in _numpy.emath.__all__:
    _extending.borrow_dispatched(getattr(_numpy.emath, _name))

__getattr__ = _namespace.mirror(_numpy.emath, globals())
