"""Times language models of well-known sizes, with seeded weights, against llama.cpp.

Usage: language.py FOLDER MODEL... [options of `cksweep infer`]

The peer is llama-bench where it is on the PATH and runs on the device. On an H200 without it, the peer is the
figures below: llama.cpp f5e6915 with CUDA and flash attention, on files of the same sizes and types.
"""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

import seeded_gguf

TESTS = ("pp512", "tg128", "pp512 @ d4096", "tg128 @ d4096")
ON_AN_H200 = {
    "llama2-7b-q4_0": (12_070, 342, 7_900, 288),
    "llama3-8b-q4_k_m": (10_049, 273, 9_112, 254),
    "llama3.2-3b-q8_0": (23_288, 400, 18_958, 364),
    "llama3.2-1b-q4_0": (45_816, 995, 36_099, 921),
}


def measured(folder, name, options):
    path = folder / f"{name}.gguf"
    if not path.exists():
        seeded_gguf.write_seeded(seeded_gguf.MODELS[name], path)
    command = [sys.executable, "-m", "cksweep", "infer", path, "--results", folder / "results", "--json"]
    return json.loads(subprocess.run([*command, *options], stdout=subprocess.PIPE).stdout)["results"]


def main(folder, *words):
    names = [*takewhile(lambda word: not word.startswith("-"), words)]
    Path(folder).mkdir(parents=True, exist_ok=True)
    ratios = defaultdict(list)
    for name in names:
        for result in measured(Path(folder), name, words[len(names) :]):
            device = result["device"]["name"]
            known = dict(zip(TESTS, ON_AN_H200.get(name, ()), strict=False)) if "H200" in device else {}
            print(f"{name} on {device}: {result['status']} {result['message']}")
            for test in result["tests"]:
                ours, theirs = test["tokens_per_s"], test["llama_cpp_tokens_per_s"] or known.get(test["test"])
                print(
                    f"  {test['test']}: {ours:,.1f}"
                    + (f", {ours / theirs:.2f} of llama.cpp" if theirs else "")
                )
                if theirs:
                    ratios[device, test["test"]].append(ours / theirs)
    for (device, test), own in ratios.items():
        print(
            f"{device}, {test}: {statistics.geometric_mean(own):.2f} over {len(own)}, at least {min(own):.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
