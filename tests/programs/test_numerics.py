"""What counts as right: the references, the tolerance, and the programs at the edges of float32."""

import numpy as np
import pytest
from helpers import edit, task_for, variables

from cksweep.api import Tensor
from cksweep.problems.tensors import seeded, seeded_inputs
from cksweep.tuning.checking.cases import make_cases
from cksweep.tuning.checking.tolerance import BLOCK, compare, complaint, expect

INF, NAN = np.inf, np.nan


def verdict(here, pocl, name, compute, **inputs):
    program, task = task_for(name, pocl, **inputs)
    (case,) = make_cases(program, task.problem, None, here.folder)
    ((output, expected),) = case.expected.items()
    return complaint(output, compare(compute(**case.inputs).astype(np.float32), expected, 1), expected, 1)


def tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def in_order(a, b):
    """The least accurate honest float32 sum."""
    return np.cumsum(a[0][:, :, None] * b[0], axis=1, dtype=np.float32)[:, -1]


@pytest.mark.parametrize("k", [1, 8, 1024, 4096])
@pytest.mark.parametrize("size", [1, 24])
@pytest.mark.slow
def test_plain_float32_passes(here, pocl, k, size):
    for seed in range(20 if size == 1 else 2):
        assert verdict(here, pocl, "sgemm", in_order, m=size, n=size, k=k, seed=seed) is None


CHEATS = {
    "drops a term of 8": (8, lambda a, b: a[..., 1:] @ b[:, 1:]),
    "drops a term of 1024": (1024, lambda a, b: a[..., 1:] @ b[:, 1:]),
    "tf32": (4096, lambda a, b: tf32(a) @ tf32(b)),
    "float16": (4096, lambda a, b: a.astype("f2").astype("f4") @ b.astype("f2").astype("f4")),
    "one part in 90,000": (4096, lambda a, b: a.astype("f8") @ b * (1 + 1.1e-5)),
}


@pytest.mark.parametrize("cheat", CHEATS)
def test_the_host_check_catches(here, pocl, cheat):
    k, compute = CHEATS[cheat]
    assert verdict(here, pocl, "sgemm", compute, m=64, n=64, k=k)


ROUNDED = "as_float((as_uint(LOAD(a, A_AT(g, m, k))) + 0x1000) & 0xFFFFE000)"


@pytest.mark.parametrize(
    ("program", "old", "new", "sizes"),
    [
        ("sgemm", "int k = 0", "int k = 1", {"CK_GEMM_K": 8}),
        ("sgemm", "int k = 0", "int k = 1", {"CK_GEMM_K": 1024}),
        ("sgemm", "LOAD(a, A_AT(g, m, k))", ROUNDED, {"CK_GEMM_K": 4096}),
        ("softmax", "/ sum", "* 0.0f", {"CK_WIDTH": 4096}),
        ("softmax", " - top", "", {}),
    ],
)
def test_the_device_check_catches(here, program, old, new, sizes):
    edit(here.copy_program(program) / "baseline.cl", old, new)
    sizes = {"CK_WIDTH": 16, "CK_HEIGHT": 16} | sizes
    result = here.run(program, "--variant", "baseline", "--trials", 1, status=1, **sizes)
    assert [trial["status"] for trial in result["trials"]] == ["wrong"]


def test_the_host_check_covers_every_block():
    reference = np.full(2 * BLOCK + 3, 2.0)
    expected, output = expect(reference, None, 1, "float32", seeded=True), reference + 2.0**-22
    assert expected.norm == pytest.approx(np.linalg.norm(reference))
    output[[BLOCK, -1]] = 3, NAN
    assert compare(output, expected, 1) == (2, BLOCK, pytest.approx(2.0**-22 * (len(output) - 2) ** 0.5))


def test_a_declared_tolerance_is_used_and_shown(here, demo):
    edit(demo / "kernel.cl", "2.0f", "2.0001f")
    here.run("demo", "--trials", 1, status=1)
    edit(demo / "program.yaml", "    source:", "    tolerance: 1000\n    arithmetic: sloppy\n    source:")
    assert "plain (sloppy, tolerance x1000)" in here.cksweep("run", "demo", "--trials", 1, "--lossy").out


def saved(here, program, *args, arrays, **environment):
    np.savez("in.npz", **arrays)
    result = here.run(program, "--input", "in.npz", "--save", "out.npz", *args, **environment)
    assert {trial["status"] for trial in result["trials"]} == {"ok"}
    return dict(np.load("out.npz"))


