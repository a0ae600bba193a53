"""A time from a busy machine is marked, is compared with nothing, and is measured again once it is quiet."""

import json
from pathlib import Path
from types import SimpleNamespace

import made_up
import pytest
from helpers import spinning, stand_in_workflow, twins

from cksweep.devices.local import load
from cksweep.sweep.workflow import Sweep
from cksweep.tuning.choosing import finals, runner, transfer, tuner

pytestmark = pytest.mark.slow
NUMPY = ("softmax", "--trials", 1, "--library", "numpy")
SMALL = {"CK_WIDTH": 64, "CK_HEIGHT": 4}


def is_busy(result):
    return "busy" in result["doubts"]


def counts(here):
    return [len(here.events(kind)) for kind in ("trial", "winner", "library")]


def test_real_load_marks_a_result_until_it_has_passed(here, monkeypatch):
    monkeypatch.setattr(load, "RECENT_S", 0)
    with spinning():
        result = here.run(*NUMPY, **SMALL, CKSWEEP_BUSY_CORES="")
        (library,) = result["libraries"]
        assert is_busy(result["best"]) and is_busy(library)
        assert library["median_s"] and library["speedup"] is None
        again = here.run(*NUMPY, **SMALL, CKSWEEP_BUSY_CORES="")
        assert again["reused"] and again["best"] == result["best"]
    result = here.run(*NUMPY, **SMALL)  # under the tests' limit, which no load passes
    assert not result["reused"] and not is_busy(result["best"]) and result["libraries"][0]["speedup"]


def test_a_quiet_machine_marks_nothing_and_is_not_looked_at_for_stored_results(here, machine):
    result = here.run(*NUMPY, **SMALL)
    assert not any(map(is_busy, [result["best"], *result["trials"], *result["libraries"]]))
    readings = machine.readings
    assert here.run(*NUMPY, **SMALL)["reused"] and machine.readings == readings


@pytest.mark.parametrize(
    ("stage", "winner_is_busy", "repeated"), [("run_finals", True, [0, 1, 1]), ("compete", False, [0, 0, 1])]
)
def test_only_what_the_load_spoiled_is_measured_again(here, machine, stage, winner_is_busy, repeated):
    with machine.busy_during(tuner, stage):
        result = here.run(*NUMPY, **SMALL)
    assert is_busy(result["best"]) == winner_is_busy
    assert is_busy(result["libraries"][0]) and result["libraries"][0]["speedup"] is None
    before = counts(here)
    result = here.run(*NUMPY, **SMALL)
    assert [now - was for now, was in zip(counts(here), before, strict=True)] == repeated
    assert not is_busy(result["best"]) and result["libraries"][0]["speedup"]
    assert here.run(*NUMPY, **SMALL)["reused"]


def test_a_configuration_that_load_kept_out_of_the_finals_gets_another_trial(
    here, demo, machine, monkeypatch
):
    run_trial, slowed = runner.run_trial, []

    def first_is_slowed(session, timer, candidate, leader_s):
        slowed[:] = slowed or [candidate.name]
        if candidate.name not in slowed:
            return run_trial(session, timer, candidate, leader_s)
        machine.load = 1
        trial = run_trial(session, timer, candidate, leader_s)
        machine.load = 0
        return trial.model_copy(update={"median_s": 100.0})

    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_trial", first_is_slowed)
        result = here.run("demo", "--trials", 2)
    assert is_busy(result["best"]) and [*map(is_busy, result["trials"])] == [True, False]
    assert counts(here)[0] == 3  # the run itself tried it once more, and no more
    again = here.run("demo", "--trials", 2)
    assert not is_busy(again["best"]) and counts(here)[0] == 4
    assert again["trials"][0]["median_s"] < 100 and again["trials"][1] == result["trials"][1]


def test_a_gpus_event_times_are_not_marked(here, demo, machine, monkeypatch):
    needs = load.cores_needed

    def as_a_gpu(device, **clock):  # a stand-in: PoCL, taken for a GPU
        return needs(device.model_copy(update={"type": "gpu"}), **clock)

    monkeypatch.setattr(finals, "cores_needed", as_a_gpu)
    with machine.busy_during(tuner, "run_finals"):
        best = here.run("demo", "--trials", 1)["best"]
    assert is_busy(best) == (best["clock"] == "wall")


