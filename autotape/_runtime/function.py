"""Where the pickles of compiled functions from release 0.1 look for their class."""

from autotape._function.function import Function

__all__ = ["Function"]
