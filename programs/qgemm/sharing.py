"""Lets a model's products of one row and of many hold one repacked copy of their weights."""

from collections.abc import Sequence
from dataclasses import replace

from cksweep.api import Config, Device, Inputs, Launch, Schedule, Variant

from ..common.geometry import cpu_vector_width, power_of_two
from .weights import PACKED, groups_of

GPU_STRIP = 32


def keeps_one_layout(p: Inputs, device: Device) -> bool:
    """Hopper has room for two copies, and its fastest kernels each need their own."""
    return bool(p.shared) and "nv_sm_90a" not in device.extensions


def in_shared_layout(p: Inputs, config: Config, device: Device) -> Config:
    """Returns the nearest configuration whose strips have the one width that every kernel can read."""
    if not keeps_one_layout(p, device):
        return config
    if "COLUMNS" in config and 4 * config["COLUMNS"] != GPU_STRIP:
        lanes = max(1, 4 * config["COLUMNS"] * config["LANES"] // GPU_STRIP)
        return config | {"COLUMNS": GPU_STRIP // 4, "LANES": min(lanes, power_of_two(groups_of(p)))}
    if "NV" in config:
        rows = {"MR": config["MR"] * config["NV"] // 2} if "MR" in config else {}
        return config | rows | {"VW": cpu_vector_width(device), "NV": 2}
    return config


def named_by_layout(schedule: Schedule, variant: Variant) -> Schedule:
    """Puts the layout into the names of the repacked weights, so that a model can share them."""
    repack = next((each.kernel for each in schedule.prepare if PACKED[0] in each.args), None)
    if not repack:
        return schedule
    slots = "_bytes" if variant.traits.get("int8") else ""
    names = {name: f"{name}@{repack}{slots}_{schedule.defines['STRIP']}" for name in PACKED}

    def renamed(launches: Sequence[Launch]) -> list[Launch]:
        return [
            replace(each, args=[names.get(arg, arg) if isinstance(arg, str) else arg for arg in each.args])
            for each in launches
        ]

    scratch = {names.get(name, name): floats for name, floats in schedule.scratch.items()}
    return replace(
        schedule, launches=renamed(schedule.launches), prepare=renamed(schedule.prepare), scratch=scratch
    )
