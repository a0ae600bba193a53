"""Experiment files and built-in suites, and the problems they stand for."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cksweep.catalog.description import MAX_INT, Description, parse_int
from cksweep.catalog.folders import Catalog
from cksweep.documents import Section, load, plain_keys, validate
from cksweep.errors import BadInput, located, unknown
from cksweep.files import DATA_ROOT
from cksweep.problems.problem import MAX_SEED, Given, Problem, make_problem, parse_dtype, parse_inputs
from cksweep.problems.variables import Variables

SUITES = DATA_ROOT / "workflow" / "suites"
DEFAULT_SUITE = "quick"
PROBE_SUITE = "roofline"  # measures a device's limits, and is no work to compare
MAX_PROBLEMS = 10_000
StrategyName = Literal["model", "random", "exhaustive"]
Caches = Literal["warm", "cold"]
LOWER = BeforeValidator(lambda value: str(value).strip().lower())
Texts = Annotated[list[str], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class Budget(Section):
    """For each device and problem; whichever runs out first ends the search."""

    trials: int = Field(default=40, ge=1, le=1_000_000)
    seconds: float = Field(default=60.0, gt=0, le=1e6)
    timeout: float | None = Field(default=None, gt=0, le=1e6)  # for one trial


class Experiment(Section):
    problems: list[dict[Any, Any]] = Field(default_factory=list, min_length=1)
    suite: str | None = None
    devices: Texts = Field(default_factory=list)
    remotes: Texts = Field(default_factory=list)
    budget: Budget = Budget()
    seed: int | None = Field(default=None, ge=0, le=MAX_SEED)
    plain: bool = False
    strategy: Annotated[StrategyName, LOWER] = "model"
    caches: Annotated[Caches, LOWER] = "warm"
    roofline: bool = True
    portability: bool = True
    results: str = "results"
    fresh: bool = False
    retry_failed: bool = False

    def under(self, other: "Experiment") -> "Experiment":
        """This experiment, with whatever `other` states taking precedence."""
        stated = {name: getattr(other, name) for name in other.model_fields_set}
        stated["budget"] = self.budget.model_copy(update=other.budget.model_dump(exclude_unset=True))
        return self.model_copy(update=stated)


def load_suite(name: str) -> Experiment:
    suites = {file.stem: file for file in sorted(SUITES.glob("*.yaml"))}
    if name.lower() not in suites:
        raise unknown("suite", name, suites)
    return load(Experiment, suites[name.lower()])


def load_experiment(files: Sequence[Path], overrides: Mapping[str, Any]) -> Experiment:
    """What `snakemake --configfile FILES --config OVERRIDES` asks for."""
    with located("--config"):
        flags = plain_keys(overrides)
        limits = {name: flags.pop(name) for name in Budget.model_fields if name in flags}
        command_line = validate(Experiment, flags).under(validate(Experiment, {"budget": limits}))
    if not files and not command_line.suite:
        files = [file for file in [Path("experiment.yaml")] if file.exists()]
    stated = Experiment()
    for file in files:
        layer = load(Experiment, file)
        if layer.suite and layer.problems:
            raise BadInput(f"{file}: give either suite or problems, not both")
        stated = stated.under(layer)
    stated = stated.under(command_line)
    if stated.problems and not command_line.suite:
        return stated
    suite = load_suite(stated.suite or DEFAULT_SUITE)
    return suite.under(stated).model_copy(update={"problems": suite.problems})


def problems_of(experiment: Experiment, catalog: Catalog, variables: Variables) -> list[Problem]:
    """Any size variable replaces the experiment's problems with one for each program."""
    only = variables.values.get("CK_PROGRAM")
    with located("CK_PROGRAM"):
        names = [catalog.canonical(only)] if only else list(catalog.folders)
    probes = set() if only else {entry["program"] for entry in load_suite(PROBE_SUITE).problems}
    seed = experiment.seed if variables.seed is None else variables.seed
    problems: list[Problem] = []
    if not any(variables.set_a_size(about) for name, about in catalog.readable().items() if name in names):
        for number, entry in enumerate(experiment.problems, 1):
            with located(f"problem {number}"):
                problems += _expand(plain_keys(entry), catalog, variables, seed, MAX_PROBLEMS - len(problems))
        problems = [problem for problem in problems if problem.program in names]
    if not problems:
        for program in (catalog.program(name) for name in names if name not in probes):
            values = parse_inputs(program.description, variables.given(program.description))
            problems.append(make_problem(program, values, variables.dtype, seed))
    return _merged(problems)


def _expand(
    entry: dict[str, Any], catalog: Catalog, variables: Variables, seed: int | None, room: int
) -> Iterator[Problem]:
    """A list of values means every combination."""
    if "program" not in entry:
        raise BadInput(f"needs the key `program`; it has: {', '.join(entry)}")
    choices = {key: value if isinstance(value, list) else [value] for key, value in entry.items()}
    for key, values in choices.items():
        if not values or not all(isinstance(value, str | int | float) for value in values):
            raise BadInput(f"{key} needs a value, or a list of values")
    if math.prod(map(len, choices.values())) > room:
        raise BadInput(f"the experiment has more than the limit of {MAX_PROBLEMS} problems")
    for combination in itertools.product(*choices.values()):
        fields = dict(zip(choices, combination, strict=True))
        program = catalog.program(str(fields.pop("program")))
        dtype = parse_dtype(fields.pop("dtype")) if "dtype" in fields else None
        with located("repeats"):
            layer = {
                "name": str(fields.pop("name", "")),
                "repeats": parse_int(fields.pop("repeats", 1), 1, MAX_INT),
            }
        inputs = parse_inputs(program.description, _given(program.description, fields))
        inputs |= parse_inputs(program.description, variables.given(program.description))
        yield make_problem(program, inputs, variables.dtype or dtype, seed).model_copy(update=layer)


def _given(description: Description, fields: Mapping[str, object]) -> Iterator[Given]:
    names = {key: name for name, spec in description.inputs.items() for key in (name, *spec.aliases)}
    for key, value in fields.items():
        if key not in names:
            raise unknown("key", key, [*names, "dtype", "name", "repeats"])
        yield Given(names[key], key, value)


def _merged(problems: Iterable[Problem]) -> list[Problem]:
    """Equal problems are tuned once and counted as often as they occur."""
    merged: dict[str, Problem] = {}
    for problem in problems:
        key = problem.key
        if first := merged.get(key):
            problem = first.model_copy(update={"repeats": first.repeats + problem.repeats})
        merged[key] = problem
    return list(merged.values())
