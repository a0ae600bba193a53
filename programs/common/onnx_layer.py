"""One operator in onnxruntime, for the programs' libraries.py."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cksweep.api import Array, Arrays, BadInput


def one_operator(
    onnxruntime: Any, operator: str, x: Array, constants: Arrays, y: Array, **attributes: Any
) -> Callable[[], None]:
    """Returns a call that writes y. The operator takes x and then the constants, which it may pack ahead."""
    try:
        import onnx
    except ImportError:
        raise BadInput("its model is made with onnx, which is not installed") from None
    helper = onnx.helper
    ends = [
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)]
        for name, array in (("x", x), ("y", y))
    ]
    node = helper.make_node(operator, ["x", *constants], ["y"], **attributes)
    weights = [onnx.numpy_helper.from_array(np.array(array), name) for name, array in constants.items()]
    graph = helper.make_graph([node], "layer", ends[0], ends[1], weights)
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    bound = session.io_binding()
    bound.bind_cpu_input("x", x)
    bound.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)
    return lambda: session.run_with_iobinding(bound)
