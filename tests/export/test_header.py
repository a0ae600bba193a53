"""The C header of an export, as an application compiles and runs it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import compile_c

from cksweep.files import DATA_ROOT

EXAMPLE = DATA_ROOT / "examples/layer.c"
TWO_EXPORTS = """
#include "first/kernels.h"
#include "second/kernels.h"
#include "first/kernels.h"

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    cl_program program;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    printf("%s %d ", tuned_layers[0].name, TUNED_OPERATION_COUNT);
    printf("%d ", tuned_build(tuned_operations, NULL, context, device, &program) == TUNED_NO_FILE);
    printf("%s %d ", face_layers[0].name, FACE_OPERATION_COUNT);
    printf("%d", face_build(face_find("tuned_b"), NULL, context, device, &program));
}
"""


@pytest.mark.slow
def test_two_exports_share_a_c_file_by_their_prefixes_and_one_needs_no_files(here, loader, capfd):
    here.run_all("--problems", here.write("both", "3x5_n'tuned_a' 3x6_n'tuned_b'"), "--trials", 1)
    here.cksweep("export", "--network", here.write("one", "3x5_n'tuned_a'"), "first")
    here.cksweep("export", "--network", "both", "second")
    here.write("two.c", TWO_EXPORTS)
    with pytest.raises(subprocess.CalledProcessError):
        compile_c("two.c", loader)
    assert "Give each export its own --prefix" in capfd.readouterr().err

    here.cksweep("export", "--network", "both", "--prefix", "face", "--embed", "second")
    program = compile_c("two.c", loader, "-Wpedantic")
    shutil.rmtree("second")
    assert subprocess.check_output(program, text=True) == "tuned_a 1 1 tuned_a 2 0"

    for prefix in ("", "2d", "a-b", "a */", "CL_"):
        assert "--prefix" in here.refusal("export", "--prefix", prefix)
    assert "--embed does not go with" in here.refusal("export", "--embed", "--format", "t4")


def exported(here, program, *flags):
    """Tunes one of the tests' programs, and returns the name of its operation in the folder `export`."""
    here.copy_program(program)
    here.run(program, *flags)
    (operation,) = json.loads(here.cksweep("export", "--json").out)["operations"]
    return operation["name"]


@pytest.mark.slow
def test_local_memory_and_long_integers_run_by_the_examples_own_commands(here, loader, pocl, monkeypatch):
    name = exported(here, "reduce", "--set", "WG=4")
    x = np.random.default_rng(1).integers(-(2**55), 2**55, (5, 37))
    x.tofile("x")
    shutil.copy(EXAMPLE, ".")
    commands = re.search(r"(?s)libs=.*?export c1", EXAMPLE.read_text())[0]
    monkeypatch.delenv("OCL_ICD_VENDORS")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    compile_c(EXAMPLE, loader, "-Iexport")  # without a warning
    subprocess.run(["sh", "-ec", commands.replace("c1", name)], check=True)
    np.testing.assert_array_equal(np.fromfile("y", np.int64), x.sum(axis=1))


@pytest.mark.slow
def test_tensors_that_are_images_run_from_c(here, loader):
    name = exported(here, "shade", "--set", "STEP=1")
    photo = np.random.default_rng(2).integers(0, 256, (7, 13, 4), np.uint8)
    photo.tofile("photo")
    subprocess.run([compile_c(EXAMPLE, loader, "-Iexport"), "export", name], check=True)
    mean = (photo / 255 + photo[:, [*range(1, 13), 12]] / 255) / 2
    np.testing.assert_allclose(np.fromfile("mean", np.float32), mean.ravel(), atol=1e-6)
    np.testing.assert_allclose(np.fromfile("grey", np.float32), mean[..., :3].sum(axis=2).ravel(), atol=1e-6)
