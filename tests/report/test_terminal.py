"""What a sweep, `cksweep run` and `cksweep report` print into a pipe, and the answer that they end with."""

import itertools
import re
import shutil
from pathlib import Path

import made_up
import pytest
from helpers import edit, task_for
from made_up import record, task

from cksweep.experiments.plan import Restriction
from cksweep.files import DATA_ROOT
from cksweep.report import publish
from cksweep.report.answer import answer
from cksweep.report.cells import device_names
from cksweep.report.grid import Grid
from cksweep.report.html.commands import ReproducingCommands
from cksweep.report.model_tables import choices
from cksweep.report.output import progress
from cksweep.report.output.forecast import tuning_s
from cksweep.report.output.terminal import show
from cksweep.report.studies.tables import libraries, variants
from cksweep.report.tables import Table
from cksweep.store.schema import LibraryRun, Trial
from cksweep.support.stats import Summary


def widest(text):
    return max(map(len, text.splitlines()))


@pytest.mark.slow
def test_a_first_sweep_says_what_will_run_and_for_how_long_and_ends_with_the_answer(here, demo):
    here.experiment("problems: [{program: demo, width: [100, 200]}]\nbudget: {trials: 1}\nroofline: true\n")
    here.copy_program("common")
    edit(here.copy_program("roofline") / "program.py", "p.width", "max(1, p.width >> 10)")  # quick probes
    forecast = (
        r"On .+: tune 2 problems, with up to 1 trial or 60 s each; measure the limits\. Expect about \d+ s"
    )
    assert re.search(forecast, " ".join(here.snakemake("all", "-n").err.split()))
    done = here.snakemake("all")
    profile, *ours = done.err.splitlines()
    assert profile.startswith("Using workflow specific profile")  # printed before any Snakefile is read
    assert re.match(forecast, " ".join(" ".join(ours).split()))
    assert re.findall(r"(\d+/\d+): (\w+)", done.err) == [("1/2", "demo"), ("2/2", "demo")]
    assert widest(done.out + done.err) <= 100
    *_, claim, _, _, last = done.out.splitlines()
    assert claim.endswith("completed 2 of 2 problems.")
    assert last.startswith("Open results/report.html")


@pytest.mark.slow
def test_a_piped_run_shows_progress_and_says_an_error_once(here, demo, monkeypatch):
    monkeypatch.setattr(progress, "INTERVAL_S", 0.02)
    monkeypatch.setattr(progress, "SILENCE_S", 0)
    edit(demo / "kernel.cl", "2.0f", "3.0f")
    done = here.cksweep("run", "demo", "--trials", 3, status=1)
    assert re.search(r"^\.\.\. demo width=1000: \d tried; about \d+ s left$", done.err, re.MULTILINE)
    assert done.out.count("elements of y are wrong") == 1
    assert len(re.findall(r"WG=\d+ +wrong", done.out)) == 3
    assert widest(done.out + done.err) <= 100
    assert done.out.endswith("run `cksweep report` and open results/report.html.\n")


@pytest.mark.slow
def test_the_other_commands_fit_100_columns_too(here):
    long_name = "a_program_with_a_long_name_that_fills_a_line"
    here.cksweep("new", long_name)
    here.run(long_name, "--trials", 1)
    (stored,) = Path("results/store").glob("*/*/*/[0-9a-f]*.json")
    for command in (["describe", "conv"], ["doctor", "scal"], ["export"], ["replay", stored]):
        assert widest(here.cksweep(*command).out) <= 100, command


def test_many_devices_fit_100_columns_and_none_is_lost(here):
    devices = [made_up.device(f"graphics-processor-{at}") for at in range(9)]
    records = [record(task(d, width=9), 1 + at) for at, d in enumerate(devices)]
    failures = [record(task(device, width=8), None) for device in devices]
    made_up.sweep(Path("results"), records + failures)
    out = here.cksweep("report", "--no-recorded").out
    assert widest(out) <= 100
    comparison = out.partition("Ranking")[0]
    assert [comparison.count(f"{at}.00 s") for at in range(1, 10)] == [1] * 9
    assert out.count("no trial passed") == 1
    assert "alike" not in out  # an empty column is left out, and so is its explanation
    assert "Graphics-Processor-0 is your fastest device, 2.00x faster than Graphics-Processor-1." in out


@pytest.mark.parametrize(
    "times, claim",
    [
        ({"a": {1: 1}, "b": {1: 1.01}}, "A and B are too close to call"),
        ({"a": {1: 1}, "b": {2: 1}}, "The devices have no problem in common"),
        ({"a": {1: 1}, "b": {2: 2}, "c": {2: 1}}, "C is your fastest device, 2.00x faster than B"),
        ({"a": {1: 1, 2: 2}, "b": {2: 1, 3: 2}, "c": {3: 1, 1: 2}}, "No device beats every other"),
        ({"a": {1: 0.5}}, "softmax 1x256x1 takes 500 ms on A"),
    ],
)
def test_the_headline_claims_no_more_than_the_results_show(times, claim):
    records = [
        record(task(made_up.device(name), width=width), s)
        for name, own in times.items()
        for width, s in own.items()
    ]
    assert answer(Grid(records))[0].claim.startswith(claim)


def test_the_tables_of_a_large_report_come_the_same_from_a_second_process(here, monkeypatch):
    made_up.sweep(Path("results"), [record(task(made_up.device("a")), 1.0)])
    here.cksweep("report", "--no-recorded")
    tables = {path: path.read_bytes() for path in Path("results/tables").iterdir()}
    shutil.rmtree("results/tables")
    monkeypatch.setattr(publish, "MANY", 0)
    here.cksweep("report", "--no-recorded")
    assert {path: path.read_bytes() for path in tables} == tables
    Path("results/tables/trials.csv").unlink()
    Path("results/tables/trials.csv").mkdir()
    assert "could not be written" in here.cksweep("report", "--no-recorded", status=1).err


