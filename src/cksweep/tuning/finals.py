"""The last step: the fastest few are checked in full on the host, then timed in turns on fresh samples."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

from cksweep.api import Arrays
from cksweep.store.models import Candidate, Trial, Winner
from cksweep.tuning.bench import Bench, Rejected
from cksweep.tuning.operation import FINALISTS, Operation, Recipe
from cksweep.tuning.session import Session
from cksweep.tuning.timing import Timer, summarise
from cksweep.tuning.trials import timeout

CLOSE = 1.5  # times the leader
ROUNDS = 7
TURN_S = 0.02
TURN_SAMPLES = 8


class Disqualified(Exception):
    def __init__(self, candidate: Candidate, rejection: Rejected) -> None:
        super().__init__(f"{candidate.name} failed when run again: {rejection}")
        self.candidate, self.status = candidate, rejection.status


def choose_finalists(trials: Sequence[Trial]) -> list[Trial]:
    ranked = sorted((t.median_s, at) for at, t in enumerate(trials) if t.median_s is not None)
    return [trials[at] for seconds, at in ranked[:FINALISTS] if seconds <= CLOSE * ranked[0][0]]


@contextmanager
def _blamed(session: Session, bench: Bench, candidate: Candidate, runs: float = 1) -> Iterator[None]:
    try:
        with session.judged():
            bench.worker.link.allow(runs * timeout(session.task) + session.transfer_s)
            yield
    except Rejected as rejection:
        session.close()  # frees the other finalists too
        raise Disqualified(candidate, rejection) from None


def check_in_full(
    session: Session, benches: list[Bench], candidate: Candidate
) -> tuple[Operation, float, Arrays]:
    """The built candidate, with its error and outputs on the last case."""
    with _blamed(session, benches[0], candidate, runs=2 + len(benches)):
        operation = Operation(
            Recipe(session.program, session.task, candidate), session.task.device, benches[0]
        )
        for bench in benches:
            operation.run_clean(bench)
            operation.check(bench)
            error, outputs = bench.check_on_host(operation.recipe.looseness)
    return operation, error, outputs


def run_finals(session: Session, timer: Timer, finalists: Sequence[Trial]) -> Winner:
    benches, problem = session.benches(), session.task.problem
    bench, clock = benches[-1], timer.clock
    operations, errors = zip(*(check_in_full(session, benches, f)[:2] for f in finalists), strict=True)
    session.thermostat.cool()
    samples: list[list[float]] = [[] for _ in finalists]
    while len(samples[0]) < ROUNDS * _turn(finalists[0]):
        for finalist, operation, taken in zip(finalists, operations, samples, strict=True):
            with _blamed(session, bench, finalist, runs=3):
                # The first run of a short turn finds the caches as another finalist left them.
                count, spare = _turn(finalist), int(_turn(finalist) > 1)
                taken += timer.sample(bench, operation.calls(bench), count + spare)[spare:]
        if timer.clock != clock:  # times by different clocks are not comparable
            clock, samples = timer.clock, [[] for _ in finalists]
    conditions = session.thermostat.read()
    best = min(range(len(finalists)), key=lambda at: statistics.median(samples[at]))
    winner, recipe = finalists[best], operations[best].recipe
    with _blamed(session, bench, winner, runs=3):
        prepare = operations[best].calls(bench, recipe.schedule.prepare)
        prepare_s = statistics.median(Timer().sample(bench, prepare, 3)) if prepare else None
        for operation in operations:
            operation.release()
    median, low, high = summarise(samples[best])
    variant = session.program.description.variants[winner.variant]
    return Winner(
        variant=winner.variant,
        config=winner.config,
        median_s=median,
        ci_low_s=low,
        ci_high_s=high,
        gflops=problem.flops / median / 1e9,
        gbps=problem.bytes_moved / median / 1e9,
        error=errors[best],
        samples_s=samples[best],
        clock=clock,
        prepare_s=prepare_s,
        arithmetic=variant.arithmetic,
        tolerance=variant.tolerance,
        measured_at=datetime.now(UTC).isoformat(timespec="seconds"),
        options=recipe.options,
        schedule=recipe.as_json(),
        conditions=conditions,
    )


def _turn(finalist: Trial) -> int:
    return min(max(1, int(TURN_S / (finalist.median_s or 1))), TURN_SAMPLES)
