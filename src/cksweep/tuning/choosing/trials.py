"""One trial: build a candidate, check it, time it, and check it again."""

import time
from typing import Any

from cksweep.catalog.candidate import Candidate
from cksweep.devices.local.load import LoadWatch, cores_needed
from cksweep.errors import DeviceError, DeviceLost
from cksweep.experiments.plan import Task
from cksweep.store.schema import DRIVER_FAILURES, Trial
from cksweep.tuning.checking.buffers import Buffers
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.running.command import Command
from cksweep.tuning.running.launching import LoadedKernels
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.watchdog import Overlong
from cksweep.tuning.running.workers import Workers
from cksweep.tuning.timing.timer import Timer

SAMPLING_S = 0.06
SAMPLES = (3, 25)
WATCH_S = 0.5  # for so long, trials share one watch of the machine's load
COMMAND_S = 5.0  # after this long, a command's trial starts no further run
FAR_BEHIND = 2.5  # times the leader: not worth more samples


def first_run_limit(task: Task, leader_s: float | None) -> float:
    """Returns the seconds that a candidate's first run may take.

    One that is 20 times slower than the leader is stopped. There are 8 s more, since PoCL compiles during the
    first run.
    """
    return min(task.timeout_s, 8 + 20 * leader_s) if leader_s else task.timeout_s


def run_trial(session: Session, timer: Timer, candidate: Candidate, leader_s: float | None) -> Trial:
    """Runs one trial, and marks it if other load can have made it slow or miss its deadline."""
    # Watching takes milliseconds, and no load can change the times that a GPU stamps itself.
    is_immune = not cores_needed(session.task.device, by_host_clock=timer.clock == "wall")
    watch = None if is_immune and leader_s else _watch(session.workers)
    trial = _fair_trial(session, timer, candidate, leader_s)
    if not watch or trial.status not in ("ok", "timeout"):
        return trial
    needed = cores_needed(session.task.device, by_host_clock=trial.clock not in ("event", "scaled"))
    if watch.was_busy(needed):
        session.workers.quiet_watch = None
        return trial.marked(busy=True)
    return trial


def _watch(workers: Workers) -> LoadWatch:
    """Returns a recent watch that has seen no load. A new one would have to outlast a short trial to tell."""
    if not workers.quiet_watch or time.monotonic() - workers.quiet_watch[1] > WATCH_S:
        workers.quiet_watch = LoadWatch(), time.monotonic()
    return workers.quiet_watch[0]


def _fair_trial(session: Session, timer: Timer, candidate: Candidate, leader_s: float | None) -> Trial:
    """Runs one trial, and repeats it where a cut link or a damaged driver cache may be at fault."""
    if mistake := session.mistake(candidate):
        return Trial(**candidate.model_dump(), status="launch_error", message=mistake)
    if session.program.is_command(candidate.variant):
        return _command_trial(session, candidate, leader_s)
    recipe = session.recipe(candidate)
    if recipe.obstacle:
        return Trial(**candidate.model_dump(), status="skipped", message=recipe.obstacle)
    trial = _attempt(session, timer, candidate, recipe, leader_s)
    if session.forgives(trial.status, candidate.name):
        try:
            trial = _attempt(session, timer, candidate, recipe, leader_s)
        except DeviceError as error:
            raise DeviceLost(str(error)) from None
    if trial.status in DRIVER_FAILURES and session.distrust_cache():
        again = _attempt(session, timer, candidate, recipe, leader_s)
        if again.status != trial.status:
            return again
        session.trust_cache()
    return trial


def _attempt(
    session: Session, timer: Timer, candidate: Candidate, recipe: Recipe, leader_s: float | None
) -> Trial:
    """Measures the candidate once, and turns whatever happens into a trial."""
    buffer_sets = session.buffer_sets()
    conditions = session.thermostat.cool()
    began = time.monotonic()
    limit = first_run_limit(session.task, leader_s)
    try:
        with session.judged():
            samples, error, power_w = _measure(session, buffer_sets, timer, recipe, leader_s)
    except Rejected as rejection:
        free = rejection.status == "skipped" and not isinstance(rejection, Overlong)
        return Trial(
            **candidate.model_dump(),
            status=rejection.status,
            message=str(rejection),
            seconds=0.0 if free else time.monotonic() - began,
            limit_s=limit if rejection.status == "timeout" else None,
            conditions=conditions,
            build_s=session.builders.seconds.get(recipe.build),
        )
    return Trial(
        **candidate.model_dump(),
        status="ok",
        **session.figures(candidate, samples, error, power_w),
        samples=len(samples),
        clock=timer.clock,
        seconds=time.monotonic() - began,
        conditions=conditions,
        build_s=session.builders.seconds.get(recipe.build),
    )


