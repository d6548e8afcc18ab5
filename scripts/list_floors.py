"""Print pip constraints that hold each dependency at the oldest release that we admit."""

import sys
import tomllib
from pathlib import Path

FOR_DEVELOPERS = {"dev", "notebooks", "bench"}

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
requirements = project["dependencies"] + [
    requirement for extra in sorted(extras.keys() - FOR_DEVELOPERS) for requirement in extras[extra]
]
for requirement in requirements:
    if ">=" not in requirement:
        sys.exit(f"{requirement} needs a floor in pyproject.toml")
    print(requirement.replace(">=", "=="))
