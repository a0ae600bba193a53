"""The other libraries, each in its fastest fair form: warm, and with its outputs made ahead."""

import ctypes
import os
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from cksweep.api import Array, Arrays, Device, Inputs
from cksweep.problems.problem import Problem

HOLD = "__kernel void hold(__global uint *p, uint n) { uint x = n; while (n--) x = x * x + n; *p = x; }"


class Absent(Exception):
    """The peer is not installed, or cannot use this device."""


class Rival(NamedTuple):
    seconds: Callable[[], float]  # takes one sample
    output: Callable[[], Array | None]


def wall_time(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def numpy_rival(problem: Problem, data: Arrays, device: Device) -> Rival:
    p = problem.p
    if problem.program == "scal":
        x = data["x"].copy()

        def seconds() -> float:
            np.copyto(x, data["x"])  # as ours is restored before each run
            return wall_time(lambda: np.multiply(x, p.alpha, out=x))

        return Rival(seconds, lambda: x)
    if problem.program == "sgemm":
        function, left, right = np.matmul, data["a"][0], data["b"][0]
    elif problem.program == "gemv":
        function, left, right = np.matmul, data["a"][0].T if p.trans else data["a"][0], data["x"][0]
    else:
        function, left, right = getattr(np, problem.program), data["x"].ravel(), data["y"].ravel()
    out = np.asarray(function(left, right))
    return Rival(lambda: wall_time(lambda: function(left, right, out=out)), lambda: out)


def calls_in_a_sample(seconds: float) -> int:
    """How many calls of this length a GPU gets back to back."""
    return min(20, max(1, int(2e-3 / seconds)))


def _torch_on(device: Device, tf32: bool) -> tuple[Any, str]:
    """PyTorch, set up for a fair comparison, and its name for the device."""
    try:
        import torch
    except ImportError:
        raise Absent("PyTorch is not installed") from None
    on_gpu = device.type == "gpu"
    if on_gpu and not (torch.cuda.is_available() and torch.cuda.get_device_name() == device.name):
        raise Absent(f"PyTorch does not run on {device.name}")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    return torch, "cuda" if on_gpu else "cpu"


def _fastest(rivals: list[Rival]) -> Rival:
    return min(rivals, key=lambda rival: min(rival.seconds() for _ in range(3)))


def _timed(torch: Any, call: Callable[[], Any], place: str, output: Array | None) -> Rival:
    timer = _graph_timer(torch, call) if place == "cuda" else lambda: wall_time(call)
    return Rival(timer, lambda: output)


def torch_rival(
    problem: Problem, data: Arrays, device: Device, tf32: bool = False, channels_last: bool = False
) -> Rival:
    """With `channels_last`, a convolution's tensors are moved to NHWC first, outside the time."""
    torch, place = _torch_on(device, tf32)
    p, tensors = problem.p, {name: torch.from_numpy(array).to(place) for name, array in data.items()}
    nhwc = problem.program == "conv" and p.layout == "nhwc"
    if nhwc:  # PyTorch's shapes are always NCHW, and its strides give the layout
        tensors["x"] = tensors["x"].permute(0, 3, 1, 2)
    if nhwc or channels_last:
        tensors = {name: t.contiguous(memory_format=torch.channels_last) for name, t in tensors.items()}
    call = _torch_call(torch, problem.program, p, tensors)
    output = call().cpu().numpy()
    return _timed(torch, call, place, np.moveaxis(output, 1, -1) if nhwc else output)


def either_layout_rival(problem: Problem, data: Arrays, device: Device, tf32: bool = False) -> Rival:
    return _fastest([torch_rival(problem, data, device, tf32, last) for last in (False, True)])


def copy_rival(problem: Problem, data: Arrays, device: Device) -> Rival:
    """Moves as many bytes as the problem must, so the ratio of times is that of bandwidths."""
    torch, place = _torch_on(device, tf32=False)
    source = torch.rand(problem.bytes_moved // 8, device=place)
    target = torch.empty_like(source)
    # At some sizes the driver's copy is far slower than a kernel that does the same.
    calls = [lambda: target.copy_(source), lambda: torch.neg(source, out=target)]
    return _fastest([_timed(torch, call, place, None) for call in calls])


def int_mm_rival(problem: Problem, data: Arrays, device: Device) -> Rival:
    """It takes only signed bytes, so it gets x - 128. That is made up for in its output, outside the time."""
    torch, place = _torch_on(device, tf32=False)
    x, w = (torch.from_numpy(array).to(place) for array in ((data["x"] ^ 128).view(np.int8), data["w"]))
    y = torch._int_mm(x, w.T)
    output = y.cpu().numpy() + 128 * data["w"].sum(axis=1)
    return _timed(torch, lambda: torch._int_mm(x, w.T, out=y), place, output)


def onnxruntime_rival(problem: Problem, data: Arrays, device: Device) -> Rival:
    """One int8 operator with constant weights, which it packs ahead. A convolution is in NHWC."""
    try:
        import onnx
        import onnxruntime
    except ImportError:
        raise Absent("onnx or onnxruntime is not installed") from None
    p, helper = problem.p, onnx.helper
    if problem.program == "ip":
        constants, y_type = {"w": data["w"].T}, onnx.TensorProto.INT32
        node = helper.make_node("MatMulInteger", ["x", "w"], ["y"])
    else:
        constants = {name: data[name] for name in ("w", "scales", "bias")}
        constants |= {"one": np.float32(1), "zero": np.uint8(0), "w_zero": np.zeros(p.out_channels, np.int8)}
        inputs, y_type = "x one zero w scales w_zero one zero bias".split(), onnx.TensorProto.UINT8
        geometry = {"strides": [p.stride_h, p.stride_w], "pads": [p.pad_h, p.pad_w] * 2, "group": p.groups}
        node = helper.make_node(
            "QLinearConv", inputs, ["y"], domain="com.microsoft", channels_last=1, **geometry
        )
    graph = helper.make_graph(
        [node],
        "layer",
        [helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, data["x"].shape)],
        [helper.make_tensor_value_info("y", y_type, None)],
        [onnx.numpy_helper.from_array(np.array(array), name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    (y,) = session.run(None, {"x": data["x"]})
    bound = session.io_binding()
    bound.bind_cpu_input("x", data["x"])
    bound.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return Rival(lambda: wall_time(lambda: session.run_with_iobinding(bound)), lambda: y)


def _torch_call(torch: Any, program: str, p: Inputs, t: dict[str, Any]) -> Callable[[], Any]:
    if program == "sgemm":
        a = t["a"][0].T if p.trans_a else t["a"][0]
        b = t["b"][0].T if p.trans_b else t["b"][0]
        c = a.new_empty(p.m, p.n)
        return lambda: torch.mm(a, b, out=c)
    if program == "conv":
        geometry = (p.stride_h, p.stride_w), (p.pad_h, p.pad_w), (p.dilation_h, p.dilation_w), p.groups
        if p.direction != "forward":
            return _conv_backward(torch, p, t, geometry)
        if t["x"].is_cuda:
            return lambda: torch.nn.functional.conv2d(t["x"], t["w"], None, *geometry)
        # oneDNN gets its weights reordered ahead, as ours are; x and y stay NCHW on both sides.
        stride, pad, dilation, groups = geometry
        w = torch.ops.aten.mkldnn_reorder_conv2d_weight(
            t["w"].to_mkldnn(), pad, stride, dilation, groups, t["x"].shape
        )
        calls = [
            lambda: torch.mkldnn_convolution(t["x"], w, None, pad, stride, dilation, groups),
            lambda: torch.nn.functional.conv2d(t["x"], t["w"], None, *geometry),
        ]
        return min(calls, key=lambda call: min(wall_time(call) for _ in range(10)))
    y = torch.empty_like(t["x"])
    return lambda: torch.softmax(t["x"], p.axis, out=y)


def _conv_backward(torch: Any, p: Inputs, t: dict[str, Any], geometry: tuple[Any, ...]) -> Callable[[], Any]:
    """Just the one gradient. The tensor that it does not depend on gives only its shape."""
    dy, weights = t["dy"], p.direction == "backward_weights"
    x = t["x"] if weights else dy.new_zeros(p.batch, p.channels, p.height, p.width)
    w = dy.new_zeros(p.out_channels, p.channels // p.groups, p.kernel_h, p.kernel_w) if weights else t["w"]
    arguments = (dy, x, w, None, *geometry[:3], False, (0, 0), p.groups, (not weights, weights, False))
    return lambda: torch.ops.aten.convolution_backward(*arguments)[weights]


def _graph_timer(torch: Any, call: Callable[[], Any]) -> Callable[[], float]:
    """Replays a CUDA graph of several calls between two device events, right after another replay."""
    for _ in range(3):
        call()
    torch.cuda.synchronize()
    calls = calls_in_a_sample(wall_time(lambda: (call(), torch.cuda.synchronize())))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def seconds(_call: Callable[[], Any] = call) -> float:  # the graph does not keep the call's tensors alive
        graph.replay()  # keeps the device busy while the timed replay is queued
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    return seconds


def open_queue(device: Device) -> tuple[Any, Any]:
    """Returns pyopencl, and a queue on the device in this process."""
    return _queue(device.library, device.library_platform, device.device_id)


@cache
def _queue(library: str, platform: int, index: int) -> tuple[Any, Any]:
    os.environ.pop("OCL_ICD_FILENAMES", None)
    os.environ["OCL_ICD_VENDORS"] = library  # one driver a process, so peers.py takes one device
    import pyopencl as cl

    context = cl.Context([cl.get_platforms()[platform].get_devices()[index]])
    return cl, cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def clblast_rival(problem: Problem, data: Arrays, device: Device) -> Rival:
    """CLBlast with its own default parameters, on the same driver, with its scratch buffer made ahead."""
    p = problem.p
    cl, queue = open_queue(device)
    try:
        library = ctypes.CDLL("libclblast.so.1")
    except OSError:
        raise Absent("libclblast.so.1 is not installed") from None
    context = queue.context
    size, pointer, result = ctypes.c_size_t, ctypes.c_void_p, np.zeros((p.m, p.n), np.float32)
    a, b, c = (
        cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for x in (data["a"], data["b"], result)
    )
    shape = [101, 111, 111, size(p.m), size(p.n), size(p.k)]  # row-major, no transposes
    on_queue, needed = ctypes.byref(pointer(queue.int_ptr)), size()
    layouts = [(size(0), size(pitch)) for pitch in (p.k, p.n, p.n)]
    library.CLBlastSGemmTempBufferSize(
        *shape, *layouts[0], *layouts[1], *layouts[2], on_queue, ctypes.byref(needed)
    )
    scratch, sink = (cl.Buffer(context, cl.mem_flags.READ_WRITE, n) for n in (needed.value + 4, 4))
    hold = cl.Program(context, HOLD).build().hold

    def call() -> Any:
        left, right, out = ([pointer(x.int_ptr), *at] for x, at in zip((a, b, c), layouts, strict=True))
        one, zero, event = ctypes.c_float(1), ctypes.c_float(0), pointer()
        status = library.CLBlastSgemmWithTempBuffer(
            *shape, one, *left, *right, zero, *out, on_queue, ctypes.byref(event), pointer(scratch.int_ptr)
        )
        if status:
            raise Absent(f"CLBlast failed with status {status}")
        return cl.Event.from_int_ptr(event.value, retain=False)

    def seconds() -> float:
        if device.type == "cpu":
            return wall_time(lambda: call().wait())
        # Its event covers only its last kernel, so the time runs from the end of the call before.
        hold(queue, (1,), (1,), sink, np.uint32(500_000))
        events = [call() for _ in range(3)]
        queue.finish()
        return float(events[-1].profile.end - events[0].profile.end) / 2e9

    def output() -> Array:
        cl.enqueue_copy(queue, result, c)
        return result

    call().wait()
    return Rival(seconds, output)


RIVALS: dict[str, Callable[[Problem, Arrays, Device], Rival]] = {
    **dict.fromkeys(("cuBLAS", "cuDNN", "oneDNN", "PyTorch"), torch_rival),
    "cuDNN, either layout": either_layout_rival,
    "cuDNN with TF32": partial(either_layout_rival, tf32=True),
    "torch._int_mm": int_mm_rival,
    "onnxruntime": onnxruntime_rival,
    "copy": copy_rival,
    "NumPy": numpy_rival,
    "CLBlast": clblast_rival,
}
