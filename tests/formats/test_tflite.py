"""TFLite files, against LiteRT."""

import json
import random
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import CATALOG, floats, outputs_of

pytest.importorskip("ai_edge_litert")

from lite import RELU, SAME, VALID, Net, in_int8, interpreter_after, schema, small_mobilenet

from cksweep.errors import BadInput
from cksweep.files import DATA_ROOT
from cksweep.inference.checking.answers import error_of
from cksweep.models.importers.tflite import importer, rules
from cksweep.models.lowering import lower
from cksweep.models.steps import Target
from cksweep.problems.network import Reading


def infer(here, data, *args, **keywords):
    Path("net.tflite").write_bytes(data)
    out = here.cksweep("infer", "net.tflite", "--trials", 1, *args, "--json", **keywords).out
    return json.loads(out)["results"][0]


def light_operators(net, x):
    """Adds every operator that takes an image in either layout."""
    positive, sizes = net.add("EXP", x), np.array([[0, 0], [1, 2], [2, 0], [0, 1]], np.int32)
    for kind in [*rules.UNARY.keys() - {"LOGICAL_NOT"}, *rules.BOUNDS, "RSQRT", "SQUARE"]:
        net.add(kind, positive if kind in ("LOG", "RSQRT", "SQRT") else x)
    for kind in "ADD ADD_N DIV MAXIMUM MINIMUM MUL POW SQUARED_DIFFERENCE SUB".split():
        net.add(kind, positive, x if kind == "ADD_N" else floats(4) + 2)
    for kind in "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL".split():
        flags = net.add(kind, x, floats(6, 1, 1), dtype="bool")
    either = net.add("LOGICAL_OR", flags, net.add("LOGICAL_NOT", flags, dtype="bool"), dtype="bool")
    net.add("SELECT_V2", net.add("LOGICAL_AND", either, flags, dtype="bool"), x, positive)
    net.add("PRELU", x, floats(1, 1, 4))
    net.add("GELU", x, options="Gelu", approximate=True)
    net.add("LEAKY_RELU", x, options="LeakyRelu", alpha=0.3)
    for kind, axes, keeps in zip(
        rules.REDUCTIONS, ([1, 2], [-1], [1], [3, 1, 2], [2]), (0, 1, 0, 0, 1), strict=True
    ):
        net.add(kind, x, axes, options="Reducer", keepDims=keeps)
    net.add("PAD", x, sizes)
    net.add("PADV2", x, sizes, np.float32([0.5]))
    net.add("MIRROR_PAD", x, sizes, options="MirrorPad")
    net.add("CONCATENATION", x, positive, options="Concatenation", axis=-1)
    net.add("SPLIT", np.array(3, np.int32), x, options="Split", numSplits=2, count=2)
    net.add("SPLIT_V", x, [1, -1], np.array(1, np.int32), options="SplitV", numSplits=2, count=2)
    net.add("SLICE", x, [0, 1, 2, 1], [1, -1, 2, 2])
    net.add("STRIDED_SLICE", x, [0, 4, 0, 1], [1, 0, 9, 3], [1, -2, 1, 1], options="StridedSlice", endMask=2)
    net.add(
        "STRIDED_SLICE",
        x,
        [0, -1, 1, 1],
        [1, 0, 3, 3],
        [1] * 4,
        options="StridedSlice",
        shrinkAxisMask=2,
        beginMask=4,
    )


