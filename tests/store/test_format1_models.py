"""What released versions wrote of models, exports and artifacts opens whole. Never edit the files.

format1-models is 76142df's, less the kernel's version, the reports and caches of its results, and the
artifact's wheel. format1-export is 06aec2f's.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from exports import compiled, in_c, in_python, renamed
from helpers import DATA, edit
from test_format1 import assert_within

from cksweep.store.folders import read_folder
from cksweep.support.layout import RECORDS

FROZEN = DATA / "format1-models"
STUDY_TABLES = ("trials", "variants", "libraries")


@pytest.fixture
def results():
    return Path(shutil.copytree(FROZEN / "results", "results"))


def test_every_field_of_a_models_record_and_of_its_layers_is_read(results):
    folder = read_folder(results)
    opened = {folder.file(record): record for record in folder.results}
    files = list(results.glob(RECORDS))
    assert (len(files), len(folder.records), len(folder.models)) == (5, 3, 2)
    for file in files:
        stored, record = json.loads(file.read_text()), opened[file]
        if record in folder.models:
            stored = converted(stored, record)
        else:
            assert not (stored.pop("model") or stored.pop("rests_on") or stored["task"].pop("layers"))
            assert not stored["task"]["problem"].pop("source")
        assert_within(stored, record.model_dump(mode="json"))


def converted(stored, record):
    """Takes out the trial and the winner's parts that a model was given, once nothing of them is lost."""
    (trial,) = stored.pop("trials")
    assert (trial["status"], trial["variant"], trial["config"]) == (
        record.verdict,
        *dict(record.setup).values(),
    )
    assert record.message.endswith(trial["message"])
    assert (stored.pop("format"), record.format, stored.pop("ended_by"), record.is_finished) == (
        1,
        2,
        "space",
        True,
    )
    assert stored.pop("best_plain") == stored["best"] and record.best_plain == record.best
    if best := stored["best"]:
        assert {key: best.pop(key) for key in ("variant", "config")} == dict(record.setup)
        stored["best"] = {key: value for key, value in best.items() if value}
    return {key: value for key, value in stored.items() if value}


def test_a_models_record_is_the_same_once_it_is_merged_or_recorded_and_unpacked(here, results):
    def models(path):
        found = read_folder(Path(path)).models
        return sorted((each.name, each.status, each.verdict, each.best, each.model) for each in found)

    here.cksweep("report", results, "--results", "mine", "--no-recorded")
    assert models(next(Path("mine/merged").iterdir())) == models(results)
    here.cksweep("record", results, "run")
    here.cksweep("unpack", "run", "unpacked")
    assert models("run") == models("unpacked") == [each for each in models(results) if each[1] == "ok"]
    for file in (Path("run/run.json"), *Path("unpacked").glob("store/*/model/*/*.json")):
        assert json.loads(file.read_text())["format"] == 2  # so that an earlier release says to upgrade
        assert "/tmp/w" not in file.read_text()


def test_a_models_record_of_a_newer_format_is_refused(here, results):
    file = next(results.glob("store/*/model/*/*.json"))
    edit(file, '"format": 1', '"format": 3')
    assert "has format 3" in here.refusal("report")
    assert "has format 3" in here.refusal("replay", file)


def test_the_report_and_the_tables_hold_the_model_that_passed_and_the_one_that_failed(here, results):
    stored = {name: here.table(name) for name in ("all", *STUDY_TABLES)}
    for row in stored["all"]:  # a model has no search
        if row["program"] == "model":
            row.update(trials="0", ended_by="")
    for row in stored["libraries"]:  # a speed-up is the ratio of the two times beside it
        if row["speedup"]:
            row["speedup"] = str(float(row["median_s"]) / float(row["winner_s"]))
    for name in ("trials", "variants"):
        stored[name] = [
            {key: cell for key, cell in row.items() if cell}
            for row in stored[name]
            if row["program"] != "model"
        ]
    shutil.rmtree(results / "tables")
    here.cksweep("report", "--no-recorded")
    opened = {name: here.table(name) for name in stored}
    assert_within(stored, opened)
    models = {row["problem"]: row["status"] for row in here.table() if row["program"] == "model"}
    assert models == {"net.onnx": "ok", "overflows.onnx": "failed"}
    for page in ("report.md", "report.html"):
        text = (results / page).read_text()
        assert "net.onnx" in text
        assert "overflows.onnx" in text


def test_compare_pairs_a_models_record(here, results):
    shutil.copytree(results, "later")
    compared = json.loads(here.cksweep("compare", results, "later", "--json").out)
    (model,) = (row for row in compared["results"] if row["problem"] == "net.onnx")
    assert model["ratio"] == pytest.approx(1)
    assert compared["regressions"] == 0


@pytest.mark.slow
def test_a_whole_models_export_runs_from_python_and_from_c(pocl, loader):
    folder = renamed(FROZEN / "export", "export", pocl)
    x = np.random.default_rng(0).standard_normal((2, 8), np.float32)
    (right,) = onnxruntime.InferenceSession(FROZEN / "net.onnx").run(None, {"x": x})
    np.testing.assert_allclose(in_python(x, folder)[0], right, atol=1e-6)
    np.testing.assert_allclose(in_c(compiled(folder, loader), folder, x), right.ravel(), atol=1e-6)


@pytest.mark.slow
def test_the_first_releases_export_runs(pocl):
    renamed(DATA / "format1-export", "export", pocl)
    script = """
import numpy as np, pyopencl.array
from cksweep.runtime import Kernels, open_queue
queue, x = open_queue(), np.arange(1000, dtype=np.float32)
y = Kernels(queue, "export").layer("demo_width_1000")(x=pyopencl.array.to_device(queue, x))
np.testing.assert_array_equal(y.get(), 2 * x)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_an_artifact_is_repeated(here):
    (row,) = json.loads(here.cksweep("repeat", FROZEN / "study.tar.gz", "--json", "--trust").out)["results"]
    assert (row["problem"], row["answer"]) == ("demo width=1000", "identical")
