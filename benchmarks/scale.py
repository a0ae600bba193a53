"""The search's own cost over a long run in a constrained space of 10^8 points, with made-up times."""

import argparse
import resource
import statistics
import time

from cksweep.search.space import SearchSpace
from cksweep.search.strategies import Search

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trials", type=int, default=1000)
space = SearchSpace({"kernel": dict.fromkeys("abcdefgh", range(1, 11))}, lambda _, c: c["a"] * c["b"] <= 32)
search, taken = Search(space, "model", 1), []
for _ in range(parser.parse_args().trials):
    began = time.perf_counter()
    candidate = search.propose()
    taken.append(1e3 * (time.perf_counter() - began))
    search.observe(candidate, 1 + sum((v - at) ** 2 for at, v in enumerate(candidate.config.values(), 1)))
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"a proposal: {statistics.median(taken):.1f} ms, at most {max(taken):.1f} ms; memory {peak:.0f} MiB")
