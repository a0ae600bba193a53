"""The order of a search's first steps, and what it learns from the searches before it."""

import random
from pathlib import Path

import pytest
from helpers import task_for

from cksweep.catalog.candidate import Candidate
from cksweep.experiments.experiment import Budget
from cksweep.experiments.task_space import TaskSpace
from cksweep.search.space import SearchSpace
from cksweep.search.strategies import Search
from cksweep.store import winners
from cksweep.store.winners import PastWinner
from cksweep.support import layout
from cksweep.tuning.choosing.starts import starts
from cksweep.tuning.choosing.tuner import tune

RESULTS = Path("results")


@pytest.fixture
def sgemm(here, pocl):
    program, task = task_for("sgemm", pocl, m=256, n=256, k=256)
    return TaskSpace(program, task), task


def remember(task, winner, size=512, **known):
    about = {"device": task.device.id, "device_name": task.device.name, "device_type": task.device.type}
    inputs = task.problem.inputs | dict.fromkeys("mnk", size)
    past = PastWinner(**winner.model_dump(), label="past", inputs=inputs, dtype="float32", **about | known)
    here = RESULTS / layout.winners_file("sgemm")
    here.parent.mkdir(parents=True, exist_ok=True)
    here.write_text(past.model_dump_json() + "\n")


def variants(space, task):
    return [step.variant for step in starts(space, task, RESULTS)]


def test_a_variant_that_was_far_behind_on_a_near_shape_goes_last(sgemm):
    space, task = sgemm
    first, second, *_ = space.starts()
    usual = variants(space, task)
    remember(task, second, behind={first.variant: 9, second.variant: 1}, was_default=True)
    learnt = variants(space, task)
    assert sorted(learnt) == sorted(usual)
    assert learnt == sorted(learnt, key=lambda variant: variant == first.variant) != usual


@pytest.mark.parametrize("unlike", [{"size": 2}, {"device": "another"}])
def test_a_far_shape_or_another_device_rules_out_nothing(sgemm, unlike):
    space, task = sgemm
    first, second, *_ = space.starts()
    usual = variants(space, task)
    remember(task, second, behind={first.variant: 9}, was_default=True, **unlike)
    assert variants(space, task) == usual


@pytest.mark.parametrize("was_default", [False, True])
def test_a_past_winner_goes_ahead_of_later_defaults_only_if_a_search_found_it(sgemm, was_default):
    space, task = sgemm
    defaults = space.starts()
    winner = next(each for each in space.around(defaults[0], random.Random(0)) if each not in defaults)
    remember(task, winner, was_default=was_default)
    order = [step.candidate for step in starts(space, task, RESULTS)]
    assert len(defaults) > 2
    assert order.index(winner) == (len(defaults) if was_default else 2)


def test_a_models_layer_takes_more_defaults_of_the_first_variants(sgemm):
    space, task = sgemm
    usual, layer = variants(space, task), variants(space, task.model_copy(update={"is_layer": True}))
    assert sorted(usual) == sorted(layer)
    assert layer[:3] == [usual[0], usual[0], usual[1]]


def test_a_models_layer_keeps_its_programs_first_start_whatever_happened_nearby(sgemm):
    space, task = sgemm
    first, second, *_ = space.starts()
    remember(task, second, behind={first.variant: 9}, was_default=True)
    own = variants(space, task.model_copy(update={"is_layer": True}))
    assert own[0] == first.variant and own.count(first.variant) == 1


def test_a_winners_variant_is_never_behind_however_slow_its_trial_was(here, demo, pocl):
    program, task = task_for("demo", pocl, budget=Budget(trials=1))
    record = tune(program, task, RESULTS).record
    slow = [trial.model_copy(update={"median_s": 9 * record.best.median_s}) for trial in record.trials]
    winners.remember(record.model_copy(update={"trials": slow}), program, RESULTS)
    assert winners.past_winners(RESULTS, "demo")[0].behind == {record.best.variant: 1}


def test_after_its_starts_a_short_search_steps_around_the_leader():
    space = SearchSpace({"v": {"A": [1, 2, 4, 8, 16], "B": [1, 2, 4, 8, 16]}}, lambda *_: True)
    search = Search(space, "model", 0, [Candidate(variant="v", config={"A": 4, "B": 1})])
    tried = []
    for seconds in (1, 2, 2, 2):
        candidate = search.propose()
        search.observe(candidate, seconds)
        tried.append(tuple(candidate.config.values()))
    assert sorted(tried[1:]) == [(2, 1), (4, 2), (8, 1)]
