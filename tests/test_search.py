"""The search and the statistics, without a device."""

import math
import random

import pytest
from helpers import task_for

from cksweep.plan import Restriction
from cksweep.store.models import Trial
from cksweep.tuning.search import propose
from cksweep.tuning.space import Space
from cksweep.tuning.timing import span, summarise

TARGET = {"BM": 32, "BN": 128, "BK": 32, "TM": 4, "TN": 8, "SPLIT": 1}


def search(space, seed, trials):
    """Against a made-up cost, which grows with the distance from TARGET."""
    tried, starts = {}, space.starts()
    while len(tried) < trials and (candidate := propose(space, starts, tried, seed)):
        cost = 1 + sum(abs(math.log2(candidate.config.get(k, 1) / v)) for k, v in TARGET.items())
        tried[candidate.name] = Trial(**candidate.model_dump(), status="ok", median_s=cost)
    return list(tried.values())


def test_the_search_is_seeded_valid_and_improves(pocl):
    space = Space(*task_for("sgemm", pocl.model_copy(update={"type": "gpu"})))
    trials = search(space, 1, 80)
    assert trials == search(space, 1, 80) != search(space, 2, 80)
    assert trials[0].name == space.starts()[0].name and all(map(space.valid, trials))
    assert {trial.variant for trial in trials} == {"tiled", "image", "baseline"}
    assert min(t.median_s for t in trials) <= 2 < min(t.median_s for t in trials[: len(space.starts())])


def test_a_small_space_is_used_up_exactly(pocl):
    space = Space(*task_for("sgemm", pocl, restriction=Restriction(fixed={"VW": 8, "MR": 6, "NV": 2})))
    assert sorted(t.name for t in search(space, 1, 999)) == sorted(c.name for c in space.scan())
    assert {candidate.config["MR"] for candidate in space.scan()} == {6}


@pytest.mark.parametrize(
    ("count", "low", "high"), [(1, 1, 1), (6, 1, 6), (10, 2, 9), (20, 6, 15), (100, 40, 61)]
)
def test_the_interval_has_the_textbook_ranks(count, low, high):
    assert summarise(range(count, 0, -1)) == ((count + 1) / 2, low, high)


def test_the_interval_covers_the_true_median():
    rng = random.Random(3)
    intervals = [summarise([rng.lognormvariate(0, 1) for _ in range(21)]) for _ in range(1000)]
    assert 0.95 <= sum(low <= 1 <= high for _, low, high in intervals) / 1000 <= 0.99


def test_a_time_covers_every_launch_and_the_gaps():
    assert span([(1000, 2000), (5000, 9000)], wall=20_000) == 8e-6
