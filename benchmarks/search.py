"""Replays a search strategy on fully measured spaces.

A file has a column for each parameter, then the time, which is empty where the configuration failed.
A run's score is the best time in the file over the best time that the run found.
"""

import argparse
import csv
import json
import math
import statistics
from pathlib import Path

from cksweep.errors import BadInput, exit_on_error
from cksweep.search.space import SearchSpace
from cksweep.search.strategies import STRATEGIES, Search

Times = dict[tuple[int, ...], float]


def read_space(path: Path) -> tuple[SearchSpace, Times]:
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = [[cell.strip() for cell in row] for row in csv.reader(file) if "".join(row).strip()]
    if len(lines) < 2 or any(len(line) != len(lines[0]) for line in lines):
        raise BadInput(f"{path}: needs a header, and rows with as many cells")
    *columns, last = zip(*lines[1:], strict=True)
    try:
        times = dict(
            zip(zip(*map(numbers, columns), strict=True), (float(t or "inf") for t in last), strict=True)
        )
    except ValueError as error:
        raise BadInput(f"{path}: the last column must hold times: {error}") from None
    if not 0 < min(times.values()) < math.inf:
        raise BadInput(f"{path}: needs a time, and all of them above zero")
    values = {str(at): sorted(set(column)) for at, column in enumerate(zip(*times, strict=True))}
    return SearchSpace({"kernel": values}, lambda _, config: tuple(config.values()) in times), times


def numbers(column: tuple[str, ...]) -> list[int]:
    """Whole numbers as they are; anything else by its place in order."""
    if all(cell.removeprefix("-").isdecimal() for cell in column):
        return [*map(int, column)]
    places = {cell: at for at, cell in enumerate(sorted(set(column)))}
    return [places[cell] for cell in column]


def score(space: SearchSpace, times: Times, strategy: str, trials: int, seed: int) -> float:
    search, found = Search(space, strategy, seed), math.inf
    for _ in range(trials):
        if not (candidate := search.propose()):
            break
        seconds = times[tuple(candidate.config.values())]
        search.observe(candidate, seconds)
        found = min(found, seconds)
    return min(times.values()) / found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.csv")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--strategy", choices=STRATEGIES, default="model")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if min(args.trials, args.seeds) < 1:
        parser.error("--trials and --seeds must be at least 1")
    spaces = {path.stem: read_space(path) for path in args.files}
    scores = {
        name: statistics.mean(score(*space, args.strategy, args.trials, seed) for seed in range(args.seeds))
        for name, space in spaces.items()
    }
    mean = statistics.mean(scores.values())
    if args.json:
        print(json.dumps({"mean": mean, "spaces": scores}))
    else:
        print("\n".join(f"{value:.3f}  {name}" for name, value in [*scores.items(), ("mean", mean)]))


if __name__ == "__main__":
    with exit_on_error():
        main()
