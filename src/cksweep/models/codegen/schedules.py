"""How a generated kernel's work is shared among work-items: the parameters, and their defaults."""

import math
from typing import NamedTuple

import numpy as np

from cksweep.api import ceil_div
from cksweep.catalog.candidate import Candidate, Settings
from cksweep.devices.device import Device
from cksweep.models.codegen.kernels import TEXEL, Fold, Generated
from cksweep.models.codegen.lanes import MOST_COMPONENTS, TERMS_HELD, VECTOR_BYTES
from cksweep.models.codegen.strides import (
    MOST_INTERLEAVED,
    SHORTEST_VECTOR,
    Digit,
    digits_of,
    divisor_up_to,
)
from cksweep.search.space import SearchSpace

VARIANT = "generated"
GROUP, MOBILE_GROUP, LARGEST_GROUP = 256, 64, 1024
BUSY_ITEMS = 256  # for each compute unit. With fewer, work-items take one element each
SHORTEST_SHARED = 8  # terms of a fold that a team takes
NEIGHBOURS = 4  # teams that take neighbouring columns, so that their loads fill a sector of the cache
TURNS = 8  # of a member's loop, where there is work enough for all compute units
CPU_LANES, CPU_FOLD_LANES, CPU_TILE = 256, 32, 16
MOST_EDGES, LONGEST_SPLIT_ROW = 4, 2048
CPU_ITEM_WORK = 65536  # operations, beside which it costs little to hand a work-item to a thread


class KernelSchedule(NamedTuple):
    """A work-item takes tiles of `rows` by `lanes` elements, or has a share in a team's folds."""

    lanes: int = 1  # neighbours in the result, or terms of a fold whose terms are neighbours
    rows: int = 1  # steps along the axis that a transposed operand has innermost, or else the next axis
    team: int = 1
    group: int = 1  # work-items in a group, or on a CPU the tiles in a work-item

    @property
    def candidate(self) -> Candidate:
        return Candidate(
            variant=VARIANT, config={name.upper(): value for name, value in self._asdict().items()}
        )


def schedule_of(config: Settings) -> KernelSchedule:
    return KernelSchedule(*(int(config[name.upper()]) for name in KernelSchedule._fields))


class Geometry(NamedTuple):
    """What a kernel's schedule depends on."""

    sizes: list[int]  # of the result's digits. Lanes run along the last
    across: int  # the digit that rows run along
    is_transposed: bool  # whether an operand has that digit innermost
    fold: Fold | None  # the longest, if a team can take it
    edges: tuple[int, ...] = ()  # at which a CPU splits a row, so that no loop has to test for them
    # The size of a short digit that `sizes` lacks, since each of a CPU's lanes takes all of it.
    streams: int = 1
    streams_at: int = 0  # that digit's place in `sizes`

    @property
    def has_lanes_in_fold(self) -> bool:
        return bool(self.fold and self.fold.run > 1)


