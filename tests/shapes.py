"""The problems that every variant is run on: awkward ones, and seeded random ones."""

import random

HALF, INT8 = {"dtype": "float16"}, {"dtype": "int8"}
NHWC = {"layout": "nhwc"}
QUADS = {"layout": "nc4hw4"}
TEXELS = QUADS | {"storage": "image"}
DATA, WEIGHTS = {"direction": "backward_data"}, {"direction": "backward_weights"}


def gemm(m, n, k, **more):
    return "sgemm", {"m": m, "n": n, "k": k, **more}


def conv(batch, channels, height, width, out_channels, **more):
    shape = {"batch": batch, "channels": channels, "height": height, "width": width}
    return "conv", {**shape, "out_channels": out_channels, **more}


def ip(batch, channels, out_channels, **more):
    return "ip", {"batch": batch, "channels": channels, "out_channels": out_channels, **more}


def qgemm(m, n, k, blocks, **more):
    return "qgemm", {"m": m, "n": n, "k": k, "format": blocks, **more}


def attention(heads, queries, keys, head_size, **more):
    return "attention", {"heads": heads, "queries": queries, "keys": keys, "head_size": head_size, **more}


def flat(name, height, width, **more):
    return name, {"height": height, "width": width, **more}


WEIGHTS_IN_256 = [{"blocks": name} for name in ("q4_k", "q5_k", "q6_k")]
WEIGHTS_IN_32 = [
    *({"blocks": name} for name in ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "nbits")),
    {"blocks": "nbits", "block": 16, "bits": 8, "zero_points": True},
]
# Too slow to simulate; they reach the variants for matrix units with several tiles and steps.
GPU_SHAPES = [
    gemm(136, 72, 200, **HALF),
    gemm(72, 129, 104, trans_a=True, trans_b=True, batch=2, beta=1.0, **HALF),
    gemm(257, 131, 263, batch=2),
    gemm(260, 132, 516, trans_a=True, trans_b=True),
    conv(3, 48, 13, 15, 70, pad=1, relu=True),
    flat("softmax", 150, 50257),
    flat("softmax", 20, 50257, log=True),
    conv(3, 64, 14, 13, 96, pad=1, stride=2, **DATA),
    conv(5, 64, 14, 14, 72, pad=1, **WEIGHTS),
    conv(32, 40, 28, 28, 72, kernel=1, **WEIGHTS),
    ip(72, 200, 136, scale_mode="per_oc", sum=0.5, relu=True, **HALF),
    ip(70, 1040, 130, out_type="int8", scale=0.01, **INT8),
    flat("dot", 1001, 1003, **HALF),
    flat("gemv", 2100, 1032, trans=True, **HALF),
    gemm(72, 136, 104, trans_a=True, batch=2, beta=1.0, **HALF),
    gemm(71, 129, 203, **HALF),
    gemm(24, 264, 4104, trans_b=True, **HALF),
    # More tiles than compute units, so that each persistent group takes several.
    gemm(3000, 2760, 200, trans_b=True, **HALF),
    gemm(2050, 1500, 130, alpha=0.5, beta=-1.0),
    gemm(100, 300, 4100, trans_b=True),
    ip(2100, 400, 2312, relu=True, sum=0.5, **INT8),
    ip(72, 200, 136, scale_mode="per_oc", relu=True),
    ip(33, 1001, 77, out_type="float32", **INT8),
    conv(9, 64, 57, 55, 136, pad=1, relu=True, **NHWC),
    conv(9, 64, 57, 55, 136, pad=1, relu=True, **NHWC, **HALF),
    conv(3, 48, 13, 15, 72, pad=1, groups=2, stride_h=2, **NHWC, **HALF),
    conv(3, 72, 9, 11, 50, kernel=1, **NHWC, **HALF),
    conv(3, 44, 13, 15, 70, pad=1, relu=True, **HALF),
    conv(3, 40, 14, 14, 70, kernel=1, **HALF),
    conv(3, 64, 13, 15, 136, kernel=1, residual=True, relu=True, **NHWC, **HALF),
    conv(3, 48, 13, 15, 72, pad=1, residual=True, activation="silu", **NHWC),
    ip(200, 136, 264, activation="gelu_tanh", **HALF),
    ip(2100, 200, 2312, sum=0.5, activation="gelu", **HALF),
    conv(1, 200, 16, 16, 136, kernel=1, **HALF),
    conv(3, 20, 9, 9, 24, kernel=1, stride=2, **HALF),
    conv(2, 3, 33, 31, 40, kernel=7, stride=2, pad=3, **HALF),
    conv(2, 6, 17, 19, 48, groups=2, dilation=2, padding="same", **NHWC, **INT8),
    conv(3, 48, 13, 15, 80, pad=1, scale_mode="per_oc", out_type="uint8", scale=0.1, **NHWC, **INT8),
    conv(3, 40, 13, 15, 70, pad=1, relu=True, out_type="int8", scale=0.05, **INT8),
    gemm(2100, 2060, 2050, trans_a=True),  # large enough to start with both operands split beforehand
    flat("softmax", 200, 50257, beta=4.0, **HALF),  # with beta 1, every result would be subnormal
    flat("softmax", 700, 30522, beta=4.0, **HALF),  # rows enough for the groups to prefetch
    flat("softmax", 9, 32000, log=True, beta=-2.0, **HALF),
    conv(2, 70, 29, 27, 74, pad=1, relu=True, **TEXELS, **HALF),
    conv(2, 130, 15, 13, 70, kernel=1, **TEXELS, **HALF),
    conv(2, 70, 29, 27, 70, groups=70, pad=1, stride=2, **TEXELS, **HALF),
    qgemm(136, 264, 512, "q4_k", **HALF),
    qgemm(130, 259, 544, "q4_0"),
    qgemm(1, 4100, 4096, "q6_k", **HALF),
    qgemm(600, 4001, 192, "q4_0", **HALF),  # more tiles than compute units, and an odd number of steps
    *(qgemm(1, 71, 1280, **weights, **dtype) for weights in WEIGHTS_IN_256 for dtype in ({}, HALF)),
    *(qgemm(1, 71, 1312, **weights, **dtype) for weights in WEIGHTS_IN_32 for dtype in ({}, HALF)),
    *(qgemm(37, 203, 768, **weights, **HALF) for weights in WEIGHTS_IN_256 + WEIGHTS_IN_32),
    qgemm(1, 40, 1024, "nbits", block=128, **HALF),
    qgemm(70, 130, 1024, "nbits", block=128, zero_points=True, **HALF),
    qgemm(37, 203, 264, "f16", **HALF),
    attention(6, 197, 197, 64, batch=2, **HALF),
    attention(8, 300, 333, 128, kv_heads=2, causal=True),
    attention(8, 1, 4099, 128, kv_heads=2, cache=True, **HALF),
    attention(20, 900, 900, 128, kv_heads=5, causal=True, batch=2, **HALF),
    attention(12, 128, 136, 64, mask=True, batch=30, layout="bshd", **HALF),
    attention(6, 77, 333, 80, kv_heads=2, causal=True, mask=True, cache=True, layout="bshd", **HALF),
    attention(3, 300, 129, 32, causal=True, scale=-0.2, **HALF),
    attention(2, 70, 200, 192, **HALF),
    attention(6, 197, 197, 64, mask=True, batch=2, layout="bshd"),
    attention(3, 130, 70, 80, kv_heads=1, causal=True, cache=True),
    attention(6, 2, 2500, 96, kv_heads=2, causal=True, mask=True, batch=2, layout="bshd"),
    flat("norm", 300, 4096, kind="rms", **HALF),
    flat("norm", 301, 768),
    flat("norm", 7, 50257),
]
SHAPES = [
    gemm(1, 1, 1),
    gemm(4, 5, 4),
    gemm(31, 33, 17, batch=2, alpha=-0.5, beta=2.0),
    *(gemm(3, 7, 5, trans_a=a, trans_b=b) for a in (False, True) for b in (False, True)),
    gemm(8, 68, 140, beta=1.0),
    gemm(36, 20, 132, trans_a=True, trans_b=True, batch=2),
    gemm(2, 19, 272, trans_b=True),
    gemm(5, 36, 44, beta=0.5, **HALF),
    conv(1, 1, 1, 1, 1, kernel=1),
    conv(1, 3, 7, 9, 5, kernel_h=2, kernel_w=3, stride=2, pad=1),
    conv(2, 6, 9, 11, 10, groups=2, dilation_h=2, pad_h=3, stride_w=3, relu=True),
    conv(2, 16, 5, 7, 9, pad=1, bias=False),
    conv(3, 10, 3, 4, 14, kernel=1, groups=2, relu=True),
    conv(2, 5, 7, 8, 5, groups=5, pad=1),
    conv(1, 3, 11, 37, 6, groups=3, stride=2, pad=2, dilation_w=2, relu=True),
    conv(2, 4, 4, 20, 4, groups=4, kernel=1, **HALF),
    flat("softmax", 1, 1),
    flat("softmax", 7, 13, batch=3, beta=-2.5),
    flat("softmax", 5, 256, beta=0.0),
    flat("softmax", 3, 1000, beta=20.0),
    flat("softmax", 2, 4099),
    flat("softmax", 3, 136, **HALF),
    conv(1, 16, 5, 6, 16, stride=2, pad=1, **DATA),
    conv(2, 5, 4, 6, 3, kernel=1, stride=2, **DATA),
    conv(3, 16, 4, 6, 5, kernel=1, **WEIGHTS),
    conv(2, 3, 9, 8, 6, groups=3, padding="same", kernel=2, stride_h=2, **WEIGHTS, **HALF),
    flat("softmax", 13, 20, batch=2, axis=1),
    flat("softmax", 2, 700, log=True),
    ip(3, 40, 20, scale_mode="per_oc", scale=2.25, sum=0.5, relu=True),
    ip(5, 80, 7, out_type="uint8", scale_mode="per_oc", sum=0.5, **INT8),
    flat("scal", 3, 1501, **HALF),
    flat("add", 3, 1501),
    flat("dot", 3, 1501),
    flat("gemv", 75, 36, trans=True, batch=2, beta=2.0),
    flat("gemv", 7, 264, **HALF),
    flat("absdiff", 3, 1501),
    flat("absdiff", 3, 1501, b_type="int16"),
    ("roofline", {"width": 1, "steps": 0}),
    ("roofline", {"width": 1008, "steps": 37}),
    conv(2, 8, 6, 5, 6, groups=2, pad=1, stride_w=2, relu=True, **NHWC),
    conv(2, 12, 3, 5, 7, kernel=1, **NHWC, **HALF),
    conv(2, 8, 6, 9, 8, groups=8, pad=1, stride_h=2, dilation_w=2, relu=True, **NHWC),
    conv(1, 3, 5, 7, 6, groups=3, pad=1, stride=2, **NHWC, **HALF),
    conv(2, 6, 5, 4, 4, groups=2, pad=1, scale_mode="per_oc", out_type="int8", scale=0.5, **INT8),
    conv(1, 5, 4, 6, 3, stride=2, relu=True, **NHWC, **INT8),
    flat("softmax", 5, 1031, **HALF),
    flat("softmax", 6, 197, log=True),
    conv(1, 16, 9, 7, 16, pad=1, relu=True),
    conv(2, 32, 4, 19, 8, groups=2, pad_h=1, pad_right=1, bias=False, **HALF),
    conv(1, 16, 6, 7, 16, **NHWC),
    conv(1, 3, 6, 17, 35, kernel=5, pad=2, scale_mode="per_oc", out_type="uint8", scale=0.1, **NHWC, **INT8),
    conv(1, 16, 3, 5, 18, pad=1, out_type="int8", relu=True, **INT8),
    ip(7, 67, 49, out_type="int8", scale=0.3, sum=-0.75, relu=True, relu_first=True, **INT8),
    ip(3, 32, 33, scale_mode="per_oc", scale=1e5, **INT8),
    conv(2, 3, 9, 8, 6, stride=2, pad=1, dilation_w=2, relu=True, **TEXELS, **HALF),
    conv(2, 22, 3, 5, 13, kernel=1, **TEXELS, **HALF),
    conv(1, 16, 4, 3, 24, kernel=1, groups=2, bias=False, **QUADS),
    conv(2, 6, 7, 9, 6, groups=6, pad=1, relu=True, **TEXELS, **HALF),
    conv(1, 8, 9, 8, 8, groups=8, kernel_w=2, stride_h=2, dilation=2, pad=2, **QUADS, **HALF),
    conv(2, 18, 5, 7, 7, pad=1, relu=True, **TEXELS, **HALF),
    conv(1, 32, 6, 5, 8, groups=2, pad_w=1, **TEXELS),
    conv(1, 17, 5, 4, 9, pad=1, **QUADS, **HALF),
    conv(1, 16, 5, 21, 16, pad=1, residual=True, activation="silu"),
    conv(1, 17, 5, 4, 9, pad=1, residual=True, activation="relu6", **QUADS),
    conv(1, 8, 5, 9, 8, groups=8, pad=1, activation="hard_swish", **HALF),
    ip(9, 40, 35, sum=1.0, activation="gelu"),
    flat("norm", 5, 136, batch=2),
    flat("norm", 1, 1),
    flat("norm", 7, 1031, kind="rms", epsilon=0.5),
    flat("norm", 3, 200, **HALF),
    qgemm(3, 19, 288, "q4_0"),
    qgemm(1, 70, 512, "q4_k", **HALF),
    qgemm(9, 12, 256, "q6_k"),
    qgemm(1, 21, 288, "q8_0"),
    qgemm(2, 9, 256, "q5_0", **HALF),
    qgemm(1, 13, 256, "q5_k"),
    qgemm(10, 8, 64, "q4_1", **HALF),
    qgemm(2, 11, 256, "q5_1"),
    qgemm(5, 7, 21, "f16"),
    qgemm(1, 19, 272, "nbits", block=16, zero_points=True),
    qgemm(2, 6, 256, "nbits", block=64, bits=8, **HALF),
    attention(4, 7, 19, 16, kv_heads=2, causal=True),
    attention(1, 1, 1, 1),
    attention(2, 9, 5, 7, causal=True, mask=True, batch=2),
    attention(6, 1, 150, 24, kv_heads=2, cache=True, **HALF),
    attention(1, 35, 53, 12, mask=True, scale=-0.7, **HALF),
    attention(2, 2, 70, 16, kv_heads=1, mask=True, causal=True),
    attention(4, 3, 70, 24, kv_heads=2, causal=True, batch=2, layout="bshd"),
    attention(3, 21, 9, 5, mask=True, batch=2, layout="bshd", **HALF),
    attention(2, 19, 77, 48, kv_heads=1, causal=True, mask=True, cache=True, layout="bshd", **HALF),
    attention(1, 40, 70, 16, batch=2),
    conv(1, 16, 5, 6, 12, pad=1, residual=True, activation="silu", **NHWC, **HALF),
    conv(2, 20, 7, 3, 20, groups=20, kernel=5, pad=2, activation="hard_swish"),  # rows shorter than a vector
    conv(1, 8, 9, 15, 8, groups=8, kernel=5, pad=2, activation="silu", **NHWC, **HALF),
    conv(2, 3, 5, 70, 4, stride=2, pad=1),  # every other pixel of a row fills whole vectors
    ip(21, 24, 70, sum=1.0, **HALF),
    qgemm(7, 37, 352, "q5_0", **HALF),
    ("embed", {"m": 5, "n": 7, "k": 512, "format": "q3_k"}),
    conv(2, 12, 5, 9, 24, groups=3, pad=1, stride_h=2, dilation_w=2, activation="silu", **NHWC, **HALF),
    conv(1, 16, 4, 17, 8, groups=2, pad=1, stride_w=2, residual=True, relu=True, **NHWC),
    conv(2, 6, 19, 37, 16, groups=2, pad=1, stride=2, activation="hard_swish"),
    conv(1, 3, 11, 13, 12, kernel=5, pad=2, dilation_h=2, **HALF),
]


