"""The versions that pyproject.toml allows are the ones that .ci/run tests."""

import tomllib

from packaging.requirements import Requirement
from packaging.version import Version

from cksweep.files import DATA_ROOT

PROJECT = tomllib.loads((DATA_ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [
    line for name, lines in PROJECT["optional-dependencies"].items() if name != "slurm" for line in lines
]
DECLARED = {each.name: each.specifier for each in map(Requirement, [*PROJECT["dependencies"], *EXTRAS])}
del DECLARED[PROJECT["name"]]  # one extra includes another


def pinned(path):
    lines = [line for line in (DATA_ROOT / path).read_text().splitlines() if not line.startswith(("#", "-r"))]
    return {
        each.name.lower(): Version(next(iter(each.specifier)).version) for each in map(Requirement, lines)
    }


def test_the_lowest_versions_are_the_lower_bounds():
    bounds = {
        name: Version(each.version) for name, own in DECLARED.items() for each in own if each.operator == ">="
    }
    assert bounds.keys() == DECLARED.keys()
    assert pinned(".ci/lowest.txt") == bounds


def test_the_pinned_versions_are_allowed():
    pins = pinned("env/requirements.txt") | pinned("env/phones.txt") | pinned("env/tools.txt")
    assert [name for name, allowed in DECLARED.items() if pins[name] not in allowed] == []


def test_no_later_series_of_snakemake_is_allowed_since_its_private_names_are_used():
    tested = pinned("env/requirements.txt")["snakemake"]
    assert f"{tested.major}.{tested.minor + 1}" not in DECLARED["snakemake"]
