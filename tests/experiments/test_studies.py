"""Factors, repetitions, fixed configurations, objectives and the user's own strategies."""

import json
import re
from pathlib import Path

import made_up
import pytest
from helpers import edit

from cksweep.reproduce.comparison import Timing, judge
from cksweep.store.folders import read_folder
from cksweep.store.repetitions import gathered

DEMO = "problems: [{program: demo}]\nbudget: {trials: 2}\n"


def column(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


@pytest.fixture
def two(demo):
    """Its second variant is wrong with -DBREAK."""
    edit(demo / "kernel.cl", "2.0f * x[i];", "2.0f * x[i]\n#if defined BREAK && WG == 8\n+ 1\n#endif\n;")
    edit(
        demo / "program.yaml",
        "[1, 2, 4, 8, 16, 32, 64]",
        "[1, 2]\n  wide: {source: kernel.cl, parameters: {WG: [8]}}",
    )
    return demo


@pytest.mark.slow
def test_factors_are_crossed_and_repetitions_share_a_row(here, two, pocl):
    here.experiment(DEMO + "factors: {Options: ['', -DBREAK], variant: [PLAIN, wide]}\nrepetitions: 2\n")
    done = here.sweep(status=1)
    assert done.err.startswith(
        "The study has 1 problem x 4 combinations x 2 repetitions x 1 device: 8 tunings"
    )
    assert column(here.table(), "device", "factor_options", "factor_variant", "repetitions", "status") == [
        (pocl.id, "", "plain", "2", "ok"),
        (pocl.id, "", "wide", "2", "ok"),
        (pocl.id, "'-DBREAK", "plain", "2", "ok"),
        (pocl.id, "'-DBREAK", "wide", "2", "failed"),
    ]
    trials = here.table("trials")
    assert column(trials[:4], "repetition", "step") == [("1", "1"), ("1", "2"), ("2", "1"), ("2", "2")]
    assert len(trials) == 12
    assert all(float(row["build_s"]) > 0 for row in trials)
    assert all((here.folder / "results" / row["record"]).is_file() for row in trials)
    assert len({row["record"] for row in trials}) == 8
    for row in here.table()[:3] + here.table("variants"):
        assert float(row["ci_low_s"]) <= float(row["median_s"]) <= float(row["ci_high_s"])
    assert "## Factors" in (here.folder / "results/report.md").read_text()

    journals, table = here.journals(), here.table()
    here.sweep(status=1)
    here.cksweep("report")
    assert (here.journals(), here.table()) == (journals, table)
    here.cksweep("report", "results", "--results", "merged")
    here.cksweep("record", "results", "recorded")
    for folder in ("merged/merged/a-workspace", "recorded"):
        assert [len(record.runs) for record in read_folder(here.folder / folder).records] == [2] * 4
    rows = json.loads(here.cksweep("compare", "results", "recorded", "--json").out)["results"]
    assert [row["factors"]["variant"] for row in rows] == ["plain", "wide"] * 2


def test_a_study_keeps_its_order_after_another_sweep_and_its_largest_effect_is_the_answer(here):
    fast, slow = made_up.device("fast"), made_up.device("slow")
    runs = [(fast, 7, 1), (fast, 3, 1), (slow, 7, 2), (slow, 3, 8)]
    widths = [9, 100, 8, 20]
    records = [
        made_up.record(made_up.task(on, width=width, factors={"seed": level}), time)
        for width in widths
        for on, level, time in runs
    ]
    made_up.sweep(Path("results"), records)
    made_up.sweep(Path("results"), [made_up.record(made_up.task(fast, width=5), 1)])
    assert "On Slow, seed=3 is 4.00x slower than seed=7." in here.cksweep("report").out
    shown = [record.task.problem.inputs["width"] for record in read_folder(Path("results")).records]
    assert list(dict.fromkeys(shown)) == [5, *widths]


@pytest.mark.slow
def test_a_study_with_fewer_repetitions_leaves_the_rest_out(here, demo):
    here.experiment(DEMO + "portability: true\nfactors: {wg: [2, 4]}\n")
    here.sweep("repetitions=3")
    here.sweep("repetitions=2")
    here.cksweep("report")
    assert column(here.table(), "factor_WG", "config", "repetitions") == [
        ("2", "WG=2", "2"),
        ("4", "WG=4", "2"),
    ]


@pytest.mark.slow
def test_no_search_that_is_compared_starts_from_a_stored_winner(here, demo):
    here.run("demo", "--set", "WG=64")

    def origins(*args, **environment):
        return {
            step["origin"]
            for result in here.run_all("demo", "--trials", 2, *args, **environment)
            for step in result["warm_start"]
        }

    assert origins("--factor", "strategy=random,model") == {"default"}
    assert origins("--factor", "seed=1,2") == {"default"}
    assert origins("--repetitions", 2) == {"default"}
    assert origins("--no-warm-start", CK_WIDTH=7) == {"default"}
    assert len(origins(CK_WIDTH=8)) > 1


def test_fixed_configurations_all_run_whatever_the_budget(here, two):
    edit(two / "program.yaml", "  wide: {", "  wide: {devices: [gpu], restrictions: WG < width, ")
    here.experiment(
        "problems: [{program: demo, width: [8, 9]}, {program: demo, configurations: [{wg: 1}]}, "
        "{program: ip}]\n"
        "budget: {trials: 1}\nconfigurations: [{variant: plain, WG: 2}, {variant: wide}]\n"
    )
    edit(two / "program.yaml", "  plain:", "  narrow:")
    edit(here.folder / "experiment.yaml", "plain", "narrow")
    here.sweep()
    assert column(here.table("trials"), "problem", "param_WG", "status") == [
        ("width=8", "2", "ok"),
        ("width=8", "8", "skipped"),
        ("width=9", "2", "ok"),
        ("width=9", "8", "ok"),
        ("width=1000", "1", "ok"),
    ]
    assert here.table()[-1]["status"] == "unsupported"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("factors: {optons: ['']}", "did you mean options"),
        ("factors: {width: [1, 2]}", "give it a list of values under `problems`"),
        ("factors: {variant: [plain, absent]}", "unknown demo variant 'absent'"),
        ("factors: {WG: [3]}", "WG takes 1, 2, 8"),
        ("factors: {WG: []}", "needs a list of levels"),
        ("factors: {WG: [1, 01]}", "a level is given twice"),
        ("factors: {options: [fast]}", "is no build option"),
        ("factors: {options: [-I.]}", "-I belongs"),
        ("factors: {caches: [hot]}", "unknown level 'hot'"),
        ("factors: {strategy: [clever]}", "unknown strategy 'clever'"),
        ("factors: {seed: [1, 2]}\nseed: 3", "seed is given twice"),
        ("factors: {variant: wide, WG: 1}", "nothing of the study can run"),
        (
            f"factors: {{seed: {[*range(21)]}}}\nrepetitions: 1000",
            "21,000 tunings or more, and the limit is 20,000",
        ),
        ("repetitions: 0", "repetitions"),
        ("configurations: [{}]", "name its variant"),
        ("configurations: [{variant: wide, WG: 1}]", "configuration 1: WG=1: WG takes 8"),
        ("configurations: [{WG: 1}, {variant: plain, wg: 1}]", "configuration 2: it is given twice"),
        ("objective: speed", "unknown objective 'speed'"),
        ("objective: energy", "needs an energy counter"),
        ("libraries: [numpi]", "did you mean numpy"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(here, two, text, said):
    here.experiment(DEMO + text)
    assert said in here.sweep(status=2).err
    assert not (here.folder / "results").exists()


@pytest.mark.slow
def test_a_metric_is_the_objective_and_its_cost_in_time_is_shown(here, demo):
    text = (demo / "program.yaml").read_text()
    (demo / "program.yaml").write_text(
        text + "metrics: {near: {value: abs(WG - 2)}, rate: {value: flops / time}}\n"
    )
    best = here.run("demo", "--objective", "near")["best"]
    assert best["config"] == {"WG": 2}
    assert best["metrics"] == {"near": 0, "rate": pytest.approx(1000 / best["median_s"])}
    front = (
        here.cksweep("report").out.partition("Time against the objective")[2].partition("The trials that")[0]
    )
    assert re.findall(r"plain WG=\d+", front)[-1] == "plain WG=2"


@pytest.mark.slow
def test_a_strategy_from_the_users_folder(here, demo):
    file = here.write(
        "strategies/Downhill.py",
        "def search(space, history, seed):\n"
        "    for group in reversed(space.values['plain']['WG']):\n"
        "        assert all(seen.seconds for seen in history)\n"
        "        yield 'plain', {'WG': group}\n"
        "    while True:\n"
        "        yield history[0].candidate\n",
    )

    def groups():
        return [
            trial["config"]["WG"]
            for trial in here.run("demo", "--strategy", "downhill", "--no-warm-start")["trials"]
        ]

    assert groups() == [8, 64, 32, 16, 4, 2, 1]
    edit(file, "reversed", "list")
    assert groups() == [8, 1, 2, 4, 16, 32, 64]
    edit(file, "'WG': group", "'WG': 3")
    assert (
        "must yield (variant, config)" in here.cksweep("run", "demo", "--strategy", "downhill", status=2).err
    )
    edit(file, "def search", "def serch")
    assert "has no function search" in here.refusal("run", "demo", "--strategy", "downhill")


def timing(seconds, runs=(), yardstick=None):
    return Timing([seconds * (1 + at / 1000) for at in range(17)], seconds, "event", runs, yardstick)


def test_compare_uses_the_interval_between_runs():
    assert judge(timing(1), timing(2), 0.1).verdict == "slower"
    assert judge(timing(1, [0.9, 1, 2.1]), timing(2, [1.9, 2, 2.1]), 0.1).verdict == "unknown"
    assert judge(timing(1, [0.9, 1, 1.1]), timing(2, [1.9, 2, 2.1]), 0.1).verdict == "slower"


def test_compare_tells_a_busy_machine_from_a_slow_kernel():
    quiet, busy, slow = timing(1, yardstick=1), timing(2, yardstick=2), timing(2, yardstick=1)
    assert "busy in the new run" in judge(quiet, busy, 0.1, same_driver=True).reason
    assert "busy in the old run" in judge(busy, quiet, 0.1, same_driver=True).reason
    assert judge(quiet, slow, 0.1, same_driver=True).verdict == "slower"
    assert judge(quiet, timing(8, yardstick=2), 0.1, same_driver=True).verdict == "slower"
    assert judge(quiet, busy, 0.1).verdict == "slower"  # another driver may have slowed both


def test_any_trial_replays(here, demo):
    result = here.run("demo", "--trials", 2)
    here.cksweep("report")
    loser = next(row for row in here.table("trials") if row["winner"] == "False")
    (demo / "kernel.cl").write_text("the record has its own source")
    said = here.cksweep("replay", loser["record"], "--trial", loser["step"]).out
    assert f"the trial plain WG={loser['param_WG']}" in said
    assert "is right again" in said
    assert result["versions"].keys() >= {"cksweep", "python", "pyopencl", "os"}


def test_a_winner_that_was_wrong_in_another_repetition_is_not_ranked(here, demo):
    here.run_all("demo", "--trials", 1, "--repetitions", 2)
    first, second = read_folder(here.folder / "results").records[0].runs
    wrong = second.trials[0].model_copy(update={"status": "wrong", "median_s": None})
    (record,) = gathered([first, second.model_copy(update={"trials": [wrong], "best": None})])
    assert (record.status, record.best) == ("failed", None)
