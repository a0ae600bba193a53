"""The programs' hard inputs: plain float32 passes on them, and a shortcut does not."""

import numpy as np
import pytest
from helpers import edit, task_for
from shapes import DATA, NHWC, WEIGHTS, conv, gemm, ip

from cksweep.tuning.checking.cases import hard_case
from cksweep.tuning.checking.tolerance import compare

PROBLEMS = [
    gemm(40, 30, 72),
    gemm(1, 30, 72, trans_b=True),
    gemm(40, 30, 72, trans_a=True, batch=2, beta=1.0),
    ip(40, 72, 30, relu=True),
    ip(40, 30, 72, **DATA),
    ip(72, 40, 30, **WEIGHTS),
    conv(1, 16, 14, 14, 24, pad=1),
    conv(2, 16, 9, 9, 24, stride=2, **NHWC),
    conv(2, 24, 5, 6, 16, kernel=1, **DATA),
    conv(2, 24, 5, 16, 16, kernel=1, **WEIGHTS),
]


def wrong_elements(program, problem, case, change):
    """Counts the elements past their limits if the sums are exact, but of changed operands."""
    data = {name: change(array.astype(float)) for name, array in case.inputs.items()}
    outputs = program.reference(problem.p, data)
    return sum(compare(outputs[name], expected, 1).wrong for name, expected in case.expected.items())


def without_neighbours_of_peaks(array):
    """Drops some of the elements that a split into two float16 would lose."""
    peaks = array == 2.0**40
    beside = sum(np.roll(peaks, 1, axis) for axis in range(array.ndim)) > 0
    return np.where(beside & ~peaks & (np.abs(array) < 1), 0, array)


def infinities_as_nan(array):
    return np.where(np.isinf(array), np.nan, array)


@pytest.mark.parametrize(("name", "inputs"), PROBLEMS)
def test_hard_data_shows_lost_small_elements_and_lost_infinities(pocl, name, inputs):
    program, task = task_for(name, pocl, **inputs)
    case = hard_case(program, task.problem, "tf32x3")
    assert wrong_elements(program, task.problem, case, lambda array: array) == 0
    assert wrong_elements(program, task.problem, case, without_neighbours_of_peaks) > 0
    assert wrong_elements(program, task.problem, case, infinities_as_nan) > 0


def labelled(here, program):
    """Copies a program, and gives its baseline other arithmetic so that it meets the hard data."""
    folder = here.copy_program(program)
    edit(folder / "program.yaml", "    family: baseline\n", "    family: baseline\n    arithmetic: other\n")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_weights"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("program", ["ip", "conv"])
def test_plain_arithmetic_passes_on_hard_data(here, program, dtype, direction):
    labelled(here, program)
    sizes = {"CK_WIDTH": 24, "CK_HEIGHT": 20, "CK_CONV_PAD": 1} if program == "conv" else {}
    flags = ["--variant", "baseline", "--trials", 1]
    result = here.run(program, *flags, CK_DTYPE=dtype, CK_DIRECTION=direction, **sizes)
    assert [trial["status"] for trial in result["trials"]] == ["ok"]


@pytest.mark.slow
def test_a_winner_that_is_right_only_on_seeded_data_is_rejected(here):
    element = "LOAD(a, A_AT(g, m, k))"
    edit(labelled(here, "sgemm") / "baseline.cl", element, f"(fabs({element}) < 0x1p-39f ? 0.0f : {element})")
    result = here.run("sgemm", "--variant", "baseline", "--trials", 1, status=1, CK_WIDTH=32, CK_HEIGHT=32)
    assert "on hard data" in result["trials"][0]["message"]
