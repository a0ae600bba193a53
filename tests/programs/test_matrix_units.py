"""The variants for NVIDIA's matrix units keep float32's accuracy on hard data."""

import made_up
import numpy as np
import pytest
from helpers import task_for

from cksweep.catalog.loading import Catalog

ROUNDING, SMALLEST = 2.0**-24, 2.0**-126
# Each split arithmetic, the flags that reach its paths, and its largest error in roundings of the sum of the
# terms' sizes. A plain float32 sum of these 288 terms can be off by 288.
SPLITS = [
    ("f16x3", ["SPLIT=1", "BN=128"], 16),
    ("f16x3", ["SPLIT=3", "BM=64", "BN=48"], 16),
    ("tf32x3", [], 16),
    ("tf32_bf16", [], 64),
]
PRESPLITS = [("f16x3", ["PRESPLIT=1", "SPLIT=1"], 16), ("f16x3", ["PRESPLIT=1", "SPLIT=3", "BM=64"], 16)]


def hard_rows(rng, count, length):
    """Twelve kinds of row, in turn."""
    x = rng.uniform(-1, 1, (count, length))
    x[1::12] = 0
    x[2::12] *= 2.0 ** rng.integers(-40, 41, x[2::12].shape)
    x[3::12] *= 2.0**-40
    x[3::12, ::8] = 2.0**40  # large elements where the next kind has zeros, so that only the small ones count
    x[4::12, ::8] = 0
    x[5::12] *= 2.0**-100
    x[6::12] *= 2.0**50
    x[7::12] *= rng.random(x[7::12].shape) < 0.05
    x[8::12] *= 2.0 ** rng.choice([-18, 0], x[8::12].shape)
    x[9::12, ::2] = 0
    x[10::12, 1::2] *= 2.0**-25
    x[0, 5], x[12, 7], x[24, -1] = np.inf, -np.inf, np.nan
    return x.astype(np.float32)


def run_on(gpu, here, program, variant, settings, arrays, **environment):
    if not Catalog().description(program).variants[variant].runs_on(gpu):
        pytest.skip(f"this GPU cannot run {variant}")
    np.savez("in.npz", **arrays)
    flags = [
        "--variant",
        variant,
        "--trials",
        1,
        "--input",
        "in.npz",
        "--save",
        "out.npz",
        "--device",
        gpu.id,
    ]
    flags += [word for setting in settings for word in ("--set", setting)]
    here.run(program, *flags, OCL_ICD_VENDORS=gpu.library, **environment)
    return np.load("out.npz")


def assert_as_exact_as_float32(got, reference, sizes, roundings):
    finite = np.isfinite(reference)
    np.testing.assert_array_equal(got[~finite], reference[~finite])
    error = np.abs(got[finite] - reference[finite])
    np.testing.assert_array_less(error, roundings * ROUNDING * sizes[finite] + 288 * SMALLEST)


def test_the_hard_rows_defeat_a_split_without_an_exact_path():
    a, b = (hard_rows(np.random.default_rng(0), 36, 288)[kind].astype(float) for kind in (3, 4))
    scale = 2.0 ** (14 - np.floor(np.log2(np.abs(a).max())))
    high = (a * scale).astype(np.float16).astype(float)
    low = (a * scale - high).astype(np.float16).astype(float)
    assert abs((high + low) @ b / scale - a @ b) > 1000 * ROUNDING * (np.abs(a) @ np.abs(b))


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize(("variant", "settings", "roundings"), SPLITS + PRESPLITS)
def test_a_split_gemm_is_as_exact_as_float32_on_hard_data(here, gpu, variant, settings, roundings, trans_b):
    rng = np.random.default_rng(1)
    a, b = hard_rows(rng, 150, 288), hard_rows(rng, 133, 288)
    if variant == "f16x3":
        settings = [*settings, f"SWAP={int(trans_b)}"]
    arrays = {"a": a, "b": b if trans_b else b.T}
    c = run_on(gpu, here, "sgemm", variant, settings, arrays, CK_GEMM_TRANS_B=int(trans_b))["c"][0]
    a, b = a.astype(float), b.astype(float)
    with np.errstate(invalid="ignore"):
        assert_as_exact_as_float32(c, a @ b.T, np.abs(a) @ np.abs(b.T), roundings)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(("variant", "settings", "roundings"), SPLITS)
def test_a_split_conv_is_as_exact_as_float32_on_hard_data(here, gpu, variant, settings, roundings, layout):
    rng = np.random.default_rng(2)
    x = hard_rows(rng, 36, 5 * 6 * 32).reshape(36, 5, 6, 32)
    w = np.moveaxis(hard_rows(rng, 110, 288).reshape(110, 3, 3, 32), -1, 1)
    arrays = {"x": x if layout == "nhwc" else np.moveaxis(x, -1, 1), "w": w}
    y = run_on(gpu, here, "conv", variant, settings, arrays, CK_CONV_PAD=1, CK_CONV_LAYOUT=layout)["y"]
    sizes = {"batch": 36, "channels": 32, "height": 5, "width": 6, "out_channels": 110}
    program, task = task_for("conv", gpu, **sizes, pad=1, bias=False, layout=layout)
    data = {name: array.astype(float) for name, array in arrays.items()}
    reference, magnitudes = (f(task.problem.p, data)["y"] for f in (program.reference, program.magnitudes))
    assert_as_exact_as_float32(y, reference, magnitudes, roundings)


@pytest.mark.parametrize("variant", ["f16x3", "tf32x3", "tf32_bf16"])
def test_a_split_gemm_takes_the_largest_and_smallest_floats(here, gpu, variant):
    a, b = np.full((70, 82), 0.5), np.full((82, 90), 0.25)
    a[3, 7], a[40, 81], a[69, 0], b[7, 11] = np.inf, np.nan, np.finfo(np.float32).max, -1
    a[5], b[:, 6] = 2.0**-120, 2.0**-110
    c = run_on(gpu, here, "sgemm", variant, [], {"a": a, "b": b})["c"][0]
    np.testing.assert_allclose(c, a @ b, rtol=1e-6, atol=82 * SMALLEST)


@pytest.mark.parametrize(("sets", "fits"), [(("nv_sm_80",), False), (("nv_sm_80", "nv_sm_90a"), True)])
def test_only_hopper_is_offered_tiles_of_over_the_local_memory_that_it_reports(sets, fits):
    limits = {"max_group_size": 1024, "max_group_shape": (1024,) * 3, "local_bytes": 48 << 10}
    device = made_up.device("geforce", extensions=sets, **limits)
    program, task = task_for("sgemm", device, m=1024, n=1024, k=1024, dtype="float16")
    config = {"BM": 128, "BN": 128, "BK": 32, "WM": 64, "WN": 64, "SPLIT": 1}
    assert program.valid(task.problem.p, "mma_f16", config | {"STAGES": 3}, device)
    assert program.valid(task.problem.p, "mma_f16", config | {"STAGES": 4}, device) == fits
