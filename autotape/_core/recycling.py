"""Arrays that are made in this thread or task between `start` and `stop` reuse freed memory.

A tape holds all its values and then frees them, so the C library would give the memory back to the
system after each gradient, and the next would pay for fresh pages: often more than for arithmetic.
"""

try:
    from autotape._core._recycler import start as start
    from autotape._core._recycler import stop as stop
except ImportError:  # installed with no C compiler

    def start() -> bool:
        return False

    def stop() -> None:
        pass
