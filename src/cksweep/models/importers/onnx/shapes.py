"""The shape of every tensor in an ONNX graph.

The onnx package infers one node at a time here, which needs no weights and takes no longer for large sizes.
The few small tensors in which exporters compute sizes are evaluated. Where inference stops, the shapes are
those that a run of the model has observed.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper, shape_inference

from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput
from cksweep.formats.entries import Shape, ask_for, shape_text
from cksweep.models.graph.protos import (
    LIGHT,
    RANDOM,
    RUNTIME_DOMAINS,
    SETTINGS,
    STATIC,
    attributes_of,
    evaluated,
    is_standard,
    operator_of,
    reads,
    settings_of,
    subgraphs,
    title,
)
from cksweep.models.graph.supplied import Operand, StandIn, call_of, implementer_of
from cksweep.models.importers.onnx.inputs import InputSizes, stated_dims
from cksweep.problems.network import Reading

MOST_EVALUATED = 64  # elements of a tensor; sizes come in short lists
ARITHMETIC = frozenset(
    "Abs Add And Cast CastLike Ceil Clip Concat Constant ConstantOfShape Div Equal Expand Floor Gather "
    "Greater GreaterOrEqual Identity Less LessOrEqual Max Min Mod Mul Neg Not Or Pow Range Reciprocal "
    "ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round ScatterND Slice Split Sqrt Squeeze Sub "
    "Transpose Unsqueeze Where".split()
)
# The opsets from which the onnx package infers these operators' shapes as they have always run.
CORRECTED = {"AveragePool": 22, "LpPool": 22, "MaxPool": 22, "GreaterOrEqual": 16, "LessOrEqual": 16}
SIZES_INPUT = {"Reshape": 1, "Resize": 3}  # which input holds the output's sizes
FIXED_SIZES = "the model fixes its sizes here, so export it at the new ones or with dynamic axes"
ON_DATA = "it depends on the data"
NO_RULE = "the onnx package has no rule for it"
DOUBTED = "the onnx package and runtimes round it differently"


@dataclass
class Observed:
    """What a run of the model showed, by each tensor's name."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    elements: dict[str, int] = field(default_factory=dict)  # the types that inference cannot give
    conditions: dict[str, bool] = field(default_factory=dict)  # those of the If nodes
    without_weights: bool = False  # it ran with zeros for weights that are missing
    failure: str = ""  # why there was no run


def can_run(node: NodeProto) -> bool:
    """Says whether the node's operator is ONNX's or onnxruntime's, and not a third party's."""
    if is_standard(node):
        return node.op_type in LIGHT or onnx.defs.has(str(node.op_type))
    return node.domain in (*RUNTIME_DOMAINS, "ai.onnx.ml")


def _shape(kind: TypeProto | None) -> Shape | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    sizes = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in kind.tensor_type.shape.dim)
    return sizes if min(sizes, default=0) >= 0 else None


