"""Tunes one task within its budget, and writes its record.

The journal holds each search's steps in order. A search goes through those first, taking the trials that are
already there: that is how a killed run resumes and a larger budget continues. Where steps are built ahead,
they run as their builds end.
"""

import math
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from cksweep.api import Arrays
from cksweep.catalog.program import Program
from cksweep.devices.selection import reserved
from cksweep.errors import DeviceError
from cksweep.files import digest
from cksweep.plan import METHOD, Task
from cksweep.search.strategies import BLIND, Search
from cksweep.store.models import Attempt, Record, Step, Trial, Winner
from cksweep.store.records import outcome, read_record, write_record
from cksweep.store.winners import precedents, remember
from cksweep.tuning import warm
from cksweep.tuning.evidence import stored_tensors
from cksweep.tuning.finals import Disqualified, check_in_full, choose_finalists, run_finals
from cksweep.tuning.runner import Runner, running
from cksweep.tuning.session import Session, Starter, start_worker
from cksweep.tuning.space import Space

MAX_SKIPPED = 1000
NO_CONFIGURATION = "no configuration of the chosen variants fits this problem and device"
PATIENCE = 0.15  # of the search's time, for each stage of the finals
PATIENCE_S = (0.25, 10.0)


class Tuned(NamedTuple):
    record: Record
    reused: bool  # nothing had to be measured


def tune(
    program: Program, task: Task, results: Path, own: Arrays | None = None, start: Starter = start_worker
) -> Tuned:
    """A device that cannot be used gives a failed record, which is not stored: the next run tries again."""
    if task.refusal:
        return Tuned(outcome(task, results), reused=False)
    if read_record(task.record_path(results)):
        return Tuned(outcome(task, results), reused=True)
    try:
        with running(program, task, results, own, start) as runner:
            record = _Tuner(runner, results).run()
            write_record(record, results)
    except DeviceError:
        return Tuned(outcome(task, results), reused=False)
    if runner.measured:
        remember(record, results)
    return Tuned(record, reused=not runner.measured)


def run_winner(
    program: Program, record: Record, results: Path, own: Arrays | None = None
) -> tuple[Arrays, Arrays]:
    """The inputs, and the winner's checked outputs for them."""
    assert record.best
    with reserved(record.task.device), closing(Session(program, record.task, results, own)) as session:
        while True:
            try:
                return session.cases[-1].inputs, check_in_full(session, session.benches(), record.best)[2]
            except Disqualified as error:
                if not error.may_be_innocent(session):
                    raise DeviceError(str(error)) from None


class _Tuner:
    def __init__(self, runner: Runner, results: Path) -> None:
        self._runner, self._journal, self._session = runner, runner.journal, runner.session
        task = self._task = runner.session.task
        space = Space(self._session.program, task)
        self._starts = warm.starts(space, task, precedents(results, task.problem.program))
        self._search = Search(space, task.restriction.strategy, task.problem.seed, self._starts)
        self._name = digest(task.restriction.model_dump(), 8)
        self._ahead = list(self._journal.steps[self._name])
        self._taken: list[Step] = []
        for step in self._ahead:
            self._search.observe(step, None)

    def run(self) -> Record:
        ended_by = self._spend_budget()
        self._session.helpers.close()
        best = self._crown(plain=False)
        best_plain = self._crown(plain=True) if best and best.arithmetic else best
        trials = self._trials()
        failures = Counter(trial.status for trial in trials if trial.failed)
        summary = ", ".join(f"{count} {status}" for status, count in failures.items())
        first = next((trial.message for trial in trials if trial.failed or not failures), NO_CONFIGURATION)
        return Record(
            task=self._task,
            status="ok" if best else "failed" if failures else "unsupported",
            message="" if best else f"no trial passed ({summary}); the first: {first}" if failures else first,
            best=best,
            best_plain=best_plain,
            trials=trials,
            ended_by=ended_by,
            warm_start=[step for step in self._taken if step.origin],
            sources={trial.variant: self._session.program.sources[trial.variant] for trial in trials},
            attempts={trial.name: self._attempt(trial) for trial in trials if trial.failed},
            tensors=stored_tensors(self._session) if best or failures else {},
            program_digest=self._session.program.digest,
            method=METHOD,
        )

    def _attempt(self, trial: Trial) -> Attempt:
        recipe = self._session.recipe(trial)
        return Attempt(options=recipe.options, schedule=recipe.as_json(), tolerance=recipe.looseness)

    def _trials(self) -> list[Trial]:
        return [self._journal.trials[step.name] for step in self._taken]

    def _spend_budget(self) -> Literal["trials", "seconds", "space"]:
        budget, counted, spent, leader_s = self._task.budget, 0, 0.0, None
        while len(self._taken) - counted < MAX_SKIPPED:
            depth = min(self._session.helpers.count + 1, budget.trials - counted)
            self._look_ahead(depth)
            if not self._ahead:
                break
            if counted >= budget.trials:
                return "trials"
            if spent >= budget.seconds and leader_s:  # time alone never leaves a problem without a result
                return "seconds"
            self._taken.append(step := self._ahead.pop(self._runner.soonest(self._ahead[:depth])))
            trial = self._runner.trial(step.candidate, leader_s)
            self._search.observe(step, trial.median_s or math.inf)
            counted += trial.status != "skipped" or trial.seconds > 0  # a rehearsal takes time
            spent += trial.seconds
            if trial.median_s is not None:
                leader_s = min(trial.median_s, leader_s or trial.median_s)
        return "space"

    def _look_ahead(self, depth: int) -> None:
        """Past the blind steps, no more wait than have run, so that proposals have results to go by."""
        depth = min(depth, max(len(self._taken), max(BLIND, len(self._starts)) - len(self._taken)))
        while len(self._ahead) < max(1, depth) and (candidate := self._search.propose()):
            self._ahead.append(Step(**candidate.model_dump()))
            self._journal.note_step(self._name, self._ahead[-1])

    def _crown(self, *, plain: bool) -> Winner | None:
        variants = self._session.program.description.variants
        eligible = {name for name, spec in variants.items() if not (plain and spec.arithmetic)}
        searched_s = sum(trial.seconds for trial in self._trials())
        patience_s = min(max(PATIENCE_S[0], PATIENCE * searched_s), PATIENCE_S[1])
        starts = {step.name for step in self._taken if step.origin}
        while finalists := choose_finalists(
            self._session, [t for t in self._trials() if t.variant in eligible], starts
        ):
            if winner := self._journal.winner_among(finalists):
                return winner
            self._runner.measured = True
            try:
                winner = run_finals(self._session, self._runner.timer, finalists, patience_s)
                self._journal.note_winner(finalists, winner)
            except Disqualified as error:
                self._runner.disqualify(error)
        return None
