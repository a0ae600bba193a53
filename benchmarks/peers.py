"""Runs the race of `cksweep run --library` over the workloads of docs/performance.md, on one device."""

import argparse
import json
import math
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ceilings import CEILINGS
from threadpoolctl import threadpool_limits
from workloads import LIBRARIES, WORKLOADS, Workload

from cksweep.api import ceil_div
from cksweep.catalog.candidate import Candidate, config_text
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.devices.link import WorkerError
from cksweep.devices.selection import reserved, select, usable_devices
from cksweep.errors import DeviceError, exit_on_error, warn
from cksweep.experiments.experiment import Budget, Experiment
from cksweep.experiments.plan import PORTABLE, Restriction, Task, Treatment, make_task
from cksweep.experiments.task_space import TaskSpace
from cksweep.experiments.work import problems_of
from cksweep.libraries.backends import FLUSH_BYTES
from cksweep.libraries.lookup import find_libraries, installed
from cksweep.libraries.turns import Pace, Sampler, calls_in_a_sample, repeated
from cksweep.problems.variables import Variables
from cksweep.report import cells
from cksweep.report.output.terminal import show
from cksweep.report.tables import Table
from cksweep.store.schema import Trial, Winner
from cksweep.tuning.checking.buffers import Buffers
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.choosing.competing import Competitor, sampler_beside_libraries
from cksweep.tuning.choosing.finals import check_in_full
from cksweep.tuning.choosing.trials import run_trial
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.running.launching import LoadedKernels
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.workers import Workers
from cksweep.tuning.timing.queued import back_to_back
from cksweep.tuning.timing.race import Race
from cksweep.tuning.timing.timer import Timer

CATALOG = Catalog()
# By the type of device. On a CPU the warm-up also outlasts the spinning of the other side's threads.
PACES = {"cpu": Pace(measured_s=0.6, warm_up_s=0.2), "gpu": Pace(measured_s=0.6)}
NEAR = 1.5  # with --quick, a start this close to the fastest stays in the running
# Our time by an event on every launch. On a GPU that adds the events' cost, and on a CPU it leaves out
# the driver's dispatch.
BY_EVENTS = "cksweep by events"
Row = dict[str, Any]


def tasks_of(workload: Workload, device: Device, budget: Budget) -> list[Task]:
    problems = problems_of(Experiment(problems=workload.shapes), CATALOG, Variables({}))
    restriction = Restriction(plain=workload.plain, lossy=workload.lossy)
    treatment = Treatment(factors=PORTABLE if workload.portable else {})
    caches = "cold" if workload.cold else "warm"
    return [
        make_task(CATALOG.program(p.program), p, device, budget, restriction, caches, treatment)
        for p in problems
    ]


