"""How other libraries convolve. PyTorch uses oneDNN on a CPU, and cuDNN on a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cksweep.api import BadInput, Inputs

from ..common.onnx_layer import one_operator
from .definition import axes

Calls = list[Callable[[], Any]]  # the fastest of them counts

# Either library may choose Winograd's algorithm or an FFT.
TOLERANCES = {"torch": 16, "torch_any_layout": 16, "torch_tf32": 4096}


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Calls:
    return _calls(p, t, torch, channels_last=p.layout == "nhwc")


def with_torch_any_layout(p: Inputs, t: dict[str, Any], torch: Any) -> Calls:
    """The tensors are moved to whichever layout is faster, outside the time."""
    return [*_calls(p, t, torch, channels_last=False), *_calls(p, t, torch, channels_last=True)]


def with_torch_tf32(p: Inputs, t: dict[str, Any], torch: Any) -> Calls:
    """That is PyTorch's default on a GPU."""
    torch.backends.cudnn.allow_tf32 = True
    return with_torch_any_layout(p, t, torch)


def with_onnxruntime(p: Inputs, t: dict[str, Any], onnxruntime: Any) -> Callable[[], Any]:
    """A uint8 result is never negative, so there is no ReLU to apply."""
    if (p.dtype, p.layout, p.out_type) != ("int8", "nhwc", "uint8"):
        raise BadInput("it is compared only in int8 and NHWC, with uint8 results")
    scales = t.get("scales", np.array(p.scale, np.float32))
    one, zero = np.array(1, np.float32), np.array(0, np.uint8)
    constants = {"x_scale": one, "x_zero": zero, "w": t["w"], "w_scale": scales}
    constants |= {"w_zero": np.zeros(scales.shape, np.int8), "y_scale": one, "y_zero": zero}
    if p.bias:
        constants["bias"] = t["bias"]
    trailing = [max(0, axis.span(axis.outputs) - axis.size - axis.pad) for axis in axes(p)]
    attributes = {"pads": [*(axis.pad for axis in axes(p)), *trailing], "group": p.groups, "channels_last": 1}
    attributes |= {"strides": [p.stride_h, p.stride_w], "dilations": [p.dilation_h, p.dilation_w]}
    return one_operator(
        onnxruntime, "QLinearConv", t["x"], constants, t["y"], domain="com.microsoft", **attributes
    )


def _calls(p: Inputs, given: dict[str, Any], torch: Any, *, channels_last: bool) -> Calls:
    if p.dtype == "int8" or p.layout not in ("nchw", "nhwc") or p.scale != 1 or p.scale_mode != "common":
        raise BadInput("PyTorch convolves only floats in NCHW or NHWC, without scales")
    if p.residual or p.activation != "none":
        raise BadInput("it has no single call for a layer with a residual or an activation")
    for axis in axes(p):
        if (axis.size + 2 * axis.pad - axis.span(1)) // axis.stride + 1 != axis.outputs:
            raise BadInput("PyTorch pads both sides alike")
    # PyTorch's shapes are always NCHW, and its strides give the layout.
    is_nhwc = p.layout == "nhwc"
    t = {
        name: each.permute(0, 3, 1, 2) if is_nhwc and name in ("x", "y") else each
        for name, each in given.items()
    }
    form = torch.channels_last if channels_last else torch.contiguous_format
    t = {name: each.contiguous(memory_format=form) if each.dim() == 4 else each for name, each in t.items()}
    stride, pad, dilation = (
        [getattr(axis, key) for axis in axes(p)] for key in ("stride", "pad", "dilation")
    )
    if p.direction != "forward":
        return [_gradient(p, t, torch, (stride, pad, dilation))]

    def finished(y: Any) -> Any:
        y = y.relu_() if p.relu else y
        return y.permute(0, 2, 3, 1) if is_nhwc else y

    x, bias = t["x"], t.get("bias")
    calls: Calls = [
        lambda: finished(torch.nn.functional.conv2d(x, t["w"], bias, stride, pad, dilation, p.groups))
    ]
    if not x.is_cuda and p.dtype == "float32":  # oneDNN gets its weights reordered ahead, as ours are
        geometry = pad, stride, dilation, p.groups
        w = torch.ops.aten.mkldnn_reorder_conv2d_weight(given["w"].to_mkldnn(), *geometry, x.shape)
        calls.append(lambda: finished(torch.mkldnn_convolution(x, w, bias, *geometry)))
    return calls


def _gradient(p: Inputs, t: dict[str, Any], torch: Any, geometry: tuple[Any, ...]) -> Callable[[], Any]:
    """Just the gradients that are asked for. The tensor that they do not depend on gives only its shape."""
    names = ("dx", "dw", "dbias")
    x, w = t.get("x", t.get("dx")), t.get("w", t.get("dw"))
    arguments = (
        t["dy"],
        x,
        w,
        [p.out_channels],
        *geometry,
        False,
        (0, 0),
        p.groups,
        [name in t for name in names],
    )
    return lambda: dict(zip(names, torch.ops.aten.convolution_backward(*arguments), strict=True))
