"""The bandwidth of generated kernels, as a share of a device copy's.

Each case is a small ONNX model, checked against onnxruntime. Its rate is the bytes of its inputs and outputs
over the sum of its kernels' times by events. The copy is a plain kernel of 16 bytes a work-item, which moves
as many bytes.
"""

import argparse
import json
import math
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, parser

from cksweep.catalog.loading import Catalog
from cksweep.devices.client import Call
from cksweep.devices.device import matching
from cksweep.devices.discovery import discover
from cksweep.inference.assembly import assemble
from cksweep.inference.checking.answers import LIMITS, error_of
from cksweep.inference.generated import tune_steps
from cksweep.inference.loaded import LoadedModel
from cksweep.models.importers.onnx.importer import model_of
from cksweep.models.lowering import lower
from cksweep.models.steps import Target
from cksweep.problems.network import Reading
from cksweep.tuning.running.builders import Build
from cksweep.tuning.running.workers import Workers

ROUNDS = 15
COPY = """__kernel void copy(__global const uint4 *restrict x, __global uint4 *restrict y) {
    for (int i = 0; i < RUN; i++) y[get_global_id(0) * RUN + i] = x[get_global_id(0) * RUN + i];
}"""
SILU = "s = Sigmoid(n) y = Mul(n, s)"
GROUP_NORM = (  # as PyTorch exports it
    "g = Reshape({0}, groups) i = InstanceNormalization(g, group, group) z = Shape({0}) r = Reshape(i, z) "
    "p = Mul(r, channel) n = Add(p, channel)"
)
# Each case has its nodes, and the shape of x after its first axis, which makes up the size.
CASES = {
    "sum": ("y = Add(x, other)", (1024,)),
    "gate": ("n = Mul(x, row) " + SILU, (64, 256)),
    "gelu": ("n = Add(x, row) y = Gelu(n)", (64, 256)),
    "slice": ("y, z = Split<axis = 1, num_outputs = 2>(x)", (2, 512)),
    "concat": ("y = Concat<axis = 1>(x, other)", (384,)),
    "transpose": ("y = Transpose<perm = [1, 0]>(x)", (4096,)),
    "nchw to nhwc": ("y = Transpose<perm = [0, 2, 3, 1]>(x)", (96, 28, 28)),
    "image to nhwc": ("y = Transpose<perm = [0, 2, 3, 1]>(x)", (3, 224, 224)),
    "windows": ("y = Transpose<perm = [0, 1, 3, 2, 4, 5]>(x)", (8, 7, 8, 7, 96)),
    "sum of rows": ("y = ReduceSum(x, last)", (1024,)),
    "sum of columns": ("y = ReduceSum(x, first)", (1024,)),
    "mean of all": ("y = ReduceMean(x)", (1024,)),
    "pool nchw": ("y = GlobalAveragePool(x)", (144, 56, 56)),
    "pool nhwc": ("t = Transpose<perm = [0, 3, 1, 2]>(x) y = GlobalAveragePool(t)", (56, 56, 144)),
    "group norm nchw": (f"{GROUP_NORM.format('x')} {SILU}", (256, 64, 64)),
    "group norm nhwc": (
        f"t = Transpose<perm = [0, 3, 1, 2]>(x) {GROUP_NORM.format('t')} "
        "s = Sigmoid(n) m = Mul(n, s) y = Transpose<perm = [0, 2, 3, 1]>(m)",
        (64, 64, 256),
    ),
}


def case_model(name, nbytes, dtype):
    """Returns a case whose x has about so many bytes, and its inputs."""
    nodes, inner = CASES[name]
    shape = (math.ceil(nbytes / np.dtype(dtype).itemsize / math.prod(inner)), *inner)
    rng = np.random.default_rng(0)
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> net () => () {{ {nodes} }}')
    graph = model.graph
    used = {operand for node in graph.node for operand in node.input}
    inputs = {
        key: np.resize(rng.uniform(-0.5, 1, 65521).astype(dtype), shape)
        for key in ("x", "other")
        if key in used
    }
    row = rng.random(256).astype(dtype)
    constants = {"row": row, "channel": row.reshape(-1, 1, 1), "group": row[:32]}
    constants |= {"groups": np.array([0, 32, -1]), "first": np.array([0]), "last": np.array([-1])}
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph.input.extend(helper.make_tensor_value_info(key, element, shape) for key in inputs)
    graph.output.extend(map(helper.make_empty_tensor_value_info, graph.node[-1].output))
    graph.initializer.extend(numpy_helper.from_array(constants[key], key) for key in used & {*constants})
    return model, inputs


def copy_seconds(workers, nbytes):
    """Times a copy that reads and writes so many bytes in all."""
    worker, device = workers.worker, workers.device
    run, group = (1024, 1) if device.type == "cpu" else (1, min(256, device.max_group_size))
    buffers = [worker.allocate(nbytes // 2) for _ in range(2)]
    worker.fill(buffers[0], nbytes // 8 * 4, 0x3C013F80)
    program = workers.builds.program(Build(COPY, f"-DRUN={run}"))
    call = Call(program, "copy", buffers, [nbytes // 2 // 16 // (run * group) * group], [group])
    events = [worker.launch([call]).events[0] for _ in range(ROUNDS + 1)]
    return statistics.median(end - start for start, end in events[1:]) / 1e9


def measure(name, nbytes, dtype, workers, trials):
    """Returns a case's figures, and a function that gives its error."""
    device = workers.device
    proto, inputs = case_model(name, nbytes, dtype)
    target = Target(is_cpu=device.type == "cpu")
    steps = lower(model_of(Path("case.onnx"), proto, Reading()), target, Catalog()).steps
    winners = tune_steps([step for step in steps.steps if step.kernel and trials > 1], workers, trials, 60)
    loaded = LoadedModel(steps, assemble(steps, {}, device, winners), workers, 60)
    loaded.feed(inputs)
    loaded.first_run()
    seconds, outputs = loaded.step_times(ROUNDS), loaded.outputs()
    copy_s = copy_seconds(workers, sum(buffer.nbytes for buffer in steps.inputs_and_outputs))
    workers.vacate()

    def error():
        expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)
        return max(map(error_of, outputs.values(), expected))

    times = {"us": [round(each * 1e6, 1) for each in seconds], "copy_us": round(copy_s * 1e6, 1)}
    return times | {"of_copy": round(copy_s / sum(seconds), 2)}, error


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("cases", nargs="*", default=[*CASES])
    arguments.add_argument("--device", default="gpu")
    arguments.add_argument("--mib", type=float, default=32, help="of the first input")
    arguments.add_argument("--dtype", choices=[*LIMITS], help="by default, both")
    arguments.add_argument("--trials", type=int, default=1, help="schedules to race for each kernel")
    args = arguments.parse_args()
    devices = discover().devices
    device = next(each for each in devices if each.id in matching(devices, args.device))
    checks = {}
    with closing(Workers(device)) as workers:
        workers.reserve()
        for dtype in [args.dtype] if args.dtype else LIMITS:
            for name in args.cases:
                found, checks[name, dtype] = measure(name, int(args.mib * 2**20), dtype, workers, args.trials)
                print(json.dumps({"case": name, "dtype": dtype, **found}), flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        errors = dict(zip(checks, pool.map(lambda error: error(), checks.values()), strict=True))
    wrong = {case: error for case, error in errors.items() if error > LIMITS[case[1]]}
    if wrong:
        raise SystemExit(f"wrong: {wrong}")
    print(f"All agree with onnxruntime on {device.name}; the largest error is {max(errors.values()):.2g}.")


if __name__ == "__main__":
    main()
