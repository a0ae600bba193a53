"""compare, replay, the reproducer, and results in other tools' formats."""

import json
import random
import shutil
import subprocess

import made_up
import pytest
from helpers import DATA, compile_c, edit

from cksweep.reproduce.comparison import Timing, judge

GPU = made_up.device("card")


def compared(here, *args, status=0):
    return json.loads(here.cksweep("compare", *args, "--json", status=status).out)["results"]


def test_each_verdict_and_what_changed(here):
    times = [(1, 1.01), (1, 2), (1, 0.5), (1, 1.09), (1, None), (None, 1)]
    for name, side, device in (("old", 0, GPU), ("new", 1, GPU.model_copy(update={"driver": "2"}))):
        records = [
            made_up.record(made_up.task(device, width=at), pair[side], source=f"{at == 2 and side}")
            for at, pair in enumerate(times, 1)
        ]
        made_up.store(here.folder / name, *records)
    rows = sorted(compared(here, "old", "new", status=1), key=lambda row: row["problem"])
    assert [row["verdict"] for row in rows] == ["same", "slower", "faster", "unknown", "failing", "fixed"]
    assert {"cause": "driver", "detail": "driver 1 -> 2"} in rows[0]["changes"]
    assert [at for at, row in enumerate(rows) if "kernel source" in str(row["changes"])] == [1]
    assert "1 newly failing" in here.cksweep("compare", "old", "new", status=1).out
    assert {row["verdict"] for row in compared(here, "new", "new")} == {"same", "unknown"}
    assert "no such folder" in here.refusal("compare", "old", "nowhere")


def test_the_minimum_effect_follows_the_device_unless_given(here):
    for name, seconds in (("old", 1), ("new", 1.25)):
        for device in (GPU, made_up.device("chip", type="cpu")):
            made_up.store(here.folder / name, made_up.record(made_up.task(device), seconds))
    assert [row["verdict"] for row in compared(here, "old", "new", status=1)] == ["slower", "unknown"]
    assert compared(here, "old", "new", "--device", "chip", "--min-effect", "5%", status=1)
    assert "--min-effect" in here.refusal("compare", "old", "new", "--min-effect", "lots")


def test_one_disturbed_final_is_no_alarm_and_a_real_slowdown_is():
    rng = random.Random(5)

    def timing(final, trial):
        return Timing([final * rng.lognormvariate(0, 0.1) for _ in range(17)], trial, "event")

    for _ in range(100):
        assert judge(timing(1, 1), timing(1, 1), 0.1).verdict in ("same", "unknown")
        assert judge(timing(1, 1), timing(2, 1), 0.1).verdict == "unknown"
        assert judge(timing(1, 1), timing(2, 2), 0.1).verdict == "slower"


@pytest.fixture
def record(here, demo):
    """WG=1 wins, 2 is wrong, 4 writes out of bounds, and 32 does not build."""
    shutil.copy(DATA / "faulty.cl", demo / "kernel.cl")
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[1, 2, 4, 32]")
    here.run("demo")
    return next(here.folder.glob("results/store/*/demo/*/*.json"))


def replayed(here, *args, **keywords):
    (result,) = json.loads(here.cksweep("replay", *args, "--json", **keywords).out)["results"]
    return result


def test_a_record_replays_after_its_program_is_edited_or_gone(here, demo, record):
    before = here.journals()
    (demo / "kernel.cl").write_text("not a kernel")
    now = replayed(here, record)
    assert (now["output"], now["checked"]) == ("identical", "in full") and now["time"]["ratio"] > 0
    assert "Failure:  reproduces" in here.cksweep("replay", record, "--trial", "wg=4").out
    assert "WG=32 (build_error)" in here.refusal("replay", record, "--trial", "crashed")

    shutil.rmtree(demo)
    assert replayed(here, record)["checked"] == "at stored spots"
    edit(record, "2.0f", "2.5f")
    assert replayed(here, record, status=1)["status"] == "wrong"
    assert here.journals() == before
    assert "not one JSON document" in here.refusal("replay", record.with_name("journal.jsonl"))


def test_a_record_replays_on_another_device(here, record, intel):
    now = replayed(here, record, OCL_ICD_VENDORS=intel.library)
    assert now["reproduced"] and now["device"]["id"] == intel.id and not now["same_device"]


@pytest.mark.slow
def test_a_bundle_shows_the_fault_without_cksweep(here, record, loader):
    for at, (trial, status, said) in enumerate(
        [
            ((), 0, "ok: the output is right"),
            (("--trial", "wrong"), 1, "wrong: y["),
            (("--trial", "WG=4"), 1, "wrote past the end of y"),
        ]
    ):
        here.cksweep("replay", record, *trial, "--bundle", folder := f"bundle{at}")
        program = compile_c(f"{folder}/reproduce.c", loader)
        done = subprocess.run([program], cwd=folder, capture_output=True, text=True)
        assert done.returncode == status and said in done.stdout


def test_t4_and_ck_files(here, record):
    best = json.loads(record.read_text())["best"]
    here.cksweep("export", "--format", "T4", "out")
    results = json.loads(next(here.folder.glob("out/*/*.t4.json")).read_text())["results"]
    by_group = {each["configuration"]["WG"]: each for each in results}
    verdicts = {group: each["invalidity"] for group, each in by_group.items()}
    assert verdicts == {1: "correct", 2: "correctness", 4: "correctness", 32: "compile"}
    assert by_group[1]["times"]["runtimes"] == [1e3 * seconds for seconds in best["samples_s"]]

    here.cksweep("export", "--format", "ck", "out")
    timer = json.loads(next(here.folder.glob("out/*/*/tmp-ck-timer.json")).read_text())
    assert timer["execution_time"] == best["median_s"] and timer["execution_time_kernel_0"] > 0
    assert timer["run_time_state"]["config"] == {"WG": 1}
