"""Writes resnet18.onnx, with the weights that timm publishes on the model hub. Needs huggingface_hub."""

import json
import sys

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper


def weights():
    """Reads a safetensors file: the length of its JSON header, that header, and then the data."""
    data = np.fromfile(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), np.uint8)
    start = 8 + int(data[:8].view("<u8")[0])
    for name, about in json.loads(data[8:start].tobytes()).items():
        if about.get("dtype") == "F32":
            first, end = about["data_offsets"]
            yield numpy_helper.from_array(
                data[start + first : start + end].view("<f4").reshape(about["shape"]), name
            )


def resnet18():
    nodes = []

    def add(operator, name, *operands, **attributes):
        nodes.append(helper.make_node(operator, operands, [name], name, **attributes))
        return name

    def layer(conv, norm, x, side, stride):
        y = add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[side // 2] * 4)
        statistics = (f"{norm}.{name}" for name in ("weight", "bias", "running_mean", "running_var"))
        return add("BatchNormalization", norm, y, *statistics)

    x = add("Relu", "relu", layer("conv1", "bn1", "pixels", 7, 2))
    x = add("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        y = add("Relu", f"{block}.relu1", layer(f"{block}.conv1", f"{block}.bn1", x, 3, stride))
        y = layer(f"{block}.conv2", f"{block}.bn2", y, 3, 1)
        if stride == 2:
            x = layer(f"{block}.downsample.0", f"{block}.downsample.1", x, 1, 2)
        x = add("Relu", f"{block}.relu2", add("Add", f"{block}.sum", x, y))
    x = add("Flatten", "features", add("GlobalAveragePool", "mean", x))
    add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)
    pixels = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "resnet18", [pixels], [logits], [*weights()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


if __name__ == "__main__":
    onnx.save(resnet18(), sys.argv[1] if sys.argv[1:] else "resnet18.onnx")
