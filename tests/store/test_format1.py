"""Results of format 1 open whole. The files are a real sweep's, less its paths; they must never be edited."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import DATA

from cksweep.store.folders import read_folder
from cksweep.store.journal import Journal
from cksweep.store.recorded import SHIPPED
from cksweep.store.records import read_record
from cksweep.support.layout import RECORDS

DEMO = "store/pocl-*/demo/*/[0-9a-f]*.json"


@pytest.fixture
def results():
    return Path(shutil.copytree(DATA / "format1", "results"))


def assert_within(stored, opened):
    """A later release may add fields."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_within(value, opened[key])
    elif isinstance(stored, list):
        for pair in zip(stored, opened, strict=True):
            assert_within(*pair)
    else:
        assert stored == opened


def test_every_field_of_every_record_is_read(results):
    folder = read_folder(results)
    opened = {folder.file(record): record.model_dump(mode="json") for record in folder.records}
    files = list(results.glob(RECORDS))
    assert len(files) == 4 and [r.status for r in folder.records].count("too_large") == 2
    for file in files:
        stored = json.loads(file.read_text())
        assert_within(stored, opened[file])
        journal = Journal(file.with_name("journal.jsonl"))
        assert_within(stored["trials"], [trial.model_dump(mode="json") for trial in journal.trials.values()])
    assert [len(network.layers) for network in folder.networks] == [2] and len(folder.visits) == 4


def test_the_tables_come_out_as_they_did(here, results):
    stored = {name: here.table(name) for name in ("all", "transfer")}
    shutil.rmtree(results / "tables")
    here.cksweep("report")
    assert_within(stored, {name: here.table(name) for name in stored})


def test_a_winner_and_a_failure_replay_without_their_program(here, results):
    (record,) = results.glob(DEMO)
    for trial, status in (((), "ok"), (("--trial", "wrong"), "wrong")):
        replayed = json.loads(here.cksweep("replay", record, "--device", "cpu", "--json", *trial).out)
        assert [(each["status"], each["reproduced"]) for each in replayed["results"]] == [(status, True)]


def test_a_recorded_run_unpacks_to_the_same_winners(here, results):
    here.cksweep("unpack", "pocl", "again")
    winners = [r.best for r in read_folder(results).records if r.task.device.is_pocl]
    assert [r.best for r in read_folder(Path("again")).records] == winners


def test_the_shipped_runs_open():
    runs = [read_folder(path) for path in SHIPPED.iterdir()]
    assert runs and all(run.hardware and all(record.best for record in run.records) for run in runs)


@pytest.mark.slow
def test_a_shipped_winner_for_nvidia_alone_says_why_a_cpu_cannot_replay_it(here):
    here.cksweep("unpack", SHIPPED / "nvidia-h200", "h200")
    run = read_folder(Path("h200"))
    record = min((r for r in run.records if r.best.arithmetic), key=lambda r: r.task.problem.flops)
    told = here.cksweep("replay", run.file(record), "--device", "cpu", status=1).out
    assert re.search(rf"{record.best.variant} is for devices with nv_sm_\w+, which this one lacks", told)


def test_records_of_several_budgets_and_restrictions_are_found_under_their_names():
    runs = DATA / "format1-runs"
    files = list(runs.glob(RECORDS))
    assert len(files) == 3
    for file in files:
        record = read_record(file)
        assert record.task.record_path(runs) == file
        assert_within(json.loads(file.read_text()), record.model_dump(mode="json"))


def test_a_restricted_run_of_format_1_shows_beside_the_search(here):
    shutil.copytree(DATA / "format1-runs", "results")
    here.cksweep("report", "--no-recorded")
    rows = [(row["restriction"], row["config"]) for row in here.table()]
    assert rows == [("", "WG=8"), ("plain", "WG=8"), ("set WG=1", "WG=1")]


def test_a_winner_of_the_first_method_is_exported_only_once_it_is_tuned_again(here, results):
    refusal = here.refusal("export", "--device", "pocl")
    assert re.search(
        r"earlier release checked it less strictly; tune it again with `cksweep run \w+`", refusal
    )
    assert not Path("export").exists()
    assert "checked less strictly" in here.cksweep("export", "--format", "t4", "t4").err
