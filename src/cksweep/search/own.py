"""Strategies of the user's own: ./strategies/NAME.py, with a generator `search(space, history, seed)`."""

import runpy
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.program import users_code
from cksweep.errors import BadInput
from cksweep.search.space import Observation, SearchSpace

FOLDER = Path("strategies")
MOST_IDLE = 100_000  # offers in a row that are invalid or already tried, after which a strategy has ended


def own_strategies() -> dict[str, Path]:
    """Finds the user's strategies by name."""
    return {path.stem: path.absolute() for path in sorted(FOLDER.glob("*.py"))}


def load_strategy(name: str) -> Callable[[SearchSpace, Sequence[Observation], int], Iterator[Candidate]]:
    """Runs a strategy's file, and returns its `search` with every offer checked."""
    path = own_strategies().get(name, FOLDER / f"{name}.py")
    with users_code(path, path):
        search = runpy.run_path(str(path)).get("search")
    if not callable(search):
        raise BadInput(f"{path} has no function search(space, history, seed)")

    def checked(space: SearchSpace, history: Sequence[Observation], seed: int) -> Iterator[Candidate]:
        tried: set[str] = set()
        idle = 0
        with users_code(path, path):
            for offer in search(space, history, seed):
                candidate = _candidate(offer, space, path)
                tried.update(seen.candidate.name for seen in history[len(tried) :])
                if candidate.name not in tried and space.valid(candidate):
                    idle = 0
                    yield candidate
                elif (idle := idle + 1) > MOST_IDLE:
                    return

    return checked


def _candidate(offer: object, space: SearchSpace, path: Path) -> Candidate:
    """Reads an offer, which must be a point of the space."""
    pair = (offer.variant, offer.config) if isinstance(offer, Candidate) else offer
    match pair:
        case (str(variant), Mapping() as config) if variant in space.values:
            values = space.values[variant]
            if config.keys() == values.keys() and all(config[key] in values[key] for key in values):
                # The listed value, since an equal one may be NumPy's.
                listed = {key: own[own.index(config[key])] for key, own in values.items()}
                return Candidate(variant=variant, config=listed)
    raise BadInput(f"{path}: search() must yield (variant, config) from space.values, not {offer!r:.200}")
