"""What a model must answer on each of its samples, as its reference says, and how far it may be from that."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from cksweep.api import Arrays
from cksweep.devices.link import WorkerError
from cksweep.errors import BadInput
from cksweep.experiments.plan import ModelTask
from cksweep.inference.checking import levels
from cksweep.inference.checking.answers import LIMITS, error_of, typical_size
from cksweep.inference.checking.decisions import decision_of
from cksweep.inference.loaded import LoadedModel
from cksweep.libraries.reference import ModelJob, Reference
from cksweep.models.graph.model import GIVEN
from cksweep.models.operators.int8.conversions import ROUNDING
from cksweep.models.samples import Sample, samples
from cksweep.networks.whole import Lowered

AS_THE_LIBRARY = 4  # a model may err so many times as much as the library's own optimised run of it
AS_ITS_INPUTS = 10  # and on larger values, so many times as much as rounding its inputs moves the answer
LOOSEST = 0.2


class Expectation(NamedTuple):
    """A sample, the reference's tensors for it, and the limit on each output's error."""

    sample: Sample
    tensors: Arrays
    limit: float
    departures: Mapping[str, float] = MappingProxyType({})  # the errors of any wrong checkpoints


class Expectations:
    """Runs the reference on every sample. It is left with the optimised model and the first sample loaded."""

    def __init__(self, parts: Lowered, task: ModelTask, reference: Reference) -> None:
        self._model, self._graph, self._task, self._reference = parts.model, parts.graph, task, reference
        self._outputs = [*parts.graph.output_tensors]
        found = {name: decision_of(tensor) for name, tensor in parts.graph.output_tensors.items()}
        self._decisions = {
            name: decision
            for name, decision in found.items()
            if decision and all(map(parts.model.reference.has, decision.operands))
        }
        operands = (name for decision in self._decisions.values() for name in decision.operands)
        self._wanted = [*dict.fromkeys([*self._outputs, *operands])]
        self._steps = parts.steps.steps
        self._is_quantised = any(node.operator in ROUNDING for node in parts.graph.nodes)
        self._followed: dict[str, tuple[Arrays, Expectation]] = {}  # the last outputs on each sample
        self.first, others = self._first()
        self._sizes: dict[str, float] = {}
        answered = [(sample, tensors) for sample in others if (tensors := self._answer(sample.inputs))]
        rounded = {
            sample.name: self._answer(self._rounded(sample))
            for sample, _ in answered
            if sample.is_larger and not self._is_quantised
        }

        self.library_error = max(self.errors(self.load_optimised(), self.first).values())
        leeway = 0 if self._is_quantised else min(AS_THE_LIBRARY * self.library_error, LOOSEST)
        limit = max(self.first.limit, leeway)
        self.first = self.first._replace(limit=limit)
        self._sizes = {name: typical_size(self.first.tensors[name]) for name in self._outputs}
        self.others = []
        for sample, tensors in answered:
            expectation = Expectation(sample, tensors, limit)
            if moved := rounded.get(sample.name):
                sensitivity = AS_ITS_INPUTS * max(self.errors(moved, expectation).values())
                expectation = expectation._replace(limit=max(limit, sensitivity))
            if expectation.limit <= LOOSEST:  # otherwise no arithmetic of this type has one right answer
                self.others.append(expectation)

    def errors(self, found: Arrays, expectation: Expectation) -> dict[str, float]:
        """Returns each output's error."""
        errors = {}
        is_first = expectation.sample.name == self.first.sample.name
        for name in self._outputs:
            ours, right = found[name], expectation.tensors[name]
            if name in self._decisions and ours.shape == right.shape and ours.size:
                is_near_tie = self._decisions[name].is_near_tie(ours, expectation.tensors, expectation.limit)
                ours = np.where(is_near_tie, right, ours)
            if not is_first and right.dtype.kind == "f" and ours.shape == right.shape:
                ours = np.where(np.isnan(right), right, ours)  # the variation left the model's domain there
            errors[name] = error_of(ours, right, 0.0 if is_first else self._sizes[name])
        return errors | {**expectation.departures}

    def following(self, loaded: LoadedModel, outputs: Arrays, expectation: Expectation) -> Expectation:
        """Returns what a quantised model must answer, given its own roundings. It runs the model again.

        The model has just given `outputs` on the expectation's sample. Any other model's expectation stands.
        """
        if not self._is_quantised:
            return expectation
        sample = expectation.sample
        earlier, followed = self._followed.get(sample.name, (None, expectation))
        if earlier and all(np.array_equal(outputs[name], earlier[name]) for name in outputs):
            return followed
        wanted = levels.checkpoints(self._graph)
        wanted = {name: tensor for name, tensor in wanted.items() if self._model.reference.has(name)}
        ours = levels.stored_checkpoints(loaded, self._steps, wanted)
        sample = sample._replace(given=ours)
        tensors = self.load([*dict.fromkeys([*self._wanted, *ours])], sample)
        self.load_optimised()

        departures = {}
        for name, found in ours.items():
            is_after_hidden = levels.follows_hidden_rounding(wanted[name], ours)
            if found.dtype.kind == "f":
                error = error_of(found, tensors[name])
                is_wrong = error > max(expectation.limit, is_after_hidden * levels.HIDDEN_LIMIT)
            else:
                error = levels.levels_error(found, tensors[name], after_hidden=is_after_hidden)
                is_wrong = error > 0
            if is_wrong:
                departures[name] = error
        floats = (tensor for name, tensor in self._graph.output_tensors.items() if name not in ours)
        is_after_hidden = any(levels.follows_hidden_rounding(tensor, ours) for tensor in floats)
        limit = max(expectation.limit, is_after_hidden * levels.HIDDEN_LIMIT)
        answers = {name: ours.get(name, tensors[name]) for name in self._wanted}
        followed = Expectation(sample, answers, limit, departures)
        self._followed[sample.name] = (
            outputs,
            followed._replace(sample=sample if departures else expectation.sample),
        )
        return followed

    def load_optimised(self) -> Arrays:
        """Loads the model as the library would run it for a user, so that it can be timed."""
        return self.load(self._outputs, self.first.sample, is_optimised=True)

    def load(self, outputs: Sequence[str], sample: Sample, *, is_optimised: bool = False) -> Arrays:
        """Runs the reference, for those of these tensors that it has.

        Beside a local CPU device, it gets as many threads as that has.
        """
        model, device = self._model, self._task.device
        threads = device.compute_units if device.type == "cpu" and not device.remote else 0
        operands = (name for each in model.stand_ins for name in each.reads)
        outputs = [*filter(model.reference.has, dict.fromkeys([*outputs, *operands]))]
        data = model.reference.serialised(outputs, is_exact=not is_optimised, given=[*sample.given])
        inputs = sample.inputs | {GIVEN.format(name): array for name, array in sample.given.items()}
        try:
            self._reference.load_only(ModelJob(data, model.reference.folder, is_optimised, threads))
            return self._run(inputs)
        except WorkerError as error:
            raise BadInput(f"{model.path}: {model.reference.library} cannot run it: {error!s:.400}") from None

    def _run(self, inputs: Arrays) -> Arrays:
        """Runs the loaded reference, and once before that for each node that a user's program computes."""
        stand_ins = self._model.stand_ins
        results = {name: np.zeros(*result) for each in stand_ins for name, result in each.results.items()}

        def run() -> Arrays:
            return self._reference.run(inputs | {GIVEN.format(name): each for name, each in results.items()})

        for stand_in in stand_ins:
            results |= stand_in.computed(run())
        return run()

    def _first(self) -> tuple[Expectation, list[Sample]]:
        """Returns the expectation of the sample that is timed, and the other samples.

        Where seeded floats of both signs give NaN, as under a logarithm, positive ones are taken.
        """
        model, problem = self._model, self._task.problem
        first, *others = samples(model, self._graph, problem.seed)
        tensors = self.load(self._wanted, first)
        if self._count_nan(tensors):
            positive, *variations = samples(model, self._graph, problem.seed, positive=True)
            answer = self._answer(positive.inputs)
            if answer and self._count_nan(answer) < self._count_nan(tensors):
                first, others, tensors = positive, variations, answer
        for name in self._outputs:
            if tensors[name].size and np.isnan(tensors[name]).all():
                raise BadInput(
                    f"{model.path}: on {first.name}, the reference's output {name!r:.80} is all NaN, which "
                    "proves nothing; give inputs that suit the model with --input"
                )
        return Expectation(first, tensors, LIMITS[problem.dtype]), others

    def _count_nan(self, tensors: Arrays) -> int:
        return sum(int(np.isnan(tensors[name]).sum()) for name in self._outputs)

    def _answer(self, inputs: Arrays) -> Arrays | None:
        """Returns the reference's tensors, or None for inputs that the model does not take."""
        try:
            tensors = self._run(inputs)
        except WorkerError:
            return None
        is_void = all(np.isnan(tensors[name]).all() for name in self._outputs)
        return None if is_void else tensors

    def _rounded(self, sample: Sample) -> Arrays:
        """Moves each float of a sample by about as much as rounding it to the model's type would."""
        rng, step = np.random.default_rng(0), float(np.finfo(self._task.problem.dtype).eps)
        return {
            name: np.asarray(each * (1 - step * rng.random(each.shape)), each.dtype)
            if each.dtype.kind == "f"
            else each
            for name, each in sample.inputs.items()
        }
