"""Seeded random graphs agree with onnxruntime, fused and unfused, in each layout."""

import random

import numpy as np
import onnxruntime
import pytest
from graphs import lowered, outputs_of
from onnx import TensorProto, helper, numpy_helper

from cksweep.graphs.indices import flattened, unflattened, variable
from cksweep.graphs.steps import Target
from cksweep.tuning.models.answers import error_of


class Graph:
    """Grows by one random operation at a time, on tensors of four axes."""

    def __init__(self, seed):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        shape = (
            self.rng.randint(1, 2),
            self.rng.choice([3, 4, 6]),
            self.rng.randint(3, 6),
            self.rng.choice([4, 6]),
        )
        self.shapes, self.inputs = {"x": shape}, {"x": self.floats(*shape)}

    def floats(self, *shape):
        return self.data.uniform(-1, 1, shape).astype(np.float32)

    def add(self, operator, *operands, shape=None, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
                self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        self.shapes[name] = tuple(shape or self.shapes[names[0]])
        return name

    def alike(self, x):
        return self.rng.choice([name for name in self.results if self.shapes[name] == self.shapes[x]] or [x])

    def activation(self, x):
        kind = self.rng.choice(["Relu", "Tanh", "HardSwish", "clip", "silu", "gelu"])
        if kind == "clip":
            return self.add("Clip", x, 0.0, self.rng.choice([6.0, 0.5]))
        if kind == "silu":
            return self.add("Mul", x, self.add("Sigmoid", x))
        if kind == "gelu":
            gate = self.add("Add", self.add("Erf", self.add("Div", x, 2**0.5)), 1.0)
            return self.add("Mul", self.add("Mul", x, gate), 0.5)
        return self.add(kind, x)

    def binary(self, x):
        other = self.floats(
            *(self.rng.choice([1, size]) for size in self.shapes[x][self.rng.randint(0, 3) :])
        )
        return self.add(
            self.rng.choice(["Add", "Sub", "Mul", "Max"]), x, self.rng.choice([other, self.alike(x)])
        )

    def layer(self, x):
        _, channels, _, width = self.shapes[x]
        if self.rng.random() < 0.4:
            y = self.add("Add", self.add("MatMul", x, self.floats(width, width)), self.floats(width))
        else:
            groups, side = self.rng.choice([1, 1, channels]), self.rng.choice([1, 3])
            weights = self.floats(channels, channels // groups, side, side) / side
            y = self.add("Conv", x, weights, self.floats(channels), group=groups, pads=[side // 2] * 4)
            statistics = *(self.floats(channels) for _ in range(3)), self.floats(channels) + 2
            y = self.add("BatchNormalization", y, *statistics) if self.rng.random() < 0.5 else y
        y = self.add("Add", y, self.alike(y)) if self.rng.random() < 0.6 else y
        return self.activation(y)

    def transpose(self, x):
        order = self.rng.sample(range(4), 4)
        return self.add("Transpose", x, perm=order, shape=[self.shapes[x][axis] for axis in order])

    def reshape(self, x):
        shape = self.rng.sample(self.shapes[x], 4)
        return self.add("Reshape", x, shape, shape=shape)

    def along(self, x):
        axis, shape = self.rng.randrange(4), [*self.shapes[x]]
        size, kind = shape[axis], self.rng.choice(["Concat", "Slice", "Gather", "Pad", "Mean", "Softmax"])
        if kind == "Softmax":
            return self.add(kind, x, axis=axis)
        if kind == "Mean":
            return self.add("Sub", x, self.add("ReduceMean", self.activation(x), [axis]))
        shape[axis] = {"Concat": 2 * size, "Slice": (size + 1) // 2, "Gather": 3, "Pad": size + 3}[kind]
        if kind == "Concat":
            return self.add(kind, x, self.alike(x), axis=axis, shape=shape)
        if kind == "Slice":
            return self.add(kind, x, [-1], [-99], [axis], [-2], shape=shape)
        if kind == "Gather":
            return self.add(kind, x, self.data.integers(-size, size, 3), axis=axis, shape=shape)
        return self.add(kind, x, [1, 2], 0.5, [axis], mode=self.rng.choice(["constant", "edge"]), shape=shape)

    def window(self, x):
        batch, channels, height, width = self.shapes[x]
        kind = self.rng.choice(["MaxPool", "AveragePool", "nearest", "linear"])
        if kind.endswith("Pool"):
            shape = (batch, channels, (height + 1) // 2, (width + 1) // 2)
            return self.add(kind, x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, shape=shape)
        shape = (batch, channels, 2 * height, width + 1)
        return self.add("Resize", x, "", "", shape, mode=kind, shape=shape)

    def norm(self, x):
        width = self.shapes[x][3]
        squares = self.add("ReduceMean", self.add("Pow", x, 2.0), [-1])
        y = self.add("Div", x, self.add("Sqrt", self.add("Add", squares, 0.1)))
        return self.add("Mul", y, self.floats(width))

    def attention(self, x):
        _, heads, length, _ = self.shapes[x]
        keys = self.add("Transpose", self.alike(x), perm=[0, 1, 3, 2])
        scores = self.add("Mul", self.add("MatMul", self.add("Mul", x, 0.5), keys), 0.7)
        scores = self.add("Add", scores, self.floats(self.rng.choice([1, heads]), 1, length))
        return self.add("MatMul", self.add("Softmax", scores), self.alike(x), shape=self.shapes[x])

    def model(self, length):
        self.results = ["x"]
        light = [
            self.activation,
            self.binary,
            self.binary,
            self.transpose,
            self.reshape,
            self.along,
            self.along,
        ]
        for _ in range(length):
            grow = self.rng.choice([*light, self.window, self.layer, self.layer, self.norm, self.attention])
            self.results.append(grow(self.rng.choice(self.results[-2:])))
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.results[1:] if name not in read or self.rng.random() < 0.1]
        typed = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shapes[name])
            for name in ["x", *outputs]
        ]
        graph = helper.make_graph(self.nodes, "random", typed[:1], typed[1:], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def expected_of(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def require_agreement(seeds, device):
    runs, wanted = [], []
    for seed in seeds:
        graph = Graph(seed)
        model = graph.model(8)
        expected = dict(
            zip((each.name for each in model.graph.output), expected_of(model, graph.inputs), strict=True)
        )
        target = Target(["nchw", "nhwc", "nc4hw4"][seed % 3], is_cpu=seed % 2 == 0, halves=seed % 5 == 4)
        fused, unfused = (lowered(model, target=target, fuse=fuse)[0] for fuse in (True, False))
        assert not fused.reasons
        assert len(fused.steps) <= len(unfused.steps)
        runs += [(fused, graph.inputs), (unfused, graph.inputs)]
        wanted += [(seed, expected, 2e-2 if target.halves else 1e-5)] * 2
    for outputs, (seed, expected, limit) in zip(outputs_of(runs, device), wanted, strict=True):
        for name, array in expected.items():
            is_rounding = np.abs(outputs[name] - array).max() < limit / 10  # where all of it cancels
            assert is_rounding or error_of(outputs[name], array) < limit, f"seed {seed}, output {name}"


def test_a_few_agree(oclgrind):
    require_agreement(range(2), oclgrind)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "seeds"), [("oclgrind", range(2, 32)), ("pocl", range(32, 38)), ("gpu", range(24))]
)
def test_many_agree(request, driver, seeds):
    require_agreement(seeds, request.getfixturevalue(driver))


@pytest.mark.parametrize("seed", range(5))
def test_an_index_keeps_its_value_through_reshapes_and_transposes(seed):
    rng = random.Random(seed)
    for _ in range(40):
        expected, flat = np.arange(360), variable("id", 360)
        for _ in range(3):
            shape = rng.choice([(2, 3, 4, 15), (6, 60), (8, 9, 5), (12, 1, 30)])
            order = rng.sample(range(len(shape)), len(shape))
            place = unflattened(flat, shape)
            flat = flattened([place[axis] for axis in order], [shape[axis] for axis in order])
            places = np.unravel_index(expected, shape)
            expected = np.ravel_multi_index([places[axis] for axis in order], [shape[axis] for axis in order])
        assert (eval(str(flat).replace("/", "//"), {"id": np.arange(360)}) == expected).all()
