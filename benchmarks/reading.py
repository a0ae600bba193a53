"""Times `cksweep problems FILE --json` on generated files of many different problems, in each format."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from onnx import TensorProto, helper


def sizes(count):
    """Distinct pairs of input and output channels."""
    return [(1 + at % 1000, 1 + at // 1000) for at in range(count)]


def benchdnn(count):
    return "".join(f'mb1ic{c}ih28oc{n}oh28kh3ph1n"net:conv{c}_{n}"\n' for c, n in sizes(count)).encode()


def boda(count):
    return "".join(
        f"(str_vals=(type=Convolution),nda_vals=(biases=(dims=(out_chan={n})),"
        f"filts=(dims=(out_chan={n},in_chan={c},y=3,x=3)),in=(dims=(img=1,chan={c},y=28,x=28)),"
        "in_pad=(tn=none,dims=(y=1,x=1)),kern_sz=(tn=none,dims=(y=3,x=3)),"
        f"out=(dims=(img=1,chan={n},y=28,x=28)),stride=(tn=none,dims=(y=1,x=1)),out_chans=(tn=uint32_t,v={n})))\n"
        for c, n in sizes(count)
    ).encode()


def caffe(count):
    layers = (
        f'layer {{\n  name: "c{at}"\n  type: "Convolution"\n  bottom: "b{at}"\n  top: "b{at + 1}"\n'
        f"  convolution_param {{\n    num_output: {1 + at % 997}\n    kernel_size: 3\n    pad: 1\n  }}\n}}\n"
        for at in range(count)
    )
    return ('input: "b0"\ninput_shape { dim: [1, 3, 28, 28] }\n' + "".join(layers)).encode()


def onnx(count):
    nodes = [helper.make_node("Conv", [f"b{at}", "w"], [f"b{at + 1}"], pads=[1] * 4) for at in range(count)]
    shapes = {"b0": ["batch", 8, 28, 28], "w": [8, 8, 3, 3]}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    return helper.make_model(helper.make_graph(nodes, "chain", inputs, [])).SerializeToString()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=100_000, help="in each file (default 100,000)")
    count = parser.parse_args().problems
    print("| format | MB | seconds |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for make in (benchdnn, boda, caffe, onnx):
            size = (path := Path(folder, "file")).write_bytes(make(count))
            began = time.perf_counter()
            command = [sys.executable, "-m", "cksweep", "problems", path, "--json"]
            listing = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            seconds = time.perf_counter() - began
            assert sum(not entry["unsupported"] for entry in json.loads(listing)) == count
            print(f"| {make.__name__} | {size / 1e6:.1f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
