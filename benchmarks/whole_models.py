"""The models of infer.py and waiting.py. Each function writes one to a path, unless it is there already.

Those with a PyTorch module have seeded weights, and need no download.
"""

import runpy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import hub
import onnx
import torch
from torch import nn

from cksweep.files import DATA_ROOT

LEGACY_OPSET = 17


class Written(NamedTuple):
    path: Path
    input_shape: str = ""
    module: Any = None  # PyTorch's
    example: tuple[torch.Tensor, ...] = ()  # its inputs


def exported(module: nn.Module, feeds: dict[str, torch.Tensor], path: Path, *, dynamo: bool) -> Written:
    """Exports with torch.export if `dynamo`, and else with the older TorchScript exporter."""
    example = tuple(feeds.values())
    module.eval()
    if not path.exists():
        options = {"verbose": False} if dynamo else {"opset_version": LEGACY_OPSET}
        torch.onnx.export(module, example, path, input_names=[*feeds], dynamo=dynamo, **options)
    return Written(path, "", module, example)


def from_torchvision(
    path: Path, architecture: str, batch: int, *, dynamo: bool = False, **options: Any
) -> Written:
    """With statistics that keep every layer's values near 1, as a trained net's do, and those folded."""
    from torch.fx.experimental.optimization import fuse
    from torchvision.models import get_model

    torch.manual_seed(0)
    module = get_model(architecture, **options)
    for name, weight in module.named_parameters():
        if name.endswith("bn3.weight"):  # as in a trained net, a block changes its input only a little
            weight.data /= 5
        elif name.endswith("head.weight"):  # ViT's starts as zeros, which would hide every error
            nn.init.normal_(weight, std=0.02)
    if norms := [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]:
        for layer in norms:
            layer.momentum = 1
        with torch.no_grad():
            module(2 * torch.rand(4, 3, 224, 224) - 1)  # sets the statistics
        module = fuse(module.eval())
    return exported(module, {"pixels": torch.rand(batch, 3, 224, 224)}, path, dynamo=dynamo)


class DiffusionBlock(nn.Module):
    """A residual block of Stable Diffusion's U-Net."""

    def __init__(self, channels: int, time_width: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1))
            for _ in range(2)
        )
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(time_width, channels))

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        return x + self.second(self.first(x) + self.time(time)[:, :, None, None])


