"""A decoder in NumPy, on weights that the gguf package decodes. It shares nothing with the kernels."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from cksweep.api import Array, Arrays
from cksweep.models.importers.gguf.decoder import Block, Decoder, Matrix, decoded, dequantised
from cksweep.models.importers.gguf.header import Stored

WEIGHTS_AT_ONCE = 1 << 20  # that one thread decodes, so that they stay in its cache


@dataclass(frozen=True)
class NumpyDecoder:
    """Takes all tokens through each block at once, and so decodes each weight only once."""

    decoder: Decoder
    context: int
    library: str = "numpy"

    def logits(
        self, tokens: Array, positions: Array, rows: Sequence[int], trace: Arrays | None = None
    ) -> Array:
        decoder = self.decoder
        with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as pool, np.errstate(all="ignore"):
            run = _Pass(decoder, self.context, positions, pool)
            stream = dequantised(decoder.embeddings.stored, tokens)
            found = {"token_embd.y": stream}
            stream = stream * np.float32(decoder.embedding_scale)
            for number, block in enumerate(decoder.blocks):
                stream, tensors = run.block(block, stream)
                if trace is not None:
                    trace |= found | {f"blk.{number}.{name}": each for name, each in tensors.items()}
            logits = run.product(run.norm(stream[rows], decoder.output_norm), decoder.output)
        return _capped(logits, decoder.logit_cap)


def _capped(x: Array, cap: float) -> Array:
    return cap * np.tanh(x / cap) if cap else x


@dataclass(frozen=True)
class _Pass:
    decoder: Decoder
    context: int
    positions: Array
    pool: ThreadPoolExecutor

    def block(self, block: Block, stream: Array) -> tuple[Array, Arrays]:
        """Returns the new stream, and the tensors in between as a device holds them."""
        x = self.norm(stream, block.attention_norm)
        q, k, v = (self.product(x, each).reshape(len(x), -1, self.decoder.head_size) for each in block.qkv)
        if block.head_norms:
            q, k = map(self.norm, (q, k), block.head_norms)
        q, k = self.rotated(q, block), self.rotated(k, block)
        attended = self.attention(q, k, v, block.window)
        attention_output = self.product(attended, block.attention_output)
        middle = stream + (
            self.norm(attention_output, block.post_norms[0]) if block.post_norms else attention_output
        )

        x = self.norm(middle, block.feed_forward_norm)
        gated = self.opened(self.product(x, block.gate)) * self.product(x, block.up)
        down = self.product(gated, block.down)
        stream = middle + (self.norm(down, block.post_norms[1]) if block.post_norms else down)

        order = self.decoder.pair_order()
        tensors = {"attn_qkv.y": q[..., order], "attn_qkv.keys": k[..., order], "attn_qkv.values": v}
        tensors |= {"attention.y": attended, "ffn_gate_up.y": gated}
        if block.post_norms:
            return stream, tensors | {"attn_output.y": attention_output, "ffn_down.y": down}
        return stream, tensors | {"attn_output.stream": middle, "ffn_down.stream": stream}

    def product(self, x: Array, matrix: Matrix) -> Array:
        step, rows = max(1, WEIGHTS_AT_ONCE // x.shape[1]), matrix.rows
        parts = [slice(first, min(first + step, rows.stop)) for first in rows[::step]]
        blocks, kind = matrix.stored.rows(), matrix.stored.kind
        products = self.pool.map(lambda part: x @ decoded(blocks[part], kind).T, parts)
        return np.asarray(np.concatenate([*products], axis=1) + matrix.biases())

    def norm(self, x: Array, gains: Stored) -> Array:
        size = np.sqrt(np.mean(np.square(x), axis=-1, keepdims=True) + self.decoder.epsilon)
        return np.asarray(x / size * dequantised(gains))

    def opened(self, gate: Array) -> Array:
        if self.decoder.architecture.gate == "silu":
            return np.asarray(gate / (1 + np.exp(-gate)))
        return np.asarray(
            gate / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (gate + 0.044715 * gate * gate * gate)))
        )

    def rotated(self, heads: Array, block: Block) -> Array:
        decoder, count = self.decoder, self.decoder.rotated
        angles = decoder.rotation(self.positions, self.context, has_window=bool(block.window))
        cos, sin = (each[:, None] for each in angles)
        first, second = slice(0, count // 2), slice(count // 2, count)
        if decoder.architecture.pairs_neighbours:
            first, second = slice(0, count, 2), slice(1, count, 2)
        turned = heads.copy()
        turned[..., first] = heads[..., first] * cos - heads[..., second] * sin
        turned[..., second] = heads[..., second] * cos + heads[..., first] * sin
        return turned

    def attention(self, q: Array, k: Array, v: Array, window: int) -> Array:
        """A position without a token has a key and a value of zeros, which add only to the softmax's sum."""
        decoder, positions = self.decoder, self.positions
        behind = positions[:, None] - positions
        is_seen = (behind >= 0) & (behind < (window or self.context))
        empty = np.minimum(positions + 1, window or self.context) - is_seen.sum(axis=1)
        scores_of_empty = np.log(empty, dtype=np.float32)[:, None]

        def one_head(head: int) -> Array:
            shared = head // (decoder.heads // decoder.kv_heads)
            scores = _capped(q[:, head] @ k[:, shared].T * decoder.score_scale, decoder.score_cap)
            scores = np.concatenate([np.where(is_seen, scores, -np.inf), scores_of_empty], axis=1)
            shares = np.exp(scores - scores.max(axis=1, keepdims=True))
            return np.asarray(shares[:, :-1] @ v[:, shared] / shares.sum(axis=1, keepdims=True))

        return np.concatenate([*self.pool.map(one_head, range(decoder.heads))], axis=1)
