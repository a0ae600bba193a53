"""Runs on one device the winners of the others, and the configurations that might serve all of its shapes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.devices.local.load import cores_needed, is_quiet
from cksweep.errors import BadInput, DeviceError
from cksweep.experiments.plan import Task
from cksweep.store.records import families, write_transfers
from cksweep.store.reuse import journal_of
from cksweep.store.schema import Record, Transferred, Transfers, Trial, Winner
from cksweep.support.stats import EQUAL, slowdown, summarise
from cksweep.tuning.checking.cases import is_built_in
from cksweep.tuning.choosing.finals import Disqualified, Finalists
from cksweep.tuning.choosing.runner import Runner, running
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.warming import warm_cache
from cksweep.tuning.running.workers import USES_PER_WORKER, Starter, Workers, start_worker

NOMINEES = 2
UNTRIED = 2.0  # the slowdown assumed on a shape where a configuration has not run
FAR_BEHIND = 4.0  # a slow configuration this many times behind the device's own winner keeps its trial's time
PATIENCE_S = 0.25


class TransferSet(NamedTuple):
    """One of the device's problems, its own winner there, and the configurations to run beside that."""

    program: Program
    task: Task
    host: Winner  # the device's own winner
    transfers: list[Candidate]


def transfer(
    catalog: Catalog, records: Sequence[Record], device: Device, results: Path, start: Starter = start_worker
) -> None:
    """Times the transferred configurations of each of the device's problems, and stores the outcomes.

    `records` are the whole sweep's; those without a winner are passed over.
    """
    sets = list(_transfer_sets(catalog, records, device))
    # A batch's builds are made together, and one worker lasts for all of it.
    most_uses = max((1 + len(each.transfers) for each in sets), default=1)
    batch_size = max(1, USES_PER_WORKER // most_uses)
    outcomes = {}
    for at in range(0, len(sets), batch_size):
        batch = sets[at : at + batch_size]
        with closing(Workers(device, start)) as workers:
            workers.reserve()
            recipes = [recipe for each in batch for recipe in _recipes(each, results)]
            workers.builders.timeout_s = workers.compilers.timeout_s = max(
                each.task.timeout_s for each in batch
            )
            if workers.builders.count:
                workers.builders.build_all({recipe.build for recipe in recipes})
            elif all(is_built_in(each.program) for each in batch):
                warm_cache(workers, [(recipe.build, recipe.executable(), 0) for recipe in recipes])
            for program, task, own_winner, candidates in batch:
                with running(program, task, results, workers=workers) as runner:
                    outcomes[task.key] = _run_transfers(runner, own_winner, candidates)
    write_transfers(Transfers(device=device.id, visits=outcomes), records, results)


def _transfer_sets(catalog: Catalog, records: Sequence[Record], device: Device) -> Iterator[TransferSet]:
    """Yields, for each of the device's problems, the other devices' winners and its family's nominees."""
    # A slowdown means nothing by another objective, and a command cannot take turns with a kernel.
    records = [
        r for r in records if r.best and r.best.clock != "own" and r.task.treatment.objective == "time"
    ]
    own = [record for record in records if record.task.device.id == device.id]
    by_problem: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        by_problem.setdefault((record.task.problem.key, record.task.treatment.cell), []).append(record)
    for family in families(own):
        program = catalog.program(family[0].task.problem.program)
        nominees = nominate(program, family) if len(family) > 1 else []
        for record in family:
            same = by_problem[record.task.problem.key, record.task.treatment.cell]
            alike = [other for other in same if other is not record]
            winners = [best.candidate for r in alike for best in (r.best, r.best_plain) if best]
            candidates = {candidate.name: candidate for candidate in (*winners, *nominees)}
            if record.best and candidates:
                yield TransferSet(program, record.task, record.best, list(candidates.values()))


def _recipes(transfer_set: TransferSet, results: Path) -> list[Recipe]:
    """Lists the recipes of the configurations still to be timed, and then of the device's own winner too."""
    program, task, own_winner, candidates = transfer_set
    journal = journal_of(task, results)
    timed = {name for winner_name, name in journal.transfers if winner_name == own_winner.name}
    ruled_out = {name for name, trial in journal.trials.items() if not trial.median_s}
    settled = {own_winner.name, *timed, *ruled_out}
    due = [each for each in candidates if each.name not in settled and _admits(program, task, each)]
    if not due:
        return []
    recipes = [Recipe(program, task, candidate) for candidate in (own_winner, *due)]
    return [recipe for recipe in recipes if not recipe.obstacle]


def nominate(program: Program, family: Sequence[Record]) -> list[Candidate]:
    """Picks the configurations that might best serve all of a family's shapes.

    Of those that every shape admits, they are the ones whose trials promise the least worst case.
    """
    ratios = [
        {t.name: (t.median_s or math.inf) / record.best.median_s for t in record.trials}
        for record in family
        if record.best
    ]

    def promise(candidate: Candidate) -> tuple[float, float]:
        each = [ratio.get(candidate.name, UNTRIED) for ratio in ratios]
        return max(each), sum(each)

    def fits_every_shape(candidate: Candidate) -> bool:
        return all(_admits(program, record.task, candidate) for record in family)

    passed = {t.name: t.candidate for record in family for t in record.trials if t.median_s}
    ranked = sorted(passed.values(), key=promise)
    return list(itertools.islice(filter(fits_every_shape, ranked), NOMINEES))


def _admits(program: Program, task: Task, candidate: Candidate) -> bool:
    asked = task.problem.p, candidate.variant, candidate.config, task.visible_device
    is_lossy = program.description.variants[candidate.variant].is_lossy
    if is_lossy and not task.restriction.accepts_lossy(candidate.variant):
        return False
    with suppress(BadInput):
        return (
            not program.is_command(candidate.variant)
            and program.admits(*asked)
            and not program.mistake(*asked)
        )
    return False


def _run_transfers(runner: Runner, own_winner: Winner, candidates: Sequence[Candidate]) -> list[Transferred]:
    """Returns how each candidate does on the runner's task, beside the device's own winner."""
    session = runner.session
    outcomes = []
    for candidate in candidates:
        about = candidate.model_dump()
        if candidate.name == own_winner.name:
            outcome = Transferred(**about, status="ok", median_s=own_winner.median_s, slowdown=EQUAL)
        elif _admits(session.program, session.task, candidate):
            outcome = _transferred(runner, own_winner, candidate)
        else:
            message = "the device lacks a feature that it needs, or its limits or the options rule it out"
            outcome = Transferred(**about, status="unsupported", message=message)
        variant = session.program.description.variants[candidate.variant]
        outcomes.append(outcome.model_copy(update=variant.model_dump(include={"arithmetic", "tolerance"})))
    return outcomes


def _transferred(runner: Runner, own_winner: Winner, candidate: Candidate) -> Transferred:
    """Returns one candidate's outcome, and measures whatever the journal lacks of it.

    One that was timed on a busy machine is timed once more, if the machine is quiet now.
    """
    journal = runner.journal
    pair = own_winner.name, candidate.name
    earlier = journal.transfers.get(pair)
    if earlier and earlier.is_busy and is_quiet(cores_needed(runner.session.task.device)):
        del journal.transfers[pair]
    while True:
        trial = runner.trial(candidate, own_winner.median_s)
        if not trial.median_s:
            return Transferred(**trial.model_dump(include={"variant", "config", "status", "message"}))
        if known := journal.transfers.get(pair):
            return known
        try:
            journal.note_transfer(own_winner, _timed(runner, own_winner, trial))
        except Disqualified as error:
            runner.disqualify(error)
            if journal.trials[own_winner.name].failed:
                raise DeviceError(f"{error}. Run the sweep again, for another winner.") from None


def _timed(runner: Runner, own_winner: Winner, trial: Trial) -> Transferred:
    """Times a trial in turns with the device's own winner, and checks it in full."""
    pair = Finalists(runner.session, runner.timer, [trial, own_winner])
    transferred, own = 0, 1  # their places in the pair
    trial_s = trial.median_s or 0
    if trial.is_busy or trial_s < FAR_BEHIND * own_winner.median_s + 0.05:
        times, was_busy = pair.timed(lambda race: race.final([transferred, own]), PATIENCE_S)
    else:
        times = {transferred: [trial_s], own: [own_winner.median_s]}
        was_busy = False
    pair.check(transferred)
    pair.check_on_fresh_data(transferred)
    pair.check_on_hard_data(transferred)
    pair.release()
    median_s = summarise(times[transferred]).median
    ratio = slowdown(times[transferred], times[own])
    outcome = Transferred(**trial.candidate.model_dump(), status="ok", median_s=median_s, slowdown=ratio)
    return outcome.marked(busy=was_busy or own_winner.is_busy)
