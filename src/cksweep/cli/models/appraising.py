"""What `cksweep infer` adds for choosing among models: their accuracy, first result and sustained speed."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cksweep.api import Arrays
from cksweep.catalog.description import InputSpec
from cksweep.catalog.loading import Catalog
from cksweep.errors import BadInput, DeviceError, located, warn
from cksweep.experiments.plan import Plan
from cksweep.experiments.work import whole_models
from cksweep.formats.entries import shape_text
from cksweep.formats.hub import fetched
from cksweep.formats.text import read_text
from cksweep.problems.network import Reading
from cksweep.problems.problem import WholeModel
from cksweep.problems.variables import Variables
from cksweep.report import cells
from cksweep.report.output.terminal import console, say
from cksweep.store.merging import public_name
from cksweep.store.records import any_outcome, write_record
from cksweep.store.schema import ModelRecord
from cksweep.support.stats import tails

if TYPE_CHECKING:
    from cksweep.inference.accuracy import ReferenceAnswers
    from cksweep.inference.language.accuracy import TextAnswers

ONLY_ON_A_TEXT = "a language model's accuracy needs a text as --samples, and only GGUF files beside it"
SUSTAIN = InputSpec(type="float", min=0.1, max=3600)


def add_options(command: ArgumentParser) -> None:
    add = command.add_argument_group("choosing among models").add_argument
    add(
        "--reference", type=Path, metavar="MODEL", help="what accuracy is against (with --samples, the first)"
    )
    add(
        "--samples",
        type=Path,
        metavar="F.npz",
        help="inputs for the accuracy, counted by one more first axis; for language models, a text",
    )
    add(
        "--sustain",
        metavar="SECONDS",
        help="then run each for so long, and give the speed that it settles at",
    )


class Appraisal:
    """Reads the models of a command line, and refuses all bad input before anything is measured."""

    def __init__(self, args: Namespace, reading: Reading, variables: Variables, catalog: Catalog) -> None:
        self._catalog = catalog
        with located(f"--sustain {args.sustain}"):
            self._sustain_s = None if args.sustain is None else float(SUSTAIN.parse(args.sustain))
        self._compares = bool(args.reference or args.samples) or len(args.models) > 1
        self._answers: ReferenceAnswers | None = None
        self._text: TextAnswers | None = None
        if args.samples and is_gguf(args.models[0]):
            self.problems = _models(args.models, reading, variables)
            self._read_text(args, reading)
        else:
            self._read_tensors(args, reading, variables)

    def _read_tensors(self, args: Namespace, reading: Reading, variables: Variables) -> None:
        given: list[Arrays] = []
        if args.samples:
            from cksweep.inference.accuracy import read_samples  # the other commands need no onnx

            with located(f"--samples {args.samples}"):
                given = read_samples(args.samples)
        if given and not (reading.input_shape or reading.sample):
            shapes = {name: array.shape for name, array in given[0].items() if array.ndim}
            reading = reading.model_copy(update={"input_shape": shapes})
            with located(f"--samples {args.samples}"):
                self.problems = [_briefly_named(each) for each in _models(args.models, reading, variables)]
        else:
            self.problems = _models(args.models, reading, variables)
        if reference := args.reference or (args.models[0] if given else None):
            from cksweep.inference.accuracy import reference_answers

            if any(problem.is_language for problem in self.problems):
                raise BadInput(ONLY_ON_A_TEXT)
            with located(f"--reference {reference}" if args.reference else f"--samples {args.samples}"):
                reading = reading.with_batch_of(variables)
                self._answers = reference_answers(reference, reading, given, self.problems, self._catalog)

    def _read_text(self, args: Namespace, reading: Reading) -> None:
        from cksweep.inference.language.accuracy import text_answers

        reference = args.reference or args.models[0]
        if not all(map(is_gguf, [reference, *args.models])):
            raise BadInput(ONLY_ON_A_TEXT)
        with located(f"--samples {args.samples}"):
            self._text = text_answers(reference, args.models, reading, read_text(args.samples))

    def run(self, plan: Plan) -> None:
        """Adds what was asked for to the record of each model that was right."""
        for task in plan.models if self._compares or self._sustain_s else ():
            record = any_outcome(task, plan.results)
            if isinstance(record, ModelRecord) and record.best and record.model:
                figures = self._language_figures if task.problem.is_language else self._figures
                run = record.model.model_copy(update=figures(record))
                write_record(record.model_copy(update={"model": run}), plan.results)

    def _sustained(
        self, record: ModelRecord, sample: Callable[[int], list[float]], outputs: Callable[[], Arrays]
    ) -> dict[str, Any]:
        """Runs a model for as long as was asked, after which its `outputs` must be as before."""
        from cksweep.inference.sustaining import sustain

        if not self._sustain_s:
            return {}
        device, title = record.task.device, cells.title(record)
        say(console(stderr=True), f"Running {title} on {device.id} for {self._sustain_s:g} s.")
        before = outputs()
        sustained, runs = sustain(sample, device, self._sustain_s)
        if any(array.tobytes() != before[name].tobytes() for name, array in outputs().items()):
            raise DeviceError(f"{device.id} gave other outputs of {title} at the end of the sustained run")
        return {"sustained": sustained, **tails(runs)}

    def _language_figures(self, record: ModelRecord) -> dict[str, Any]:
        from cksweep.inference.language.decoding import DecoderCall
        from cksweep.inference.language.generating import loaded_decoder
        from cksweep.inference.rerunning import as_recorded
        from cksweep.models.graph.language import DECODE

        if not (self._sustain_s or self._text):
            return {}
        parts, executable = as_recorded(record, record.task, self._catalog)
        start, room = DecoderCall(DECODE, 0, [0]), int(record.task.problem.inputs["context"])
        with loaded_decoder(record.task, parts.steps, executable) as decoder:

            def tokens(count: int) -> list[float]:
                decoder.feed(start)
                return decoder.loaded.sample(min(count, room), DECODE)

            def first_logits() -> Arrays:
                decoder.run(start)
                return {"logits": decoder.logits()}

            found = self._sustained(record, tokens, first_logits)
            return found | ({"accuracy": self._text.accuracy(decoder)} if self._text else {})

    def _figures(self, record: ModelRecord) -> dict[str, Any]:
        from cksweep.export.cold_start import first_result_s
        from cksweep.inference.rerunning import reloaded

        device, title = record.task.device, cells.title(record)
        with reloaded(record, self._catalog) as (parts, loaded, inputs):
            found = self._sustained(record, loaded.sample, loaded.outputs)

            def outputs_for(sample: Arrays) -> Arrays:
                loaded.feed(sample)
                loaded.sample(1)
                return loaded.outputs()

            if self._answers:
                found["accuracy"] = self._answers.accuracy(parts.model, parts.graph, outputs_for)
        assert record.model
        if self._compares and not (device.remote or record.model.first_result_s):
            try:
                found["first_result_s"] = first_result_s(record, inputs, self._catalog)
            except DeviceError as error:
                warn(f"{device.id}: {title}: {error}")
        return found


def is_gguf(path: Path) -> bool:
    with fetched(path).open("rb") as file:
        return file.read(4) == b"GGUF"


def _models(paths: list[Path], reading: Reading, variables: Variables) -> list[WholeModel]:
    """Reads each model once. Files of one name are told apart by their folders."""
    uses = Counter(path.name for path in {path.resolve(): path for path in paths}.values())
    names = (
        f"{public_name(path.absolute().parent.name)}/{path.name}" if uses[path.name] > 1 else ""
        for path in paths
    )
    found = [
        each
        for path, name in zip(paths, names, strict=True)
        for each in whole_models(path, reading, variables, name)
    ]
    distinct: dict[str, WholeModel] = {}
    for problem in found:
        first = distinct.setdefault(problem.key, problem)
        if first is not problem:
            warn(f"{problem.label} is the same model as {first.label}, and is run once")
    return [*distinct.values()]


def _briefly_named(problem: WholeModel) -> WholeModel:
    """Names a model by its inputs' distinct shapes, which the samples gave and the user did not."""
    shapes = problem.source.get("input_shape", {})
    in_full = ", ".join(f"{name}={shape_text(shape)}" for name, shape in shapes.items())
    brief = ", ".join(dict.fromkeys(map(shape_text, shapes.values())))
    return problem.model_copy(update={"label": problem.label.replace(in_full, brief)})
