"""qgemm, attention and norm against the gguf package and onnxruntime, and their kernels on hard inputs."""

import gguf
import numpy as np
import onnxruntime
import pytest
from helpers import task_for
from onnx import TensorProto, helper

from cksweep.problems.tensors import seeded_inputs


def reference(device, name, inputs, **given):
    """Returns the inputs, of which those not given are seeded, and y."""
    program, task = task_for(name, device, **inputs)
    arrays = seeded_inputs(program, task.problem) | given
    data = {name: a.astype(float) if a.dtype.kind == "f" else a for name, a in arrays.items()}
    return arrays, program.module.reference(task.problem.p, data)["y"]


def by_onnxruntime(operator, arrays, **attributes):
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in arrays.items()}
    inputs = [helper.make_tensor_value_info(name, types[name], arrays[name].shape) for name in arrays]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node(operator, [*arrays], ["y"], **attributes)], "g", inputs, [y])
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)[0]


@pytest.mark.parametrize("blocks", ["q4_0", "q4_1", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k", "f16"])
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


@pytest.mark.parametrize("more", [{}, {"causal": 1}, {"mask": 1, "scale": 0.3}])
def test_attention_is_onnxs(pocl, more):
    sizes = {"batch": 2, "heads": 6, "kv_heads": 2, "keys": 9, "head_size": 8}
    arrays, y = reference(pocl, "attention", sizes | more)
    if "mask" in arrays:
        assert not y[:, :, 1].any(), "the seeded mask hides every key from one query"
        arrays["mask"] = arrays["mask"][:, None]
    attributes = {"is_causal": more.get("causal", 0), "scale": more.get("scale", 8**-0.5)}
    assert y == pytest.approx(np.nan_to_num(by_onnxruntime("Attention", arrays, **attributes)), abs=1e-5)


def test_causal_queries_are_the_last_of_the_keys_in_use(pocl):
    sizes = {"heads": 1, "queries": 3, "keys": 6, "head_size": 1, "causal": 1, "cache": 1}
    given = {"q": np.zeros((1, 1, 3, 1)), "v": np.arange(1.0, 7).reshape(1, 1, 6, 1)}
    for used, means in ((4, [1.5, 2, 2.5]), (2, [0, 1, 1.5]), (99, [2.5, 3, 3.5]), (-1, [0, 0, 0])):
        _, y = reference(pocl, "attention", sizes, used=np.array([used]), **given)
        assert y.ravel() == pytest.approx(means)


@pytest.mark.parametrize(("kind", "operator"), [("layer", "LayerNormalization"), ("rms", "RMSNormalization")])
def test_norm_is_onnxs(pocl, kind, operator):
    x = np.random.default_rng(0).normal(1, 1, (1, 3, 20)).astype(np.float32)
    arrays, y = reference(pocl, "norm", {"height": 3, "width": 20, "kind": kind, "epsilon": 0.1}, x=x)
    assert y == pytest.approx(by_onnxruntime(operator, arrays, epsilon=0.1), abs=1e-5)


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"CK_GEMM_K": 576, "CK_QGEMM_FORMAT": "Q4_K"}, "k is 576, which is no multiple of the 256 weights"),
        ({"CK_QGEMM_FORMAT": "q3_k"}, "must be one of q4_0"),
        ({"CK_QGEMM_FORMAT": "nbits", "CK_QGEMM_BITS": 3}, "4 and 8 bits"),
        ({"CK_QGEMM_BLOCK": 64}, "are for the format nbits"),
    ],
)
def test_qgemm_says_what_it_cannot_do(here, variables, reason):
    assert reason in here.refusal("run", "qgemm", **variables)


def is_right(here, program, variant, arrays, *options, **variables):
    np.savez("in.npz", **arrays)
    result = here.run(
        program, "--input", "in.npz", "--variant", variant, "--trials", 1, *options, **variables
    )
    return [trial["status"] for trial in result["trials"]] == ["ok"]


@pytest.mark.slow
@pytest.mark.parametrize(("variant", "split"), [("tiled", 2), ("along", 4), ("across", 0), ("baseline", 0)])
def test_keys_that_are_not_in_use_are_not_read(here, variant, split):
    rng = np.random.default_rng(0)
    used = np.int32([0, 1, 37, 130])
    k, v = rng.uniform(-1, 1, (2, 4, 1, 130, 16)).astype(np.float32)
    for item, count in enumerate(used):
        k[item, :, count:] = v[item, :, count:] = np.nan
    q = rng.uniform(-60, 60, (4, 2, 3, 16)).astype(np.float32)  # e to such scores overflows a float
    options = ["--set", f"SPLIT={split}"] if split else []
    arrays = {"q": q, "k": k, "v": v, "used": used}
    assert is_right(here, "attention", variant, arrays, *options, CK_ATTENTION_CAUSAL=1, CK_ATTENTION_SCALE=1)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["teams", "vector", "baseline"])
def test_a_row_with_a_large_mean_keeps_its_variance(here, variant):
    x = np.random.default_rng(0).normal(0, 1, (4, 200)) + np.array([[1e6], [-3e4], [0], [0]])
    x[2], x[3, 0] = 7, 1e5
    arrays = {
        "x": x.astype(np.float32),
        "weight": np.ones(200, np.float32),
        "bias": np.zeros(200, np.float32),
    }
    assert is_right(here, "norm", variant, arrays, "--save", "out.npz")
    y = np.load("out.npz")["y"].reshape(4, 200)
    assert y.mean(axis=1) == pytest.approx(0, abs=1e-5)
    assert y.std(axis=1) == pytest.approx([1, 1, 0, 1], abs=1e-4)
