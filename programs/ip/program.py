"""An inner product (a fully connected layer): forward, and the gradients of its input and of its weights."""

from dataclasses import replace

import numpy as np

from cksweep.api import Arrays, Config, Device, Inputs, Schedule, Tensor, Variant, with_axes

from ..common.hard_data import hard_rows
from ..common.layers import post_operations
from ..common.layers.bias_gradient import bias_gradient
from ..common.products import dense
from ..common.products.matrix import Product, joined
from . import definition


def unsupported(p: Inputs) -> str | None:
    return post_operations.unsupported("ip", p)


def tensors(p: Inputs) -> dict[str, Tensor]:
    x, w, y = (p.batch, p.channels), (p.out_channels, p.channels), (p.batch, p.out_channels)
    each = (p.out_channels,)
    if p.direction == "backward_data":
        return {"dy": Tensor(y), "w": Tensor(w), "dx": Tensor(x, "out")}
    if p.direction == "backward_weights":
        dbias = {"dbias": Tensor(each, "out")} if p.bias else {}
        return {"x": Tensor(x), "dy": Tensor(y), "dw": Tensor(w, "out"), **dbias}
    result = Tensor(y, "inout" if p.sum else "out", row=p.out_channels)
    return post_operations.forward_tensors(p, Tensor(x), Tensor(w), result, p.channels)


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int | str]:
    axes = {"dy": ("batch", "out_channels"), "w": ("out_channels", "channels"), "x": ("batch", "channels")}
    found: dict[str, int | str] = {}
    for name in (name for name in axes if name in tensors(p)):
        found |= zip(axes[name], with_axes(shapes, name, 2), strict=True)
    if p.direction == "forward":
        found |= {"bias": "bias" in shapes} | ({"scale_mode": "per_oc"} if "scales" in shapes else {})
    return found


def item_axes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    return {"x": 1, "y": 1, "dx": 1, "dy": 1}


def reference(p: Inputs, data: Arrays) -> Arrays:
    return dict(getattr(definition, p.direction)(p, data))


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    if p.dtype == "int8":  # exact but for the last steps, which the reference rounds alike
        return {"y": np.zeros((p.batch, p.out_channels))}
    positive = Inputs(**vars(p) | {"scale": abs(p.scale), "sum": abs(p.sum), "activation": "none"})
    return reference(positive, {name: np.abs(array) for name, array in data.items()})


def hard_inputs(p: Inputs, variant: str, data: Arrays) -> Arrays:
    summed = {
        "forward": {"x": 1, "w": 1},
        "backward_data": {"dy": 1, "w": 0},
        "backward_weights": {"dy": 0, "x": 0},
    }[p.direction]
    return {name: hard_rows(data[name], (axis,)) for name, axis in summed.items()}


def terms(p: Inputs) -> int:
    return 1 if p.dtype == "int8" else _as_product(p).k


def flops(p: Inputs) -> int:
    return int(2 * p.batch * p.channels * p.out_channels)


def _as_product(p: Inputs) -> Product:
    forward = p.direction == "forward"
    m, n, k, names = {
        "forward": (p.batch, p.out_channels, p.channels, ("x", "w", "y")),
        "backward_data": (p.batch, p.channels, p.out_channels, ("dy", "w", "dx")),
        "backward_weights": (p.out_channels, p.channels, p.batch, ("dy", "x", "dw")),
    }[p.direction]
    product = dense.product((1, m, n, k), names, p.dtype, names[2] == "dw", forward)
    per_channel, early = forward and p.scale_mode == "per_oc", forward and p.relu and p.relu_first
    defines = product.defines | {"PER_CHANNEL": per_channel, "RELU_FIRST": early}
    defines |= post_operations.activation_defines(p)
    if p.dtype == "int8":
        defines |= post_operations.int8_defines(p) | {"A_IS_WEIGHTS": False}
    product = replace(product, defines=defines, constant_b=product.b == "w")
    product = replace(product, more=("scales" if per_channel else product.stand_in,))
    if not forward:
        return product
    bias = "bias" if p.bias else None
    return replace(product, bias=bias, alpha=p.scale, beta=p.sum, relu=p.relu and not early)


def _serves(p: Inputs, variant: Variant) -> bool:
    return p.dtype in variant.traits.get("dtypes", ["float32", "float16"])


def valid(p: Inputs, variant: Variant, config: Config, device: Device) -> bool:
    return _serves(p, variant) and dense.CORES[variant.family].valid(_as_product(p), config, device)


def defaults(p: Inputs, variant: Variant, device: Device) -> list[Config]:
    return dense.CORES[variant.family].defaults(_as_product(p), device) if _serves(p, variant) else []


def launches(p: Inputs, variant: Variant, config: Config, device: Device) -> Schedule:
    product = _as_product(p)
    passes = dense.CORES[variant.family].schedule(product, config, device)
    if p.direction == "backward_weights" and p.bias:
        return joined(passes, bias_gradient(p.batch, p.out_channels, 1, device))
    return passes
