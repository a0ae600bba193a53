"""qgemm against the gguf package and onnxruntime."""

import gguf
import numpy as np
import pytest
from references import by_onnxruntime, reference


@pytest.mark.parametrize(
    "blocks", "q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs f16 bf16 f32".split()
)
def test_the_weights_are_those_that_the_gguf_package_decodes(pocl, blocks):
    inputs = {"m": 512, "n": 5, "k": 512, "format": blocks}
    arrays, y = reference(pocl, "qgemm", inputs, x=np.eye(512, dtype=np.float32))
    decoded = gguf.dequantize(arrays["w"], gguf.GGMLQuantizationType[blocks.upper()])
    assert 0.1 < np.abs(decoded).max() < 4
    assert pytest.approx(decoded, abs=2e-7) == y.T


@pytest.mark.parametrize(("bits", "block", "zero_points"), [(4, 32, 0), (4, 16, 1), (8, 32, 1), (8, 64, 0)])
def test_nbits_is_onnxruntimes(pocl, bits, block, zero_points):
    sizes = {"m": 2, "n": 7, "k": 3 * block, "bits": bits, "block": block, "zero_points": zero_points}
    arrays, y = reference(pocl, "qgemm", sizes | {"format": "nbits"})
    arrays["w"] = arrays["w"].reshape(7, 3, -1)
    attributes = {"K": 3 * block, "N": 7, "bits": bits, "block_size": block, "domain": "com.microsoft"}
    assert y == pytest.approx(by_onnxruntime("MatMulNBits", arrays, **attributes), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("blocks", "group"), [("q4_0", 32), ("q5_k", 32), ("q6_k", 16)])
def test_the_int8_variant_errs_only_by_rounding_x(here, pocl, blocks, group):
    """Its tolerance is wide, so here it is held against the product of the rounded x."""
    inputs = {"m": 7, "n": 37, "k": 512, "format": blocks}
    arrays, _ = reference(pocl, "qgemm", inputs)
    groups = arrays["x"].reshape(7, -1, group)
    inverse = 127 / np.abs(groups).max(axis=2, keepdims=True)
    rounded = np.rint(groups.astype(float) * inverse) / inverse
    _, y = reference(pocl, "qgemm", inputs, x=rounded.reshape(7, 512))
    np.savez("in.npz", **arrays)
    options = ["--variant", "strips_int8", "--trials", 1, "--input", "in.npz", "--save", "out.npz"]
    here.run("qgemm", *options, CK_QGEMM_FORMAT=blocks)
    assert np.load("out.npz")["y"] == pytest.approx(y, abs=1e-5 * np.abs(y).max())


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"CK_GEMM_K": 576, "CK_QGEMM_FORMAT": "Q4_K"}, "k is 576, which is no multiple of the 256 weights"),
        ({"CK_QGEMM_FORMAT": "iq2_xs"}, "must be one of q4_0"),
        ({"CK_QGEMM_FORMAT": "nbits", "CK_QGEMM_BITS": 3}, "4 and 8 bits"),
        ({"CK_QGEMM_BLOCK": 64}, "are for the format nbits"),
    ],
)
def test_qgemm_says_what_it_cannot_do(here, variables, reason):
    assert reason in here.refusal("run", "qgemm", **variables)
