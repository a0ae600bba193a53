"""Trials through the journal: each is noted before it starts, and none is run twice."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from cksweep.api import Arrays
from cksweep.catalog.candidate import Candidate
from cksweep.catalog.program import Program
from cksweep.errors import CksweepError, DeviceLost
from cksweep.experiments.plan import Task
from cksweep.store.journal import Journal
from cksweep.store.reuse import overturn
from cksweep.store.schema import Attempt, Trial
from cksweep.tuning.checking.cases import is_built_in
from cksweep.tuning.choosing.finals import Disqualified
from cksweep.tuning.choosing.trials import first_run_limit, run_trial
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.warming import warm_cache
from cksweep.tuning.running.workers import Starter, Workers, start_worker
from cksweep.tuning.timing.timer import Timer


class Runner:
    """Runs one task's trials through its journal. `measured` says whether any had to use the device."""

    def __init__(self, session: Session, journal: Journal) -> None:
        self.session, self.journal, self.timer = session, journal, Timer()
        self.measured = False
        # The wait for the next trial's configuration and build, which counts as part of that trial.
        self.waited_s = session.prepared.compiling_s if session.prepared else 0.0
        self._search = session.task.restriction.search_name
        # A CPU's kernels are compiled by launching them, which a user's own are not trusted with.
        self._compilers = session.workers.compilers if is_built_in(session.program) else None

    @property
    def built_ahead(self) -> int:
        """Returns how many candidates can be built beside the next one."""
        return self.session.builders.count or max(0, self._compilers.count - 1 if self._compilers else 0)

    def soonest(self, candidates: Sequence[Candidate]) -> int:
        """Has the candidates built, and returns the index of the first one that can run."""
        session = self.session
        if not session.builders.count:
            self._compile(candidates)
            return 0
        builds = []
        for at, candidate in enumerate(candidates):
            if self.journal.known(self._search, candidate.name):
                return at
            build = session.build_of(candidate)
            if not build:
                return at
            builds.append(build)
        session.build_ahead(builds)
        began = time.monotonic()
        at = session.builders.soonest(builds)
        self.waited_s += time.monotonic() - began
        return at

    def _compile(self, candidates: Sequence[Candidate]) -> None:
        """Compiles a CPU's next candidates side by side, unless the first of them is ready."""
        session, compilers = self.session, self._compilers
        if not (compilers and candidates[1:]) or self.journal.known(self._search, candidates[0].name):
            return
        recipes = [session.recipe(each) for each in candidates if session.build_of(each)]
        if recipes and not compilers.has_made(recipes[0].build):
            began = time.monotonic()
            warm_cache(session.workers, [(recipe.build, recipe.executable(), 0) for recipe in recipes])
            self.waited_s += time.monotonic() - began

    def trial(
        self, candidate: Candidate, leader_s: float | None, upcoming: Iterable[Candidate] = ()
    ) -> Trial:
        """Returns the candidate's trial from the journal, or else runs it and notes it there.

        `leader_s` is the best time so far. The `upcoming` candidates are built meanwhile.
        """
        session, journal = self.session, self.journal
        waited_s = self.waited_s
        self.waited_s = 0.0
        known = journal.known(self._search, candidate.name)
        # A timeout says nothing about what a clearly longer deadline would have given.
        if known and first_run_limit(session.task, leader_s) <= 1.25 * (known.limit_s or float("inf")):
            return known
        self.measured = True
        if journal.interruptions[candidate.name] >= 2:
            message = "the run died twice in this trial"
            trial = Trial(**candidate.model_dump(), status="crashed", message=message)
        else:
            session.compute_references()  # dying here is not this trial's fault
            if session.builders.count and not session.program.is_command(candidate.variant):
                later = (other for other in upcoming if other.name not in journal.trials)
                builds = (session.build_of(each) for each in (candidate, *later))
                session.build_ahead(build for build in builds if build)
            journal.note_start(candidate)
            trial = run_trial(session, self.timer, candidate, leader_s)
            if trial.seconds:
                trial = trial.model_copy(update={"seconds": trial.seconds + waited_s})
        self._note(trial)
        return trial

    def disqualify(self, error: Disqualified) -> None:
        """Overturns the candidate's trial, unless it may not be to blame."""
        if not error.may_be_innocent(self.session):
            limit_s = self.session.task.timeout_s if error.status == "timeout" else None
            verdict = {"status": error.status, "message": str(error), "median_s": None, "limit_s": limit_s}
            passed = self.journal.trials[error.candidate.name]
            self._note(passed.model_copy(update=verdict | {"doubts": []}))  # no quiet machine voids it

    def attempt(self, candidate: Candidate) -> Attempt | None:
        """Says what a trial built and launched. A command has no launches, nor has a program's mistake."""
        if self.session.program.is_command(candidate.variant) or self.session.mistake(candidate):
            return None
        recipe = self.session.recipe(candidate)
        return Attempt(options=recipe.options, schedule=recipe.as_json(), tolerance=recipe.looseness)

    def note_reads(self) -> None:
        """Notes the files that the program has read so far. Call it before noting what rests on them."""
        self.journal.note_reads(self.session.program.reads.files)

    def _note(self, trial: Trial) -> None:
        """Notes a trial. If one that had passed now fails, the stored records are corrected first."""
        session = self.session
        earlier = self.journal.trials.get(trial.name)
        if trial.failed and earlier and earlier.median_s and not session.mistake(trial):
            variant_digest = session.program.variant_digests[trial.variant]
            overturn(session.task, session.results, trial, variant_digest, self.attempt(trial))
        self.note_reads()
        self.journal.note_trial(trial)


@contextmanager
def running(
    program: Program,
    task: Task,
    results: Path,
    own: Arrays | None = None,
    start: Starter = start_worker,
    workers: Workers | None = None,
) -> Iterator[Runner]:
    """Opens a runner for the task, on these `workers` or on new ones, which hold the device's lock."""
    with ExitStack() as stack:
        workers = workers or stack.enter_context(closing(Workers(task.device, start)))
        workers.reserve()
        workers.begin_repetition(task.treatment.repetition)
        session = stack.enter_context(closing(Session(program, task, results, own, workers=workers)))
        yield stack.enter_context(journaled(session, results))


@contextmanager
def journaled(session: Session, results: Path) -> Iterator[Runner]:
    """Opens a runner on the session, and notes in the journal whatever ends the block early.

    Reserve the device first: another run may be adding to the journal.
    """
    journal = Journal(session.task.journal_path(results), session.program.variant_digests)
    try:
        yield Runner(session, journal)
    except KeyboardInterrupt:
        journal.note("cancelled")
        raise
    except CksweepError as error:
        journal.note("device_error", message=str(error), in_trial=isinstance(error, DeviceLost))
        raise
