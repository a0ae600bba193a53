"""onnxruntime or LiteRT running a whole model on the host, in a process of its own.

It speaks the workers' frames. LOAD loads the job in a file. RUN takes inputs from that file and leaves the
outputs there. LAUNCH times the model on the last inputs.
"""

import os
import pickle
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from cksweep.api import Arrays
from cksweep.devices.link import Link
from cksweep.devices.protocol import Code, Reply, detach, serve
from cksweep.libraries.process import wait_until_idle
from cksweep.problems.limits import limit_memory

TFLITE = b"TFL3"  # the second word of such a file


class ModelJob(NamedTuple):
    """A model, and how to run it."""

    model: bytes
    folder: Path  # of its external weights
    is_optimised: bool
    threads: int  # 0 leaves it to the library


class Reference:
    """The host's side of the process. Each request may take `limit_s`."""

    def __init__(self, limit_s: float) -> None:
        self._limit_s = limit_s
        self._folder = tempfile.TemporaryDirectory(prefix="cksweep-reference-")
        self._file = Path(self._folder.name, "exchange")
        self._link = self._start()

    def _start(self) -> Link:
        return Link([sys.executable, "-P", "-m", __name__], dict(os.environ, PYTHONWARNINGS="ignore"))

    def load(self, job: ModelJob, inputs: Arrays) -> Arrays:
        """Loads a model in place of the last, and returns its outputs for the inputs."""
        self.load_only(job)
        return self.run(inputs)

    def load_only(self, job: ModelJob) -> None:
        self._job = job
        self._send(Code.LOAD, tuple(job))

    def run(self, inputs: Arrays) -> Arrays:
        """Returns the loaded model's outputs. If earlier inputs ended the process, it is started again."""
        if self._link.is_busy:
            self._send(Code.LOAD, tuple(self._job))
        self._send(Code.RUN, inputs)
        outputs: Arrays = pickle.loads(self._file.read_bytes())
        return outputs

    def _send(self, code: Code, content: object) -> None:
        if self._link.is_busy:  # the last request was never answered
            self._link.close()
            self._link = self._start()
        self._file.write_bytes(pickle.dumps(content))
        self._link.allow(self._limit_s)
        self._link.call(code, [str(self._file)])

    def sample(self, count: int) -> list[float]:
        """Returns the seconds of each of so many runs."""
        self._link.allow(self._limit_s)
        return [nanoseconds / 1e9 for nanoseconds in self._link.call(Code.LAUNCH, [count])]

    def close(self) -> None:
        self._link.close()
        self._folder.cleanup()


class _OnOnnxRuntime:
    def __init__(self, job: ModelJob) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        if not job.is_optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry(
                "session.disable_prepacking", "1"
            )  # a second copy of the weights
        options.intra_op_num_threads = job.threads
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(job.folder)
        )
        self._session = onnxruntime.InferenceSession(job.model, options, ["CPUExecutionProvider"])

    def answer(self, inputs: Arrays) -> Arrays:
        self._inputs = inputs
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))

    def repeat(self) -> None:
        self._session.run(None, self._inputs)


class _OnLiteRt:
    """LiteRT's interpreter, which gives what it can to XNNPACK."""

    def __init__(self, job: ModelJob) -> None:
        from ai_edge_litert.interpreter import Interpreter

        threads = job.threads or psutil.cpu_count(logical=False)
        self._interpreter = Interpreter(model_content=job.model, num_threads=threads)
        self._interpreter.allocate_tensors()
        self.repeat = self._interpreter.invoke

    def answer(self, inputs: Arrays) -> Arrays:
        interpreter = self._interpreter
        ports = interpreter.get_input_details()
        for port in ports:
            if tuple(port["shape"]) != inputs[port["name"]].shape:
                interpreter.resize_tensor_input(port["index"], inputs[port["name"]].shape)
        interpreter.allocate_tensors()
        for port in ports:
            interpreter.set_tensor(port["index"], inputs[port["name"]])
        interpreter.invoke()
        return {
            port["name"]: interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()
        }


class _Server:
    def load(self, name: bytes) -> None:
        job = ModelJob(*pickle.loads(Path(name.decode()).read_bytes()))
        vars(self).pop("_model", None)  # so that two are never held at once
        self._model = _OnLiteRt(job) if job.model[4:8] == TFLITE else _OnOnnxRuntime(job)

    def run(self, name: bytes) -> None:
        file = Path(name.decode())
        file.write_bytes(pickle.dumps(self._model.answer(pickle.loads(file.read_bytes()))))

    def launch(self, count: int) -> Reply:
        reply: Reply = []
        for _ in range(count):
            began = time.perf_counter_ns()
            self._model.repeat()
            reply.append(time.perf_counter_ns() - began)
        wait_until_idle()
        return reply


def _refusal(error: Exception) -> Reply:
    return [
        0,
        re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ ", "", " ".join(str(error).split())),
    ]


if __name__ == "__main__":
    limit_memory()
    serve(_Server(), detach(), _refusal)
