"""Every variant of every built-in program, on awkward and random shapes, on each driver at hand.

Each shape runs each variant that fits it: in turn at the program's defaults and at a seeded random
configuration. CKSWEEP_TEST_CONFIGS=N runs the default and N random ones everywhere, and
CKSWEEP_TEST_SEEDS=N draws N random shapes of each kind.
"""

import itertools
import os
import random
from contextlib import closing

import pytest
from helpers import task_for
from shapes import GPU_SHAPES, SHAPES, qgemm, random_shapes

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.loading import Catalog
from cksweep.experiments.plan import Restriction
from cksweep.experiments.task_space import TaskSpace
from cksweep.tuning.choosing.finals import check_in_full
from cksweep.tuning.running.session import Session

MORE = int(os.environ.get("CKSWEEP_TEST_CONFIGS", "0"))
SEEDS = int(os.environ.get("CKSWEEP_TEST_SEEDS", "3"))


def space_of(program, task, variant):
    return TaskSpace(
        program, task.model_copy(update={"restriction": Restriction(variant=variant, lossy=True)})
    )


def candidates(program, task, variant, index):
    space = space_of(program, task, variant)
    if space.is_empty():
        return []
    rng = random.Random(f"{task.problem.label} {variant} {task.device.platform}")
    drawn = list(itertools.islice(space.draw([variant], rng, 2000), MORE or 1)) or list(space.scan())
    default = (space.starts() or drawn)[0]
    return [default, *drawn[:MORE]] if MORE else [drawn[0] if index % 2 else default]


def check_on(case, session, operation):
    (buffers,) = session.buffer_sets()
    buffers.load(case)
    operation.run_clean(buffers)
    operation.verify(buffers)
    buffers.check_on_host(operation.recipe.looseness)
    buffers.load(session.cases[0])


def runs(driver, shapes, kind, *, quick=False):
    """With `quick`, each program's first shape is not a slow test."""
    params, seen = [], set()
    for index, (name, inputs) in enumerate(shapes):
        marks = () if quick and name not in seen else pytest.mark.slow
        params.append(
            pytest.param(driver, name, inputs, index, id=f"{driver}-{name}-{kind}{index}", marks=marks)
        )
        seen.add(name)
    return params


RANDOM = [shape for seed in range(SEEDS) for shape in random_shapes(seed)]
RUNS = [
    *runs("pocl", SHAPES + RANDOM * bool(MORE), "shape", quick=True),
    *runs("oclgrind", SHAPES, "shape", quick=True),
    *runs("oclgrind", RANDOM, "random"),
    # Intel's runtime has cl_khr_fp16, sub-groups and integer dot products.
    *runs("intel", [s for s in SHAPES if "dtype" in s[1] or MORE], "shape"),
    *runs("gpu", SHAPES, "shape", quick=True),
    *runs("gpu", GPU_SHAPES, "large"),
    *runs("gpu", RANDOM, "random"),
]


@pytest.mark.parametrize(("driver", "name", "inputs", "index"), RUNS)
def test_every_variant_is_right(request, driver, name, inputs, index, here):
    program, task = task_for(name, request.getfixturevalue(driver), **inputs)
    # Builds for PoCL are the slowest, and the simulator runs the GPUs' variants on every shape.
    every = MORE or driver != "pocl" or index % 4 == 2
    variants = [v for v, spec in program.description.variants.items() if every or spec.suits(task.device)]
    chosen = [c for v in variants for c in candidates(program, task, v, index + (driver == "pocl"))]
    assert len(chosen) >= min(2, len(variants))
    limit = 5e-4 if inputs.get("dtype") == "float16" else 2e-6
    limit *= 10 if name == "dot" else 1  # one sum, which may nearly cancel
    if name == "conv" and program.terms(task.problem.p) > 20_000:
        limit *= 2  # a plain float32 sum that long is off by 3e-6
    with closing(Session(program, task, here.folder)) as session:
        for candidate in chosen:
            operation, error, _ = check_in_full(session, session.buffer_sets(), candidate)
            assert error < limit * operation.recipe.looseness, candidate
            if hard := session.hard_case(candidate.variant):
                check_on(hard, session, operation)
            operation.release()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        qgemm(1, 71, 1280, "q4_k"),
        qgemm(1, 71, 1280, "q6_k"),
        qgemm(1, 71, 1312, "q4_0"),
        qgemm(1, 71, 1376, "q4_1"),
        qgemm(1, 71, 1344, "nbits", block=16, zero_points=True),
    ],
)
def test_streamed_is_right_with_one_run_for_a_warp_or_several(gpu, name, inputs, here):
    """The number of runs decides whether it fetches ahead, and whether it uses the matrix units."""
    program, task = task_for(name, gpu, dtype="float16", **inputs)
    if "nv_sm_80" not in gpu.extensions:
        pytest.skip("streamed is for NVIDIA's GPUs")
    with closing(Session(program, task, here.folder)) as session:
        for warps in (1, 4, 16):
            candidate = Candidate(variant="streamed", config={"WARPS": warps})
            operation, error, _ = check_in_full(session, session.buffer_sets(), candidate)
            assert error < 5e-4, candidate
            operation.release()


@pytest.mark.slow
def test_the_shapes_reach_every_variant(pocl):
    missing = {
        (name, variant)
        for name, about in Catalog().readable().items()
        for variant, spec in about.variants.items()
        if not spec.needs
    }
    for name, inputs in SHAPES:
        program, task = task_for(name, pocl, **inputs)
        wanted = [variant for other, variant in missing if other == name]
        missing -= {(name, v) for v in wanted if not space_of(program, task, v).is_empty()}
    assert not missing
