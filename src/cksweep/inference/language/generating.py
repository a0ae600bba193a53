"""Generates tokens with a language model that has passed its check."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

from cksweep.devices.link import WorkerError
from cksweep.errors import DeviceError
from cksweep.experiments.plan import ModelTask
from cksweep.inference.assembly import Assembly
from cksweep.inference.language.decoding import LoadedDecoder
from cksweep.inference.loaded import LoadedModel
from cksweep.models.steps import Steps
from cksweep.tuning.running.workers import Workers


class Request(NamedTuple):
    """What to generate."""

    prompt: Sequence[int]
    most: int  # new tokens, for which the context has room
    endings: Collection[int]  # any of these is the last
    temperature: float
    seed: int


@contextmanager
def loaded_decoder(task: ModelTask, steps: Steps, executable: Assembly) -> Iterator[LoadedDecoder]:
    """Loads a language model on a worker that lasts as long as the block."""
    with closing(Workers(task.device)) as workers:
        workers.reserve()
        try:
            yield LoadedDecoder(LoadedModel(steps, executable, workers, task.timeout_s), steps)
        except WorkerError as error:
            raise DeviceError(f"{task.device.id}: {error}") from None


def generated(
    task: ModelTask, steps: Steps, executable: Assembly, request: Request
) -> Iterator[tuple[int, float]]:
    """Yields each new token, and the seconds that the device took for it."""
    with loaded_decoder(task, steps, executable) as decoder:
        decoder.choose_by(request.temperature, request.seed)
        for token, seconds in islice(decoder.generated(request.prompt), request.most):
            yield token, seconds
            if token in request.endings:
                break
