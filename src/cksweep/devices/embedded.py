"""PyPI's PoCL, which installs beside pyopencl, and a copy of it for CPUs newer than its compiler.

Its LLVM 14 calls such a CPU (AMD's Zen 5, for one) `generic`, and then refuses to compile for it. No
setting names another target, so the copy differs in one function, which returns an older CPU's name.
"""

import importlib.util
import re
import shutil
import struct
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from cksweep.files import locked, replacing

LIBRARY = "libpocl-21062cec.so"  # pocl-binary-distribution 3.0
DATA = "pocl_binary_distribution"
KNOWN_FAMILIES = {"GenuineIntel": (6, 15), "AuthenticAMD": range(26)}
TARGETS = {"avx512vl": "skylake-avx512", "avx2": "haswell", "sse2": "x86-64"}

# In pocl_get_llvm_cpu_name: call getHostCPUName; test %rdx,%rdx; je. They leave a text in %rax and %rdx.
PLACE, ORIGINAL = 0x7DE1B6, bytes.fromhex("e8058ab003 4885d2 7430")


def folder() -> Path:
    spec = importlib.util.find_spec("pyopencl")
    return Path(spec.origin if spec and spec.origin else "").resolve().parent / ".libs"


def is_embedded(library: str) -> bool:
    return Path(library).name == LIBRARY or Path(library).parent == folder()


def target_for(cpuinfo: str) -> str | None:
    """The newest target that the CPU can run; None if LLVM knows the CPU itself."""
    about = dict(re.findall(r"^(vendor_id|cpu family|flags)\s*: (.*)", cpuinfo, re.MULTILINE))
    if int(about.get("cpu family", 0)) in KNOWN_FAMILIES.get(about.get("vendor_id", ""), ()):
        return None
    return next((name for flag, name in TARGETS.items() if flag in about.get("flags", "").split()), None)


@cache
def for_this_cpu(library: str) -> str:
    """Any other driver is its own answer."""
    if Path(library).resolve() != folder() / LIBRARY:
        return library
    target = target_for(Path("/proc/cpuinfo").read_text())
    return str(retargeted(target)) if target else library


def retargeted(target: str) -> Path:
    """The copy keeps the wheels' layout, by which the library finds its other files."""
    root = user_cache_path("cksweep") / f"pocl-{target}"
    copy = root / "pyopencl" / ".libs" / LIBRARY
    with locked(root / "lock"):
        if not copy.exists():
            code = bytearray((folder() / LIBRARY).read_bytes())
            if code[PLACE : PLACE + len(ORIGINAL)] != ORIGINAL:
                return folder() / LIBRARY
            # lea target(%rip),%rax; push $length; pop %rdx. LLVM's own tables hold the name.
            distance = code.index(target.encode() + b"\0", PLACE) - (PLACE + 7)
            code[PLACE : PLACE + len(ORIGINAL)] = struct.pack(
                "<3sicBc", b"\x48\x8d\x05", distance, b"\x6a", len(target), b"\x5a"
            )
            shutil.copytree(folder().parents[1] / DATA, root / DATA, dirs_exist_ok=True)
            with replacing(copy) as file:
                file.write(code)
    return copy
