"""The last step: the fastest few race, and the winner is checked in full, on fresh data too."""

import itertools
import math
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from cksweep.api import Arrays
from cksweep.catalog.candidate import Candidate
from cksweep.catalog.description import UNCHECKED
from cksweep.devices.local.load import cores_needed
from cksweep.store.objective import contenders, cost
from cksweep.store.schema import DRIVER_FAILURES, Trial, Winner
from cksweep.support.stats import doubts
from cksweep.tuning.checking.buffers import Buffers
from cksweep.tuning.checking.cases import Case, digests
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.choosing.trials import FAR_BEHIND
from cksweep.tuning.running.command import Command, CommandRun
from cksweep.tuning.running.launching import LoadedKernels, on_fresh_data
from cksweep.tuning.running.session import Session
from cksweep.tuning.timing.race import Race, RaceResult
from cksweep.tuning.timing.timer import Timer, span

FINALISTS = 8
CLOSE = 1.5  # times the leader
TURN_S = 0.004
TURN_SAMPLES = 7
SHORT_S = 0.02  # a run this short feels the caches that another finalist left
YARDSTICK_RUNS = 4  # before the race, and again after it
REMEMBERING = 3  # times faster on repeated inputs
REMEMBERING_PAIRS = 8  # of runs; noise does not look like that in all of them
T = TypeVar("T")


class Disqualified(Exception):
    """Says that a candidate whose trial had passed failed when it was run again."""

    def __init__(self, candidate: Candidate, rejection: Rejected) -> None:
        super().__init__(f"{candidate.name} failed when run again: {rejection}")
        self.candidate, self.status = candidate, rejection.status

    def may_be_innocent(self, session: Session) -> bool:
        """Says whether a cut link or a damaged driver cache could be the cause, so that a repeat is due.

        A yes uses up that excuse: the crash is forgiven only once, or the cache is turned off.
        """
        if session.forgives(self.status, f"the final of {self.candidate.name}"):
            return True
        if session.program.is_command(self.candidate.variant):
            return False
        return self.status in DRIVER_FAILURES and session.distrust_cache()


class ClockChanged(Exception):
    """Interrupts a race when the timer changes clocks, since their times are not comparable."""


def choose_finalists(session: Session, trials: Sequence[Trial], starts: Collection[str] = ()) -> list[Trial]:
    """Picks the fastest trials, and those named in `starts`, as far as the scratch memory goes.

    A busy moment can double a trial's time. A start is so often the best that one trial must not rule it out.
    """
    treatment = session.task.treatment
    ranked = sorted(contenders(trials), key=lambda trial: cost(trial, treatment))
    if treatment.objective != "time":  # a race would choose by time
        return [trial for trial in ranked[:1] if cost(trial, treatment) < math.inf]
    # A command's own clock cannot be held against a device's in turns.
    ranked = [trial for trial in ranked if (trial.clock == "own") == (ranked[0].clock == "own")]
    finalists: list[Trial] = []
    load = 0.0
    for place, trial in enumerate(ranked):
        behind = (trial.median_s or 0) / (ranked[0].median_s or 1)
        is_close = place < FINALISTS and behind <= CLOSE
        may_be_unlucky = session.task.device.is_unsteady and trial.name in starts and behind <= FAR_BEHIND
        if is_close or may_be_unlucky:
            load += 0 if trial.clock == "own" else session.recipe(trial).load
            if not finalists or load <= 1:
                finalists.append(trial)
    return finalists


@contextmanager
def _blamed(session: Session, buffers: Buffers, candidate: Candidate, runs: float = 1) -> Iterator[None]:
    """Gives the block the time for so many runs, and disqualifies the candidate if anything in it fails."""
    try:
        with session.judged():
            buffers.worker.link.allow(runs * session.task.timeout_s + session.transfer_s)
            yield
    except Rejected as rejection:
        session.discard_worker()  # frees the other finalists too
        raise Disqualified(candidate, rejection) from None


