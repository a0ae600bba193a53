"""Tiny GGUF files with seeded weights, of each architecture."""

from pathlib import Path

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
WIDTH, INNER, HEADS, KV_HEADS, HEAD_SIZE, VOCABULARY, CONTEXT = 64, 96, 4, 2, 16, 131, 64
# Each has what its real models have, and together they have everything that a file may ask for.
SETTINGS = {
    "llama": {"rope.freq_base": 500.0},
    "qwen2": {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 4.0,
        "rope.scaling.original_context_length": 16,
    },
    "qwen3": {},
    "gemma2": {"attention.sliding_window": 5, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3": {
        "attention.sliding_window": 20,
        "attention.sliding_window_pattern": 2,
        "rope.freq_base": 100.0,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 2.0,
    },
    "phi3": {
        "rope.dimension_count": 12,
        "rope.scaling.original_context_length": 16,
        "rope.scaling.attn_factor": 1.2,
        "attention.sliding_window": 0,
    },
}


def shapes_of(architecture, blocks):
    queries, keys = HEADS * HEAD_SIZE, KV_HEADS * HEAD_SIZE
    block = {
        "attn_norm": (WIDTH,),
        "attn_q": (queries, WIDTH),
        "attn_k": (keys, WIDTH),
        "attn_v": (keys, WIDTH),
    }
    block |= {"attn_output": (WIDTH, queries), "ffn_norm": (WIDTH,), "ffn_down": (WIDTH, INNER)}
    block |= {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH)}
    shapes = {"token_embd": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    if architecture in ("llama", "qwen2", "phi3"):
        shapes["output"] = VOCABULARY, WIDTH
    if architecture == "llama":
        shapes["rope_freqs"] = (HEAD_SIZE // 2,)
    if architecture == "qwen2":
        block |= {"attn_q.bias": (queries,), "attn_k.bias": (keys,), "attn_v.bias": (keys,)}
    if architecture in ("qwen3", "gemma3"):
        block |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (HEAD_SIZE,))
    if architecture in ("gemma2", "gemma3"):
        block |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (WIDTH,))
    if architecture == "phi3":
        block = {
            name: shape
            for name, shape in block.items()
            if name not in ("attn_q", "attn_k", "attn_v", "ffn_gate")
        }
        block |= {"attn_qkv": (queries + 2 * keys, WIDTH), "ffn_up": (2 * INNER, WIDTH)}
        shapes |= dict.fromkeys(("rope_factors_long", "rope_factors_short"), (6,))
    return shapes | {f"blk.{at}.{name}": shape for at in range(blocks) for name, shape in block.items()}


def add_settings(writer, settings):
    for name, value in settings.items():
        add = {
            bool: writer.add_bool,
            int: writer.add_uint32,
            float: writer.add_float32,
            str: writer.add_string,
        }
        add.get(type(value), writer.add_array)(name, value)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tiny(
    architecture="llama",
    path="tiny.gguf",
    *,
    blocks=2,
    kind=Type.F32,
    kinds=(),
    more=(),
    settings=(),
    **options,
):
    """`kinds` gives other types by the end of a name. In `more`, None leaves a tensor out."""
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, architecture, **options)
    own = {
        "block_count": blocks,
        "context_length": CONTEXT,
        "embedding_length": WIDTH,
        "vocab_size": VOCABULARY,
    }
    own |= {"feed_forward_length": INNER, "attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS}
    own |= {"attention.layer_norm_rms_epsilon": 1e-5, **SETTINGS.get(architecture, {})}
    named = {f"{architecture}.{name}": value for name, value in own.items()}
    add_settings(writer, named | {"tokenizer.ggml.model": "none"} | dict(settings))
    for name, shape in (shapes_of(architecture, blocks) | dict(more)).items():
        if shape is None:
            continue
        full_name = name if name.endswith(".bias") else f"{name}.weight"
        if len(shape) == 1:
            writer.add_tensor(full_name, rng.uniform(0.5, 2, shape).astype(np.float32))
            continue
        stored_as = next((each for end, each in dict(kinds).items() if name.endswith(end)), kind)
        weights = rng.normal(0, shape[1] ** -0.5, shape).astype(np.float32)
        writer.add_tensor(full_name, gguf.quantize(weights, stored_as), raw_dtype=stored_as)
    finish(writer)
    return Path(path)
