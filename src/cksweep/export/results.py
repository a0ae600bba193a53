"""Records in other tools' formats: the auto-tuning community's T4 results, and CK's timer JSON."""

import json
from pathlib import Path

from cksweep.export.manifest import Json, describe_device, identifiers
from cksweep.export.selection import Selection, title
from cksweep.files import write_text
from cksweep.store.models import Record, Trial, TrialStatus, Winner

INVALIDITY: dict[TrialStatus, str] = {
    "ok": "correct",
    "wrong": "correctness",
    "out_of_bounds": "correctness",
    "build_error": "compile",
    "launch_error": "runtime",
    "crashed": "runtime",
    "timeout": "timeout",
    "skipped": "constraints",
}


def export_results(chosen: Selection, target: Path, kind: str, *, plain: bool) -> list[Path]:
    """A file for each record that has anything to say in this format."""
    written, records = [], chosen.records.values()
    for name, record in zip(identifiers(map(title, records)), records, strict=True):
        best = record.best_plain if plain else record.best
        folder = target / identifiers([record.task.device.id])[0].replace("_", "-")
        if kind == "t4" and record.trials:
            path, document = folder / f"{name}.t4.json", t4_results(record)
        elif kind == "ck" and best:
            path, document = folder / name / "tmp-ck-timer.json", ck_timer(record, best)
        else:
            continue
        write_text(path, json.dumps(document, indent=1) + "\n")
        written.append(path)
    return written


def t4_results(record: Record) -> Json:
    """Times are in milliseconds, as Kernel Tuner writes them."""
    task = record.task
    metadata = {
        "timeunit": "milliseconds",
        "tuner": "cksweep",
        "device": describe_device(task.device),
        "problem": task.problem.model_dump(include={"program", "label", "inputs", "dtype", "seed", "flops"}),
        "caches": task.caches,
        "best": record.best and _configuration(record.best),
    }
    return {
        "schema_version": "1.0.0",
        "metadata": metadata,
        "results": [_t4(record, t) for t in record.trials],
    }


def _configuration(result: Trial | Winner) -> Json:
    return {"variant": result.variant, **result.config}


def _t4(record: Record, trial: Trial) -> Json:
    """A winner has its final's samples. Of any other trial only the median is stored."""
    final = next((w for w in (record.best, record.best_plain) if w and w.name == trial.name), None)
    median_s = (final or trial).median_s
    runtimes = final.samples_s if final else [median_s] if median_s else []
    measured: list[tuple[str, object, str]] = [("message", trial.message, "")]
    if median_s:
        rate = record.task.problem.flops / median_s / 1e9
        measured = [
            ("time", 1e3 * median_s, "ms"),
            ("GFLOP/s", rate, "GFLOP/s"),
            ("error", (final or trial).error, ""),
        ]
    return {
        **({"timestamp": final.measured_at} if final else {}),
        "configuration": _configuration(trial),
        "objectives": ["time"],
        "times": {"runtimes": [1e3 * seconds for seconds in runtimes], "total": 1e3 * trial.seconds},
        "invalidity": INVALIDITY[trial.status],
        "correctness": int(trial.status == "ok"),
        "measurements": [{"name": n, "value": v, "unit": unit} for n, v, unit in measured if v is not None],
    }


def ck_timer(record: Record, best: Winner) -> Json:
    """Times are in seconds."""
    problem, device = record.task.problem, record.task.device
    kernels = [launch["kernel"] for launch in best.schedule.get("launches", [])]
    each = best.launches_s or [best.median_s] * (len(kernels) <= 1)
    state = {
        **problem.inputs,
        **problem.model_dump(include={"program", "dtype", "seed"}),
        "device_name": device.name,
        "platform_name": device.platform,
        "driver_version": device.driver,
        "kernels": kernels,
        **best.model_dump(include={"variant", "config", "gflops", "gbps", "error", "arithmetic", "clock"}),
        **best.model_dump(include={"ci_low_s", "ci_high_s", "prepare_s"}),
    }
    times = {f"execution_time_kernel_{at}": seconds for at, seconds in enumerate(each)}
    return {"execution_time": best.median_s, **times, "run_time_state": state}
