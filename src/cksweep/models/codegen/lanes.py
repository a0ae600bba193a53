"""A body whose work-item computes several elements side by side, and shares its folds with a team.

A formula writes scalar C. Here a variable that differs between the elements becomes an array with an entry
for each *lane*, and the statements on such arrays go into one loop over the lanes. All else, such as most
index arithmetic, is done once before that loop. A GPU's compiler unrolls the loop, and a CPU's vectorises it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from cksweep.api import ceil_div
from cksweep.models.codegen.indices import Index, variable
from cksweep.models.codegen.kernels import C_TYPES, MOST_UNROLLED, TEXEL, Body, Buffer, Fold, texel_at

LANE = "lane"  # the loop's variable, which every expression that differs between lanes therefore names
ROW = "row"  # of a work-item's tile
ITEM = "item"  # the number of a tile
MEMBER = "member"  # of a team
VECTOR_BYTES = 16
MOST_COMPONENTS = 8
TERMS_HELD = 40  # in a work-item's registers, so that a second pass over so few loads nothing


class Team(NamedTuple):
    """The work-items that share each fold."""

    size: int = 1
    spacing: int = 1  # between the local ids of neighbouring members
    group: int = 1  # work-items in the group
    lanes: int = 1  # terms that a member takes at a time


class LaneBody(Body):
    """With `vectors`, neighbouring lanes are loaded and stored in one access. A CPU does that by itself."""

    def __init__(self, reads: Sequence[Buffer], team: Team, *, vectors: bool) -> None:
        super().__init__()
        for buffer in reads:
            self.parameter(buffer)
        self.local_bytes = 0
        self._team, self._vectors = team, vectors
        self._lanes = self._rows = 1
        self._waiting: list[str] = []  # the statements of the next loop over the lanes
        self._before_rows = 0  # the line at which a tile's loop begins
        self._after_rows: list[str] = []  # the statements that follow that loop
        self._depth = 0  # of the blocks that some members of a team may not enter

    @contextmanager
    def lanes(self, count: int) -> Iterator[Index]:
        """Computes what follows for so many lanes, and yields the index of one."""
        self._flush()
        outer, self._lanes = self._lanes, count
        yield variable(LANE, count)
        self._flush()
        self._lanes = outer

    @contextmanager
    def rows(self, count: int) -> Iterator[Index]:
        """Repeats what follows for each row of a tile."""
        self._rows, self._before_rows = count, len(self.lines)
        header = f"{'UNROLL ' * self._vectors}for (int {ROW} = 0; {ROW} < {count}; {ROW}++)"
        with self._together(header) if count > 1 else nullcontext():
            yield variable(ROW, count)
        while self._after_rows:
            self._write(self._after_rows.pop(0))

    def line(self, text: str) -> None:
        if self._lanes > 1:
            self._waiting.append(text)
        else:
            self._write(text)

    def variable(self, dtype: str, initial: str) -> str:
        if self._lanes == 1:
            return super().variable(dtype, initial)
        name = next(self._names)
        self._write(f"{C_TYPES[dtype]} {name}[{self._lanes}];")
        self.line(f"{name}[{LANE}] = {initial};")
        return f"{name}[{LANE}]"

    def _unchanging(self, dtype: str, expression: str) -> str:
        return self.variable(dtype, expression) if LANE in expression else super().variable(dtype, expression)

    def _flush(self) -> None:
        if self._waiting:
            self._write(f"EACH_LANE({self._lanes}) {{")
            for statement in self._waiting:
                self._write(f"    {statement}")
            self._write("}")
            self._waiting.clear()

    @contextmanager
    def _together(self, header: str) -> Iterator[None]:
        """Opens a block that all lanes enter or leave as one."""
        self._flush()
        self._write(f"{header} {{")
        self._known = self._known.new_child()
        self._depth += 1
        yield
        self._flush()
        self._depth -= 1
        self._known = self._known.parents
        self._write("}")

    def scope(self) -> AbstractContextManager[None]:
        """Opens a block whose variables nothing after it uses."""
        return self._together("")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Opens a block that each lane runs by itself."""
        each_lane = f"EACH_LANE({self._lanes}) " if self._lanes > 1 else ""
        with self._together(each_lane + header), self.lanes(1):
            yield

    @contextmanager
    def unless(self, conditions: Sequence[str]) -> Iterator[None]:
        any_holds = " || ".join(conditions)
        is_uniform = conditions and LANE not in any_holds
        with self._together(f"if (!({any_holds}))") if is_uniform else super().unless(conditions):
            yield

    @contextmanager
    def loop(self, count: int, unrolled: int = 0) -> Iterator[Index]:
        name = next(self._names)
        hint = f"UNROLL_BY({unrolled}) " if unrolled else "UNROLL " * (count <= MOST_UNROLLED)
        with self._together(f"{hint}for (int {name} = 0; {name} < {count}; {name}++)"):
            yield variable(name, count)

    def hold(self, buffer: Buffer, at: Index, value: str) -> None:
        """Lets a value take the place of every later load of one element."""
        self._known[buffer, at] = self.let(buffer.dtype, value)

    def load(self, buffer: Buffer, at: Index) -> str:
        if (buffer, at) in self._known:
            return self._known[buffer, at]
        if self._vectors:
            loaded = self._along_lanes(buffer, at) or self._along_rows(buffer, at)
        else:
            loaded = self._every_other(buffer, at)
        if loaded:
            self._known[buffer, at] = self._known[C_TYPES[buffer.dtype], loaded] = loaded
            return loaded
        return super().load(buffer, at)

    def _every_other(self, buffer: Buffer, at: Index) -> str:
        """Loads floats that lie two apart as halves of pairs, where a CPU's compiler would gather them."""
        first, half = at + variable(LANE, self._lanes) * -2, int(at.least > 0)
        is_inside = at.most - half + 1 < math.prod(buffer.shape)
        if self._lanes == 1 or buffer.dtype != "float32" or LANE in str(first) or not is_inside:
            return ""
        return self.let(
            buffer.dtype, f"HALF_OF_PAIR({self.parameter(buffer)} + ({first + -half}), {LANE}, {half})"
        )

    def _along_lanes(self, buffer: Buffer, at: Index) -> str:
        """Loads the lanes' elements in vectors, if they are neighbours and aligned."""
        first, width = _loads_at(at, LANE, self._lanes, buffer)
        if width == 1:
            return ""
        statements, elements = self._vector_loads(buffer, first, self._lanes, width)
        name = next(self._names)
        for statement in statements:
            self._write(statement)
        self._write(array_of(C_TYPES[buffer.dtype], name, elements))
        return f"{name}[{LANE}]"

    def _along_rows(self, buffer: Buffer, at: Index) -> str:
        """Loads a whole tile ahead of its rows, if its columns are vectors. That transposes it."""
        first, width = _loads_at(at, ROW, self._rows, buffer)
        if width == 1 or self._lanes == 1 or not first.variables <= {ITEM, LANE}:
            return ""
        statements, elements = self._vector_loads(buffer, first, self._rows, width)
        name = next(self._names)
        statements += [f"{name}[{row}][{LANE}] = {element};" for row, element in enumerate(elements)]
        lines = [
            f"    {C_TYPES[buffer.dtype]} {name}[{self._rows}][{self._lanes}];",
            f"    EACH_LANE({self._lanes}) {{",
            *(f"        {statement}" for statement in statements),
            "    }",
        ]
        self.lines[self._before_rows : self._before_rows] = lines
        return f"{name}[{ROW}][{LANE}]"

    def _vector_loads(
        self, buffer: Buffer, first: Index, count: int, width: int
    ) -> tuple[list[str], list[str]]:
        """Returns the statements that load `count` neighbours, and the expression of each."""
        statements, elements = [], []
        for offset in range(0, count, width):
            name, vector = next(self._names), f"{C_TYPES[buffer.dtype]}{width}"
            address = f"{self.parameter(buffer)} + ({first + offset})"
            if buffer.is_image:
                place = texel_at(first + offset, buffer.image_width)
                value = f"read_imagef({self.parameter(buffer)}, {place})"
            elif buffer.dtype == "float16":
                value = f"LOAD_HALF{width}({address})"
            elif (nbytes := width * np.dtype(buffer.dtype).itemsize) in (8, VECTOR_BYTES):
                value = f"as_{vector}(LOAD_{nbytes}_BYTES({address}))"
            else:
                value = f"*(__global const {vector} *)({address})"
            statements.append(f"const {vector} {name} = {value};")
            elements += [f"{name}.s{component}" for component in range(width)]
        return statements, elements

    def store(self, name: str, dtype: str, at: Index, value: str) -> None:
        """Stores a value in the buffer that has this name and type."""
        lanes = self._lanes if self._vectors else 1
        first, width = _vectors_at(at, LANE, lanes, dtype)
        if width > 1:
            values = self.variable(dtype, value).removesuffix(f"[{LANE}]")
            self._flush()
            for statement in _vector_stores(name, dtype, first, values, lanes, width):
                self._write(statement)
        elif 1 in (lanes, self._rows) or not self._store_after_rows(name, dtype, first, value):
            # With the offset apart, a CPU's compiler sees which stores interleave, and does not scatter them.
            element = f"{name}[{at}]" if self._vectors else f"({name} + ({at + -at.offset}))[{at.offset}]"
            self.line(
                f"vstore_half({value}, {at}, {name});" if dtype == "float16" else f"{element} = {value};"
            )

    def store_texel(self, name: str, dtype: str, width: int, at: Index, value: str) -> None:
        """Stores four lanes, which are one texel, in the image that has this name, type and width."""
        values = self.variable(dtype, value)
        self._flush()
        texel = f"(float4)({', '.join(_in_lane(values, lane) for lane in range(TEXEL))})"
        rounded = f"ROUNDED_TO_HALVES({texel})" if dtype == "float16" else texel
        self._write(f"write_imagef({name}, {texel_at(at, width)}, {rounded});")

    def _store_after_rows(self, name: str, dtype: str, row_start: Index, value: str) -> bool:
        """Stores a whole tile in vectors, if its rows adjoin. They may be an image's 3 channels."""
        count = self._rows * self._lanes
        first = row_start + variable(ROW, self._rows) * -self._lanes
        _, width = _vectors_at(first + variable(LANE, count), LANE, count, dtype)
        if width == 1 or not first.variables <= {ITEM}:
            return False
        tile = next(self._names)
        self.lines.insert(self._before_rows, f"    {C_TYPES[dtype]} {tile}[{count}];")
        self.line(f"{tile}[{ROW} * {self._lanes} + {LANE}] = {value};")
        self._after_rows += _vector_stores(name, dtype, first, tile, count, width)
        return True

    def fold(self, fold: Fold, term: Callable[[Index], str]) -> str:
        """Shares a fold among the team and its members' lanes. Every member gets the result."""
        if self._depth:
            return super().fold(fold, term)
        lanes = self._team.lanes if fold.run > 1 and self._lanes == 1 else 1
        lanes = min(lanes, fold.length)
        with self.lanes(lanes) if lanes > 1 else nullcontext(Index()) as lane:
            total = self._own_share(fold, fold.length // lanes, lambda at: term(at * lanes + lane))
        if lanes > 1:
            total = self._across_lanes(fold, total, lanes)
        if self._team.size > 1:
            self._across_team(fold, total)
        if left_over := fold.length % lanes:
            with self.loop(left_over) as at:
                self.line(f"{total} = {fold.step.format(total, term(at + (fold.length - left_over)))};")
        return total

    @contextmanager
    def turns(self, length: int) -> Iterator[tuple[Index, list[str]]]:
        """Loops over every `team`-th index below `length`. Yields it, and when it is past the end.

        Such a turn gets the last index again, so that no load has to wait for the condition.
        """
        team = self._team.size
        turns = ceil_div(length, team)
        is_held = turns * self._lanes <= TERMS_HELD
        unrolled = turns if is_held else 4 if self._lanes > 4 else 8
        with self.loop(turns, unrolled if self._vectors else 0) as turn:
            at = turn * team + variable(MEMBER, team)
            yield self.clamped(at, length), at.outside(length)

    def _own_share(self, fold: Fold, length: int, term: Callable[[Index], str]) -> str:
        total = self.variable(fold.dtype, fold.initial)
        with self.turns(length) as (at, past_the_end):
            combined = fold.step.format(total, term(at))
            guard = "".join(f"if (!({condition})) " for condition in past_the_end)
            self.line(f"{guard}{total} = {combined};")
        return total

    def _across_lanes(self, fold: Fold, totals: str, count: int) -> str:
        while count > 1:
            pairs, count = count // 2, count - count // 2
            other = _in_lane(totals, f"{LANE} + {count}")
            self._write(f"UNROLL for (int {LANE} = 0; {LANE} < {pairs}; {LANE}++)")
            self._write(f"    {totals} = {fold.step.format(totals, other)};")
        return self.variable(fold.dtype, _in_lane(totals, 0))

    def _across_team(self, fold: Fold, total: str) -> None:
        """Combines the members' totals by halves, through local memory."""
        size, spacing, group, _ = self._team
        name, own = next(self._names), f"{variable(LANE, self._lanes) * group} + (int)get_local_id(0)"
        self._write(f"__local {C_TYPES[fold.dtype]} {name}[{self._lanes * group}];")
        self.local_bytes += self._lanes * group * max(4, np.dtype(fold.dtype).itemsize)
        self.line(f"{name}[{own}] = {total};")
        with self._together(f"UNROLL for (int apart = {size // 2}; apart; apart /= 2)"):
            self._write("barrier(CLK_LOCAL_MEM_FENCE);")
            with self._together(f"if ({MEMBER} < apart)"):
                other = self.variable(fold.dtype, f"{name}[{own} + apart * {spacing}]")
                self.line(f"{name}[{own}] = {total} = {fold.step.format(total, other)};")
        self._write("barrier(CLK_LOCAL_MEM_FENCE);")
        self.line(f"{total} = {name}[{own} - {MEMBER} * {spacing}];")


def array_of(c_type: str, name: str, elements: Sequence[str]) -> str:
    """Declares an array and assigns its elements. Mesa would keep one with an initialiser in memory."""
    assignments = (f"{name}[{at}] = {element};" for at, element in enumerate(elements))
    return " ".join([f"{c_type} {name}[{len(elements)}];", *assignments])


def _vector_stores(name: str, dtype: str, first: Index, array: str, count: int, width: int) -> Iterator[str]:
    """Yields the statements that store a private array in a buffer."""
    vector = f"{C_TYPES[dtype]}{width}"
    for offset in range(0, count, width):
        value = f"({vector})({', '.join(f'{array}[{offset + each}]' for each in range(width))})"
        address = f"{name} + ({first + offset})"
        if dtype == "float16":
            yield f"STORE_HALF{width}({address}, {value});"
        elif width == 8 and np.dtype(dtype).itemsize == 1:
            yield f"STORE_8_BYTES({address}, as_uint2({value}));"
        else:
            yield f"*(__global {vector} *)({address}) = {value};"


def _in_lane(value: str, lane: int | str) -> str:
    """Returns one lane's entry of a variable that `LaneBody.variable` has declared."""
    return f"{value.removesuffix(f'[{LANE}]')}[{lane}]"


def _loads_at(at: Index, name: str, count: int, buffer: Buffer) -> tuple[Index, int]:
    """Does what `_vectors_at` does. An image has no other vectors than its texels."""
    first, width = _vectors_at(at, name, count, buffer.dtype)
    if buffer.is_image:
        return first, TEXEL if width >= TEXEL else 1
    return first, width


def _vectors_at(at: Index, name: str, count: int, dtype: str) -> tuple[Index, int]:
    """Returns the index where a variable is 0, and the width of the aligned vectors that it runs through."""
    first = at + variable(name, count) * -1
    if any(name in each for each in first.variables):
        return first, 1
    widest = min(MOST_COMPONENTS, VECTOR_BYTES // np.dtype(dtype).itemsize)
    return first, math.gcd(widest, count, first.offset, *(factor for _, factor in first.terms))