class Shapes:
    """The shapes and element types of a model's tensors, which become known as `walk` passes each node.

    An input that decides sizes counts as a constant, if the sample has it.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        reading: Reading,
        observed: Observed | None = None,
    ) -> None:
        self._model = model
        self._observed = observed or Observed()
        self.opsets = {"" if o.domain == "ai.onnx" else o.domain: o.version for o in model.opset_import}
        self.results = [*dict.fromkeys(str(output.name) for output in model.graph.output)]
        self.sizes = InputSizes(model.graph, reading)
        self.steps: list[NodeProto] = []  # the nodes passed so far, as a run must see them
        self.stored: list[TensorProto] = []  # the initialisers that those nodes may read
        self.batched = set(self.sizes.batched)  # what holds data of the inputs whose fixed batch was replaced
        self.stopped = False  # inference has stopped at a node that a run could pass
        self.on_data = ""  # the first node whose observed shapes depend on the data
        self._types: dict[str, TypeProto] = {}
        self._values: dict[str, TensorProto] = {}  # the small tensors whose contents are known
        self._causes: dict[str, str] = {}  # why a tensor's shape is unknown
        self._declared = {info.name: info.type for info in (*model.graph.value_info, *model.graph.output)}
        self._computed: set[str] = set()  # what depends on a Shape node
        self._from_data: set[str] = set()  # the tensors whose values depend on those of the inputs
        self.sized_by_data: set[str] = set()  # and those whose shapes may
        self.frozen: list[
            NodeProto
        ] = []  # the nodes whose results on one run's data were taken for constants
        self.stand_ins: list[StandIn] = []  # for the nodes that only a user's program computes
        self._store(model.graph)
        settings = {name for node in model.graph.node for name in settings_of(node)}
        for info in model.graph.input:
            if info.name in settings and info.name in self.sizes.sample:
                dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
                self.stored.append(
                    numpy_helper.from_array(self.sizes.sample[info.name].astype(dtype), info.name)
                )
                self._constant(info.name, self.stored[-1])
            elif info.name not in self._types:
                self._set_input(info)

    def shape(self, name: str) -> Shape | None:
        """Returns a tensor's shape, or None if any of it is unknown."""
        return _shape(self._types.get(name))

    def element(self, name: str) -> int:
        """Returns a tensor's element type as a TensorProto constant, or 0 if it is unknown."""
        return int(self._types[name].tensor_type.elem_type) if name in self._types else 0

    def value(self, name: str) -> TensorProto | None:
        """Returns the value of a small tensor, or None if it is large or unknown."""
        return self._values.get(name)

    def may_be_tensor(self, name: str) -> bool:
        """Says whether a value is a tensor, and not a sequence or the like, as far as is known."""
        return self._types.get(name, TypeProto()).WhichOneof("value") in (None, "tensor_type")

    def cause(self, name: str) -> str:
        """Says why a tensor's shape is unknown."""
        return self._causes.get(name, f"nothing in the model gives the shape of {name!r:.60}")

    def _store(self, graph: onnx.GraphProto) -> None:
        self.stored += graph.initializer
        for tensor in graph.initializer:
            self._constant(tensor.name, tensor)
        for sparse in graph.sparse_initializer:
            self._types[sparse.values.name] = helper.make_tensor_type_proto(
                sparse.values.data_type, sparse.dims
            )

    def _constant(self, name: str, tensor: TensorProto) -> None:
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if math.prod(tensor.dims) <= MOST_EVALUATED and tensor.data_location != TensorProto.EXTERNAL:
            self._values[name] = tensor

    def _set_input(self, info: onnx.ValueInfoProto) -> None:
        self._types[info.name] = info.type
        self._from_data.add(info.name)
        if info.name in self.sizes.shapes:
            element = info.type.tensor_type.elem_type
            self._types[info.name] = helper.make_tensor_type_proto(element, self.sizes.shapes[info.name])

    def walk(self, graph: onnx.GraphProto) -> Iterator[NodeProto]:
        """Yields each node once its inputs' shapes are settled.

        An If whose condition is known yields the nodes of the branch that it takes.
        """
        for node in graph.node:
            condition = self._condition(node) if node.op_type == "If" and node.input else None
            if condition is None:
                yield node
                self._infer(node)
                continue
            taken = "then_branch" if condition else "else_branch"
            for branch in (attribute.g for attribute in node.attribute if attribute.name == taken):
                self._store(branch)
                yield from self.walk(branch)
                for inner, outer in zip(branch.output, node.output, strict=False):
                    self._infer(helper.make_node("Identity", [inner.name], [outer]))

    def _condition(self, node: NodeProto) -> bool | None:
        name = node.input[0]
        if name in self._values:
            return bool(numpy_helper.to_array(self._values[name]).all())
        if name in self._observed.conditions:
            self.on_data = self.on_data or f"If {title(node)!r:.80}"
            self.frozen.append(node)
            return self._observed.conditions[name]
        self.stopped = True
        return None

    def _infer(self, node: NodeProto) -> None:
        """Works out the types of the node's outputs, and the values of the small ones."""
        node = self._rebatched(node)
        self.steps.append(node)
        inputs = [name for name in node.input if name]
        if not self._computed.isdisjoint(inputs):
            self._computed.update(node.output)
        if not self.batched.isdisjoint(inputs) and node.op_type not in ("Shape", "Size"):
            self.batched.update(node.output)
        if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].HasField("t"):
            return self._constant(node.output[0], node.attribute[0].t)
        values = {name: self._values[name] for name in inputs if name in self._values}
        types, failure = self._inferred(node, inputs, values)
        for name in filter(None, node.output):
            self._set_output(node, name, types.get(name, TypeProto()), failure)
        self._follow_data(node, types, failure)
        if is_standard(node):
            self._check_reshape(node)
            self._evaluate(node, inputs, values)

    def _follow_data(self, node: NodeProto, inferred: Mapping[str, TypeProto], failure: str) -> None:
        """Notes whether the values of the node's outputs, and their shapes, depend on the data."""
        operands = reads(node)
        reads_data_size = not self.sized_by_data.isdisjoint(operands)
        only_measures = operator_of(node) in ("Shape", "Size")
        reads_data = reads_data_size if only_measures else not self._from_data.isdisjoint(operands)
        if reads_data or node.op_type.startswith(RANDOM):
            self._from_data.update(node.output)

        is_inferred = all(_shape(inferred.get(name)) is not None for name in node.output if name)
        is_understood = (
            node.op_type in SETTINGS or node.op_type in STATIC or failure not in (ON_DATA, NO_RULE)
        )
        deciding = settings_of(node) if is_understood else operands
        if reads_data_size or (not is_inferred and not self._from_data.isdisjoint(deciding)):
            self.sized_by_data.update(node.output)

    def _set_output(self, node: NodeProto, name: str, inferred: TypeProto, failure: str) -> None:
        """Gives an output the user's shape, else the observed, the inferred or the declared one."""
        own = None if failure == DOUBTED else _shape(inferred)
        shape = self.sizes.inner.get(name, self._observed.shapes.get(name, own))
        if shape is None and failure != DOUBTED:
            shape = self._as_declared(name)
        if shape == own and failure != DOUBTED and inferred.WhichOneof("value"):
            self._types[name] = inferred
        elif shape is not None or failure == DOUBTED:
            declared = self._declared.get(name, inferred).tensor_type.elem_type
            element = inferred.tensor_type.elem_type or self._observed.elements.get(name, declared)
            self._types[name] = helper.make_tensor_type_proto(element or TensorProto.FLOAT, shape)
        if own is not None or name in self.sizes.inner:
            return
        where = f"{node.op_type:.40} {title(node)!r:.80}"
        if shape is not None:
            from_tensors = all(map(self.may_be_tensor, node.input))
            if failure == ON_DATA and name in self._observed.shapes and from_tensors:
                self.on_data = self.on_data or where
            return
        inherited = next((self._causes[each] for each in node.input if each in self._causes), None)
        if not inherited and failure in (ON_DATA, NO_RULE, DOUBTED) and can_run(node):
            self.stopped = True
            if self._observed.failure:
                failure += f", and {self._observed.failure}"
        self._causes[name] = inherited or f"the shape after {where} is unknown ({failure}); {ask_for(name)}"

    def _inferred(
        self, node: NodeProto, inputs: list[str], values: dict[str, TensorProto]
    ) -> tuple[Mapping[str, TypeProto], str]:
        """Returns the outputs' types, and the reason to give for any that lacks a shape."""
        if operator_of(node) == "MatMulNBits" and (rows := self.shape(node.input[0])):
            result = (*rows[:-1], attributes_of(node)["N"])
            return {node.output[0]: helper.make_tensor_type_proto(self.element(node.input[0]), result)}, ""
        if not can_run(node) and (supplied := self._supplied(node, inputs)):
            return supplied, ""
        domain = "" if is_standard(node) else node.domain
        opset = self.opsets.get(domain, 1)
        if not domain:
            opset = max(opset, CORRECTED.get(node.op_type, 1))
        try:
            schema = onnx.defs.get_schema(node.op_type, opset, domain)
        except onnx.defs.SchemaError:
            return {}, NO_RULE
        if not schema.has_type_and_shape_inference_function:
            return {}, NO_RULE
        if any(each.name == "strides" and 0 in each.ints for each in node.attribute):
            return {}, "a stride is 0"  # some versions of onnx would divide by it, and end the process
        if subgraphs(node):  # they may read any tensor of the outer graph
            types = self._types
        else:
            types = {name: self._types[name] for name in inputs if name in self._types}
        opsets = [*self._model.opset_import]
        version = self._model.ir_version
        try:
            outputs = shape_inference.infer_node_outputs(schema, node, types, values, None, opsets, version)
        except Exception as error:  # the library raises many kinds
            return {}, f"{' '.join(str(error).split()):.200}"
        return outputs, DOUBTED if _is_doubted(node, values) else ON_DATA

    def _supplied(self, node: NodeProto, inputs: list[str]) -> dict[str, TypeProto]:
        """Returns the types of a node's outputs, if one of the user's programs implements it."""
        program = implementer_of(self._catalog, operator_of(node))
        shapes = [shape for shape in map(self.shape, inputs) if shape is not None]
        if not program or len(shapes) < len(inputs):
            return {}
        dtypes = (helper.tensor_dtype_to_np_dtype(self.element(name)).name for name in inputs)
        call = call_of(program, attributes_of(node), [*map(Operand, shapes, dtypes)])
        results = {}
        for name, (shape, dtype) in zip(node.output, call.results, strict=False):
            results[name] = Operand(self._as_declared(name) or shape, dtype)
        self.stand_ins.append(StandIn(inputs, results, call))
        return {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (shape, dtype) in results.items()
        }

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog()

    def _as_declared(self, name: str) -> Shape | None:
        dims = stated_dims(self._declared.get(name, TypeProto()))
        if self.sizes.resized or dims is None:
            return None
        sizes = [size for size in map(self.sizes.size, dims) if size is not None]
        return tuple(sizes) if len(sizes) == len(dims) else None

    def _rebatched(self, node: NodeProto) -> NodeProto:
        """Returns a Reshape or a Resize with the new batch size in its sizes, if they hold the old one.

        A model with a fixed batch size repeats it in the constants that those nodes take.
        """
        at = SIZES_INPUT.get(node.op_type, len(node.input))
        if at >= len(node.input) or node.input[0] not in self.batched:
            return node
        old, new = self.sizes.batches
        target = node.input[at]
        if target not in self._values or target in self._computed:
            return node
        sizes = [*numpy_helper.to_array(self._values[target]).ravel()]
        if (self.shape(node.input[0]) or ())[:1] != (new,) or sizes[:1] != [old]:
            return node
        name = f"{target} for {title(node)}, step {len(self.steps)}"
        self.stored.append(numpy_helper.from_array(np.array([new, *sizes[1:]], np.int64), name))
        self._constant(name, self.stored[-1])
        changed = NodeProto()
        changed.CopyFrom(node)
        changed.input[at] = name
        return changed

    def _check_reshape(self, node: NodeProto) -> None:
        if node.op_type == "Reshape" and node.input and node.output:
            before, after = self.shape(node.input[0]), self.shape(node.output[0])
            if before is not None and after is not None and math.prod(before) != math.prod(after):
                message = f"{shape_text(before)} cannot be reshaped to {shape_text(after)}"
                if self.sizes.resized:
                    message += f"; {FIXED_SIZES}"
                raise BadInput(message)

    def _evaluate(self, node: NodeProto, inputs: list[str], values: dict[str, TensorProto]) -> None:
        shapes = [self.shape(name) for name in node.output]
        if any(shape is None or math.prod(shape) > MOST_EVALUATED for shape in shapes):
            return
        measured = self.shape(inputs[0]) if node.op_type in ("Shape", "Size") and inputs else None
        if measured is not None:
            if node.op_type == "Shape":
                ends = {attribute.name: attribute.i for attribute in node.attribute}
                results = [np.array(measured[ends.get("start") : ends.get("end")], np.int64)]
            else:
                results = [np.array(math.prod(measured), np.int64)]
            self._computed.update(node.output)
            if inputs[0] in self.sized_by_data:
                self.frozen.append(node)
        elif node.op_type in ARITHMETIC and values.keys() == set(inputs):
            try:
                arrays = {name: numpy_helper.to_array(tensor) for name, tensor in values.items()}
                results = [*evaluated(node, arrays, self.opsets.get("", 1)).values()]
            except Exception:  # what needed this value will say that its shape is unknown
                return
        else:
            return
        for name, result in zip(node.output, results, strict=False):
            self._values[name] = numpy_helper.from_array(result)


def _is_doubted(node: NodeProto, values: Mapping[str, TensorProto]) -> bool:
    """Says whether the onnx package may infer another shape for the node than runtimes give."""
    if node.op_type == "ConvTranspose":
        return any(each.name == "auto_pad" and each.s.startswith(b"SAME") for each in node.attribute)
    if node.op_type in ("Resize", "Upsample"):  # by a scale that a float does not hold exactly
        scales = [numpy_helper.to_array(values[name]) for name in node.input[1:3] if name in values]
        return any((256 * each % 1).any() for each in scales)
    return False
