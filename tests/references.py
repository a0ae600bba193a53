"""A program's own reference, and onnxruntime's answer to hold it against."""

import onnxruntime
from helpers import task_for
from onnx import TensorProto, helper

from cksweep.problems.tensors import seeded_inputs


def reference(device, name, inputs, **given):
    """Returns the inputs, of which those not given are seeded, and y."""
    program, task = task_for(name, device, **inputs)
    arrays = seeded_inputs(program, task.problem) | given
    data = {name: a.astype(float) if a.dtype.kind == "f" else a for name, a in arrays.items()}
    return arrays, program.module.reference(task.problem.p, data)["y"]


def by_onnxruntime(operator, arrays, **attributes):
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in arrays.items()}
    inputs = [helper.make_tensor_value_info(name, types[name], arrays[name].shape) for name in arrays]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node(operator, [*arrays], ["y"], **attributes)], "g", inputs, [y])
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)[0]
