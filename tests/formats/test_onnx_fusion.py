"""ONNX layers as a runtime joins them, in floats and in int8, and the operators that cannot run."""

import numpy as np
import pytest
from onnx_text import descriptors, saved

from cksweep.formats.entries import TRANSPOSED_WEIGHTS

CONV = "mb1ic3oc4_ih6oh6kh1ph0"
WEIGHTS = {
    "w": (4, 3, 1, 1),
    "m": (6, 5),
    "four": (4,),
    "five": (5,),
    "six": (6,),
    "planes": (4, 1, 1),
    "scale": np.float32(0.5),
    "zero": np.uint8(128),
    "none": np.int8(0),
    "w8": np.ones((4, 3, 1, 1), np.int8),
    "m8": np.ones((6, 5), np.int8),
}
QUANTISED = "q = QuantizeLinear (x, scale, zero) d = DequantizeLinear (q, scale, zero) "
DYNAMIC = "q, s, z = DynamicQuantizeLinear (x) "
INT8, NHWC = "--dt=u8:s8:f32", "--stag=axb --dtag=axb"
PER_OC = "--attr-oscale=per_oc:1.0"


def read(here, nodes, *options, results="float[] y"):
    return here.problems(saved(f"(float[1, 3, 6, 6] x) => ({results}) {{ {nodes} }}", **WEIGHTS), *options)


@pytest.mark.parametrize(
    ("nodes", "problem", "fused"),
    [
        ("c = Conv (x, w) y = Relu (c)", f"--dir=FWD_D --attr-post-ops=relu {CONV}", "y"),
        ("c = Conv (x, w) b = Add (c, planes) y = Relu (b)", f"--attr-post-ops=relu {CONV}", "b y"),
        ("c = Conv (x, w) y = BatchNormalization (c, four, four, four, four)", CONV, "y"),
        ("c = Conv (x, w, four) r = Relu (c) y = Add (r, planes)", f"--attr-post-ops=relu {CONV}", "r"),
        ("c = Conv (x, w, four) y = Add (c, six)", CONV, ""),  # along the width
        ("c = Conv (x, w, four) r = Relu (c) y = Add (r, c)", CONV, ""),
        ("p = MatMul (x, m) y = Add (five, p)", "mb18ic6oc5", "y"),
        ("p = MatMul (x, m) y = Relu (p)", "--dir=FWD_D --attr-post-ops=relu mb18ic6oc5", "y"),
        ("p = MatMul (x, x) y = Add (p, six)", "3x6x6:3x6x6", ""),
    ],
)
def test_a_layer_takes_in_what_follows_it(here, nodes, problem, fused):
    listed = read(here, nodes)
    assert descriptors(listed) == [problem]
    assert listed[0]["fused"] == fused.split()


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        (
            QUANTISED + "v = DequantizeLinear (w8, scale) y = Conv (d, v, four)",
            f"{INT8} {NHWC} {PER_OC} {CONV}",
        ),
        (
            QUANTISED + "y = QLinearConv (q, scale, zero, w8, scale, none, scale, zero)",
            f"{INT8} {NHWC} {PER_OC} {CONV}",
        ),
        (QUANTISED + "v = DequantizeLinear (m8, scale) y = MatMul (d, v)", f"{INT8} {PER_OC} mb18ic6oc5"),
        (DYNAMIC + "y = MatMulInteger (q, m8, z)", f"--dir=FWD_D {INT8} {PER_OC} mb18ic6oc5"),
        (QUANTISED + "y = MatMul (d, d)", "3x6x6:3x6x6"),
    ],
)
def test_a_layer_of_bytes_by_constant_bytes_is_in_int8(here, nodes, problem):
    assert descriptors(read(here, nodes)) == [problem]


def test_nothing_fuses_past_a_result_or_when_it_is_switched_off(here):
    nodes = "c = Conv (x, w) y = Relu (c)"
    assert not read(here, nodes, results="float[] c, float[] y")[0]["inputs"]["relu"]
    assert not read(here, nodes, "--no-fuse")[0]["inputs"]["relu"]


def test_weights_that_alone_are_quantised_run_as_floats_with_a_note(here):
    (entry,) = read(here, "v = DequantizeLinear (m8, scale) y = MatMul (x, v)")
    assert (entry["dtype"], entry["note"]) == (
        "float32",
        f"{TRANSPOSED_WEIGHTS}; its int8 operands run dequantised",
    )


@pytest.mark.parametrize(
    ("nodes", "flops", "reason"),
    [
        (
            "y = com.microsoft.MatMulNBits <K = 6, N = 5, bits = 2, block_size = 16> (x, m8, five)",
            1080,
            "bits",
        ),
        ("y = DeformConv (x, w, x)", 864, "offsets"),
        ("y = Det (x)", None, "does not know the operator Det"),
        ("y = local.Relu (x)", None, "does not know the operator local.Relu"),
        (
            "y = SequenceMap (x) <body = each (float[] a) => (float[] b) { b = Softmax (a) }>",
            None,
            "inside SequenceMap",
        ),
    ],
)
def test_a_heavy_layer_that_cannot_run_is_listed_with_its_reason(here, nodes, flops, reason):
    (entry,) = read(here, nodes)
    assert reason in entry["unsupported"]
    assert (entry["flops"], entry["counted"]) == (flops or 0, flops is not None)
