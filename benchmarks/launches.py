"""What one call of `cksweep.runtime` costs the host, beside a bare clEnqueueNDRangeKernel from C.

All launch the same small kernel on the same queue, in turns. A sample is the time to queue 200 launches,
without the wait for them. It needs a C compiler.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir

import numpy as np
import pyopencl as cl
import pyopencl.array

from cksweep.runtime import Kernels, open_queue

CALLS = 200
BARE = """
#include <stddef.h>
typedef int (*Enqueue)(void *, void *, unsigned, void *, size_t *, size_t *, unsigned, void *, void *);
int repeat(Enqueue enqueue, void *queue, void *kernel, size_t global, size_t local, int count) {
    int error = 0;
    while (count--) error |= enqueue(queue, kernel, 1, NULL, &global, local ? &local : NULL, 0, NULL, NULL);
    return error;
}
"""


def bare_launches(queue, kernel, global_size, local_size) -> Callable[[], None]:
    subprocess.run("cc -O2 -shared -fPIC -xc - -o bare.so".split(), input=BARE, text=True, check=True)
    repeat, enqueue = ctypes.CDLL("./bare.so").repeat, ctypes.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel
    handles = [ctypes.c_void_p(each.int_ptr) for each in (queue, kernel)]
    sizes = [ctypes.c_size_t(size[0] if size else 0) for size in (global_size, local_size)]

    def launch() -> None:
        if repeat(enqueue, *handles, *sizes, CALLS):
            raise RuntimeError("clEnqueueNDRangeKernel failed")

    return launch


def measure(device: str, rounds: int) -> dict[str, object]:
    for command in (["new", "tiny"], ["run", "tiny", "--device", device, "--trials", "1"]):
        subprocess.run([sys.executable, "-m", "cksweep", *command], check=True, stdout=subprocess.DEVNULL)
    queue = open_queue(device)
    kernels = Kernels(queue)
    operation = kernels.operation("tiny")
    x = pyopencl.array.to_device(queue, np.ones(operation.shapes["x"], np.float32))
    y = operation(x=x)
    (launch,) = operation._launches.launches

    def call() -> None:
        for _ in range(CALLS):
            operation(x=x, y=y)

    def run() -> None:
        for _ in range(CALLS):
            kernels.run("tiny", x=x, y=y)

    ways = {"bare_us": bare_launches(queue, *launch), "operation_us": call, "run_us": run}
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            began = time.perf_counter()
            way()
            samples[name].append((time.perf_counter() - began) / CALLS * 1e6)
            queue.finish()
    medians = {name: round(statistics.median(own), 2) for name, own in samples.items()}
    return {"device": kernels.device.name, "platform": kernels.device.platform, **medians}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=50)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(json.dumps(measure(args.device, args.rounds)))


if __name__ == "__main__":
    main()
