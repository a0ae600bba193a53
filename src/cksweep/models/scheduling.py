"""Saves launches of generated kernels: some need run only once, and some can run side by side."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby

from cksweep.models.codegen.kernels import FAULT, Buffer
from cksweep.models.steps import GraphStep

SMALL = 1 << 21  # bytes of a kernel's result, up to which its launch costs about as much as its work
LARGEST_AHEAD = 16 << 20  # bytes of a constant result, which holds its memory for good
MOST_ARGUMENTS = 64  # half of the pointers that any device takes


def constant_steps(steps: Sequence[GraphStep], kept: Collection[Buffer]) -> list[GraphStep]:
    """Returns the generated kernels whose results are the same in every run, and not among those `kept`."""
    writers = Counter(step.result for step in steps)
    found: dict[Buffer, GraphStep] = {}
    for step in steps:
        reads = set(step.buffers.values()) - {step.result}
        is_constant = all((each.load and each is not FAULT) or each in found for each in reads)
        is_private = writers[step.result] == 1 and step.result not in kept and not step.result.is_state
        if step.formula and is_constant and is_private and step.result.nbytes <= LARGEST_AHEAD:
            found[step.result] = step
    return [*found.values()]


def with_shared_launches(steps: Sequence[GraphStep]) -> list[GraphStep]:
    """Makes one step of neighbouring small generated kernels, where none needs another's result."""
    found: list[GraphStep] = []
    for are_small, neighbours in groupby(steps, _is_small):
        own = [*neighbours]
        found += map(_together, _independent(own)) if are_small else own
    return found


def _is_small(step: GraphStep) -> bool:
    is_simple = step.formula and step.kernel and not step.kernel.folds and not step.takes_images
    return bool(is_simple and step.result.nbytes <= SMALL)


def _independent(steps: Sequence[GraphStep]) -> list[list[GraphStep]]:
    """Puts each step into the earliest group that comes after all that it must follow."""
    groups: list[list[GraphStep]] = []
    for step in steps:
        at = len(groups)
        while at and not any(_must_follow(step, other) for other in groups[at - 1]):
            at -= 1
        with_room = (
            group
            for group in groups[at:]
            if sum(len(each.buffers) for each in (*group, step)) <= MOST_ARGUMENTS
        )
        if group := next(with_room, None):
            group.append(step)
        else:
            groups.append([step])
    return groups


def _must_follow(step: GraphStep, earlier: GraphStep) -> bool:
    return earlier.result in step.buffers.values() or step.result in earlier.buffers.values()


def _together(members: Sequence[GraphStep]) -> GraphStep:
    if len(members) == 1:
        return members[0]
    buffers = {f"{at}.{name}": each for at, step in enumerate(members) for name, each in step.buffers.items()}
    kind = ", ".join(dict.fromkeys(step.kind for step in members))
    return GraphStep(members[-1].name, kind, buffers, members[-1].result, members=(*members,))
