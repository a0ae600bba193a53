"""Makes TFLite files, and quantises them with LiteRT's own tool."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert._pywrap_tensorflow_lite_calibration_wrapper import CalibrationWrapper
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from graphs import floats

SAME, VALID, RELU, RELU6 = 0, 1, 1, 3


class Net:
    """A model that grows by one operator at a time. A tensor is its index, and the input is 0."""

    def __init__(self, x):
        self.x, self.model, self.graph = x, schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs = [self.tensor(x.dtype.name, x.shape)]

    def tensor(self, dtype, shape=()):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", shape
        tensor.type = getattr(schema.TensorType, dtype.upper())
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, value, scales=None, zero_point=0):
        """Whole numbers are int32."""
        value = value if isinstance(value, np.ndarray) else np.array(value, np.int32)
        buffer, index = schema.BufferT(), self.tensor(value.dtype.name, value.shape)
        buffer.data = value.ravel().view(np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return self.scaled(index, scales, zero_point) if scales else index

    def scaled(self, index, scales, zero_point):
        quantisation = self.graph.tensors[index].quantization = schema.QuantizationParametersT()
        quantisation.scale, quantisation.zeroPoint = scales, [zero_point] * len(scales)
        return index

    def add(self, kind, *operands, options=None, dtype="float32", count=1, **fields):
        """Adds an operator, and returns its last output. An operand that is no int is a constant."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = (
            min(code.builtinCode, 127),
            None if kind.isupper() else kind,
        )
        code.version = 2 if kind == "BROADCAST_TO" else 1
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [each if isinstance(each, int) else self.constant(each) for each in operands]
        operator.outputs = [self.tensor(dtype) for _ in range(count)]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs[-1]

    def conv(self, x, filters, bias=None, stride=1, kind="CONV_2D", **fields):
        is_depthwise = kind != "CONV_2D"
        bias = floats(filters.shape[3 * is_depthwise]) if bias is None else bias
        options = "DepthwiseConv2D" if is_depthwise else "Conv2D"
        return self.add(kind, x, filters, bias, options=options, strideH=stride, strideW=stride, **fields)

    def pool(self, kind, x):
        return self.add(kind, x, options="Pool2D", strideH=2, strideW=2, filterHeight=3, filterWidth=2)

    def packed(self):
        read = {index for operator in self.graph.operators for index in operator.inputs}
        self.graph.outputs = [at for each in self.graph.operators for at in each.outputs if at not in read]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def finished(self):
        """Returns the file, with the shapes that LiteRT finds. What no operator reads is an output."""
        for each in interpreter_after(self.packed(), self.x).get_tensor_details()[: len(self.graph.tensors)]:
            self.graph.tensors[each["index"]].shape = each["shape"]
        return self.packed()


def interpreter_after(data, x):
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter


def small_mobilenet():
    net = Net(floats(1, 12, 10, 3))
    a = net.conv(0, floats(8, 3, 3, 3), stride=2, fusedActivationFunction=RELU6)
    b = net.conv(
        a, floats(1, 3, 3, 8), kind="DEPTHWISE_CONV_2D", depthMultiplier=1, fusedActivationFunction=RELU
    )
    c = net.add("ADD", net.conv(b, floats(8, 1, 1, 8)), a, options="Add")
    d = net.add("MEAN", net.pool("MAX_POOL_2D", c), [1, 2], options="Reducer")
    e = net.add("FULLY_CONNECTED", d, floats(5, 8) / 9, floats(5), options="FullyConnected")
    net.add("SOFTMAX", e, options="Softmax", beta=1.0)
    return net


def in_int8(data, x):
    """Quantises a model, with its input and its outputs, for the ranges that it has on x."""
    calibrator = CalibrationWrapper(data, [], [])
    calibrator.Prepare()
    calibrator.FeedTensor([x])
    int8, int32 = np.dtype("int8").num, np.dtype("int32").num
    return calibrator.QuantizeModel(int8, int8, False, int8, int32, False, False)
