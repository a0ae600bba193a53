"""Results folders with invented times, written through the real store, for tests of what reads them."""

import math
import random
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import ModelTask, Plan, Treatment, layer_paths, make_task
from cksweep.files import digest, write_text
from cksweep.problems.problem import WholeModel, make_problem
from cksweep.store.folders import note_asked
from cksweep.store.records import write_record, write_transfers
from cksweep.store.schema import (
    LayerTime,
    LibraryRun,
    Measurement,
    ModelRecord,
    ModelRun,
    Record,
    Transfers,
    Trial,
    Winner,
)
from cksweep.support.layout import PLAN
from cksweep.support.stats import Summary

LIMITS = {
    "compute_units": 8,
    "max_group_size": 256,
    "max_group_shape": (256, 256, 256),
    "local_bytes": 1 << 15,
    "global_bytes": 1 << 33,
    "max_buffer_bytes": 1 << 31,
    "vector_width": 1,
}


def device(id_, **about):
    named = {"id": f"{id_}-abc123", "name": id_.title(), "type": "gpu", "platform": "Made up", "driver": "1"}
    return Device(**LIMITS | named | about)


def task(on, program="softmax", *, trials=4, seed=None, caches="warm", catalog=None, factors=None, **inputs):
    loaded = (catalog or Catalog()).program(program)
    problem = make_problem(loaded, inputs, None, seed)
    return make_task(
        loaded, problem, on, Budget(trials=trials), None, caches, Treatment(factors=factors or {})
    )


def record(of, seconds, *, day=1, source="kernel", **winner):
    """A failed one if `seconds` is None. Of the two parameters, only WG matters."""
    rng = random.Random(of.key)
    configs = [{"WG": 1 << at % 4, "UNROLL": 1 + at // 4} for at in range(of.budget.trials)]
    rng.shuffle(configs)
    if seconds is None:
        log = "<source>:3:5: error: use of undeclared identifier 'oops'\n    oops;\n    ^"
        trials = [Trial(variant="plain", config=c, status="build_error", message=log) for c in configs]
        return Record(task=of, status="failed", message="no trial passed", trials=trials, ended_by="trials")
    trials = [
        Trial(variant="plain", config=c, status="ok", median_s=seconds * math.sqrt(c["WG"])) for c in configs
    ]
    best = Winner(
        **min(trials, key=lambda trial: trial.median_s).candidate.model_dump(),
        median_s=seconds,
        ci_low_s=seconds * 0.98,
        ci_high_s=seconds * 1.03,
        gflops=of.problem.flops / seconds / 1e9,
        gbps=of.problem.bytes_moved / seconds / 1e9,
        error=1e-7,
        samples_s=[seconds * rng.uniform(0.98, 1.03) for _ in range(15)],
        clock="event",
        prepare_s=None,
        arithmetic="",
        tolerance=1,
        measured_at=f"2020-01-{day:02}T12:00:00+00:00",
        options="",
        schedule={},
    ).model_copy(update=winner)
    return Record(
        task=of,
        status="ok",
        best=best,
        best_plain=best,
        trials=trials,
        ended_by="trials",
        sources={"plain": source},
    )


def model(on, seconds, step="c1", *, label="net.onnx", layers=(), **run):
    """A whole model's record. onnxruntime takes 3 ms beside it, and `layers` are its layers' records."""
    layer = task(on)
    source = {"file": str(Path(label).absolute()), "batch": 2, "input_shape": {"": [2, 8]}}
    about = layer.problem.model_dump() | {"program": "model", "label": label, "source": source}
    times = {
        "time": Summary(3e-3, 2e-3, 4e-3),
        "speedup": Summary(*[3e-3 / seconds] * 3),
        "winner_s": seconds,
    }
    theirs = LibraryRun(name="onnxruntime", version="1", status="ok", **times)
    steps = [LayerTime(name=step, kind="conv", problem="", launches=1, seconds=seconds / 2)]
    costs = {"launches": 1, "peak_bytes": 3 << 20, "build_s": 7, "load_s": 0.25, "layers": steps}
    asked = ModelTask(
        problem=WholeModel(**about | {"inputs": {"model": label}}),
        device=on,
        budget=layer.budget,
        key=digest(label),
        libraries=[theirs.library],
        layers=layer_paths([each.task for each in layers]),
    )
    return ModelRecord(
        task=asked,
        status="ok",
        verdict="ok",
        best=Measurement(**record(layer, seconds).best.model_dump()),
        model=ModelRun(layout="nchw", steps="", limit=1, winners={}, **costs | run),
        libraries=[theirs],
        rests_on="0",
    )


def store(path, *records):
    """As `cksweep run` leaves them."""
    for each in records:
        write_record(each, path)
    return path


def sweep(path, records, *, refused=(), probes=(), networks=(), visits=None):
    tasks = [*(each.task for each in records), *refused]
    plan = Plan(
        results=path,
        tasks=tasks,
        probes=[each.task for each in probes],
        networks=networks,
        portability=bool(visits),
    )
    for each in plan.devices if visits else ():
        own = {t.key: visits[t.key] for t in tasks if t.device == each and t.key in visits}
        write_transfers(Transfers(device=each.id, visits=own), records, path)
    write_text(path / PLAN, plan.model_dump_json())
    note_asked(plan)
    return store(path, *records, *probes)