class DiffusionBlocks(nn.Module):
    """Two blocks at each of that U-Net's three widths."""

    def __init__(self) -> None:
        super().__init__()
        widths = 4, 320, 640, 1280
        self.entries = nn.ModuleList(
            nn.Conv2d(widths[at], widths[at + 1], 3, stride=2 if at else 1, padding=1) for at in range(3)
        )
        self.blocks = nn.ModuleList(DiffusionBlock(width, 1280) for width in widths[1:] for _ in range(2))

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        for at, block in enumerate(self.blocks):
            x = block(x if at % 2 else self.entries[at // 2](x), time)
        return x


def diffusion(path: Path) -> Written:
    torch.manual_seed(0)
    feeds = {"latents": torch.rand(2, 4, 64, 64), "time": torch.rand(2, 1280)}
    return exported(DiffusionBlocks(), feeds, path, dynamo=False)


def llama_step(path: Path) -> Written:
    """One token after 1,023, at the sizes of SmolLM2-135M. It sees them all, so it needs no mask."""
    from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

    class Step(LlamaForCausalLM):
        def forward(self, ids, positions, *past):
            cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = super().forward(ids, position_ids=positions, past_key_values=cache).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    torch.manual_seed(0)
    layers, past = 30, 1023
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = LlamaConfig(
        vocab_size=49152, hidden_size=576, intermediate_size=1536, num_hidden_layers=layers, **heads
    )
    feeds = {"input_ids": torch.tensor([[7]]), "position_ids": torch.tensor([[past]])}
    for layer in range(layers):
        feeds |= {f"past.{layer}.{kind}": torch.rand(1, 3, past, 64) for kind in ("key", "value")}
    return exported(Step(config), feeds, path, dynamo=False)


def bert(path: Path) -> Written:
    """BERT-base on 32 full sentences of 128 tokens, which need no mask."""
    from transformers import BertConfig, BertModel

    class Bert(BertModel):
        def forward(self, ids):  # BertModel's own makes a mask in a CUDA graph, which slows attention down
            states = self.encoder(self.embeddings(input_ids=ids))[0]
            return states, self.pooler(states)

    torch.manual_seed(0)
    return exported(Bert(BertConfig()), {"input_ids": torch.randint(30000, (32, 128))}, path, dynamo=True)


class Outputs(nn.Module):
    """Calls a model of transformers with named inputs, and gives some of its outputs."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: list[str], **options: Any) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs, self.options = model, inputs, outputs, options

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        found = self.model(**dict(zip(self.inputs, inputs, strict=True)), **self.options)
        return tuple(found[name] for name in self.outputs)


def dinov2(path: Path) -> Written:
    from transformers import AutoModel

    feeds = {"pixel_values": torch.rand(1, 3, 224, 224)}
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    return exported(Outputs(model, [*feeds], ["last_hidden_state"]), feeds, path, dynamo=False)


def t5(path: Path) -> Written:
    from transformers import AutoModelForSeq2SeqLM

    feeds = {"input_ids": torch.arange(32)[None], "decoder_input_ids": torch.arange(8)[None]}
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small", attn_implementation="eager")
    return exported(Outputs(model, [*feeds], ["logits"], use_cache=False), feeds, path, dynamo=True)


def whisper(path: Path) -> Written:
    from transformers import WhisperModel

    feeds = {"input_features": torch.rand(1, 80, 3000)}
    model = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return exported(Outputs(model, [*feeds], ["last_hidden_state"]), feeds, path, dynamo=True)


def detr(path: Path) -> Written:
    from transformers import DetrForObjectDetection

    feeds = {"pixel_values": torch.rand(1, 3, 480, 640)}
    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return exported(Outputs(model, [*feeds], ["logits", "pred_boxes"]), feeds, path, dynamo=False)


def resnet18(path: Path) -> Written:
    if not path.exists():
        onnx.save(runpy.run_path(str(DATA_ROOT / "examples/resnet18.py"))["resnet18"](), path)
    return Written(path)


def minilm_4bit(path: Path) -> Written:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if not path.exists():
        floats = hub.download(hub.MINILM, "onnx/model.onnx")
        quantiser = MatMulNBitsQuantizer(str(floats), block_size=32, is_symmetric=True)
        quantiser.process()
        quantiser.model.save_model_to_file(str(path))
    return Written(path, "sequence_length=128")


def in_int8(floats: Path, path: Path, pixels: Any, form: str = "QDQ") -> Path:
    """As onnxruntime's guide says: with batch normalisation folded first, and a scale for each channel."""
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        batches = iter([{"pixels": pixels}])

        def get_next(self):
            return next(self.batches, None)

    if not path.exists():
        folded = path.with_suffix(".folded.onnx")
        quantization.quant_pre_process(floats, folded, skip_symbolic_shape=True)
        types = quantization.QuantType
        options = {"quant_format": quantization.QuantFormat[form], "activation_type": types.QUInt8}
        quantization.quantize_static(folded, path, Images(), per_channel=True, **options)
    return path


def resnet50_int8(path: Path) -> Written:
    """It has no peer, and is set against our own float16."""
    floats = written("resnet50", path.parent)
    return Written(in_int8(floats.path, path, floats.example[0].numpy()))


GPU_MODELS = {
    "mobilenet-large": partial(from_torchvision, architecture="mobilenet_v3_large", batch=1),
    "efficientnet": partial(from_torchvision, architecture="efficientnet_b0", batch=32),
    "convnext": partial(from_torchvision, architecture="convnext_tiny", batch=32),
    "vit": partial(from_torchvision, architecture="vit_b_16", batch=32),
    "swin": partial(from_torchvision, architecture="swin_t", batch=8),
    "diffusion": diffusion,
    "llama-step": llama_step,
    "resnet50": partial(from_torchvision, architecture="resnet50", batch=32),
    "googlenet": partial(
        from_torchvision,
        architecture="googlenet",
        batch=32,
        dynamo=True,
        aux_logits=False,
        init_weights=False,
    ),
    "bert": bert,
    "resnet50-int8": resnet50_int8,
}
CPU_MODELS = {
    "resnet18": resnet18,
    "dinov2": dinov2,
    "mobilenet-small": partial(from_torchvision, architecture="mobilenet_v3_small", batch=1),
    "t5": t5,
    "minilm-4bit": minilm_4bit,
    "whisper": whisper,
    "detr": detr,
}


def written(name: str, folder: Path) -> Written:
    """Writes one of the models above. Any other is torchvision's, named as in `regnet_y_800mf:32`."""
    architecture, _, batch = name.partition(":")
    other = partial(from_torchvision, architecture=architecture, batch=int(batch or 1), dynamo=True)
    folder.mkdir(parents=True, exist_ok=True)
    return (GPU_MODELS | CPU_MODELS).get(name, other)(folder / f"{name.replace(':', '-')}.onnx")
