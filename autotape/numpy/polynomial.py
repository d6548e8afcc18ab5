"""`numpy.polynomial`, name for name."""

import numpy.polynomial as _library

from autotape.numpy import _borrowing, _namespace

_borrowing.borrow_functions("numpy.polynomial")
for _name in ("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE"):
    _borrowing.borrow_class(getattr(_library, _name))

__getattr__ = _namespace.mirror_all(_library, globals())
