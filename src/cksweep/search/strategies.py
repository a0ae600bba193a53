"""The strategies. Each is a generator of valid candidates that may read the history between two of them."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.reads import Reads
from cksweep.errors import unknown
from cksweep.files import content_digest, digest
from cksweep.search.own import FOLDER, load_strategy, own_strategies
from cksweep.search.space import Observation, SearchSpace
from cksweep.search.surrogate import Surrogate

History = Sequence[Observation]
Strategy = Callable[[SearchSpace, History, int], Iterator[Candidate]]

DRAWS = 2000
BLIND = 8  # trials before the model takes over
HOPELESS = 3.0  # a variant this many times behind the leader seldom catches up


def exhaustive(space: SearchSpace, history: History, seed: int) -> Iterator[Candidate]:
    """Proposes every valid configuration, in order."""
    return space.scan()


def at_random(space: SearchSpace, history: History, seed: int) -> Iterator[Candidate]:
    """Proposes random candidates, drawing a variant and then each of its parameters evenly."""
    return _stepwise(space, history, seed, lambda rng: iter(()))


def by_model(
    space: SearchSpace, history: History, seed: int, *, has_starts: bool = False
) -> Iterator[Candidate]:
    """Proposes whatever a model of the times so far finds most promising.

    Until there are `BLIND` trials and one has succeeded, it draws at random. But a good start is seldom
    beaten by chance, so with `has_starts` it first steps around the leader. A variant is dropped while its
    best time is more than `HOPELESS` times the leader's.
    """
    model = Surrogate(space)

    def ideas(rng: random.Random) -> Iterator[Candidate]:
        fastest: dict[str, float] = {}
        for candidate, seconds, _ in history:
            if seconds is not None:
                fastest[candidate.variant] = min(seconds, fastest.get(candidate.variant, math.inf))
        leader = min(fastest.values(), default=math.inf)
        bar = HOPELESS * leader if leader > 0 else math.inf  # the cost of another objective may be negative
        live = [name for name in space.values if fastest.get(name, leader) <= bar]
        if len(history) >= BLIND and leader < math.inf:
            yield from model.promising(history, live, rng)
        elif has_starts and leader < math.inf:
            yield from space.around(next(seen.candidate for seen in history if seen.seconds == leader), rng)
        yield from space.draw(live, rng, DRAWS)

    return _stepwise(space, history, seed, ideas)


def _stepwise(
    space: SearchSpace, history: History, seed: int, ideas: Callable[[random.Random], Iterator[Candidate]]
) -> Iterator[Candidate]:
    """Yields one untried candidate a step, until there is none.

    It is the first new one of that step's `ideas`, else of random draws, else of one pass over the space. A
    step's random numbers depend only on the seed and the length of the history.
    """
    tried: set[str] = set()
    rest = space.shuffled()
    while True:
        tried.update(seen.candidate.name for seen in history[len(tried) :])
        rng = random.Random(f"{seed} {len(history)}")
        offers = itertools.chain(ideas(rng), space.draw(list(space.values), rng, DRAWS), rest)
        candidate = next((offer for offer in offers if offer.name not in tried), None)
        if candidate is None:
            return
        yield candidate


STRATEGIES: dict[str, Strategy] = {"model": by_model, "random": at_random, "exhaustive": exhaustive}


def strategy_named(name: str) -> str:
    """Returns the name of a built-in strategy or of one in ./strategies, given it in any letter case."""
    known = {own.lower(): own for own in (*own_strategies(), *STRATEGIES)}
    if name.strip().lower() not in known:
        raise unknown("strategy", name, sorted(known.values()))
    name = known[name.strip().lower()]
    if name not in STRATEGIES:
        load_strategy(name, Reads())
    return name


def strategy_digest(name: str) -> str:
    """Digests the Python behind a strategy of the user's own. It is empty for a built-in one."""
    return "" if name in STRATEGIES else digest([*map(content_digest, own_strategies().values())])


class Search:
    """Proposes the starts, then the strategy's candidates, each once. Results may come in late."""

    def __init__(
        self, space: SearchSpace, strategy: str, seed: int, starts: Sequence[Candidate] = ()
    ) -> None:
        self._history: list[Observation] = []
        self._places: dict[str, int] = {}  # each candidate's index in the history, by its name
        self.reads = Reads(folders=[FOLDER.absolute()])  # by a strategy of the user's own
        propose = STRATEGIES.get(strategy) or load_strategy(strategy, self.reads)
        if propose is by_model:
            propose = partial(by_model, has_starts=bool(starts))
        self._offers = itertools.chain(starts, propose(space, self._history, seed))

    def propose(self) -> Candidate | None:
        """Returns the next candidate to try, or None if all have been proposed or observed."""
        candidate = next((offer for offer in self._offers if offer.name not in self._places), None)
        if candidate:
            self.observe(candidate, None)
        return candidate

    def observe(self, candidate: Candidate, seconds: float | None, build_s: float | None = None) -> None:
        """Records the time of any candidate of the space, whether it was proposed or not."""
        observation = Observation(candidate, seconds, build_s)
        if candidate.name in self._places:
            self._history[self._places[candidate.name]] = observation
        else:
            self._places[candidate.name] = len(self._history)
            self._history.append(observation)
