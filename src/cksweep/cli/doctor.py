"""`cksweep doctor`."""

import os
import platform
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.cli.arguments import Commands
from cksweep.devices.device import Device
from cksweep.devices.discovery import NO_DEVICE, discover
from cksweep.devices.link import WorkerError
from cksweep.devices.remote import adb
from cksweep.devices.selection import select
from cksweep.errors import DeviceError
from cksweep.experiments.experiment import PROBE_SUITE, Budget, Experiment, load_suite
from cksweep.experiments.plan import Restriction, Task, make_task
from cksweep.experiments.task_space import TaskSpace
from cksweep.experiments.work import problems_of, whole_models
from cksweep.files import DATA_ROOT
from cksweep.inference.completing import complete
from cksweep.problems.network import Reading
from cksweep.problems.problem import Problem, WholeModel
from cksweep.problems.variables import Variables, read_variables
from cksweep.report import cells
from cksweep.report.output.terminal import tell
from cksweep.store.records import any_outcome
from cksweep.store.scrubbing.texts import TextScrubber, public_device
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.running.cooling import Thermostat
from cksweep.tuning.running.workers import Workers

PACKAGES = ("cksweep", "pyopencl", "numpy", "snakemake", "ziglang")
CLOCKS = {
    "event": "its event times agree with the wall clock",
    "scaled": "its event times are ticks of 24 MHz, and are scaled to seconds",
    "wall": "its event times are false, so the wall clock is used, which includes the cost of a launch",
}
SUITES = ("doctor", PROBE_SUITE)
SMALL_NET = DATA_ROOT / "workflow" / "suites" / "doctor.prototxt"
FEW_TOKENS = Reading(input_shape={"prompt": (8,), "generate": (4,), "tokens": (8,), "context": (64,)})
SHARING = """
To share what a device can do, run these, and attach the last folder to an issue with this report.
It names no serial, address, user or path.
  snakemake all
  cksweep record results shared-run --device ID --hardware 'the phone or the card'"""


def add_commands(commands: Commands) -> None:
    add = commands.add(doctor, "device").add_argument
    add("programs", nargs="*", metavar="PROGRAM", help="test only these built-in programs")


def doctor(args: Namespace) -> int:
    """Test each device from end to end, and print a report to paste into a bug report."""
    variables = read_variables(os.environ, Catalog())
    catalog = Catalog(DATA_ROOT)
    wanted = [catalog.canonical(name) for name in getattr(args, "programs", [])]
    problems = [problem for problem in problems_to_try(catalog) if problem.program in wanted or not wanted]
    patterns = args.device or variables.devices
    survey = discover(variables.remotes, patterns, variables.platform_id)
    _line("system", f"{platform.platform()}, Python {platform.python_version()}")
    _line("packages", ", ".join(map(_package, PACKAGES)))
    _line("adb", "found" if adb.program() else f"phones cannot be reached: {adb.NO_ADB}")
    _line("ssh", "found" if shutil.which("ssh") else "not found")
    scrubber = TextScrubber(survey.devices, survey.remotes)
    for fault in survey.faults:
        _line("UNUSABLE", scrubber.message(fault))
    if not survey.devices:
        _line("UNUSABLE", NO_DEVICE)
        return 1
    passed = []
    for device in select(survey.devices, patterns, variables.platform_id, variables.device_id):
        _describe(device)
        with closing(Workers(device)) as workers, tempfile.TemporaryDirectory() as results:
            passed.append(works := _probe(workers))
            for task in paths(catalog, problems, device) if works else ():
                passed.append(_test(catalog.program(task.problem.program), task, workers, Path(results)))
            if works and not wanted:
                passed += _test_models(catalog, workers, Path(results))
    print(f"\n{sum(passed)} of {len(passed)} tests passed; {len(survey.faults)} unusable.")
    if not wanted:
        print(SHARING)
    return int(not all(passed) or (bool(survey.faults) and not patterns))


def _line(label: str, text: str) -> None:
    tell(" ".join(text.split()), f"{label:<12} ")


def _public(message: object, device: Device) -> str:
    return TextScrubber([device]).message(str(message))


def _package(name: str) -> str:
    with suppress(PackageNotFoundError):
        return f"{name} {version(name)}"
    return f"no {name}"


