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
                homes[buffer] = _taken_image(free, buffer) if buffer.is_image else _taken(free, buffer.nbytes)
        free += [homes[each] for each in buffers if last_use[each] == at and homes[each] is not each]
    return homes


def _taken(free: list[Buffer], nbytes: int) -> Buffer:
    """Takes the smallest free buffer that is large enough, or else enlarges the largest."""
    spare = sorted((buffer for buffer in free if not buffer.is_image), key=lambda buffer: buffer.nbytes)
    if not spare:
        return Buffer((round_up(nbytes, 4) // 4,), "float32")
    buffer = next((each for each in spare if each.nbytes >= nbytes), spare[-1])
    free.remove(buffer)
    buffer.shape = (max(buffer.nbytes, round_up(nbytes, 4)) // 4,)
    return buffer


def _taken_image(free: list[Buffer], tensor: Buffer) -> Buffer:
    """Takes a free image of the tensor's very size and type, or else makes one."""
    shape = tensor.region
    for image in free:
        if image.is_image and (image.shape, image.dtype) == (shape, tensor.dtype):
            free.remove(image)
            return image
    return Buffer(shape, tensor.dtype, is_image=True)
