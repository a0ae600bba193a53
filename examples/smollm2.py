"""Writes SmolLM2-135M-Instruct as a GGUF file, with its tokenizer and its chat template.

Usage: smollm2.py FILE [q8_0|q4_0|bf16|f16|f32]. Needs: pip install huggingface_hub.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
Type = gguf.GGMLQuantizationType


def weights(folder):
    """Yields each tensor's name and its values, which the file holds as bfloat16."""
    with gguf.utility.SafetensorsLocal(folder / "model.safetensors") as tensors:
        for name, tensor in tensors.items():
            yield name, gguf.dequantize(tensor.mmap_bytes(), Type.BF16).reshape(tensor.shape)


def add_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)


def write(path, kind=Type.Q8_0):
    """A table of embeddings gets at least 8 bits, as llama.cpp gives it for this model."""
    folder = Path(snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors"]))
    config, writer = json.loads((folder / "config.json").read_text()), gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, values in weights(folder):
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and transformers halves
            values = (
                values.reshape(-1, 2, head_size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            )
        own = Type.F32 if values.ndim == 1 else Type.Q8_0 if "embed" in name and kind == Type.Q4_0 else kind
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(np.asarray(values), own), raw_dtype=own
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(sys.argv[1], *(Type[kind.upper()] for kind in sys.argv[2:3]))