def random_conv(rng, direction):
    groups = rng.choice([1, 1, 2, 3])
    inputs = {"groups": groups, "direction": direction, "bias": rng.random() < 0.7}
    inputs |= {"batch": rng.randint(1, 3), "channels": groups * rng.choice([1, 2, 5])}
    inputs["out_channels"] = groups * rng.randint(1, 6)
    padding = inputs["padding"] = rng.choice(["explicit", "explicit", "same", "valid"])
    for size, axis, trailing in (("height", "h", "pad_bottom"), ("width", "w", "pad_right")):
        kernel, dilation = rng.randint(1, 3), rng.randint(1, 3)
        inputs |= {
            f"kernel_{axis}": kernel,
            f"dilation_{axis}": dilation,
            f"stride_{axis}": rng.randint(1, 4),
        }
        inputs[size] = (kernel - 1) * dilation + rng.randint(2, 7)
        if padding == "explicit":
            inputs |= {f"pad_{axis}": rng.randint(0, 3), trailing: rng.randint(-1, 3)}
    return "conv", inputs


def random_forward_conv(rng, **more):
    name, inputs = random_conv(rng, "forward")
    return name, inputs | more


def random_ip(rng, **more):
    post = {"relu": rng.random() < 0.5, "relu_first": rng.random() < 0.5, "sum": rng.choice([0.0, -0.75])}
    post |= {"scale_mode": rng.choice(["common", "per_oc"]), "scale": rng.choice([1.0, 0.3])}
    sizes = rng.randint(1, 8), rng.randint(1, 70), rng.randint(1, 12)
    return ip(*sizes, bias=rng.random() < 0.7, **post, **more)


