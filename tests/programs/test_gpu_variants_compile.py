"""The variants that only a GPU can run still compile, with clang for NVPTX, on a machine without one.

Where CUDA's ptxas is installed, it assembles the result, which checks the inline PTX too.
"""

import re
import shlex
import shutil
import subprocess
from itertools import product
from pathlib import Path

import pytest
from gpus import STAND_INS
from helpers import task_for
from shapes import GPU_SHAPES, HALF, INT8, OLDER_PROBLEMS, SHAPES

from cksweep.catalog.loading import Catalog
from cksweep.experiments.plan import Restriction
from cksweep.experiments.task_space import TaskSpace
from cksweep.models.codegen.epilogue import Hook, generate_epilogue, post_operations
from cksweep.models.codegen.formulas import stored
from cksweep.models.codegen.kernels import Buffer
from cksweep.store.folders import read_folder
from cksweep.store.recorded import SHIPPED
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.signature import IMAGE

pytestmark = pytest.mark.slow

CLANG = "clang -x cl -cl-std=CL1.2 -target nvptx64-nvidia-nvcl -O1 -S -Dasm=__asm__".split()
SPECIAL = [
    (name, variant)
    for name, about in Catalog().readable().items()
    for variant, spec in about.variants.items()
    if spec.needs
]


@pytest.fixture(scope="module")
def hopper():
    """A recorded H200, given the standard extensions that it lacks so that it admits every variant."""
    device = read_folder(SHIPPED / "nvidia-h200").records[0].task.device
    lacking = "cl_khr_fp16", "cl_khr_integer_dot_product"
    return device.model_copy(update={"extensions": (*device.extensions, *lacking)})


def recipes(name, variant, device):
    """The variant's first start for each type, direction and layout that it serves."""
    found = {}
    for inputs in (inputs for program, inputs in (*GPU_SHAPES, *SHAPES) if program == name):
        kind = tuple(inputs.get(key) for key in ("dtype", "direction", "layout"))
        program, task = task_for(name, device, restriction=Restriction(variant=variant, lossy=True), **inputs)
        if kind not in found and not task.refusal and (starts := TaskSpace(program, task).starts()):
            found[kind] = Recipe(program, task, starts[0])
    return list(found.values())


def run(command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def assembled(source, options, *, has_images=False, target="sm_90a"):
    """Returns the PTX of a source."""
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    Path("kernel.cl").write_text(source)
    flags = [f"-march={min(target, 'sm_80')}", "-Xclang", "-cl-ext=+cl_khr_fp16", *shlex.split(options)]
    run([*CLANG, *flags, "kernel.cl", "-o", "k.ptx"])
    ptx = Path("k.ptx").read_text()
    if shutil.which("ptxas") and not has_images:  # NVIDIA's own compiler lowers images otherwise
        text = re.sub(r"\.version .*\n\.target .*", f".version 8.4\n.target {target}", ptx)
        text = re.sub(r"^(?=\.func .*\b_Z)", ".extern ", text, flags=re.M)  # OpenCL's built-in functions
        Path("k.ptx").write_text(text.replace("//sm_90a ", ""))
        run(["ptxas", "--compile-only", "-O0", f"-arch={target}", "k.ptx", "-o", "k.o"])
    return ptx


@pytest.mark.parametrize(("name", "variant"), SPECIAL)
def test_it_compiles_and_has_the_kernels_that_it_launches(hopper, name, variant):
    found = recipes(name, variant, hopper)
    assert found
    for recipe in found:
        ptx = assembled(recipe.source, recipe.options, has_images=IMAGE in recipe.memory.values())
        assert {launch.kernel for launch in recipe.launches} <= set(re.findall(r"\.entry (\w+)", ptx))


@pytest.mark.parametrize(("gpu", "target"), [("RTX 2060", "sm_75"), ("RTX 3060", "sm_86")])
def test_an_older_generations_ptx_assembles_for_its_own_target(gpu, target):
    for name, inputs in OLDER_PROBLEMS:
        program, task = task_for(name, STAND_INS[gpu], **inputs)
        firsts = {start.variant: start for start in reversed(TaskSpace(program, task).starts())}
        for recipe in (Recipe(program, task, start) for start in firsts.values()):
            has_images = IMAGE in recipe.memory.values()
            assert ".entry" in assembled(recipe.source, recipe.options, has_images=has_images, target=target)


@pytest.mark.parametrize(
    ("variant", "columns", "inputs"),
    [
        *((variant, 72, {}) for variant in ("f16x3", "tf32x3")),
        *((variant, 72, HALF) for variant in ("hopper_f16", "mma_f16")),
        ("hopper_f16", 70, HALF),
        *product(("hopper_int8", "mma_int8"), (72, 70), [INT8 | {"out_type": "float32"}]),
    ],
)
def test_it_compiles_with_an_epilogue(hopper, variant, columns, inputs):
    sizes = {"batch": 70, "channels": 128, "out_channels": columns}
    program, task = task_for("ip", hopper, restriction=Restriction(variant=variant), **sizes, **inputs)
    recipe = Recipe(program, task, TaskSpace(program, task).starts()[0])
    residual = stored(Buffer((70, columns), "float16"), "float32")
    hook = Hook("y", columns, post_operations(residual.shape, residual))
    epilogue = generate_epilogue(hook, Buffer(residual.shape, "uint8"))
    ptx = assembled(epilogue.spliced(recipe.source), recipe.options)
    (launch,) = (epilogue.extended(each) for each in recipe.launches if each.kernel == "matrix")
    assert f"matrix_param_{len(launch.args) - 1}" in ptx
    assert f"matrix_param_{len(launch.args)}" not in ptx
