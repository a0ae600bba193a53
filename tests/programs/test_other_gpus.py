"""Every problem of the suites has starts that fit the published limits of the GPUs that people own."""

import math
import re
import shlex
import shutil
import subprocess
from collections import Counter
from functools import cache

import pytest
from gpus import STAND_INS

from cksweep.catalog.loading import Catalog
from cksweep.experiments.experiment import Budget, load_suite
from cksweep.experiments.plan import make_task
from cksweep.experiments.task_space import TaskSpace
from cksweep.experiments.work import problems_of
from cksweep.files import DATA_ROOT
from cksweep.problems.variables import Variables
from cksweep.tuning.running.recipe import Recipe

pytestmark = pytest.mark.slow

CLANG = (
    "clang -x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -O0 -S -emit-llvm -Dasm=__asm__ -w -o - -".split()
)
LOCAL_ARRAY = re.compile(r"^@(\w+)\.\S+ = internal addrspace\(3\) global (.*) undef", re.M)
ELEMENT_BYTES = {"i8": 1, "i16": 2, "half": 2, "i32": 4, "float": 4, "i64": 8}


@cache
def problems():
    suites = (file.stem for file in sorted((DATA_ROOT / "workflow" / "suites").glob("*.yaml")))
    found = (each for suite in suites for each in problems_of(load_suite(suite), Catalog(), Variables({})))
    return [*{problem.key: problem for problem in found}.values()]


def starts_on(device):
    """Yields each problem with its program, and the recipes of its starts by their names."""
    catalog = Catalog()
    for problem in problems():
        program = catalog.program(problem.program)
        task = make_task(program, problem, device, Budget())
        assert not task.refusal, problem.label
        starts = TaskSpace(program, task).starts()
        yield problem, program, {start.name: Recipe(program, task, start) for start in starts}


def local_bytes(recipe):
    """Returns the most local memory that one of a recipe's kernels declares."""
    command = [*CLANG, "-Xclang", "-cl-ext=+cl_khr_fp16", *shlex.split(recipe.options)]
    done = subprocess.run(command, input=recipe.source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    by_kernel = Counter()
    for kernel, kind in LOCAL_ARRAY.findall(done.stdout):
        count = math.prod(map(int, re.findall(r"(\d+) x ", kind)))
        by_kernel[kernel] += count * ELEMENT_BYTES[re.findall(r"\w+", kind)[-1]]
    return max((by_kernel[launch.kernel] for launch in recipe.launches), default=0)


@pytest.mark.parametrize("name", STAND_INS)
def test_every_problem_has_more_than_a_baseline_within_the_limits_on_groups_images_and_memory(name):
    for problem, program, recipes in starts_on(STAND_INS[name]):
        has_only_a_baseline = [*program.description.variants] == ["baseline"]
        assert has_only_a_baseline or any(not start.startswith("baseline") for start in recipes), (
            problem.label
        )
        assert [recipe.obstacle for recipe in recipes.values() if recipe.obstacle] == [], problem.label


@pytest.mark.parametrize("part", range(4))
def test_every_start_fits_the_local_memory(part):
    """A configuration is compiled once for each type, and held to the least memory of those that start it."""
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    tightest = {}
    for device in sorted(STAND_INS.values(), key=lambda device: device.local_bytes):
        for problem, _, recipes in starts_on(device):
            for start, recipe in recipes.items():
                tightest.setdefault((problem.program, start, problem.dtype), (recipe, device))
    own = {key: (local_bytes(recipe), device) for key, (recipe, device) in [*tightest.items()][part::4]}
    assert max(taken for taken, _ in own.values()) > 16 << 10
    assert {
        key: (taken, device.id) for key, (taken, device) in own.items() if taken > device.local_bytes
    } == {}
