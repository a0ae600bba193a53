"""Says what a plan is about to run, and roughly how long that takes."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.experiments.plan import AnyTask, ModelTask, Plan, Task
from cksweep.report import cells
from cksweep.report.cells import counted
from cksweep.store.folders import slot


class Costs(NamedTuple):
    """Rough seconds of one trial, of a problem's finals, and of the shorter finals of a model's layer."""

    trial: float
    finals: float
    layer_finals: float
    unit_flops: float  # in a second, of one compute unit with a middling kernel


USUAL = Costs(0.4, 1.0, 0.25, 1e11)  # on a CPU with two cores, where compiling takes most of a small trial
LOCAL_GPU = Costs(0.1, 0.15, 0.1, 4e11)  # whose kernels are built side by side
RUNS_IN_A_TRIAL, RUNS_IN_FINALS = 5, 60  # of a kernel that is too long to be repeated more often
MODEL_S = 4.0
REFERENCE_FLOPS = 4e9  # of a model that one host core gets through in a second, with all the reference's runs
LOADED_BYTES_PER_S = 1e8  # of a model's weights, into the device and the reference
CHECKED_BYTES_PER_S = 3e7  # of a problem's tensors, with their references
PROBE_S = 2.5
TRANSFER_S = 1.0  # of one problem on one device


def tuning_s(task: AnyTask, *, is_probe: bool) -> float:
    """Guesses how long a task takes, from its budget and its size."""
    costs = LOCAL_GPU if task.device.is_local_gpu else USUAL
    if is_probe:
        return PROBE_S
    if isinstance(task, ModelTask):
        reference_s = task.problem.flops / REFERENCE_FLOPS / (os.cpu_count() or 1)
        return MODEL_S + reference_s + task.problem.bytes_moved / LOADED_BYTES_PER_S
    run_s = task.problem.flops / (costs.unit_flops * task.device.compute_units)
    trial_s = costs.trial + RUNS_IN_A_TRIAL * run_s
    search_s = len(task.restriction.configurations) * trial_s
    search_s = search_s or min(task.budget.trials * trial_s, task.budget.seconds)
    finals_s = costs.layer_finals if task.is_layer else costs.finals
    finals_s += min(RUNS_IN_FINALS, RUNS_IN_A_TRIAL * 2 * task.budget.trials) * run_s
    return search_s + finals_s + task.problem.bytes_moved / CHECKED_BYTES_PER_S


def roughly(seconds: float) -> str:
    """Words a time that is only a guess."""
    if seconds < 100:
        return f"{max(5, 5 * round(seconds / 5))} s"
    if seconds < 100 * 60:
        return counted(round(seconds / 60), "minute")
    return counted(round(seconds / 3600), "hour")


def wall_s(seconds: Mapping[str, float], devices: Sequence[Device], *, side_by_side: bool) -> float:
    """Adds up the devices' times, by id. Side by side, only a CPU keeps the others waiting."""
    alone = [seconds[d.id] for d in devices if d.type == "cpu" or not side_by_side]
    together = [seconds[d.id] for d in devices if d.type != "cpu" and side_by_side]
    return sum(alone) + max(together, default=0)


def forecast(plan: Plan, pending: Sequence[AnyTask], seconds: float, *, transfers: bool) -> str:
    """Words what the pending tasks are, and that all of it takes about `seconds`."""
    probes = {probe.key for probe in plan.probes}
    due = [task for task in pending if task.key not in probes]
    names = cells.device_names(plan.devices)
    busy = [*dict.fromkeys(names[task.device.id] for task in pending)]
    steps = []
    if tasks := [task for task in due if isinstance(task, Task)]:
        problems = len({(slot(task), task.problem.seed) for task in tasks})
        longest = max(tasks, key=lambda task: task.budget.trials)
        steps.append(f"tune {counted(problems, 'problem')}, with {_budget(longest)} each")
    if models := {task.problem.key for task in due if isinstance(task, ModelTask)}:
        steps.append(f"run {counted(len(models), 'whole model')}")
    if len(due) < len(pending):
        steps.append("measure the limits")
    if transfers:
        steps.append("try the winners of other devices and shapes")
    devices = " and ".join(busy) if len(busy) <= 2 else counted(len(busy), "device")
    text = f"On {devices}: {'; '.join(steps)}."
    if stored := sum(task.key not in probes for task in plan.runnable) - len(due):
        text += f" Already stored: {counted(stored, 'result')}."
    return f"{text} Expect about {roughly(seconds)}."


def _budget(task: AnyTask) -> str:
    if fixed := task.restriction.configurations:
        return counted(len(fixed), "fixed configuration")
    return cells.budget(task.budget)
