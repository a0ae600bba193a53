"""Expands an experiment into its work: the distinct problems, their networks, and the whole models."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field

from cksweep.api import Inputs
from cksweep.catalog.description import MAX_INT, Description, parse_int
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.errors import BadInput, located, unknown, warn
from cksweep.experiments.experiment import PROBE_SUITE, Experiment, load_suite
from cksweep.problems.network import BATCH_VARIABLES, MAX_PROBLEMS, Network, Reading, layout_for
from cksweep.problems.problem import (
    Given,
    Problem,
    WholeModel,
    make_problem,
    parse_dtype,
    parse_inputs,
    with_defaults,
)
from cksweep.problems.variables import Variables
from cksweep.support.documents import plain_keys, validate

NO_STUDY_OF_MODELS = "infer does not go with factors, configurations or an objective"
Merged = TypeVar("Merged", bound=Problem)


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
    lists = {
        key: values
        for key, values in lists.items()
        if key not in ("input_shape", "outputs", "stage") and values
    }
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
