"""Times what an application meets: from the start of a new process to an exported model's first result."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cksweep.api import Arrays
from cksweep.catalog.loading import Catalog
from cksweep.devices.selection import reserved
from cksweep.errors import DeviceError
from cksweep.export.header import PREFIX
from cksweep.export.whole_model import export_model
from cksweep.problems.tensors import save
from cksweep.store.schema import ModelRecord

PATIENCE_S = 600
APPLICATION = """
import sys, time, numpy
from cksweep.runtime import Kernels, open_queue
device, export, inputs = sys.argv[1:]
Kernels(open_queue(device), export).model().run(dict(numpy.load(inputs)))
print(time.time())
"""


def first_result_s(record: ModelRecord, inputs: Arrays, catalog: Catalog) -> float:
    """Exports a model of a local device, and runs it once from Python. The driver's cache stays as it is."""
    device = record.task.device
    with tempfile.TemporaryDirectory(prefix="cksweep-cold-") as folder:
        export, arrays = Path(folder, "export"), Path(folder, "inputs.npz")
        export_model([record], export, catalog, builder=None, prefix=PREFIX, embed=False)
        save(arrays, inputs, {})
        command = [sys.executable, "-P", "-c", APPLICATION, device.id, str(export), str(arrays)]
        with reserved(device):
            began = time.time()
            try:
                done = subprocess.run(
                    command, capture_output=True, text=True, errors="replace", timeout=PATIENCE_S
                )
            except subprocess.TimeoutExpired:
                raise DeviceError(f"its export gave no result in {PATIENCE_S} s") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise DeviceError(f"its export failed: {cause}")
    return float(done.stdout.split()[-1]) - began
