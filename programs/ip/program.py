"""An inner product (a fully connected layer): forward, and the gradients of its input and of its weights."""

from dataclasses import replace

import numpy as np

from cksweep.api import Arrays, Config, Device, Inputs, Schedule, Tensor, Variant, ceil_div, with_axes

from ..common import dense, post_operations
from ..common.bias_gradient import bias_gradient
from ..common.geometry import flat, group_limit, hardware, power_of_two
from ..common.hard_data import hard_rows
from ..common.matrix import Product, joined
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
    result = Tensor(y, "inout" if p.sum else "out")
    return post_operations.forward_tensors(p, Tensor(x), Tensor(w), result, p.channels)


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int | str]:
    axes = {"dy": ("batch", "out_channels"), "w": ("out_channels", "channels"), "x": ("batch", "channels")}
    found: dict[str, int | str] = {}
    for name in (name for name in axes if name in tensors(p)):
        found |= zip(axes[name], with_axes(shapes, name, 2), strict=True)
    if p.direction == "forward":
        found |= {"bias": "bias" in shapes} | ({"scale_mode": "per_oc"} if "scales" in shapes else {})
    return found


def reference(p: Inputs, data: Arrays) -> Arrays:
    return dict(getattr(definition, p.direction)(p, data))


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    if p.dtype == "int8":  # exact but for the last steps, which the reference rounds alike
        return {"y": np.zeros((p.batch, p.out_channels))}
    positive = Inputs(**vars(p) | {"scale": abs(p.scale), "sum": abs(p.sum)})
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


def _as_product(p: Inputs, variant: str = "") -> Product:
    forward, ahead = p.direction == "forward", variant == "packed"
    m, n, k, names = {
        "forward": (p.batch, p.out_channels, p.channels, ("x", "turned" if ahead else "w", "y")),
        "backward_data": (p.batch, p.channels, p.out_channels, ("dy", "w", "dx")),
        "backward_weights": (p.out_channels, p.channels, p.batch, ("dy", "x", "dw")),
    }[p.direction]
    product = dense.product((1, m, n, k), names, p.dtype, names[2] == "dw", forward and not ahead)
    per_channel, early = forward and p.scale_mode == "per_oc", forward and p.relu and p.relu_first
    defines = product.defines | {"PER_CHANNEL": per_channel, "RELU_FIRST": early}
    if p.dtype == "int8":
        defines |= post_operations.int8_defines(p) | {"A_IS_WEIGHTS": False}
    more = ("scales" if per_channel else product.b,)
    product = replace(product, defines=defines, more=more, constant_b=product.b == "w")
    if not forward:
        return product
    bias = "bias" if p.bias else None
    return replace(product, bias=bias, alpha=p.scale, beta=p.sum, relu=p.relu and not early)


def valid(p: Inputs, variant: Variant, config: Config, device: Device) -> bool:
    if p.dtype not in variant.traits.get("dtypes", ["float32", "float16"]):
        return False
    if variant.family:  # the others are int8 kernels of this program's own
        return dense.valid(_as_product(p, variant), variant, config, device)
    group = config.get("LANES", 1) * config.get("TEAMS", 1)
    return bool(
        config["TM"] < 2 * p.batch
        and group <= min(256, group_limit(device))
        and 4 * group * (config["TM"] * config["TN"] + 1) <= device.local_bytes
    )


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    rows = power_of_two(p.batch)
    if variant == "int8_cpu":
        return [{"TM": min(tm, rows), "TN": tn} for tm, tn in ((2, 4), (4, 4), (2, 2))]
    if variant != "int8_teams":
        return dense.defaults(_as_product(p, variant), variant, device)
    starts = []
    for tm, tn in ((8, 8), (8, 4), (4, 4)) if rows > 4 else ((rows, 4), (rows, 2)):
        blocks = ceil_div(p.batch, tm) * ceil_div(p.out_channels, tn)
        group = min(128, group_limit(device))
        lanes = max(8, power_of_two(512 * device.compute_units // blocks))  # enough to fill the device
        lanes = min(lanes, group, power_of_two(p.channels // 16))
        starts.append({"TM": tm, "TN": tn, "LANES": lanes, "TEAMS": group // lanes})
    return starts


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    product = _as_product(p, variant)
    if p.dtype == "int8" and variant not in dense.CORES:
        return _in_integers(p, product, variant, config, device)
    passes = dense.schedule(product, variant, config, device)
    if product.b == "turned":
        turn = flat("transpose", ["w", "turned"], ceil_div(p.out_channels, 16), 1)
        floats = ceil_div(product.n * product.k * product.element_bytes, 4)
        return joined(Schedule([], scratch={"turned": floats}, prepare=[turn]), passes)
    if p.direction == "backward_weights" and p.bias:
        return joined(passes, bias_gradient(p.batch, p.out_channels, 1, device))
    return passes


def _in_integers(p: Inputs, product: Product, variant: str, config: Config, device: Device) -> Schedule:
    if variant == "baseline":
        items, group = p.batch * p.out_channels, config["WG"]
    elif variant == "int8_cpu":
        items, group = ceil_div(p.out_channels, config["TN"]), 1
    else:
        group = config["LANES"] * config["TEAMS"]
        items = (
            group * ceil_div(p.batch, config["TM"]) * ceil_div(p.out_channels, config["TN"] * config["TEAMS"])
        )
    defines = hardware(device) | product.all_defines
    return Schedule([flat(variant, ["x", *product.operands], items, group)], defines)
