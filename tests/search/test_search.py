"""The strategies, without a device, and how a search starts from stored winners."""

import json
import math
import subprocess
import sys
from collections import deque

import pytest
from helpers import edit, task_for

from cksweep.experiments.plan import Restriction
from cksweep.experiments.task_space import TaskSpace
from cksweep.files import DATA_ROOT
from cksweep.search.space import SearchSpace
from cksweep.search.strategies import STRATEGIES, Search

TARGET = {"BM": 32, "BN": 128, "BK": 32, "TM": 4, "TN": 8, "SPLIT": 1}


def near_target(candidate):
    return 1 + sum(abs(math.log2(candidate.config.get(k, 1) / v)) for k, v in TARGET.items())


def explore(space, trials, cost=near_target, *, strategy="model", seed=1, starts=(), late=0):
    """Each result comes in `late` proposals after its own."""
    search, tried, waiting = Search(space, strategy, seed, starts), [], deque()
    while len(tried) < trials and (candidate := search.propose()):
        tried.append(candidate)
        waiting.append(candidate)
        if len(waiting) > late:
            search.observe(waiting[0], cost(waiting.popleft()))
    return tried


@pytest.mark.parametrize("late", [0, 8])
def test_the_search_is_seeded_valid_and_improves(pocl, late):
    space = TaskSpace(*task_for("sgemm", pocl.model_copy(update={"type": "gpu"})))
    starts = space.starts()
    tried, again, other = (explore(space, 60, seed=seed, starts=starts, late=late) for seed in (1, 1, 2))
    assert tried == again != other and tried[: len(starts)] == starts and all(map(space.valid, tried))
    assert {candidate.variant for candidate in tried} == {"tiled", "image", "baseline"}
    assert min(map(near_target, tried)) <= 2 < min(map(near_target, starts))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("cost", [near_target, lambda _: 1.0, lambda _: math.inf])
def test_a_small_space_is_used_up_exactly(pocl, strategy, cost):
    space = TaskSpace(
        *task_for("sgemm", pocl, restriction=Restriction(fixed={"VW": 8, "MR": 6, "NV": 2, "PACK": 0}))
    )
    tried = explore(space, 999, cost, strategy=strategy)
    assert sorted(c.name for c in tried) == sorted(c.name for c in space.scan()) and len(tried) > 10
    assert {candidate.config["MR"] for candidate in tried} == {6} and strategy in STRATEGIES


def test_the_model_beats_chance_among_a_hundred_million_points_with_constraints_and_failures():
    values = {name: range(1, 11) for name in "abcdefgh"}
    space = SearchSpace({"good": values, "poor": values}, lambda _, config: config["a"] != config["b"])

    def cost(candidate):
        error = sum((value - at) ** 2 for at, value in enumerate(candidate.config.values(), 1))
        return (
            math.inf
            if candidate.config["c"] > 7
            else (20 + error) * (1 if candidate.variant == "good" else 9)
        )

    model, chance = (explore(space, 70, cost, strategy=name) for name in ("model", "random"))
    assert min(map(cost, model)) < 35 < min(map(cost, chance)) and all(map(space.valid, model))
    assert sum(cost(c) == math.inf or c.variant == "poor" for c in model[20:]) < 10


def test_slow_builds_are_avoided_unless_their_kernels_are_faster():
    values = {name: range(1, 9) for name in "abc"} | {"unroll": [0, 1]}
    space = SearchSpace({"kernel": values}, lambda *_: True)

    def unrolled(build_s, speed_up, seed):
        search, tried = Search(space, "model", seed), []
        for _ in range(30):
            candidate = search.propose()
            *sizes, unroll = candidate.config.values()
            seconds = 20 + sum((size - 3) ** 2 for size in sizes)
            search.observe(candidate, seconds / speed_up**unroll, build_s if unroll else 0.3)
            tried.append(unroll)
        return sum(tried[10:])

    def share(build_s, speed_up):
        return sum(unrolled(build_s, speed_up, seed) for seed in range(3)) / 60

    assert share(30, 1) < 0.6 * share(0.3, 1)
    assert share(30, 3) > 0.5


@pytest.mark.slow
def test_a_search_starts_from_the_winner_of_the_nearest_shape(here, demo):
    for width, group in ((100, 2), (100_000, 32)):
        here.run("demo", "--set", f"WG={group}", CK_WIDTH=width)
    with (here.folder / "results/store/demo.winners.jsonl").open("a") as file:
        file.write('{"variant": "cut sho')
    result = here.run("demo", "--trials", 3, CK_WIDTH=90_000)
    assert [trial["config"]["WG"] for trial in result["trials"][1:]] == [32, 2]
    assert [start["origin"].split(" on ")[0] for start in result["warm_start"]][1:] == [
        "width=100000",
        "width=100",
    ]


def test_strategies_share_trials_but_not_budgets(here, demo):
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[1, 2, 4, 8]")
    ordered = here.run("demo", "--strategy", "Exhaustive")
    assert [trial["config"]["WG"] for trial in ordered["trials"][1:]] == sorted(
        trial["config"]["WG"] for trial in ordered["trials"][1:]
    )
    assert len(here.run("demo", "--strategy", "random", "--trials", 2)["trials"]) == 2
    assert len(here.events("trial")) == 4 and ordered["ended_by"] == "space"


def test_the_benchmark_replays_a_measured_space(here):
    rows = [f"{x},{kind},{'' if x == 3 else x + len(kind)}" for x in range(1, 9) for kind in ("a", "bb")]
    (here.folder / "toy.csv").write_text("\ufeffx,kind,time_ms\r\n\r\n" + "\r\n".join(rows))

    def mean(trials):
        command = [
            sys.executable,
            DATA_ROOT / "benchmarks/search.py",
            "--trials",
            trials,
            "--json",
            "toy.csv",
        ]
        answer = json.loads(subprocess.check_output(command))
        assert answer["spaces"] == {"toy": answer["mean"]}
        return answer["mean"]

    assert 0 < mean("1") < mean("16") == 1
