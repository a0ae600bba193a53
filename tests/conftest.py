"""Every test runs in an empty folder, with no CK_* variables, and sees only PoCL unless it asks for more."""

import os
from pathlib import Path

import pytest
from helpers import INTEL, OCLGRIND, Workspace, devices_of

from cksweep.devices.discovery import discover

# Set before any fixture looks for devices: no test may reach the user's adb server or phones.
os.environ["CKSWEEP_ADB"] = "off"


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """One for each test process: PoCL's kernels are shared among its tests, and device locks are not."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def installed():
    return discover().devices


@pytest.fixture(scope="session")
def pocl(installed):
    found = [device for device in installed if device.is_pocl and device.type == "cpu"]
    if not found:
        pytest.fail("the tests need PoCL; `cksweep devices` says how to get it")
    return found[-1]


@pytest.fixture(scope="session")
def gpu(installed):
    return next((d for d in installed if d.type == "gpu"), None) or pytest.skip("no GPU")


@pytest.fixture(scope="session")
def oclgrind():
    return devices_of(OCLGRIND)[0] if OCLGRIND else pytest.skip("Oclgrind is not installed")


@pytest.fixture(scope="session")
def intel():
    return devices_of(INTEL)[0] if INTEL else pytest.skip("CKSWEEP_TEST_INTEL does not name libintelocl.so")


@pytest.fixture(autouse=True)
def here(tmp_path, cache, pocl, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CK_", "POCL_", "OCL_ICD_", "PYOPENCL_", "SNAKEMAKE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OCL_ICD_VENDORS", pocl.library)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    folder = Path(tmp_path, "a workspace")
    folder.mkdir()
    monkeypatch.chdir(folder)
    return Workspace(folder)


@pytest.fixture
def demo(here):
    """The folder that `cksweep new demo` writes."""
    here.cksweep("new", "demo")
    return here.folder / "programs" / "demo"
