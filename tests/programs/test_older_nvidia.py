"""What NVIDIA's older generations get is right, on a newer GPU with its own instructions hidden."""

from contextlib import closing

import pytest
from gpus import AMPERE, TURING, as_older
from helpers import task_for
from shapes import OLDER_PROBLEMS

from cksweep.experiments.task_space import TaskSpace
from cksweep.tuning.choosing.finals import check_in_full
from cksweep.tuning.running.session import Session


@pytest.mark.slow
@pytest.mark.parametrize("instructions", [TURING, AMPERE], ids=["turing", "ampere"])
@pytest.mark.parametrize(("name", "inputs"), OLDER_PROBLEMS)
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
