"""Tunes one task within its budget, through the journal, and writes its record.

The search always starts from the beginning, and takes from the journal any trial that is already there.
The same history gives the same proposals, so that is how a killed run resumes and a larger budget continues.
"""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple

from cksweep.api import Arrays
from cksweep.catalog.program import Program
from cksweep.devices.selection import reserved
from cksweep.errors import BadInput, CksweepError, DeviceError, DeviceLost
from cksweep.plan import Task
from cksweep.store.journal import Journal
from cksweep.store.models import DRIVER_FAILURES, Candidate, Record, Trial, Winner
from cksweep.store.records import outcome, read_record, write_record
from cksweep.tuning.finals import Disqualified, check_in_full, choose_finalists, run_finals
from cksweep.tuning.search import propose
from cksweep.tuning.session import Session, Starter, start_worker
from cksweep.tuning.space import Space
from cksweep.tuning.timing import Timer
from cksweep.tuning.trials import first_run_limit, run_trial

MAX_SKIPPED = 1000
NO_CONFIGURATION = "no configuration of the chosen variants fits this problem and device"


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
    with reserved(task.device), closing(Session(program, task, results, own, start)) as session:
        journal = Journal(task.journal_path(results))  # read under the lock: another run may have added to it
        tuner = _Tuner(session, journal)
        try:
            record = tuner.run()
        except KeyboardInterrupt:
            journal.note("cancelled")
            raise
        except CksweepError as error:
            journal.note("device_error", message=str(error), in_trial=isinstance(error, DeviceLost))
            if isinstance(error, BadInput):
                raise
            return Tuned(outcome(task, results), reused=False)
        write_record(record, results)
    return Tuned(record, reused=not tuner.measured)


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
                if not _worth_repeating(session, error):
                    raise DeviceError(str(error)) from None


def _worth_repeating(session: Session, error: Disqualified) -> bool:
    if session.forgives(error.status, f"the final of {error.candidate.name}"):
        return True
    return error.status in DRIVER_FAILURES and session.distrust_cache()


class _Tuner:
    def __init__(self, session: Session, journal: Journal) -> None:
        self._session, self._journal, self._task = session, journal, session.task
        self._timer = Timer()
        self._tried: dict[str, Trial] = {}
        self.measured = False

    def run(self) -> Record:
        space = Space(self._session.program, self._task)
        starts = space.starts()
        ended_by = self._search(space, starts)
        best = self._crown(plain=False)
        best_plain = self._crown(plain=True) if best and best.arithmetic else best
        trials = list(self._tried.values())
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
            warm_start=[start for start in starts if start.name in self._tried],
            sources={trial.variant: self._session.program.sources[trial.variant] for trial in trials},
        )

    def _search(self, space: Space, starts: list[Candidate]) -> Literal["trials", "seconds", "space"]:
        budget, counted, spent, leader_s = self._task.budget, 0, 0.0, None
        while len(self._tried) - counted < MAX_SKIPPED:
            candidate = propose(space, starts, self._tried, self._task.problem.seed)
            if candidate is None:
                break
            if counted >= budget.trials:
                return "trials"
            if spent >= budget.seconds and leader_s:  # time alone never leaves a problem without a result
                return "seconds"
            trial = self._tried[candidate.name] = self._trial(candidate, leader_s)
            counted += trial.status != "skipped" or trial.seconds > 0  # a rehearsal takes time
            spent += trial.seconds
            if trial.median_s is not None:
                leader_s = min(trial.median_s, leader_s or trial.median_s)
        return "space"

    def _trial(self, candidate: Candidate, leader_s: float | None) -> Trial:
        known = self._journal.trials.get(candidate.name)
        # A timeout says nothing about what a clearly longer deadline would have given.
        if known and first_run_limit(self._task, leader_s) <= 1.25 * (known.limit_s or float("inf")):
            return known
        self.measured = True
        if self._journal.interruptions[candidate.name] >= 2:
            trial = Trial(
                **candidate.model_dump(), status="crashed", message="the run died twice in this trial"
            )
        else:
            self._session.cases  # noqa: B018 - dying while the reference is computed is not this trial's fault
            self._journal.note_start(candidate)
            trial = run_trial(self._session, self._timer, candidate, leader_s)
        self._journal.note_trial(trial)
        return trial

    def _crown(self, *, plain: bool) -> Winner | None:
        variants = self._session.program.description.variants
        eligible = {name for name, spec in variants.items() if not (plain and spec.arithmetic)}
        while finalists := choose_finalists([t for t in self._tried.values() if t.variant in eligible]):
            if winner := self._journal.winner_among(finalists):
                return winner
            self.measured = True
            try:
                self._journal.note_winner(finalists, run_finals(self._session, self._timer, finalists))
            except Disqualified as error:
                if _worth_repeating(self._session, error):
                    continue
                verdict = {"status": error.status, "message": str(error), "median_s": None}
                name = error.candidate.name
                self._tried[name] = self._tried[name].model_copy(update=verdict)
                self._journal.note_trial(self._tried[name])
        return None
