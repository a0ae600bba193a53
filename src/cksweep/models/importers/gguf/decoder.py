"""A GGUF file as a decoder: its sizes and each block's weights, checked against each other."""

import math
from typing import NamedTuple

import gguf
import numpy as np

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.formats.entries import Shape, shape_text
from cksweep.models.importers.gguf.architectures import ARCHITECTURES
from cksweep.models.importers.gguf.header import GgufHeader, Stored

FORMATS = "f32 f16 bf16 q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k iq4_nl iq4_xs".split()
YARN_TURNS = 32, 1  # in the original context: a pair with more is not scaled, and one with fewer is in full


def dequantised(stored: Stored, rows: slice | Array = slice(None)) -> Array:
    """Returns some rows of a matrix, or all of a vector, as the gguf package decodes them."""
    if len(stored.shape) == 1:
        return np.asarray(decoded(stored._replace(shape=(1, *stored.shape)).rows(), stored.kind)[0])
    return decoded(stored.rows()[rows], stored.kind)


def decoded(blocks: Array, kind: str) -> Array:
    """Decodes rows of blocks as one, since the package would take 16 at a time, and keep threads waiting."""
    values = gguf.dequantize(blocks.reshape(1, -1), gguf.GGMLQuantizationType[kind.upper()])
    return np.asarray(values, np.float32).reshape(len(blocks), -1)


class Matrix(NamedTuple):
    """Some rows of a stored matrix, which may have a bias."""

    stored: Stored
    bias: Stored | None
    rows: range

    def split(self, *counts: int) -> list["Matrix"]:
        ends = np.cumsum(counts).tolist()
        return [self._replace(rows=range(end - count, end)) for end, count in zip(ends, counts, strict=True)]

    def biases(self) -> Array:
        return dequantised(self.bias)[self.rows] if self.bias else np.zeros(len(self.rows), np.float32)


class Block(NamedTuple):
    """One layer's weights. Those of a norm are its gains."""

    attention_norm: Stored
    qkv: list[Matrix]
    head_norms: list[Stored]  # of the queries and of the keys, or none
    attention_output: Matrix
    feed_forward_norm: Stored
    gate: Matrix
    up: Matrix
    down: Matrix
    post_norms: list[Stored]  # after attention and after the feed-forward part, or none
    window: int  # 0 if it sees everything


