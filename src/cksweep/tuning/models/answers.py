"""Holds a model's outputs against onnxruntime's, and finds the first layer that departs from it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.graphs.layouts import array_out_of, stored_shape
from cksweep.graphs.steps import LARGEST_HALF, GraphStep
from cksweep.tuning.models.loaded import LoadedModel

LIMITS = {"float32": 1e-3, "float16": 5e-2}  # on each output's error
PEAK = 10  # one element may be off by so many times the limit, as a share of the largest
WHOLLY_WRONG = 1e30


def error_of(found: Array, expected: Array) -> float:
    """Returns the norm of the difference over that of the expected tensor, unless one element is far worse.

    Integers, infinities and NaN must be the same.
    """
    finite = np.isfinite(expected) if expected.dtype.kind == "f" else np.zeros(expected.shape, bool)
    if found.shape != expected.shape or not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return WHOLLY_WRONG
    right = np.abs(expected[finite].astype(np.float64))
    off = np.abs(found[finite].astype(np.float64) - expected[finite])
    in_norm = np.linalg.norm(off) / (np.linalg.norm(right) or 1)
    at_worst = off.max(initial=0) / (right.max(initial=0) or 1)
    return min(float(max(in_norm, at_worst / PEAK)), WHOLLY_WRONG) if math.isfinite(in_norm) else WHOLLY_WRONG


def errors_of(found: Arrays, expected: Arrays) -> dict[str, float]:
    return {name: error_of(found[name], array) for name, array in expected.items()}


def in_words(error: float) -> str:
    return "has other integers, infinities or NaN" if error == WHOLLY_WRONG else f"is off by {error:.2g}"


def first_departure(
    loaded: LoadedModel, steps: Sequence[GraphStep], reference: Callable[[list[str]], Arrays], limit: float
) -> tuple[GraphStep, float] | None:
    """Runs the model again, and returns the first step whose result is past the limit, with its error."""
    expected = reference([*dict.fromkeys(step.content.name for step in steps if step.content)])
    for at, _ in loaded.step_by_step():
        step = steps[at]
        if not step.content:
            continue
        name, shape, layout = step.content
        found = array_out_of(layout, loaded.read(step.result, stored_shape(shape, layout)), shape)
        right = expected[name]
        if (
            found.dtype == np.float16 and np.abs(right).max() > LARGEST_HALF**2
        ):  # a mask, whose size is no matter
            found, right = (np.clip(each, -LARGEST_HALF, LARGEST_HALF) for each in (found, right))
        if (error := error_of(found, right)) > limit:
            return step, error
    return None
