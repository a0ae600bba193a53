"""Experiment files and built-in suites, and the problems they stand for."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from cksweep.api import Inputs
from cksweep.catalog.description import MAX_INT, Description, parse_int
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.errors import BadInput, located, unknown, warn
from cksweep.files import DATA_ROOT
from cksweep.problems.network import BATCH_VARIABLES, LOWER, MAX_PROBLEMS, Network, Reading, Texts, layout_for
from cksweep.problems.problem import (
    MAX_SEED,
    Given,
    Problem,
    WholeModel,
    make_problem,
    parse_dtype,
    parse_inputs,
    with_defaults,
)
from cksweep.problems.variables import Variables
from cksweep.search.strategies import strategy_named
from cksweep.support.documents import Section, load, plain_key, plain_keys, validate

SUITES = DATA_ROOT / "workflow" / "suites"
DEFAULT_SUITE = "quick"
PROBE_SUITE = "roofline"  # measures a device's limits, and is no work to compare
MAX_REPETITIONS = 1000
NO_STUDY_OF_MODELS = "infer does not go with factors, configurations or an objective"
Merged = TypeVar("Merged", bound=Problem)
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


class NetworkFile(Reading):
    """An entry of `problems` that names a file."""

    file: str = Field(min_length=1)
    name: str = ""  # of the network
    program: str | None = None  # the only one to keep
    infer: bool = False  # whether to run the whole model
    dtype: Annotated[str, BeforeValidator(parse_dtype)] | None = None


class Work(NamedTuple):
    """The distinct problems to tune, the networks that any of them came from, and the models to run whole."""

    problems: list[Problem]
    networks: list[Network]
    models: Sequence[WholeModel] = ()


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
    experiment = experiment.under(validate(Experiment, {"budget": limits}))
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


def problems_of(experiment: Experiment, catalog: Catalog, variables: Variables) -> list[Problem]:
    """Returns the problems of `work_of`, without the networks."""
    return work_of(experiment, catalog, variables).problems


def work_of(experiment: Experiment, catalog: Catalog, variables: Variables) -> Work:
    """Expands an experiment into its distinct problems and its networks.

    Any size variable replaces the experiment's problems with one for each program, but does not replace a
    `network`.
    """
    only = variables.values.get("CK_PROGRAM")
    with located("CK_PROGRAM"):
        names = [catalog.canonical(only)] if only else list(catalog.folders)
    probes = set() if only else {entry["program"] for entry in load_suite(PROBE_SUITE).problems}
    seed = experiment.seed if variables.seed is None else variables.seed
    problems: list[Problem] = []
    networks: list[Network] = []
    models: Sequence[WholeModel] = []
    if experiment.network:
        warn_of_sizes(variables, catalog)
        with located("network"):
            problems, networks, models = _read(
                plain_keys(experiment.network), catalog, replace(variables, seed=seed)
            )
    elif not any(variables.set_a_size(about) for name, about in catalog.readable().items() if name in names):
        for number, entry in enumerate(experiment.problems, 1):
            with located(f"problem {number}"):
                fields = plain_keys(entry)
                own = _own_configurations(fields)
                first = len(problems)
                if "file" in fields:
                    work = _read(fields, catalog, replace(variables, seed=seed))
                    problems += work.problems
                    networks += work.networks
                    models = [*models, *work.models]
                    _make_room(len(models), MAX_PROBLEMS - len(problems))
                    if own and work.models:
                        raise BadInput(NO_STUDY_OF_MODELS)
                else:
                    problems += _expand(fields, catalog, variables, seed, MAX_PROBLEMS - len(problems))
                if own:
                    problems[first:] = [
                        each.model_copy(update={"configurations": own}) for each in problems[first:]
                    ]
        problems = [problem for problem in problems if problem.program in names]
    if networks and not (problems or models):
        raise BadInput(f"{networks[0].name} has no problems for {only or 'the programs asked for'}")
    if not (problems or models):
        for program in (catalog.program(name) for name in names if name not in probes):
            values = parse_inputs(program.description, variables.given(program.description))
            dtype = program.description.dtypes[0]
            reason = program.unsupported(Inputs(**with_defaults(program.description, values), dtype=dtype))
            try:
                problems.append(make_problem(program, values, variables.dtype, seed))
            except BadInput:
                if only or not reason:
                    raise
                warn(f"{program.name} is left out: {reason}")  # sizes that suit the others may not suit it
    return Work(merged(problems), _told_apart(networks), merged(models))


def _own_configurations(entry: dict[str, Any]) -> list[dict[Any, Any]]:
    """Takes `configurations` out of an entry of `problems`. Plain values are for an input of that name."""
    stated = entry.get("configurations")
    listed = stated if isinstance(stated, list) else [stated]
    if not any(isinstance(each, Mapping) for each in listed):
        return []
    del entry["configurations"]
    return validate(Experiment, {"configurations": listed}).configurations


def warn_of_sizes(variables: Variables, catalog: Catalog) -> None:
    """Warns that the size variables have no effect, for when a file gives the problems."""
    sizes = set()
    for description in catalog.readable().values():
        for given in variables.given(description):
            if description.inputs[given.input].is_size:
                sizes.add(given.source)
    ignored = sorted(sizes.difference(BATCH_VARIABLES))
    if ignored:
        warn(f"the file or descriptors give the sizes, so {', '.join(ignored)} has no effect")


def _make_room(count: int, room: int) -> None:
    if count > room:
        raise BadInput(f"the experiment has more than the limit of {MAX_PROBLEMS} problems")


def _read(entry: dict[str, Any], catalog: Catalog, variables: Variables) -> Work:
    """Reads an entry that names a file.

    A list of files, batch sizes or dtypes means every combination, each a network of its own.
    """
    from cksweep.networks.gathering import network_problems_by_size  # other sweeps need no readers

    lists = {key: value for key, value in entry.items() if isinstance(value, list)}
    lists = {key: values for key, values in lists.items() if key not in ("input_shape", "stage") and values}
    _make_room(math.prod(map(len, lists.values())), MAX_PROBLEMS)
    work = Work([], [])
    models = []
    for combination in itertools.product(*lists.values()):
        stated = validate(NetworkFile, entry | dict(zip(lists, combination, strict=True)))
        asked = (stated.program, variables.values.get("CK_PROGRAM"))
        programs = [catalog.canonical(name) for name in asked if name]
        only = programs[0] if programs else None
        typed = replace(variables, dtype=variables.dtype or stated.dtype)
        path = Path(stated.file).expanduser()
        if stated.infer:
            if only:
                raise BadInput(f"infer runs the whole model, so it cannot keep only {only}")
            reading = Reading(**stated.model_dump(include=set(Reading.model_fields), exclude_defaults=True))
            models += whole_models(path, reading, typed, stated.name)
            continue
        for found in network_problems_by_size(path, catalog, stated, typed, only, name=stated.name):
            work.problems.extend([*found.problems, *found.refused])
            work.networks.append(found.network)
    return work._replace(models=models)


def whole_models(path: Path, reading: Reading, variables: Variables, name: str = "") -> list[WholeModel]:
    """Reads a model that is to run whole: one, or one for each of its lists of sizes."""
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise BadInput(f"{path}: running a whole model needs the onnx extra: pip install 'cksweep[onnx]'")
    from cksweep.networks.whole import model_problems

    return [*model_problems(path, reading, variables, name)]


def _told_apart(networks: Iterable[Network]) -> list[Network]:
    """Numbers the networks that share a name, as many a file is called deploy.prototxt or model.onnx."""
    seen: Counter[str] = Counter()
    result = []
    for network in networks:
        seen[network.name] += 1
        count = seen[network.name]
        if count > 1:
            network = network.model_copy(update={"name": f"{network.name} ({count})"})
        result.append(network)
    return result


def _expand(
    entry: dict[str, Any], catalog: Catalog, variables: Variables, seed: int | None, room: int
) -> Iterator[Problem]:
    """Yields the problems of an entry that names a program. A list of values means every combination."""
    if "program" not in entry:
        raise BadInput(f"needs the key `program` or `file`; it has: {', '.join(entry)}")
    choices = {key: value if isinstance(value, list) else [value] for key, value in entry.items()}
    for key, values in choices.items():
        if not values or not all(isinstance(value, str | int | float) for value in values):
            raise BadInput(f"{key} needs a value, or a list of values")
    _make_room(math.prod(map(len, choices.values())), room)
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


def in_layout(problems: Iterable[Problem], layout: str) -> Iterator[Problem]:
    """Yields what the problems come to on a device that has a model's convolutions in this layout."""
    for problem in problems:
        for each in problem.in_layouts.get(layout, [problem]):
            yield each.model_copy(update={"configurations": problem.configurations, "in_layouts": {}})


def problems_on(device: Device, problems: Iterable[Problem]) -> list[Problem]:
    """Returns the distinct problems in the device's own layout, where neither user nor file chose one."""
    return merged(in_layout(problems, layout_for(device)))


def merged(problems: Iterable[Merged]) -> list[Merged]:
    """Merges equal problems, so that each is tuned once and counted as often as it occurs."""
    by_key: dict[str, Merged] = {}
    for problem in problems:
        key = problem.key
        if first := by_key.get(key):
            if first.configurations != problem.configurations:
                raise BadInput(f"{problem.program} {problem.label} is given twice, with other configurations")
            both = {
                "repeats": first.repeats + problem.repeats,
                "allows_lossy": first.allows_lossy and problem.allows_lossy,
                "in_layouts": {
                    layout: [*in_layout([first, problem], layout)]
                    for layout in first.in_layouts | problem.in_layouts
                },
            }
            problem = first.model_copy(update=both)
        by_key[key] = problem
    return list(by_key.values())
