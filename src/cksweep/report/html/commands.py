"""The shell commands that reproduce a result. Each is a list of pieces, since many results share some."""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.description import Description, Value
from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import AnyTask, ModelTask, Restriction, Task
from cksweep.files import DATA_ROOT
from cksweep.problems.problem import DEFAULT_SEED, Problem
from cksweep.report.cells import NO_LIMIT_S
from cksweep.report.grid import Grid
from cksweep.store import recorded
from cksweep.store.schema import Record, Result
from cksweep.store.scrubbing.texts import public_path, within_workspace

ELSEWHERE = Path("$RESULTS")


class ReproducingCommands:
    """Writes the commands that the page shows for a grid's records."""

    def __init__(self, grid: Grid, results: Path) -> None:
        self._grid = grid
        self._results = shown_results(results)
        self._catalog = Catalog()
        self._cksweep = (
            "env/run cksweep" if Path.cwd() == DATA_ROOT else "cksweep"
        )  # a checkout installs none
        # In a folder of its own, so that the report's results stay as they are.
        self._afresh = f"--fresh --results {_path(self._results / 'again')}"
        self._variables: dict[str, str | None] = {}  # by problem key

    def replay(self, record: Result) -> list[str]:
        """Returns the command that replays a record, after unpacking it if it is of a recorded run."""
        origin = self._grid.origin(record.task.device)
        file = self._grid.file(record)
        if not file:
            return []
        if not origin.recorded:
            return [f"{self._cksweep} replay", _path(self._results / file)]
        folder = self._results / "unpacked" / origin.name
        run = Path(origin.name)
        if origin.path.parent != recorded.SHIPPED:
            run = public_path(origin.path)
        return [
            f"{self._cksweep} unpack {_path(run)} {_path(folder)} &&",
            f"{self._cksweep} replay",
            _path(folder / file),
        ]

    def run(self, record: Record, trial: Candidate | None = None) -> list[str]:
        """Returns the command that runs the winner or one trial again, with the program as it is now.

        With neither, the command repeats the search, under its restriction and budget.
        """
        task = record.task
        key = task.problem.key
        if key not in self._variables:
            self._variables[key] = self._problem_variables(task.problem)
        variables = self._variables[key]
        if variables is None:
            return []
        flags = self._device(task)
        if task.caches != "warm":
            flags += ["--caches", task.caches]
        if task.treatment.options:
            flags.append(f"--factor=options={task.treatment.options}")
        chosen = _choosing(trial or record.best, task)
        program = f"{self._cksweep} run {shlex.join([task.problem.program, *flags])}"
        return [piece for piece in (variables, program, shlex.join(chosen), self._afresh) if piece]

    def infer(self, task: ModelTask) -> list[str]:
        """Returns the command that tunes a whole model's layers and runs it again."""
        problem = task.problem
        variables = ["CK_DTYPE=float16" if problem.inputs.get("converted") else ""]
        variables.append(f"CK_SEED={problem.seed}" if problem.seed != DEFAULT_SEED else "")
        options = [*self._device(task), *_reading(problem.source), "--trials", str(task.budget.trials)]
        if task.budget.seconds < NO_LIMIT_S:
            options += ["--seconds", f"{task.budget.seconds:g}"]
        options += _accuracy(task.restriction)
        command = f"{self._cksweep} infer {_path(Path(problem.source['file']))} {shlex.join(options)}"
        return [piece for piece in (*variables, command, self._afresh) if piece]

    def _device(self, task: AnyTask) -> list[str]:
        """Returns the options that choose the device, and which of its features may be used."""
        origin = self._grid.origin(task.device)
        options = [] if origin.recorded else ["--device", origin.device]
        return [*options, "--portable"] if task.treatment.is_portable else options

    def _problem_variables(self, problem: Problem) -> str | None:
        """Returns the variables that state a problem.

        It returns None if they cannot: the program is not here, or the problem has the user's own tensors.
        """
        with suppress(BadInput):
            if problem.program in self._catalog.folders and not problem.own_data:
                return _variables(self._catalog.description(problem.program), problem)
        return None


def _reading(source: Mapping[str, Any]) -> list[str]:
    """Returns the options that read a model's file as it was read."""
    options = [
        f"--{name}={source[name]}" for name in ("format", "batch", "phase", "layout") if source.get(name)
    ]
    options += [f"--outputs={name}" for name in source.get("outputs", ())]
    options += [f"--stage={stage}" for stage in source.get("stage", ())]
    for name, shape in source.get("input_shape", {}).items():
        options.append("--input-shape=" + f"{name}={'x'.join(map(str, shape))}".lstrip("="))
    if source.get("sample"):
        options.append(f"--input={source['sample']}")
    return options if source.get("fuse", True) else [*options, "--no-fuse"]


def _accuracy(only: Restriction) -> list[str]:
    return [option for option, is_set in (("--plain", only.plain), ("--lossy", only.lossy)) if is_set]


def _choosing(candidate: Candidate | None, task: Task) -> list[str]:
    """Returns the options that pick one configuration, or else the task's whole search."""
    only = task.restriction
    candidate = candidate or next(iter(only.configurations), None)
    variant, fixed = (candidate.variant, candidate.config) if candidate else (only.variant, only.fixed)
    options = ["--variant", variant] if variant else []
    for name, value in fixed.items():
        options += ["--set", f"{name}={value}"]
    if not candidate:
        options += _accuracy(only)
        options += ["--strategy", only.strategy] if only.strategy != Restriction().strategy else []
        options += ["--trials", str(task.budget.trials)] if task.budget.trials != Budget().trials else []
    if task.budget.timeout:
        options += ["--timeout", f"{task.budget.timeout:g}"]
    return options


def shown_results(results: Path) -> Path:
    """Returns the results folder as the page names it: from the workspace on, or else by a variable."""
    return within_workspace(results) or ELSEWHERE


def _path(path: Path) -> str:
    if path.is_relative_to(ELSEWHERE):
        return f'"{ELSEWHERE}"/{shlex.quote(str(path.relative_to(ELSEWHERE)))}'
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def _variables(description: Description, problem: Problem) -> str | None:
    """Sets the sizes in the problem's label, and whatever else is not at its default. None if it cannot."""
    if problem.inputs.keys() - description.inputs.keys():
        return None
    filled: dict[str, Value] = {}
    settings: dict[str, object] = {}
    for name, spec in description.inputs.items():
        default = spec.parse(filled[spec.default_from or ""] if spec.default is None else spec.default)
        value = problem.inputs.get(name, default)
        filled[name] = value
        if spec.variables and (value != default or f"{{{name}}}" in description.label):
            settings[spec.variables[0]] = int(value) if isinstance(value, bool) else value
        elif value != default:
            return None
    if problem.dtype != description.dtypes[0]:
        settings["CK_DTYPE"] = problem.dtype
    if problem.seed != DEFAULT_SEED:
        settings["CK_SEED"] = problem.seed
    return " ".join(f"{name}={shlex.quote(str(value))}" for name, value in settings.items())
