"""Measures an artifact's results again on this machine's devices, and says what reproduced."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.experiments.plan import AnyTask, Plan, Task, make_task
from cksweep.libraries.lookup import find_libraries
from cksweep.report import cells
from cksweep.report.studies.bests import library_runs, variant_bests
from cksweep.reproduce.artifact import measured, measured_models
from cksweep.reproduce.comparison import Judgement, Timing, judge_again
from cksweep.store.folders import Folder
from cksweep.store.records import any_outcome
from cksweep.store.repetitions import gathered
from cksweep.store.schema import LibraryRun, Record, Result
from cksweep.support.documents import Frozen

Answer = Literal[
    "identical", "correct", "unchecked", "fails again", "newly failing", "now correct", "not run"
]


class Repeat(NamedTuple):
    """An original result, and the tasks that measure it again."""

    original: Result
    tasks: Sequence[AnyTask]


class Repeated(Frozen):
    """How one original result did when it was measured again."""

    problem: str
    old_device: str
    new_device: str
    answer: Answer
    message: str = ""
    old_median_s: float | None = None
    new_median_s: float | None = None
    time: Judgement | None = None  # None on another model of device
    busy: bool = False  # whether either was timed under load, so that no findings are compared
    differences: tuple[str, ...] = ()  # in the best variant, and in who is faster than which library

    @property
    def holds(self) -> bool:
        """Says whether the outcome is the same, or a failure is gone. Times are judged apart."""
        return self.answer not in ("newly failing", "not run")


def stand_in(device: Device, available: Sequence[Device]) -> Device:
    """Picks the available device that is most like this one."""
    fields = ("id", "name", "platform", "type")
    return max(
        available, key=lambda d: (d.id == device.id, sum(getattr(d, f) == getattr(device, f) for f in fields))
    )


def plan_repeats(
    folders: Sequence[Folder], devices: Sequence[Device], results: Path
) -> tuple[Plan, list[Repeat]]:
    """Plans each original result's search again, with its own budget, factors and repetitions."""
    catalog = Catalog()
    originals = [record for folder in folders for record in measured(folder)]
    programs = {r.task.problem.program: catalog.program(r.task.problem.program) for r in originals}
    names = list(dict.fromkeys(library.name for record in originals for library in record.task.libraries))
    libraries = find_libraries(names, programs.values(), catalog)
    repeats = []
    for record in originals:
        device = stand_in(record.task.device, devices)
        program = programs[record.task.problem.program]
        wanted = {library.name for library in record.task.libraries}
        own = {"libraries": [library for library in libraries[program.name] if library.name in wanted]}
        tasks = [
            make_task(program, t.problem, device, t.budget, t.restriction, t.caches, t.treatment).model_copy(
                update=own
            )
            for t in (run.task for run in record.runs)
        ]
        repeats.append(Repeat(record, tasks))
    planned = [task for repeat in repeats for task in repeat.tasks]
    tunings = [task for task in planned if isinstance(task, Task)]
    for model in (model for folder in folders for model in measured_models(folder)):
        from cksweep.reproduce.models import tasks_again  # other results need no onnx

        device = stand_in(model.task.device, devices)
        runs = [tasks_again(run.task, device, catalog, tunings) for run in model.runs]
        planned += [task for run in runs for task in run]
        repeats.append(Repeat(model, [run[-1] for run in runs]))
    # Two original devices may have one stand-in, which then runs their common tasks once.
    distinct = {task.record_path(results): task for task in planned}
    ordered = sorted(distinct.values(), key=lambda task: task.treatment.repetition)
    networks = [network for folder in folders for network in folder.networks]
    return Plan(results=results, tasks=ordered, networks=networks), repeats


def judged(repeat: Repeat, results: Path) -> Repeated:
    """Holds the new result against the original one."""
    old = repeat.original
    (new,) = gathered(any_outcome(task, results) for task in repeat.tasks)
    was, now = old.task.device, new.task.device
    found = Repeated(
        problem=cells.title(old),
        old_device=was.id,
        new_device=now.id,
        answer=_answer(old, new),
        message=new.message,
        busy=old.is_busy or new.is_busy,
        old_median_s=old.best.median_s if old.best else None,
        new_median_s=new.best.median_s if new.best else None,
    )
    if not (old.best and new.best):
        return found
    time = None
    if (was.name, was.platform, was.compute_units) == (now.name, now.platform, now.compute_units):
        time = judge_again(Timing.of(old, old.best), Timing.of(new, new.best), was, now)
    return found.model_copy(update={"time": time, "differences": tuple(_differences(old, new))})


def _answer(old: Result, new: Result) -> Answer:
    if new.status in ("unsupported", "too_large") and old.status != new.status:
        return "not run"
    if not new.best:
        return "newly failing" if old.best else "fails again"
    if not new.best.is_checked:
        return "unchecked"
    if not old.best:
        return "now correct"
    return "identical" if old.best.output_digests == new.best.output_digests else "correct"


def _differences(old: Result, new: Result) -> list[str]:
    """Lists the original's findings that the repeat surely contradicts, or could not test."""
    found: list[str] = []
    if old.is_busy or new.is_busy:
        return found  # the verdict on the time says so
    if isinstance(old, Record) and isinstance(new, Record):
        found += _other_variant(old, new)
    now = {run.name: _standing(run) for run in library_runs(new)}
    for run in library_runs(old):
        before, after = _standing(run), now.get(run.name, "not run")
        if before != after and {before, after} not in ({"level", "faster"}, {"level", "slower"}):
            found.append(f"{run.name} is {after}, not {before}")
    return found


def _other_variant(old: Record, new: Record) -> list[str]:
    if old.best and new.best and old.best.variant != new.best.variant:
        former = variant_bests(new).get(old.best.variant)
        if not former or former.time.low > new.best.ci_high_s:
            return [f"the best variant is {new.best.variant}, not {old.best.variant}"]
    return []


def _standing(run: LibraryRun) -> str:
    """Says how a library stands against the winner."""
    if not run.speedup:
        return run.status
    if run.speedup.low > 1:
        return "slower"
    return "faster" if run.speedup.high < 1 else "level"
