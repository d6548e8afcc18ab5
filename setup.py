"""Compiles the modules that every op passes through, where there is a C compiler.

They are those with a `.pxd` file, which tells Cython the layout of their classes. A set of bits,
and a count that one is shifted by, must stay Python's integers there: C's overflow in silence.
`AUTOTAPE_COMPILE=0` leaves them as Python.
"""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError


class AllOrNone(build_ext):
    """A compiled module relies on the layouts of the others' classes."""

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "unix":
            self.compiler.compiler_so += ["-O1", "-g0"]  # more gains nothing on this code
        self.parallel = True
        try:
            super().build_extensions()
        except (BaseError, CCompilerError) as error:
            self.warn(f"autotape stays pure Python, as it could not be compiled: {error}")
            for extension in self.extensions:
                for place in (self.get_ext_fullpath, self.get_ext_filename):  # built, and in place
                    Path(place(extension.name)).unlink(missing_ok=True)
            self.extensions.clear()


def extensions() -> list[Extension]:
    if os.environ.get("AUTOTAPE_COMPILE") == "0":
        return []
    import numpy
    from Cython.Build import cythonize

    package = Path("autotape")
    sources = [path.with_suffix(".py") for path in package.rglob("*.pxd")]
    oldest_api = "NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"
    with_numpy = {"include_dirs": [numpy.get_include()], "define_macros": [oldest_api]}
    modules = [
        Extension(".".join(x.with_suffix("").parts), [str(x)], **with_numpy)
        for x in sorted([*sources, *package.rglob("*.pyx")])
    ]
    # The annotations are for mypy. Were they enforced, the two builds could behave differently.
    directives = {"annotation_typing": False, "language_level": 3}
    return cythonize(modules, build_dir="build", compiler_directives=directives, quiet=True)


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": AllOrNone})
