"""Tunes one task within its budget, and writes its record.

The journal holds each search's steps in order. A search goes through those first, taking the trials that are
already there: that is how a killed run resumes and a larger budget continues. Where steps are built ahead,
they run as their builds end.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from cksweep.api import Arrays
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.devices.selection import reserved
from cksweep.errors import BadInput, DeviceError, warn
from cksweep.experiments.plan import METHOD, AnyTask, Status, Task
from cksweep.experiments.task_space import TaskSpace
from cksweep.files import unchanged
from cksweep.libraries.lookup import Library
from cksweep.search.space import OutOfTime
from cksweep.search.strategies import BLIND, Search
from cksweep.store.objective import contenders, cost
from cksweep.store.operations import pack_attempts
from cksweep.store.records import outcome, write_record
from cksweep.store.reuse import current_record, is_quiet_for, reopen
from cksweep.store.schema import Attempt, LibraryRun, Record, Step, Trial, Winner
from cksweep.store.winners import remember
from cksweep.support.process import versions
from cksweep.tuning.choosing.competing import compete
from cksweep.tuning.choosing.finals import (
    Disqualified,
    check_in_full,
    choose_finalists,
    run_command,
    run_finals,
)
from cksweep.tuning.choosing.preparing import prepared
from cksweep.tuning.choosing.runner import Runner, running
from cksweep.tuning.choosing.starts import starts, steps_after_edit
from cksweep.tuning.choosing.stored_tensors import stored_tensors
from cksweep.tuning.running.command import Command
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.workers import Starter, Workers, start_worker

MAX_SKIPPED = 1000
NONE_FOUND = (
    "valid() refused every configuration that there was time to look at; "
    "name one that it admits in defaults(), or list fewer values"
)
RULED_OUT = "the program rules this configuration out for the problem, or the device lacks what it needs"
PATIENCE = 0.15  # of the search's time, for each stage of the finals
PATIENCE_S = (0.25, 10.0)
LAYER_PATIENCE = 0.4  # of that, for a model's layer: the time that counts is the whole model's
# The time to look for the next valid configuration is what is left of the budget, within these bounds.
LOOKING_S = (0.5, 60.0)
FIRST_LOOKING_S = 10.0  # the least, while there is no result

Ending = Literal["trials", "seconds", "space"]
Asked = TypeVar("Asked", bound=AnyTask)
Done = TypeVar("Done")


class Tuned(NamedTuple):
    """A task's record, and whether the store already held all of it."""

    record: Record
    reused: bool  # nothing had to be measured


def tune(
    program: Program,
    task: Task,
    results: Path,
    own: Arrays | None = None,
    start: Starter = start_worker,
    workers: Workers | None = None,
) -> Tuned:
    """Returns the task's record, and measures whatever the store lacks of it.

    A device that cannot be used gives a failed record, which is not stored: the next run tries again.
    """
    if task.refusal:
        return Tuned(outcome(task, results), reused=False)
    if record := current_record(task, results):
        return Tuned(record, reused=True)
    try:
        with running(program, task, results, own, start, workers) as runner:
            reopen(task, results, fresh=False, retry_failed=False)
            runner.journal.catch_up()
            record = _Tuner(runner, results).run()
            write_record(record, results)
    except DeviceError:
        return Tuned(outcome(task, results), reused=False)
    if runner.measured:
        remember(record, program, results)
    return Tuned(record, reused=not runner.measured)


def device_by_device(
    catalog: Catalog, tasks: Sequence[Asked], results: Path, run: Callable[[Asked, Workers], Done]
) -> list[Done]:
    """Runs each device's tasks with one set of workers. The outcomes are in the order of the tasks."""
    outcomes: dict[int, Done] = {}
    devices = list({task.device.id: task.device for task in tasks}.values())
    for device in devices:
        with ExitStack() as stack:
            workers = Workers(device)
            stack.callback(workers.close, wait=device is not devices[-1])
            own = {at: task for at, task in enumerate(tasks) if task.device.id == device.id}
            for at, _ in zip(own, prepared(catalog, [*own.values()], results, workers), strict=True):
                outcomes[at] = run(own[at], workers)
    return [outcomes[at] for at in range(len(tasks))]


