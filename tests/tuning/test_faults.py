"""Bad kernels and bad drivers: each gets its status, and none ends or wins the run."""

import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest
from helpers import DATA, edit, statuses, task_for

from cksweep.devices.client import Stamps, Worker, start_local
from cksweep.devices.link import Link, Refused
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import Restriction
from cksweep.report import cells
from cksweep.tuning.choosing import runner
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.timing.timer import span

RESULTS = Path("results")


@pytest.mark.parametrize("driver", ["pocl", "gpu"])
@pytest.mark.slow
def test_a_bad_variant_neither_ends_nor_wins_the_run(here, demo, request, driver):
    library = request.getfixturevalue(driver).library
    shutil.copy(DATA / "faulty.cl", demo / "kernel.cl")
    result = here.run("demo", "--timeout", 4, OCL_ICD_VENDORS=library)
    found = statuses(result)
    assert found.pop(8) in ("crashed", "launch_error")
    assert found == {1: "ok", 2: "wrong", 4: "out_of_bounds", 16: "timeout", 32: "build_error", 64: "wrong"}
    assert result["best"]["config"] == {"WG": 1}
    assert any("this configuration does not build" in trial["message"] for trial in result["trials"])

    before = here.journals()
    for budget in ([], ["--trials", 100]):
        again = here.run("demo", "--timeout", 4, *budget, OCL_ICD_VENDORS=library)
        assert again["reused"] and again["trials"] == result["trials"]
    assert here.journals() == before


BODY = "if (i < n) y[i] = 2.0f * x[i];"
MISDEEDS = {
    "y[-1] = 0.0f;": ("out_of_bounds", "before the start of y"),
    "y[n + 3] += 1.0f;": ("out_of_bounds", "past the end of y"),
    "y[n] = x[n];": ("out_of_bounds", "past the end of y"),
    "((__global char *)x)[4 * n] = 1;": ("out_of_bounds", "past the end of x"),
    "((__global float *)x)[0] = 5.0f;": ("wrong", "changed its input x"),
    "y[0] += 0.0f * x[-1];": ("wrong", "index 0"),
    "y[0] = INFINITY;": ("wrong", "inf instead of"),
}


@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_guards_and_inputs_are_watched(here, demo, misdeed):
    edit(demo / "kernel.cl", BODY, f"{BODY} if (i == 0) {{ {misdeed} }}")
    result = here.run("demo", "--set", "WG=1", status=1)
    (trial,), (status, message) = result["trials"], MISDEEDS[misdeed]
    assert trial["status"] == status and message in trial["message"]
    assert result["best"] is None and result["status"] == "failed"


def test_a_kernel_that_is_right_only_the_first_time_is_wrong(here, demo):
    edit(demo / "kernel.cl", "2.0f * x[i]", "isnan(y[i]) ? 2.0f * x[i] : 0.0f")
    assert statuses(here.run("demo", "--set", "WG=8", status=1)) == {8: "wrong"}


def test_a_kernel_that_prints_does_not_damage_the_frames(here, demo):
    edit(demo / "kernel.cl", BODY, BODY + ' if (i == 0) printf("CKS1 noise\\n");')
    assert statuses(here.run("demo", "--set", "WG=8")) == {8: "ok"}


@pytest.mark.parametrize(
    ("misdeed", "status"), [("if (i == 0) y[0] += x[n] * 0.0f;", "out_of_bounds"), ("y[0] = i;", "wrong")]
)
def test_oclgrind_reports_count(here, demo, oclgrind, misdeed, status):
    edit(demo / "kernel.cl", BODY, f"{BODY} {misdeed}")
    result = here.run("demo", "--set", "WG=8", status=1, OCL_ICD_VENDORS=oclgrind.library)
    assert statuses(result) == {8: status}
    assert ("Invalid read" if status == "out_of_bounds" else "data race") in result["trials"][0]["message"]


def test_too_much_local_memory_is_skipped_unlaunched(here, demo, pocl):
    hog = f"__local volatile float hog[WG > 32 ? {pocl.local_bytes} : 1]; hog[WG > 32 ? i : 0] = 1.0f;"
    edit(demo / "kernel.cl", BODY, f"{hog} {BODY}")
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[1, 64]")
    assert statuses(here.run("demo")) == {1: "ok", 64: "skipped"}


def test_groups_above_the_limit_cost_no_budget(here, demo):
    result = here.run("demo", "--trials", 5, POCL_MAX_WORK_GROUP_SIZE=16)
    assert {wg for wg, status in statuses(result).items() if status == "ok"} == {1, 2, 4, 8, 16}
    assert {status for wg, status in statuses(result).items() if wg > 16} <= {"skipped"}


@pytest.mark.parametrize(
    ("program", "variant"), [("softmax", "medium"), ("sgemm", "tiled"), ("conv", "implicit")]
)
@pytest.mark.slow
def test_small_groups_leave_every_program_a_winner(here, program, variant):
    small = {"POCL_MAX_WORK_GROUP_SIZE": 16, "CK_WIDTH": 20, "CK_HEIGHT": 9}
    assert here.run(program, "--trials", 1, **small)["best"]
    assert here.run(program, "--trials", 1, "--variant", variant, **small)["best"]


def starting(kind):
    """A stand-in for a faulty driver: PoCL, behind a worker class that misbehaves."""
    return lambda device, cache: kind(start_local(device.library, driver_cache=cache).link)


