"""attention on packed tensors, on rows in any order, with masks that repeat, windows and soft caps."""

from contextlib import closing

import numpy as np
import pytest
from helpers import task_for
from references import by_onnxruntime, reference
from shapes import HALF, attention
from test_gpu_variants_compile import assembled, hopper  # noqa: F401
from test_kernels import candidates

from cksweep.errors import BadInput
from cksweep.tuning.choosing.finals import check_in_full
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.session import Session


def packed(heads, tokens, size, layout="bshd", **more):
    """q, k and v lie side by side in each row."""
    width = heads * size
    columns = {f"{name}_pitch": 3 * width for name in "qkv"} | {"k_start": width, "v_start": 2 * width}
    return attention(heads, tokens, tokens, size, layout=layout, **columns, **more)[1]


def sliding(heads, queries, keys, size, window, **more):
    return attention(heads, queries, keys, size, causal=True, window=window, **more)[1]


BY_HEAD = {"mask": True, "mask_by_head": True}
SMALL = [
    packed(2, 9, 16, batch=4, order=True, mask_batch=2, **BY_HEAD, **HALF),
    packed(2, 18, 16, "sbhd", batch=2, y_layout="bhsd", mask=True, mask_by_query=False),
    sliding(
        4, 2, 150, 8, 70, kv_heads=2, cache=True, softcap=2.0, layout="bshd", kv_layout="bhsd", v_pitch=24
    ),
    sliding(2, 40, 70, 16, 9, kv_heads=1, softcap=1.5, **BY_HEAD),
]
LARGE = [
    packed(12, 197, 64, batch=3, **HALF),
    packed(12, 197, 64, batch=3),
    packed(3, 49, 32, batch=32, order=True, mask_batch=16, **BY_HEAD, **HALF),
    packed(3, 49, 32, batch=32, order=True, mask_batch=16, **BY_HEAD),
    packed(4, 136, 32, "sbhd", batch=3, y_layout="bshd", mask=True, mask_by_query=False, **HALF),
    sliding(
        4, 136, 136, 64, 136, kv_heads=2, batch=2, mask_batch=1, v_pitch=80, v_start=8, **BY_HEAD, **HALF
    ),
    sliding(4, 300, 900, 64, 200, kv_heads=2, cache=True, layout="bshd", **HALF),
    sliding(4, 300, 900, 64, 200, kv_heads=2, softcap=3.0),
    sliding(8, 1, 4099, 128, 1000, kv_heads=2, cache=True, softcap=3.0, layout="bshd", **HALF),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "inputs"),
    [*(("oclgrind", each) for each in SMALL), *(("gpu", each) for each in SMALL + LARGE)],
    ids=lambda each: each if isinstance(each, str) else f"{each['queries']}x{each['keys']}",
)
def test_every_variant_is_right(request, here, driver, inputs):
    program, task = task_for("attention", request.getfixturevalue(driver), **inputs)
    variants = [name for name, spec in program.description.variants.items() if inputs in SMALL or spec.needs]
    chosen = [each for variant in variants for each in candidates(program, task, variant, 0)]
    assert chosen
    with closing(Session(program, task, here.folder)) as session:
        for candidate in chosen:
            operation, error, _ = check_in_full(session, session.buffer_sets(), candidate)
            assert error < (5e-4 if "dtype" in inputs else 2e-6) * operation.recipe.looseness, candidate
            operation.release()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant", "at"),
    [("hopper_f16", 5), ("hopper_tf32_bf16", 7), ("mma_f16", 2), ("tf32_bf16", 3), ("decode", 8)],
)
def test_nvidias_variants_compile_and_leave_the_hosts_defines_alone(hopper, variant, at):  # noqa: F811
    program, task = task_for("attention", hopper, **LARGE[at])
    recipe = Recipe(program, task, candidates(program, task, variant, 0)[0])
    assert ".entry" in assembled(recipe.source, f"{recipe.options} -Werror=macro-redefined")


def test_packed_rows_in_any_order_are_onnxs_attention_between_gathers(pocl):
    sizes = packed(2, 5, 4, batch=4, order=True, mask_batch=2, **BY_HEAD)
    mask = np.random.default_rng(0).uniform(-2, 2, (2, 2, 5, 5)).astype(np.float32)
    arrays, y = reference(pocl, "attention", sizes, mask=mask)
    order = arrays["order"]
    assert (order.ravel() != np.arange(20)).any()
    given = {name: arrays[name].reshape(20, 3, 8)[order, at] for at, name in enumerate("qkv")}
    given["mask"] = np.tile(mask, (2, 1, 1, 1))
    expected = by_onnxruntime("Attention", given, q_num_heads=2, kv_num_heads=2)
    assert y.reshape(20, 8)[order] == pytest.approx(expected, abs=1e-5)


def test_a_soft_cap_is_onnxs(pocl):
    arrays, y = reference(pocl, "attention", {"heads": 2, "keys": 7, "head_size": 4, "softcap": 0.7})
    assert y == pytest.approx(by_onnxruntime("Attention", arrays, softcap=0.7), abs=1e-5)


def test_a_window_holds_a_querys_own_key_and_those_just_before(pocl):
    sizes = sliding(1, 3, 6, 1, 3, cache=True)
    given = {"q": np.zeros((1, 1, 3, 1)), "v": np.arange(1.0, 7).reshape(1, 1, 6, 1)}
    for used, means in ((6, [3, 4, 5]), (4, [1.5, 2, 3]), (2, [0, 1, 1.5])):
        _, y = reference(pocl, "attention", sizes, used=np.array([used]), **given)
        assert y.ravel() == pytest.approx(means)
    assert task_for("attention", pocl, **sizes)[1].problem.flops == 4 * 9


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"window": 3}, "needs causal"),
        ({"order": True}, "needs the layout bshd"),
        ({"batch": 3, "mask": True, "mask_batch": 2}, "does not divide"),
        ({"mask_by_head": True}, "need a mask"),
        ({"k_start": 8}, "larger k_pitch"),
        ({"v_pitch": 68}, "multiples of 8"),
    ],
)
def test_inputs_that_contradict_each_other_are_refused(pocl, inputs, cause):
    with pytest.raises(BadInput, match=cause):
        task_for("attention", pocl, **inputs)


def test_an_order_that_names_a_row_twice_is_refused(pocl):
    with pytest.raises(BadInput, match="each number from 0 to 3 once"):
        reference(pocl, "attention", packed(1, 4, 4, order=True), order=np.int32([[0, 1, 1, 3]]))
