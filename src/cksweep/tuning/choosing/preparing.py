"""Does the host's work for many tasks at once, on all cores, so that the device need not wait for it."""

import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from threadpoolctl import threadpool_limits

from cksweep.catalog.loading import Catalog
from cksweep.devices.link import WorkerError
from cksweep.errors import CksweepError
from cksweep.experiments.plan import AnyTask, Task
from cksweep.experiments.task_space import TaskSpace
from cksweep.problems.limits import host_memory, reference_bytes
from cksweep.support import layout
from cksweep.tuning.checking.cases import fresh_case, is_built_in, make_cases
from cksweep.tuning.choosing.starts import starts
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.warming import warm_cache
from cksweep.tuning.running.workers import Prepared, Workers

MOST_TASKS = 64  # whose references are computed at once, so that a long sweep soon has its first results
MEMORY_SHARE = 0.4  # of the host's, if all references were at their peak together
WAVE = 4  # builds for each builder at a time. The next wave's starts learn from this one's winners
FEWEST_COMPILED = 3  # in a wave. For fewer, starting a CPU's compilers takes longer than it saves
START_COSTS_S = 1.0  # at most, as a rule, so that a short budget is not spent on compiling alone


def prepared(
    catalog: Catalog, tasks: Sequence[AnyTask], results: Path, workers: Workers
) -> Iterator[AnyTask]:
    """Yields a device's tasks in order, each new problem once its starts have been built.

    References go on being computed beside a problem whose times the host's load cannot change. Whatever goes
    wrong here is left for the task itself to meet and report.
    """
    prepared_until = 0
    waiting: list[Session] = []  # for their starts to be built
    with ExitStack() as computing:
        for at, task in enumerate(tasks):
            if isinstance(task, Task):
                with suppress(CksweepError):
                    if at >= prepared_until:
                        workers.wait_for_references()
                        computing.close()
                        prepared_until = at + MOST_TASKS
                        waiting, count = _batch(catalog, tasks[at:prepared_until], results, workers)
                        prepared_until = at + count
                        computing.enter_context(_computing_references(waiting, workers))
                    if waiting and waiting[0].task is task:
                        _build_wave(waiting, workers)
            if not _is_immune_to_load(task, workers):
                workers.wait_for_references()
                computing.close()
            yield task


def _is_immune_to_load(task: AnyTask, workers: Workers) -> bool:
    """A whole model and a library are timed by the host, and so may a user's own program be."""
    if task.key not in workers.prepared or task.libraries:
        return False
    has_good_events = workers.worker and workers.worker.opened and workers.worker.clock != "wall"
    return bool(task.device.remote or (task.device.type == "gpu" and has_good_events))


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
        if not isinstance(task, Task) or task.refusal or task.problem.own_data or not is_new:
            continue
        program = catalog.program(task.problem.program)
        if is_built_in(program):
            room -= 2 * reference_bytes(program.tensors(task.problem.p), own_data=False)
            if room < 0:
                return batch, max(at, 1)
            batch.append(Session(program, task, results, workers=workers))
    return batch, len(tasks)


@contextmanager
def _computing_references(batch: Sequence[Session], workers: Workers) -> Iterator[None]:
    """Computes the seeded and the fresh references on threads, while the block runs."""
    if not batch:
        yield
        return
    workers.reserve()
    cores = os.cpu_count() or 1
    if workers.device.is_local_gpu:
        cores = max(1, cores // 2)  # the others drive the GPU, and build for it
    pool = ThreadPoolExecutor(cores)
    try:
        with threadpool_limits(max(1, cores // (2 * len(batch))), "blas"):
            for session in batch:
                program, problem = session.program, session.task.problem
                cache = session.results / layout.CACHE
                workers.prepared[session.task.key] = Prepared(
                    pool.submit(make_cases, program, problem, None, cache),
                    pool.submit(fresh_case, program, problem, cache),
                )
            yield
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C


def _build_wave(waiting: list[Session], workers: Workers) -> None:
    """Takes tasks off the list until there is work for every builder, and builds their searches' starts.

    Compiling for a CPU is paid for by those searches' budgets.
    """
    wanted = WAVE * (workers.builders.count or workers.compilers.count)
    if workers.builders.count and not _opens(workers, waiting[0].task):
        waiting.clear()
    wave: list[tuple[Prepared, Recipe]] = []
    while waiting and len(wave) < wanted:
        session = waiting.pop(0)
        task = session.task
        if task.restriction.configurations or not (own := workers.prepared.get(task.key)):
            continue
        own.starts = starts(TaskSpace(session.program, task), task, session.results)
        most = min(task.budget.trials, int(task.budget.seconds / START_COSTS_S))
        for start in own.starts[:most]:
            if build := session.build_of(start.candidate):
                wave.append((own, session.recipe(start.candidate)))
                workers.order(build)
        workers.compilers.timeout_s = task.timeout_s
    workers.builders.finish()
    if len(wave) >= FEWEST_COMPILED:
        began = time.monotonic()
        warm_cache(workers, [(recipe.build, recipe.executable(), 0) for _, recipe in wave])
        for own, _ in wave:
            own.compiling_s += (time.monotonic() - began) / len(wave)


def _opens(workers: Workers, task: Task) -> bool:
    """Opens the device on the worker, ahead of any builder, and says whether that has worked."""
    try:
        workers.open(task.problem.dtype)
    except WorkerError:
        workers.discard_worker()
        return False
    return True
