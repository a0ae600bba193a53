"""`snakemake all`, with the real Snakemake."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from helpers import SNAKEMAKE, edit, stand_in_workflow, twins, wait_until

from cksweep.catalog.loading import Catalog
from cksweep.devices.device import RemoteSystem
from cksweep.files import DATA_ROOT
from cksweep.sweep.workflow import Sweep

COLUMNS = (
    "device device_name program problem dtype status variant config "
    "median_s ci_low_s ci_high_s gflops gbps error"
)
DEMO = "problems: [{program: demo, width: [100, 200]}]\nbudget: {trials: %d}\n"


@pytest.mark.slow
def test_a_sweep_then_only_what_changed(here, demo, pocl):
    here.experiment(
        "problems:\n"
        "  - {program: softmax, width: 33, height: 5, name: '=cmd', repeats: 2}\n"
        "  - {program: sgemm, m: 1000000, n: 1000000}\n"
        "  - {program: demo, dtype: [float32, float16]}\n"
        "budget: {trials: 1}\n"
    )
    here.snakemake("all", "-n")
    assert not (here.folder / "results").exists()
    assert "softmax 1x5x33" in here.snakemake("all").out
    rows = here.table()
    assert [row["status"] for row in rows] == ["ok", "too_large", "ok", "unsupported"]
    assert (
        list(rows[0])[:14] == COLUMNS.split() and rows == here.table(pocl.id) and rows[0]["name"] == "'=cmd"
    )
    assert (here.folder / "results" / rows[0]["record"]).exists()
    for report in ("report.md", "report.html"):
        assert "too_large" in (here.folder / "results" / report).read_text()

    journals = here.journals()
    shutil.rmtree(".snakemake")
    assert "softmax 1x5x33" in here.snakemake("all").out
    assert here.journals() == journals and here.table() == rows

    edit(demo / "kernel.cl", "2.0f * x[i]", "x[i] + x[i]")
    os.utime(demo / "kernel.cl", (0, 0))
    here.snakemake("all")
    (new,) = here.journals().items() - journals.items()
    assert "demo" in new[0].parts and here.table()[0] == rows[0]

    here.snakemake("all", "--config", "fresh=1", CK_PROGRAM="demo")
    assert len(here.events("trial")) == 4 and len(here.table()) == 2


def test_a_problem_with_no_valid_result_exits_1_every_time(here, demo):
    edit(demo / "kernel.cl", "2.0f", "(n == 100 ? 2.0f : 3.0f)")
    here.experiment(DEMO % 1)
    for config, trials in ([], 2), ([], 2), (["retry_failed=true"], 3):
        assert "1 wrong" in here.sweep(*config, status=1).out
        assert [row["status"] for row in here.table()] == ["ok", "failed"]
        assert len(here.events("trial")) == trials


@pytest.mark.slow
def test_one_failing_device_does_not_cost_the_other_its_report(here, demo, pocl):
    edit(demo / "program.py", '    group = config["WG"]', "    group = 8 // (1 - device.device_id)")
    here.experiment(DEMO % 1)
    here.snakemake("all", status=1, POCL_DEVICES=twins(pocl))
    rows = here.table()
    assert [(row["device"] == pocl.id, row["status"]) for row in rows] == [
        (True, "ok"),
        (False, "failed"),
    ] * 2
    assert "ZeroDivisionError" in rows[1]["message"]
    assert "2 of 2" in (here.folder / "results/report.md").read_text()


@pytest.mark.slow
def test_two_vendors_are_compared(here, pocl, intel):
    here.cksweep("init")
    config = ("trials=1", "roofline=0", "results=my results")
    problem = {"CK_WIDTH": 37, "CK_HEIGHT": 5, "CK_BSIZE": 2, "CK_SEED": 5}
    here.sweep(*config, **problem, OCL_ICD_FILENAMES=intel.library)
    rows = here.table(results="my results")
    assert {(row["device"], row["status"], row["seed"]) for row in rows} == {
        (d.id, "ok", "5") for d in (pocl, intel)
    }
    report = (here.folder / "my results/report.md").read_text()
    programs = set(Catalog().folders) - {"roofline", "qgemm"}  # a width of 37 fills no block of weights
    assert sorted(row["program"] for row in rows) == sorted(2 * [*programs])
    assert re.search(r"\| problem \| .+ \(Intel OpenCL\) \| .+ \(PoCL\) \|", report) and "(fastest)" in report


@pytest.mark.slow
@pytest.mark.parametrize("upset", ["kill the group", "kill snakemake alone", "a second sweep"])
def test_no_finished_trial_is_lost_or_repeated(here, demo, upset):
    here.experiment(DEMO % 7)
    cold = dict(os.environ, POCL_KERNEL_CACHE="0")  # slow trials, to be caught in the middle of
    with subprocess.Popen(
        [*SNAKEMAKE, "all"], env=cold, start_new_session=True, stderr=subprocess.DEVNULL
    ) as first:
        wait_until(lambda: len(here.events("trial")) >= 2)
        finished = here.events("trial")
        if upset == "kill the group":
            os.killpg(first.pid, signal.SIGKILL)
        elif upset == "kill snakemake alone":
            first.kill()
        here.snakemake("all")
    assert first.returncode == (0 if upset == "a second sweep" else -signal.SIGKILL)
    trials = here.events("trial")
    assert len(trials) == 14 and all(trial in trials for trial in finished)
    assert [row["status"] for row in here.table()] == ["ok", "ok"]


@pytest.mark.slow
def test_rows_get_their_share_of_the_measured_limits(here, demo):
    here.experiment("problems: [{program: demo, width: 4000000}]\nbudget: {trials: 1}\nroofline: true\n")
    here.sweep()
    (row,) = here.table()
    records = [json.loads(path.read_text()) for path in here.folder.glob("results/store/*/roofline/*/*.json")]
    probes = {record["task"]["problem"]["name"]: record["best"] for record in records}
    assert float(row["roofline_share"]) == pytest.approx(float(row["gbps"]) / probes["bandwidth"]["gbps"])
    assert len(probes) == 3 and "Measured limits" in (here.folder / "results/report.md").read_text()


def test_other_arithmetic_is_named_has_a_plain_time_beside_it_and_can_be_switched_off(here, demo):
    slow = "for (volatile int wait = 0; wait < 2000 * (WG != 8); wait++) {}"
    edit(demo / "kernel.cl", "if (i < n)", f"{slow} if (i < n)")
    with (demo / "program.yaml").open("a") as file:
        file.write("  rough: {source: kernel.cl, arithmetic: guesswork, parameters: {WG: [8]}}\n")
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[4]")
    here.experiment("problems: [{program: demo}]\n")
    assert re.search(r"rough \(guesswork\).*; plain: ", here.sweep().out)
    (row,) = here.table()
    assert row["arithmetic"] == "guesswork" and row["plain_median_s"] not in ("", row["median_s"])
    here.sweep("plain=1")
    assert [(r["variant"], r["median_s"]) for r in here.table()] == [("plain", row["plain_median_s"])]
    assert "--plain" in here.refusal("run", "demo", "--plain", "--variant", "rough")


def test_bad_input_exits_2(here):
    here.cksweep("init")
    assert "CK_WIDTH=abc" in here.snakemake("all", status=2, CK_WIDTH="abc").err
    (here.folder / "other.yaml").write_text("problem: []\n")
    assert "other.yaml" in here.snakemake("all", "--configfile", "other.yaml", status=2).err


def test_lint_is_clean(here):
    assert "Congratulations" in here.snakemake("--lint", "-s", str(DATA_ROOT / "Snakefile")).err


def host(name):
    return RemoteSystem(model=name, soc="", system="", build="", serial=name, machine=name)


def test_gpus_share_the_host_and_a_cpu_takes_it_all(pocl, monkeypatch):
    gpus = [pocl.model_copy(update={"id": f"gpu-{n}", "type": "gpu"}) for n in (1, 2)]
    phone, board_gpu, board_cpu, other_cpu = remote = [
        pocl.model_copy(update={"id": f"{at}-{kind}", "type": kind, "host": host(at)})
        for at, kind in [("phone", "gpu"), ("board", "gpu"), ("board", "cpu"), ("other", "cpu")]
    ]
    monkeypatch.setattr("cksweep.experiments.planner.usable_devices", lambda *_: [pocl, *gpus, *remote])
    capacity = {}
    sweep = Sweep(stand_in_workflow({}, capacity.__setitem__))

    def together(*devices):
        jobs = [SimpleNamespace(device=device.id) for device in devices]
        return all(sum(map(claim, jobs)) <= capacity[name] for name, claim in sweep.resources.items())

    assert together(*gpus) and together(pocl)
    assert not together(gpus[0], gpus[0]) and not together(pocl, gpus[0])
    assert together(*gpus, phone, board_cpu, other_cpu) and together(phone, board_gpu, other_cpu)
    assert not together(board_cpu, board_gpu) and not together(pocl, phone)


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(here):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(here.folder / "dist")]
    subprocess.run(build, cwd=DATA_ROOT, check=True, capture_output=True)
    site = here.folder / "site"
    zipfile.ZipFile(next(here.folder.glob("dist/*.whl"))).extractall(site)
    installed = dict(os.environ, PYTHONPATH=str(site))
    subprocess.run([sys.executable, "-m", "cksweep", "init"], env=installed, check=True, capture_output=True)
    listing = subprocess.check_output([sys.executable, "-m", "cksweep", "describe", "sgemm"], env=installed)
    assert str(site) in listing.decode()
    here.snakemake(
        "all", "--config", "trials=1", "roofline=0", PYTHONPATH=site, CK_WIDTH=9, CK_PROGRAM="sgemm"
    )
    assert [row["status"] for row in here.table()] == ["ok"]
