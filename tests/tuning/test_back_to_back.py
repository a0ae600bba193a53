"""How a winner and a library are timed on a GPU, for which a made-up clock or PoCL stands in."""

from types import SimpleNamespace

import pytest
from test_libraries import needs

from cksweep.catalog.loading import Catalog
from cksweep.devices.client import Worker
from cksweep.experiments.experiment import Budget, Experiment
from cksweep.experiments.plan import Restriction, make_task
from cksweep.experiments.work import problems_of
from cksweep.libraries import process
from cksweep.libraries.lookup import Library, find_libraries
from cksweep.libraries.turns import Pace
from cksweep.problems.variables import Variables
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.timing.queued import back_to_back
from cksweep.tuning.timing.timer import MOBILE_QUEUED

NANOSECONDS = {"hold": 900_000, "restore": 70_000, "first": 5_000, "second": 20_000}
GAP, EVENT = 2_000, 3_000  # before each launch, and more before one with an event


def made_up_buffers(restores, *, is_mobile_gpu=False):
    def launch_marked(calls, order, marked):
        assert len(order) - 1 in marked and not (is_mobile_gpu and len(order) > MOBILE_QUEUED)
        ends, now = [], 0
        for place, index in enumerate(order):
            now += GAP + NANOSECONDS[calls[index]] + EVENT * (place in marked)
            ends.append(now)
        return [ends[place] for place in marked]

    checks = SimpleNamespace(hold=lambda _: ["hold"], device=SimpleNamespace(is_mobile_gpu=is_mobile_gpu))
    return SimpleNamespace(
        restores=restores, checks=checks, worker=SimpleNamespace(launch_marked=launch_marked)
    )


@pytest.mark.parametrize(
    ("restores", "every_event", "events_in_a_run"),
    [([], False, 1 / 20), ([], True, 2), (["restore"], False, 1), (["restore"], True, 2)],
)
def test_a_time_back_to_back_counts_each_gap_and_no_restore(restores, every_event, events_in_a_run):
    seconds = back_to_back(made_up_buffers(restores), ["first", "second"], 20, every_event=every_event)
    assert seconds == pytest.approx(29e-6 + events_in_a_run * 3e-6)


def test_a_mobile_gpu_gets_a_short_queue():
    assert back_to_back(made_up_buffers([], is_mobile_gpu=True), ["first", "second"], 20) == pytest.approx(
        30e-6
    )


def test_a_turn_measures_only_after_its_warm_up(monkeypatch):
    taken = []

    def sampler(count):
        taken.append(count)
        return [len(taken)] * count

    monkeypatch.setattr("cksweep.libraries.turns.time", SimpleNamespace(monotonic=lambda: len(taken)))
    assert Pace(measured_s=1, warm_up_s=3).turn(sampler, 0.25) == 4
    assert taken == [4] * 4


def test_a_library_keeps_all_its_channels_to_the_gpu(pocl, monkeypatch):
    monkeypatch.setattr(process, "Link", lambda command, environment: environment)
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS", raising=False)
    monkeypatch.setenv("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "4")
    environment = process.start_library(Library(name="torch"), pocl)
    assert "CUDA_DEVICE_MAX_CONNECTIONS" not in environment
    assert environment["CUDA_DEVICE_MAX_COPY_CONNECTIONS"] == "4"


@pytest.mark.slow
@pytest.mark.parametrize("caches", ["warm", "cold"])
def test_a_race_on_a_gpu_reads_the_clock_twice_in_a_sample(here, pocl, monkeypatch, caches):
    needs("clblast")
    catalog, events = Catalog(), set()

    def noting(worker, calls, order, marked):
        events.add(len(marked))
        return launch_marked(worker, calls, order, marked)

    launch_marked = Worker.launch_marked
    monkeypatch.setattr(Worker, "launch_marked", noting)
    monkeypatch.setattr("cksweep.tuning.checking.device_checks.FLUSH_BYTES", 1 << 16)
    shapes = [{"program": "gemv", "height": 5, "width": 7}]
    (problem,) = problems_of(Experiment(problems=shapes), catalog, Variables({}))
    program, device = catalog.program("gemv"), pocl.model_copy(update={"type": "gpu"})
    task = make_task(program, problem, device, Budget(trials=1), Restriction(), caches)
    task = task.model_copy(update={"libraries": find_libraries(["clblast"], [program], catalog)["gemv"]})
    (run,) = tune(program, task, here.folder / "results").record.libraries
    assert (run.status, run.message) == ("ok", "")
    assert run.time.median > 0 and run.winner_s > 0 and events == {2}
