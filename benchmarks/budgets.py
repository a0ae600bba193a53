"""How long a suite takes on one device from empty caches, and what a longer search would still gain."""

import argparse
import csv
import os
import subprocess
import sys
import time
from pathlib import Path

from cksweep.files import SNAKEFILE
from cksweep.report import cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a new folder")
    parser.add_argument("--suite", default="resnet50")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--trials", type=int, nargs="+", default=[40, 200], help="each continues the last")
    args = parser.parse_args()
    caches = args.results.resolve() / "cache" / "driver"
    caches.mkdir(parents=True)
    variables = {"CK_DEVICE": args.device, "CUDA_CACHE_PATH": str(caches), "POCL_CACHE_DIR": str(caches)}
    for trials in args.trials:
        config = [f"suite={args.suite}", f"trials={trials}", "seconds=1000000", f"results={args.results}"]
        command = [sys.executable, "-m", "snakemake", "-s", str(SNAKEFILE), "all", "--config", *config]
        began = time.monotonic()
        subprocess.run(command, env=os.environ | variables, stdout=subprocess.DEVNULL, check=True)
        seconds = time.monotonic() - began
        with (args.results / "tables" / "all.csv").open(newline="") as file:
            total = sum(float(row["median_s"]) * int(row["repeats"]) for row in csv.DictReader(file))
        print(
            f"{trials} trials: {seconds:.0f} s of tuning; the network takes {cells.duration(total)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
