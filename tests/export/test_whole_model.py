"""Which checked models are exported, and what an export does with an index outside its table."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import DATA, compile_c

EXPORT = ("export", "--whole", "--network", "net.onnx", "out")
LOOKING_UP = """
#include "out/kernels.h"

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    static tuned_model model;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    if (tuned_model_open(&model, "out", context, device, queue)) return 1;
    const int64_t indices[] = {3, 2, -4, -3};
    for (int i = 0; i < 4; i++) {
        float y = 0;
        const void *input = &indices[i];
        void *output = &y;
        const cl_int error = tuned_model_run(&model, &input, &output);
        printf("%d %g, ", error == TUNED_BAD_INDEX, y);
    }
}
"""


def save(graph):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> net {graph}'), "net.onnx")


@pytest.mark.slow
def test_c_refuses_an_index_outside_its_table_and_runs_on(here, loader):
    save("(int64[1] at) => (float[1] y) <float[3] table = {5, 6, 7}> { y = Gather(table, at) }")
    here.cksweep("infer", "net.onnx", "--json")
    here.cksweep(*EXPORT)
    program = compile_c(here.write("main.c", LOOKING_UP), loader, "-Wpedantic")
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    assert done.stdout == "1 0, 0 7, 1 0, 0 5, "
    assert done.stderr.count("outside its table") == 2


@pytest.mark.slow
def test_a_sample_is_exported_only_once_it_has_passed(here):
    save("(float[3] x) => (float[3] y) { y = Tanh(x) }")
    np.savez("in.npz", x=np.float32([1, 2, 3]))
    here.cksweep("infer", "net.onnx", "--input", "in.npz", "--json")
    here.cksweep(*EXPORT, "--input", "in.npz")
    here.cksweep(*EXPORT)
    np.savez("in.npz", x=np.float32([1, 2, 4]))
    assert "has not run" in here.refusal(*EXPORT, "--sample", "in.npz")


@pytest.mark.slow
def test_a_failure_on_the_users_input_counts_at_another_size(here):
    nodes = "{ h = MatMul(x, w) \n y = MatMul(h, w) }"
    save(f"(float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {{90, 60, 30, 15}}> {nodes}")
    np.savez("large.npz", x=np.full((3, 2), 900, np.float32))
    half = {"CK_DTYPE": "float16"}
    here.cksweep("infer", "net.onnx", "--trials", 1, "--json", **half)
    here.cksweep(*EXPORT, **half)
    here.cksweep("infer", "net.onnx", "--trials", 1, "--json", "--input", "large.npz", status=1, **half)
    assert "large.npz was wrong" in here.refusal(*EXPORT, **half)

    save("(float[N, 2] x) => (float[N, 2] y) { y = Abs(x) }")  # another model under the same name
    here.cksweep("infer", "net.onnx", "--json", **half)
    here.cksweep(*EXPORT, **half)


def test_a_model_that_was_checked_on_one_input_must_run_again(here):
    shutil.copytree(DATA / "format1-models/results", "results")
    shutil.copy(DATA / "format1-models/net.onnx", ".")
    assert "run `cksweep infer`" in here.refusal(*EXPORT)
    assert not Path("out").exists()