@pytest.mark.parametrize("variant", ["baseline", "vector", "vector_long", "short", "medium", "long"])
@pytest.mark.slow
def test_softmax_at_the_edges(here, variant):
    x = np.array([[1000, 1000], [-1000, -1000], [-INF, 0], [3e38, -3e38], [NAN, 1], [INF, 1], [-INF, -INF]])
    y = saved(here, "softmax", "--variant", variant, "--trials", 1, arrays={"x": x})["y"]
    np.testing.assert_allclose(y[0, :4], [[0.5, 0.5], [0.5, 0.5], [0, 1], [1, 0]], rtol=1e-6)
    assert np.isnan(y[0, 4:]).all()


@pytest.mark.parametrize("variant", ["medium", "long"])
@pytest.mark.slow
def test_softmax_counts_the_elements_outside_a_rows_aligned_vectors(here, variant):
    x = np.full((4, 67), -INF)
    x[:, 0], x[:, -1] = 1000, 1000 + np.log(3)
    y = saved(here, "softmax", "--variant", variant, "--set", "VW=4", "--trials", 1, arrays={"x": x})["y"]
    np.testing.assert_allclose(y[0][:, [0, -1]], [[0.25, 0.75]] * 4, rtol=1e-3)
    assert not y[0, :, 1:-1].any()


@pytest.mark.parametrize("variant", ["baseline", "packed", "tiled", "skinny"])
def test_beta_zero_does_not_read_c(here, variant):
    a, b = np.arange(15.0).reshape(3, 5), np.arange(35.0).reshape(5, 7)
    arrays = {"a": a, "b": b, "c": np.full((3, 7), NAN)}
    assert (saved(here, "sgemm", "--variant", variant, "--trials", 1, arrays=arrays)["c"] == a @ b).all()


def test_saved_files_hold_c_before_and_after_and_can_be_fed_back(here):
    a, b, c = np.arange(15.0).reshape(5, 3), np.arange(35.0).reshape(7, 5), np.ones((3, 7))
    flags = {"CK_GEMM_TRANS_A": 1, "CK_GEMM_TRANS_B": "true", "CK_GEMM_ALPHA": 2, "CK_GEMM_BETA": -3}
    out = saved(here, "sgemm", "--trials", 1, arrays={"a": a, "b": b, "c": c}, **flags)
    assert out["c"].shape == (1, 3, 7) and (out["c"] == 2 * a.T @ b.T - 3).all() and (out["c_in"] == 1).all()
    assert here.run("sgemm", "--input", "out.npz", "--trials", 1, **flags)["reused"]


def test_own_data_that_always_rounds_one_way_passes(here):
    arrays = {"a": np.full((2, 4096), 0.1), "b": np.full((4096, 2), 0.1)}
    c = saved(here, "sgemm", "--variant", "baseline", "--trials", 1, arrays=arrays)["c"]
    np.testing.assert_allclose(c, 40.96, rtol=1e-4)


def test_own_data_cannot_hide_a_wrong_kernel(here, demo):
    edit(demo / "kernel.cl", "2.0f", "3.0f")
    np.savez("zeros.npz", x=np.zeros(10))
    assert here.run("demo", "--input", "zeros.npz", "--trials", 1, status=1)["trials"][0]["status"] == "wrong"


def test_float16_accumulates_in_float(here):
    arrays = {"a": np.ones((1, 4096), "f2"), "b": np.ones((4096, 1), "f2")}
    c = saved(here, "sgemm", "--trials", 3, arrays=arrays)["c"]
    assert c.dtype == np.float16 and c.item() == 4096


