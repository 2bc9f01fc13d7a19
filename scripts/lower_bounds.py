"""Print pip constraints that pin each dependency to the lower bound in pyproject.toml.

A package without a lower bound, such as pytest, keeps its version from constraints.txt.
`make test-oldest` installs these constraints.
"""

import re
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[1]
LOWER_BOUND = re.compile(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)")


def oldest_constraints(pyproject: str, constraints: str) -> list[str]:
    """Return the lines of the constraints file, given the text of the two source files.

    A package with two different lower bounds gets two lines, which pip refuses: one environment
    cannot test both.
    """
    project = tomllib.loads(pyproject)["project"]
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    matches = filter(None, map(LOWER_BOUND.match, requirements))
    bounds = {(match[1].lower(), match[2]) for match in matches}
    bounded_names = {name for name, _ in bounds}
    pins = re.findall(r"^([\w.-]+)==(\S+)", constraints.lower(), re.MULTILINE)
    other_pins = {(name, version) for name, version in pins if name not in bounded_names}
    return [f"{name}=={version}" for name, version in sorted(bounds | other_pins)]


if __name__ == "__main__":
    pyproject = (ROOT / "pyproject.toml").read_text()
    constraints = (ROOT / "constraints.txt").read_text()
    print(*oldest_constraints(pyproject, constraints), sep="\n")
