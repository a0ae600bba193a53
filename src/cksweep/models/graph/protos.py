"""Facts of ONNX's operators, and what a node in ONNX's own form is called, reads and computes."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from cksweep.api import Arrays
from cksweep.errors import BadInput

# onnxruntime's own operators, which its optimiser and its quantiser write.
RUNTIME_DOMAINS = ("com.microsoft", "com.microsoft.nchwc")
# The operators that do a few operations for each element that they move. No other may be taken for light.
LIGHT = frozenset(
    """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil
    Celu CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence Constant ConstantOfShape Cos Cosh
    CumProd CumSum DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Elu Equal Erf Exp Expand
    Expm1 EyeLike Flatten Floor Gather GatherElements GatherND GeGLU Gelu GlobalAveragePool GlobalLpPool
    GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid
    HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Less
    LessOrEqual Log Log1p LpNormalization LpPool Max MaxPool MaxRoiPool MaxUnpool Mean
    MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Multinomial Neg NegativeLogLikelihoodLoss
    NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or PRelu Pad Pow
    QuantizeLinear RMSNormalization RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding Round Scatter
    ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
    SequenceLength Shape Shrink Sigmoid Sign Sin Sinh Size Slice SoftmaxCrossEntropyLoss Softplus Softsign
    SpaceToDepth Split SplitToSequence Sqrt Squeeze Sub Sum SwiGLU Swish Tan Tanh TensorScatter
    ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Upsample Where Xor

    Affine BiasAdd BiasDropout BiasGelu BiasSplitGelu Crop CropAndResize EmbedLayerNormalization ExpandDims
    FastGelu GatherBlockQuantized GroupNorm ImageScaler NhwcMaxPool QEmbedLayerNormalization QLinearAdd
    QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean
    QLinearSigmoid QLinearWhere QuickGelu RelativePositionBias ReorderInput ReorderOutput
    SimplifiedLayerNormalization SkipGroupNorm SkipLayerNormalization SkipSimplifiedLayerNormalization
    """.split()
)
CONTROL = ("If", "Loop", "Scan", "SequenceMap")  # these do only what their subgraphs do
RANDOM = ("Random", "Bernoulli", "Multinomial")  # how the operators begin that differ in every run
# These give their first operand's elements, in the same order or in another.
REARRANGING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
# Quantisers give a channel with tiny weights an int32 bias beyond this. A sum with it may overflow.
LARGEST_BIAS = 2**30
# What a damaged model makes the code raise that reads it.
DAMAGE = (BadInput, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
# The positions of the inputs whose values decide sizes, or which kernel runs.
SETTINGS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys("CumSum Expand Reshape Split Squeeze Tile TopK Trilu Unsqueeze Upsample".split(), (1,)),
    **dict.fromkeys(("Resize", "Pad"), (1, 2, 3)),
    "ConstantOfShape": (0,),
    "Dropout": (2,),
    "GroupQueryAttention": (6,),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
}
# The onnx package cannot infer the shapes of these operators, which follow from their inputs' shapes alone.
STATIC = frozenset(
    """
    Attention BiasGelu DequantizeLinear DynamicQuantizeMatMul EmbedLayerNormalization FastGelu FusedConv
    FusedGemm FusedMatMul GatherBlockQuantized GatherND Gelu GroupNormalization MatMulIntegerToFloat
    MatMulNBits MultiHeadAttention QAttention QEmbedLayerNormalization
    QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv
    QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere
    QuantizeLinear QuickGelu RotaryEmbedding SimplifiedLayerNormalization SkipLayerNormalization
    SkipSimplifiedLayerNormalization TransposeMatMul
    """.split()
)


def cause_of(error: Exception) -> str:
    """Says what is wrong with a model, given the one of DAMAGE that it has raised."""
    return str(error) if isinstance(error, BadInput) else f"damaged: {error!s:.200}"


def is_standard(node: NodeProto) -> bool:
    """Says whether the node's operator is one of ONNX's own."""
    return node.domain in ("", "ai.onnx")


def operator_of(node: NodeProto) -> str:
    """Returns the name of a node's operator. That of a third party's has its domain in front."""
    known = is_standard(node) or node.domain in RUNTIME_DOMAINS
    return str(node.op_type) if known else f"{node.domain}.{node.op_type}"


def is_light(node: NodeProto) -> bool:
    """Says whether the node is known to do little arithmetic, its subgraphs included."""
    return all(operator_of(each) in LIGHT or operator_of(each) in CONTROL for each in (node, *inner(node)))


def title(node: NodeProto) -> str:
    """Returns what to call a node: its name, else its first output's, else its operator."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def attributes_of(node: NodeProto) -> dict[str, Any]:
    """Returns a node's attributes by name."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def unimplemented(
    attributes: Mapping[str, Any], known: Collection[str], neutral: Mapping[str, object]
) -> str:
    """Names the attributes that are neither known nor at the one value which asks for nothing, if any are."""
    ignored = [
        f"{name}={value!r:.40}"
        for name, value in attributes.items()
        if name not in known and value != neutral.get(name)
    ]
    return f"cksweep does not implement {', '.join(ignored):.200}" if ignored else ""


def settings_of(node: NodeProto) -> list[str]:
    """Lists the inputs of a node whose values must be known before anything runs."""
    positions = (1,) if node.op_type.startswith("Reduce") else SETTINGS.get(node.op_type, ())
    return [name for at, name in enumerate(node.input) if name and at in positions]


def subgraphs(node: NodeProto) -> list[onnx.GraphProto]:
    """Returns the graphs among a node's attributes, such as a Loop's body."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def inner(node: NodeProto) -> Iterator[NodeProto]:
    """Yields the nodes of a node's subgraphs, at any depth."""
    for graph in subgraphs(node):
        for each in graph.node:
            yield each
            yield from inner(each)


def reads(node: NodeProto) -> list[str]:
    """Lists the tensors that a node or its subgraphs read."""
    return [name for each in (node, *inner(node)) for name in each.input if name]


def evaluated(node: NodeProto, inputs: Arrays, opset: int) -> Arrays:
    """Computes a node's outputs with the onnx package's reference implementation."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and most models need none

    if (
        node.op_type == "DequantizeLinear"
    ):  # the package has none for the older opsets, whose meaning is the same
        opset = max(opset, 19)
    # It is wrapped in a graph, since a lone node is evaluated at the newest opset.
    untyped, outputs = helper.make_empty_tensor_value_info, [*filter(None, node.output)]
    graph = helper.make_graph([node], "alone", [*map(untyped, inputs)], [*map(untyped, outputs)])
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, inputs)
    return dict(zip(outputs, map(np.asarray, results), strict=True))
