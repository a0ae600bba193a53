"""Records in other tools' formats: the auto-tuning community's T4 results, and CK's timer JSON."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cksweep.errors import warn
from cksweep.experiments.plan import METHOD
from cksweep.export.digests import Json
from cksweep.export.layers import Selection, title
from cksweep.export.manifest import describe_device, identifiers
from cksweep.files import write_text
from cksweep.store.schema import Record, Trial, TrialStatus, Winner
from cksweep.store.scrubbing.results import Scrubber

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


class ResultFormat(NamedTuple):
    """Another tool's format. `text` gets a record and its winner, and returns None to write no file."""

    about: str
    path: str  # within the device's folder; {name} stands for the problem
    text: Callable[[Record, Winner | None], str | None]


def export_results(chosen: Selection, target: Path, kind: str, *, plain: bool) -> list[Path]:
    """Writes a file for each record that has anything to say in this format, and lists the files."""
    wanted = FORMATS[kind]
    private = chosen.cells or [*chosen.records.values()]
    if older := [title(record) for record in private if record.method < METHOD]:
        warn(f"{', '.join(older)}: these measurements are an earlier release's, which checked less strictly")
    records = [*map(Scrubber(private).record, private)]
    titles = [f"{title(record)} {record.task.treatment.cell}" for record in records]
    written = []
    for name, record in zip(identifiers(titles), records, strict=True):
        text = wanted.text(record, record.best_plain if plain else record.best)
        if text is not None:
            folder = target / identifiers([record.task.device.id])[0].replace("_", "-")
            path = folder / wanted.path.format(name=name)
            write_text(path, text)
            written.append(path)
    return written


def t4_results(record: Record) -> Json:
    """Returns a record's trials as a T4 document. Times are in milliseconds, as Kernel Tuner writes them."""
    task = record.task
    metadata = {
        "timeunit": "milliseconds",
        "tuner": "cksweep",
        "device": describe_device(task.device),
        "problem": task.problem.model_dump(include={"program", "label", "inputs", "dtype", "seed", "flops"}),
        "caches": task.caches,
        **({"factors": task.treatment.factors} if task.treatment.factors else {}),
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
    """Returns a trial's entry. A winner has its final's samples; of other trials only the median is kept."""
    final = next((w for w in (record.best, record.best_plain) if w and w.name == trial.name), None)
    median_s = (final or trial).median_s
    runtimes = []
    if final:
        runtimes = final.samples_s
    elif median_s:
        runtimes = [median_s]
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
    """Returns a winner as CK's timer JSON. Times are in seconds."""
    problem, device = record.task.problem, record.task.device
    kernels = [launch["kernel"] for launch in best.schedule.get("launches", [])]
    launches_s = best.launches_s
    if not launches_s and len(kernels) <= 1:
        launches_s = [best.median_s]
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
    times = {f"execution_time_kernel_{at}": seconds for at, seconds in enumerate(launches_s)}
    return {"execution_time": best.median_s, **times, "run_time_state": state}


def _t4_text(record: Record, best: Winner | None) -> str | None:
    return json.dumps(t4_results(record), indent=1) + "\n" if record.trials else None


def _ck_text(record: Record, best: Winner | None) -> str | None:
    return json.dumps(ck_timer(record, best), indent=1) + "\n" if best else None


# By the name that `cksweep export --format` takes.
FORMATS = {
    "t4": ResultFormat("T4 tuning results", "{name}.t4.json", _t4_text),
    "ck": ResultFormat("CK's timer JSON", "{name}/tmp-ck-timer.json", _ck_text),
}
