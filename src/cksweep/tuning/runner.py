"""Trials through the journal: each is noted before it starts, and none is run twice."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from cksweep.api import Arrays
from cksweep.catalog.program import Program
from cksweep.devices.selection import reserved
from cksweep.errors import CksweepError, DeviceLost
from cksweep.plan import Task
from cksweep.store.journal import Journal
from cksweep.store.models import Candidate, Trial
from cksweep.tuning.finals import Disqualified
from cksweep.tuning.session import Session, Starter, start_worker
from cksweep.tuning.timing import Timer
from cksweep.tuning.trials import first_run_limit, run_trial


class Runner:
    def __init__(self, session: Session, journal: Journal) -> None:
        self.session, self.journal, self.timer = session, journal, Timer()
        self.measured = False
        self._waited_s = 0.0  # for the next trial's build

    def soonest(self, candidates: Sequence[Candidate]) -> int:
        """Has them all built, and gives the place of the first that can run."""
        if not self.session.helpers.count:
            return 0
        recipes = [self.session.recipe(candidate) for candidate in candidates]
        for at, candidate in enumerate(candidates):
            if candidate.name in self.journal.trials or recipes[at].obstacle:
                return at
        builds = [recipe.build for recipe in recipes]
        self.session.build_ahead(builds)
        began = time.monotonic()
        at = self.session.helpers.soonest(builds)
        self._waited_s = time.monotonic() - began
        return at

    def trial(
        self, candidate: Candidate, leader_s: float | None, upcoming: Iterable[Candidate] = ()
    ) -> Trial:
        """`upcoming` are built meanwhile."""
        session, journal = self.session, self.journal
        waited_s, self._waited_s = self._waited_s, 0.0
        known = journal.trials.get(candidate.name)
        # A timeout says nothing about what a clearly longer deadline would have given.
        if known and first_run_limit(session.task, leader_s) <= 1.25 * (known.limit_s or float("inf")):
            return known
        self.measured = True
        if journal.interruptions[candidate.name] >= 2:
            message = "the run died twice in this trial"
            trial = Trial(**candidate.model_dump(), status="crashed", message=message)
        else:
            session.cases  # noqa: B018 - dying while the reference is computed is not this trial's fault
            if session.helpers.count:
                later = (other for other in upcoming if other.name not in journal.trials)
                recipes = (session.recipe(each) for each in (candidate, *later))
                session.build_ahead(recipe.build for recipe in recipes if not recipe.obstacle)
            journal.note_start(candidate)
            trial = run_trial(session, self.timer, candidate, leader_s)
            if trial.seconds:
                trial = trial.model_copy(update={"seconds": trial.seconds + waited_s})
        journal.note_trial(trial)
        return trial

    def disqualify(self, error: Disqualified) -> None:
        """Overturns the candidate's trial, unless it may not be to blame."""
        if not error.may_be_innocent(self.session):
            verdict = {"status": error.status, "message": str(error), "median_s": None}
            self.journal.note_trial(self.journal.trials[error.candidate.name].model_copy(update=verdict))


@contextmanager
def running(
    program: Program, task: Task, results: Path, own: Arrays | None = None, start: Starter = start_worker
) -> Iterator[Runner]:
    """Has the device to itself."""
    with (
        reserved(task.device),
        closing(Session(program, task, results, own, start)) as session,
        journaled(session, results) as runner,
    ):
        yield runner


@contextmanager
def journaled(session: Session, results: Path) -> Iterator[Runner]:
    """Notes what ends the run early. Reserve the device first: another run may be adding to the journal."""
    journal = Journal(session.task.journal_path(results))
    try:
        yield Runner(session, journal)
    except KeyboardInterrupt:
        journal.note("cancelled")
        raise
    except CksweepError as error:
        journal.note("device_error", message=str(error), in_trial=isinstance(error, DeviceLost))
        raise
