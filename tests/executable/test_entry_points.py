"""Two entry points share one copy of the weights and a state buffer, wherever an executable is replayed."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import compile_c

from cksweep.api import Local
from cksweep.devices.client import Worker, start_local
from cksweep.devices.protocol import Code
from cksweep.devices.remote.build import agent_binary
from cksweep.devices.remote.connection import AgentLink
from cksweep.executable.executable import Allocation, EntryPoint, Executable
from cksweep.executable.launches import Dispatch
from cksweep.executable.on_worker import BoundExecutable
from cksweep.export.folder import write_export
from cksweep.export.manifest import describe_device, describe_executable

SOURCE = """
#define I get_global_id(0)
__kernel void scale(__global int *raw, __global int *w, int by) { w[I] = by * raw[I]; }
__kernel void gather(__global int *x, __global int *w, __global int *sum) { sum[I] += w[I] * x[I]; }
__kernel void drain(__global int *w, __global int *sum, __global int *y) { y[I] = sum[I] -= w[I]; }
"""
RAW = np.int32([1, 2])
ROLES = {"x": "in", "y": "out", "raw": "weights", "w": "scratch", "sum": "state"}
EXECUTABLE = Executable(
    buffers=[Allocation(name=name, role=role, dtype="int32", shape=(2,)) for name, role in ROLES.items()],
    prepare=[Dispatch("scale", ["raw", "w", np.int32(10)], [2])],
    launches=[Dispatch("gather", ["x", "w", "sum"], [2]), *[Dispatch("drain", ["w", "sum", "y"], [2])] * 2],
    entry_points={
        "add": EntryPoint(inputs=["x"], outputs=[], batches=[(0, 1)]),
        "take": EntryPoint(inputs=[], outputs=["y"], batches=[(1, 2), (2, 3)]),
    },
)
# After two of `add` with x = [3, 4], and then after each of two of `take`.
TAKEN = [[40, 120], [20, 80]]

IN_PYTHON = """
import numpy as np
from cksweep.runtime import Kernels, open_queue
model = Kernels(open_queue(), "out").model()
for _ in range(2):
    assert model.run({"x": np.int32([3, 4])}, "add") == {}
print([model.run({}, "take")["y"].tolist() for _ in range(2)])
"""
IN_C = """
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
    int x[] = {3, 4}, y[2][2];
    const void *input = x;
    void *outputs[] = {y[0], y[1]};
    for (int i = 0; i < 2; i++) tuned_model_run(&model, &input, NULL);
    for (int i = 0; i < 2; i++) tuned_model_call(&model, &tuned_entry_points[1], NULL, &outputs[i]);
    printf("[[%d, %d], [%d, %d]]", y[0][0], y[0][1], y[1][0], y[1][1]);
    return model.instance.scratch[2] != NULL; /* the raw weights are dead */
}
"""


@pytest.fixture(params=["pyopencl", "agent"])
def worker(request, pocl):
    if request.param == "pyopencl":
        started = start_local(pocl.library)
    else:
        command = [agent_binary("linux-x86_64"), request.getfixturevalue("loader")]
        started = Worker(AgentLink([*map(str, command)], os.environ))
    with closing(started):
        started.open(0, 0)
        yield started


def test_entry_points_share_weights_and_state_and_run_by_a_handle(worker, monkeypatch):
    requests, call = [], worker.link.call
    monkeypatch.setattr(worker.link, "call", lambda *request: requests.append(request) or call(*request))

    def sent(wanted):
        return [fields for code, fields in requests if code == wanted]

    decoded = Executable.model_validate_json(json.dumps(EXECUTABLE.as_json()))
    bound = BoundExecutable(worker, decoded, [worker.build(SOURCE, "")], {"raw": lambda: RAW}, 60)
    ((raw, *_),) = sent(Code.WRITE) + sent(Code.UPLOAD)
    assert sent(Code.RELEASE) == [(raw,)]

    bound.write("x", np.int32([3, 4]))
    assert len(bound.run("add", 2)) == 2
    for taken in TAKEN:
        bound.run("take")
        assert np.frombuffer(bound.read("y", 8), np.int32).tolist() == taken
    assert len(sent(Code.ALLOCATE)) == len(ROLES)
    ((handle, *_),) = sent(Code.BIND)
    assert sent(Code.RUN) == [[handle, 0, 1, 0, 1], *[[handle, 1, 2, 2, 3]] * 2]


@pytest.mark.slow
def test_the_python_and_c_runtimes_replay_the_entry_points(here, pocl, loader):
    about = {"name": "model", "program": "model", "problem": "", "variant": "", "config": {}, "inputs": {}}
    build = {"source": None, "binary": None, "options": "", "ptx_target": None}
    operation = about | build | {"dtype": "int32", "median_s": None} | describe_executable(EXECUTABLE)
    model = {"programs": [build | {"source": "all.cl"}], "weights": "weights.bin", "weight_bytes": RAW.nbytes}
    manifest = {"device": describe_device(pocl), "layers": [], "operations": [operation], "model": model}
    write_export(Path("out"), manifest, {"all.cl": SOURCE.encode(), "weights.bin": RAW.tobytes()})
    program = compile_c(here.write("main.c", IN_C), loader, "-Wpedantic")
    for command in ([sys.executable, "-c", IN_PYTHON], [program]):
        assert json.loads(subprocess.check_output(command)) == TAKEN


def test_every_kind_of_argument_keeps_its_bits():
    scalars = [
        np.float16(0.1),
        np.float32("nan"),
        np.float64(-0.0),
        np.int8(-1),
        np.uint64(2**64 - 1),
        np.True_,
    ]
    written = Executable(buffers=[], prepare=[], launches=[Dispatch("k", [Local(8), *scalars], [1])])
    local, *read = Executable.model_validate_json(json.dumps(written.as_json())).launches[0].args
    assert local == Local(8)
    assert [(each.dtype, each.tobytes()) for each in read] == [
        (each.dtype, each.tobytes()) for each in scalars
    ]


@pytest.mark.parametrize(
    ("damage", "cause"), [({"batches": [[1, 4]]}, "outside the launches"), ({"outputs": ["z"]}, "not among")]
)
def test_an_entry_point_stays_within_its_executable(damage, cause):
    encoded = EXECUTABLE.as_json()
    encoded["entry_points"]["take"] |= damage
    with pytest.raises(ValueError, match=cause):
        Executable.model_validate(encoded)
