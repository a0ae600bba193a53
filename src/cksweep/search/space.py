"""A search space, and what is known about it so far."""

import itertools
import math
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cksweep.catalog.candidate import Candidate, Setting, Settings
from cksweep.errors import CksweepError

Values = Mapping[str, Mapping[str, Sequence[Setting]]]  # by variant and parameter


class Observation(NamedTuple):
    """A candidate that was proposed or tried, and its time."""

    candidate: Candidate
    # Or its cost by another objective. It is infinite if the trial failed, and None until it has run.
    seconds: float | None
    build_s: float | None = None  # how long its build took, if that is known


class OutOfTime(CksweepError):
    """A pass over the space found nothing valid before the deadline. There may be more to find."""


class SearchSpace:
    """Every combination of each variant's values that `allows` accepts.

    It can be very large, so it is never held as a list.
    """

    def __init__(self, values: Values, allows: Callable[[str, Settings], bool]) -> None:
        self.values, self.allows = values, allows
        self.deadline = math.inf  # of `scan`, `shuffled` and the user's strategy, by time.monotonic

    def valid(self, candidate: Candidate) -> bool:
        """Says whether `allows` accepts the candidate."""
        return self.allows(candidate.variant, candidate.config)

    def lists(self, variant: str, config: Mapping[str, object]) -> bool:
        """Says whether this is a combination of the variant's values, valid or not."""
        values = self.values.get(variant)
        return (
            values is not None
            and config.keys() == values.keys()
            and all(config[k] in values[k] for k in values)
        )

    def holds(self, candidate: Candidate) -> bool:
        """Says whether any candidate, such as a stored one, is a valid point of the space."""
        return self.lists(candidate.variant, candidate.config) and self.valid(candidate)

    def draw(self, variants: Sequence[str], rng: random.Random, attempts: int) -> Iterator[Candidate]:
        """Draws `attempts` random configurations of these variants, and yields the valid ones."""
        if not variants:
            return
        for _ in range(attempts):
            variant = rng.choice(variants)
            config = {key: rng.choice(values) for key, values in self.values[variant].items()}
            if self.allows(variant, config):
                yield Candidate(variant=variant, config=config)

    def around(self, centre: Candidate, rng: random.Random) -> Iterator[Candidate]:
        """Yields the valid configurations with one parameter moved to its next value, in a random order."""
        configs = []
        for key, values in self.values[centre.variant].items():
            at = values.index(centre.config[key])
            configs += [centre.config | {key: value} for value in values[max(at - 1, 0) : at + 2]]
        for config in rng.sample(configs, len(configs)):
            if config != centre.config and self.allows(centre.variant, config):
                yield Candidate(variant=centre.variant, config=config)

    def scan(self, most: int | None = None) -> Iterator[Candidate]:
        """Yields the valid configurations in order, or only those among each variant's first `most`."""
        for variant, values in self.values.items():
            points = itertools.islice(itertools.product(*values.values()), most)
            yield from self._valid_among((variant, point) for point in points)

    def shuffled(self) -> Iterator[Candidate]:
        """Yields every valid configuration once, in an order that soon finds a few among very many."""
        streams = [zip(itertools.repeat(name), _spread(own)) for name, own in self.values.items()]
        rounds = itertools.zip_longest(*streams)  # the variants take turns; one that has run out gives None
        points = filter(None, itertools.chain.from_iterable(rounds))
        return self._valid_among(points)

    def _valid_among(self, points: Iterable[tuple[str, Sequence[Setting]]]) -> Iterator[Candidate]:
        for variant, point in points:
            config = dict(zip(self.values[variant], point, strict=True))
            if self.allows(variant, config):
                yield Candidate(variant=variant, config=config)
            elif time.monotonic() > self.deadline:
                raise OutOfTime


def _spread(values: Mapping[str, Sequence[Setting]]) -> Iterator[list[Setting]]:
    """Yields every combination once, by a stride near the golden section of their number and prime to it."""
    size = math.prod(map(len, values.values()))
    stride = size * 618_033_988_749_895 // 10**15 + 1
    while math.gcd(stride, size) != 1:
        stride += 1
    for step in range(size):
        index = step * stride % size
        point = []
        for choices in values.values():
            index, at = divmod(index, len(choices))
            point.append(choices[at])
        yield point
