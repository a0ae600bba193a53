"""onnxruntime's own operators, which ONNX's node tests do not cover, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from graphs import lowered, outputs_of
from onnx import helper, numpy_helper

from cksweep.inference.checking.answers import error_of

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def levels(*shape):
    return RNG.integers(0, 256, shape, np.uint8)


X, ROW, TABLES = floats(2, 3, 32), floats(32), [floats(9, 8), floats(9, 8)]
HEADS = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
CACHE = [floats(2, 1, 5, 16), floats(2, 1, 5, 16)]
STEP = [floats(2, 1, 32), floats(2, 1, 16), floats(2, 1, 16)]
# The operator, its operands, which outputs it gives, and its attributes.
CASES = [
    ("BiasGelu", [X, ROW], [1], {}),
    ("FastGelu", [X, ROW], [1], {}),
    ("QuickGelu", [X], [1], {"alpha": 1.5}),
    ("SkipLayerNormalization", [X, X[::-1], ROW, -ROW, ROW], [1, 0, 0, 1], {}),
    ("SkipSimplifiedLayerNormalization", [X, X[::-1], ROW], [1, 0, 0, 1], {}),
    ("SimplifiedLayerNormalization", [X, ROW], [1], {}),
    (
        "MatMulNBits",
        [X, levels(5, 2, 8), floats(5, 2), levels(5, 1), None, floats(5)],
        [1],
        {"K": 32, "N": 5, "block_size": 16},
    ),
    ("GatherBlockQuantized", [levels(6, 16), np.array([[5, 0]]), floats(6, 2)], [1], {"block_size": 16}),
    (
        "GatherBlockQuantized",
        [levels(6, 16), np.array([3]), floats(6, 2), levels(6, 1)],
        [1],
        {"block_size": 16},
    ),
    ("RotaryEmbedding", [X, np.array([4]), *TABLES], [1], {"interleaved": 1}),
    (
        "GroupQueryAttention",
        [*STEP, *CACHE, np.int32([5, 3]), np.array(6, np.int32), *TABLES],
        [1] * 3,
        HEADS,
    ),
    (
        "GroupQueryAttention",
        [floats(1, 3, 64), *[None] * 4, np.int32([2]), np.array(3, np.int32), *TABLES],
        [1] * 3,
        HEADS,
    ),
]


def model_of(operator, operands, given, attributes):
    """The first operand is the model's input, and the others are constant."""
    names = ["" if each is None else f"x{at}" for at, each in enumerate(operands)]
    outputs = [f"y{at}" if is_given else "" for at, is_given in enumerate(given)]
    domain = "" if operator == "SimplifiedLayerNormalization" else "com.microsoft"
    x = helper.make_tensor_value_info(
        "x0", helper.np_dtype_to_tensor_dtype(operands[0].dtype), operands[0].shape
    )
    graph = helper.make_graph(
        [helper.make_node(operator, names, outputs, domain=domain, **attributes)],
        operator,
        [x],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        [
            numpy_helper.from_array(each, name)
            for each, name in zip(operands[1:], names[1:], strict=True)
            if name
        ],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.slow
def test_they_agree_with_onnxruntime(oclgrind):
    runs, wanted = [], []
    for case in CASES:
        model, inputs = model_of(*case), {"x0": case[1][0]}
        steps, _ = lowered(model)
        assert not steps.reasons
        runs.append((steps, inputs))
        wanted.append(onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs))
    for case, outputs, expected in zip(CASES, outputs_of(runs, oclgrind), wanted, strict=True):
        for (name, found), right in zip(outputs.items(), expected, strict=True):
            assert error_of(found, right) < 1e-5, f"{case[0]}, {name}"