def other_operators(net):
    net.conv(0, floats(6, 3, 2, 2), stride=2, fusedActivationFunction=RELU)
    net.conv(0, floats(3, 2, 2, 4), padding=VALID, dilationHFactor=2)
    net.conv(0, floats(1, 3, 3, 8), kind="DEPTHWISE_CONV_2D", depthMultiplier=2, stride=2)
    for padding, shape in ((SAME, [1, 12, 8, 2]), (VALID, [1, 14, 9, 2])):
        fields = {"padding": padding, "strideH": 2, "strideW": 2}
        net.add("TRANSPOSE_CONV", shape, floats(2, 3, 3, 4), 0, floats(2), options="TransposeConv", **fields)
    net.pool("AVERAGE_POOL_2D", 0)
    net.pool("MAX_POOL_2D", 0)
    for kind, options in (("BILINEAR", "ResizeBilinear"), ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor")):
        for fields in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            net.add(f"RESIZE_{kind}", 0, [11, 3], options=options, **fields)
    net.add("DEPTH_TO_SPACE", net.add("TILE", 0, [1, 1, 1, 3]), options="DepthToSpace", blockSize=2)
    net.add("SPACE_TO_DEPTH", net.add("TILE", 0, [1, 1, 1, 3]), options="SpaceToDepth", blockSize=2)
    halves = net.add("DEQUANTIZE", floats(5, 4).astype(np.float16))
    net.add("FULLY_CONNECTED", 0, halves, -1, options="FullyConnected", keepNumDims=True)
    net.add("BATCH_MATMUL", 0, 0, options="BatchMatMul", adjY=True)
    net.add("SOFTMAX", 0, options="Softmax", beta=2.0)
    net.add("LOG_SOFTMAX", 0)
    net.add("L2_NORMALIZATION", 0, options="L2Norm")
    for kind in ("Max", "Min"):
        options = {"options": f"Arg{kind}", "outputType": schema.TensorType.INT32, "dtype": "int32"}
        places = net.add(f"ARG_{kind.upper()}", 0, np.array(3, np.int32), **options)
    net.add("CAST", places)
    net.add("GATHER", 0, [3, 0], options="Gather", axis=2)
    net.add("EMBEDDING_LOOKUP", net.add("RESHAPE", places, [-1], dtype="int32"), floats(4, 3))
    net.add(
        "RESHAPE",
        net.add("TRANSPOSE", 0, [0, 3, 1, 2]),
        net.add("SHAPE", 0, options="Shape", outType=2, dtype="int32"),
    )
    net.add("EXPAND_DIMS", net.add("SQUEEZE", 0, options="Squeeze", squeezeDims=[0]), [2])
    net.add(
        "UNPACK",
        net.add("PACK", 0, 0, options="Pack", axis=2, valuesCount=2),
        options="Unpack",
        axis=2,
        num=2,
        count=2,
    )
    net.add("BROADCAST_TO", 0, [2, 6, 4, 4])


@pytest.mark.slow
def test_every_operator_agrees_with_litert(oclgrind):
    net = Net(floats(1, 6, 4, 4))
    other_operators(net)
    light_operators(net, 0)
    light_operators(net, net.conv(0, floats(4, 1, 1, 4)))  # whose channels come first
    data = net.finished()
    used = {operator.kind for operator in importer.parse(data).operators}
    assert rules.RULES.keys() - used == {"Convolution2DTransposeBias", "DENSIFY", "QUANTIZE"}
    (model,) = importer.import_models(Path("net.tflite"), data, Reading(), None)
    steps = lower(model, Target(), CATALOG).steps
    assert not (steps.reasons or steps.damage)
    (found,), interpreter = outputs_of([(steps, {"t0": net.x})], oclgrind), interpreter_after(data, net.x)
    expected = {
        each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()
    }
    assert [name for name in expected if error_of(found[name], expected[name]) > 1e-4] == []


def test_the_docs_list_the_operators():
    page = (DATA_ROOT / "docs" / "formats.md").read_text().partition("## TFLite")[2].partition("\n## ")[0]
    table = " ".join(line for line in page.splitlines() if line.startswith("|"))
    assert set(re.findall(r"\b[A-Z]\w+", table)) - {"MediaPipe"} == rules.RULES.keys()


def test_a_sparse_tensor_in_blocks_is_expanded():
    def level(size=0, segments=None, indices=None):
        found = schema.DimensionMetadataT()
        found.denseSize, found.format = size, int(segments is not None)
        if segments:
            found.arraySegments, found.arrayIndices = schema.Int32VectorT(), schema.Int32VectorT()
            found.arraySegments.values, found.arrayIndices.values = segments, indices
            found.arraySegmentsType = found.arrayIndicesType = schema.SparseIndexVector.Int32Vector
        return found

    net = Net(floats(3, 4))
    sparse = net.graph.tensors[net.constant(np.float32([1, 2, 3, 4, 5, 6]))]
    sparse.shape, sparse.sparsity = (3, 4), schema.SparsityParametersT()
    sparse.sparsity.traversalOrder, sparse.sparsity.blockMap = [0, 1, 2], [1]
    sparse.sparsity.dimMetadata = [level(3), level(0, [0, 1, 1, 3], [1, 0, 1]), level(2)]
    net.add("MUL", 0, net.add("DENSIFY", 1), options="Mul")
    assert importer.parse(net.packed()).tensors[1].value.tolist() == [[0, 0, 1, 2], [0] * 4, [3, 4, 5, 6]]


@pytest.mark.slow
@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_model_is_checked_against_litert_and_timed_beside_it(here, is_quantised):
    net = small_mobilenet()
    result = infer(here, in_int8(net.finished(), net.x) if is_quantised else net.finished())
    assert [library["library"] for library in result["libraries"]] == ["ai-edge-litert"]
    dtypes = [entry["dtype"] for entry in here.problems("net.tflite") if entry["program"] != "softmax"]
    assert dtypes == (["int8", "float32", "int8", "int8"] if is_quantised else ["float32"] * 4)


@pytest.mark.slow
def test_a_wrong_zero_point_departs_from_litert(here, monkeypatch):
    parse = importer.parse

    def misread(data):
        graph = parse(data)
        first = graph.inputs[0]
        first.quantisation = first.quantisation._replace(zero_points=first.quantisation.zero_points + 1)
        return graph

    monkeypatch.setattr(importer, "parse", misread)
    net = small_mobilenet()
    assert (
        "the first layer that departs is t3 (conv"
        in infer(here, in_int8(net.finished(), net.x), status=1)["message"]
    )


@pytest.mark.slow
def test_weights_alone_in_int8_and_an_open_batch(here):
    net = Net(floats(1, 64))
    net.graph.tensors[0].shapeSignature = [-1, 64]
    weights = net.constant((floats(8, 64) * 127).astype(np.int8), [0.01])
    net.add("FULLY_CONNECTED", 0, weights, floats(8), options="FullyConnected")
    result = infer(here, net.finished(), "--batch", 3)
    assert result["flops"] == 2 * 3 * 64 * 8
    assert result["error"] < 1e-5 < result["libraries"][0]["error"]  # LiteRT rounds x to bytes


def test_what_we_lack_is_named_and_can_be_cut_off(here):
    net = small_mobilenet()
    net.finished()
    scores = net.graph.outputs[0]
    net.add("TFLite_Detection_PostProcess", scores)
    net.add("MIRROR_PAD", scores, [[0, 0], [1, 1]], options="MirrorPad", mode=1)
    result = infer(here, net.packed(), status=1)
    assert result["unsupported"] == ["TFLite_Detection_PostProcess", "MIRROR_PAD that repeats the edge"]
    assert not here.journals()
    assert "can run it whole" in here.cksweep("problems", "net.tflite", "--outputs", f"t{scores}").out


def test_a_size_that_the_file_fixes_is_not_replaced(here):
    Path("net.tflite").write_bytes(small_mobilenet().finished())
    assert "fixes 't0' at 1x12x10x3" in here.refusal("problems", "net.tflite", "--batch", 2)


def test_a_file_that_litert_refuses_is_named_before_anything_is_tuned(here):
    net = small_mobilenet()
    net.finished()
    net.model.operatorCodes[0].version = 99
    Path("net.tflite").write_bytes(net.packed())
    assert "LiteRT, which checks it, cannot load it" in here.refusal("infer", "net.tflite")


def test_a_damaged_file_is_bad_input(monkeypatch):
    monkeypatch.setattr(importer, "_why_refused", lambda *_: "")
    data, rng, refused = small_mobilenet().finished(), random.Random(0), 0
    for attempt in range(60):
        damaged = bytearray(data[: rng.randrange(len(data))] if attempt < 10 else data)
        for _ in range(4):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 255, rng.randrange(256)])
        try:
            for model in importer.import_models(Path("net.tflite"), bytes(damaged), Reading(), None):
                lower(model, Target(), CATALOG)
        except BadInput:
            refused += 1
    assert 10 <= refused < 60


def test_a_missing_extra_is_named(here, monkeypatch):
    Path("net.tflite").write_bytes(small_mobilenet().packed())
    monkeypatch.setitem(sys.modules, importer.__name__, None)
    assert "cksweep[tflite]" in here.refusal("problems", "net.tflite")