def _describe(device: Device) -> None:
    """Prints a device's facts. Its serial and address are left out, since the report may be made public."""
    print(f"\n{device.id}")
    _line("device", f"{device.name} ({device.type}, {device.transport}); {device.version}")
    _line("driver", f"{device.platform}; {device.driver}")
    if remote := public_device(device).host:
        _line("host", "; ".join(filter(None, [remote.model, remote.soc, remote.system, remote.build])))
        _line("hint", "high performance" if device.performance_hint else "none offered")
        conditions = Thermostat(device).read()
        readings = conditions.model_dump(exclude_none=True) if conditions else {}
        _line("conditions", ", ".join(f"{name}={value}" for name, value in readings.items()) or "unreadable")
    _line(
        "limits",
        f"{device.compute_units} units, groups of {device.max_group_size}, "
        f"{device.local_bytes >> 10} KiB local, "
        f"{device.global_bytes >> 20} MiB global, images of {'x'.join(map(str, device.max_image_shape))}",
    )
    _line("extensions", " ".join(device.extensions))


def _probe(workers: Workers) -> bool:
    """Prints what the device's clock is worth, and how it rounds."""
    try:
        workers.reserve()
        clock = workers.open("float32")[0].clock
        _line("clock", CLOCKS[clock])
        quirks = sorted(workers.quirks(["float16"]))
    except (WorkerError, DeviceError) as error:
        _line("FAILED", f"cksweep's own kernels do not run: {_public(error, workers.device)}")
        return False
    _line("arithmetic", ", ".join(quirks) or "rounds to nearest, and keeps subnormals")
    return True


def problems_to_try(catalog: Catalog) -> list[Problem]:
    return [problem for suite in SUITES for problem in problems_of(load_suite(suite), catalog, Variables({}))]


def paths(catalog: Catalog, problems: Sequence[Problem], device: Device) -> Iterator[Task]:
    """Yields one trial of each variant that a sweep would try, in each type, direction and layout."""
    seen = set()
    for problem in problems:
        program = catalog.program(problem.program)
        whole = make_task(program, problem, device, Budget(trials=1), Restriction(lossy=True))
        choices = [value for value in problem.inputs.values() if isinstance(value, str)]
        for start in () if whole.refusal else TaskSpace(program, whole).starts():
            path = (problem.program, problem.dtype, start.variant, *choices)
            if path not in seen:
                seen.add(path)
                yield make_task(
                    program,
                    problem,
                    device,
                    whole.budget,
                    Restriction(variant=start.variant, warm_start=False),
                )


def _test(program: Program, task: Task, workers: Workers, results: Path) -> bool:
    """Builds, checks and times the task's first configuration. One that the device has no room for passes."""
    record = tune(program, task, results, workers=workers).record
    about = f"{task.problem.label} {task.problem.dtype}"
    if best := record.best:
        figures = f"{cells.variant(best)}, {cells.duration(best.median_s)}, error {cells.error(best.error)}"
        _line(program.name, f"ok: {about}, {figures}")
    else:
        outcome = "FAILED" if record.status == "failed" else "skipped"
        message = _public(record.message, task.device)
        _line(program.name, f"{outcome}: {about}, {task.restriction.variant}: {message}")
    return record.status != "failed"


def _test_models(catalog: Catalog, workers: Workers, results: Path) -> list[bool]:
    """Runs a small convolutional net and a tiny language model whole, in float16 and with no search."""
    try:
        from cksweep.models.importers.gguf.seeded import TINY, write_seeded
    except ModuleNotFoundError:
        _line("model", "skipped: whole models need the gguf extra")
        return []
    write_seeded(TINY, results / "tiny.gguf")
    files = {SMALL_NET: Reading(), results / "tiny.gguf": FEW_TOKENS}
    halves = Variables({}, dtype="float16")
    models = [model for file, reading in files.items() for model in whole_models(file, reading, halves)]
    return [_test_model(catalog, model, workers, results) for model in models]


def _test_model(catalog: Catalog, model: WholeModel, workers: Workers, results: Path) -> bool:
    from cksweep.experiments.model_tasks import model_tasks  # the other tests need no onnx

    experiment = Experiment(budget=Budget(trials=1))
    *layers, own = model_tasks(experiment, catalog, model, workers.device, Restriction(), 1)
    own = own.model_copy(update={"libraries": []})
    for task in (*layers, own):
        complete(catalog, task, results, workers)
    record = any_outcome(own, results)
    if best := record.best:
        _line("model", f"ok: {model.label}, {cells.duration(best.median_s)}, error {cells.error(best.error)}")
    else:
        _line("model", f"FAILED: {model.label}: {_public(record.message, workers.device)}")
    return bool(best)