class Decoder:
    """Raises `BadInput` for a file that cannot run exactly as llama.cpp would run it."""

    def __init__(self, header: GgufHeader) -> None:
        self._header, self._unused = header, dict(header.tensors)
        self.name = str(header.settings.get("general.architecture"))
        if self.name not in ARCHITECTURES:
            known = ", ".join(ARCHITECTURES)
            raise BadInput(f"its architecture is {self.name!r:.40}, and cksweep runs only these: {known}")
        if header.is_big_endian:
            raise BadInput("it is big-endian; `gguf-convert-endian` turns it into a file that can run")
        self.architecture = about = ARCHITECTURES[self.name]
        self.width, self.trained_context = self._count("embedding_length"), self._count("context_length")
        self.heads = self._count("attention.head_count")
        self.kv_heads = self._count("attention.head_count_kv", self.heads)
        self.head_size = self._count("attention.key_length", self.width // self.heads)
        self.rotated = self._count("rope.dimension_count", self.head_size)
        self.epsilon = self._number("attention.layer_norm_rms_epsilon")
        self.score_cap = self._number("attn_logit_softcapping", about.score_cap) if about.score_cap else 0
        self.logit_cap = (
            self._number("final_logit_softcapping", about.logit_cap) if about.has_post_norms else 0
        )
        self.embedding_scale = math.sqrt(self.width) if about.scales_embeddings else 1.0
        self._require_sound_heads()
        count = self._count("block_count")
        self.score_scale = (
            self.width // self.heads if count == about.blocks_of_27b else self.head_size
        ) ** -0.5

        table = header.tensors.get("token_embd.weight")
        self.vocabulary = table.shape[0] if table else 0
        self.embeddings = self._matrix("token_embd", self.vocabulary, self.width)
        self.blocks = [self._block(number) for number in range(count)]
        self.output_norm = self._tensor("output_norm.weight", (self.width,))
        is_tied = "output.weight" not in header.tensors
        self.output = self.embeddings if is_tied else self._matrix("output", self.vocabulary, self.width)
        names = (name for name in ("rope_freqs", "rope_factors_long", "rope_factors_short"))
        self._factors = {name: self._optional(f"{name}.weight", (self.rotated // 2,)) for name in names}
        for name in self._unused:
            raise BadInput(
                f"cksweep does not know what a {self.name} model does with the tensor {name!r:.80}"
            )
        self._scaling = header.settings.get(f"{self.name}.rope.scaling.type", "linear")
        if self._scaling not in ("none", "linear", "yarn", "longrope"):
            raise BadInput(f"cksweep does not know the scaling {self._scaling!r:.40} of its rotation")

    def _number(self, name: str, default: float | None = None) -> float:
        value = self._header.settings.get(f"{self.name}.{name}", default)
        if isinstance(value, list) and len(set(value)) == 1:  # one for each block
            value = value[0]
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise BadInput(f"its header lacks one number, not below 0, for {self.name}.{name}")
        return value

    def _count(self, name: str, default: int | None = None) -> int:
        value = self._number(name, default)
        if not isinstance(value, int) or value < 1:
            raise BadInput(f"{self.name}.{name} must be a positive whole number, not {value}")
        return value

    def _require_sound_heads(self) -> None:
        if self.heads % self.kv_heads:
            raise BadInput(
                f"its {self.kv_heads} heads of keys do not divide its {self.heads} heads of queries"
            )
        if self._count("attention.value_length", self.head_size) != self.head_size:
            raise BadInput("its values have another size than its keys")
        if self.head_size % 2 or self.rotated % 2 or self.rotated > self.head_size:
            raise BadInput(
                f"{self.rotated} elements of a head of {self.head_size} cannot be rotated in pairs"
            )

    def _tensor(self, name: str, shape: Shape) -> Stored:
        if not (stored := self._unused.pop(name, None)):
            raise BadInput(f"it lacks the tensor {name}")
        if stored.kind not in FORMATS:
            known = ", ".join(FORMATS).upper()
            raise BadInput(
                f"{name} has blocks of the type {stored.kind.upper()}, and cksweep runs only {known}"
            )
        if stored.shape != shape:
            raise BadInput(
                f"{name} is {shape_text(stored.shape)}, but its header asks for {shape_text(shape)}"
            )
        if shape[-1] % gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[stored.kind.upper()]][0]:
            raise BadInput(f"a row of {name} is not whole blocks of {stored.kind.upper()}")
        return stored

    def _optional(self, name: str, shape: Shape) -> Stored | None:
        return self._tensor(name, shape) if name in self._unused else None

    def _matrix(self, name: str, rows: int, columns: int) -> Matrix:
        stored = self._tensor(f"{name}.weight", (rows, columns))
        return Matrix(
            stored, None if name == "token_embd" else self._optional(f"{name}.bias", (rows,)), range(rows)
        )

    def _block(self, number: int) -> Block:
        about, width, inner = self.architecture, self.width, self._count("feed_forward_length")
        rows = [count * self.head_size for count in (self.heads, self.kv_heads, self.kv_heads)]

        def matrix(name: str, rows: int, columns: int = width) -> Matrix:
            return self._matrix(f"blk.{number}.{name}", rows, columns)

        def gains(names: str, size: int = width) -> list[Stored]:
            return [self._tensor(f"blk.{number}.{name}.weight", (size,)) for name in names.split()]

        if f"blk.{number}.attn_qkv.weight" in self._unused:
            qkv = matrix("attn_qkv", sum(rows)).split(*rows)
        else:
            qkv = [matrix(f"attn_{letter}", count) for letter, count in zip("qkv", rows, strict=True)]
        if self.name == "phi3":
            gate, up = matrix("ffn_up", 2 * inner).split(inner, inner)
        else:
            gate, up = matrix("ffn_gate", inner), matrix("ffn_up", inner)
        attention_norm, feed_forward_norm = gains("attn_norm ffn_norm")
        return Block(
            attention_norm=attention_norm,
            qkv=qkv,
            head_norms=gains("attn_q_norm attn_k_norm", self.head_size) if about.has_head_norms else [],
            attention_output=matrix("attn_output", width, rows[0]),
            feed_forward_norm=feed_forward_norm,
            gate=gate,
            up=up,
            down=matrix("ffn_down", width, inner),
            post_norms=gains("post_attention_norm post_ffw_norm") if about.has_post_norms else [],
            window=self._window(number),
        )

    def _window(self, block: int) -> int:
        about = self.architecture
        if not about.window_period:
            return 0
        pattern = self._header.settings.get(f"{self.name}.attention.sliding_window_pattern")
        if isinstance(pattern, list) and block < len(pattern):
            has_window = bool(pattern[block])
        else:
            period = self._count("attention.sliding_window_pattern", about.window_period)
            has_window = block % period < period - 1
        return int(self._number("attention.sliding_window", about.window)) if has_window else 0

    def pair_order(self) -> Array:
        """Lists a head's elements so that those which are rotated together are neighbours."""
        order = np.arange(self.head_size)
        if not self.architecture.pairs_neighbours:
            order[: self.rotated] = order[: self.rotated].reshape(2, -1).T.ravel()
        return order

    def rotation(self, positions: Array, context: int, *, has_window: bool) -> tuple[Array, Array]:
        """Returns the cosine and the sine for each position and pair. Both include any change of size."""
        base, pairs = self._number("rope.freq_base", 10_000), np.arange(self.rotated // 2)
        stretch = self._number("rope.scaling.factor", self._number("rope.scale_linear", 0)) or 1
        if self._scaling == "none":
            stretch = 1
        if has_window and self.architecture.window_base:
            base, stretch = self._number("rope.freq_base_swa", self.architecture.window_base), 1
        if base <= 1:
            raise BadInput(f"the base of its rotation is {base}, and must be above 1")
        frequencies, size = base ** (-2 * pairs / self.rotated), self._number("rope.scaling.attn_factor", 1)
        original = self._count("rope.scaling.original_context_length", self.trained_context)
        for_context = "rope_factors_long" if context > original else "rope_factors_short"
        if factors := self._factors["rope_freqs"] or self._factors[for_context]:
            frequencies = frequencies / dequantised(factors)
        scaled_share = np.ones(len(pairs))
        if self._scaling == "yarn":
            low, high = (
                self.rotated * math.log(original / (turns * math.tau), base) / 2 for turns in YARN_TURNS
            )
            low, high = max(0, math.floor(low)), min(self.rotated - 1, math.ceil(high))
            scaled_share = np.clip((pairs - low) / max(high - low, 1e-3), 0, 1)
            size *= 1 + 0.1 * math.log(max(stretch, 1))
        angles = np.outer(positions, frequencies * (1 - scaled_share + scaled_share / stretch))
        return size * np.cos(angles), size * np.sin(angles)
