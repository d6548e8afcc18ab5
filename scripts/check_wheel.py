"""Build the sdist and its wheel into dist/, check their contents, and try the wheel.

The wheel is installed with no extras, in a new environment outside the checkout, and runs the demo.
So is the sdist, with no C compiler.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
DIST = ROOT / "dist"


def is_built(path):
    return Path(path).suffix in (".so", ".pyd")


def files_of(folder):
    paths = [
        path
        for path in (ROOT / folder).rglob("*")
        if "__pycache__" not in path.parts and not is_built(path)
    ]
    return {path.relative_to(ROOT).as_posix() for path in paths if path.is_file()}


def compare(archive, found, wanted):
    if found != wanted:
        sys.exit(f"{archive.name} lacks {wanted - found} and should not have {found - wanted}")


def build():
    shutil.rmtree(DIST, ignore_errors=True)
    command = [sys.executable, "-m", "build", "--outdir", DIST, ROOT]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (wheel,), (sdist,) = DIST.glob("*.whl"), DIST.glob("*.tar.gz")
    package = files_of("autotape") | {"autotape/py.typed"}
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
    compare(wheel, {name for name in names if not is_built(name)}, package)
    with tarfile.open(sdist) as archive:
        found = {
            x.name.partition("/")[2] for x in archive if x.isfile() and ".egg-info" not in x.name
        }
    metadata = {"MANIFEST.in", "PKG-INFO", "README.md", "pyproject.toml", "setup.cfg", "setup.py"}
    compare(sdist, found, package | files_of("docs") | metadata)
    return wheel, sdist


def try_out(wheel, sdist):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["CC"] = "no-such-compiler"
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = Path(folder, "Scripts" if os.name == "nt" else "bin", "python")
        for archive, is_pure in (wheel, False), (sdist, True):
            check = f"import autotape._core.op as m; assert ('.py' in m.__file__[-3:]) is {is_pure}"
            for command in (
                ["-m", "pip", "install", "--quiet", "--no-cache-dir", archive],
                ["-c", check],
                ["-m", "autotape", "demo"],
                ["-m", "pip", "uninstall", "--quiet", "--yes", "autotape"],
            ):
                subprocess.run([python, *command], check=True, cwd=folder, env=environment)


if __name__ == "__main__":
    try_out(*build())