def _command_trial(session: Session, candidate: Candidate, leader_s: float | None) -> Trial:
    """Builds a command, and runs it a few times. Each run is checked, if it writes its outputs."""
    cases = session.cases
    command = Command(session.program, session.task, candidate)
    conditions = session.thermostat.cool()
    began = time.monotonic()
    outcome: dict[str, Any]
    try:
        runs = [command.run(case) for case in cases][-1:]
        deadline = time.monotonic() + COMMAND_S
        is_far_behind = leader_s and runs[0].seconds > FAR_BEHIND * leader_s
        while len(runs) < SAMPLES[0] and time.monotonic() < deadline and not is_far_behind:
            runs.append(command.run(cases[-1]))
        outcome = {"status": "ok", "samples": len(runs), **session.figures_of_runs(candidate, runs)}
    except Rejected as rejection:
        limit_s = session.task.timeout_s if rejection.status == "timeout" else None
        outcome = {"status": rejection.status, "message": str(rejection), "limit_s": limit_s}
    outcome |= {"seconds": time.monotonic() - began, "build_s": command.build_s, "conditions": conditions}
    return Trial(**candidate.model_dump(), clock="own", **outcome)


def _measure(
    session: Session, buffer_sets: list[Buffers], timer: Timer, recipe: Recipe, leader_s: float | None
) -> tuple[list[float], float | None, float | None]:
    """Builds, checks, times and checks again. Returns the samples, the relative error and the watts."""
    task = session.task
    link = buffer_sets[0].worker.link
    power_w = None
    timer.follow(buffer_sets[0].worker)
    session.builders.wait_for(recipe.build)
    link.allow(task.timeout_s)
    operation = LoadedKernels(recipe, buffer_sets[0], session.builds)
    try:
        for buffers in buffer_sets:
            link.allow(first_run_limit(task, leader_s))
            if task.device.is_mobile_gpu and buffers is buffer_sets[0]:
                operation.rehearse(buffers)
            first = timer.once(operation.run_clean(buffers))
            link.allow(task.timeout_s)
            error = operation.check(buffers)
        if leader_s and first > FAR_BEHIND * leader_s + 0.05:
            samples = [first]
        else:
            link.allow(task.timeout_s + 10 * first)
            samples = _sample(timer, buffer_sets[-1], operation, leader_s)
            if session.program.description.needs_energy(task.treatment.objective):
                power_w = operation.power(buffer_sets[-1], min(samples))
            operation.check(buffer_sets[-1])  # a race, or state left between runs, may show only now
            if session.keeps_copies:  # else moving the data is too slow, and only the finals do this
                link.allow(task.timeout_s + 10 * first)
                operation.check_on_new_data(buffer_sets[-1], session.cases[0], session.fresh_case)
        if len(buffer_sets) > 1:  # a run on one case's buffers may have written into the other's
            operation.verify(*buffer_sets)
    except Rejected:
        operation.release()
        raise
    operation.release()
    return samples, error, power_w


def _sample(timer: Timer, buffers: Buffers, operation: LoadedKernels, leader_s: float | None) -> list[float]:
    """Warms up, and samples for about `SAMPLING_S`. A candidate far behind keeps its warm-up's times."""
    calls = operation.calls(buffers)
    began = time.monotonic()
    warm_up = timer.sample(buffers, calls, 1)
    if time.monotonic() - began < SAMPLING_S / 10:
        began = time.monotonic()
        warm_up = timer.sample(buffers, calls, 3)
    run_s = (time.monotonic() - began) / len(warm_up)  # with any flush of the caches
    if leader_s and min(warm_up) > FAR_BEHIND * leader_s:
        return warm_up
    fewest, most = SAMPLES
    count = min(max(fewest, int(SAMPLING_S / run_s)), most)
    return timer.sample(buffers, calls, count)
