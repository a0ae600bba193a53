"""Experiment files, suites, and how variables act on them."""

from pathlib import Path

import pytest

from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput
from cksweep.experiments.experiment import load_experiment
from cksweep.experiments.work import problems_of
from cksweep.problems.variables import read_variables

CLEAN = """\
problems:
  - {program: softmax, width: [10, 4096], height: [1, 64], batch: 1}
  - {program: sgemm, width: 8, m: 3, trans_b: true}
budget: {trials: 3}
seed: 7
"""


def problems(text=None, config=None, **environment):
    if text is not None:
        Path("experiment.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    catalog = Catalog()
    return problems_of(load_experiment([], config or {}), catalog, read_variables(environment, catalog))


def test_lists_mean_every_combination():
    found = problems(CLEAN)
    assert [p.label for p in found] == ["1x1x10", "1x64x10", "1x1x4096", "1x64x4096", "3x8x8 trans_b=1"]
    assert {p.seed for p in found} == {7}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.upper(),
        CLEAN.encode("utf-16"),
        "---\n# a comment\n" + CLEAN.replace("10,", "010,").replace("8", '"8"') + "devices:\n",
    ],
)
def test_files_as_people_save_them(text):
    assert problems(text) == problems(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("budget", "budjet", "did you mean budget"),
        ("trials", "tries", "unknown key 'tries'"),
        ("trials: 3", "trials: 0", "budget.trials"),
        ("height", "hieght", "problem 1: unknown key 'hieght'"),
        ("m: 3", "m: 3, height: 4", "disagree"),
        ("m: 3", "m: []", "needs a value"),
        ("m: 3", "m: [[3]]", "needs a value"),
        ("m: 3", "m: 0", "problem 2: m=0"),
        ("m: 3", "m: 3, M: 4", "given twice"),
        ("seed: 7", "seed: 7\nseed: 8", "line 6"),
        ("seed: 7", "suite: quick", "not both"),
        ("program: sgemm, ", "", "needs the key `program`"),
        ("budget: {", "budget: [", "not valid YAML"),
        pytest.param("[10, 4096]", str([*range(1, 6000)]), "limit of 10000 problems", id="many"),
        pytest.param("seed: 7", "#" * 2**20, "limit of 1 MiB", id="long"),
        pytest.param("7", "[" * 5000, "not valid YAML", id="deep"),
    ],
)
def test_mistakes_are_named(old, new, cause):
    with pytest.raises(BadInput) as error:
        problems(CLEAN.replace(old, new))
    assert cause in str(error.value)


def test_equal_problems_are_tuned_once():
    (problem,) = problems("problems: [{program: conv, kernel: 3}, {program: conv, kernel_w: 3, repeats: 2}]")
    assert problem.repeats == 3


def test_variables_under_a_sweep():
    sized = [(p.program, p.label) for p in problems(CLEAN, CK_WIDTH="9", CK_HEIGHT="5", CK_BSIZE="2")]
    left_out = ("roofline", "qgemm")  # 9 terms fill no block of weights
    assert [name for name, _ in sized] == [name for name in Catalog().folders if name not in left_out]
    assert set(sized) >= {
        ("absdiff", "2x5x9"),
        ("add", "2x5x9"),
        ("conv", "2x32x5x9 to 32, 3x3"),
        ("dot", "2x5x9"),
        ("gemv", "5x9 batch=2"),
        ("ip", "2x9 to 5"),
        ("scal", "2x5x9"),
        ("sgemm", "5x9x9 batch=2"),
        ("softmax", "2x5x9"),
    }
    kept = problems(CLEAN, CK_PROGRAM="softmax", CK_SOFTMAX_BETA="2", CK_SEED="0", CK_DTYPE="Float16")
    assert [(p.inputs["beta"], p.seed, p.dtype) for p in kept] == [(2, 0, "float16")] * 4
    assert [p.program for p in problems(CLEAN, CK_PROGRAM="conv")] == ["conv"]


def test_which_experiment_is_used():
    assert len(problems()) == 12 and {p.program for p in problems()} == {"softmax", "sgemm", "conv"}
    assert len(problems("seed: 1")) == 12
    assert len(problems(CLEAN, {"suite": "quick"})) == 12
    experiment = load_experiment([], {"seconds": 2, "retry-failed": 1, "results": "there"})
    assert (experiment.budget.trials, experiment.budget.seconds, experiment.retry_failed) == (3, 2, True)
    with pytest.raises(BadInput, match="did you mean resnet50"):
        problems(config={"suite": "resnet"})


def test_resnet50_is_the_whole_network():
    layers = problems(config={"suite": "resnet50"})
    assert sum(p.repeats for p in layers if p.program == "conv") == 53
    assert sum(p.flops * p.repeats for p in layers if p.program != "softmax") == 2 * 3_857_973_248


@pytest.mark.parametrize("suite", ["mobilenet", "phone"])
def test_mobilenet_is_the_whole_network(suite):
    layers = problems(config={"suite": suite})
    assert sum(p.flops * p.repeats for p in layers if p.program != "softmax") == 2 * 568_740_352
