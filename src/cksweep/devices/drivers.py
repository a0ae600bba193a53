"""Lists the installed OpenCL drivers, looking where the ICD loader looks, without loading any."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cksweep.devices import embedded
from cksweep.files import read_source

SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")


class Driver(NamedTuple):
    """An OpenCL library, and where it was listed."""

    library: str  # empty: whatever OpenCL the system has, as on macOS
    origin: str  # the file or variable that named it

    @property
    def is_embedded_pocl(self) -> bool:
        return embedded.is_embedded(self.library)


def installed_drivers() -> list[Driver]:
    """Lists each driver once, with the embedded PoCL replaced by its copy where this CPU needs one."""
    drivers: dict[str, Driver] = {}
    for driver in _listed():
        library = embedded.for_this_cpu(driver.library)
        drivers.setdefault(library, Driver(library, driver.origin))
    return list(drivers.values())


def bundled_loader() -> str:
    """Returns the OpenCL loader in pyopencl's wheel, or "" where pyopencl uses the system's."""
    return next(map(str, embedded.folder().glob("libOpenCL*")), "")


def vendor_folders() -> list[Path]:
    """Returns the folders whose .icd files name drivers. There are none if OCL_ICD_VENDORS names a file."""
    if vendors := os.environ.get("OCL_ICD_VENDORS"):
        return [Path(vendors), embedded.folder()] if Path(vendors).is_dir() else []
    system = Path(os.environ.get("OPENCL_VENDOR_PATH") or SYSTEM_VENDORS)
    return [system, Path(sys.prefix, "etc/OpenCL/vendors"), embedded.folder()]


def _listed() -> Iterator[Driver]:
    for library in filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(":")):
        yield Driver(library, "OCL_ICD_FILENAMES")
    vendors = os.environ.get("OCL_ICD_VENDORS", "")
    folders = vendor_folders()
    if not vendors and sys.platform == "darwin":
        yield Driver("", "the system's OpenCL")
    elif not folders and vendors.endswith(".icd"):
        yield _from_icd(Path(vendors) if Path(vendors).exists() else SYSTEM_VENDORS / vendors)
    elif not folders:
        yield Driver(vendors, "OCL_ICD_VENDORS")
    for folder in folders:
        for icd in sorted(folder.glob("*.icd")):
            if icd.name != "intel-fpga_emu.icd":  # Intel's wheel lists an FPGA emulator that it does not ship
                yield _from_icd(icd)


def _from_icd(icd: Path) -> Driver:
    try:
        library = read_source(icd).strip().partition("\n")[0].strip()
    except OSError:
        library = ""
    if not library:
        return Driver(str(icd), str(icd))  # loads nothing, and is reported like any broken driver
    # Wheels cannot know where they will be installed: PoCL's names a neighbour, Intel's a wrong folder.
    places = [icd.parent / library]
    if icd.is_relative_to(Path(sys.prefix, "etc")):
        places.append(Path(sys.prefix, "lib", Path(library).name))
    for place in places:
        if place.is_file():
            return Driver(str(place.resolve()), str(icd))
    return Driver(library, str(icd))
