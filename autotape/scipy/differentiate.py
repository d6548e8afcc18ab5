"""`scipy.differentiate`, name for name."""

from autotape.numpy import _namespace

__getattr__ = _namespace.mirror_unloaded(globals())
