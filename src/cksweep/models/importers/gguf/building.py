"""A decoder's graph: one chunk of a prompt, and then one step of decoding, on the same weights and cache.

A block is five nodes, since qgemm finishes each product with what follows it. That takes columns in pairs,
so the rows of the weights are reordered: a gate beside its unit, and rotated elements beside each other.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.catalog.description import Value
from cksweep.formats import entries
from cksweep.formats.entries import Entry, Shape
from cksweep.models.graph.graph import EntryTensors, Graph, GraphTensor, Node, Provenance
from cksweep.models.graph.language import DECODE, LOGITS, NEXT, PROMPT
from cksweep.models.importers.gguf.decoder import Block, Decoder, Matrix, dequantised
from cksweep.models.importers.gguf.header import Stored

OPSET = 20
Tensors = dict[str, GraphTensor]


class _Normed(NamedTuple):
    """The residual stream, and what the next product takes to get its norm: x, and perhaps two more."""

    stream: GraphTensor
    operands: Tensors


def decoder_graph(path: Path, decoder: Decoder, context: int, chunk: int) -> Graph:
    return _Builder(path, decoder, context, chunk).graph()


class _Builder:
    def __init__(self, path: Path, decoder: Decoder, context: int, chunk: int) -> None:
        self._path, self._decoder, self._context, self._chunk = path, decoder, context, chunk
        self._positions = context + chunk  # the rows that fill up a prompt's last chunk have positions too
        self._nodes: list[Node] = []
        self._constants: dict[Hashable, GraphTensor] = {}
        self._state: dict[str, GraphTensor] = {}  # each as it was last written
        self._entry_point = PROMPT

    def graph(self) -> Graph:
        types = {"start": "int32", "count": "int32", "temperature": "float32", "seed": "uint32"}
        tokens = GraphTensor("tokens", (self._chunk,), "int32")
        start, count, *sampling = (GraphTensor(name, (1,), dtype) for name, dtype in types.items())
        sizes = {"chunk": self._chunk, "context": self._context}
        stream = self._embedded(tokens, self._chunk)
        used = self._node("positions", "cksweep.PromptPositions", [start, count], (2,), "int32", **sizes)
        self._pass(stream, used, sampling)

        self._entry_point, chosen = DECODE, self._state[NEXT]
        stream = self._embedded(chosen, 1)
        used = self._node(
            "positions", "cksweep.DecodePositions", [chosen], (2,), "int32", context=self._context
        )
        self._pass(stream, used, sampling)

        for name in (NEXT, LOGITS):
            self._state[name].label = name
        graph = Graph(
            [tokens, start, count, *sampling], [self._state[NEXT], self._state[LOGITS]], self._nodes, OPSET
        )
        graph.entry_points = {
            PROMPT: EntryTensors([*graph.input_tensors], [NEXT]),
            DECODE: EntryTensors([], [NEXT]),
            LOGITS: EntryTensors([], [LOGITS]),
        }
        return graph

    def _pass(self, stream: GraphTensor, used: GraphTensor, sampling: Sequence[GraphTensor]) -> None:
        decoder, rows = self._decoder, stream.known_sizes[0]
        norms = [*(block.attention_norm for block in decoder.blocks), decoder.output_norm]
        normed = self._normed("token_embd", stream, norms[0])
        for number, block in enumerate(decoder.blocks):
            normed = self._block(f"blk.{number}", block, normed, used, norms[number + 1])
        operands = dict(normed.operands)
        for name in (each for each in ("x", "stream") if each in operands and rows > 1):
            operands[name] = self._node(
                "last token", "cksweep.LastRow", [operands[name], used], (1, decoder.width)
            )
        logits = self._product("output", [decoder.output], operands)["y"]
        if decoder.logit_cap:
            logits = self._node("output", "cksweep.SoftCap", [logits], cap=decoder.logit_cap)
        logits = self._assigned(LOGITS, logits)
        self._assigned(NEXT, self._node(NEXT, "cksweep.NextToken", [logits, used, *sampling], (2,), "int32"))

    def _embedded(self, tokens: GraphTensor, rows: int) -> GraphTensor:
        decoder, table = self._decoder, self._decoder.embeddings
        inputs: dict[str, Value] = {"m": rows, "n": decoder.vocabulary, "k": decoder.width}
        entry = Entry("embed", inputs | {"format": table.stored.kind}, 2 * rows * decoder.width)
        operands = {"tokens": tokens, "w": self._weights([table])}
        stream = self._program("token_embd", entry, operands, {"y": (rows, decoder.width)})["y"]
        if decoder.embedding_scale != 1:
            return self._node("token_embd", "Mul", [stream, GraphTensor.of(decoder.embedding_scale)])
        return stream

    def _block(
        self, name: str, block: Block, normed: _Normed, used: GraphTensor, next_norm: Stored
    ) -> _Normed:
        after_attention, after_feed_forward = block.post_norms or (None, None)
        heads = self._heads(f"{name}.attn_qkv", block, normed.operands, used)
        attended = self._attention(f"{name}.attention", block, heads, used)
        matrix, norm = block.attention_output, block.feed_forward_norm
        normed = self._added(f"{name}.attn_output", attended, matrix, after_attention, normed.stream, norm)
        gated = self._gated(name, block, normed.operands)
        return self._added(
            f"{name}.ffn_down", gated, block.down, after_feed_forward, normed.stream, next_norm
        )

    def _heads(self, name: str, block: Block, operands: Tensors, used: GraphTensor) -> Tensors:
        """Returns the queries as `y`, and the cache. Neighbours with one type of block are one product."""
        decoder, size = self._decoder, self._decoder.head_size
        operands = operands | {"angles": self._angles(bool(block.window)), "used": used}
        rows = operands["x"].known_sizes[0]
        found: Tensors = {}
        parts = zip(("y", "keys", "values"), block.qkv, strict=True)
        for _, neighbours in groupby(parts, lambda part: part[1].stored.kind):
            matrices, own = dict(neighbours), dict(operands)
            inputs: dict[str, Value] = {"head_size": size}
            inputs["query_heads"] = decoder.heads * ("y" in matrices)
            inputs["key_heads"] = decoder.kv_heads * ("keys" in matrices)
            rotated = int(inputs["query_heads"]) + int(inputs["key_heads"])
            order = np.arange(sum(len(each.rows) for each in matrices.values())).reshape(-1, size)
            order[:rotated] = order[:rotated, decoder.pair_order()]
            if block.head_norms and rotated:
                inputs["head_norm"] = True
                own = {
                    "norm": GraphTensor.of(np.array([1, decoder.epsilon], np.float32)),
                    "gain": self._head_gains(block),
                } | own
            shapes = {
                part: (self._positions, len(each.rows)) for part, each in matrices.items() if part != "y"
            }
            own |= {
                part: self._read(f"{name}.{part}", shape, is_cache=True) for part, shape in shapes.items()
            }
            if "y" in matrices:
                shapes = {"y": (rows, decoder.heads * size)} | shapes
            found |= self._product(name, [*matrices.values()], own, shapes, order.ravel(), **inputs)
        self._state |= {f"{name}.{part}": found[part] for part in ("keys", "values")}
        return found

    def _attention(self, name: str, block: Block, heads: Tensors, used: GraphTensor) -> GraphTensor:
        decoder, q = self._decoder, heads["y"]
        shape = (1, decoder.heads, q.known_sizes[0], decoder.head_size)
        entry = entries.attention(shape, decoder.kv_heads, self._positions, causal=True, cache=True)
        entry.inputs["layout"] = "bshd"
        if decoder.score_scale != decoder.head_size**-0.5:
            entry.inputs["scale"] = entries.as_written(decoder.score_scale)
        if 0 < block.window < self._context:
            entry.inputs["window"] = block.window
        if decoder.score_cap:
            entry.inputs["softcap"] = entries.as_written(decoder.score_cap)
        operands = {"q": q, "k": heads["keys"], "v": heads["values"], "used": used}
        return self._program(name, entry, operands, {"y": q.known_sizes})["y"]

    def _gated(self, block_name: str, block: Block, operands: Tensors) -> GraphTensor:
        name, kind, inner = f"{block_name}.ffn_gate_up", self._decoder.architecture.gate, len(block.up.rows)
        if block.gate.stored.kind == block.up.stored.kind:
            order = np.arange(2 * inner).reshape(2, inner).T.ravel()
            shapes = {"y": (operands["x"].known_sizes[0], inner)}
            return self._product(name, [block.gate, block.up], operands, shapes, order, gate=kind)["y"]
        gate = self._product(f"{block_name}.ffn_gate", [block.gate], operands)["y"]
        up = self._product(f"{block_name}.ffn_up", [block.up], operands)["y"]
        if kind == "gelu":
            opened = self._node(name, "Gelu", [gate], approximate=b"tanh")
        else:
            opened = self._node(name, "Mul", [gate, self._node(name, "Sigmoid", [gate])])
        return self._node(name, "Mul", [opened, up])

    def _added(
        self,
        name: str,
        x: GraphTensor,
        matrix: Matrix,
        post_norm: Stored | None,
        stream: GraphTensor,
        norm: Stored,
    ) -> _Normed:
        """Adds a product to the stream, which is then to meet this norm."""
        if post_norm:
            added = self._wide_norm(name, self._product(name, [matrix], {"x": x})["y"], post_norm)
            return self._normed(name, self._node(name, "Add", [stream, added]), norm)
        gain, factors = self._split_gains(norm)
        shapes = dict.fromkeys(("y", "stream"), stream.known_sizes)
        found = self._product(name, [matrix], {"x": x, "stream": stream, "gain": gain}, shapes, residual=True)
        return _Normed(found["stream"], {"x": found["y"], "stream": found["stream"], "norm": factors})

    def _normed(self, name: str, stream: GraphTensor, norm: Stored) -> _Normed:
        if self._decoder.architecture.has_post_norms:
            return _Normed(stream, {"x": self._wide_norm(name, stream, norm)})
        gain, factors = self._split_gains(norm)
        return _Normed(
            stream, {"x": self._node(name, "Mul", [stream, gain]), "stream": stream, "norm": factors}
        )

    def _wide_norm(self, name: str, x: GraphTensor, gains: Stored) -> GraphTensor:
        weight = self._constant(gains, gains.shape, lambda: dequantised(gains))
        return self._node(name, "cksweep.WideRmsNorm", [x, weight], epsilon=self._decoder.epsilon)

    def _split_gains(self, gains: Stored) -> tuple[GraphTensor, GraphTensor]:
        """Returns the gains over the largest, so that x never outgrows the stream, and qgemm's `norm`."""

        def largest() -> float:
            return float(np.abs(dequantised(gains)).max()) or 1.0

        gain = self._constant((gains, "gain"), gains.shape, lambda: dequantised(gains) / largest())
        return gain, self._constant(
            (gains, "norm"), (2,), lambda: np.array([largest(), self._decoder.epsilon], np.float32)
        )

    def _head_gains(self, block: Block) -> GraphTensor:
        def load() -> Array:
            return np.stack([dequantised(each)[self._decoder.pair_order()] for each in block.head_norms])

        return self._constant(tuple(block.head_norms), (2, self._decoder.head_size), load)

    def _angles(self, has_window: bool) -> GraphTensor:
        decoder, positions, context = self._decoder, self._positions, self._context

        def load() -> Array:
            table = np.tile(np.array([1, 0], np.float32), (positions, decoder.head_size // 2, 1))
            cos_and_sin = decoder.rotation(np.arange(positions), context, has_window=has_window)
            table[:, : decoder.rotated // 2] = np.stack(cos_and_sin, axis=-1)
            return table.reshape(positions, -1)

        return self._constant(("angles", has_window), (positions, decoder.head_size), load)

    def _product(
        self,
        name: str,
        matrices: Sequence[Matrix],
        operands: Tensors,
        shapes: Mapping[str, Shape] | None = None,
        order: Array | None = None,
        **finish: Value,
    ) -> Tensors:
        """Multiplies x by the rows of these matrices, in this order."""
        (m, k), w = operands["x"].known_sizes, self._weights(matrices, order)
        n = w.known_sizes[0]
        entry = entries.quantised_product(m, n, k, matrices[0].stored.kind, bias=False)
        entry.inputs |= finish | {"shared": True}
        entry.weights = w.count
        if operands.keys() >= {"stream", "norm"}:
            entry.inputs["norm"] = True
        operands = operands | {"w": w}
        if any(each.bias for each in matrices):
            entry.inputs["bias"] = True

            def load() -> Array:
                return np.concatenate([each.biases() for each in matrices])[... if order is None else order]

            operands["bias"] = self._constant((*matrices, "bias"), (n,), load)
        return self._program(name, entry, operands, shapes or {"y": (m, n)})

    def _weights(self, matrices: Sequence[Matrix], order: Array | None = None) -> GraphTensor:
        first = matrices[0].stored
        shape = sum(len(each.rows) for each in matrices), first.nbytes // first.shape[0]

        def load() -> Array:
            parts = [each.stored.rows()[each.rows.start : each.rows.stop] for each in matrices]
            if order is None:
                return parts[0]
            joined, places = np.empty(shape, np.uint8), np.argsort(order)
            for part in parts:
                joined[places[: len(part)]], places = part, places[len(part) :]
            return joined

        return self._constant(tuple(matrices), shape, load, "uint8")

    def _constant(
        self, key: Hashable, shape: Shape, load: Callable[[], Array], dtype: str = "float32"
    ) -> GraphTensor:
        """Returns the same tensor for both entry points."""
        return self._constants.setdefault(key, GraphTensor("", shape, dtype, load))

    def _read(
        self, name: str, shape: Shape, dtype: str = "float32", *, is_cache: bool = False
    ) -> GraphTensor:
        return self._state.get(name) or self._node(name, "cksweep.State", [], shape, dtype, is_cache=is_cache)

    def _assigned(self, name: str, value: GraphTensor) -> GraphTensor:
        state = self._read(name, value.known_sizes, value.element)
        self._state[name] = self._node(name, "cksweep.Assign", [state, value], dtype=value.element)
        return self._state[name]

    def _program(self, name: str, entry: Entry, operands: Tensors, shapes: Mapping[str, Shape]) -> Tensors:
        results = {part: GraphTensor("", shape, "float32") for part, shape in shapes.items()}
        settings = {"entry": entry, "takes": [*operands], "gives": [*results]}
        self._append(name, "cksweep.Program", [*operands.values()], [*results.values()], settings)
        return results

    def _node(
        self,
        name: str,
        operator: str,
        operands: Sequence[GraphTensor],
        shape: Shape = (),
        dtype: str = "float32",
        **settings: Any,
    ) -> GraphTensor:
        """Adds a node with one result, which by default has the shape of the first operand."""
        result = GraphTensor("", shape or operands[0].known_sizes, dtype)
        self._append(name, operator, operands, [result], settings)
        return result

    def _append(
        self,
        name: str,
        operator: str,
        operands: Sequence[GraphTensor],
        results: Sequence[GraphTensor],
        settings: Mapping[str, Any],
    ) -> None:
        title = f"{self._entry_point}/{name}"
        origin = Provenance(title, f"{self._path}, layer {title}", operator.removeprefix("cksweep."))
        self._nodes.append(Node(operator, operands, results, settings, origin))