def tune_all(
    catalog: Catalog, tasks: Sequence[Task], results: Path, own: Arrays | None = None
) -> list[Tuned]:
    """Tunes each of the tasks."""

    def run(task: Task, workers: Workers) -> Tuned:
        return tune(catalog.program(task.problem.program), task, results, own, workers=workers)

    return device_by_device(catalog, tasks, results, run)


def run_winner(
    program: Program, record: Record, results: Path, own: Arrays | None = None
) -> tuple[Arrays, Arrays]:
    """Runs a record's winner once, and returns the inputs and its checked outputs for them."""
    assert record.best
    with reserved(record.task.device), closing(Session(program, record.task, results, own)) as session:
        while True:
            try:
                inputs = session.cases[-1].inputs
                if program.is_command(record.best.variant):
                    command = Command(program, record.task, record.best.candidate)
                    return inputs, run_command(command, record.best, session.cases[-1]).outputs
                _, _, outputs = check_in_full(session, session.buffer_sets(), record.best)
                return inputs, outputs
            except Disqualified as error:
                if not error.may_be_innocent(session):
                    raise DeviceError(str(error)) from None


class _WinnerFailed(Exception):
    """The winner failed while it ran beside a library, so another must be chosen."""


class _Tuner:
    """Searches until the budget is spent, chooses the winner, and makes the record."""

    def __init__(self, runner: Runner, results: Path) -> None:
        self._runner, self._journal, self._session = runner, runner.journal, runner.session
        task = self._task = runner.session.task
        space = self._space = TaskSpace(self._session.program, task)
        prepared = self._session.prepared
        self._starts = prepared.starts if prepared and prepared.starts else starts(space, task, results)
        self._search = Search(space, task.restriction.strategy, task.problem.seed, self._starts)
        self._name = task.restriction.search_name
        self._replan()
        self._ahead = list(self._journal.steps[self._name])  # proposed, and waiting for their trials
        self._taken: list[Step] = []
        self._unchecked: list[Step] = []
        self._has_checked = False
        self._gave_up = False  # looking for another valid configuration
        for step in self._ahead:
            self._search.observe(step, None)

    def _replan(self) -> None:
        """Brings the search's steps up to date with its strategy's data and with the variants."""
        journal, variants = self._journal, self._task.variant_digests
        planned = journal.planned.get(self._name, {})
        if not unchanged(journal.strategy_reads[self._name]):
            journal.note_plan(self._name, variants, [])
        elif planned != variants:
            edited = {name for name, known in variants.items() if planned.get(name) != known}
            steps = steps_after_edit(journal.steps[self._name], edited, self._space, self._starts)
            journal.note_plan(self._name, variants, steps)

    def run(self) -> Record:
        ended_by = (
            self._run_configurations() if self._task.restriction.configurations else self._spend_budget()
        )
        self._session.workers.quiet_builders()
        self._repeat_busy_trials()
        mistakes = {t.name: t.message for t in self._trials() if t.failed and self._session.mistake(t)}
        if mistakes and all(t.name in mistakes or t.status == "skipped" for t in self._trials()):
            raise BadInput(next(iter(mistakes.values())))  # the program is at fault, not a configuration
        while True:
            with suppress(_WinnerFailed):
                return self._record(ended_by)

    def _repeat_busy_trials(self) -> None:
        """Runs the trials that met a busy machine once more, if that load has passed."""
        busy = [trial for trial in self._trials() if trial.is_busy]
        if not (busy and self._runner.measured and is_quiet_for(self._task)):
            return
        self._journal.note("quiet")
        leader_s = None
        if self._task.treatment.objective == "time" and not self._task.restriction.configurations:
            leader_s = min((t.median_s for t in self._trials() if t.median_s and t.is_checked), default=None)
        for trial in busy:
            self._runner.trial(trial.candidate, leader_s)

    def _record(self, ended_by: Ending) -> Record:
        program = self._session.program
        best = self._choose_winner(plain=False)
        best_plain = self._choose_winner(plain=True) if best and best.arithmetic else best
        trials = self._trials()
        failed = [trial for trial in trials if trial.failed]
        status: Status = "ok"
        message = ""
        if not best:
            status, message = self._why_no_winner(trials, ended_by)
        tensors = stored_tensors(self._session) if best or failed else {}
        attempts = self._attempts(failed)
        passed = self._attempts(trial for trial in trials if trial.median_s)
        libraries = [self._library_run(library, best) for library in self._task.libraries]
        self._runner.note_reads()
        return Record(
            task=self._task,
            status=status,
            message=message,
            best=best,
            best_plain=best_plain,
            trials=trials,
            ended_by=ended_by,
            warm_start=[step for step in self._taken if step.origin],
            sources={trial.variant: program.sources[trial.variant] for trial in trials},
            attempts=attempts,
            tensors=tensors,
            program_digest=program.digest,
            reads=sorted(self._journal.reads | self._journal.strategy_reads[self._name]),
            method=METHOD,
            packed_attempts=pack_attempts(passed),
            libraries=libraries,
            versions=versions(),
        )

    def _attempts(self, trials: Iterable[Trial]) -> dict[str, Attempt]:
        return {trial.name: attempt for trial in trials if (attempt := self._runner.attempt(trial))}

    def _library_run(self, library: Library, best: Winner | None) -> LibraryRun:
        """Returns how a library does beside the winner, and measures that unless the journal has it."""
        if not (run := self._journal.library_beside(best, library)):
            self._runner.measured = True
            try:
                run = compete(self._session, library, best)
            except Disqualified as error:
                self._runner.disqualify(error)
                raise _WinnerFailed from None
            self._journal.note_library(best, run)
        return run

    def _why_no_winner(self, trials: list[Trial], ended_by: Ending) -> tuple[Status, str]:
        if contenders(trials):
            return "failed", f"the objective {self._task.treatment.objective} could be computed for no trial"
        if failed := [trial for trial in trials if trial.failed]:
            counts = Counter(trial.status for trial in failed)
            summary = ", ".join(f"{count} {status}" for status, count in counts.items())
            return "failed", f"no trial passed ({summary}); the first: {failed[0].message}"
        if ended_by == "seconds":
            return "failed", NONE_FOUND
        return "unsupported", trials[0].message if trials else self._space.why_empty

    def _trials(self) -> list[Trial]:
        return [self._journal.trials[step.name] for step in self._taken]

    def _run_configurations(self) -> Ending:
        """Runs each fixed configuration in full, whatever the budget and however far behind it is."""
        completed = map(self._space.completed, self._task.restriction.configurations)
        candidates = list({candidate.name: candidate for candidate in completed}.values())
        admitted = [
            each for each in candidates if each.variant in self._space.values and self._space.valid(each)
        ]
        for candidate in candidates:
            self._taken.append(Step(**candidate.model_dump()))
            if candidate in admitted:
                self._runner.trial(candidate, None, upcoming=admitted)
            elif not self._journal.known(self._name, candidate.name):
                self._journal.note_trial(Trial(**candidate.model_dump(), status="skipped", message=RULED_OUT))
        return "space"

    def _observe(self, step: Step) -> None:
        """Tells the search a trial's cost. An unchecked one counts as failed once there is a checked one."""
        trial = self._journal.trials[step.name]
        self._search.observe(step, cost(trial, self._task.treatment), trial.build_s)
        if trial.median_s and not trial.is_checked:
            self._unchecked.append(step)
        self._has_checked |= bool(trial.median_s and trial.is_checked)
        while self._has_checked and self._unchecked:
            self._search.observe(self._unchecked.pop(), math.inf)

    def _spend_budget(self) -> Ending:
        """Runs trials until the trials, the seconds or the space run out, and says which did."""
        budget = self._task.budget
        counted = 0  # trials that cost budget
        spent = 0.0
        leader_s: float | None = None  # by which slow trials are cut short
        has_result = False
        while len(self._taken) - counted < MAX_SKIPPED:
            # A strategy of the user's own sees each result before it is asked again.
            ahead = 0 if self._task.restriction.strategy_digest else self._runner.built_ahead
            depth = min(ahead + 1, budget.trials - counted)
            left_s = budget.seconds - spent
            looking_s = left_s if has_result else max(left_s, FIRST_LOOKING_S)
            self._look_ahead(depth, looking_s if depth else 0)
            if not (self._ahead or self._gave_up):
                break
            if counted >= budget.trials:
                return "trials"
            # Time alone never leaves a problem without a result, if there is something to try.
            if not self._ahead or (left_s <= 0 and has_result):
                return "seconds"
            first_built = self._runner.soonest(self._ahead[:depth])
            step = self._ahead.pop(first_built)
            if first_built:  # so that going through the journal again takes the same order
                self._journal.note("overtook", search=self._name, at=len(self._taken), steps=first_built)
            self._taken.append(step)
            trial = self._runner.trial(step.candidate, leader_s)
            self._observe(step)
            # A trial that never reached the device is free. A watchdog's rehearsal is not.
            if trial.seconds > 0 or trial.status not in ("skipped", "launch_error"):
                counted += 1
            spent += trial.seconds
            has_result |= bool(trial.median_s)
            if trial.median_s and trial.is_checked and self._task.treatment.objective == "time":
                leader_s = min(trial.median_s, leader_s or trial.median_s)
        return "space"

    def _look_ahead(self, depth: int, seconds: float) -> None:
        """Proposes steps until `depth` of them are waiting, and looks for about `seconds` at most.

        Past the blind steps, no more wait than have run, so that proposals have results to go by.
        """
        blind = 1 if self._task.is_layer else BLIND  # a layer has no trials to spare for random draws
        blind_left = max(blind, len(self._starts)) - len(self._taken)
        depth = min(depth, max(len(self._taken), blind_left))
        began = time.monotonic()
        self._space.deadline = began + min(max(seconds, LOOKING_S[0]), LOOKING_S[1])
        try:
            while len(self._ahead) < max(1, depth) and not self._gave_up:
                try:
                    candidate = self._search.propose()
                finally:
                    self._journal.note_strategy_reads(self._name, self._search.reads.files)
                if not candidate:
                    break
                step = Step(**candidate.model_dump())
                self._ahead.append(step)
                self._journal.note_step(self._name, step)
        except OutOfTime:
            self._gave_up = True
            only = self._task.restriction
            if depth and only.strategy_digest:
                warn(f"the strategy {only.strategy} offered nothing new in time, which ends its search")
        self._runner.waited_s += time.monotonic() - began

    def _choose_winner(self, *, plain: bool) -> Winner | None:
        """Runs finals until a winner passes every check. With `plain`, only plain arithmetic competes."""
        variants = self._session.program.description.variants
        eligible = {name for name, spec in variants.items() if not (plain and spec.arithmetic)}
        searched_s = sum(trial.seconds for trial in self._trials())
        patience_s = min(max(PATIENCE_S[0], PATIENCE * searched_s), PATIENCE_S[1])
        patience_s *= LAYER_PATIENCE if self._task.is_layer else 1
        start_names = {step.name for step in self._taken if step.origin}
        while True:
            trials = [trial for trial in self._trials() if trial.variant in eligible]
            finalists = choose_finalists(self._session, trials, start_names)
            if not finalists:
                return None
            if winner := self._journal.winner_among(finalists):
                # Load may have kept a faster configuration out of the finals.
                return winner.marked(busy=any(t.is_busy for t in trials if t not in finalists))
            self._runner.measured = True
            try:
                winner = run_finals(self._session, self._runner.timer, finalists, patience_s)
                self._runner.note_reads()
                self._journal.note_winner(finalists, winner)
            except Disqualified as error:
                self._runner.disqualify(error)
