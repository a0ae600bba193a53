"""`cksweep report`: many folders and recorded runs in one report, and the tables of report.md."""

import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import made_up
import pytest
from made_up import record, task

from cksweep.catalog.loading import Catalog
from cksweep.experiments.plan import Plan
from cksweep.problems.network import Layer, Network
from cksweep.problems.problem import make_problem, parse_inputs
from cksweep.problems.variables import read_variables
from cksweep.report.grid import Grid
from cksweep.report.html.commands import ReproducingCommands
from cksweep.report.importance import effects
from cksweep.report.publish import write_reports
from cksweep.store import recorded
from cksweep.store.schema import Trial
from cksweep.support.layout import PLAN

CPU, GPU, PHONE = map(made_up.device, ("cpu", "gpu", "phone"))


@pytest.fixture(autouse=True)
def shipped(tmp_path, monkeypatch):
    monkeypatch.setattr(recorded, "SHIPPED", tmp_path / "shipped")
    return recorded.SHIPPED


def swept(path, device, times, **about):
    """`times` are by the softmax's width."""
    return made_up.sweep(Path(path), [record(task(device, width=w), t) for w, t in times.items()], **about)


def section(title, results="results"):
    """A table of report.md, without its rule, and the note above it."""
    text = Path(results, "report.md").read_text().partition(f"## {title}\n")[2].partition("\n## ")[0]
    rows = [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("|")]
    return rows[:1] + rows[2:], text.partition("|")[0]


def test_folders_are_merged_for_good_and_each_pair_is_compared_on_what_it_shares(here):
    swept("results", CPU, {8: 4.0, 9: 16.0, 10: 1.0})
    swept("lab/results", GPU, {8: 1.0, 9: 1.0, 10: None, 11: 9.0})
    made_up.sweep(Path("pocket"), [], refused=[task(PHONE, "sgemm", m=10**6, n=10**6), task(PHONE, width=8)])
    assert "Ranking" in here.cksweep("report", "lab", "pocket", "results", "lab/results").out
    rows = here.table()
    shutil.rmtree("lab"), shutil.rmtree("pocket")
    here.cksweep("report")
    assert here.table() == rows and [row["origin"] for row in rows] == [""] * 3 + ["lab"] * 4 + ["pocket"] * 2
    assert [row["status"] for row in here.table(PHONE.id)] == ["too_large", "failed"]
    assert all(Path("results", row["record"]).is_file() for row in rows[:7])
    ranking, note = section("Ranking")
    assert ranking[1:] == [
        ["Gpu (from lab)", "3 of 4", "3", "", "11.0 s", "baseline", ""],
        ["Cpu", "3 of 3", "2", "", "20.0 s", "8.00x slower", "7.61 to 8.41"],
        ["Phone (from pocket)", "0 of 2", "0", "", "", "", ""],
    ]
    assert "Each device against Gpu (from lab)" in note

    here.cksweep("report", "results", "--results", "onward")
    assert len(here.table(results="onward")) == len(rows)


def test_one_model_in_two_machines_gets_two_columns_and_a_copy_gets_none(here):
    swept("results", GPU, {8: 1.0})
    shutil.copytree("results", "copy")
    swept("a/run", GPU, {8: 2.0})
    swept("b/run", GPU, {8: 3.0})
    swept("more", GPU, {9: 4.0})
    here.cksweep("report", "copy", "a/run", "b/run", "more")
    assert [(row["device"].removeprefix(GPU.id), row["median_s"]) for row in here.table()] == [
        ("", "1.0"),
        ("", "4.0"),
        ("@run", "2.0"),
        ("@run-2", "3.0"),
    ]
    shutil.rmtree("results/merged/run-2")
    here.cksweep("report")
    assert {path.stem for path in Path("results/tables").glob("gpu*")} == {GPU.id, f"{GPU.id}@run"}


def test_a_folder_merged_again_updates_its_results_and_loses_none(here):
    here.cksweep("report", swept("incoming", GPU, {8: 1.0, 9: 1.0}))
    shutil.rmtree("incoming")
    here.cksweep("report", swept("incoming", GPU, {9: 2.0}))
    for _ in range(2):
        assert {row["input_width"]: row["median_s"] for row in here.table()} == {"8": "1.0", "9": "2.0"}
        here.cksweep("report")


