"""Times llama-bench's tests."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from cksweep.devices.device import Device
from cksweep.devices.local.load import cores_needed
from cksweep.inference.language.decoding import DecoderCall, LoadedDecoder
from cksweep.models.graph.language import DECODE, Workload
from cksweep.store.schema import LanguageTest
from cksweep.support.stats import doubts
from cksweep.tuning.running.cooling import Thermostat
from cksweep.tuning.timing.energy import power_while
from cksweep.tuning.timing.race import Race

PATIENCE_S = 1.0  # for each test, once it has enough rounds for an interval


def timed(
    decoder: LoadedDecoder,
    workloads: Sequence[Workload],
    vocabulary: int,
    device: Device,
    *,
    reads_power: bool,
) -> Iterator[LanguageTest]:
    """Times each test on seeded tokens, after a real prompt has filled the cache to its depth."""
    longest = max(each.depth + each.tokens for each in workloads)
    tokens = np.random.default_rng(0).integers(vocabulary, size=longest).tolist()
    thermostat, filled = Thermostat(device), 0

    def once(workload: Workload, _contestant: int = 0) -> float:
        own = tokens[workload.depth : workload.depth + workload.tokens]
        if workload.prompt:
            return decoder.read_prompt(own, workload.depth)
        decoder.feed(DecoderCall(DECODE, workload.depth, own[:1]))
        return decoder.decode(workload.generated)

    for workload in workloads:
        decoder.read_prompt(tokens[filled : workload.depth], filled)
        filled = workload.depth
        thermostat.cool()
        race = Race(partial(once, workload), PATIENCE_S)
        samples = race.final([0])[0]
        is_busy = race.was_busy(cores_needed(device))
        yield LanguageTest(
            test=workload.name,
            **workload._asdict(),
            samples_s=samples,
            doubts=doubts(samples),
            power_w=power_while(device, partial(once, workload)) if reads_power else None,
        ).marked(busy=is_busy)
