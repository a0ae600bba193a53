"""The memory and time that it takes to export a whole model, and to get its first result in Python and C.

Each step is a process of its own, whose peak resident memory includes a CPU device's buffers. Without a
model, it takes a chain of products with seeded weights. It needs a C compiler.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from multiprocessing import Process
from pathlib import Path

from cksweep.devices.client import driver_environment
from cksweep.devices.drivers import bundled_loader
from cksweep.devices.selection import select, usable_devices
from cksweep.files import DATA_ROOT

WIDTH = 2048
FIRST_RESULT = """
import numpy as np
from cksweep.runtime import Kernels, open_queue
model = Kernels(open_queue(), "export").model()
model.run({name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in model.inputs.items()})
"""


def write_chain(megabytes: int) -> None:
    import numpy as np
    import onnx

    count = megabytes * 10**6 // (4 * WIDTH**2)
    nodes = " ".join(f"x{at + 1} = MatMul(x{at}, w{at})" for at in range(count))
    graph = f"chain (float[16, {WIDTH}] x0) => (float[16, {WIDTH}] x{count}) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')
    rng = np.random.default_rng(0)
    for at in range(count):
        weights = (rng.random((WIDTH, WIDTH), np.float32) - 0.5) * (12 / WIDTH) ** 0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, f"w{at}"))
    onnx.save(model, "chain.onnx", save_as_external_data=True)


def step(name: str, command: list[str], environment: dict[str, str]) -> None:
    began = time.monotonic()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    seconds = round(time.monotonic() - began, 2)
    print(
        json.dumps({"step": name, "seconds": seconds, "peak_mb": usage.ru_maxrss * 1024 // 10**6}), flush=True
    )


def measure(model: Path, options: list[str], pattern: str) -> None:
    device = select(usable_devices(patterns=[pattern]), [pattern])[0]
    environment = os.environ | {"CK_DEVICE": device.id}
    cksweep = [sys.executable, "-m", "cksweep"]
    step("infer", [*cksweep, "infer", str(model), "--trials", "1", *options], environment)
    step("export", [*cksweep, "export", "--whole", "--network", str(model), *options], environment)
    print(
        json.dumps({"device": device.name, "weights_mb": Path("export/weights.bin").stat().st_size // 10**6})
    )

    (operation,) = json.loads(Path("export/manifest.json").read_text())["operations"]
    tensors = operation["buffers"][: operation["tensor_count"]]
    for at, tensor in enumerate(tensors):
        Path(f"{at}.bin").write_bytes(bytes(tensor["bytes"]))
    loader = bundled_loader()
    linking = [loader, f"-Wl,-rpath,{Path(loader).parent}"] if loader else ["-lOpenCL"]
    subprocess.run(["cc", "-O2", "-Iexport", DATA_ROOT / "examples/model.c", *linking, "-omodel"], check=True)
    in_c = ["./model", "export", *(f"{at}.bin" for at in range(len(tensors)))]
    for start in ("first start", "later start"):
        step(f"Python, {start}", [sys.executable, "-c", FIRST_RESULT], environment)
        step(f"C, {start}", in_c, driver_environment(device.library) | {"PYOPENCL_HOME": "."})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--input-shape")
    parser.add_argument("--megabytes", type=int, default=2200, help="of the chain's weights")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    model = args.model and args.model.resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if not model:  # in another process, since a child's peak starts at its parent's
            writer = Process(target=write_chain, args=[args.megabytes])
            writer.start()
            writer.join()
        options = ["--input-shape", args.input_shape] if args.input_shape else []
        measure(model or Path("chain.onnx"), options, args.device)


if __name__ == "__main__":
    main()