def test_rows_that_are_not_alike_say_how(here):
    swept("results", CPU, dict.fromkeys(range(1, 8), 1.0))
    theirs = [
        record(task(GPU, width=1), 1.0),
        record(task(GPU, width=2), 1.0, source="edited"),
        record(task(GPU, width=3, seed=5), 1.0),
        record(task(GPU, width=4, caches="cold"), 1.0),
        record(task(GPU, width=5), 1.0).model_copy(update={"method": 0}),
        record(task(GPU, width=6, trials=5), 1.0),
        record(task(GPU, width=7, seed=5), 1.0, source="edited"),
    ]
    here.cksweep("report", made_up.sweep(Path("theirs"), theirs))
    flags = ["", "kernels", "seed", "method", "method", "budget", "kernels, seed"]
    assert [row[-1] for row in section("Comparison")[0]] == ["differs in", *flags]
    assert [row["differs"] for row in here.table(GPU.id)] == [flag.replace(",", "") for flag in flags]
    assert section("Ranking")[0][2][2:4] == ["7", "6"]  # shared, and not alike


def test_one_sweeps_two_seeds_are_two_rows():
    grid = Grid([record(task(device, seed=seed), 1.0) for seed in (1, 2) for device in (CPU, GPU)])
    assert [[r.task.problem.seed for r in row] for row in grid.rows] == [[1, 1], [2, 2]]


def test_recorded_runs_join_on_shared_problems_marked_and_outside_the_tables(here, shipped):
    here.cksweep("record", swept("a", GPU, {8: 1.0, 9: 1.0, 10: None}), shipped / "full", "--hardware", "SXM")
    here.cksweep("record", swept("b", CPU, {8: 0.1}), "mine/recorded/part")
    here.cksweep("record", swept("c", PHONE, {11: 1.0}), shipped / "apart")
    here.cksweep("record", swept("mine", CPU, {8: 4.0, 9: 4.0}), shipped / "itself")
    grid = Grid.of(Plan.model_validate_json(Path("mine", PLAN).read_text()))
    write_reports(grid, Path("mine"))
    assert grid.devices == [CPU] and [row["device"] for row in here.table(results="mine")] == [CPU.id] * 2
    assert {path.name for path in Path("mine/tables").iterdir()} == {
        f"{name}.csv" for name in ("all", CPU.id, "trials", "variants", "libraries")
    }
    assert [row[:6] for row in section("Ranking", "mine")[0][1:]] == [
        ["Cpu", "2 of 2", "2", "", "8.00 s", "baseline"],
        ["Cpu (recorded)", "1 of 1", "1", "", "100 ms", "40.0x faster"],
        ["Gpu (recorded)", "2 of 2", "2", "", "2.00 s", "4.00x faster"],
    ]
    assert ["Gpu (recorded)", "recorded run full", "2020-01-01", "SXM"] in section("Sources", "mine")[0]
    assert "x10" not in Path("mine/report.md").read_text()

    (shipped / "full" / "run.json").write_text("[]")
    assert "is damaged" in here.cksweep("report", "--results", "mine").err
    assert "recorded" not in here.cksweep("report", "--results", "mine", "--no-recorded").out
    here.cksweep("report", shipped / "apart", shipped / "itself")
    assert len(section("Comparison")[0]) == 4 and here.table() == []
    assert "100 ms on Cpu (recorded)" in here.cksweep("report", "mine/recorded").out


def test_the_shipped_runs_are_readable(here, monkeypatch):
    monkeypatch.undo()
    runs = recorded.recorded_runs(Path("none"))
    assert len(runs) == len(list(recorded.SHIPPED.glob("*/"))) and all(run.records for run in runs)


def test_bad_folders_are_refused_before_anything_is_merged(here):
    assert "holds no results" in here.refusal("report")
    swept("good", CPU, {8: 1.0})
    assert "no such folder" in here.refusal("report", "good", "missing")
    outside = task(GPU.model_copy(update={"id": "../../up"}))
    assert "no name of a device" in here.refusal(
        "report", "good", made_up.sweep(Path("bad"), [], refused=[outside])
    )
    assert not Path("results").exists()


