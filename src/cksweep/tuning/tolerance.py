"""How far an output may be from its float64 reference, per element and in norm."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cksweep.api import Array

ROUNDING = 2.0**-24  # float32's unit roundoff; float16 kernels accumulate in float32 too
SMALLEST = 2.0**-126  # devices may flush anything below to zero


@dataclass(frozen=True)
class Expected:
    reference: Array  # flat float64; infinite where the dtype overflows
    limits: Array  # flat float32: the largest error of each element
    norm_limit: float
    norm: float  # of the reference's finite elements

    def relative(self, error_norm: float) -> float:
        return error_norm / self.norm if self.norm else error_norm


class Comparison(NamedTuple):
    wrong: int  # elements past their limit
    first_wrong: int
    error_norm: float


def expect(reference: Array, magnitudes: Array | None, terms: int, dtype: str, *, seeded: bool) -> Expected:
    """`magnitudes` holds each element's sum of absolute terms, and `terms` says how many there are.

    Seeded terms have random signs, so a plain float32 sum is off by about 0.3 sqrt(terms) roundings of a
    typical result; the limit is some 7 times that. The user's own data may round the same way every time,
    so it gets the worst-case bound, and is checked in addition to seeded data, never instead of it.
    Integers must be exact.
    """
    if np.dtype(dtype).kind != "f":
        return Expected(
            reference.ravel(), np.zeros(reference.size, np.float32), 0.0, _norm(reference.ravel())
        )
    with np.errstate(over="ignore", invalid="ignore"):
        reference = reference.ravel()
        stored = reference.astype(dtype)
        finite = np.isfinite(stored)
        if not finite.all():
            reference = np.where(finite, reference, stored)
        size = np.abs(reference, out=np.zeros_like(reference), where=finite)
        norm = _norm(size)
        if magnitudes is not None:
            np.fmax(size, magnitudes.ravel() / (math.sqrt(terms) if seeded else 1), out=size, where=finite)
        storage = size * 2.0**-11 + 2.0**-25 if dtype == "float16" else (terms + 4) * SMALLEST
        size *= ROUNDING * (8 + (2 * math.sqrt(terms) if seeded else terms))
        few = 1 + 3 / math.sqrt(size.size)  # a handful of elements cannot average out
        norm_limit = _norm(size + storage) * few
        size *= 4
        size += 2 * storage
        return Expected(reference, size.astype(np.float32), norm_limit, norm)


def compare(output: Array, expected: Expected, looseness: float) -> Comparison:
    """The host's check in float64; screen.cl makes the same one on the device."""
    output, reference = output.ravel(), expected.reference
    with np.errstate(invalid="ignore", over="ignore"):
        error = np.abs(output - reference)
        error[(output == reference) | (np.isnan(output) & np.isnan(reference))] = 0
        wrong = ~(np.isfinite(error) & (error <= expected.limits * looseness))
    error[wrong] = 0
    return Comparison(int(wrong.sum()), int(wrong.argmax()), _norm(error))


def complaint(name: str, comparison: Comparison, expected: Expected, looseness: float) -> str | None:
    if comparison.wrong:
        return (
            f"{comparison.wrong} of {expected.reference.size} elements of {name} are wrong or unwritten, "
            f"the first at index {comparison.first_wrong}"
        )
    if not comparison.error_norm <= expected.norm_limit * looseness:
        error, limit = map(expected.relative, (comparison.error_norm, expected.norm_limit * looseness))
        return f"{name} has a relative error of {error:.2g}; the limit is {limit:.2g}"
    return None


def _norm(values: Array) -> float:
    # Not BLAS, whose threads would go on spinning beside the next timing.
    return math.sqrt(np.einsum("i,i->", values, values))
