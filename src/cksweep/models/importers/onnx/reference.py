"""The file's own nodes at the chosen sizes, as onnxruntime takes them."""

from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from cksweep.models.graph.model import GIVEN
from cksweep.models.graph.protos import LARGEST_BIAS, is_standard
from cksweep.models.importers.onnx.running import IR_VERSION, SAFE_OPSET, runtime_opsets
from cksweep.models.importers.onnx.shapes import Shapes

# The positions of the weights and of their zero point, in the operators that multiply bytes.
BYTE_WEIGHTS = {
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (3, 5)),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulInteger"), (1, 3)),
    "MatMulIntegerToFloat": (1, 5),
    "QAttention": (1, 7),
}
MIDDLE = numpy_helper.from_array(np.array(128, np.int32), "cksweep middle")


class OnnxReference(NamedTuple):
    shapes: Shapes
    folder: Path
    library: str = "onnxruntime"

    def has(self, name: str) -> bool:
        return bool(name)  # a tensor that a rewrite has made has none

    def serialised(self, outputs: Sequence[str], *, is_exact: bool, given: Sequence[str] = ()) -> bytes:
        shapes = self.shapes
        stored = {tensor.name for tensor in shapes.stored}
        inputs = {name: name for name in shapes.sizes.shapes if name not in stored}
        supplied = [name for each in shapes.stand_ins for name in each.results]
        inputs |= {name: GIVEN.format(name) for name in (*given, *supplied)}
        nodes = [helper.make_node("Identity", [inputs[name]], [name]) for name in supplied]
        graph = helper.make_graph(
            nodes + [node for node in shapes.steps if not (node.output and node.output[0] in supplied)],
            "model",
            [
                helper.make_tensor_value_info(own, shapes.element(name), shapes.shape(name))
                for name, own in inputs.items()
            ],
            [helper.make_tensor_value_info(name, shapes.element(name), None) for name in outputs],
            shapes.stored,
        )
        names: Counter[str] = Counter()
        for node in graph.node:  # onnxruntime refuses two of one name
            names[node.name] += 1
            node.name += f" ({names[node.name]})" if names[node.name] > 1 else ""
        if is_exact:
            self._make_exact(graph)
        for node in graph.node:
            node.input[:] = [inputs.get(name, name) for name in node.input]
        model = helper.make_model(graph, opset_imports=runtime_opsets(shapes), ir_version=IR_VERSION)
        return bytes(model.SerializeToString())

    def why_refused(self) -> str:
        """Says so if the installed onnxruntime is too old for the model's operators."""
        opsets = [each for each in runtime_opsets(self.shapes) if not each.domain]
        if not (opsets and opsets[0].version > SAFE_OPSET and find_spec("onnxruntime")):
            return ""
        import onnxruntime

        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
        y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
        graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "trial", [x], [y])
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        try:
            model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
            onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception:  # onnxruntime raises many kinds
            return (
                f"onnxruntime {onnxruntime.__version__}, which checks it, refuses opset {opsets[0].version}; "
                "export it at an older one, or upgrade onnxruntime"
            )
        return ""

    def _make_exact(self, graph: GraphProto) -> None:
        """Asks for full accuracy, and avoids the two ways in which onnxruntime's integers overflow.

        Its sums wrap around where a bias is large, and without VNNI its products of uint8 and int8 saturate.
        """
        nodes: list[NodeProto] = []
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.name == "accuracy_level":
                    attribute.i = 0
            if node.op_type == "QLinearConv" and self._has_large_bias(node):
                nodes += _in_floats(node)
                continue
            weights, zero = BYTE_WEIGHTS.get(node.op_type, (0, 0))
            is_signed = [
                self.shapes.element(node.input[at]) == TensorProto.INT8 for at in (0, weights) if weights
            ]
            if is_signed == [False, True]:
                node.input.extend([""] * (zero + 1 - len(node.input)))
                for at in (weights, zero):
                    nodes += _unsigned(node.input[at], f"{node.output[0]}/cksweep unsigned {at}")
                    node.input[at] = nodes[-1].output[0]
            nodes.append(node)
        if len(nodes) > len(graph.node):
            changed = GraphProto(node=nodes)
            del graph.node[:]
            graph.node.extend(changed.node)
            graph.initializer.append(MIDDLE)

    def _has_large_bias(self, node: NodeProto) -> bool:
        biases = (tensor for tensor in self.shapes.stored if [tensor.name] == node.input[8:])
        values = (
            numpy_helper.to_array(each) for each in biases if each.data_location != TensorProto.EXTERNAL
        )
        has_axis = is_standard(node) and self.shapes.opsets[""] >= 13  # DequantizeLinear needs one here
        return has_axis and any(np.abs(each.astype(np.int64)).max() > LARGEST_BIAS for each in values)


def _in_floats(node: NodeProto) -> list[NodeProto]:
    """Returns the nodes that a QLinearConv stands for."""
    x, w, scale, bias, y = (f"{node.output[0]}/cksweep {each}" for each in ("x", "w", "scale", "bias", "y"))
    convolution = helper.make_node("Conv", [x, w, bias], [y])
    convolution.attribute.extend(node.attribute)
    return [
        helper.make_node("DequantizeLinear", node.input[:3], [x]),
        helper.make_node("DequantizeLinear", node.input[3:6], [w], axis=0),
        helper.make_node("Mul", [node.input[1], node.input[4]], [scale]),
        helper.make_node("Cast", node.input[8:], [f"{bias} levels"], to=TensorProto.FLOAT),
        helper.make_node("Mul", [f"{bias} levels", scale], [bias]),
        convolution,
        helper.make_node("QuantizeLinear", [y, *node.input[6:8]], node.output),
    ]


def _unsigned(signed: str, name: str) -> list[NodeProto]:
    """Returns the nodes that raise int8 levels to uint8. An absent zero point is 0."""
    if not signed:
        return [helper.make_node("Cast", [MIDDLE.name], [name], to=TensorProto.UINT8)]
    return [
        helper.make_node("Cast", [signed], [f"{name} wide"], to=TensorProto.INT32),
        helper.make_node("Add", [f"{name} wide", MIDDLE.name], [f"{name} raised"]),
        helper.make_node("Cast", [f"{name} raised"], [name], to=TensorProto.UINT8),
    ]