class UnderReports(Worker):
    """Says that groups of 4 are the most, runs 8 all the same, and refuses more."""

    def inspect(self, program, kernel):
        return 4, 0

    def launch(self, calls, order=None):
        if any(call.kernel == "demo" and call.local_size[0] > 8 for call in calls):
            raise Refused(-54, "clEnqueueNDRangeKernel failed: INVALID_WORK_GROUP_SIZE")
        return super().launch(calls, order)


def test_a_kernels_own_limit_is_tried_and_skipped_on_refusal(demo, pocl):
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[4, 8, 16]")
    record = tune(*task_for("demo", pocl), RESULTS, start=starting(UnderReports)).record
    assert {t.config["WG"]: t.status for t in record.trials} == {4: "ok", 8: "ok", 16: "skipped"}


@pytest.mark.parametrize("stamps", [(0, 0), (10, 5), (0, 2**64 - 1)])
def test_a_bad_timer_is_rejected_and_the_fallback_labelled(demo, pocl, stamps):
    class BadTimer(Worker):
        def launch(self, calls, order=None):
            real = super().launch(calls, order)
            return real._replace(events=[stamps] * len(real.events))

    assert span([stamps], wall=10**6) is None
    task = task_for("demo", pocl, budget=Budget(trials=1))
    best = tune(*task, RESULTS, start=starting(BadTimer)).record.best
    assert best.clock == "wall" and 0 < best.ci_low_s <= best.median_s <= best.ci_high_s < 60
    assert cells.variant(best) == "plain (wall clock)"


def test_a_driver_that_compiles_between_launches_does_not_lose_a_candidate(demo, pocl):
    class SlowFirst(Worker):
        """Each program's first run seems to stall for a second before a further, empty launch."""

        seen = frozenset()

        def launch(self, calls, order=None):
            real = super().launch(calls, order)
            if calls[-1].program in self.seen or calls[-1].kernel == "hold":  # which tests the clock
                return real
            self.seen |= {calls[-1].program}
            late = real.events[-1][1] + 10**9
            return Stamps(real.wall + 10**9, [*real.events, (late, late)])

    record = tune(*task_for("demo", pocl, budget=Budget(trials=3)), RESULTS, start=starting(SlowFirst)).record
    assert [trial.samples > 1 for trial in record.trials] == [True] * 3


def test_a_crash_at_exit_keeps_the_result(demo, pocl):
    script = "import os, sys, cksweep.devices.worker as w; os._exit = lambda status: os.abort(); "
    script += "sys.argv.append('-1'); w.main()"  # a window that it shares with nobody
    exits = []

    class AbortsAtExit(Worker):
        def close(self, wait=True):
            self.link.process.stdin.close()
            exits.append(self.link.process.wait(30))
            super().close()

    def start(device, cache):
        return AbortsAtExit(Link([sys.executable, "-c", script], dict(os.environ, PYOPENCL_NO_CACHE="1")))

    program, task = task_for("demo", pocl, budget=Budget(trials=2))
    assert tune(program, task, RESULTS, start=start).record.status == "ok"
    assert exits == [-6] and task.record_path(RESULTS).exists()


def test_the_host_overrules_a_device_that_checks_wrongly(demo, pocl, monkeypatch):
    monkeypatch.setattr("cksweep.tuning.checking.buffers.Buffers.check_on_device", lambda *_: 0.0)
    edit(demo / "kernel.cl", "2.0f", "3.0f")
    record = tune(*task_for("demo", pocl, budget=Budget(trials=2)), RESULTS).record
    assert record.best is None and [trial.status for trial in record.trials] == ["wrong", "wrong"]


def test_a_device_that_cannot_open_is_tried_again_next_time(demo, pocl):
    program, task = task_for("demo", pocl, restriction=Restriction(fixed={"WG": 8}))
    failed = tune(program, task, RESULTS, start=lambda *_: start_local("/no/such/driver.so")).record
    assert failed.status == "failed" and "cannot be used" in failed.message
    assert tune(program, task, RESULTS).record.status == "ok"


@pytest.mark.slow
def test_a_thousand_trials_leak_nothing(demo, pocl, monkeypatch):
    # STEP is not in the source, so the driver is spared a thousand different builds.
    edit(demo / "program.yaml", "WG: [1, 2, 4, 8, 16, 32, 64]", f"WG: [64]\n      STEP: {[*range(1000)]}")

    monkeypatch.setattr("cksweep.tuning.choosing.trials.SAMPLES", (3, 3))
    readings, real = [], runner.run_trial

    def watched(session, *args):
        trial = real(session, *args)
        if trial.config["STEP"] % 10 == 0:
            family = [psutil.Process(), psutil.Process(session.buffer_sets()[0].worker.link.process.pid)]
            readings.append((sum(p.memory_info().rss for p in family), sum(p.num_fds() for p in family)))
        return trial

    monkeypatch.setattr(runner, "run_trial", watched)
    ordered = Restriction(strategy="exhaustive")
    task = task_for("demo", pocl, budget=Budget(trials=1000, seconds=1e6), restriction=ordered, width=64)
    record = tune(*task, RESULTS).record
    assert sum(trial.status == "ok" for trial in record.trials) == 1000
    (early_memory, early_files), (late_memory, late_files) = (
        map(max, zip(*part, strict=True)) for part in (readings[:40], readings[40:])
    )
    assert late_memory < early_memory + 30e6 and late_files <= early_files
