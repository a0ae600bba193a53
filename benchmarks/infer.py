"""Times whole models beside their peers on one device, in turns, and checks each against onnxruntime.

The peer on a GPU is PyTorch as a CUDA graph, and on a CPU onnxruntime. Needs: pip install torch transformers
onnx_ir, and for ResNet-50 torchvision.
"""

import argparse
import copy
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import whole_models
from peers import CATALOG, in_turns, untuned

from cksweep.catalog.candidate import Candidate
from cksweep.devices.device import Device
from cksweep.devices.selection import select, usable_devices
from cksweep.errors import exit_on_error
from cksweep.experiments import experiment, work
from cksweep.experiments.model_tasks import model_tasks
from cksweep.experiments.plan import Restriction
from cksweep.inference.completing import complete
from cksweep.inference.loaded import LoadedModel
from cksweep.inference.measuring import as_recorded, measure
from cksweep.networks.whole import lowered, target_for
from cksweep.problems.network import Reading
from cksweep.problems.variables import Variables
from cksweep.store.schema import Record
from cksweep.tuning.running.workers import Workers

SAMPLES = 20  # in a turn
ROUNDS = 7


class Line(NamedTuple):
    write: Callable[[Path], whole_models.Written]
    dtype: str = "float32"
    target: float | None = None
    on_gpu: bool = False


LINES = {
    "resnet50-1": Line(partial(whole_models.resnet50, batch=1), target=2.0, on_gpu=True),
    "resnet50-32": Line(partial(whole_models.resnet50, batch=32), target=2.0, on_gpu=True),
    "resnet50-32-float16": Line(partial(whole_models.resnet50, batch=32), "float16", 0.9, on_gpu=True),
    "bert-float16": Line(whole_models.bert, "float16", 0.9, on_gpu=True),
    "resnet18": Line(whole_models.resnet18, target=1.0),
    "minilm": Line(whole_models.minilm, target=1.0),
    "smollm2": Line(whole_models.smollm2, target=1.0),
    "vit": Line(whole_models.vit),
    "whisper": Line(whole_models.whisper),
}


def recorded(written: whole_models.Written, line: Line, device: Device, args: argparse.Namespace) -> Record:
    """Does what `cksweep infer` does, or with --quick chooses the layers' winners with no search."""
    reading = Reading(**({"input_shape": written.input_shape} if written.input_shape else {}))
    (problem,) = work.whole_models(written.path, reading, Variables({}, dtype=line.dtype))
    budget = experiment.Budget(trials=args.trials, seconds=1e6)
    *layers, own = model_tasks(
        experiment.Experiment(budget=budget), CATALOG, problem, device, Restriction(), 1
    )
    if not args.quick:
        own.record_path(args.results).unlink(missing_ok=True)
        with closing(Workers(device)) as workers:
            return [complete(CATALOG, task, args.results, workers) for task in [*layers, own]][-1].record
    known = {
        key: Candidate(**each)
        for file in args.winners
        for row in json.loads(file.read_text())["lines"]
        for key, each in row["winners"].items()
    }
    for layer in untuned([task for task in layers if task.problem.key not in known], args):
        known[layer.session.task.problem.key] = layer.best.candidate
    winners = {task.problem.key: known[task.problem.key] for task in layers}
    with closing(Workers(device)) as workers:
        workers.reserve()
        return measure(
            CATALOG, own, lowered(problem, target_for(device, problem), CATALOG), lambda _: winners, workers
        )


