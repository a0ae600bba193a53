"""No variant rearranges constant weights in its timed launches."""

import pytest
from helpers import task_for
from shapes import HALF, INT8, NHWC, QUADS, conv, ip

from cksweep.experiments.plan import Restriction
from cksweep.experiments.task_space import TaskSpace
from cksweep.store.folders import read_folder
from cksweep.store.recorded import SHIPPED
from cksweep.tuning.running.recipe import Recipe

LAYERS = [
    *(ip(32, 100, 200, **dtype) for dtype in ({}, HALF, INT8)),
    *(conv(8, 32, 28, 28, 64, pad=1, **more) for more in ({}, NHWC | HALF, QUADS, INT8)),
]


@pytest.fixture(scope="module")
def hopper():
    return read_folder(SHIPPED / "nvidia-h200").records[0].task.device


@pytest.mark.parametrize("driver", ["pocl", "hopper"])
@pytest.mark.parametrize(("name", "inputs"), LAYERS)
def test_only_the_launch_that_multiplies_reads_the_weights(request, driver, name, inputs):
    program, task = task_for(name, request.getfixturevalue(driver), **inputs)
    if (name, driver) == ("ip", "pocl") and inputs.get("dtype") != "int8":
        phone = task.model_copy(update={"restriction": Restriction(variant="image")})
        assert "w" in Recipe(program, phone, TaskSpace(program, phone).starts()[0]).constants
    for start in TaskSpace(program, task).starts():
        recipe = Recipe(program, task, start)
        readers = [launch for launch in recipe.schedule.launches if "w" in launch.args]
        assert all("y" in launch.args for launch in readers), start
        assert start.variant != "packed" or not readers
