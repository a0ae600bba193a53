"""Operands on which a shortcut in the arithmetic shows, for the programs' `hard_inputs`."""

import numpy as np

from cksweep.api import Array

GAP = 8  # a row with peaks has one in every so many elements, and a row with gaps has a zero there
IN_RANGE = ("gaps", "zero", "sparse")
WIDE = ("peaks", "gaps", "wide", "zero", "tiny", "huge", "sparse", "faint")
NOT_FINITE = ("infinity", "minus infinity", "NaN")


def _change(row: Array, kind: str, rng: np.random.Generator) -> None:
    """Makes one row hard, in place."""
    match kind:
        case "peaks":  # against a row with gaps, only the elements between the peaks count
            row[..., ::GAP] = 2.0**40
        case "gaps":
            row[..., ::GAP] = 0
        case "wide":
            row *= 2.0 ** rng.integers(-40, 41, row.shape)
        case "zero":
            row[...] = 0
        case "tiny":
            row *= 2.0**-100
        case "huge":
            row *= 2.0**50
        case "sparse":
            row *= rng.random(row.shape) < 0.05
        case "faint":  # just too small for float16 beside the others
            row *= 2.0 ** rng.choice([-25, -18, 0], row.shape)
        case _:
            row.flat[rng.integers(row.size)] = (np.inf, -np.inf, np.nan)[NOT_FINITE.index(kind)]


def hard_rows(operand: Array, summed: tuple[int, ...], *, finite: bool = False) -> Array:
    """Returns a copy of an operand with one hard row of each kind, evenly spaced.

    A row is what one sum runs over: all elements along the axes `summed`. Peaks and gaps lie along the last
    of those. The other rows stay as they are, since an exact path may be slow. float16 has no room for the
    rows of very large and very small numbers.
    """
    kinds: tuple[str, ...] = IN_RANGE if operand.dtype == np.float16 else WIDE
    if not finite:
        kinds += NOT_FINITE
    copy = operand.copy()
    rows = np.moveaxis(copy, summed, range(-len(summed), 0))
    grid = rows.shape[: -len(summed)]
    count = int(np.prod(grid))
    rng = np.random.default_rng(0)
    for kind, number in zip(
        kinds, np.linspace(0, count - 1, min(count, len(kinds)), dtype=int), strict=False
    ):
        _change(rows[np.unravel_index(number, grid)], kind, rng)
    return copy
