"""Experiment files and built-in suites."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cksweep.errors import BadInput, located, unknown
from cksweep.files import DATA_ROOT
from cksweep.problems.network import LOWER, Reading, Texts
from cksweep.problems.problem import (
    MAX_SEED,
)
from cksweep.search.strategies import strategy_named
from cksweep.support.documents import Section, load, plain_key, plain_keys, validate

SUITES = DATA_ROOT / "workflow" / "suites"
DEFAULT_SUITE = "quick"
PROBE_SUITE = "roofline"  # measures a device's limits, and is no work to compare
MAX_REPETITIONS = 1000
Caches = Literal["warm", "cold"]
Entries = Annotated[list[dict[Any, Any]], Field(min_length=1)]
Names = Annotated[
    Texts, AfterValidator(lambda texts: [*dict.fromkeys(" ".join(texts).lower().replace(",", " ").split())])
]
FileEntry = Annotated[
    dict[Any, Any], BeforeValidator(lambda value: value if isinstance(value, Mapping) else {"file": value})
]


class Budget(Section):
    """The limits on the search for one device and problem. Whichever runs out first ends it."""

    trials: int = Field(default=40, ge=1, le=1_000_000)
    seconds: float = Field(default=60.0, gt=0, le=1e6)
    timeout: float | None = Field(default=None, gt=0, le=1e6)  # for one trial


class Experiment(Section):
    """The contents of an experiment file: what to tune, on which devices, and how."""

    problems: list[dict[Any, Any]] = Field(default_factory=list, min_length=1)
    suite: str | None = None
    network: FileEntry | None = None  # the one file that takes the place of `problems`
    devices: Texts = Field(default_factory=list)
    remotes: Texts = Field(default_factory=list)
    budget: Budget = Budget()
    seed: int | None = Field(default=None, ge=0, le=MAX_SEED)
    plain: bool = False
    lossy: bool = False
    portable: bool = False
    strategy: Annotated[str, AfterValidator(strategy_named)] = "model"
    caches: Annotated[Caches, LOWER] = "warm"
    roofline: bool = True
    portability: bool = True
    results: str = "results"
    fresh: bool = False
    retry_failed: bool = False
    factors: dict[Any, Any] = Field(default_factory=dict)  # each one's levels; `design` reads them
    repetitions: int = Field(default=1, ge=1, le=MAX_REPETITIONS)
    configurations: Entries = Field(default_factory=list)
    warm_start: bool | None = None
    libraries: Names = Field(default_factory=list)
    objective: Annotated[str, LOWER] = "time"

    def under(self, other: "Experiment") -> "Experiment":
        """Returns this experiment, with whatever `other` states taking precedence."""
        stated = {name: getattr(other, name) for name in other.model_fields_set}
        if other.suite or other.problems:
            stated["network"] = None
        stated["budget"] = self.budget.model_copy(update=other.budget.model_dump(exclude_unset=True))
        return self.model_copy(update=stated)


def load_suite(name: str) -> Experiment:
    """Loads a built-in suite by its name."""
    suites = {file.stem: file for file in sorted(SUITES.glob("*.yaml"))}
    if name.lower() not in suites:
        raise unknown("suite", name, suites)
    return load(Experiment, suites[name.lower()])


@cache
def built_in_programs() -> frozenset[str]:
    """Names the programs that come with cksweep. In a checkout, a user's own lie in the same folder."""
    named = [entry["program"] for suite in ("full", PROBE_SUITE) for entry in load_suite(suite).problems]
    return frozenset(name for each in named for name in (each if isinstance(each, list) else [each]))


def load_experiment(files: Sequence[Path], overrides: Mapping[str, Any]) -> Experiment:
    """Loads the experiment that `snakemake --configfile FILES --config OVERRIDES` asks for."""
    with located("--config"):
        command_line = _from_flags(overrides)
    default = Path("experiment.yaml")
    if not files and not command_line.suite and default.exists():
        files = [default]
    stated = Experiment()
    for file in files:
        layer = load(Experiment, file)
        with located(file):
            _one_source(layer)
        for entry in (*layer.problems, layer.network or {}):
            _anchor(entry, file.parent)
        stated = stated.under(layer)
    return _with_suite(stated.under(command_line), suite_wins=bool(command_line.suite))


def module_experiment(config: Mapping[str, Any]) -> Experiment:
    """Reads the `config:` of a Snakemake module, which takes what `--config` takes and is all there is."""
    with located("the module's config"):
        stated = _from_flags(config)
    return _with_suite(stated, suite_wins=False)


def _from_flags(config: Mapping[str, Any]) -> Experiment:
    """Reads an experiment in which the budget, and the options of `network`, may stand at the top level."""
    flags = plain_keys(config)
    limits = {name: flags.pop(name) for name in Budget.model_fields if name in flags}
    reading = {name: flags.pop(name) for name in (*Reading.model_fields, "infer") if name in flags}
    if reading and "network" not in flags:
        raise BadInput(
            f"{next(iter(reading))} goes with network=FILE; in an experiment, put it beside `file`"
        )
    if reading:
        flags["network"] = {"file": flags["network"], **reading}
    experiment = validate(Experiment, flags)
    experiment = experiment.under(Experiment(budget=validate(Budget, limits)))
    _one_source(experiment)
    return experiment


def _with_suite(stated: Experiment, *, suite_wins: bool) -> Experiment:
    if (stated.problems or stated.network) and not suite_wins:
        return stated
    suite = load_suite(stated.suite or DEFAULT_SUITE)
    return suite.under(stated).model_copy(update={"problems": suite.problems})


def _one_source(experiment: Experiment) -> None:
    given = [name for name in ("suite", "problems", "network") if getattr(experiment, name)]
    if len(given) > 1:
        raise BadInput(f"give either {given[0]} or {given[1]}, not both")


def _anchor(entry: dict[Any, Any], folder: Path) -> None:
    """Points the entry at the files beside the experiment. Others are looked for in the current folder."""

    def found(name: object) -> object:
        if isinstance(name, str) and name and (folder / name).exists():
            return str(folder / name)
        return name

    for key, value in entry.items():
        if plain_key(key) in ("file", "sample"):
            entry[key] = [*map(found, value)] if isinstance(value, list) else found(value)
