"""The constraints that `make test-oldest` installs."""

import tomllib

from packaging.requirements import Requirement

from scripts.lower_bounds import oldest_constraints
from tests.support import CHECKOUT


def test_bounds_replace_pins_and_unbounded_packages_keep_theirs():
    pyproject = """
        [project]
        dependencies = ["jinja2>=3.1", "ray[default,tune]>=2.61,<2.62"]
        optional-dependencies = {dev = ["gensim", "pytest"], lexicon = ["gensim>=4.4"]}
    """
    constraints = "# A comment.\ngensim==4.5.0\nJinja2==3.1.6\npytest==9.2.0\nray==2.61.3\n"
    expected = ["gensim==4.4", "jinja2==3.1", "pytest==9.2.0", "ray==2.61"]
    assert oldest_constraints(pyproject, constraints) == expected


def test_every_dependency_is_pinned_once_at_its_lower_bound():
    pyproject = (CHECKOUT / "pyproject.toml").read_text()
    lines = oldest_constraints(pyproject, (CHECKOUT / "constraints.txt").read_text())
    pins = dict(line.split("==") for line in lines)
    assert len(pins) == len(lines)
    for requirement in map(Requirement, tomllib.loads(pyproject)["project"]["dependencies"]):
        assert f">={pins[requirement.name]}" in map(str, requirement.specifier)