def in_turns(turns: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Returns each side's median over the rounds."""
    sides = list(turns)
    times = Race(lambda at: turns[sides[at]](), math.inf).final(range(len(sides)), rounds)
    return {side: statistics.median(times[at]) for at, side in enumerate(sides)}


class Entrant(NamedTuple):
    """Our side of one comparison, checked in full and ready to launch."""

    session: Session
    best: Trial | Winner
    operation: LoadedKernels
    error: float
    trials: Sequence[Trial]


def checked(session: Session, best: Trial | Winner, trials: Sequence[Trial]) -> Entrant:
    return Entrant(session, best, *check_in_full(session, session.buffer_sets(), best)[:2], trials)


def tuned(tasks: list[Task], args: argparse.Namespace) -> Iterator[Entrant]:
    for task in tasks:
        program = CATALOG.program(task.problem.program)
        record = tune(program, task, args.results).record
        if not record.best:
            raise DeviceError(f"{task.problem.program} {task.problem.label}: {record.message}")
        with reserved(task.device), closing(Session(program, task, args.results)) as session:
            yield checked(session, record.best, record.trials)


def tried_starts(session: Session, most: int) -> list[Trial]:
    """Tries each variant's first start, and then up to `most` in all of the variants that came near."""
    starts: dict[str, list[Candidate]] = {}
    for start in TaskSpace(session.program, session.task).starts():
        starts.setdefault(start.variant, []).append(start)
    if len(starts) > 1:
        starts.pop("baseline", None)
    trials = [run_trial(session, Timer(), own[0], None) for own in starts.values()]
    least = min((trial.median_s for trial in trials if trial.median_s), default=0.0)
    near = [trial for trial in trials if trial.median_s and trial.median_s <= NEAR * least]
    further = [start for trial in near for start in starts[trial.variant][1:most]]
    return trials + [run_trial(session, Timer(), start, None) for start in further]


def untuned(tasks: list[Task], args: argparse.Namespace) -> Iterator[Entrant]:
    """The fastest of each problem's starting points. Several problems share the time that references, builds
    and checks take; none of that runs beside a time that counts."""

    def warm_up(session: Session) -> None:
        """Builds the starts by trying them. Other problems' trials disturb these times, so none is kept."""
        session.keeps_copies = False  # one reference is enough to choose by
        tried_starts(session, args.trials)

    def fastest(session: Session, trials: list[Trial]) -> Trial:
        if not (passed := [trial for trial in trials if trial.median_s]):
            raise DeviceError(f"{session.task.problem.label}: no trial passed: {trials[0].message}")
        return min(passed, key=lambda trial: trial.median_s or 0)

    for first in range(0, len(tasks), args.quick):
        with reserved(tasks[0].device), ThreadPoolExecutor(args.quick) as pool, ExitStack() as stack:
            sessions = [
                stack.enter_context(
                    closing(Session(CATALOG.program(task.problem.program), task, args.results))
                )
                for task in tasks[first : first + args.quick]
            ]
            fills_the_cores = 2 * len(sessions) > (os.cpu_count() or 1)
            with threadpool_limits(1 if fills_the_cores else None):
                list(pool.map(warm_up, sessions))
            trials = [tried_starts(session, args.trials) for session in sessions]
            winners = list(map(fastest, sessions, trials))
            yield from list(pool.map(checked, sessions, winners, trials))


def cold_sets(task: Task) -> int:
    """Returns how many sets of a problem's buffers must take turns for no cache to hold any of them."""
    return ceil_div(FLUSH_BYTES, task.problem.bytes_moved) if task.caches == "cold" else 1


def on_new_buffers(ours: Entrant) -> tuple[Buffers, LoadedKernels]:
    """Loads our side once more, with tensors and scratch memory of its own, and no flush before each run."""
    session, problem = ours.session, ours.session.task.problem
    worker, checks = session.workers.open(problem.dtype)
    buffers = Buffers(worker, checks, session.program.tensors(problem.p), problem.dtype, session.cases[0])
    operation = LoadedKernels(ours.operation.recipe, buffers, session.builds)
    operation.run_clean(buffers)
    return buffers, operation


def our_samplers(sets: list[tuple[Buffers, LoadedKernels]], seconds: float) -> dict[str, Sampler]:
    """Returns samplers that run the operation on each set of buffers in turn."""
    buffers = sets[0][0]
    calls = [call for own, operation in sets for call in operation.calls(own)]
    runs = max(1, calls_in_a_sample(seconds) // len(sets))
    on_cpu = buffers.checks.device.type == "cpu"

    if on_cpu:
        by_events = partial(Timer().sample, buffers, calls)
    else:
        by_events = partial(repeated, partial(back_to_back, buffers, calls, runs, every_event=True))
    return {"cksweep": sampler_beside_libraries(buffers, calls, runs, by_wall=on_cpu), BY_EVENTS: by_events}


def measure(peers: list[str], ours: Entrant, rounds: int, hosts: Workers) -> Row:
    """Races our side with the peers, whose processes `hosts` keeps from one shape to the next."""
    session, best, task, problem = ours.session, ours.best, ours.session.task, ours.session.task.problem
    pace, typical_s = PACES[task.device.type], best.median_s or 1
    (buffers,) = session.buffer_sets()
    is_cold = task.caches == "cold"
    sets = [on_new_buffers(ours) for _ in range(cold_sets(task))] if is_cold else [(buffers, ours.operation)]
    buffers.worker.link.allow(3600)

    def turn(sampler: Sampler) -> float:
        return pace.turn(sampler, typical_s) / len(sets)

    turns = {side: partial(turn, sampler) for side, sampler in our_samplers(sets, typical_s).items()}
    errors: dict[str, float | None] = dict.fromkeys([*turns, *peers]) | {"cksweep": ours.error}
    ((output, expected),) = session.cases[0].expected.items()
    for peer in peers:
        if peer in CEILINGS:
            turns[peer] = partial(turn, partial(repeated, CEILINGS[peer](task, len(sets))))
            continue
        (library,) = find_libraries([LIBRARIES[peer]], [session.program], CATALOG)[problem.program]
        with tempfile.TemporaryDirectory() as folder:
            competitor = Competitor(session, library, Path(folder), hosts.libraries, pace)
            # A peer is never disqualified here. Its error is printed beside ours.
            difference = competitor.outputs()[output].ravel() - expected.reference
        turns[peer], errors[peer] = competitor.turn, expected.relative(np.linalg.norm(difference))
    seconds = in_turns(turns, rounds)
    for own, operation in sets:
        operation.check(own)
    arithmetic = session.program.description.variants[best.variant].arithmetic
    return {
        "problem": problem.label + (f" {problem.dtype}" if problem.dtype != "float32" else ""),
        "repeats": problem.repeats,
        "flops": problem.flops,
        "bytes": problem.bytes_moved,
        "variant": best.variant + (f" ({arithmetic})" if arithmetic not in ("", best.variant) else ""),
        "config": config_text(best.config),
        "launches": len(ours.operation.recipe.schedule.launches),
        "trials": len(ours.trials),
        "failed": {trial.name: f"{trial.status}: {trial.message}" for trial in ours.trials if trial.failed},
        "seconds": seconds,
        "errors": errors,
    }


def absence(peer: str, device: Device) -> str | None:
    """Says why a peer cannot race on this device, if that is so."""
    library = installed("torch" if peer in CEILINGS else LIBRARIES[peer])
    return library.obstacle(device) or (None if library.version else library.absence)


def speed_up(workload: Workload, rows: list[Row], peer: str, ours: str) -> float:
    if workload.total:
        theirs, own = (sum(row["seconds"][who] * row["repeats"] for row in rows) for who in (peer, ours))
        return theirs / own
    return statistics.geometric_mean(row["seconds"][peer] / row["seconds"][ours] for row in rows)


def ratios(workload: Workload, all_rows: list[Row]) -> Iterator[Row]:
    for peer, target in workload.targets.items():
        if not (rows := [row for row in all_rows if peer in row["seconds"]]):
            continue
        each = [row["seconds"][peer] / row["seconds"]["cksweep"] for row in rows]
        line = {
            "work": workload.name,
            "title": workload.title or workload.name,
            "peer": peer,
            "target": target,
        }
        line["ratio"] = speed_up(workload, rows, peer, "cksweep")
        line["by_events"] = speed_up(workload, rows, peer, BY_EVENTS)
        line |= {"least": min(each), "worst": rows[each.index(min(each))].get("problem")}
        errors = [(r["errors"]["cksweep"], r["errors"][peer]) for r in rows if r["errors"].get(peer)]
        # The most, over the shapes, of our error over the peer's: at 1 or less, ours is never larger.
        yield line | {"error_ratio": max((ours / theirs for ours, theirs in errors), default=None)}


def verdict(error_ratio: float | None) -> str:
    return "" if error_ratio is None else f"{'yes' if error_ratio <= 1 else 'no'} ({error_ratio:.2f}x)"


def detail(name: str, rows: list[Row]) -> Table:
    def cell(row: Row, who: str) -> str:
        error = row["errors"][who]
        return cells.duration(row["seconds"][who]) + ("" if error is None else f", {error:.1e}")

    sides = list(rows[0]["seconds"])
    body = [
        [
            r["problem"],
            *(cell(r, who) if who in r["seconds"] else "" for who in sides),
            r["variant"],
            r["config"],
        ]
        for r in rows
    ]
    return Table(
        name, ["problem", *sides, "variant", "configuration"], body, "Median time, and error against float64."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "work", nargs="*", help=f"default: all of {', '.join({w.name: 0 for w in WORKLOADS})}"
    )
    parser.add_argument("--device", help="default: the first GPU, else the first device")
    parser.add_argument("--trials", type=int, default=40, help="tuning budget for each shape")
    parser.add_argument(
        "--quick",
        type=int,
        default=0,
        metavar="N",
        help="no search: the best of up to --trials starts of each variant, preparing N shapes at once",
    )
    parser.add_argument("--rounds", type=int, default=7, help="turns that each side gets")
    parser.add_argument("--results", type=Path, default=Path("results"))
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    device = min(
        select(usable_devices(), [args.device] if args.device else []), key=lambda d: d.type != "gpu"
    )
    chosen = [w for w in WORKLOADS if w.device_type == device.type and (w.name in args.work or not args.work)]
    if unknown := set(args.work) - {workload.name for workload in chosen}:
        parser.error(f"no such work for a {device.type}: {', '.join(sorted(unknown))}")
    if min(args.trials, args.rounds, args.quick + 1) < 1:
        parser.error("--trials, --rounds and --quick take positive numbers")
    budget = Budget(trials=args.trials, seconds=1e6)
    work = [(workload, task) for workload in chosen for task in tasks_of(workload, device, budget)]
    entrants = (untuned if args.quick else tuned)([task for _, task in work], args)
    absent = {peer: reason for w in chosen for peer in w.targets if (reason := absence(peer, device))}
    for peer, reason in absent.items():
        warn(f"skipped {peer}: {reason}")
    shapes: dict[str, list[Row]] = {workload.name: [] for workload in chosen}
    with closing(Workers(device)) as hosts:
        for (workload, task), ours in zip(work, entrants, strict=True):
            peers = [peer for peer in workload.targets if peer not in absent]
            try:
                shapes[workload.name].append(measure(peers, ours, args.rounds, hosts))
            except (WorkerError, Rejected) as error:
                raise DeviceError(f"{workload.name}, {task.problem.label}: {error}") from None
            print(workload.name, json.dumps(shapes[workload.name][-1]), file=sys.stderr)
    lines = [line for workload in chosen for line in ratios(workload, shapes[workload.name])]
    if args.json:
        about = {"device": device.name, "driver": device.driver, "trials": args.trials, "skipped": absent}
        about |= {"searched": not args.quick, "rounds": args.rounds}
        print(json.dumps(about | {"ratios": lines, "shapes": shapes}, indent=1))
        return
    body = [
        [
            x["work"],
            x["peer"],
            *("" if x[key] is None else f"{x[key]:.2f}x" for key in ("ratio", "least", "target")),
            verdict(x["error_ratio"]),
        ]
        for x in lines
    ]
    header = ["work", "peer", "speed-up", "on the worst shape", "target", "error no larger"]
    show(
        *(detail(*item) for item in shapes.items()),
        Table(f"{device.name} ({device.driver})", header, body, "", {2, 3, 4}),
    )


if __name__ == "__main__":
    with exit_on_error():
        main()
