"""Run by `make test-lowest`: prints the lowest version of each dependency that is not installed."""

import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        (floor,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        if Version(floor) != Version(Version(version(requirement.name)).public):
            print(f"{requirement.name}=={floor}")
