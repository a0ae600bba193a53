"""Holds a model's outputs against the reference's, and finds the first layer that departs from it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.inference.checking.levels import LEVEL_TYPES, content_of, levels_error
from cksweep.inference.loaded import LoadedModel
from cksweep.models.steps import MASKING, GraphStep, largest_finite

LIMITS = {"float32": 1e-3, "float16": 5e-2}  # on each output's error
WHOLLY_WRONG = 1e30


def error_of(found: Array, expected: Array, least_size: float = 0.0) -> float:
    """Returns the norm of the difference over that of the expected tensor, or the worst element's, if larger.

    An element's error is its difference over the largest element. Integers, infinities and NaN must be the
    same. The expected tensor counts as if its elements were of `least_size`, should they be smaller.
    """
    finite = np.isfinite(expected) if expected.dtype.kind == "f" else np.zeros(expected.shape, bool)
    if found.shape != expected.shape or not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return WHOLLY_WRONG
    masked = finite & _masked(expected)  # beside these, any error in the others would look small
    errors = [_relative(found[part], expected[part], least_size) for part in (finite & ~masked, masked)]
    return min(max(errors), WHOLLY_WRONG)


def typical_size(expected: Array) -> float:
    """Returns the root mean square of a tensor's elements, without those that a mask has set."""
    values = expected[np.isfinite(expected) & ~_masked(expected)].astype(np.float64)
    return float(np.linalg.norm(values)) / math.sqrt(values.size or 1)


def _masked(expected: Array) -> Array:
    """Marks the elements that a mask has put far below all the others."""
    is_low = np.asarray(expected <= -MASKING)
    stands_apart = is_low.any() and largest_finite(expected[~is_low]) < -expected[is_low].max() / 10
    return is_low if stands_apart else np.zeros(expected.shape, bool)


def _relative(found: Array, expected: Array, least_size: float) -> float:
    right = np.abs(expected.astype(np.float64))
    off = np.abs(found.astype(np.float64) - expected)
    in_norm = np.linalg.norm(off) / (
        max(float(np.linalg.norm(right)), least_size * math.sqrt(right.size)) or 1
    )
    at_worst = off.max(initial=0) / (right.max(initial=least_size) or 1)
    return float(max(in_norm, at_worst)) if math.isfinite(in_norm) else WHOLLY_WRONG


def in_words(error: float) -> str:
    return "has other integers, infinities or NaN" if error == WHOLLY_WRONG else f"is off by {error:.2g}"


def first_departure(
    loaded: LoadedModel, steps: Sequence[GraphStep], reference: Callable[[list[str]], Arrays], limit: float
) -> tuple[GraphStep, float] | None:
    """Runs the model again, and returns the first step whose result is past the limit, with its error."""
    singles = [step.members or [step] for step in steps]
    names = (step.content.name for own in singles for step in own if step.content)
    expected = reference([*dict.fromkeys(names)])
    for step in (step for at, _ in loaded.step_by_step() for step in singles[at]):
        if not step.content or step.content.name not in expected:
            continue
        right = expected[step.content.name]
        found = content_of(loaded, step, right.dtype.name)
        is_levels = right.dtype.name in LEVEL_TYPES
        error = levels_error(found, right, after_hidden=True) if is_levels else error_of(found, right)
        if error > limit:
            return step, error
    return None
