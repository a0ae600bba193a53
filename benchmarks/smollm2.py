"""Writes SmolLM2-135M with 4-bit weights into a folder, as smollm2.onnx.

Needs: pip install torch transformers onnx_ir.
"""

import sys
from pathlib import Path

import torch
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from transformers import AutoModelForCausalLM, DynamicCache


def pretrained():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


class WithCache(torch.nn.Module):
    """Takes and gives the cache as plain tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask, positions, *past):
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def example(config, tokens, past):
    """Returns the ONNX model's inputs."""
    feeds = {
        "input_ids": torch.arange(tokens)[None],
        "attention_mask": torch.ones((1, past + tokens), dtype=torch.int64),
        "position_ids": past + torch.arange(tokens)[None],
    }
    for layer in range(config.num_hidden_layers):
        for kind in ("key", "value"):
            feeds[f"past.{layer}.{kind}"] = torch.zeros(1, config.num_key_value_heads, past, config.head_dim)
    return feeds


def write_onnx(model, path):
    feeds = example(model.config, 2, 3)
    axes = {name: {2: "past"} for name in feeds}
    axes |= {
        "input_ids": {1: "tokens"},
        "position_ids": {1: "tokens"},
        "attention_mask": {1: "past + tokens"},
    }
    torch.onnx.export(
        WithCache(model), (*feeds.values(),), path, input_names=[*feeds], dynamic_axes=axes, dynamo=False
    )
    quantiser = MatMulNBitsQuantizer(str(path), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


if __name__ == "__main__":
    write_onnx(pretrained(), Path(sys.argv[1], "smollm2.onnx"))