def _check(
    operation: LoadedKernels, buffer_sets: Sequence[Buffers], run: Callable[[Buffers], object]
) -> list[tuple[float | None, Arrays]]:
    """Runs on each set of buffers, checks on the device and the host, and lists each error and outputs."""
    checked = []
    for buffers in buffer_sets:
        run(buffers)
        operation.check(buffers)
        checked.append(buffers.check_on_host(operation.recipe.looseness))
    return checked


def check_in_full(
    session: Session, buffer_sets: list[Buffers], candidate: Candidate
) -> tuple[LoadedKernels, float | None, Arrays]:
    """Builds and checks a candidate, and returns its kernels, and its error and outputs on the last case."""
    with _blamed(session, buffer_sets[0], candidate, runs=2 + len(buffer_sets)):
        operation = LoadedKernels(session.recipe(candidate), buffer_sets[0], session.builds)
        error, outputs = _check(operation, buffer_sets, operation.run_clean)[-1]
        return operation, error, outputs


class Finalists:
    """Holds trials that passed on the device together, to be timed in turns. `at` indexes them."""

    def __init__(self, session: Session, timer: Timer, trials: Sequence[Trial | Winner]) -> None:
        self._session, self._timer, self._trials = session, timer, trials
        self.buffer_sets = session.buffer_sets()
        timer.follow(self.buffer_sets[0].worker)
        self.operations: list[LoadedKernels] = []
        for trial in trials:
            with _blamed(session, self.buffer_sets[0], trial, runs=3):
                operation = LoadedKernels(session.recipe(trial), self.buffer_sets[0], session.builds)
                self.operations.append(operation)
        for at, operation in enumerate(self.operations):
            with self.blaming(at):
                operation.run_clean(self.buffer_sets[-1])
                # A stray write may hit something only now, and must not be blamed on the winner.
                operation.verify(*self.buffer_sets)
        session.thermostat.cool()

    def turn(self, at: int) -> float:
        """Times one finalist for one round, and returns the median of a few runs."""
        buffers = self.buffer_sets[-1]
        clock = self._timer.clock
        typical_s = self._trials[at].median_s or 1
        warm = self._session.task.caches == "warm"
        count = min(max(1, int(TURN_S / typical_s)), TURN_SAMPLES) if warm else 1
        warm_ups = 1 if warm and typical_s < SHORT_S else 0
        with self.blaming(at):
            samples = self._timer.sample(buffers, self.operations[at].calls(buffers), warm_ups + count)
        if self._timer.clock != clock:
            raise ClockChanged
        return statistics.median(samples[warm_ups:])

    def timed(self, stage: Callable[[Race], T], patience_s: float) -> tuple[T, bool]:
        """Runs a stage of a race among the finalists, and starts it over if the clock changes.

        Returns the stage's result, and whether other load can have changed it.
        """
        while True:
            needed = cores_needed(self._session.task.device, by_host_clock=self._timer.clock == "wall")
            race = Race(self.turn, patience_s, watches_load=bool(needed))
            with suppress(ClockChanged):  # it does so only once
                return stage(race), race.was_busy(needed)

    def check(self, at: int) -> tuple[float | None, dict[str, str]]:
        """Checks on the host, after the timed runs.

        Returns the error on the timed data, and the outputs' digests on the seeded data.
        """
        operation = self.operations[at]
        with self.blaming(at):
            checked = _check(operation, self.buffer_sets[::-1], operation.run_again)
        timed_error, _ = checked[0]
        _, seeded_outputs = checked[-1]
        return timed_error, digests(seeded_outputs)

    def check_on_fresh_data(self, at: int) -> None:
        """Checks on the host with other inputs: first with nothing reset, then from poisoned memory."""
        operation = self.operations[at]
        buffers = self.buffer_sets[0]
        seeded, fresh = self._session.cases[0], self._session.fresh_case
        with self.blaming(at):
            operation.check_on_new_data(buffers, seeded, fresh)
            with on_fresh_data():
                _, outputs = buffers.check_on_host(operation.recipe.looseness)
                operation.run_clean(buffers)
                operation.check(buffers)
                buffers.recheck_on_host(operation.recipe.looseness, outputs)
            run_s = self._session.task.timeout_s + self._session.transfer_s
            _reject_if_it_remembers(operation, buffers, [seeded, fresh], run_s)

    def check_on_hard_data(self, at: int) -> None:
        """Checks on the host with the program's hard inputs, if this finalist has other arithmetic."""
        case = self._session.hard_case(self._trials[at].variant)
        if not case:
            return
        operation = self.operations[at]
        buffers = self.buffer_sets[0]
        with self.blaming(at):
            buffers.load(case, only=case.inputs)  # the host alone compares
            operation.run_clean(buffers)
            try:
                operation.verify(buffers)
                buffers.check_on_host(operation.recipe.looseness)
            except Rejected as rejection:
                raise Rejected(rejection.status, f"on hard data: {rejection}") from None

    def yardstick(self) -> list[float]:
        """Times the fixed kernel a few times, after one run in which it may be compiled."""
        buffers = self.buffer_sets[-1]
        if self._session.task.device.is_simulator:
            return []
        count = 1 if self._session.task.is_layer else YARDSTICK_RUNS
        with self.blaming(0):
            runs = [buffers.worker.launch([buffers.checks.yardstick()]) for _ in range(1 + count)]
        return [*map(Timer().once, runs[1:])]

    def blaming(self, at: int) -> AbstractContextManager[None]:
        """Returns a context in which any failure disqualifies this finalist."""
        return _blamed(self._session, self.buffer_sets[0], self._trials[at], runs=3)

    def release(self) -> None:
        """Frees every finalist's scratch memory."""
        with self.blaming(0):
            for operation in self.operations:
                operation.release()


