"""Chooses the next trial. It knows nothing of devices, and the same history gives the same choice."""

import random
from collections.abc import Iterator, Mapping

from cksweep.store.models import Candidate, Trial
from cksweep.tuning.space import Space

EXPLORE = 0.15  # the share of trials drawn at random once there is a leader
ATTEMPTS = 300


def propose(space: Space, starts: list[Candidate], tried: Mapping[str, Trial], seed: int) -> Candidate | None:
    """The defaults first, then mostly small steps from the fastest so far. None if nothing is left."""
    rng = random.Random(f"{seed} {len(tried)}")
    ideas = _ideas(space, starts, tried, rng)
    return next((idea for idea in ideas if idea.name not in tried and space.valid(idea)), None)


def _ideas(
    space: Space, starts: list[Candidate], tried: Mapping[str, Trial], rng: random.Random
) -> Iterator[Candidate]:
    yield from starts
    ranked = sorted((t for t in tried.values() if t.median_s is not None), key=lambda t: t.median_s or 0)
    if ranked and rng.random() >= EXPLORE:
        for attempt in range(ATTEMPTS):
            rank = int(rng.expovariate(1 / (0.8 + attempt / 40)))
            yield _step(space, ranked[min(rank, len(ranked) - 1)], rng)
    # A variant far behind at its defaults seldom catches up, so it is sampled last.
    close = [t.variant for t in ranked if (t.median_s or 0) <= 2 * (ranked[0].median_s or 0)]
    for variants in (list(dict.fromkeys(close)), list(space.values)):
        for _ in range(ATTEMPTS if variants else 0):
            yield space.sample(rng.choice(variants), rng)
    yield from space.scan()


def _step(space: Space, parent: Candidate, rng: random.Random) -> Candidate:
    """Moves one to three parameters to a neighbouring value."""
    config = dict(parent.config)
    free = {key: values for key, values in space.values[parent.variant].items() if len(values) > 1}
    for key in rng.sample(list(free), min(len(free), rng.choice((1, 1, 1, 2, 2, 3)))):
        at = free[key].index(config[key])
        config[key] = rng.choice([free[key][i] for i in (at - 1, at + 1) if 0 <= i < len(free[key])])
    return Candidate(variant=parent.variant, config=config)
