"""Makes a kernel's PTX into a block of instructions that part of the resident kernel's group can run.

The instructions stay as NVIDIA's compiler wrote them. Only what a launch would provide comes from elsewhere:
from the registers that resident.cl declares as `own_*`.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

from cksweep.api import round_up

ALIGNMENT = 1024  # of a block's local memory; no instruction needs more
LOCAL_ARRAY = re.compile(r"\.shared\s+\.align\s+(\d+)\s+\.[a-z](\d+)\s+([\w$]+)(?:\[(\d+)\])?;")
PROGRAM_VARIABLE = re.compile(
    r"^(?:\.\w+\s+)?\.(?:global|const|shared)\s.*?([\w$]+)(?:\[\d*\])?\s*[=;]", re.M
)
GROUP_BARRIER = re.compile(r"\bbar(?:rier)?\.sync(?:\.aligned)?\s+0;")
ANY_BARRIER = re.compile(r"\bbar(?:rier)?\.(?:sync|arrive)")
# What only a kernel of its own can have: calls, images, clusters, and arguments in other memory than global.
NEEDS_A_KERNEL = re.compile(
    r"\b(call|ldu|setmaxnreg|bar(rier)?\.(red|cluster|cta))\b|%n?cluster"
    r"|\.(texref|surfref|samplerref)|\b(tex|suld|sust)\.|\.ptr\s+\.(shared|const)"
)
WGMMA_COLUMNS = re.compile(r"\bwgmma\.mma_async\S*\.m64n(\d+)k")
MOST_COLUMNS = 128  # the sums of a wider product leave too few of a work-item's 128 registers

Shape = tuple[int, int, int]


class PtxBlock(NamedTuple):
    """The instructions of one group of a launch."""

    text: str
    groups: Shape
    group: Shape
    local_bytes: int
    has_own_barriers: bool  # beside the group's. Two such groups cannot run side by side
    has_atomics: bool  # so its groups may wait for each other


@lru_cache(maxsize=1024)
def block_of(ptx: str, kernel: str, groups: Shape, group: Shape) -> PtxBlock | None:
    """Translates a kernel for a launch of these sizes. Returns None if it must stay a launch of its own."""
    ptx = re.sub(r"//.*", "", ptx)
    header, text = _entry(ptx, kernel)
    uses_program_variable = any(name in text for name in PROGRAM_VARIABLE.findall(ptx))
    is_too_wide = any(int(columns) > MOST_COLUMNS for columns in WGMMA_COLUMNS.findall(text))
    if uses_program_variable or is_too_wide or NEEDS_A_KERNEL.search(header + text):
        return None
    has_own_barriers = bool(ANY_BARRIER.search(GROUP_BARRIER.sub("", text)))
    barrier = f"bar.sync own_barrier, {math.prod(group)};"

    text, local_bytes = _with_local_arrays_placed(text)
    text = _with_ids(_with_arguments(text, kernel), groups, group)
    if f"{kernel}_param_" in text or "%envreg" in text:
        return None
    text = GROUP_BARRIER.sub(barrier, text)
    text = re.sub(r"\b(ld\.global[.\w:]*?)\.nc\b", r"\1", text)  # an earlier step may have written it
    text = re.sub(r"\b(ret|exit);", "bra own_end;", text)

    # The end of a launch completes its copies, and orders them with other accesses.
    before, after = [], ["own_end:", "bar.warp.sync 0xffffffff;"]
    if "cp.async" in text:
        after.append("cp.async.wait_all;")
    if "cp.async.bulk" in text or "wgmma" in text:
        before.append("fence.proxy.async;")
        after += ["cp.async.bulk.wait_group 0;", "fence.proxy.async;"]
    if local_bytes:  # the next group takes it over
        after.append(barrier)
    whole = "\n".join([*before, text, *after])
    return PtxBlock(whole, groups, group, local_bytes, has_own_barriers, "atom." in text)


def _entry(ptx: str, kernel: str) -> tuple[str, str]:
    """Returns a kernel's parameters and attributes, and what is between its braces."""
    start = re.search(rf"\.entry\s+{kernel}\b([^{{]*)\{{", ptx)
    assert start
    depth = 1
    for brace in re.compile("[{}]").finditer(ptx, start.end()):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            break
    return start[1], ptx[start.end() : brace.start()]


def _with_local_arrays_placed(text: str) -> tuple[str, int]:
    """Makes each local array a register of the same name, which points into the block's local memory."""
    end = 0
    for array in [*LOCAL_ARRAY.finditer(text)]:
        alignment, bits, name, count = array.groups()
        start = round_up(end, int(alignment))
        end = start + int(bits) // 8 * int(count or 1)
        text = text.replace(array[0], f".reg .u64 {name};\nadd.u64 {name}, own_local, {start};")
        text = re.sub(rf"\bmov\.[bu]32(\s+\S+,\s*{re.escape(name)};)", r"cvt.u32.u64\1", text)
    return text, round_up(end, ALIGNMENT)


def _with_arguments(text: str, kernel: str) -> str:
    """Reads each argument from local memory, where it has 8 bytes."""
    load = rf"\bld\.param(\.[^\[]*)\[{kernel}_param_(\d+)"
    return re.sub(load, lambda found: f"ld.shared{found[1]}[own_args+{8 * int(found[2])}", text)


def _with_ids(text: str, groups: Shape, group: Shape) -> str:
    """NVIDIA's OpenCL keeps a launch's offsets in %envreg0 to 5, and its numbers of groups in 6 to 8."""
    for at, axis in enumerate("xyz"):
        text = re.sub(rf"%envreg({at}|{at + 3})\b", "0", text)
        text = re.sub(rf"%envreg{at + 6}\b|%nctaid\.{axis}", str(groups[at]), text)
        text = text.replace(f"%ntid.{axis}", str(group[at]))
        text = text.replace(f"%tid.{axis}", f"own_item_{axis}")
        text = text.replace(f"%ctaid.{axis}", f"own_group_{axis}")
    return text
