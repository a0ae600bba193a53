"""Softmax along one axis of [batch, height, width]."""

import math

import numpy as np

from cksweep.api import (
    Argument,
    Array,
    Arrays,
    BadInput,
    Config,
    Device,
    Inputs,
    Schedule,
    Tensor,
    Variant,
    ceil_div,
    with_axes,
)

from ..common import mobile
from ..common.geometry import cpu_vector_width, flat, group_limit, hardware, power_of_two

MOST_HELD = 64  # floats of a row in one work-item's registers


def tensors(p: Inputs) -> dict[str, Tensor]:
    shape = (p.batch, p.height, p.width)
    # exp overflows in this span, so a kernel that does not subtract the maximum fails its check.
    return {"x": Tensor(shape, span=(96.0, 100.0)), "y": Tensor(shape, "out")}


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    return dict(zip(("batch", "height", "width"), with_axes(shapes, "x", 3), strict=True))


def item_axes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    if len(shapes.get("x", ())) <= 3:
        return {}
    if p.axis not in (-1, -2):
        raise BadInput("with over 3 axes, axis must be -1 or -2; or reshape x to [outer, length, inner]")
    return {"x": -p.axis, "y": -p.axis}


def _exponents(p: Inputs, x: Array) -> Array:
    scaled: Array = p.beta * x
    scaled -= scaled.max(axis=p.axis, keepdims=True)
    return scaled


def reference(p: Inputs, data: Arrays) -> Arrays:
    exponents = _exponents(p, data["x"])
    y = np.exp(exponents, out=None if p.log else exponents)
    sums = y.sum(axis=p.axis, keepdims=True)
    return {"y": exponents - np.log(sums) if p.log else np.divide(y, sums, out=y)}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    """exp turns the rounding of its argument into a relative error, in proportion to that argument."""
    if p.log:  # the sum's relative error becomes an absolute one
        return {"y": 1 - reference(p, data)["y"]}
    return {"y": np.nan_to_num(reference(p, data)["y"] * (1 - _exponents(p, data["x"])), copy=False)}


def _layout(p: Inputs) -> tuple[int, int, int]:
    """How many softmaxes there are, their length, and the step between the elements of one."""
    shape = (p.batch, p.height, p.width)
    return math.prod(shape) // shape[p.axis], shape[p.axis], math.prod(shape[p.axis % 3 + 1 :])


def terms(p: Inputs) -> int:
    return _layout(p)[1]


def flops(p: Inputs) -> int:
    """A comparison, a subtraction, an exp, an addition and a multiplication for each element."""
    return 5 * tensors(p)["x"].size


def _widest_vector(p: Inputs) -> int:
    """The elements in 16 bytes."""
    return 8 if p.dtype == "float16" else 4


def _most_staged_bytes(device: Device) -> int:
    """Two groups of this size fit on a compute unit of Hopper, and one on any other since Ampere."""
    return (104 if "nv_sm_90a" in device.extensions else 92) << 10


