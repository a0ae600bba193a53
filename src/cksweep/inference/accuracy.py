"""How near a model comes to a reference model, on the user's samples.

The check of a model holds it to its own file. This says what a smaller or a quantised file has lost.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.catalog.loading import Catalog
from cksweep.devices.link import WorkerError
from cksweep.errors import BadInput, unknown
from cksweep.formats.entries import shape_text
from cksweep.libraries.reference import ModelJob, Reference
from cksweep.models.graph.graph import Graph
from cksweep.models.graph.language import LanguageModel
from cksweep.models.graph.model import Model
from cksweep.models.passes import simplified
from cksweep.models.samples import given_inputs, samples
from cksweep.models.steps import Target
from cksweep.networks.reading import import_models
from cksweep.networks.whole import lowered
from cksweep.problems.network import Reading
from cksweep.problems.problem import WholeModel
from cksweep.store.schema import Accuracy

PATIENCE_S = 600.0  # for onnxruntime to load the reference, or to run it once


def read_samples(path: Path) -> list[Arrays]:
    """Reads an .npz file whose arrays count the samples along their first axis."""
    with path.open("rb") as file:
        try:
            arrays = dict(np.load(file).items())
        except Exception:  # a damaged archive can raise almost anything
            raise BadInput("not an .npz file of numeric arrays, as numpy.savez writes") from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise BadInput(f"{name} is not an array of numbers")
    counts = {len(array) if array.ndim else 0 for array in arrays.values()}
    if len(counts) != 1 or 0 in counts:
        raise BadInput("every array needs a first axis that counts the samples, and as many as the others")
    return [{name: np.asarray(array[at]) for name, array in arrays.items()} for at in range(counts.pop())]


class ReferenceAnswers:
    """The reference model's first output on each sample, as onnxruntime computes it from the file's nodes.

    Inputs that the samples leave out are seeded, and without any sample there is one seeded one.
    """

    def __init__(self, model: Model, given: list[Arrays], seed: int) -> None:
        if model.defect:
            raise BadInput(f"{model.path}: {model.defect}")
        self._name, graph = model.path.name, simplified(model)
        for name in (name for sample in given[:1] for name in sample if name not in graph.input_tensors):
            raise unknown("input", name, graph.input_tensors)
        seeded = samples(model, graph, seed)[0].inputs
        self._samples = [seeded | sample for sample in given] or [seeded]
        output = next(iter(graph.output_tensors))
        job = ModelJob(model.reference.serialised([output], is_exact=True), model.reference.folder, False, 0)
        first, *others = (_inputs_for(model, graph, sample) for sample in self._samples)
        with closing(Reference(PATIENCE_S)) as reference:
            try:
                self._answers = [
                    each[output] for each in (reference.load(job, first), *map(reference.run, others))
                ]
            except WorkerError as error:
                raise BadInput(f"{model.path}: onnxruntime cannot run it: {error!s:.400}") from None
        if not all(np.isfinite(answer).all() and answer.size for answer in self._answers):
            raise BadInput(f"{model.path}: its output {output!r:.80} is empty, infinite or NaN on a sample")

    def require_comparable(self, model: Model, graph: Graph) -> None:
        """Refuses a model with other inputs than the reference, or whose first output has another shape."""
        _inputs_for(model, graph, self._samples[0])
        ours, theirs = next(iter(graph.output_tensors.values())).known_sizes, self._answers[0].shape
        if tuple(ours) != theirs:
            shapes = f"{shape_text(ours)}, and that of {self._name} is {shape_text(theirs)}"
            raise BadInput(f"the first output of {model.path} is {shapes}")

    def accuracy(self, model: Model, graph: Graph, run: Callable[[Arrays], Arrays]) -> Accuracy:
        """Holds a model against the answers. `run` gives its outputs for some inputs."""
        output = next(iter(graph.output_tensors))
        found = (run(_inputs_for(model, graph, sample))[output] for sample in self._samples)
        cosines, top1s = zip(*map(agreement, found, self._answers), strict=True)
        return Accuracy(
            reference=self._name,
            basis=hashlib.sha256(np.stack(self._answers).tobytes()).hexdigest()[:16],
            samples=len(self._samples),
            cosine=float(np.mean(cosines)),
            top1=float(np.mean(top1s)),
        )


def reference_answers(
    path: Path, reading: Reading, given: list[Arrays], problems: Sequence[WholeModel], catalog: Catalog
) -> ReferenceAnswers:
    """Runs the reference, and refuses it unless each of these models can be held against it."""
    seed = problems[0].seed
    model, *others = import_models(path, reading, seed)
    if isinstance(model, LanguageModel):
        raise BadInput("a language model can be the reference only of language models")
    if others:
        raise BadInput("accuracy is measured at one size, so --input-shape takes no list with it")
    answers = ReferenceAnswers(model, given, seed)
    for problem in problems:
        parts = lowered(problem, Target(), catalog)
        answers.require_comparable(parts.model, parts.graph)
    return answers


def _inputs_for(model: Model, graph: Graph, sample: Arrays) -> Arrays:
    """Returns a sample in a model's own types."""
    for name, tensor in graph.input_tensors.items():
        if name not in sample:
            raise BadInput(f"{model.path} has the input {name!r:.80}, which the reference has not")
        if sample[name].shape != tuple(tensor.known_sizes):
            shapes = f"{shape_text(tensor.known_sizes)}, and a sample is {shape_text(sample[name].shape)}"
            raise BadInput(f"the input {name!r:.80} of {model.path} is {shapes}")
    return given_inputs(replace(model, sample=sample), graph)


def agreement(found: Array, right: Array) -> tuple[float, float]:
    """Returns the cosine of two outputs, and the share of their rows whose largest element is the same.

    An output that has overflowed, or is NaN, agrees in nothing.
    """
    found, right = (np.atleast_1d(each).astype(np.float64) for each in (found, right))
    if not np.isfinite(found).all():
        return 0.0, 0.0
    lengths = np.linalg.norm(found) * np.linalg.norm(right)
    cosine = np.vdot(found, right) / lengths if lengths else np.array_equal(found, right)
    return min(float(cosine), 1.0), float(np.mean(found.argmax(-1) == right.argmax(-1)))
