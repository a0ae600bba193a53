"""Writes a generated kernel's OpenCL C for one schedule."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from cksweep.api import ceil_div, round_up
from cksweep.catalog.candidate import Candidate
from cksweep.devices.device import Device
from cksweep.models.codegen.indices import Index, flattened, unflattened, variable
from cksweep.models.codegen.kernels import C_TYPES, FAULT, Buffer, Generated
from cksweep.models.codegen.lanes import ITEM, MEMBER, LaneBody, Team
from cksweep.models.codegen.schedules import (
    CPU_LANES,
    Geometry,
    KernelSchedule,
    default_schedule,
    geometry_of,
    schedule_of,
    schedule_space,
)
from cksweep.models.codegen.strides import divisor_up_to

ACCESSES = Path(__file__).with_name("accesses.h").read_text()
CPU_MATH = Path(__file__).with_name("cpu_math.h").read_text()
PATCH = 8  # neighbouring work-items take a square of so many transposed tiles a side
IMAGE_RESULT = "__write_only image2d_t y"
WORK_ITEM = "work_item"  # the global id, as if the kernel had its launch to itself


class Written(NamedTuple):
    """A kernel's text and its launch."""

    parameters: tuple[str, ...]
    statements: tuple[str, ...]
    items: int
    group: int
    in_runs: bool
    local_bytes: int

    @property
    def source(self) -> str:
        """Returns the text from the parameters on, so that equal kernels have equal sources."""
        first = f"    const int {WORK_ITEM} = get_global_id(0);"
        return "\n".join([f"({', '.join(self.parameters)}) {{", first, *self.statements, "}\n"])


def program_source(kernels: Mapping[Written, str], device: Device) -> str:
    """Returns the program that holds these kernels under these names."""
    in_runs = all(kernel.in_runs for kernel in kernels)
    switches = {
        "IN_RUNS": in_runs,
        "PTX": "nv_sm_80" in device.extensions,
        "HALVES_AS_WORDS": device.is_nvidia,
    }
    defines = [f"#define {name} {int(value)}" for name, value in switches.items()]
    functions = [
        f"__kernel __attribute__((reqd_work_group_size({kernel.group}, 1, 1)))\nvoid {name}{kernel.source}"
        for kernel, name in kernels.items()
    ]
    return "\n".join([*defines, ACCESSES, CPU_MATH * any(kernel.in_runs for kernel in kernels), *functions])


