"""Which stored configuration serves a problem. None is used on a shape where it has not passed the checks."""

import json
import math
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.program import Program
from cksweep.devices.selection import reserved
from cksweep.experiments.plan import Task, Treatment, result_key
from cksweep.export.fastest import build_factors, is_disproved
from cksweep.files import digest, unchanged, write_text
from cksweep.problems.problem import Problem
from cksweep.runtime.operation import NoKernel
from cksweep.store.folders import shape
from cksweep.store.reuse import is_edited
from cksweep.store.schema import Record
from cksweep.tuning.choosing.examination import examine
from cksweep.tuning.choosing.starts import UNLIKE
from cksweep.tuning.running.session import Session

MOST_CHECKS = 8


class Choice(NamedTuple):
    """The configuration that serves a problem."""

    candidate: Candidate
    tuned_for: str  # the label of the problem that it comes from
    rejected: dict[str, str]  # why each better candidate failed here
    treatment: Treatment = Treatment()  # of the record that it comes from, with any build options


def built_as(program: Program, task: Task, stored: Treatment) -> Task:
    """Returns the task as it is with a stored result's build options, and portable if that was."""
    if not build_factors(stored):
        return task
    treatment = Treatment(factors=build_factors(stored))
    key = result_key(program, task.problem, task.device, task.caches, treatment)
    return task.model_copy(update={"treatment": treatment, "key": key})


def choose(program: Program, task: Task, records: Sequence[Record], *, plain: bool) -> Choice:
    """Returns the best stored configuration that is right for the task, checking it first if need be.

    `records` are of this program on this model of device.
    """
    wanted = f"{program.name} {task.problem.label} in {task.problem.dtype}"
    if task.refusal:
        raise NoKernel(f"{wanted}: {task.refusal.reason}")
    same_problem = [record for record in records if shape(record.task.problem) == shape(task.problem)]
    rejected: dict[str, str] = {}
    for record, candidate in _candidates(records, task.problem):
        treatment = record.task.treatment
        wanted_task = built_as(program, task, treatment)
        flags = [treatment.options, "--portable" if treatment.is_portable else ""]
        built = " ".join(filter(None, [candidate.name, *flags]))
        lossy = record.task.restriction.accepts_lossy(candidate.variant)
        if built in rejected or not _admits(program, wanted_task, candidate, plain=plain, lossy=lossy):
            continue
        if is_disproved(candidate.name, record, same_problem) and not is_edited(record, program):
            failure: str | None = "wrong: in an earlier run of this problem"
        elif _won_here(program, task, record, candidate):
            failure = None
        else:
            failure = _failure(program, wanted_task, candidate)
        if failure:
            rejected[built] = failure
            if len(rejected) < MOST_CHECKS:
                continue
            break
        for name, failure in rejected.items():
            warnings.warn(f"{name} fails on {wanted} ({failure}); using {built}", stacklevel=4)
        return Choice(candidate, record.task.problem.label, rejected, treatment)
    reasons = "".join(f"\n{name}: {failure}" for name, failure in rejected.items())
    raise NoKernel(
        f"no stored configuration {'is right for' if rejected else 'fits'} {wanted} on {task.device.id}; "
        f"tune it with `cksweep run {program.name}`{reasons}"
    )


def _candidates(records: Sequence[Record], problem: Problem) -> Iterator[tuple[Record, Candidate]]:
    """Yields the winners, from the nearest problem on; then the other trials that passed, fastest first."""
    ranked = sorted(records, key=lambda record: _distance(record.task.problem, problem))
    for record in ranked:
        yield from ((record, best.candidate) for best in (record.best, record.best_plain) if best)
    for record in ranked:
        passed = sorted((t for t in record.trials if t.median_s), key=lambda trial: trial.median_s or 0)
        yield from ((record, trial.candidate) for trial in passed)


def _distance(stored: Problem, problem: Problem) -> float:
    """Says how unlike two problems are. Twice the size in one input counts about 1."""
    pairs = [(value, stored.inputs.get(name, value)) for name, value in problem.inputs.items()]
    pairs.append((problem.dtype, stored.dtype))
    return sum(_gap(a, b) for a, b in pairs if a != b)


def _gap(a: object, b: object) -> float:
    if type(a) is int and type(b) is int:
        # The hundredth tells apart values of the same magnitude, such as 1 and -1.
        return abs(math.log2((abs(a) + 1) / (abs(b) + 1))) + 0.01
    return UNLIKE


def _admits(program: Program, task: Task, candidate: Candidate, *, plain: bool, lossy: bool) -> bool:
    """Says whether the program, which may have been edited since, allows the candidate for this task."""
    variant = program.description.variants.get(candidate.variant)
    if not variant or variant.parameters.keys() != candidate.config.keys():
        return False
    if variant.command or (plain and variant.arithmetic) or (variant.is_lossy and not lossy):
        return False
    return program.admits(task.problem.p, candidate.variant, candidate.config, task.visible_device)


def _won_here(program: Program, task: Task, record: Record, candidate: Candidate) -> bool:
    """Says whether the candidate won on this very problem, with today's program, device and driver."""
    was = record.task
    return (
        candidate.name in [best.name for best in (record.best, record.best_plain) if best]
        and shape(was.problem) == shape(task.problem)
        and was.key == result_key(program, was.problem, task.device, was.caches, was.treatment)
        and unchanged(record.reads, program.reads.workspace)
    )


def _failure(program: Program, task: Task, candidate: Candidate) -> str | None:
    """Checks a candidate, and returns why it failed, or None if it passed. A pass is remembered.

    It runs in a worker, so that a crash or a hang cannot take the caller with it.
    """
    checked = [task.key, candidate.name, program.variant_digests[candidate.variant]]
    mark = user_cache_path("cksweep") / "checked" / digest(checked)
    with suppress(OSError, ValueError):
        if unchanged(json.loads(mark.read_bytes()), program.reads.workspace):
            return None
    with (
        reserved(task.device),
        tempfile.TemporaryDirectory(prefix="cksweep-check-") as folder,
        closing(Session(program, task, Path(folder))) as session,
    ):
        trial, passed = examine(session, candidate, patience_s=0)
    if not passed:
        return f"{trial.status}: {trial.message}"
    with suppress(OSError):  # then the next process checks again
        write_text(mark, json.dumps(program.reads.files))
    return None
