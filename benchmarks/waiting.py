"""Times how long a person waits for an answer, from cold caches and at the default budget.

Writing the models needs: pip install torch torchvision safetensors huggingface_hub.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from cksweep.files import DATA_ROOT

DTYPES = {
    "convnext": "float16",
    "mobilenet-large": "float16",
    "resnet18": "float32",
    "mobilenet-small": "float32",
}
CKSWEEP = [sys.executable, "-m", "cksweep"]
CACHES = ("XDG_CACHE_HOME", "CUDA_CACHE_PATH", "POCL_CACHE_DIR", "UV_CACHE_DIR")


def timed(command: list[str], folder: Path, **variables: str) -> tuple[float, str]:
    """Runs a command with every cache inside `folder`. Returns its seconds and its output."""
    caches = {name: str(folder / ".caches" / name) for name in CACHES}
    began = time.monotonic()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | caches | variables, text=True, capture_output=True
    )
    seconds = time.monotonic() - began
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    for forecast in re.findall(r"Expect\s+about\s+\d+\s+\w+", done.stdout + done.stderr):
        print(*forecast.split())
    return seconds, done.stdout


def model_file(name: str, folder: Path) -> Path:
    path = folder.resolve() / f"{name}.onnx"
    if not path.exists():
        from whole_models import written  # it needs PyTorch

        written(name, path.parent)
    return path


def infer(name: str, folder: Path, args: argparse.Namespace, options: list[str]) -> None:
    """Times `infer` with nothing stored, and then with every layer stored."""
    path = model_file(name, args.models)
    command = [*CKSWEEP, "infer", str(path), "--json", "--device", args.device, *options]
    modules = os.pathsep.join([str(args.source.resolve() / "src"), os.environ.get("PYTHONPATH", "")])
    run = partial(timed, folder=folder, CK_DTYPE=DTYPES[name], PYTHONPATH=modules)
    for state in ("cold", "with every layer stored"):
        for record in folder.glob("results/store/*/model/*/*.json"):
            record.unlink()
        seconds, output = run(command)
        (result,) = json.loads(output)["results"]
        run_ms = 1000 * result["median_s"]
        tuned_ms = 1000 * sum(layer["seconds"] for layer in result["layers"] if layer["problem"])
        print(f"{name} on {result['device']['name']}, {state}: {seconds:.1f} s")
        print(f"  a run takes {run_ms:.4g} ms, and its tuned layers {tuned_ms:.4g} ms", *result["doubts"])
    if args.keep:
        whole = ["--whole", "--network", str(path), "--device", args.device]
        run([*CKSWEEP, "export", *whole, str(args.keep.resolve() / name)])


def first_sweep(folder: Path, args: argparse.Namespace) -> None:
    """Times the README's two steps in a fresh clone."""
    subprocess.run(["git", "clone", "--quiet", str(args.source), str(folder)], check=True)
    print(f"env/run's set-up: {timed(['env/run', 'true'], folder)[0]:.1f} s")
    print(f"the first snakemake all: {timed(['env/run', 'snakemake', 'all'], folder)[0]:.1f} s")
    if args.keep:
        kept = args.keep.resolve() / "sweep"
        timed(["env/run", "cksweep", "export", "--device", args.device, str(kept)], folder)


def each_command(folder: Path, args: argparse.Namespace) -> None:
    """Times the commands one after another, in a workspace with a small model and in one with a large one."""
    on_device = f"--device {args.device}"
    small, large = DATA_ROOT / "examples/lenet.prototxt", model_file("detr", args.models)
    for model, product in ((small, "60x70:70x90"), (large, "3000x2500:2500x3500")):
        workspace = folder / model.stem
        workspace.mkdir()
        shutil.copy(model, workspace)
        for command in (
            f"problems {model.name}",
            f"run {product} {on_device}",
            f"infer {model.name} {on_device}",
            f"export --whole --network {model.name} {on_device} out",
            "report",
            "compare results results",
            "pack all.tar.gz",
        ):
            print(f"{command}: {timed([*CKSWEEP, *command.split()], workspace)[0]:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other option is passed on to infer.")
    parser.add_argument("lines", nargs="+", choices=[*DTYPES, "sweep", "commands"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", type=Path, default=Path(), help="the folder that keeps the ONNX files")
    parser.add_argument("--source", type=Path, default=DATA_ROOT, help="the checkout of cksweep to time")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="export the winners there, for rematch.py")
    args, options = parser.parse_known_args()
    for line in args.lines:
        with tempfile.TemporaryDirectory() as folder:
            if line == "sweep":
                first_sweep(Path(folder), args)
            elif line == "commands":
                each_command(Path(folder), args)
            else:
                infer(line, Path(folder), args, options)


if __name__ == "__main__":
    main()
