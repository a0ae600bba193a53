"""Times whole models beside their peers on one device, in turns, and checks each against onnxruntime.

On a GPU the peers are eager and compiled PyTorch, each as a CUDA graph. On a CPU the peer is onnxruntime.
Needs: pip install torch torchvision transformers timm onnxscript.
"""

import argparse
import copy
import json
import math
import multiprocessing
import os
import signal
import statistics
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import whole_models
from peers import CATALOG, in_turns

from cksweep.cli.models.infer import BUDGET
from cksweep.devices.device import Device
from cksweep.devices.selection import select, usable_devices
from cksweep.errors import BadInput, exit_on_error
from cksweep.experiments import work
from cksweep.experiments.experiment import Experiment
from cksweep.experiments.model_tasks import model_tasks
from cksweep.experiments.plan import Plan, Restriction
from cksweep.experiments.shares import with_trials_by_share
from cksweep.inference.answering import first_winners
from cksweep.inference.completing import complete
from cksweep.inference.loaded import LoadedModel
from cksweep.inference.measuring import ModelRunner
from cksweep.inference.rerunning import as_recorded
from cksweep.problems.network import Reading
from cksweep.problems.variables import Variables
from cksweep.store.schema import LayerTime
from cksweep.tuning.choosing.preparing import prepared
from cksweep.tuning.running.workers import Workers

SAMPLES = 20  # in a turn
ROUNDS = 7

Sampler = Callable[[], list[float]]


def planned(written: whole_models.Written, device: Device, args: argparse.Namespace) -> Plan:
    """Plans as `cksweep infer` does. On a GPU, onnxruntime only checks the answer."""
    reading = Reading(**({"input_shape": written.input_shape} if written.input_shape else {}))
    (problem,) = work.whole_models(written.path, reading, Variables({}, dtype=args.dtype))
    experiment = Experiment(budget=BUDGET.model_copy(update={"trials": args.trials or BUDGET.trials}))
    *layers, own = model_tasks(experiment, CATALOG, problem, device, Restriction(), 1)
    if own.refusal:
        raise BadInput(own.refusal.reason)
    if device.type == "gpu":
        own = own.model_copy(update={"libraries": []})
    return with_trials_by_share(Plan(results=args.results, tasks=[*layers, own]))


def cuda_graphs(written: whole_models.Written, dtype: str) -> Iterator[tuple[str, Sampler]]:
    """Yields a sampler for each way to run the module. A sample is one replay and the wait for its end."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True

    def sampler(form: Any, *, compiled: bool) -> Sampler:
        module = copy.deepcopy(written.module).cuda().to(getattr(torch, dtype)).to(memory_format=form)
        inputs = [
            x.cuda().to(getattr(torch, dtype) if x.is_floating_point() else x.dtype) for x in written.example
        ]
        inputs = [x.to(memory_format=form) if has_images and x.ndim == 4 else x for x in inputs]
        module = torch.compile(module) if compiled else module
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            for _ in range(3):
                module(*inputs)
            with torch.cuda.graph(graph):
                module(*inputs)

        def once(_kept: Any = (module, inputs)) -> float:
            began = time.perf_counter()
            graph.replay()
            torch.cuda.synchronize()
            return time.perf_counter() - began

        return lambda: [once() for _ in range(SAMPLES)]

    has_images = any(isinstance(layer, torch.nn.Conv2d) for layer in written.module.modules())
    forms = {"": torch.contiguous_format} | ({", NHWC": torch.channels_last} if has_images else {})
    for name, form in forms.items():
        yield f"eager{name}", sampler(form, compiled=False)
    # The compiler chooses the layout itself. It is only spared converting the input and the weights.
    form = [*forms.values()][-1 if dtype == "float16" else 0]
    yield "compiled", sampler(form, compiled=True)


def warm_median(sampler: Sampler) -> float:
    sampler()
    return statistics.median(sampler())


class Entrant:
    """Our side of one line."""

    def __init__(
        self, written: whole_models.Written, device: Device, args: argparse.Namespace, stack: ExitStack
    ) -> None:
        self._plan, self._is_untuned = planned(written, device, args), args.untuned
        self._workers = stack.enter_context(closing(Workers(device)))
        self._runner = stack.enter_context(closing(ModelRunner(CATALOG, self._plan.models[0], self._workers)))

    def prepare(self) -> None:
        """Computes the reference, tunes the layers, and builds the model."""
        plan = self._plan
        untuned = plan.tunings if self._is_untuned else []
        if not untuned:
            self._runner.measurer.expectations()  # onnxruntime must not run beside the trials
            for task in prepared(CATALOG, plan.tunings, plan.results, self._workers):
                complete(CATALOG, task, plan.results, self._workers)
        self._winners = first_winners(CATALOG, plan.models[0], untuned, plan.results)
        self._runner.first_answer(self._winners)

    def row(self, peers: dict[str, Sampler], *, with_layers: bool) -> dict[str, Any]:
        """Checks and times the model as `infer` does, and then again in turns with any peers."""
        runner = self._runner
        record = self._record = (
            runner.record(self._winners) if self._is_untuned else runner.run(self._plan.results)
        )
        if not (record.best and record.model):
            raise BadInput(record.message)
        seconds = {"cksweep": record.best.median_s}
        seconds |= {run.name: run.time.median for run in record.libraries if run.time}
        if peers:
            parts, executable = as_recorded(record, record.task, CATALOG)
            loaded = LoadedModel(parts.steps, executable, self._workers, record.task.timeout_s)
            loaded.feed(runner.measurer.expectations().first.sample.inputs)
            samplers = {"cksweep": partial(loaded.sample, SAMPLES), **peers}
            seconds = in_turns({side: partial(warm_median, each) for side, each in samplers.items()}, ROUNDS)
        ours, *theirs = seconds.values()
        by_kind: Counter[str] = Counter()
        for layer in record.model.layers:
            by_kind[layer.kind] += layer.seconds
        return {
            "ratio": min(theirs) / ours if theirs else None,
            "seconds": seconds,
            **record.best.model_dump(include={"error", "arithmetic", "doubts"}),
            **record.model.model_dump(
                include={"launches": True, "resident": {"separate_launches", "separate_s"}}
            ),
            "by_kind": dict(by_kind.most_common()),
            **({"layers": [*map(self._in_words, record.model.layers)]} if with_layers else {}),
        }

    def _in_words(self, layer: LayerTime) -> str:
        assert self._record.model
        labels = {task.problem.key: task.problem.label for task in self._plan.tunings}
        winner = self._record.model.winners.get(layer.problem)
        what = f"{labels[layer.problem]}: {winner.name}" if winner else layer.name
        return f"{1e6 * layer.seconds:.1f} us, {layer.launches} x {layer.kind} {what}"


@contextmanager
def noting_errors(row: dict[str, Any]) -> Iterator[None]:
    """Puts any error into the model's row, so that the other models go on."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        row["message"] = f"{type(error).__name__}: {error}"