def written_for(kernel: Generated, device: Device, winner: Candidate | None = None) -> Written:
    """Writes a kernel in its winner's schedule, if that is valid on the device, or else in its default one.

    Its group shrinks until its local memory fits.
    """
    geometry = geometry_of(kernel)
    is_usable = winner and schedule_space(kernel, geometry, device).holds(winner)
    schedule = (
        schedule_of(winner.config) if winner and is_usable else default_schedule(kernel, geometry, device)
    )
    written = write(kernel, geometry, schedule)
    while written.local_bytes > device.local_bytes // 2:  # a driver may need some itself
        schedule = schedule._replace(team=schedule.team // 2, group=schedule.group // 2)
        written = write(kernel, geometry, schedule)
    return written


def write(kernel: Generated, geometry: Geometry, schedule: KernelSchedule) -> Written:
    lanes, rows, members, group = schedule
    if geometry.has_lanes_in_fold:
        team, lanes = Team(members, 1, group, lanes), 1
    else:
        team = Team(members, group // members, group)
    body = LaneBody(kernel.reads, team, vectors=not kernel.in_runs)
    counts = [*geometry.sizes]
    counts[-1] = ceil_div(counts[-1], lanes)
    counts[geometry.across] //= rows
    tiles = math.prod(counts)

    place = _tile_place(geometry, counts)
    place[-1] *= lanes
    if geometry.sizes[-1] % lanes:  # the last tile of a row goes back to overlap the one before it
        place[-1] = body.clamped(place[-1], geometry.sizes[-1] - lanes + 1)
    edges = geometry.edges if lanes == geometry.sizes[-1] else ()
    is_spare = [f"number >= {tiles}"] if members > 1 and tiles * members % group else []
    for start, end in _stretches(edges, lanes) if edges else [(0, lanes)]:
        with (
            body.scope() if edges else nullcontext(),
            body.lanes(end - start) as lane,
            body.rows(rows) as row,
        ):
            own = [*place[:-1], place[-1] + lane + start]
            own[geometry.across] = own[geometry.across] * rows + row
            for flat in _elements_at(own, geometry):
                _store(body, kernel, flat, schedule, is_spare)

    if kernel.in_runs:
        statements, items, group = _in_turns(body.lines, tiles, group), ceil_div(tiles, group), 1
    else:
        statements, items = [*_numbering(tiles, team), *body.lines], round_up(tiles * members, group)
    parameters = [operand_parameter(each, name, "restrict") for each, name in body.buffers.items()]
    parameters.append(
        IMAGE_RESULT if kernel.image_width else f"__global {stored_type(kernel.dtype)} *restrict y"
    )
    return Written((*parameters,), (*statements,), items, group, kernel.in_runs, body.local_bytes)


def _stretches(edges: Sequence[int], lanes: int) -> Iterator[tuple[int, int]]:
    """Splits a CPU's row at its edges, into whole vectors. The last overlaps those before it."""
    for start, end in pairwise([0, *edges, lanes]):
        width = next(each for each in (16, 8, 4, 1) if each <= end - start)
        left_over = (end - start) % width
        yield start, end - left_over
        if left_over:
            yield end - width, end


def _elements_at(place: list[Index], geometry: Geometry) -> list[Index]:
    """Returns the indices in the result of the elements that a lane takes: one of each stream."""
    at, sizes = geometry.streams_at, geometry.sizes
    return [
        flattened(
            [*place[:at], Index(offset=stream), *place[at:]], [*sizes[:at], geometry.streams, *sizes[at:]]
        )
        for stream in range(geometry.streams)
    ]


def _store(
    body: LaneBody, kernel: Generated, flat: Index, schedule: KernelSchedule, is_spare: list[str]
) -> None:
    """Computes and stores one element. `is_spare` holds for a team past the last tile."""
    value = body.read(kernel.tensor, unflattened(flat, kernel.tensor.shape))
    if kernel.image_width:
        body.store_texel("y", kernel.dtype, kernel.image_width, flat, value)
    elif spread := kernel.spread:
        own_row = body.index(str(flat), kernel.tensor.size)
        body.hold(spread.reads, own_row, value)
        _store_row(body, kernel, own_row, schedule.lanes, is_spare)
    else:
        with body.unless([MEMBER, *is_spare] if schedule.team > 1 else []):
            body.store("y", kernel.dtype, flat, value)


def _store_row(body: LaneBody, kernel: Generated, row: Index, lanes: int, is_spare: list[str]) -> None:
    """Lets the team store the row of `kernel.spread` that its fold was for."""
    assert kernel.spread
    formula, _, flat_at, run = kernel.spread
    lanes = divisor_up_to(run, CPU_LANES) if kernel.in_runs else math.gcd(run, lanes)
    columns = formula.size // kernel.tensor.size
    with body.lanes(lanes) as lane, body.turns(columns // lanes) as (at, past_the_end):
        flat = flat_at(row, at * lanes + lane)
        value = body.read(formula, unflattened(flat, formula.shape))
        with body.unless([*is_spare, *past_the_end]):
            body.store("y", kernel.dtype, flat, value)


def side_by_side(kernels: Sequence[Written]) -> Written:
    """Makes one kernel of some that have no teams. It takes the arguments of each in turn."""
    if len(kernels) == 1:
        return kernels[0]
    parameters: list[str] = []
    statements, start, group = [], 0, max(kernel.group for kernel in kernels)
    for at, kernel in enumerate(kernels):
        end = start + round_up(kernel.items, group)
        own = [f"    const int {WORK_ITEM} = get_global_id(0) - {start};"]
        own += (f"    {each} = {each.split()[-1]}_{at};" for each in kernel.parameters)
        statements += [
            f"    if ({WORK_ITEM} < {end}) {{",
            *(f"    {line}" for line in (*own, *kernel.statements)),
        ]
        statements += ["        return;", "    }"]
        parameters += (f"{each}_{at}" for each in kernel.parameters)
        start = end
    return Written((*parameters,), (*statements,), start, group, kernels[0].in_runs, 0)


def _tile_place(geometry: Geometry, counts: list[int]) -> list[Index]:
    """Returns the place of the tile `ITEM`. Those of a transposition go in patches, for the caches' sake."""
    item = variable(ITEM, math.prod(counts))
    if not geometry.is_transposed:
        return [*unflattened(item, counts)]
    across, outer = geometry.across, [*counts]
    height, width = divisor_up_to(counts[across], 2 * PATCH), divisor_up_to(counts[-1], PATCH)
    width = width if width > 1 else counts[-1]
    outer[across] //= height
    outer[-1] //= width
    *place, down, along = unflattened(item, [*outer, height, width])
    place[across] = place[across] * height + down
    place[-1] = place[-1] * width + along
    return place


def _in_turns(statements: list[str], tiles: int, each: int) -> list[str]:
    """Returns the loop in which a CPU's work-item takes its tiles."""
    return [
        f"    const int first = {WORK_ITEM} * {each} & INT_MAX;",
        f"    for (int {ITEM} = first; {ITEM} < first + {each} && {ITEM} < {tiles}; {ITEM}++) {{",
        *(f"    {statement}" for statement in statements),
        "    }",
    ]


def _numbering(tiles: int, team: Team) -> list[str]:
    """Declares `ITEM` and `MEMBER`. The mask tells the compiler that no division needs a sign."""
    if team.size == 1:
        return [f"    const int {ITEM} = {WORK_ITEM} & INT_MAX;", f"    if ({ITEM} >= {tiles}) return;"]
    teams = team.group // team.size
    own = f"get_local_id(0) / {team.size if team.spacing == 1 else 1} % {teams}"
    return [
        f"    const int {MEMBER} = get_local_id(0) / {team.spacing} % {team.size};",
        f"    const int number = get_group_id(0) * {teams} + {own};",
        f"    const int {ITEM} = min(number, {tiles - 1}) & INT_MAX;  // all must reach the barriers",
    ]


def operand_parameter(buffer: Buffer, name: str, qualifier: str) -> str:
    if buffer.is_image:
        return f"__read_only image2d_t {name}"
    return f"__global {'' if buffer is FAULT else 'const '}{stored_type(buffer.dtype)} *{qualifier} {name}"


def stored_type(dtype: str) -> str:
    return "half" if dtype == "float16" else C_TYPES[dtype]
