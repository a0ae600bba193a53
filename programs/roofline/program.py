"""A copy with any amount of arithmetic on the way."""

from cksweep.api import Arrays, Config, Device, Inputs, Schedule, Tensor, ceil_div

from ..common.geometry import cpu_vector_width, flat, group_limit

ADDEND = 2.0**-16  # with x in [-1, 0), every step is exact, so a single missing one shows
CPU_TURNS = 16


def tensors(p: Inputs) -> dict[str, Tensor]:
    return {"x": Tensor((p.width,), span=(-1.0, 0.0)), "y": Tensor((p.width,), "out")}


def reference(p: Inputs, data: Arrays) -> Arrays:
    return {"y": data["x"] + p.steps * ADDEND}


def flops(p: Inputs) -> int:
    return int(2 * p.width * p.steps)


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    return bool(p.width % config["VW"] == 0 and config["WG"] <= group_limit(device))


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    if device.type == "cpu":
        starts = [(cpu_vector_width(device), 12, 1), (8, 12, 1)]
    else:
        starts = [(4, chains, min(group, group_limit(device))) for chains, group in ((2, 128), (1, 256))]
    return [
        {"VW": vw if p.width % vw == 0 else 1, "CHAINS": chains, "WG": group} for vw, chains, group in starts
    ]


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    turns, group = CPU_TURNS if device.type == "cpu" else 1, config["WG"]
    items = ceil_div(p.width, config["VW"] * config["CHAINS"] * group * turns) * group
    defines = {"WIDTH": p.width, "STEPS": p.steps, "TURNS": turns, "NATIVE_VW": device.vector_width}
    return Schedule([flat("chains", ["x", "y", 1.0, ADDEND], items, group)], defines)