def _reject_if_it_remembers(
    operation: LoadedKernels, buffers: Buffers, cases: Sequence[Case], run_s: float
) -> None:
    """Rejects a kernel that is fast only on inputs that it has just seen, as all its timed runs were.

    Each run, with the loading of its inputs, may take `run_s`.
    """
    changing = [name for name in cases[0].inputs if name not in operation.recipe.constants]

    def time_on(case: Case) -> float:
        buffers.worker.link.allow(run_s)
        buffers.load(case, only=changing)
        buffers.restore()
        return Timer().once(buffers.worker.launch(operation.calls(buffers)))

    for case in itertools.islice(itertools.cycle(cases), REMEMBERING_PAIRS):
        new_s = time_on(case)
        repeated_s = time_on(case)
        if new_s <= REMEMBERING * repeated_s:
            return
    raise Rejected(
        "wrong", f"runs over {REMEMBERING} times faster on repeated inputs, so its time is not true"
    )


def _each_launch(operation: LoadedKernels, buffers: Buffers, median: float) -> list[float]:
    """Returns each launch's part of an operation's time, or nothing if the stamps cannot be true."""
    calls = operation.calls(buffers)
    if len(calls) == 1:
        return [median]
    runs = []
    for _ in range(TURN_SAMPLES if median < SHORT_S else 1):
        wall, events = buffers.worker.launch([*buffers.restores, *calls])
        if span(events, wall):
            runs.append([(end - start) / 1e9 for start, end in events[-len(calls) :]])
    return [statistics.median(one_launch) for one_launch in zip(*runs, strict=True)]


