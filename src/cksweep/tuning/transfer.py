"""Runs on one device the winners of the others, and the configurations that might serve all of its shapes."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from cksweep.catalog.folders import Catalog
from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.errors import DeviceError
from cksweep.plan import Task
from cksweep.stats import EQUAL, slowdown, summarise
from cksweep.store.models import Candidate, Guest, Record, Transfers, Trial, Winner
from cksweep.store.records import families, write_transfers
from cksweep.tuning.finals import Disqualified, Field
from cksweep.tuning.runner import Runner, running

NOMINEES = 2
UNTRIED = 2.0  # the slowdown assumed on a shape where a configuration has not run
FAR_BEHIND = 4.0  # a slow guest this many times behind keeps its trial's time
PATIENCE_S = 0.25


def transfer(catalog: Catalog, records: Sequence[Record], device: Device, results: Path) -> None:
    """`records` are the whole sweep's; those without a winner are passed over."""
    own = [record for record in records if record.task.device.id == device.id and record.best]
    visits = {}
    for family in families(own):
        program = catalog.program(family[0].task.problem.program)
        nominees = nominate(program, family) if len(family) > 1 else []
        for record in family:
            alike = [r for r in records if r.task.problem.key == record.task.problem.key and r is not record]
            winners = [best.candidate for r in alike for best in (r.best, r.best_plain) if best]
            if record.best and (guests := {guest.name: guest for guest in (*winners, *nominees)}):
                with running(program, record.task, results) as runner:
                    visits[record.task.key] = _visit(runner, record.best, list(guests.values()))
    write_transfers(Transfers(device=device.id, visits=visits), records, results)


def nominate(program: Program, family: Sequence[Record]) -> list[Candidate]:
    """Of the configurations that every shape admits, those whose trials promise the least worst case."""
    ratios = [
        {t.name: (t.median_s or math.inf) / record.best.median_s for t in record.trials}
        for record in family
        if record.best
    ]

    def promise(candidate: Candidate) -> tuple[float, float]:
        each = [ratio.get(candidate.name, UNTRIED) for ratio in ratios]
        return max(each), sum(each)

    passed = {t.name: t.candidate for record in family for t in record.trials if t.median_s}
    fitting = (
        c for c in sorted(passed.values(), key=promise) if all(_admits(program, r.task, c) for r in family)
    )
    return list(itertools.islice(fitting, NOMINEES))


def _admits(program: Program, task: Task, candidate: Candidate) -> bool:
    variant = program.description.variants[candidate.variant]
    return variant.runs_on(task.device) and program.valid(
        task.problem.p, candidate.variant, candidate.config, task.device
    )


def _visit(runner: Runner, host: Winner, candidates: Sequence[Candidate]) -> list[Guest]:
    session = runner.session
    admitted = [c for c in candidates if _admits(session.program, session.task, c)]
    guests = []
    for candidate in candidates:
        about = candidate.model_dump()
        if candidate.name == host.name:
            guests.append(Guest(**about, status="ok", median_s=host.median_s, slowdown=EQUAL))
        elif candidate in admitted:
            guests.append(_guest(runner, host, candidate, admitted))
        else:
            message = "the device lacks a feature that it needs, or its limits rule it out"
            guests.append(Guest(**about, status="unsupported", message=message))
    variants = session.program.description.variants
    return [
        g.model_copy(update=variants[g.variant].model_dump(include={"arithmetic", "tolerance"}))
        for g in guests
    ]


def _guest(runner: Runner, host: Winner, candidate: Candidate, upcoming: Sequence[Candidate]) -> Guest:
    journal = runner.journal
    while (trial := runner.trial(candidate, host.median_s, upcoming)).median_s:
        if guest := journal.guests.get((host.name, candidate.name)):
            return guest
        try:
            journal.note_guest(host, _timed(runner, host, trial))
        except Disqualified as error:
            if error.candidate.name != host.name:
                runner.disqualify(error)
            elif not error.may_be_innocent(runner.session):
                raise DeviceError(str(error)) from None
    return Guest(**trial.model_dump(include={"variant", "config", "status", "message"}))


def _timed(runner: Runner, host: Winner, trial: Trial) -> Guest:
    """Checked in full, and timed in turns with the device's own winner."""
    field = Field(runner.session, runner.timer, [trial, host])
    field.check(0)
    times = {0: [trial.median_s or 0], 1: [host.median_s]}
    if times[0][0] < FAR_BEHIND * host.median_s + 0.05:
        times = field.timed(lambda race: race.final(times), PATIENCE_S)
    field.release()
    median_s, ratio = summarise(times[0]).median, slowdown(times[0], times[1])
    return Guest(**trial.candidate.model_dump(), status="ok", median_s=median_s, slowdown=ratio)