def test_a_networks_total_counts_repeats_and_names_what_it_leaves_out(here):
    records = [
        record(task(d, width=w), t)
        for d, w, t in [(CPU, 8, 1.0), (CPU, 9, 2.0), (GPU, 8, 0.5), (GPU, 9, None)]
    ]
    first, second = (each.task.problem.key for each in records[:2])
    layers = [
        Layer(name="a", kind="softmax", problem=first, repeats=3, flops=10),
        Layer(name="<pool>", kind="Pooling", left_out="only carries shapes"),
        Layer(name="b", kind="softmax", problem=second, flops=10),
        Layer(name="c", kind="softmax", problem=first, flops=10),
        Layer(name="d", kind="conv", flops=50, left_out="3D convolution"),
        Layer(name="e", kind="sgemm", problem="dropped"),
    ]
    made_up.sweep(Path("results"), records, networks=[Network(name="net", layers=layers)])
    out = here.cksweep("report").out
    rows, note = section("Network net")
    assert [[row[0], *row[2:]] for row in rows[1:]] == [
        ["a", "3", "3.00 s", "1.50 s"],
        ["b", "1", "2.00 s", "failed"],
        ["c", "1", "1.00 s", "500 ms"],
        ["total", "5", "6.00 s", "at least 2.00 s"],
        ["interval", "", "5.88 s to 6.18 s", "1.96 s to 2.06 s"],
        ["covers", "", "50% of the FLOPs", "40% of the FLOPs"],
    ]
    for said in (
        "(d): 3D convolution",
        "(e): not in these results",
        "50.0%",
        "On Gpu it also lacks b.",
    ):
        assert said in note and said in " ".join(out.split())
    assert "1 Pooling (&lt;pool&gt;)" in note


def test_the_parameter_that_matters_is_found_though_each_problem_prefers_another_value():
    def tried(best):
        trials = [
            Trial(
                variant="v", config={"A": a, "B": b}, status="ok", median_s=(1 + (a != best)) * (1 + b / 100)
            )
            for a in (0, 1)
            for b in (0, 1, 2)
        ]
        return record(task(CPU), 1.0).model_copy(update={"trials": trials})

    first, second = effects([tried(0), tried(1)])
    assert (first.parameter, first.trials, second.parameter, second.share) == ("A", 12, "B", 0)
    assert first.share > 0.99 and effects([record(task(CPU), 1.0)]) == []


@pytest.mark.parametrize(
    "program, inputs",
    [
        ("softmax", {"width": 7, "beta": -0.125}),
        ("sgemm", {"m": 3, "n": 5, "k": 5, "batch": 2, "trans_b": True, "alpha": 1e-7}),
        ("conv", {"channels": 4, "kernel": 5, "stride_w": 2, "pad": 1, "groups": 2, "bias": False}),
        ("roofline", {"width": 1, "steps": 0}),
    ],
)
def test_a_results_command_states_its_very_problem(program, inputs):
    catalog, result = Catalog(), record(task(CPU, program, seed=3, **inputs), 1.0)
    words = shlex.split(" ".join(ReproducingCommands(Grid([result]), Path("results")).run(result)))
    variables = read_variables(dict(word.split("=") for word in words[: words.index("cksweep")]), catalog)
    loaded = catalog.program(program)
    values = parse_inputs(loaded.description, variables.given(loaded.description))
    assert make_problem(loaded, values, variables.dtype, variables.seed) == result.task.problem


@pytest.mark.slow
def test_snakemakes_own_report_holds_ours(here):
    here.experiment("problems: [{program: sgemm, m: 1000000, n: 1000000}]")
    here.snakemake()
    here.snakemake("--report", "all.zip")
    with zipfile.ZipFile("all.zip") as archive:
        ours = [archive.read(name) for name in archive.namelist() if "/data/raw/" in name]
        pages = [archive.read(name) for name in archive.namelist()]
    assert Path("results/report.html").read_bytes() in ours
    assert not any(sys.prefix.encode() in page for page in pages)
