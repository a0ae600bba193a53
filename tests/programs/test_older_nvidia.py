"""What NVIDIA's older generations get is right, on a newer GPU with its own instructions hidden."""

from contextlib import closing

import pytest
from gpus import AMPERE, TURING, as_older
from helpers import task_for
from shapes import HALF, INT8, qgemm

from cksweep.experiments.task_space import TaskSpace
from cksweep.tuning.choosing.finals import check_in_full
from cksweep.tuning.running.session import Session

LAYER = {"batch": 200, "channels": 256, "out_channels": 136}
PROBLEMS = [
    ("ip", LAYER | INT8),
    ("ip", LAYER | INT8 | {"batch": 1}),
    ("norm", {"width": 1000} | HALF),
    ("softmax", {"width": 1001, "height": 9} | HALF),
    ("softmax", {"width": 70_000, "height": 3}),
    ("sgemm", {"m": 520, "n": 392, "k": 264} | HALF),
    ("sgemm", {"m": 520, "n": 392, "k": 264}),
    ("qgemm", qgemm(1, 71, 1312, "q4_0")[1] | HALF),
    ("qgemm", qgemm(70, 136, 640, "q4_0")[1] | HALF),
    ("attention", {"heads": 2, "queries": 130, "keys": 130, "head_size": 64} | HALF),
    ("attention", {"heads": 2, "queries": 1, "keys": 700, "head_size": 128} | HALF),
    ("conv", {"channels": 32, "out_channels": 40, "height": 14, "width": 14, "layout": "nhwc"} | HALF),
]


@pytest.mark.slow
@pytest.mark.parametrize("instructions", [TURING, AMPERE], ids=["turing", "ampere"])
@pytest.mark.parametrize(("name", "inputs"), PROBLEMS)
def test_each_variants_first_start_is_right(gpu, here, name, inputs, instructions):
    if "nv_sm_80" not in gpu.extensions:
        pytest.skip("needs one of NVIDIA's GPUs since Ampere")
    program, task = task_for(name, as_older(gpu, instructions), **inputs)
    firsts = {start.variant: start for start in reversed(TaskSpace(program, task).starts())}
    assert len(firsts) > 1
    with closing(Session(program, task, here.folder)) as session:
        for start in firsts.values():
            operation, error, _ = check_in_full(session, session.buffer_sets(), start)
            assert error < 5e-4 * operation.recipe.looseness, start
            operation.release()