def test_each_part_of_a_wide_table_says_whose_rows_they_are(capsys):
    names = [*itertools.product(["small", "large"], ["cpu", "gpu"], ["numpy", "torch"])]
    figures = [f"figure_{at}_with_a_long_heading" for at in range(4)]
    rows = [[*name, "1.0", "1", "2", "3", "4"] for name in names]
    show(
        Table("Libraries", ["problem", "device", "library", "version", *figures], rows, numeric={4, 5, 6, 7})
    )
    printed = capsys.readouterr().out
    assert widest(printed) <= 100
    starts = [tuple(line.split()[:3]) for line in printed.splitlines()]
    assert [start for start in starts if start in names] == names * 2
    assert printed.count("version") == 1


def test_no_two_devices_have_one_name():
    twins = [made_up.device("card", id=id_) for id_ in ("card-111111", "card-222222", "other-222222")]
    cpu = made_up.device(
        "cpu", name="Intel(R) Core(TM) i7 CPU @ 1.90GHz", type="cpu", platform="Intel(R) OpenCL"
    )
    assert list(device_names([*twins, cpu], {cpu.id: "recorded"}).values()) == [
        "Card (111111)",
        "Card (card-222222)",
        "Card (other-222222)",
        "Intel Core i7 (Intel OpenCL, recorded)",
    ]


def test_the_command_of_a_failed_search_keeps_its_restriction():
    failed = record(
        task(made_up.device("a")).model_copy(
            update={"restriction": Restriction(fixed={"WG": 16}, plain=True)}
        ),
        None,
    )
    assert "--set WG=16 --plain --trials 4" in ReproducingCommands(Grid([failed]), Path("results")).run(
        failed
    )


def test_the_commands_of_a_checkout_run_in_its_environment(monkeypatch):
    result = record(task(made_up.device("a")), 1)
    monkeypatch.chdir(DATA_ROOT)
    commands = ReproducingCommands(Grid([result]), Path("results"))
    assert commands.replay(result)[0] == "env/run cksweep replay"
    assert " env/run cksweep run softmax " in " ".join(commands.run(result))


def test_a_speed_up_agrees_with_the_times_beside_it_and_carries_its_warnings():
    paired = Summary(0.92, 0.88, 0.97)
    library = LibraryRun(
        name="numpy", status="ok", time=Summary(208e-6, 207e-6, 209e-6), winner_s=247e-6, speedup=paired
    )
    grid = Grid(
        [
            record(task(made_up.device("a")), 2e-4, doubts=["drifting"]).model_copy(
                update={"libraries": [library]}
            )
        ]
    )
    assert libraries(grid).rows[0][3:6] == ["208 µs", "247 µs", "1.19x slower (1.03 to 1.19), drifting"]
    claim, basis, _ = answer(grid)[1]
    assert claim == "On A, the tuned kernels are 1.19x slower than numpy"
    assert basis.endswith("(95% interval 1.03 to 1.19). Some results are marked drifting.")


def test_no_variant_is_shown_ahead_of_the_winner_by_a_time_from_the_search():
    result = record(task(made_up.device("a"), trials=1), 1.0)
    others = [
        Trial(variant=name, config={}, status="ok", median_s=s) for name, s in [("lucky", 0.9), ("slow", 1.5)]
    ]
    slow_final = result.best.model_copy(update={"median_s": 2.0})
    update = {"trials": [*result.trials, *others], "best": slow_final, "best_plain": slow_final}
    assert [row[1:] for row in variants(Grid([result.model_copy(update=update)])).rows] == [
        ["plain", "winner, 2.00 s"],
        ["lucky", "as fast, but lost the final"],
        ["slow", "1.50x slower"],
    ]


def test_the_table_of_models_names_the_library_that_was_timed():
    model = made_up.model(made_up.device("a"), 1e-3)
    other = model.libraries[0].model_copy(update={"name": "ai-edge-litert"})
    table = choices(Grid([model.model_copy(update={"libraries": [other]})]))
    assert table.header[-2:] == ["ai-edge-litert", "against it"]
    assert "ai-edge-litert" in table.note and "onnxruntime" not in table.note


def test_many_findings_end_the_terminal_in_a_few_lines(here):
    models = [made_up.model(made_up.device("a"), 1e-3, label=f"{name}.onnx") for name in "abcde"]
    made_up.sweep(Path("results"), [*models, record(task(made_up.device("a")), None)])
    ending = here.cksweep("report", "--no-recorded").out.split("\n\n")[-2]
    assert ending.startswith("a.onnx takes") and len(ending.splitlines()) <= 7


@pytest.mark.parametrize(
    "typed",
    [
        "--repetitions 0",
        "--library x",
        "--factor x=1",
        "--factor seed=x",
        "--strategy x",
        "--objective x",
        "--variant x",
        "--set X=1",
        "--trials 0",
        "--batch 0",
        "--input-shape q",
    ],
)
def test_an_error_names_the_option_that_was_typed(here, typed):
    option, value = typed.split()
    assert re.match(
        rf"cksweep: error: {option}[: ]", here.cksweep("run", "scal", option, value, status=2).err
    )


def test_the_forecast_counts_the_runs_of_a_long_kernel(pocl):
    two_cores = pocl.model_copy(update={"compute_units": 2})
    small, large = (task_for("sgemm", two_cores, m=size, n=size, k=size)[1] for size in (64, 3000))
    assert tuning_s(small, is_probe=False) < 20
    assert 60 < tuning_s(large, is_probe=False) < 120
