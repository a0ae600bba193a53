"""Softmax along the last axis of [batch, height, width]."""

import numpy as np

from cksweep.api import Argument, Array, Arrays, Config, Device, Inputs, Schedule, Tensor, ceil_div, with_axes

from ..common.geometry import cpu_vector_width, flat, group_limit, power_of_two

MOST_HELD = 64  # floats of a row in one work-item's registers


def tensors(p: Inputs) -> dict[str, Tensor]:
    shape = (p.batch, p.height, p.width)
    # exp overflows in this span, so a kernel that does not subtract the maximum fails its check.
    return {"x": Tensor(shape, span=(96.0, 100.0)), "y": Tensor(shape, "out")}


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    return dict(zip(("batch", "height", "width"), with_axes(shapes, "x", 3), strict=True))


def _exponents(p: Inputs, x: Array) -> Array:
    scaled: Array = p.beta * x
    scaled -= scaled.max(axis=-1, keepdims=True)
    return scaled


def reference(p: Inputs, data: Arrays) -> Arrays:
    y = np.exp(_exponents(p, data["x"]))
    y /= y.sum(axis=-1, keepdims=True)
    return {"y": y}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    """exp turns the rounding of its argument into a relative error, in proportion to that argument."""
    return {"y": np.nan_to_num(reference(p, data)["y"] * (1 - _exponents(p, data["x"])), copy=False)}


def terms(p: Inputs) -> int:
    return int(p.width)


def flops(p: Inputs) -> int:
    """A comparison, a subtraction, an exp, an addition and a multiplication for each element."""
    return 5 * tensors(p)["x"].size


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    if variant == "baseline":
        return config["WG"] <= group_limit(device)
    if variant == "vector":
        return bool(config["BATCH"] <= p.batch * p.height)
    if variant == "vector_long":
        return bool(config["PARTS"] == 2 or config["PARTS"] * 256 <= p.width)
    lanes, width = config["LANES"], config["VW"]
    if p.width % width or lanes * config.get("TEAMS", 1) > min(1024, group_limit(device)):
        return False  # loads are whole, aligned vectors
    if variant == "joint":  # all of a row's groups must fit on the device at once
        shared = lanes * config["PARTS"]
        return bool(config["PARTS"] <= device.compute_units // 2 and shared <= p.width <= shared * MOST_HELD)
    if variant == "long":
        return bool(config["PARTS"] == 1 or (config["PARTS"] - 1) * lanes * config["HELD"] * width < p.width)
    return bool(p.width <= lanes * MOST_HELD and (lanes <= 16 or lanes * width < 2 * p.width))


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    rows, limit = p.batch * p.height, group_limit(device)
    if variant == "baseline":
        return [{"WG": 1 if device.type == "cpu" else min(64, limit)}]
    if variant.startswith("vector"):
        widths = dict.fromkeys(min(w, power_of_two(p.width)) for w in (cpu_vector_width(device), 8))
        if variant == "vector":
            return [
                {"VW": w, "BATCH": min(2**18 // p.width, rows // (4 * device.compute_units))} for w in widths
            ]
        parts = max(ceil_div(4 * device.compute_units, rows), p.width >> 16)
        return [{"VW": w, "PARTS": parts} for w in widths if p.width >= 8192]
    vw = next(w for w in (4, 2, 1) if p.width % w == 0)
    if variant == "long":
        parts = min(power_of_two(ceil_div(4 * device.compute_units, rows)), max(1, p.width // (1024 * vw)))
        shapes = [(256, parts), (1024, 1), (256, p.width // 8192)] if p.width >= 4096 else []
        return [{"LANES": min(lanes, limit), "HELD": 4, "PARTS": n, "VW": vw} for lanes, n in shapes]
    if variant == "joint":
        shapes = [(256, 64), (512, 32), (128, 32)] if p.width > 16384 else []
        return [
            {"LANES": n, "PARTS": power_of_two(ceil_div(p.width, n * held)), "VW": vw} for n, held in shapes
        ]
    teams = [min(power_of_two(ceil_div(p.width, held)), 1024, limit) for held in (16, 8, 32, 4)]
    if variant == "medium":
        return [{"LANES": lanes, "VW": vw} for lanes in teams if lanes >= 64]
    return [{"LANES": lanes, "TEAMS": min(128, limit) // lanes, "VW": vw} for lanes in teams if lanes <= 64]


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    rows = p.batch * p.height
    defines = {"ROWS": rows, "WIDTH": p.width, "SIGN": int(np.sign(p.beta)), "NATIVE_VW": device.vector_width}
    args: list[Argument] = ["x", "y", abs(p.beta) or 1.0]
    if variant == "baseline":
        return Schedule([flat("baseline", args, rows, config["WG"])], defines)
    if variant == "vector":
        return Schedule([flat("rows", args, ceil_div(rows, config["BATCH"]), 1)], defines)
    lanes = config.get("LANES", 1)
    if variant in ("short", "medium"):
        teams = config.get("TEAMS", 1)
        return Schedule(
            [flat("registers", [*args, "x"], rows * lanes, lanes * teams)], defines | {"TEAMS": teams}
        )
    if variant == "joint":
        groups = rows * config["PARTS"]
        both = [
            flat("clear", ["stats"], groups, 128),
            flat("registers", [*args, "stats"], groups * lanes, lanes),
        ]
        return Schedule(both, defines | {"TEAMS": 1}, {"stats": 2 * groups})
    groups, kernels = rows * config["PARTS"], ["scan", "normalise"] if config["PARTS"] > 1 else ["scan"]
    passes = [flat(kernel, [*args, "stats"], groups * lanes, lanes) for kernel in kernels]
    return Schedule(passes, defines, {"stats": 2 * groups})