def test_compare_and_replay_give_no_verdict(here, demo, machine):
    here.run("demo", "--trials", 1, "--results", "old")
    machine.load = 1
    here.run("demo", "--trials", 1, "--results", "new")
    (path,) = Path("new").glob("store/*/*/*/*.json")
    record = json.loads(path.read_text())
    for result in (record["best"], *record["trials"]):  # as slow as load might make it, yardstick aside
        result["median_s"] *= 1000
    record["best"]["samples_s"] = [1000 * seconds for seconds in record["best"]["samples_s"]]
    path.write_text(json.dumps(record))
    for folders, side in (("old", "new"), "new"), (("new", "old"), "old"):
        (row,) = json.loads(here.cksweep("compare", *folders, "--json").out)["results"]
        assert (row["verdict"], row["ratio"]) == ("unknown", None)
        assert row["reason"] == f"the machine was busy in the {side} run"
    (path,) = Path("old").glob("store/*/*/*/*.json")
    assert "unknown (the machine was busy in the new run)" in " ".join(
        here.cksweep("replay", path).out.split()
    )


def test_a_sweep_finishes_under_load_marks_every_output_and_mends_itself(here, machine, pocl, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", twins(pocl))
    problem = "{program: softmax, width: 64, height: 4}"
    here.experiment(f"libraries: [numpy]\nbudget: {{trials: 1}}\nproblems: [{problem}]")
    machine.load = 1
    texts = [" ".join(here.sweep().out.split())]
    texts += [Path("results", name).read_text() for name in ("report.md", "report.html")]
    for text in texts:
        assert "The machine was busy during 2 results" in text
        assert "x faster than" not in text and "x slower than" not in text
    for table in ("all", "trials", "variants", "libraries"):
        assert [*map(is_busy, here.table(table))] == [True, True]
    assert {row["speedup"] for row in here.table("libraries")} == {""}
    journals = here.journals()
    here.sweep()
    assert here.journals() == journals
    machine.load = 0
    assert "busy" not in here.sweep().out
    assert all(row["speedup"] for row in here.table("libraries"))


def test_a_busy_transfer_has_no_slowdown_and_alone_is_timed_again(here, machine, pocl, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", twins(pocl))
    problems = "[{program: softmax, width: [64, 128], height: 4}]"
    here.experiment(f"portability: true\nbudget: {{trials: 2}}\nproblems: {problems}")
    with machine.busy_during(transfer, "_timed"):
        here.sweep()
    timed = here.events("guest")
    assert timed and all(is_busy(run) and run["slowdown"] is None for run in timed)
    assert "unknown: the machine was busy" in Path("results/report.md").read_text()
    before = counts(here)
    here.sweep()
    assert counts(here) == before and len(here.events("guest")) == 2 * len(timed)
    assert "busy" not in Path("results/report.md").read_text()


def test_a_whole_model_gets_no_speed_up_until_the_machine_is_quiet(here, machine):
    onnx = pytest.importorskip("onnx")
    from onnx import parser

    graph = "(float[2, 5] x) => (float[2, 5] y) { y = Tanh(x) }"
    onnx.save(parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> net {graph}'), "net.onnx")

    def infer():
        (result,) = json.loads(here.cksweep("infer", "net.onnx", "--json").out)["results"]
        return result, result["libraries"][0]

    machine.load = 1
    result, library = infer()
    assert is_busy(result) and is_busy(library) and library["speedup"] is None
    shown = here.cksweep("infer", "net.onnx").out
    assert "(busy)" in shown and "x faster" not in shown and "x slower" not in shown
    assert infer()[0]["reused"]
    machine.load = 0
    result, library = infer()
    assert not (result["reused"] or is_busy(result)) and library["speedup"]


def test_snakemake_finishes_beside_real_load_and_measures_again_without_it(here, demo):
    here.experiment("budget: {trials: 1}\nproblems: [{program: demo, width: [100, 200]}]\nportability: true")
    with spinning():
        here.snakemake("all", CKSWEEP_BUSY_CORES="")
    assert [*map(is_busy, here.table())] == [True, True]
    here.snakemake("all")
    assert "busy" not in Path("results/report.md").read_text()


def test_jobs_that_measure_busy_results_again_do_not_share_the_host(here, monkeypatch):
    gpus = [made_up.device("one"), made_up.device("other")]
    monkeypatch.setattr("cksweep.experiments.planner.usable_devices", lambda *_: gpus)
    config = {"problems": [{"program": "softmax"}], "roofline": False, "portability": False}

    def run_together():
        capacity = {}
        sweep = Sweep(stand_in_workflow(config, capacity.__setitem__))
        jobs = [SimpleNamespace(device=gpu.id) for gpu in gpus]
        made_up.store(Path("results"), *(made_up.record(t, 1).marked(busy=True) for t in sweep.plan.tasks))
        return all(sum(map(claim, jobs)) <= capacity[name] for name, claim in sweep.resources.items())

    assert run_together()
    assert not run_together()