@pytest.mark.parametrize("seed", range(12))
def test_the_conv_reference_matches_the_definition(pocl, seed):
    rng = np.random.default_rng(seed)
    groups, depth, filters, kh, kw, sh, sw, dh, dw = rng.integers(1, 4, 9).tolist()
    ph, pw = rng.integers(0, 4, 2).tolist()
    inputs = {"batch": 2, "channels": groups * depth, "out_channels": groups * filters, "groups": groups}
    inputs |= {"height": 7, "kernel_h": kh, "stride_h": sh, "pad_h": ph, "dilation_h": dh, "relu": seed % 2}
    inputs |= {"width": 8, "kernel_w": kw, "stride_w": sw, "pad_w": pw, "dilation_w": dw}
    program, task = task_for("conv", pocl, **inputs)
    data = {name: array.astype(float) for name, array in seeded_inputs(program, task.problem).items()}
    y = program.reference(task.problem.p, data)["y"]
    x = np.pad(data["x"], [(0, 0), (0, 0), (ph, ph), (pw, pw)])
    for n, f, i, j in np.ndindex(y.shape):
        window = x[n, f // filters * depth :, i * sh :: dh, j * sw :: dw][:depth, :kh, :kw]
        value = (window * data["w"][f]).sum() + data["bias"][f]
        assert y[n, f, i, j] == pytest.approx(max(value, 0) if seed % 2 else value)
    assert y.shape[2] * sh + (kh - 1) * dh >= x.shape[2]  # no further output would fit


def test_a_float16_dot_of_4096_ones_is_4096(here):
    np.savez("in.npz", x=np.ones(4096, np.float16), y=np.ones(4096, np.float16))
    assert here.run("dot", "--trials", 1, "--input", "in.npz", "--save", "out.npz")["dtype"] == "float16"
    assert np.load("out.npz")["result"] == 4096


@pytest.mark.parametrize("choice", [("--variant", "baseline"), ("--set", "VW=8"), ("--set", "VW=16")])
def test_every_finite_half_is_read_exactly_and_rounded_to_nearest_even(here, choice):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[np.isfinite(x)]
    out = saved(here, "scal", *choice, "--trials", 1, arrays={"x": x}, CK_SCAL_ALPHA=0.75)
    assert out["x"].tobytes() == (x.astype(np.float32) * 0.75).astype(np.float16).tobytes()


def test_an_in_place_operation_gets_its_input_back_before_every_run(here):
    source = here.copy_program("scal") / "scal.cl"
    trap = "if (fabs(x[get_global_id(0)]) > 1) *(volatile __global float *)8 = 1;"  # already scaled
    source.write_text(source.read_text().replace("{\n", f"{{ {trap}\n", 1))
    result = here.run("scal", "--variant", "baseline", "--set", "WG=16", CK_WIDTH=64, CK_SCAL_ALPHA=100)
    assert len(result["best"]["samples_s"]) > 5


def test_seeded_bytes_are_fixed():
    values = seeded("x", Tensor((3,)), "float32", 12)
    assert values.tobytes().hex() == "9ca7e23e181d55bede8f633f"
    assert (seeded("x", Tensor((3,)), "float32", 13) != values).all()


@pytest.mark.slow
@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("out_type", ["int32", "int8"])
def test_int8_vectors_sum_the_largest_bytes_exactly_and_saturate(here, width, out_type):
    x, w = np.full((2, 70), 255, np.uint8), np.tile(np.array([[127], [-128]], np.int8), (10, 70))
    sums = 255 * w.sum(axis=1, dtype=np.int64)
    bias = np.r_[2**31 - 1, -(2**31), -(2**31), 2**31 - 1, np.arange(16) - sums[4:]].astype(np.int32)
    flags = ["--variant", "int8_cpu", "--set", f"VW={width}", "--trials", 1]
    arrays = {"x": x, "w": w, "bias": bias}
    y = saved(here, "ip", *flags, arrays=arrays, CK_DTYPE="int8", CK_OUT_TYPE=out_type)["y"]
    bounds = np.iinfo(out_type)
    np.testing.assert_array_equal(y, [np.clip(sums + bias, bounds.min, bounds.max)] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("tile", [2, 4])
def test_winograd_is_labelled_with_its_tolerance(here, tile):
    flags = ["--variant", "winograd", "--set", f"TILE={tile}", "--trials", 1]
    with variables(CK_WIDTH=30, CK_HEIGHT=21, CK_CONV_PAD=1):
        assert "winograd (Winograd, tolerance x4)" in here.cksweep("run", "conv", *flags).out


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "dtype"), [("strips_int8", "float32"), ("strips_int8_f16", "float16")])
def test_rounding_activations_to_int8_counts_as_lossy(here, variant, dtype):
    best = here.run("qgemm", "--variant", variant, "--trials", 1, CK_WIDTH=256, CK_DTYPE=dtype)["best"]
    assert best["error"] > 1e-3 and best["tolerance"] > 10
