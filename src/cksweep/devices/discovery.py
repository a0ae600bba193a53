"""Asks each driver and remote, in a process of its own, for its devices, and gives them stable ids."""

import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from cksweep.devices.address import Remote
from cksweep.devices.device import Device, DeviceType
from cksweep.devices.driver_settings import HARMLESS, cpu_limits, driver_variables
from cksweep.devices.drivers import Driver, installed_drivers, vendor_folders
from cksweep.devices.link import Refused, WorkerError
from cksweep.devices.protocol import PLATFORM_NOT_FOUND
from cksweep.devices.remote.survey import (
    RemoteReply,
    ask_remote,
    could_mean_a_phone,
    phones_meant,
    with_attached,
)
from cksweep.devices.spares import borrowed_worker
from cksweep.errors import DeviceError
from cksweep.files import digest

PATIENCE_S = 30
SHORT_NAMES = {"Portable Computing Language": "pocl"}
NO_DEVICE = (
    "no usable OpenCL device. Install your GPU vendor's OpenCL driver, or PoCL for the CPU: "
    "`apt install pocl-opencl-icd` on Debian and Ubuntu, `conda install -c conda-forge pyopencl pocl` on "
    "macOS and elsewhere. (PyPI's PoCL, which comes with cksweep, exists only for Linux on x86-64.)"
)
NO_LINKER = (
    "the embedded PoCL links kernels with `ld`, which is not on PATH. "
    "Install binutils: `apt install binutils`, or `dnf install binutils`."
)
UNKNOWN_CPU = "this PoCL's LLVM is older than the CPU and cannot compile for it. Install a newer PoCL."
NO_DEVICES = {
    "rusticl": "It lists a device only if RUSTICL_ENABLE names its Mesa driver, such as radeonsi, iris, "
    "freedreno or llvmpipe. For llvmpipe in Mesa 22, set LP_CL=1 too.",
    "Portable Computing Language": "Check POCL_DEVICES, and that its cache folder (POCL_CACHE_DIR, else "
    "~/.cache/pocl) can be created.",
}
NO_HARDWARE = "Check that the hardware is present and you may access it."
TOO_OLD = "has only {}, and cksweep needs OpenCL 1.2. Install a newer driver; Mesa's is rusticl."
OLD_VERSION = re.compile(r"OpenCL 1\.[01]\b")
# As in "AMD Radeon RX 6800 (radeonsi, navi21, LLVM 15.0.6, DRM 3.49, 6.1.0-13-amd64)".
MESA_VERSIONS = re.compile(r"(?<=\()LLVM [\d.]+, |, (LLVM |DRM )?\d+\.\d[^,)]*")

Properties = dict[str, str]
Platform = tuple[Properties, list[Properties]]


@dataclass
class Survey:
    """The devices that were found, and what could not be used."""

    devices: list[Device] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # what cannot be used, each with a likely fix
    remotes: list[Remote] = field(default_factory=list)  # all that were asked


def discover(
    named: Sequence[Remote] = (), patterns: Sequence[str] = (), platform_id: int | None = None
) -> Survey:
    """Finds the local devices, those of the `named` remotes, and those of attached phones.

    Asking a phone puts the agent on it, so only those are asked that the patterns and the platform's index
    could choose.
    """
    survey = Survey()
    drivers = installed_drivers()
    remotes = list(dict.fromkeys(named))
    boards = [remote for remote in remotes if remote.transport != "adb"]
    with ThreadPoolExecutor(max_workers=16) as pool:
        answers = pool.map(_ask, drivers)
        replies = pool.map(ask_remote, boards)
        for driver, answer in zip(drivers, answers, strict=True):
            if isinstance(answer, str):
                survey.faults.append(f"driver {driver.library} (from {driver.origin}): {answer}")
            else:
                add_platforms(survey, driver, answer)
        _add_remotes(survey, boards, replies)
        phones = _phones_to_ask(survey, [r for r in remotes if r not in boards], patterns, platform_id)
        _add_remotes(survey, phones, pool.map(ask_remote, phones))
    if not (drivers or survey.devices):
        places = ", ".join(map(str, vendor_folders()))
        survey.faults.append(
            f"no OpenCL driver is named in OCL_ICD_FILENAMES, or by an .icd file in {places}"
        )
    return survey