def run_finals(session: Session, timer: Timer, finalists: Sequence[Trial], patience_s: float) -> Winner:
    """Races the finalists, checks the winner in full, and returns its measurements.

    Raises `Disqualified` if any of them fails on the way.
    """
    if session.program.is_command(finalists[0].variant):
        return _command_finals(session, finalists, patience_s)
    loaded = Finalists(session, timer, finalists)
    yardstick = loaded.yardstick()
    result, was_busy = loaded.timed(lambda race: race.decide(len(finalists)), patience_s)
    yardstick += loaded.yardstick()
    conditions = session.thermostat.read()
    best = result.winner
    median = statistics.median(result.samples)
    operation = loaded.operations[best]
    buffers = loaded.buffer_sets[-1]
    with loaded.blaming(best):
        launches_s = _each_launch(operation, buffers, median) if timer.clock != "wall" else []
        power_w = operation.power(buffers, median) if not session.task.is_layer else None
    error, output_digests = loaded.check(best)
    loaded.check_on_fresh_data(best)
    loaded.check_on_hard_data(best)
    with loaded.blaming(best):
        prepare = operation.calls(buffers, operation.recipe.schedule.prepare)
        prepare_s = statistics.median(Timer().sample(buffers, prepare, 3)) if prepare else None
    loaded.release()
    return _winner(
        session,
        finalists,
        result,
        **session.figures(finalists[best], result.samples, error, power_w),
        clock=timer.clock,
        prepare_s=prepare_s,
        constants=operation.recipe.constants,
        power_w=power_w,
        options=operation.recipe.options,
        schedule=operation.recipe.as_json(),
        conditions=conditions,
        launches_s=launches_s,
        output_digests=output_digests,
        yardstick_s=statistics.median(yardstick) if yardstick else None,
    ).marked(busy=was_busy)


def run_command(command: Command, trial: Trial | Winner, case: Case) -> CommandRun:
    """Runs a command whose trial has passed, and disqualifies it if it fails or stops writing its outputs."""
    command.is_checked = trial.is_checked
    try:
        return command.run(case)
    except Rejected as rejection:
        raise Disqualified(trial, rejection) from None


def _command_finals(session: Session, finalists: Sequence[Trial], patience_s: float) -> Winner:
    commands = [Command(session.program, session.task, trial.candidate) for trial in finalists]
    runs: dict[int, list[CommandRun]] = {at: [] for at in range(len(finalists))}

    def turn(at: int) -> float:
        runs[at].append(run_command(commands[at], finalists[at], session.cases[-1]))
        return runs[at][-1].seconds

    session.thermostat.cool()
    race = Race(turn, patience_s)
    result = race.decide(len(finalists))
    was_busy = race.was_busy(cores_needed(session.task.device))
    best = result.winner
    if finalists[best].is_checked:
        run_command(commands[best], finalists[best], session.fresh_case)
    timed = runs[best][-len(result.samples) :]
    return _winner(
        session,
        finalists,
        result,
        **session.figures_of_runs(finalists[best], timed),
        **{"clock": "own", "prepare_s": None, "options": "", "schedule": {}},
        conditions=session.thermostat.read(),
        output_digests=digests(timed[-1].outputs),
    ).marked(busy=was_busy)


def _winner(session: Session, finalists: Sequence[Trial], result: RaceResult, **measured: Any) -> Winner:
    problem = session.task.problem
    trial = finalists[result.winner]
    variant = session.program.description.variants[trial.variant]
    found = doubts(result.samples)
    if any(expected.overflows for expected in session.cases[-1].expected.values()):
        found.append("overflow")
    if any(expected.underflows for expected in session.cases[-1].expected.values()):
        found.append("underflow")
    if measured["check"] == UNCHECKED:
        found.append("unchecked")
    return Winner(
        **trial.candidate.model_dump(),
        **measured,
        gflops=problem.flops / measured["median_s"] / 1e9,
        gbps=problem.bytes_moved / measured["median_s"] / 1e9,
        samples_s=result.samples,
        ties=[finalists[at].candidate for at in result.ties],
        doubts=found,
        arithmetic=variant.arithmetic,
        tolerance=variant.tolerance,
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
    )
