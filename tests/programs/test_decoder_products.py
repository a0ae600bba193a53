"""What qgemm does for a decoder's layer, and the formats that are repacked into others, in every variant."""

from contextlib import closing

import numpy as np
import pytest
from helpers import task_for
from references import reference
from test_kernels import candidates, check_on

from cksweep.tuning.choosing.finals import check_in_full
from cksweep.tuning.running.session import Session

HEADS = {"head_size": 8, "query_heads": 4, "key_heads": 2, "norm": True}
PROBLEMS = [
    ("q2_k", 1, 64, "float32", HEADS | {"bias": True}),
    ("q3_k", 1, 38, "float16", {"norm": True, "gate": "silu"}),
    ("iq4_xs", 10, 38, "float32", {"norm": True, "gate": "gelu"}),
    ("iq4_nl", 9, 22, "float16", {"residual": True, "bias": True}),
    ("bf16", 1, 64, "float16", HEADS | {"head_norm": True}),
    ("f32", 1, 21, "float16", {"norm": True}),
]
ON_GPUS = [
    (blocks, m, 128 * 5, "float16", more)
    for m in (1, 70)
    for blocks, more in [
        ("q4_0", HEADS | {"head_size": 64}),
        ("q2_k", {"norm": True, "gate": "silu"}),
        ("q8_0", HEADS | {"head_size": 64, "head_norm": True}),
        ("q3_k", {"residual": True}),
        ("q6_k", {"norm": True, "head_size": 64}),
    ]
]
RUNS = [
    *((driver, *problem) for driver in ("oclgrind", "pocl") for problem in PROBLEMS),
    *(("gpu", *problem) for problem in PROBLEMS + ON_GPUS),
]


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "blocks", "m", "n", "dtype", "more"), RUNS)
def test_every_variant_finishes_its_sums(request, here, driver, blocks, m, n, dtype, more):
    device = request.getfixturevalue(driver)
    k = 2048 if driver == "gpu" else 256
    program, task = task_for("qgemm", device, m=m, n=n, k=k, format=blocks, dtype=dtype, **more)
    variants = program.description.variants
    names = [
        name
        for name, spec in variants.items()
        if spec.suits(device) and (driver, name) != ("pocl", "baseline")
    ]
    chosen = [each for name in names for each in candidates(program, task, name, 0)]
    assert chosen
    with closing(Session(program, task, here.folder)) as session:
        for candidate in chosen:
            operation, error, _ = check_in_full(session, session.buffer_sets(), candidate)
            assert error < (5e-4 if dtype == "float16" else 4e-6) * operation.recipe.looseness, candidate
            if hard := session.hard_case(candidate.variant):
                check_on(hard, session, operation)
            operation.release()


def test_a_gate_multiplies_each_pair_of_columns(pocl):
    w = np.float32([[1], [3], [-2], [5]]).view(np.uint8)
    inputs = {"m": 1, "n": 4, "k": 1, "format": "f32", "gate": "silu"}
    _, y = reference(pocl, "qgemm", inputs, x=np.ones((1, 1), np.float32), w=w)
    assert y.ravel() == pytest.approx([3 / (1 + np.exp(-1)), -10 / (1 + np.exp(2))])


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"CK_QGEMM_GATE": "silu", "CK_QGEMM_RESIDUAL": 1}, "only one of"),
        ({"CK_QGEMM_HEAD_SIZE": 6}, "whole heads"),
        ({"CK_QGEMM_KEY_HEADS": 2}, "need a head_size"),
    ],
)
def test_a_finish_that_makes_no_sense_is_refused(here, variables, reason):
    assert reason in here.refusal("run", "qgemm", **variables)