def cuda_graph(written: whole_models.Written, dtype: str) -> Callable[[], list[float]]:
    """Returns a sampler for the faster of two layouts. A sample is one replay and the wait for its end."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    def sampler(form: Any) -> Callable[[], list[float]]:
        module, x = copy.deepcopy(written.module).cuda().to(getattr(torch, dtype)), written.example.cuda()
        if x.is_floating_point():
            module, x = module.to(memory_format=form), x.to(getattr(torch, dtype), memory_format=form)
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            for _ in range(3):
                module(x)
            with torch.cuda.graph(graph):
                module(x)

        def once(_kept: Any = (module, x)) -> float:
            began = time.perf_counter()
            graph.replay()
            torch.cuda.synchronize()
            return time.perf_counter() - began

        return lambda: [once() for _ in range(SAMPLES)]

    forms = [torch.contiguous_format, *[torch.channels_last] * written.example.is_floating_point()]
    return min(map(sampler, forms), key=lambda sample: statistics.median(sample()))


def warm_median(sampler: Callable[[], list[float]]) -> float:
    sampler()
    return statistics.median(sampler())


def beside_pytorch(record: Record, written: whole_models.Written, dtype: str) -> dict[str, float]:
    task = record.task
    parts, executable = as_recorded(record, task, CATALOG)
    with closing(Workers(task.device)) as workers:
        workers.reserve()
        loaded = LoadedModel(parts.steps, executable, workers, task.timeout_s)
        loaded.feed(parts.model.data(task.problem.seed))
        samplers = {"cksweep": partial(loaded.sample, SAMPLES), "PyTorch": cuda_graph(written, dtype)}
        return in_turns({side: partial(warm_median, sampler) for side, sampler in samplers.items()}, ROUNDS)


def measured(name: str, device: Device, args: argparse.Namespace) -> dict[str, Any]:
    line = LINES[name]
    with tempfile.TemporaryDirectory() as folder:
        written = line.write(Path(folder))
        record = recorded(written, line, device, args)
        row = {"work": name, "status": record.status, "message": record.message, "target": line.target}
        row["winners"] = record.model.model_dump()["winners"] if record.model else {}
        if not (record.best and record.model):
            return row
        (library,) = record.libraries
        seconds = {"cksweep": record.best.median_s, "onnxruntime": library.time.median}
        if line.on_gpu:
            seconds = beside_pytorch(record, written, line.dtype)
    by_kind: Counter[str] = Counter()
    for layer in record.model.layers:
        by_kind[layer.kind] += layer.seconds
    ours, theirs = seconds.values()
    row |= {
        "ratio": theirs / ours,
        "seconds": seconds,
        "error": record.best.error,
        "arithmetic": record.best.arithmetic,
    }
    layers = (
        [[layer.name, layer.kind, layer.problem, layer.seconds] for layer in record.model.layers]
        if args.layers
        else []
    )
    return row | {"launches": record.model.launches, "by_kind": dict(by_kind.most_common()), "layers": layers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "work", nargs="*", help=f"default: those with a target on the device, of {', '.join(LINES)}"
    )
    parser.add_argument("--device", help="default: the first GPU, else the first device")
    parser.add_argument("--trials", type=int, default=12, help="tuning budget for each layer")
    parser.add_argument("--quick", type=int, default=0, metavar="N", help="as for peers.py")
    parser.add_argument(
        "--winners", type=Path, action="append", default=[], help="with --quick, reuse this output's"
    )
    parser.add_argument("--layers", action="store_true", help="also give each layer's time")
    parser.add_argument("--results", type=Path, default=Path("results"))
    args = parser.parse_args()
    device = min(
        select(usable_devices(), [args.device] if args.device else []), key=lambda d: d.type != "gpu"
    )
    usual = [name for name, line in LINES.items() if line.target and line.on_gpu == (device.type == "gpu")]
    rows = []
    for name in args.work or usual:
        rows.append(measured(name, device, args))
        print(
            {key: value for key, value in rows[-1].items() if key not in ("winners", "layers")},
            file=sys.stderr,
        )
    about = {"device": device.name, "platform": device.platform, "driver": device.driver}
    print(json.dumps(about | {"trials": args.trials, "searched": not args.quick, "lines": rows}))


if __name__ == "__main__":
    with exit_on_error():
        main()
