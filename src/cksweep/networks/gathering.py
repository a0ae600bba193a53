"""From a file's entries to the problems to tune, and the network that counts them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cksweep.api import Inputs
from cksweep.catalog.description import Value
from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput, located, warn
from cksweep.formats.benchdnn.descriptors import options_text, sizes_text
from cksweep.formats.entries import Entry, Listing
from cksweep.networks.reading import read_by_size, require_problems
from cksweep.problems.network import MAX_PROBLEMS, NO_PROGRAM, REFUSAL, Layer, Network, Reading
from cksweep.problems.problem import DEFAULT_SEED, Problem, make_problem, parse_inputs
from cksweep.problems.variables import Variables

WEIGHT_BYTES = {"float32": 4, "float16": 2, "int8": 1}


class NetworkProblems(NamedTuple):
    """A file's network, and the distinct problems that its layers come to."""

    network: Network  # every layer in order; `Layer.problem` is the key of one of `problems`
    problems: list[Problem]  # distinct, each with its first layer's name and all its repeats
    refused: list[Problem]  # those that cannot run, with the reason as their input REFUSAL


def network_problems(
    path: Path,
    catalog: Catalog,
    reading: Reading | None = None,
    variables: Variables | None = None,
    program: str | None = None,
    *,
    name: str = "",
) -> NetworkProblems:
    """Reads the problems of an ONNX, GGUF, Caffe, benchdnn or Boda file.

    They are the ones that a sweep with these variables tunes.
    """
    variables = variables or Variables({})
    reading = reading or Reading()
    found, *others = network_problems_by_size(path, catalog, reading, variables, program, name=name)
    if others:
        raise BadInput(f"{path}: this takes one value for each size of --input-shape, not a list")
    return found


def network_problems_by_size(
    path: Path, catalog: Catalog, reading: Reading, variables: Variables, program: str | None, *, name: str
) -> list[NetworkProblems]:
    """Does what `network_problems` does, for each combination of the sizes that are given as lists."""
    reading = reading.with_batch_of(variables)
    by_size = read_by_size(path, reading, catalog, dtype=variables.dtype, in_any_layout=True)
    return gather_by_size(name or path.name, by_size, reading, catalog, variables, program)


def gather_by_size(
    name: str,
    by_size: Mapping[str, Listing],
    reading: Reading,
    catalog: Catalog,
    variables: Variables,
    program: str | None,
) -> list[NetworkProblems]:
    """Gathers each listing of a file, with what its layers come to in each layout that was read."""
    found = []
    for sizes, (entries, _) in by_size.items():
        require_problems(entries, name)
        title = network_name(name, reading, variables, sizes)
        whole = gather(title, entries, catalog, variables, program)
        for layout in entries[0].in_layouts:
            others = [entry.in_layouts[layout] for entry in entries]
            whole = _with_layout(whole, layout, gather(title, others, catalog, variables, program))
        found.append(whole)
    return found


def _with_layout(whole: NetworkProblems, layout: str, other: NetworkProblems) -> NetworkProblems:
    """Notes in each layer, and in each problem, what it is in another layout.

    That changes the convolutions, and may change a product or an attention that reads one's output.
    """
    by_key = {problem.key: problem for problem in (*whole.problems, *other.problems)}
    becomes: dict[str, list[Problem]] = {problem.key: [] for problem in whole.problems}
    layers = []
    for layer, moved in zip(whole.network.layers, other.network.layers, strict=True):
        if layer.problem:
            key = moved.problem or layer.problem
            own = {"repeats": layer.repeats, "in_layouts": {}}
            becomes[layer.problem].append(by_key[key].model_copy(update=own))
            if key != layer.problem:
                layer = layer.model_copy(update={"in_layouts": layer.in_layouts | {layout: key}})
        layers.append(layer)
    problems = [
        problem.model_copy(update={"in_layouts": problem.in_layouts | {layout: becomes[problem.key]}})
        for problem in whole.problems
    ]
    return whole._replace(network=whole.network.model_copy(update={"layers": layers}), problems=problems)


def network_name(name: str, reading: Reading, variables: Variables, sizes: str = "") -> str:
    """Returns the name, followed by the batch size, the other sizes and the dtype if the user chose them."""
    chosen = [f"batch {reading.batch}"] if reading.batch else []
    if sizes:
        chosen.append(sizes)
    if chosen:
        name += f" at {', '.join(chosen)}"
    if reading.outputs:
        name += f" up to {' and '.join(reading.outputs)}"
    if variables.dtype:
        name += f" in {variables.dtype}"
    return name


