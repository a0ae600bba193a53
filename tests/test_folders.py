"""Which of a folder's records are current."""

import shutil
from pathlib import Path

import made_up
import pytest
from helpers import edit
from made_up import record, task

from cksweep.errors import BadInput
from cksweep.store.folders import read_folder

GPU = made_up.device("gpu")


def times(path):
    return [r.best.median_s if r.best else r.status for r in read_folder(Path(path)).records]


def test_the_latest_run_counts_whatever_its_budget_seed_or_driver():
    updated = GPU.model_copy(update={"driver": "2"})
    made_up.store(
        Path("results"),
        record(task(GPU, width=8, trials=9), 1.0, day=1),
        record(task(GPU, width=8, seed=1), 2.0, day=2),
        record(task(updated, width=8), 3.0, day=3),
        record(task(GPU, width=9), 4.0, day=1),
    )
    assert sorted(times("results")) == sorted(times(".")) == [3.0, 4.0]


def test_a_sweep_makes_old_records_current_again_and_a_copy_knows_it():
    old, new = record(task(GPU, width=8), 1.0, day=1), record(task(GPU, width=8, seed=1), None)
    probe = record(task(GPU, "roofline", width=1, steps=0), 5.0)
    results = made_up.sweep(Path("results"), [new, record(task(GPU, width=9), 2.0)])
    made_up.sweep(results, [old], refused=[task(GPU, "sgemm", m=10**6, n=10**6)], probes=[])
    named = probe.task.problem.model_copy(update={"name": "launch latency"})
    made_up.store(
        results, probe.model_copy(update={"task": probe.task.model_copy(update={"problem": named})})
    )
    shutil.move(shutil.copytree(results, "copy", copy_function=shutil.copyfile), "far away")
    shutil.rmtree(results)
    assert times("far away") == [1.0, "too_large", 2.0]
    folder = read_folder(Path("far away"))
    assert folder.file(folder.records[0]).is_file() and folder.file(folder.records[1]) is None
    assert [each.best.median_s for each in folder.probes] == [5.0]


def test_damage_is_named_and_what_is_no_results_folder_is_refused(capsys):
    kept, damaged = (record(task(GPU, width=width), 1.0) for width in (8, 9))
    results = made_up.store(Path("results"), kept, damaged)
    damaged.task.record_path(results).write_text("{")
    assert times(results) == [1.0] and "is damaged" in capsys.readouterr().err
    edit(kept.task.record_path(results), '"format": 1', '"format": 2')
    Path("empty").mkdir()
    Path("file").touch()
    for path, cause in {
        "results": "format 2",
        "empty": "no results",
        "file": "not a",
        "x": "no such",
    }.items():
        with pytest.raises(BadInput, match=cause):
            read_folder(Path(path))