def random_shapes(seed):
    """One of each kind of problem."""
    rng = random.Random(seed)

    def dtype():
        return rng.choice([{}, HALF])

    def sized(name, widest, **more):
        return flat(name, rng.randint(2, 9), rng.randint(2, widest), batch=rng.randint(1, 3), **more)

    directions = ("forward", "backward_data", "backward_weights")
    pairings = [("uint8", "uint8", "uint8"), ("uint8", "uint8", "int16"), ("uint8", "int16", "int16")]
    a, b, out = [*pairings, ("int16", "uint8", "int16"), ("int16", "int16", "int16")][seed % 5]
    return [
        gemm(*(rng.randint(1, 20) for _ in "mnk"), trans_a=seed % 2, trans_b=seed // 2 % 2, **dtype()),
        *(random_conv(rng, direction) for direction in directions),
        *(random_ip(rng, direction=direction, **dtype()) for direction in directions),
        random_ip(rng, out_type=["int32", "uint8", "int8", "float32"][seed % 4], **INT8),
        sized("softmax", 40, axis=seed % 3, log=rng.random() < 0.5, beta=rng.choice([1.0, -3.0]), **dtype()),
        *(sized(name, 400, **dtype()) for name in ("scal", "add", "dot")),
        sized(
            "gemv", 90, trans=seed % 2, alpha=rng.choice([1.0, -0.5]), beta=rng.choice([0.0, 2.0]), **dtype()
        ),
        sized("absdiff", 600, dtype=a, b_type=b, out_type=out),
        random_forward_conv(rng, **NHWC, **dtype()),
        random_forward_conv(rng, **HALF),
        random_forward_conv(rng, layout=["nchw", "nhwc"][seed % 2], **INT8),
        random_forward_conv(rng, groups=1, **[QUADS, TEXELS][seed % 2], **dtype()),
        sized("norm", 300, kind=["layer", "rms"][seed % 2], **dtype()),
        qgemm(
            rng.randint(1, 10),
            rng.randint(1, 20),
            256,
            rng.choice(["q4_0", "q4_k", "q6_k", "nbits"]),
            **dtype(),
        ),
        attention(2, *(rng.randint(1, most) for most in (9, 40, 20)), causal=seed % 2, kv_heads=1, **dtype()),
    ]


# These reach all the PTX that NVIDIA's generations before Hopper get.
INT8_LAYER = {"batch": 200, "channels": 256, "out_channels": 136}
OLDER_PROBLEMS = [
    ("ip", INT8_LAYER | INT8),
    ("ip", INT8_LAYER | INT8 | {"batch": 1}),
    ("norm", {"width": 1000} | HALF),
    ("softmax", {"width": 1001, "height": 9} | HALF),
    ("softmax", {"width": 70_000, "height": 3}),
    ("sgemm", {"m": 520, "n": 392, "k": 264} | HALF),
    ("sgemm", {"m": 520, "n": 392, "k": 264}),
    ("qgemm", qgemm(1, 71, 1312, "q4_0")[1] | HALF),
    ("qgemm", qgemm(70, 136, 640, "q4_0")[1] | HALF),
    ("attention", {"heads": 2, "queries": 130, "keys": 130, "head_size": 64} | HALF),
    ("attention", {"heads": 2, "queries": 1, "keys": 700, "head_size": 128} | HALF),
    ("conv", {"channels": 32, "out_channels": 40, "height": 14, "width": 14, "layout": "nhwc"} | HALF),
    ("conv", {"channels": 48, "out_channels": 40, "height": 14, "width": 14, "pad": 1} | NHWC | INT8),
]