def gather(
    name: str,
    entries: Sequence[Entry],
    catalog: Catalog,
    variables: Variables,
    program: str | None = None,
) -> NetworkProblems:
    """Makes a layer of each entry, and one problem of all the entries that are equal.

    Variables other than sizes override the file. With `program`, only its problems are kept.
    """
    keys: dict[tuple[object, ...], str] = {}  # by an entry's signature, so that each problem is made once
    problems: dict[str, Problem] = {}
    repeats: dict[str, int] = {}
    exact = set()  # the problems of which some layer allows no lossy arithmetic
    layers = []
    for entry in in_dtype(entries, catalog, variables.dtype):
        key = None
        left_out = entry.unsupported or ""
        if entry.is_light or entry.is_dead:
            left_out = NO_PROGRAM
        elif entry.program and program not in (None, entry.program):
            left_out = f"only {program} was asked for"
        elif entry.program in catalog.folders:
            signature = (entry.program, entry.dtype, left_out, *entry.inputs.items())
            if signature not in keys:
                if len(problems) == MAX_PROBLEMS:
                    raise BadInput(f"{name}: more than the limit of {MAX_PROBLEMS} distinct problems to tune")
                with located(entry.place):
                    problem = problem_of(entry, catalog, variables)
                keys[signature] = problem.key
                problems.setdefault(keys[signature], problem)
            key = keys[signature]
            if not entry.is_lossy:
                exact.add(key)
            repeats[key] = repeats.get(key, 0) + entry.repeats
        layers.append(
            Layer(
                name=entry.name or " ".join([*options_text(entry), sizes_text(entry)]) or entry.kind,
                kind=entry.program or entry.kind,
                repeats=entry.repeats,
                flops=0 if entry.is_dead else entry.flops,
                problem=None if left_out else key,
                left_out=left_out,
                note=entry.note,
                fused=list(entry.fused),
                counted=entry.counted,
                weight_bytes=0 if entry.is_dead else entry.weights * _bytes_of_a_weight(entry),
            )
        )
    missing = {entry.program for entry in entries} - {"", *catalog.folders}
    if missing:
        warn(f"{name}: there is no program for {', '.join(sorted(missing)):.200}")
    counted = [
        problem.model_copy(update={"repeats": repeats[key], "allows_lossy": key not in exact})
        for key, problem in problems.items()
    ]
    return NetworkProblems(
        Network(name=name, layers=layers, tokens=max((entry.tokens for entry in entries), default=0)),
        [problem for problem in counted if REFUSAL not in problem.inputs],
        [problem for problem in counted if REFUSAL in problem.inputs],
    )


def _bytes_of_a_weight(entry: Entry) -> int:
    """Returns the size of what an entry's `weights` counts. For qgemm it counts bytes."""
    return 1 if entry.program == "qgemm" else WEIGHT_BYTES.get(entry.dtype, 1)


def in_dtype(entries: Sequence[Entry], catalog: Catalog, dtype: str | None) -> Iterator[Entry]:
    """Yields the entries, with the user's dtype in place of each floating-point one that can run."""
    for entry in entries:
        is_float = entry.program and not entry.unsupported and entry.dtype.startswith("float")
        if dtype and is_float and not entry.keeps_dtype:
            reason = catalog.program(entry.program).unsupported(Inputs(**entry.inputs, dtype=dtype))
            yield replace(entry, dtype=dtype, unsupported=reason)
        else:
            yield entry


def problem_of(entry: Entry, catalog: Catalog, variables: Variables) -> Problem:
    """Makes an entry's problem. One that cannot run has the reason among its inputs."""
    if entry.unsupported:
        inputs: dict[str, Value] = {**entry.inputs, REFUSAL: entry.unsupported}
        return Problem(
            program=entry.program,
            inputs=inputs,
            dtype=entry.dtype,
            seed=DEFAULT_SEED,
            label=sizes_text(entry) or "of unknown sizes",
            flops=entry.flops,
            bytes_moved=0,
            name=entry.name,
        )
    program = catalog.program(entry.program)
    description = program.description
    given = (each for each in variables.given(description) if not description.inputs[each.input].is_size)
    inputs = entry.inputs | parse_inputs(description, given)
    problem = make_problem(program, inputs, entry.dtype, variables.seed)
    return problem.model_copy(update={"name": entry.name})
