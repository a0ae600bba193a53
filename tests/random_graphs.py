"""Seeded random ONNX graphs, with masks, casts, norms and attention as exporters spell them."""

import random
from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

LOWEST = float(np.finfo(np.float32).min)


class Graph:
    """Grows by one random operation at a time, on tensors of four axes."""

    def __init__(self, seed):
        self.rng, self.data = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.weights, self.has_halves = [], [], False
        shape = (
            self.rng.randint(1, 2),
            self.rng.choice([3, 4, 6]),
            self.rng.randint(3, 6),
            self.rng.choice([4, 6]),
        )
        self.further_outputs = []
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
        elif self.rng.random() < 0.3:
            y = self.add(
                "Gemm", self.add("Reshape", x, [-1, width]), self.floats(width, width), self.floats(width)
            )
            y = self.add("Identity", self.add("Reshape", y, self.shapes[x], shape=self.shapes[x]))
        else:
            groups, side = self.rng.choice([1, 1, channels]), self.rng.choice([1, 3])
            weights = self.floats(channels, channels // groups, side, side) / side
            y = self.add("Conv", x, weights, self.floats(channels), group=groups, pads=[side // 2] * 4)
            statistics = *(self.floats(channels) for _ in range(3)), self.floats(channels) + 2
            y = self.add("BatchNormalization", y, *statistics) if self.rng.random() < 0.5 else y
        if self.rng.random() < 0.2:  # a shortcut that has a layer of its own, as in ResNet
            shortcut = self.add("Conv", x, self.floats(channels, channels, 1, 1))
            y = self.add("Add", y, self.add("Mul", shortcut, self.floats(channels, 1, 1)))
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
        kind = self.rng.choice(["MaxPool", "AveragePool", "nearest", "linear", "ConvTranspose"])
        if kind == "ConvTranspose":
            weights, shape = self.floats(channels, 3, 2, 2), (batch, 3, 2 * height, 2 * width)
            return self.add(kind, x, weights, self.floats(3), strides=[2, 2], shape=shape)
        if kind.endswith("Pool"):
            shape = (batch, channels, (height + 1) // 2, (width + 1) // 2)
            return self.add(kind, x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, shape=shape)
        shape = (batch, channels, 2 * height, width + 1)
        return self.add("Resize", x, "", "", shape, mode=kind, shape=shape)

    def cast(self, x):
        kind = self.rng.choice(["half", "whole", "mask"])
        if kind == "half":
            self.has_halves = True
            return self.add("Cast", self.add("Cast", x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT)
        seen = self.add("Cast", self.mask(x, 3), to=TensorProto.FLOAT)
        if kind == "mask":
            return self.add("Mul", x, seen)
        count = self.add("Cast", self.add("ReduceSum", self.mask(x, 3), [-1]), to=TensorProto.FLOAT)
        return self.add("Div", x, count)

    def mask(self, x, axis):
        """Adds an input of integers that says which places are no padding, as [batch, 1, 1, length]."""
        name, batch, length = f"mask{len(self.inputs)}", self.shapes[x][0], self.shapes[x][axis]
        self.shapes[name], self.inputs[name] = (batch, length), np.ones((batch, length), np.int64)
        return self.add("Unsqueeze", name, [1, 2], shape=(batch, 1, 1, length))

    def unseen_inputs(self):
        """Returns larger values, and masks with padding and holes that leave at least one place."""
        inputs = {"x": 3 * self.data.standard_normal(self.shapes["x"], np.float32)}
        for name in [*self.inputs][1:]:
            batch, length = self.shapes[name]
            inputs[name] = self.data.integers(0, 2, (batch, length))
            inputs[name][:, 0] = 0
            inputs[name][:, length // 2] = 1
        return inputs

    def norm(self, x):
        width = self.shapes[x][3]
        kind = self.rng.choice(["rms", "llama", "layer", "operator"])
        if kind == "operator":
            return self.add("LayerNormalization", x, self.floats(width), self.floats(width), epsilon=0.1)
        if kind == "layer":
            x = self.add("Sub", x, self.add("ReduceMean", x, [-1]))
        squares = self.add("Pow", x, 2.0) if self.rng.random() < 0.5 else self.add("Mul", x, x)
        root = self.add("Sqrt", self.add("Add", self.add("ReduceMean", squares, [-1]), 0.1))
        if kind == "llama":  # it rounds to the model's type before its weight
            self.has_halves = True
            y = self.add("Cast", self.add("Mul", x, self.add("Reciprocal", root)), to=TensorProto.FLOAT16)
            return self.add(
                "Cast", self.add("Mul", y, self.floats(width).astype(np.float16)), to=TensorProto.FLOAT
            )
        y = self.add("Mul", self.add("Div", x, root), self.floats(width))
        return self.add("Add", y, self.floats(width)) if kind == "layer" else y

    def attention(self, x):
        _, heads, length, _ = self.shapes[x]
        kind = self.rng.choice(["bias", "bert", "masked_fill", "gpt2", "sdpa"])
        keys = self.add("Transpose", self.alike(x), perm=[0, 1, 3, 2])
        scores = self.add("Mul", self.add("MatMul", self.add("Mul", x, 0.5), keys), 0.7)
        causal, fill = np.tril(np.ones((length, length), bool)), self.rng.choice([-1e4, -1e9, LOWEST])
        if kind == "bias":
            scores = self.add("Add", scores, self.floats(self.rng.choice([1, heads]), 1, length))
        elif kind in ("bert", "gpt2"):
            scores = (
                self.add("Where", causal, scores, fill, shape=self.shapes[x]) if kind == "gpt2" else scores
            )
            seen = self.add("Cast", self.mask(x, 2), to=TensorProto.FLOAT)
            scores = self.add("Add", scores, self.add("Mul", self.add("Sub", 1.0, seen, shape=[1]), fill))
        else:
            seen = self.add("And", self.add("Cast", self.mask(x, 2), to=TensorProto.BOOL), causal)
            if kind == "masked_fill":
                scores = self.add("Where", self.add("Not", seen), fill, scores)
            else:
                scores = self.add("Add", scores, self.add("Where", seen, 0.0, -np.inf))
        shares = self.add("Softmax", scores)
        if kind == "sdpa":
            shares = self.add("Where", self.add("IsNaN", shares), 0.0, shares)
        return self.add("MatMul", shares, self.alike(x), shape=self.shapes[x])

    def branches(self, x):
        """Joins the results of several layers, as Inception does."""
        batch, channels, *image = self.shapes[x]
        counts = [self.rng.choice([2, 4, 8]) for _ in range(self.rng.randint(2, 3))]
        axis = self.rng.choice([1, 1, 1, 0, 2, 3])
        counts = counts if axis == 1 else counts[:1] * 2
        parts = [
            self.add("Conv", x, self.floats(count, channels, 1, 1), shape=(batch, count, *image))
            for count in counts
        ]
        parts = [self.activation(part) if self.rng.random() < 0.5 else part for part in parts]
        shape = [*self.shapes[parts[0]]]
        shape[axis] = sum(self.shapes[part][axis] for part in parts)
        y = self.add("Concat", *parts, axis=axis, shape=shape)
        y = self.binary(y) if self.rng.random() < 0.4 else y
        if self.rng.random() < 0.15:
            self.further_outputs.append(parts[0])
        return self.add("Conv", y, self.floats(3, shape[1], 1, 1) / shape[1], shape=(shape[0], 3, *shape[2:]))

    def shaped(self, x, *shape):
        return self.add("Reshape", x, shape, shape=shape)

    def permuted(self, x, *order):
        return self.add("Transpose", x, perm=order, shape=[self.shapes[x][axis] for axis in order])

    def cut(self, x, axis, first, end):
        shape = [*self.shapes[x]]
        shape[axis] = end - first
        return self.add("Slice", x, [first], [end], [axis], shape=shape)

    def row_order(self, shape):
        """Draws a way to reorder the rows of a tensor of this shape, and returns it with its inverse."""
        kind, axis = self.rng.choice(["none", "swap", "roll", "table", "windows"]), self.rng.choice([1, 2])
        size = shape[axis]

        def rolled(x, by):
            parts = self.cut(x, axis, by, size), self.cut(x, axis, 0, by)
            return self.add("Concat", *parts, axis=axis, shape=shape)

        def regrouped(x, groups):
            split = self.shaped(x, shape[0], groups, shape[1] * shape[2] // groups, shape[3])
            return self.shaped(self.permuted(split, 0, 2, 1, 3), *shape)

        def swapped(x, first, second):
            split = self.shaped(x, first, second, *shape[2:])
            return self.shaped(self.permuted(split, 1, 0, 2, 3), *shape)

        if kind == "swap":
            return lambda x: swapped(x, *shape[:2]), lambda x: swapped(x, shape[1], shape[0])
        if kind == "roll" and size > 1:
            return lambda x: rolled(x, 1), lambda x: rolled(x, size - 1)
        if kind == "table":
            table = self.data.permutation(size)
            return [
                partial(lambda own, x: self.add("Gather", x, own, axis=axis), each)
                for each in (table, table.argsort())
            ]
        if kind == "windows":
            return lambda x: regrouped(x, shape[1]), lambda x: regrouped(x, shape[2])
        return lambda x: x, lambda x: x

    def projected(self, x, width):
        *rows, channels = self.shapes[x]
        weights = self.floats(channels, width) / channels**0.5
        if self.rng.random() < 0.3:
            flat, shape = self.shaped(x, int(np.prod(rows)), channels), (int(np.prod(rows)), width)
            y = self.add("Gemm", flat, weights.T, self.floats(width), transB=1, shape=shape)
            return self.shaped(y, *rows, width)
        y = self.add("MatMul", x, weights, shape=(*rows, width))
        bias = self.floats(*rows[-1:] * (self.rng.random() < 0.1), width)
        return self.add("Add", y, bias) if self.rng.random() < 0.7 else y

    def projections(self, x, width):
        """Returns three projections of x, which may be one packed product."""
        kind, rows = (
            self.rng.choice(["apart", "positions", "slices", "split", "gathers"]),
            self.shapes[x][:-1],
        )
        if kind == "apart":
            return [self.projected(x, width) for _ in "qkv"]
        if kind == "positions":  # as in DETR
            x = self.add("LayerNormalization", x, self.floats(self.shapes[x][-1]), epsilon=0.1)
            placed = self.add("Add", x, self.floats(*self.shapes[x][1:]))
            return [self.projected(each, width) for each in (placed, placed, x)]
        packed = self.projected(x, 3 * width)
        if kind == "slices":
            return [
                self.cut(packed, -1, at * width, at * width + width) for at in self.rng.sample(range(3), 3)
            ]
        if kind == "gathers":
            parts = self.permuted(self.shaped(packed, *rows, 3, width), 2, 0, 1, 3)
            return [self.add("Gather", parts, at, shape=(*rows, width)) for at in range(3)]
        first = self.add("Split", packed, axis=-1, num_outputs=3, shape=(*rows, width))
        self.nodes[-1].output.extend([f"{first}k", f"{first}v"])
        self.shapes |= dict.fromkeys(self.nodes[-1].output, (*rows, width))
        return [*self.nodes[-1].output]

    def block(self, x):
        """A transformer's attention with its projections, between reorderings of the tokens."""
        shape, heads, size = self.shapes[x], self.rng.randint(1, 3), self.rng.choice([2, 4, 8])
        items, windows, length, channels = shape
        batch, (reorder, restore) = items * windows, self.row_order(shape)
        tokens_first, merges_heads = self.rng.random() < 0.3, self.rng.random() < 0.3
        tokens = self.shaped(reorder(x), batch, length, channels)
        tokens = self.permuted(tokens, 1, 0, 2) if tokens_first else tokens
        q, k, v = given = self.projections(tokens, heads * size)
        q = self.add("Mul", q, 0.6) if self.rng.random() < 0.5 else q
        order = (1, 2, 0, 3) if tokens_first else (0, 2, 1, 3)
        q, k, v = (
            self.permuted(self.shaped(each, *self.shapes[tokens][:2], heads, size), *order)
            for each in (q, k, v)
        )
        k, outer = self.permuted(k, 0, 1, 3, 2), (batch * heads,) if merges_heads else (batch, heads)
        q, k, v = (self.shaped(each, *outer, *self.shapes[each][2:]) for each in (q, k, v))
        scores = self.add("MatMul", q, k, shape=(*outer, length, length))
        if self.rng.random() < 0.2:
            scores = self.add("Mul", scores, self.floats(outer[-1], 1, 1))
        if self.rng.random() < 0.3:
            scores = self.add(
                "Mul", self.add("Tanh", self.add("Div", scores, 2.0)), self.rng.choice([2.0, -3.0])
            )
        for axes in self.rng.sample([(batch, heads), (items, windows, heads), outer], self.rng.randint(0, 2)):
            bias = self.floats(*(self.rng.choice([1, each]) for each in (*axes, length)), length)
            scores = self.add("Add", self.shaped(scores, *axes, length, length), bias)
        shares = self.shaped(self.add("Softmax", scores), *outer, length, length)
        y = self.shaped(self.add("MatMul", shares, v, shape=self.shapes[v]), batch, heads, length, size)
        y = self.permuted(y, *np.argsort(order).tolist())
        y = self.projected(self.shaped(y, *self.shapes[tokens][:2], heads * size), channels)
        y = self.shaped(self.permuted(y, 1, 0, 2) if tokens_first else y, *shape)
        restore = restore if self.rng.random() < 0.8 else self.row_order(shape)[1]
        if self.rng.random() < 0.15:  # something else needs a tensor in the order of the tokens
            self.further_outputs.append(self.rng.choice([*given, tokens, y]))
        return self.add("Add", restore(y), x)

    def model(self, length, first=()):
        """Grows by so many steps, of which the first may be given."""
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
        for step in range(length):
            grow = self.rng.choice(
                [
                    *light,
                    self.cast,
                    self.window,
                    self.branches,
                    *[self.layer, self.norm, self.attention, self.block] * 2,
                ]
            )
            grow = first[step] if step < len(first) else grow
            self.results.append(grow(self.rng.choice(self.results[-2:])))
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.results[1:] if name not in read or self.rng.random() < 0.1]
        outputs += self.further_outputs

        def typed(name):
            element = TensorProto.INT64 if name.startswith("mask") else TensorProto.FLOAT
            return helper.make_tensor_value_info(name, element, self.shapes[name])

        ends = [*map(typed, self.inputs)], [*map(typed, outputs)]
        graph = helper.make_graph(self.nodes, "random", *ends, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