def geometry_of(kernel: Generated) -> Geometry:
    size = kernel.tensor.size
    if kernel.image_width:  # a work-item takes one texel
        return Geometry([size // TEXEL, TEXEL], 0, is_transposed=False, fold=None)
    fold = max(kernel.folds, key=lambda each: each.length, default=None)
    fold = fold if fold and fold.length >= SHORTEST_SHARED else None
    digits = digits_of(kernel.tensor, [size]) or [Digit(0, 1)]
    short = _interleaved(digits) if kernel.in_runs and not fold else None
    streams = 1 if short is None else digits.pop(short).size
    sizes = [digit.size for digit in digits]
    inner = None if fold or streams > 1 else _innermost_of_transposed(digits)
    if inner is not None:
        return Geometry(sizes, inner, is_transposed=True, fold=None)
    if not kernel.in_runs and _vectors_cross_rows(digits):
        sizes = [size]
    edges = digits[-1].edges
    is_split = kernel.in_runs and not fold and len(edges) <= MOST_EDGES and sizes[-1] <= LONGEST_SPLIT_ROW
    plain = Geometry([1, *sizes], len(sizes) - 1, is_transposed=False, fold=fold, edges=edges * is_split)
    return plain if short is None else plain._replace(streams=streams, streams_at=1 + short)


def _interleaved(digits: list[Digit]) -> int | None:
    """Returns a short digit that the result or an operand has innermost, as an image has its 3 channels."""
    *others, last = digits
    if last.size <= MOST_INTERLEAVED:
        return len(others) if others and others[-1].size >= SHORTEST_VECTOR else None
    for at, digit in enumerate(others):
        if digit.size <= MOST_INTERLEAVED and (1, digit.size) in zip(
            digit.strides, last.strides, strict=True
        ):
            return at
    return None


def _vectors_cross_rows(digits: list[Digit]) -> bool:
    """Says whether a GPU gains by vectors that run on into the next row, as rows would cut them short."""
    last = digits[-1]
    rows_adjoin = len(digits) > 1 and digits[-2].strides == tuple(last.size * each for each in last.strides)
    return last.size % (MOST_COMPONENTS if rows_adjoin else 4) > 0


def _innermost_of_transposed(digits: list[Digit]) -> int | None:
    """Returns the digit that an operand has innermost, if that operand takes long steps along the last."""
    for operand, stride in enumerate(digits[-1].strides):
        for at, digit in enumerate(digits[:-1]):
            has_vectors = digit.size >= 4 and (digits[-1].size >= 4 or at == len(digits) - 2)
            if digit.strides[operand] == 1 and stride >= 4 and has_vectors:
                return at
    return None


def default_schedule(kernel: Generated, geometry: Geometry, device: Device) -> KernelSchedule:
    return (_for_cpu if kernel.in_runs else _for_gpu)(kernel, geometry, device)


def group_limit(device: Device) -> int:
    """Returns the largest group to use, which is a power of two."""
    most = MOBILE_GROUP if device.is_mobile_gpu else LARGEST_GROUP if device.is_nvidia else GROUP
    return _power_of_two_up_to(min(most, device.max_group_size, device.max_group_shape[0]))


def _power_of_two_up_to(number: int) -> int:
    return 1 << max(1, number).bit_length() - 1


def _for_cpu(kernel: Generated, geometry: Geometry, device: Device) -> KernelSchedule:
    sizes, across, is_transposed, fold, *_ = geometry
    rows = divisor_up_to(sizes[across], CPU_TILE) if is_transposed else 1
    if geometry.edges:
        lanes = elements = sizes[-1]
    elif fold and geometry.has_lanes_in_fold:
        is_one_run = fold.run == fold.length
        most = min(CPU_FOLD_LANES, _power_of_two_up_to(fold.length // 2))
        lanes, elements = most if is_one_run else divisor_up_to(fold.run, CPU_FOLD_LANES), 1
    else:
        most = CPU_TILE if is_transposed else CPU_LANES
        lanes = min(sizes[-1], most)
        whole_vectors = (each for each in range(most, most // 4, -16) if sizes[-1] % each == 0)
        lanes = next(whole_vectors, lanes) if sizes[-1] > most else lanes
        elements = lanes * rows
    work = elements * geometry.streams * max(kernel.tensor.work, 8)
    return KernelSchedule(lanes, rows, group=ceil_div(CPU_ITEM_WORK, work))


def _for_gpu(kernel: Generated, geometry: Geometry, device: Device) -> KernelSchedule:
    sizes, across, is_transposed, fold, *_ = geometry
    size, busy, limit = kernel.tensor.size, BUSY_ITEMS * device.compute_units, group_limit(device)
    group, widest = min(GROUP, limit), _widest_vector(kernel, device)
    if kernel.image_width:
        return KernelSchedule(TEXEL, group=group)
    if not fold:
        widest = min(widest, _power_of_two_up_to(size // busy))
        if not is_transposed:
            return KernelSchedule(math.gcd(widest, sizes[-1]), group=group)
        if sizes[-1] < 4:
            return KernelSchedule(sizes[-1], math.gcd(widest, sizes[across]), group=min(group, 128))
        side = min(widest, max(2, _power_of_two_up_to(math.isqrt(size // busy))))
        return KernelSchedule(math.gcd(side, sizes[-1]), math.gcd(side, sizes[across]), group=min(group, 128))
    widest = min(widest, _power_of_two_up_to(size * fold.length // busy))
    if geometry.has_lanes_in_fold:
        lanes, side_by_side = math.gcd(widest, fold.run), 1
        turns, teams = fold.length // lanes, size
        team = min(group, _power_of_two_up_to(max(turns // TURNS, min(turns, 4))))
        if kernel.spread:  # so that the row stays in the team's registers
            team = max(team, min(limit, _power_of_two_up_to(2 * fold.length // TERMS_HELD)))
    else:
        lanes = math.gcd(widest, 4, sizes[-1])
        turns, teams, team = fold.length, size // lanes, 1
        # In a phone's small groups, more neighbours would leave each team too few members.
        has_plenty = teams >= 2 * NEIGHBOURS * device.compute_units and not device.is_mobile_gpu
        side_by_side = min(NEIGHBOURS * (1 + has_plenty), _power_of_two_up_to(teams), limit)
    while 2 * team <= turns:
        is_long = turns > team * TURNS
        if 2 * team * side_by_side > (limit if is_long else group) or teams * team >= busy * (1 + is_long):
            break
        team *= 2
    return KernelSchedule(lanes, team=team, group=max(group, team * side_by_side))


def _widest_vector(kernel: Generated, device: Device) -> int:
    """Returns the lanes that fill a vector of the narrowest type among the large buffers."""
    large = [each.dtype for each in kernel.reads if 4 * math.prod(each.shape) >= kernel.tensor.size]
    narrowest = min(np.dtype(dtype).itemsize for dtype in (kernel.dtype, *large))
    return min(4 if device.is_mobile_gpu else MOST_COMPONENTS, VECTOR_BYTES // narrowest)


def schedule_space(kernel: Generated, geometry: Geometry, device: Device) -> SearchSpace:
    """Returns the space in which each parameter is its default, or a power of two."""
    default = default_schedule(kernel, geometry, device).candidate.config
    powers = {2**exponent for exponent in range(LARGEST_GROUP.bit_length())}
    values = {name: sorted({*powers, int(value)}) for name, value in default.items()}
    return SearchSpace(
        {VARIANT: values}, lambda _, config: _is_valid(schedule_of(config), kernel, geometry, device)
    )


def _is_valid(schedule: KernelSchedule, kernel: Generated, geometry: Geometry, device: Device) -> bool:
    lanes, rows, team, group = schedule
    sizes, across, _, fold, *_ = geometry
    along = fold.run if fold and geometry.has_lanes_in_fold else sizes[-1]
    if lanes > along or sizes[across] % rows or (fold and rows > 1):
        return False
    if kernel.image_width and lanes != TEXEL:
        return False
    if kernel.in_runs:
        return team == 1 and lanes <= LONGEST_SPLIT_ROW
    fits_registers = lanes <= 2 * MOST_COMPONENTS and rows <= MOST_COMPONENTS and lanes * rows <= 64
    fits_group = team <= min(group, fold.length if fold else 1) and group <= group_limit(device)
    return along % lanes == 0 and fits_registers and fits_group
