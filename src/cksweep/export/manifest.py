"""The description of exported operations, from which the .cl files and the C header are made."""

import re
from collections.abc import Iterable

from cksweep.catalog.sources import INCLUDE, INCLUDE_BY_MACRO
from cksweep.devices.device import Device
from cksweep.errors import BadInput
from cksweep.executable.executable import Executable
from cksweep.export.digests import Json
from cksweep.store.operations import StoredOperation
from cksweep.store.schema import Winner
from cksweep.store.scrubbing.results import Scrubber
from cksweep.store.scrubbing.texts import public_device
from cksweep.tuning.running.builders import LATE, Build

DEFINE = re.compile(r"(?<!\S)-D ?([A-Za-z_]\w*)(?:=([\w.+-]+))?(?!\S)")
INCLUDE_FOLDER = re.compile(r"""(?<!\S)-I ?("[^"]*"|'[^']*'|\S+)""")
MEASURED = {"median_s", "ci_low_s", "ci_high_s", "prepare_s", "error", "arithmetic", "measured_at"}
NEEDS_EDIT = """#ifndef TUNED_EDITS_PTX
#error "Built plainly, this gives wrong answers: its PTX must be edited. See tuned_build_source in kernels.h."
#endif
"""


def identifiers(titles: Iterable[str]) -> list[str]:
    """Returns a name for each title that is fit for C and for a file, and distinct in any letter case."""
    names: dict[str, str] = {}
    for title in titles:
        words = re.findall(r"[A-Za-z0-9]+", title)
        stem = "_".join(words)[:60].rstrip("_") or "operation"
        name, count = stem, 1
        while name.lower() in names:
            count += 1
            name = f"{stem}_{count}"
        names[name.lower()] = name
    return list(names.values())


def describe_device(device: Device) -> Json:
    """Returns the manifest's entry for a device, which says what it is and nothing of whose it is."""
    about = device.model_dump(include={"id", "name", "type", "platform", "version", "driver"})
    host = public_device(device).host
    return about | {"host": host and host.model}


def stand_alone(stored: StoredOperation) -> tuple[str, str]:
    """Returns the source with its defines written in, and the build options that remain."""
    return with_defines(Build(stored.source, stored.options), stored.record.task.device)


def with_defines(build: Build, device: Device) -> tuple[str, str]:
    """Does what `stand_alone` does, for any build on this device."""
    if objection := outside_header(build, device):
        raise BadInput(objection)
    options = INCLUDE_FOLDER.sub("", _all_options(build, device))  # their headers are in the source
    defines = {}
    if not re.search(r"""["']|(?<!\S)-U""", options):  # whose meaning depends on what is around them
        defines = {name: value or "1" for name, value in DEFINE.findall(options)}
        options = DEFINE.sub("", options)
        options = " ".join(options.split())
    lines = [f"#define {name} {value}\n" for name, value in defines.items()]
    if LATE.search(build.source):
        lines.insert(0, NEEDS_EDIT)
    return "".join(lines) + build.source, options.strip()


def outside_header(build: Build, device: Device) -> str | None:
    """Says which header keeps a source from being built elsewhere, if any does.

    An <x.h> that was not inlined is in no -I folder of this machine. So it is the driver's own, unless the
    driver has searched those folders on a remote.
    """
    code = INCLUDE.sub(lambda match: match[0] if match["angled"] else "", build.source)  # without comments
    if by_macro := INCLUDE_BY_MACRO.search(code):
        line = code[by_macro.start() :].partition("\n")[0].strip()
        return f"`{line}` cannot be inlined; name the header itself, under an #if where it varies"
    angled = INCLUDE.search(code)
    if angled and device.remote and INCLUDE_FOLDER.search(_all_options(build, device)):
        return f"<{angled['angled']}> cannot be inlined; copy it into the program's folder, or drop the -I"
    return None


def _all_options(build: Build, device: Device) -> str:
    return f"{build.options} {device.environment.get('PYOPENCL_BUILD_OPTIONS', '')}"


def describe_program(name: str, build: Build, device: Device, *, binary: bool) -> Json:
    """Returns the manifest's fields that say how to build a program from the files of this name."""
    ptx_target = LATE.search(build.source)
    return {
        "source": f"{name}.cl",
        "binary": f"{name}.bin" if binary else None,
        "options": with_defines(build, device)[1],
        "ptx_target": ptx_target[1] if ptx_target else None,
    }


def describe(name: str, stored: StoredOperation, *, binary: bool = False) -> Json:
    """Returns the manifest's entry for an operation: all that it takes to build and launch it."""
    record, result = stored.record, stored.result
    public = Scrubber([record]).task(record.task)
    problem = public.problem
    return {
        "name": name,
        "program": problem.program,
        "problem": problem.label,
        **problem.model_dump(include={"inputs", "dtype", "flops"}),
        **result.candidate.model_dump(),
        "factors": public.treatment.factors,
        **describe_program(name, Build(stored.source, stored.options), record.task.device, binary=binary),
        **describe_executable(stored.executable()),
        "tolerance": stored.tolerance,
        "driver": record.task.device.driver,
        **(result.model_dump(include=MEASURED) if isinstance(result, Winner) else {"median_s": None}),
    }


def describe_executable(executable: Executable) -> Json:
    return {"tensor_count": sum(buffer.is_tensor for buffer in executable.buffers), **executable.as_json()}
