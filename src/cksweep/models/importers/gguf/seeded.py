"""Writes a llama's GGUF file with seeded weights and no tokenizer, for tests of a device and for timing."""

from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from cksweep.api import Array


class DecoderSizes(NamedTuple):
    width: int
    inner: int
    blocks: int
    heads: int
    kv_heads: int
    vocabulary: int
    is_tied: bool
    kind: Type


TINY = DecoderSizes(256, 512, 2, 4, 2, 512, False, Type.Q4_0)
# Each type's factors, by their first byte in a block. They give the weights a deviation of about 0.02.
FACTORS = {
    Type.Q4_0: {0: 4e-3},
    Type.Q8_0: {0: 2e-4},
    Type.Q4_K: {0: 1e-4, 2: 7.5e-4},
    Type.Q6_K: {208: 1e-5},
}
DISTINCT_BLOCKS = 100_003  # in a matrix, which repeats them


def _seeded(rng: np.random.Generator, rows: int, columns: int, kind: Type) -> Array:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (DISTINCT_BLOCKS, size), np.uint8)
    signs = rng.choice([-1, 1], (DISTINCT_BLOCKS, 1))  # or the weights' mean would swamp everything else
    for at, factor in FACTORS[kind].items():
        blocks[:, at : at + 2] = (signs * factor).astype(np.float16).view(np.uint8)
    return np.resize(blocks, (rows, columns // weights * size))


def write_seeded(sizes: DecoderSizes, path: Path) -> None:
    width, inner, blocks, heads, kv_heads, vocabulary, is_tied, kind = sizes
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_block_count(blocks)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("none")

    head, keys = Type.Q8_0 if kind == Type.Q8_0 else Type.Q6_K, width // heads * kv_heads
    matrices = {"token_embd": (vocabulary, width, head if is_tied else kind)}
    if not is_tied:
        matrices["output"] = vocabulary, width, head
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    for at in range(blocks):
        # Q4_K_M gives two matrices more bits in the first and last eighth, and in every third block between.
        has_more_bits = not blocks // 8 <= at < 7 * blocks // 8 or (at - blocks // 8) % 3 == 2
        finer = Type.Q6_K if kind == Type.Q4_K and has_more_bits else kind
        own = {"attn_q": (width, width, kind), "attn_k": (keys, width, kind), "attn_v": (keys, width, finer)}
        own |= {"attn_output": (width, width, kind), "ffn_gate": (inner, width, kind)}
        own |= {"ffn_up": (inner, width, kind), "ffn_down": (width, inner, finer)}
        matrices |= {f"blk.{at}.{name}": about for name, about in own.items()}
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{at}.{name}.weight", np.ones(width, np.float32))
    for name, about in matrices.items():
        writer.add_tensor(f"{name}.weight", _seeded(rng, *about), raw_dtype=about[2])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
