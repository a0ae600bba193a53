"""Forward convolution (cross-correlation, as in every framework) of NCHW tensors."""

import numpy as np

from cksweep.api import (
    Array,
    Arrays,
    BadInput,
    Config,
    Device,
    Inputs,
    Schedule,
    Tensor,
    ceil_div,
    round_up,
    with_axes,
)

from ..common import matrix_cpu, matrix_gpu, matrix_image
from ..common.geometry import cpu_vector_width, flat, group_limit
from ..common.matrix import Core, Product

MOST_UNROLLED_TAPS = 128
CORES: dict[str, Core] = {
    "pointwise": matrix_gpu.PLAIN,
    "implicit": matrix_gpu.PLAIN,
    "tf32_bf16": matrix_gpu.TF32_BF16,
    "tf32x3": matrix_gpu.TF32X3,
    "image": matrix_image.FLOAT,
    "image_half": matrix_image.HALF,
    "pointwise_cpu": matrix_cpu,
    "implicit_cpu": matrix_cpu,
}


def _output_size(axis: str, size: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
    extent = (kernel - 1) * dilation + 1
    if extent > size + 2 * pad:
        raise BadInput(
            f"the filter is larger than the padded input: its {axis} is {extent} (kernel {kernel}, dilation "
            f"{dilation}), and the input's is {size + 2 * pad} ({size} with pad {pad} on each side)"
        )
    return (size + 2 * pad - extent) // stride + 1


def _output(p: Inputs) -> tuple[int, int]:
    return (
        _output_size("height", p.height, p.kernel_h, p.stride_h, p.pad_h, p.dilation_h),
        _output_size("width", p.width, p.kernel_w, p.stride_w, p.pad_w, p.dilation_w),
    )


def tensors(p: Inputs) -> dict[str, Tensor]:
    if p.channels % p.groups or p.out_channels % p.groups:
        raise BadInput(
            f"groups ({p.groups}) must divide channels ({p.channels}) and out_channels ({p.out_channels})"
        )
    return {
        "x": Tensor((p.batch, p.channels, p.height, p.width)),
        "w": Tensor((p.out_channels, p.channels // p.groups, p.kernel_h, p.kernel_w)),
        **({"bias": Tensor((p.out_channels,))} if p.bias else {}),
        "y": Tensor((p.batch, p.out_channels, *_output(p)), "out"),
    }


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    x = dict(zip(("batch", "channels", "height", "width"), with_axes(shapes, "x", 4), strict=True))
    filters, depth, kernel_h, kernel_w = with_axes(shapes, "w", 4)
    if not depth or x["channels"] % depth:
        raise BadInput(f"the {depth} channels of w do not divide the {x['channels']} of x")
    w = {"out_channels": filters, "kernel_h": kernel_h, "kernel_w": kernel_w}
    return x | w | {"groups": x["channels"] // depth, "bias": "bias" in shapes}


def _reached(outputs: range, size: int, stride: int, offset: int) -> tuple[slice, slice]:
    """The outputs whose input `output * stride + offset` is not padding, and those inputs."""
    first = max(outputs.start, ceil_div(-offset, stride))
    count = max(0, min(outputs.stop, ceil_div(size - offset, stride)) - first)
    at, start = first - outputs.start, first * stride + offset
    return slice(at, at + count), slice(start, start + count * stride, stride)


def _correlate(p: Inputs, x: Array, w: Array, bias: Array | None) -> Array:
    """A matrix product with the windows of x, a few rows of y at a time to bound the memory."""
    height, width = _output(p)
    w = w.reshape(p.groups, -1, terms(p))
    y = np.empty((p.batch, *w.shape[:2], height * width))
    step = max(1, (1 << 22) // (p.groups * terms(p) * width))
    for top in range(0, height, step):
        rows = range(top, min(top + step, height))
        windows = np.zeros((p.channels, p.kernel_h, p.kernel_w, len(rows), width))
        down = [_reached(rows, p.height, p.stride_h, i * p.dilation_h - p.pad_h) for i in range(p.kernel_h)]
        across = [
            _reached(range(width), p.width, p.stride_w, j * p.dilation_w - p.pad_w) for j in range(p.kernel_w)
        ]
        for image in range(p.batch):
            for i, j in np.ndindex(p.kernel_h, p.kernel_w):
                windows[:, i, j, down[i][0], across[j][0]] = x[image, :, down[i][1], across[j][1]]
            y[image, ..., top * width : rows.stop * width] = w @ windows.reshape(p.groups, terms(p), -1)
    shaped = y.reshape(p.batch, p.out_channels, height, width)
    return shaped if bias is None else shaped + bias[:, None, None]


def reference(p: Inputs, data: Arrays) -> Arrays:
    y = _correlate(p, data["x"], data["w"], data.get("bias"))
    return {"y": np.maximum(y, 0) if p.relu else y}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    return {
        "y": _correlate(p, np.abs(data["x"]), np.abs(data["w"]), np.abs(data["bias"]) if p.bias else None)
    }


def terms(p: Inputs) -> int:
    return int(p.channels // p.groups * p.kernel_h * p.kernel_w)


def flops(p: Inputs) -> int:
    return 2 * tensors(p)["y"].size * terms(p)


def _is_pointwise(p: Inputs) -> bool:
    return (p.kernel_h, p.kernel_w, p.stride_h, p.stride_w, p.pad_h, p.pad_w) == (1, 1, 1, 1, 0, 0)


def _is_depthwise(p: Inputs) -> bool:
    return bool(p.channels == p.groups and p.kernel_h * p.kernel_w <= MOST_UNROLLED_TAPS)


def _as_product(p: Inputs, variant: str) -> Product:
    height, width = _output(p)
    layout = {
        "IMAGES": p.batch,
        "CG": p.channels // p.groups,
        "POINTWISE": _is_pointwise(p) and not variant.startswith("implicit"),
    }
    layout |= {
        "H": p.height,
        "OH": height,
        "KH": p.kernel_h,
        "SH": p.stride_h,
        "PH": p.pad_h,
        "DH": p.dilation_h,
    }
    layout |= {
        "W": p.width,
        "OW": width,
        "KW": p.kernel_w,
        "SW": p.stride_w,
        "PW": p.pad_w,
        "DW": p.dilation_w,
    }
    return Product(
        *(p.groups, p.out_channels // p.groups, p.batch * height * width, terms(p), "w", "x", "y", layout),
        element_bytes=np.dtype(p.dtype).itemsize,
        k_run=layout["CG"],
        b_image=(ceil_div(layout["CG"], 4) * p.width, p.batch * p.groups * p.height),
        bias="bias" if p.bias else None,
        relu=p.relu,
        constant_a=True,
    )


def _span(outputs: int, stride: int, kernel: int, dilation: int) -> int:
    """The inputs along one axis that these outputs need."""
    return (outputs - 1) * stride + (kernel - 1) * dilation + 1


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    height, width = _output(p)
    if variant == "baseline":
        return config["WG"] <= group_limit(device)
    if variant == "depthwise":
        window = _span(config["TH"], p.stride_h, p.kernel_h, p.dilation_h) * (
            _span(config["TW"], p.stride_w, p.kernel_w, p.dilation_w) + p.pad_w + p.stride_w
        )
        fits = config["TH"] <= height and config["TW"] <= width and config["WG"] <= group_limit(device)
        return bool(_is_depthwise(p) and fits and window <= 1024)  # the window is unrolled
    if variant == "depthwise_cpu":
        line = p.stride_w * (round_up(width, config["VW"]) + (p.kernel_w - 1) * p.dilation_w // p.stride_w)
        band = 4 * line * _span(min(config["ROWS"], height), p.stride_h, p.kernel_h, p.dilation_h)
        return bool(
            _is_depthwise(p)
            and p.stride_w <= 8
            and band <= device.local_bytes
            and config["ROWS"] < 2 * height
        )
    if variant.startswith("pointwise") and not _is_pointwise(p):
        return False
    return CORES[variant].valid(_as_product(p, variant), config, device)


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    height, width = _output(p)
    if variant == "baseline":
        return [{"WG": min(64, group_limit(device))}]
    if variant == "depthwise":
        blocks = [(4, 4), (7, 1), (2, 4), (4, 2), (1, 1)]
        return [
            {"TH": th, "TW": tw, "WG": min(128, group_limit(device))} for th, tw in blocks if width % tw == 0
        ]
    if variant == "depthwise_cpu":
        vw = min(cpu_vector_width(device), 16 if width >= 16 else 8 if width >= 8 else 4)
        return [{"VW": vw, "ROWS": rows} for rows in (min(height, 64), min(height, 16), 1)]
    if variant.startswith("implicit") and _is_pointwise(p):
        return []  # the pointwise variant is the same with less indexing
    starts = CORES[variant].defaults(_as_product(p, variant), device)
    if _is_depthwise(p) and p.groups > 1:  # a matrix product is only the fallback there
        return starts[: variant.startswith("implicit")]
    return starts


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    product, (height, width) = _as_product(p, variant), _output(p)
    planes = p.batch * p.out_channels
    if variant == "baseline":
        items, group = planes * height * width, config["WG"]
    elif variant == "depthwise":
        items, group = planes * ceil_div(height, config["TH"]) * ceil_div(width, config["TW"]), config["WG"]
    elif variant == "depthwise_cpu":
        items, group = planes * ceil_div(height, config["ROWS"]), 1
    else:
        return CORES[variant].schedule(product, config, device)
    return Schedule([flat(variant, ["w", *product.operands], items, group)], product.all_defines)