def valid(p: Inputs, variant: Variant, config: Config, device: Device) -> bool:
    if variant == "baseline":
        return config["WG"] <= group_limit(device)
    rows, width, inner = _layout(p)
    if variant.traits.get("columns", False) != (inner > 1):
        return False
    if variant == "vector_columns":
        return config["BAND"] == 1 or config["BAND"] * config["VW"] < 4 * inner
    if variant == "columns":
        group = config["LANES"] * config["COLUMNS"]
        return (
            inner % config["VW"] == 0
            and group <= min(512, group_limit(device))
            and 8 * group * config["VW"] <= device.local_bytes
            and config["LANES"] * config["HELD"] < 2 * width
        )
    if variant == "vector":
        return config["BATCH"] <= rows
    if variant == "vector_long":
        return config["PARTS"] == 2 or config["PARTS"] * 256 <= width
    if variant == "staged":  # all of a row's groups must fit on the device at once, as for joint
        vectors = ceil_div(width // _widest_vector(p), config["PARTS"] * config["LANES"])
        fits = 16 * vectors * config["LANES"] <= _most_staged_bytes(device)
        long_enough = width >= config["PARTS"] * config["LANES"] * _widest_vector(p)
        can_prefetch = not config["AHEAD"] or "nv_sm_90a" in device.extensions
        return fits and long_enough and can_prefetch and config["PARTS"] <= device.compute_units // 2
    lanes, vw = config["LANES"], config["VW"]
    if lanes * config.get("TEAMS", 1) > min(1024, group_limit(device)) or vw > _widest_vector(p):
        return False
    if width % vw and min(lanes, width) < 2 * vw:
        return False  # each element outside a row's aligned vectors needs a work-item
    if variant == "joint":  # all of a row's groups must fit on the device at once
        shared = lanes * config["PARTS"]
        return config["PARTS"] <= device.compute_units // 2 and shared <= width <= shared * MOST_HELD
    if variant == "long":
        return config["PARTS"] == 1 or (config["PARTS"] - 1) * lanes * config["HELD"] * vw < width
    return width <= lanes * MOST_HELD and (lanes <= 16 or lanes * vw < 2 * width)


def _mobile_defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    """Starts with at most four vectors in a work-item's registers."""
    (rows, width, inner), group = _layout(p), min(mobile.GROUP, group_limit(device))
    if variant == "columns":
        vw, lanes = math.gcd(inner, mobile.VECTOR), min(power_of_two(ceil_div(width, 4)), max(1, group // 16))
        return [{"LANES": lanes, "COLUMNS": group // lanes, "HELD": held, "VW": vw} for held in (2, 4)]
    vw = mobile.VECTOR if width >= 128 else math.gcd(width, mobile.VECTOR)
    if variant == "long":
        wanted = ceil_div(mobile.ITEMS_FOR_A_UNIT * device.compute_units, rows * group)
        parts = min(power_of_two(wanted), width // (8 * group * vw))
        shapes = [(2, parts), (4, parts), (2, 1)] if width > 1024 else []
        return [{"LANES": group, "HELD": held, "PARTS": n, "VW": vw} for held, n in shapes]
    teams = [power_of_two(ceil_div(width, held * vw)) for held in (2, 4, 1)]
    if variant == "medium":
        return [{"LANES": lanes, "VW": vw} for lanes in teams if 64 <= lanes <= 2 * group]
    return [{"LANES": lanes, "TEAMS": group // lanes, "VW": vw} for lanes in teams if lanes <= 64]


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    (rows, width, inner), limit = _layout(p), group_limit(device)
    if variant == "baseline":
        return [{"WG": 1 if device.type == "cpu" else min(64, limit)}]
    if device.is_mobile_gpu and variant in ("short", "medium", "long", "columns"):
        return _mobile_defaults(p, variant, device)
    if variant == "vector_columns":
        vw = min(cpu_vector_width(device), power_of_two(inner))
        band = min(inner // vw, rows // (4 * vw * device.compute_units))
        return [{"VW": vw, "BAND": min(band, most)} for most in (2**17 // (width * vw), 64)]
    if variant == "columns":
        vw, starts = next(w for w in (4, 2, 1) if inner % w == 0), []
        for held, fewest in ((8, 8), (16, 4), (4, 32)):  # a short axis stays in registers
            held = min(held, power_of_two(width))
            lanes = min(power_of_two(ceil_div(width, held)), max(1, min(256, limit) // fewest))
            starts.append({"LANES": lanes, "COLUMNS": min(256, limit) // lanes, "HELD": held, "VW": vw})
        return starts
    if variant in ("vector", "vector_long"):
        widths = dict.fromkeys(min(w, power_of_two(width)) for w in (cpu_vector_width(device), 8))
        if variant == "vector":
            return [
                {"VW": w, "BATCH": min(2**18 // width, rows // (4 * device.compute_units))} for w in widths
            ]
        parts = max(ceil_div(4 * device.compute_units, rows), width >> 16)
        return [{"VW": w, "PARTS": parts} for w in widths if width >= 8192]
    vw = _widest_vector(p) if width >= 128 else math.gcd(width, _widest_vector(p))
    if variant == "long":
        parts = min(power_of_two(ceil_div(4 * device.compute_units, rows)), max(1, width // (1024 * vw)))
        shapes = [(512, parts), (1024, 1), (256, parts), (256, width // 8192)] if width >= 4096 else []
        return [{"LANES": min(lanes, limit), "HELD": 4, "PARTS": n, "VW": vw} for lanes, n in shapes]
    if variant == "staged":
        row_bytes = width * np.dtype(p.dtype).itemsize
        most = _most_staged_bytes(device)  # few parts are best, since each waits for the last
        shapes = [(256, most), (128, 32 << 10), (256, 68 << 10), (512, most)] if width >= 8192 else []
        ahead = 100 if "nv_sm_90a" in device.extensions else 0
        return [
            {"LANES": n, "PARTS": ceil_div(row_bytes, part_bytes), "AHEAD": ahead} for n, part_bytes in shapes
        ]
    if variant == "joint":
        shapes = [(256, 64), (512, 32), (128, 32)] if width > 16384 else []
        return [
            {"LANES": n, "PARTS": power_of_two(ceil_div(width, n * held)), "VW": vw} for n, held in shapes
        ]
    teams = [
        min(power_of_two(ceil_div(width, held)), 1024, limit) for held in (4 * _widest_vector(p), 16, 8, 32)
    ]
    if variant == "medium":
        return [{"LANES": lanes, "VW": vw} for lanes in teams if lanes >= 64]
    return [{"LANES": lanes, "TEAMS": min(128, limit) // lanes, "VW": vw} for lanes in teams if lanes <= 64]


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    rows, width, inner = _layout(p)
    defines = {"ROWS": rows, "WIDTH": width, "SIGN": int(np.sign(p.beta))} | hardware(device)
    defines |= {"INNER": inner, "LOG": p.log}
    args: list[Argument] = ["x", "y", abs(p.beta) or 1.0]
    if variant == "baseline":
        return Schedule([flat("baseline", args, rows, config["WG"])], defines)
    if variant == "vector":
        return Schedule([flat("rows", args, ceil_div(rows, config["BATCH"]), 1)], defines)
    if variant == "vector_columns":
        bands = rows // inner * ceil_div(inner, config["BAND"] * config["VW"])
        return Schedule([flat(variant, args, bands, 1)], defines)
    lanes = config.get("LANES", 1)
    if variant == "columns":
        return Schedule(
            [flat(variant, args, rows // config["VW"] * lanes, lanes * config["COLUMNS"])], defines
        )
    if variant in ("short", "medium"):
        teams = config.get("TEAMS", 1)
        return Schedule(
            [flat("registers", [*args, "x"], rows * lanes, lanes * teams)], defines | {"TEAMS": teams}
        )
    if variant in ("joint", "staged"):
        groups = rows * config["PARTS"]
        kernel, more = variant, {"VW": _widest_vector(p), "UNITS": device.compute_units}
        if variant == "joint":
            kernel, more = "registers", {"TEAMS": 1}
        launch = flat(kernel, [*args, "stats"], groups * lanes, lanes)
        clear = [flat("clear", ["stats"], groups, 128)] if config["PARTS"] > 1 else []
        return Schedule([launch], defines | more, {"stats": 2 * groups + rows}, clear)
    groups, kernels = rows * config["PARTS"], ["scan", "normalise"] if config["PARTS"] > 1 else ["scan"]
    passes = [flat(kernel, [*args, "stats"], groups * lanes, lanes) for kernel in kernels]
    return Schedule(passes, defines, {"stats": 2 * groups})