def _phones_to_ask(
    survey: Survey, named: list[Remote], patterns: Sequence[str], platform_id: int | None
) -> list[Remote]:
    """Lists the named and attached phones that could be chosen beside the survey's devices."""
    open_patterns = [pattern for pattern in patterns if could_mean_a_phone(pattern, survey.devices)]
    platform_is_found = any(device.platform_id == platform_id for device in survey.devices)
    if platform_is_found or (patterns and not open_patterns):
        return []
    phones = named
    try:
        phones = with_attached(named)
    except DeviceError as error:
        survey.faults.append(f"phones cannot be listed: {error}")
    if not patterns or platform_id is not None:  # a platform's index counts all phones before it
        return phones
    meant = {phone for pattern in open_patterns for phone in phones_meant(pattern, phones)}
    return [phone for phone in phones if phone in meant]


def _add_remotes(survey: Survey, remotes: Sequence[Remote], replies: Iterable[RemoteReply | str]) -> None:
    survey.remotes += remotes
    for remote, reply in zip(remotes, replies, strict=True):
        if isinstance(reply, str):
            survey.faults.append(f"{remote}: {reply}")
        else:
            add_platforms(survey, Driver(remote.library, str(remote)), reply.description, reply)


def _ask(driver: Driver) -> list[tuple[str, str]] | str:
    """Returns the driver's description of itself, or why it gives none."""
    if driver.is_embedded_pocl and not shutil.which("ld"):
        return NO_LINKER
    with borrowed_worker(driver.library) as worker:
        worker.link.allow(PATIENCE_S)
        try:
            return worker.describe()
        except WorkerError as error:
            if isinstance(error, Refused) and error.code == PLATFORM_NOT_FOUND:
                return (
                    "the library is missing, cannot be loaded or finds no hardware. "
                    f"Reinstall the driver, or remove it from {driver.origin}."
                )
            return f"{error}. Reinstall or update the driver."


def clean(text: str) -> str:
    """Removes the NULs and spaces with which drivers pad their names."""
    spaced = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)
    return " ".join(spaced.split())


def add_platforms(
    survey: Survey, driver: Driver, description: list[tuple[str, str]], far: RemoteReply | None = None
) -> None:
    """Adds a driver's devices and faults to the survey. `far` is the reply of the remote that it is on."""
    twins: Counter[str] = Counter()
    for library_platform, (platform, devices) in enumerate(_split(description)):
        about = f"platform {platform['platform']} (from {driver.origin})"
        if old := OLD_VERSION.match(platform["platform_version"]):
            survey.faults.append(f"{about} {TOO_OLD.format(old[0])}")
            continue
        if not devices:
            advice = NO_DEVICES.get(platform["platform"], NO_HARDWARE)
            survey.faults.append(f"{about} has no devices. {advice}")
        platform_id = max((device.platform_id + 1 for device in survey.devices), default=0)
        for device_id, own in enumerate(devices):
            if "0" in (own["available"], own["compiler_available"]):
                survey.faults.append(f"device {own['device']} is busy or has no compiler. Check its driver.")
                continue
            if old := OLD_VERSION.match(own["version"]):
                survey.faults.append(f"device {own['device']} {TOO_OLD.format(old[0])}")
                continue
            if re.search(r"HSTR: .*x86_64.*-generic$", own["version"]):
                survey.faults.append(f"device {own['device']} (from {driver.origin}): {UNKNOWN_CPU}")
                continue
            where = [far.remote.transport, far.site.host.serial, _generation(own)] if far else []
            identity = digest(
                [platform["platform"], own["vendor"], _lasting_name(platform | own), own["uuid"], *where]
            )
            twins[identity] += 1
            found = _device(platform | own, f"{identity} {twins[identity]}", survey.devices)
            if found:
                place = {"library": driver.library, "library_platform": library_platform}
                place |= {"platform_id": platform_id, "device_id": device_id}
                if far:
                    place |= _remote_fields(far, found)
                survey.devices.append(found.model_copy(update=place))


def _remote_fields(far: RemoteReply, device: Device) -> dict[str, Any]:
    """Returns the fields in which a device on a remote system differs from a local one."""
    given = dict(far.remote.variables)
    environment = driver_variables(far.site.environment | given, device.platform)
    environment |= {name: value for name, value in given.items() if not HARMLESS.fullmatch(name)}
    if device.type == "cpu" and far.site.cores:
        environment["cores"] = far.site.cores
    return {
        "transport": far.remote.transport,
        "remote": far.remote,
        "host": far.site.host,
        "environment": environment,
        "performance_hint": "cl_qcom_perf_hint" in device.extensions,
    }


