"""Lets tensors that are never needed at the same time share a buffer."""

from collections.abc import Collection, Iterable, Sequence

from cksweep.api import round_up
from cksweep.models.codegen.kernels import Buffer


def shared(uses: Sequence[Iterable[Buffer]], kept: Collection[Buffer]) -> dict[Buffer, Buffer]:
    """Returns the memory for each of the steps' buffers. Constants, state and those `kept` have their own."""
    steps = [[*dict.fromkeys(buffers)] for buffers in uses]
    last_use = {buffer: at for at, buffers in enumerate(steps) for buffer in buffers}
    homes = {buffer: buffer for buffer in last_use if buffer in kept or buffer.load or buffer.is_state}
    free: list[Buffer] = []
    for at, buffers in enumerate(steps):
        for buffer in buffers:
            if buffer not in homes:
                homes[buffer] = _taken(free, buffer.nbytes)
        free += [homes[each] for each in buffers if last_use[each] == at and homes[each] is not each]
    return homes


def _taken(free: list[Buffer], nbytes: int) -> Buffer:
    """Takes the smallest free buffer that is large enough, or else enlarges the largest."""
    free.sort(key=lambda buffer: buffer.nbytes)
    fitting = next((at for at, buffer in enumerate(free) if buffer.nbytes >= nbytes), -1)
    buffer = free.pop(fitting) if free else Buffer((0,), "float32")
    buffer.shape = (max(buffer.nbytes, round_up(nbytes, 4)) // 4,)
    return buffer
