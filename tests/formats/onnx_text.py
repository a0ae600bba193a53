"""Makes ONNX models from the onnx package's text form."""

import numpy as np
import onnx
from onnx import numpy_helper, parser


def parsed(graph, opset=17, **weights):
    """A tuple among `weights` is the shape of some floats. Anything else is an array."""
    opsets = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> net {graph}")
    for name, value in weights.items():
        array = np.ones(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def saved(graph, opset=17, **weights):
    onnx.save(parsed(graph, opset, **weights), "net.onnx")
    return "net.onnx"


def total(listed):
    return sum(each["flops"] * each["repeats"] for each in listed)


def descriptors(listed):
    """Each problem in benchdnn's words, without its name."""
    return [each["descriptor"] and each["descriptor"].partition('_n"')[0] for each in listed]
