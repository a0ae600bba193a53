"""Fills resident.cl with blocks, and with the table of the steps that run them."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cksweep.api import Argument
from cksweep.executable.launches import Dispatch, buffers_of
from cksweep.inference.resident.blocks import ALIGNMENT, PtxBlock, Shape, block_of
from cksweep.tuning.running.builders import Build

KERNEL = "resident"
COUNTER_WORDS = 96
THREADS = 512  # of a group, which leaves each 128 registers
WARP = 32
LOCAL_BYTES = 225 << 10  # what Hopper grants a group, less the kernel's own
MOST_ARGS = 32
MOST_SLOTS = 15  # a group has 16 barriers, and needs one itself
MOST_ROUNDS = 4  # of a slot in one step. A larger launch is faster by itself, with more work-items at once
LATE = "//sm_90a "  # hides a line from the first build; see `builders.build`


class ResidentStep(NamedTuple):
    """A launch that the resident kernel can run, `slots` groups at a time on each compute unit."""

    launch: Dispatch
    block: PtxBlock
    slots: int


def step_of(launch: Dispatch, ptx: str, units: int) -> ResidentStep | None:
    """Returns None for a launch that must stay one of its own."""
    if not launch.local_size or len(launch.args) > MOST_ARGS:
        return None
    group = _on_three_axes(launch.local_size)
    groups = _on_three_axes([whole // own for whole, own in zip(launch.global_size, group, strict=False)])
    if math.prod(group) % WARP or not (block := block_of(ptx, launch.kernel, groups, group)):
        return None
    slots = min(
        math.ceil(math.prod(groups) / units),
        THREADS // math.prod(group),
        LOCAL_BYTES // max(block.local_bytes, 1),
        1 if block.has_own_barriers else MOST_SLOTS,
    )
    rounds = 1 if block.has_atomics else MOST_ROUNDS
    return ResidentStep(launch, block, slots) if math.prod(groups) <= units * slots * rounds else None


class ResidentProgram:
    """One resident kernel, of which each launch does one of the `runs`."""

    def __init__(self, runs: Sequence[Sequence[ResidentStep]], units: int) -> None:
        self._cases: dict[tuple[PtxBlock, int], int] = {}  # each block with its slots, and its number
        self._steps: list[tuple[int, ...]] = []  # the fields of resident.cl's Step
        self._values: list[int] = []
        self._pointer_count = max(len(buffers_of(step.launch for step in run)) for run in runs)
        self.arguments = [self._add(run, units) for run in runs]  # those after the counters

    @property
    def build(self) -> Build:
        defines = {
            "THREADS": THREADS,
            "LOCAL_BYTES": max(ALIGNMENT, *(slots * block.local_bytes for block, slots in self._cases)),
            "MOST_ARGS": MOST_ARGS,
            "POINTER_COUNT": self._pointer_count,
            "POINTERS(F)": " ".join(f"F({at})" for at in range(self._pointer_count)),
            "STEPS": ", ".join(f"{{{', '.join(f'{field}u' for field in step)}}}" for step in self._steps),
            "VALUES": ", ".join(f"{value}ul" for value in [*self._values, *[0] * MOST_ARGS]),
            "BLOCKS": " \\\n".join(_case(number, *case) for case, number in self._cases.items()),
        }
        lines = "".join(f"#define {name} {value}\n" for name, value in defines.items())
        return Build(lines + Path(__file__).with_name("resident.cl").read_text(), "")

    def _add(self, run: Sequence[ResidentStep], units: int) -> list[Argument]:
        """Adds a run to the tables, and returns the arguments that choose it."""
        pointers = sorted(buffers_of(step.launch for step in run))
        first_step, first_task = len(self._steps), 0
        for launch, block, slots in run:
            case = self._cases.setdefault((block, slots), len(self._cases))
            end_task = first_task + min(math.prod(block.groups), units)
            pointer_bits = sum(isinstance(arg, str) << at for at, arg in enumerate(launch.args))
            self._steps.append((case, first_task, end_task, len(self._values), pointer_bits))
            self._values += [
                pointers.index(arg) if isinstance(arg, str) else _bits(arg) for arg in launch.args
            ]
            first_task = end_task
        nulls = [np.uint64(0)] * (self._pointer_count - len(pointers))
        return [np.uint32(first_step), np.uint32(len(self._steps)), *pointers, *nulls]


def _case(number: int, block: PtxBlock, slots: int) -> str:
    lines = (" ".join(line.split()) for line in block.text.replace("%", "%%").splitlines())
    literals = " \\\n".join(json.dumps(f"{LATE}{line}\n") for line in lines if line)
    sizes = ", ".join(map(str, [*block.groups, *block.group, slots, block.local_bytes]))
    return f"case {number}: BLOCK({sizes}, \\\n{literals}) break;"


def _bits(scalar: Argument) -> int:
    return int.from_bytes(np.asarray(scalar).tobytes(), "little")


def _on_three_axes(sizes: Sequence[int]) -> Shape:
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z
