"""ONNX models, built here node by node. benchmarks/exported.py tries those that PyTorch exports."""

import random
import sys
from contextlib import suppress

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput
from cksweep.networks.reading import read_file
from cksweep.problems.network import Reading

node = helper.make_node


def model(nodes, shape, element=TensorProto.FLOAT, **constants):
    """A tuple is the shape of some weights, and a list is a tensor of sizes."""
    arrays = {
        name: np.zeros(value, np.float32) if isinstance(value, tuple) else np.array(value, np.int64)
        for name, value in constants.items()
    }
    graph = helper.make_graph(
        nodes,
        "net",
        [helper.make_tensor_value_info("x", element, shape)],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def classifier():
    nodes = [
        node("Conv", ["x", "w", "b"], ["c"], "stem", strides=[2, 2], auto_pad="SAME_UPPER", group=2),
        node("Relu", ["c"], ["r"]),
        node("Shape", ["r"], ["images"], end=1),
        node("Concat", ["images", "rest"], ["sizes"], axis=0),
        node("Reshape", ["r", "sizes"], ["flat"]),
        node("Gemm", ["flat", "fc", "fb"], ["g"], "head", transB=1),
        node("MatMul", ["g", "m"], ["scores"]),
        node("Softmax", ["scores"], ["y"]),
    ]
    weights = {"w": (6, 2, 3, 3), "b": (6,), "fc": (10, 96), "fb": (10,), "m": (10, 7)}
    return model(nodes, ["batch", 4, 8, 8], rest=[-1], **weights)


FLOPS = [2 * 6 * 2 * 16 * 9, 2 * 96 * 10, 2 * 10 * 7, 0]


def test_a_symbolic_batch_is_1_unless_given_and_no_weights_are_needed(here):
    onnx.save(classifier(), "net.bin", save_as_external_data=True, location="weights", size_threshold=100)
    (here.folder / "weights").unlink()
    conv, head, product, softmax = listed = here.problems("net.bin")
    assert [each["flops"] for each in listed] == FLOPS
    assert [each["program"] for each in listed] == ["conv", "ip", "ip", "softmax"]
    assert (conv["name"], conv["inputs"]["pad_h"], conv["inputs"]["pad_bottom"]) == ("stem", 0, 1)
    assert (
        head["inputs"]["bias"] and product["inputs"]["out_channels"] == 7 and softmax["inputs"]["width"] == 7
    )
    assert [each["flops"] for each in here.problems("net.bin", "--batch", 5)] == [5 * n for n in FLOPS]


def test_another_symbolic_size_is_asked_for(here):
    nodes = [node("Transpose", ["x"], ["t"], perm=[0, 1, 3, 2]), node("MatMul", ["x", "t"], ["y"])]
    onnx.save(model(nodes, ["batch", 4, "tokens", 8], TensorProto.FLOAT16), "attention")
    assert "--input-shape tokens=N" in here.refusal("problems", "attention")
    (product,) = here.problems("attention", "--input-shape", "tokens=5")
    assert (product["flops"], product["dtype"]) == (2 * 4 * 5 * 5 * 8, "float16")


@pytest.mark.parametrize(
    ("nodes", "shape", "element", "reason"),
    [
        ([node("ConvTranspose", ["x", "w"], ["y"])], [1, 3, 4, 4, 4], TensorProto.FLOAT, "3D"),
        ([node("Softmax", ["x"], ["y"])], [3, 4], TensorProto.DOUBLE, "float64"),
        ([node("Odd", ["x"], ["o"]), node("Softmax", ["o"], ["y"])], [3, 4], TensorProto.FLOAT, "Odd"),
    ],
)
def test_what_cannot_run_is_listed(here, nodes, shape, element, reason):
    onnx.save(model(nodes, shape, element, w=(3, 2, 2, 2, 2)), "net")
    assert reason in here.problems("net")[0]["unsupported"]


def test_a_missing_extra_is_named(here, monkeypatch):
    onnx.save(classifier(), "net")
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "cksweep.models.importers.onnx.importer", raising=False)
    assert "cksweep[onnx]" in here.refusal("problems", "net")


def test_a_damaged_model_is_read_or_refused_and_never_a_traceback(here):
    rng, catalog, clean, read = random.Random(3), Catalog(), classifier().SerializeToString(), 0
    assert "cut short" in here.refusal("problems", here.write("net", clean[:200]))
    for _ in range(300):
        damaged = bytearray(clean)
        damaged[rng.choice([at for at, byte in enumerate(clean) if byte])] = rng.randrange(256)
        with suppress(BadInput):
            read += bool(read_file(here.write("net", bytes(damaged)), Reading(), catalog))
    assert 0 < read < 300