def _split(description: list[tuple[str, str]]) -> list[Platform]:
    """Groups a description's names and values by platform and device."""
    platforms: list[Platform] = []
    current: Properties = {}
    for name, value in description:
        if name == "platform":
            current = {}
            platforms.append((current, []))
        elif name == "device":
            current = {}
            platforms[-1][1].append(current)
        current[name] = clean(value)
    return platforms


def _device(about: Properties, identity: str, known: list[Device]) -> Device | None:
    """Makes a device, or returns None for one already found through another listing of its driver.

    The id leaves out the driver's version, so that it outlives an update, unless two versions are installed.
    """
    slug = _slug(about["platform"], _generation(about) or _lasting_name(about))
    compiler = re.search(r"Compiler (\w+(\.\w+)+)", about["driver_version"])
    versions = (about["platform_version"], about["driver_version"])
    taken = {device.id: (device.platform_version, device.driver) for device in known}
    usual_id = f"{slug}-{digest(identity, 6)}"
    versioned_id = f"{slug}-{digest([identity, versions], 6)}"
    if versions in (taken.get(usual_id), taken.get(versioned_id)):
        return None
    kind = _type(int(about["type"]))
    environment = driver_variables(os.environ, about["platform"])
    if kind == "cpu":
        environment |= cpu_limits()
    return Device(
        id=versioned_id if usual_id in taken else usual_id,
        name=about["device"],
        type=kind,
        platform=about["platform"],
        driver=about["driver_version"],
        uuid=about["uuid"],
        vendor=about["vendor"],
        version=about["version"],
        platform_version=about["platform_version"],
        generation=_generation(about),
        compiler=compiler[1] if compiler else "",
        compute_units=int(about["max_compute_units"]),
        max_group_size=int(about["max_work_group_size"]),
        max_group_shape=tuple(map(int, about["max_work_item_sizes"].split())),
        local_bytes=int(about["local_mem_size"]),
        global_bytes=int(about["global_mem_size"]),
        max_buffer_bytes=int(about["max_mem_alloc_size"]),
        cache_bytes=int(about.get("l2_cache_size_nv") or about.get("global_mem_cache_size") or 0),
        max_image_shape=_image_shape(about),
        vector_width=int(about["native_vector_width_float"]),
        extensions=(*about["extensions"].split(), *_instruction_sets(about)),
        environment=environment,
    )


def _lasting_name(about: Properties) -> str:
    """Returns a device's name without the versions of LLVM, DRM and Linux that Mesa puts into it."""
    return MESA_VERSIONS.sub("", about["device"]) if about["platform"] == "rusticl" else about["device"]


def _instruction_sets(about: Properties) -> list[str]:
    """Lists the names for a variant's `needs` that say which inline PTX an NVIDIA GPU takes."""
    if "cl_nv_device_attribute_query" not in about["extensions"]:
        return []
    capability = 10 * int(about["compute_capability_major_nv"]) + int(about["compute_capability_minor_nv"])
    names = []
    if 70 <= capability < 80:  # Volta and Turing, which have no variants of their own
        names.append("nv_sm_7x")
    if capability >= 80:
        names.append("nv_sm_80")
    if capability == 90:
        names.append("nv_sm_90a")
    return names


def _generation(about: Properties) -> str:
    match = re.search(r"Adreno ?(?:\(TM\))? ([A-Z]?\d[\w-]*)", f"{about['version']}; {about['device']}")
    return f"Adreno {match[1]}" if match else ""


def _image_shape(about: Properties) -> tuple[int, int]:
    if about["image_support"] == "0":
        return 0, 0
    return int(about["image2d_max_width"]), int(about["image2d_max_height"])


def _slug(platform: str, name: str) -> str:
    def words(text: str) -> list[str]:
        return re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", text.lower()))

    maker = words(SHORT_NAMES.get(platform, platform))[:1]
    model = [word for word in words(name) if word not in (*maker, "pthread")]
    return "-".join(maker + model)[:36].strip("-") or "device"


def _type(bits: int) -> DeviceType:
    # Oclgrind claims every type; it runs on the host's cores, so it counts as a CPU.
    if bits & 2:  # CL_DEVICE_TYPE_CPU
        return "cpu"
    if bits & 4:  # CL_DEVICE_TYPE_GPU
        return "gpu"
    return "accelerator"
