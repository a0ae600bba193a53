"""Times the winners of two exports in turns, such as those that waiting.py keeps for two checkouts.

A sample is the wall time of a model's launches, or of a queue of one operation's, on tensors of ones.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl.array
from peers import in_turns

from cksweep.errors import exit_on_error
from cksweep.runtime import Kernels, open_queue
from cksweep.runtime.manifest import read_manifest

TURN_S = 0.02
QUEUED = 8  # calls of an operation in a sample


def calls_of(queue: Any, folder: Path) -> dict[str, Callable[[], object]]:
    """Returns what queues the export's model, or else each of its operations by its problem."""
    kernels, manifest = Kernels(queue, folder), read_manifest(folder)
    if manifest.model:
        model = kernels.model()
        model.run({name: np.ones(each.shape, each.dtype) for name, each in model.inputs.items()})
        return {"the model": partial(_enqueue, model)}
    found = {}
    for about in manifest.operations:
        operation = kernels.layer(about.name)
        arrays = {
            name: pyopencl.array.to_device(queue, np.ones(shape, operation.dtypes[name]))
            for name, shape in operation.shapes.items()
        }
        if about.prepare:
            prepared = {arg for launch in about.prepare for arg in launch.args if isinstance(arg, str)}
            operation = operation.with_constants(**{name: arrays.pop(name) for name in prepared & {*arrays}})
        found[f"{about.program} {about.problem}"] = partial(_repeat, partial(operation, **arrays))
    return found


def _enqueue(model: Any) -> None:
    """Takes the model, and not its launches, because those do not keep its buffers alive."""
    model._launches.enqueue_all()


def _repeat(call: Callable[[], object]) -> None:
    for _ in range(QUEUED):
        call()


def turn(queue: Any, call: Callable[[], object]) -> float:
    samples: list[float] = []
    while sum(samples) < TURN_S or len(samples) < 2:
        began = time.perf_counter()
        call()
        queue.finish()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    queue = open_queue(args.device)
    old, new = calls_of(queue, args.old), calls_of(queue, args.new)
    ratios = []
    for name in sorted(old.keys() & new.keys()):
        seconds = in_turns(
            {"old": partial(turn, queue, old[name]), "new": partial(turn, queue, new[name])}, args.rounds
        )
        ratios.append(seconds["new"] / seconds["old"])
        print(f"{ratios[-1]:.3f}  {name}: {1e3 * seconds['old']:.4g} ms, then {1e3 * seconds['new']:.4g} ms")
    print(f"{math.prod(ratios) ** (1 / len(ratios)):.3f}  the new time over the old, as a geometric mean")


if __name__ == "__main__":
    with exit_on_error():
        main()
