"""Does the host's work for many tasks at once, on all cores, while nothing is being timed."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from cksweep.catalog.loading import Catalog
from cksweep.devices.link import WorkerError
from cksweep.errors import CksweepError
from cksweep.experiments.plan import AnyTask, ModelTask
from cksweep.experiments.task_space import TaskSpace
from cksweep.problems.limits import host_memory, reference_bytes
from cksweep.store.winners import past_winners
from cksweep.support import layout
from cksweep.tuning.checking.cases import fresh_case, is_built_in, make_cases
from cksweep.tuning.choosing.starts import LEADING, starts
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.warming import warm_cache
from cksweep.tuning.running.workers import Workers

MOST_TASKS = 64  # at once, so that a long sweep soon has its first results
START_COSTS_S = 1.0  # at most, as a rule, so that a short budget is not spent on compiling alone
MEMORY_SHARE = 0.4  # of the host's, if all references were at their peak together


def prepared(
    catalog: Catalog, tasks: Sequence[AnyTask], results: Path, workers: Workers
) -> Iterator[AnyTask]:
    """Yields a device's tasks in order, each once the batch that it belongs to has been prepared.

    Whatever goes wrong here is left for the task itself to meet and report.
    """
    prepared_until = 0
    batch: list[Session] = []
    for at, task in enumerate(tasks):
        with suppress(CksweepError):
            if at >= prepared_until:
                prepared_until = at + MOST_TASKS
                batch, count = _batch(catalog, tasks[at:prepared_until], results, workers)
                prepared_until = at + count
                _prepare(batch, workers)
            for session in batch:
                if session.task is task and workers.compilers.count > 1:
                    _compile_starts(session)
        yield task


def _batch(
    catalog: Catalog, tasks: Sequence[AnyTask], results: Path, workers: Workers
) -> tuple[list[Session], int]:
    """Returns sessions for the first new tasks that fit in memory, and how many tasks it has gone through.

    A user's own program is left out, since its Python need not bear threads.
    """
    room = MEMORY_SHARE * host_memory()
    batch: list[Session] = []
    workers.prepared.clear()
    for at, task in enumerate(tasks):
        is_new = not (task.journal_path(results).exists() or task.record_path(results).exists())
        if isinstance(task, ModelTask) or task.refusal or task.problem.own_data or not is_new:
            continue
        program = catalog.program(task.problem.program)
        if is_built_in(program):
            room -= 2 * reference_bytes(program.tensors(task.problem.p), own_data=False)
            if room < 0:
                return batch, max(at, 1)
            batch.append(Session(program, task, results, workers=workers))
    return batch, len(tasks)


def _prepare(batch: Sequence[Session], workers: Workers) -> None:
    """Computes the seeded and the fresh references on threads, and meanwhile builds the searches' starts."""
    if not batch:
        return
    workers.reserve()
    cores = os.cpu_count() or 1
    pool = ThreadPoolExecutor(cores)
    try:
        with threadpool_limits(max(1, cores // (2 * len(batch))), "blas"):
            for session in sorted(batch, key=lambda each: -each.task.problem.bytes_moved):
                program, problem, cache = (
                    session.program,
                    session.task.problem,
                    session.results / layout.CACHE,
                )
                workers.prepared[session.task.key] = (
                    pool.submit(make_cases, program, problem, None, cache),
                    pool.submit(fresh_case, program, problem, cache),
                )
            if workers.builders.count:
                _build_starts(batch, workers)
            pool.shutdown()
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C


def _build_starts(batch: Sequence[Session], workers: Workers) -> None:
    try:
        workers.open(batch[0].task.problem.dtype)
    except WorkerError:
        workers.discard_worker()
        return
    for session in batch:
        # Winners that are yet to come may displace the later starts.
        for recipe in _first_recipes(session, LEADING + 1):
            workers.builders.order(recipe.build)
    workers.builders.finish()


def _compile_starts(session: Session) -> None:
    """Compiles a CPU's starts side by side, if there are several. The search's budget pays for that."""
    workers = session.workers
    recipes = _first_recipes(session, int(session.task.budget.seconds / START_COSTS_S))
    if len(recipes) > 1:
        began = time.monotonic()
        workers.compilers.timeout_s = session.task.timeout_s
        warm_cache(workers.compilers, recipes)
        workers.compiling_s[session.task.key] = time.monotonic() - began


def _first_recipes(session: Session, most: int) -> list[Recipe]:
    """Returns the recipes of the first starts that the task's search would take now."""
    task = session.task
    if task.restriction.configurations:
        return []
    latest = past_winners(session.results, task.problem.program) if task.restriction.warm_start else []
    first = starts(TaskSpace(session.program, task), task, latest)[: min(most, task.budget.trials)]
    return [session.recipe(start.candidate) for start in first if session.build_of(start.candidate)]
