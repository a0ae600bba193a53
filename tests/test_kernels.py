"""Every variant of every built-in program, on awkward shapes, on each driver at hand.

Each shape runs each variant that fits it: in turn at the program's defaults and at a seeded random
configuration. CKSWEEP_TEST_CONFIGS=N runs the default and N random ones everywhere.
"""

import itertools
import os
import random
from contextlib import closing

import numpy as np
import pytest
from helpers import task_for

from cksweep.catalog.folders import Catalog
from cksweep.plan import Restriction
from cksweep.tuning.finals import check_in_full
from cksweep.tuning.session import Session
from cksweep.tuning.space import Space

MORE = int(os.environ.get("CKSWEEP_TEST_CONFIGS", "0"))
HALF = {"dtype": "float16"}


def gemm(m, n, k, **more):
    return "sgemm", {"m": m, "n": n, "k": k, **more}


def conv(batch, channels, height, width, out_channels, **more):
    shape = {"batch": batch, "channels": channels, "height": height, "width": width}
    return "conv", {**shape, "out_channels": out_channels, **more}


def softmax(height, width, **more):
    return "softmax", {"height": height, "width": width, **more}


# Too slow to simulate; they reach the variants for matrix units with several tiles and steps.
GPU_SHAPES = [
    gemm(136, 72, 200, **HALF),
    gemm(72, 129, 104, trans_a=True, trans_b=True, batch=2, beta=1.0, **HALF),
    gemm(257, 131, 263, batch=2),
    gemm(260, 132, 516, trans_a=True, trans_b=True),
    conv(3, 48, 13, 15, 70, pad=1, relu=True),
    softmax(150, 50257),
]
SHAPES = [
    gemm(1, 1, 1),
    gemm(4, 5, 4),
    gemm(31, 33, 17, batch=2, alpha=-0.5, beta=2.0),
    *(gemm(3, 7, 5, trans_a=a, trans_b=b) for a in (False, True) for b in (False, True)),
    gemm(8, 68, 140, beta=1.0),
    gemm(36, 20, 132, trans_a=True, trans_b=True, batch=2),
    gemm(2, 19, 272, trans_b=True),
    gemm(5, 36, 44, beta=0.5, **HALF),
    conv(1, 1, 1, 1, 1, kernel=1),
    conv(1, 3, 7, 9, 5, kernel_h=2, kernel_w=3, stride=2, pad=1),
    conv(2, 6, 9, 11, 10, groups=2, dilation_h=2, pad_h=3, stride_w=3, relu=True),
    conv(2, 16, 5, 7, 9, pad=1, bias=False),
    conv(3, 10, 3, 4, 14, kernel=1, groups=2, relu=True),
    conv(2, 5, 7, 8, 5, groups=5, pad=1),
    conv(1, 3, 11, 37, 6, groups=3, stride=2, pad=2, dilation_w=2, relu=True),
    conv(2, 4, 4, 20, 4, groups=4, kernel=1, **HALF),
    softmax(1, 1),
    softmax(7, 13, batch=3, beta=-2.5),
    softmax(5, 256, beta=0.0),
    softmax(3, 1000, beta=20.0),
    softmax(2, 4099),
    softmax(3, 136, **HALF),
    ("roofline", {"width": 1, "steps": 0}),
    ("roofline", {"width": 1008, "steps": 37}),
]


def candidates(program, task, variant, index):
    space = Space(program, task.model_copy(update={"restriction": Restriction(variant=variant)}))
    if space.is_empty():
        return []
    rng = random.Random(f"{task.problem.label} {variant} {task.device.platform}")
    drawn = list(itertools.islice(space.draw([variant], rng, 2000), MORE or 1)) or list(space.scan())
    default = (space.starts() or drawn)[0]
    return [default, *drawn[:MORE]] if MORE else [drawn[0] if index % 2 else default]


RUNS = [(driver, index) for index in range(len(SHAPES)) for driver in ("pocl", "oclgrind")]
RUNS += [("intel", index) for index, (_, inputs) in enumerate(SHAPES) if "dtype" in inputs]  # has cl_khr_fp16
RUNS += [("gpu", index) for index in range(len(SHAPES + GPU_SHAPES))]


@pytest.mark.parametrize(("driver", "index"), RUNS)
def test_every_variant_is_right(request, driver, index, here):
    name, inputs = (SHAPES + GPU_SHAPES)[index]
    program, task = task_for(name, request.getfixturevalue(driver), **inputs)
    turn = index + (driver == "pocl")
    chosen = [c for v in program.description.variants for c in candidates(program, task, v, turn)]
    assert len(chosen) >= min(3, len(program.description.variants))
    with closing(Session(program, task, here.folder)) as session:
        for candidate in chosen:
            operation, error, _ = check_in_full(session, session.benches(), candidate)
            operation.release()
            assert error < (5e-4 if "dtype" in inputs else 2e-6) * operation.recipe.looseness, candidate


def test_the_shapes_reach_every_variant(pocl):
    reached = set()
    for name, inputs in SHAPES:
        program, task = task_for(name, pocl, **inputs)
        reached |= {(name, v) for v in program.description.variants if candidates(program, task, v, 0)}
    portable = {
        (name, variant)
        for name, about in Catalog().readable().items()
        for variant, spec in about.variants.items()
        if not spec.needs
    }
    assert reached == portable


@pytest.mark.parametrize("variant", ["tf32_bf16", "tf32x3"])
def test_split_arithmetic_gives_infinities_where_plain_float32_does(here, gpu, variant):
    if not Catalog().description("sgemm").variants[variant].runs_on(gpu):
        pytest.skip("not an NVIDIA GPU")
    a, b = np.full((70, 50), 0.5), np.full((50, 90), 0.25)
    a[3, 7], a[40, 49], a[69, 0], b[7, 11] = np.inf, np.nan, np.finfo(np.float32).max, -1
    np.savez("in.npz", a=a, b=b)
    flags = ("--variant", variant, "--trials", 2, "--input", "in.npz", "--save", "out.npz")
    here.run("sgemm", *flags, "--device", gpu.id, OCL_ICD_VENDORS=gpu.library)
    np.testing.assert_allclose(np.load("out.npz")["c"][0], a @ b, rtol=1e-6)
