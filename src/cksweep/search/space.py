"""A search space, and what is known about it so far."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cksweep.store.models import Candidate

Values = Mapping[str, Mapping[str, Sequence[int]]]  # by variant and parameter


class Observation(NamedTuple):
    candidate: Candidate
    seconds: float | None  # infinite if it failed; None until it has run


class SearchSpace:
    """Every combination of each variant's values that `allows` accepts. It is never listed."""

    def __init__(self, values: Values, allows: Callable[[str, dict[str, int]], bool]) -> None:
        self.values, self.allows = values, allows

    def valid(self, candidate: Candidate) -> bool:
        return self.allows(candidate.variant, candidate.config)

    def draw(self, variants: Sequence[str], rng: random.Random, attempts: int) -> Iterator[Candidate]:
        """The valid ones among this many random configurations."""
        for _ in range(attempts if variants else 0):
            variant = rng.choice(variants)
            config = {key: rng.choice(values) for key, values in self.values[variant].items()}
            if self.allows(variant, config):
                yield Candidate(variant=variant, config=config)

    def scan(self, most: int | None = 100_000) -> Iterator[Candidate]:
        """The valid ones among each variant's first `most` configurations."""
        for variant, values in self.values.items():
            for point in itertools.islice(itertools.product(*values.values()), most):
                config = dict(zip(values, point, strict=True))
                if self.allows(variant, config):
                    yield Candidate(variant=variant, config=config)