@contextmanager
def within(seconds: int) -> Iterator[None]:
    """Interrupts the block after so many seconds, unless that is 0."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(seconds)
    try:
        yield
    except KeyboardInterrupt:
        raise TimeoutError("it was interrupted, or ran out of --patience") from None
    finally:
        signal.alarm(0)


def measure(name: str, device: Device, args: argparse.Namespace, ready: Any, alone: Any, rows: Any) -> None:
    """Tunes and compiles beside the other models' processes, and then times with the machine to itself."""
    warnings.simplefilter("ignore")
    began = time.monotonic()
    if ready.parties > 1:  # each takes a lock of its own on the device, and its share of the cores
        builders = max(2, 2 * (os.cpu_count() or 1) // ready.parties)
        os.environ |= {"XDG_CACHE_HOME": str(args.results.resolve() / "caches" / name)}
        os.environ |= {"CKSWEEP_BUILDERS": str(builders), "TORCHINDUCTOR_COMPILE_THREADS": str(builders)}
    row: dict[str, Any] = {}
    with ExitStack() as stack:
        entrant, peers = None, {}
        with noting_errors(row), ThreadPoolExecutor(1) as thread:
            written = whole_models.written(name, args.models)
            ours = Entrant(written, device, args, stack)
            preparing = thread.submit(ours.prepare)
            if device.type == "gpu" and args.pytorch and written.module:
                with noting_errors(row), within(args.patience):
                    peers.update(cuda_graphs(written, args.dtype))
            preparing.result()
            entrant = ours
            print(f"{name}: ready after {time.monotonic() - began:.0f} s", file=sys.stderr)
        ready.wait()
        with alone, noting_errors(row):
            row |= entrant.row(peers, with_layers=args.layers) if entrant else {}
            print(name, {key: value for key, value in row.items() if key != "layers"}, file=sys.stderr)
        ready.wait()  # ending a process would disturb another's timing
    rows[name] = row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join(whole_models.GPU_MODELS | whole_models.CPU_MODELS)
    parser.add_argument(
        "work", nargs="*", help=f"{known}, or torchvision's NAME:BATCH; default: the device's"
    )
    parser.add_argument("--device", help="default: the first GPU, else the first device")
    parser.add_argument("--dtype", choices=["float32", "float16"], default="float32")
    parser.add_argument("--trials", type=int, help="the most for a layer; default: as for infer")
    parser.add_argument(
        "--untuned", action="store_true", help="take each layer's first start, with no search"
    )
    parser.add_argument(
        "--together", type=int, default=1, metavar="N", help="prepare N models side by side, on a GPU"
    )
    parser.add_argument("--patience", type=int, default=0, metavar="S", help="the most for compiling a peer")
    parser.add_argument("--no-pytorch", dest="pytorch", action="store_false", help="time only our side")
    parser.add_argument("--layers", action="store_true", help="also give each layer's time")
    parser.add_argument("--models", type=Path, default=Path("models"), help="the folder that keeps them")
    parser.add_argument("--results", type=Path, default=Path("results"))
    args = parser.parse_args()
    device = min(
        select(usable_devices(), [args.device] if args.device else []), key=lambda d: d.type != "gpu"
    )
    names = args.work or [*(whole_models.GPU_MODELS if device.type == "gpu" else whole_models.CPU_MODELS)]
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager:
        rows = manager.dict()
        for first in range(0, len(names), args.together):
            group = names[first : first + args.together]
            shared = device, args, context.Barrier(len(group)), context.Lock(), rows
            processes = [context.Process(target=measure, args=(name, *shared)) for name in group]
            for process in processes:
                process.start()
            for process in processes:
                process.join()
        lines = [{"work": name, **rows.get(name, {})} for name in names]
    if ratios := [line["ratio"] for line in lines if line.get("ratio")]:
        mean = math.prod(ratios) ** (1 / len(ratios))
        print(f"over {len(ratios)} models: mean {mean:.2f}, worst {min(ratios):.2f}", file=sys.stderr)
    about = {"device": device.name, "platform": device.platform, "driver": device.driver, "dtype": args.dtype}
    print(
        json.dumps(
            about | {"trials": 0 if args.untuned else args.trials or BUDGET.trials, "lines": lines}, indent=1
        )
    )


if __name__ == "__main__":
    with exit_on_error():
        main()
