"""Spends a model's trials where its time is likely to go."""

import math

from cksweep.experiments.plan import AnyTask, Plan, Task, layer_paths

SLIGHT = 0.01  # of a model's time
TUNABLE_LAUNCH = 0.25  # what a better kernel might save of the least time that a launch takes
# The trials of a layer that took all the time. A CPU's cost several times as much, since it must compile too.
CPU_TRIALS, GPU_TRIALS = 16, 22
# Rough figures of a device, which need only rank layers: its flops for each byte, and a launch in bytes.
CPU, GPU = (10, 1e5), (60, 3e6)


def with_trials_by_share(plan: Plan) -> Plan:
    """Cuts each layer's trials by its largest share of a model. A slight one gets only its best start.

    No layer's power is read, which would take longer than all the rest of a small layer's tuning.
    """
    # By their records' paths, since two models may need one problem with warm and with cold caches.
    layers = {path: task for task in plan.tunings for path in layer_paths([task]).values()}
    shares: dict[str, float] = {}
    for model in plan.models:
        if not model.refusal:
            own = [layers[path] for path in model.layers.values() if not layers[path].problem.solves]
            total = sum(map(_cost, own))
            for task in own:
                shares[task.key] = max(_cost(task, TUNABLE_LAUNCH) / total, shares.get(task.key, 0))

    cut = {path: _cut(task, shares.get(task.key, 1.0)) for path, task in layers.items()}

    def revised(task: AnyTask) -> AnyTask:
        if isinstance(task, Task):
            return _cut(task, shares.get(task.key, 1.0))
        if task.refusal:
            return task
        return task.model_copy(update={"layers": layer_paths([cut[path] for path in task.layers.values()])})

    return plan.model_copy(update={"tasks": [*map(revised, plan.tasks)]})


def _cost(task: Task, launches: float = 1) -> float:
    """Guesses the time of all a layer's runs by a roofline, in the bytes that could move meanwhile."""
    flops_a_byte, launch = CPU if task.device.type == "cpu" else GPU
    problem = task.problem
    return problem.repeats * (max(problem.flops / flops_a_byte, problem.bytes_moved) + launches * launch)


def _cut(task: Task, share: float) -> Task:
    """A trial gains less than the one before it, so the trials grow with the root of the share."""
    is_cpu = task.device.type == "cpu"
    trials = min(round((CPU_TRIALS if is_cpu else GPU_TRIALS) * math.sqrt(share)), task.budget.trials)
    if share < SLIGHT:
        trials = 1 if is_cpu else 2  # a GPU's second start costs little
    budget = task.budget.model_copy(update={"trials": trials})
    return task.model_copy(update={"budget": budget, "is_layer": True})
