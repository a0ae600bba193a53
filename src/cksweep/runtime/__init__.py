"""Stored winners on your own pyopencl arrays; docs/export.md shows how.

Unlike the rest of cksweep, this opens OpenCL in the calling process.
"""

from cksweep.errors import BadInput, CksweepError, DeviceError
from cksweep.runtime.kernels import Kernels
from cksweep.runtime.operation import NoKernel, Operation
from cksweep.runtime.queues import open_queue

__all__ = ["BadInput", "CksweepError", "DeviceError", "Kernels", "NoKernel", "Operation", "open_queue"]
