"""The stored results; docs/results.md describes each field."""

import statistics
from abc import abstractmethod
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, AliasChoices, AliasPath, Discriminator, Field, Tag

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.description import UNCHECKED
from cksweep.devices.remote.conditions import Conditions
from cksweep.errors import BadInput
from cksweep.experiments.plan import AnyTask, ModelTask, Status, Task, kind_of_task
from cksweep.libraries.lookup import Library
from cksweep.support.documents import Frozen
from cksweep.support.stats import Doubt, Summary, summarise

FORMAT = 1
MODEL_FORMAT = 2  # of a whole model's record, and of a recorded run that holds one

TrialStatus = Literal[
    "ok", "wrong", "out_of_bounds", "build_error", "launch_error", "crashed", "timeout", "skipped"
]
FAILURES = frozenset(get_args(TrialStatus)) - {"ok", "skipped"}
WRONG_ANSWERS = ("wrong", "out_of_bounds")
# What a damaged file in a driver's cache looks like.
DRIVER_FAILURES = ("crashed", "build_error", "launch_error")
Clock = Literal["event", "scaled", "wall", "own"]  # a command reports its own time
# The bounds leave room for any ratio or product of two of these.
Seconds = Annotated[float, Field(ge=1e-12, le=1e9)]
Amount = Annotated[float, Field(ge=0, le=1e30)]


def parse_moment(text: str) -> datetime:
    """Reads a date and time in ISO 8601. Without its time zone it cannot be compared with others."""
    moment = datetime.fromisoformat(text)
    if not moment.tzinfo:
        raise ValueError("no time zone")
    return moment


def _moment(text: str) -> str:
    parse_moment(text)
    return text


def require_known_format(document: object, path: Path, newest: int = FORMAT) -> None:
    """Refuses a document that a newer cksweep wrote."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > newest:
        raise BadInput(
            f"{path} has format {version}, and this cksweep reads up to {newest}. Upgrade cksweep."
        )


class Step(Candidate):
    """A configuration that a search proposed."""

    origin: str = ""  # of a start: "default", or the problem and device that it won on


class Doubted(Frozen):
    """A result with a time, and the reasons to distrust it."""

    doubts: list[Doubt] = Field(default_factory=list)

    @property
    def is_busy(self) -> bool:
        """Says whether other programs' load can have changed its time, or the choice of it as the winner."""
        return "busy" in self.doubts

    def marked(self, *, busy: bool) -> Self:
        """Returns the result, and if `busy`, with that mark and without its ratio to another time."""
        if self.is_busy or not busy:
            return self
        ratios = dict.fromkeys({"speedup", "slowdown"} & type(self).model_fields.keys())
        return self.model_copy(update={"doubts": ["busy", *self.doubts], **ratios})


class Measured(Doubted, Candidate):
    """What trials and winners have in common."""

    check: str = ""  # how its outputs were judged, if not by the usual limits around a reference
    energy_j: float | None = None
    metrics: dict[str, float] = Field(default_factory=dict)  # the program's own
    quirks: list[str] = Field(default_factory=list)  # how the device's arithmetic departs from IEEE's default

    @property
    def is_checked(self) -> bool:
        return self.check != UNCHECKED


class Trial(Measured):
    """The outcome of building, checking and timing one configuration."""

    status: TrialStatus
    median_s: Seconds | None = None
    message: str = ""
    samples: int = 0
    clock: Clock | None = None
    error: float | None = None
    seconds: float = 0.0  # what it cost of the budget
    limit_s: float | None = None  # the deadline that a timeout missed
    conditions: Conditions | None = None  # of a phone, just before
    ci_low_s: Seconds | None = None
    ci_high_s: Seconds | None = None
    build_s: float | None = None

    @property
    def failed(self) -> bool:
        return self.status in FAILURES


class Measurement(Doubted):
    """The time of something whose answer was right: a winner, or a whole model."""

    median_s: Seconds
    ci_low_s: Seconds
    ci_high_s: Seconds
    gflops: Amount
    gbps: Amount
    error: float | None  # None without a reference
    samples_s: list[Seconds]  # one for each round of the final
    clock: Clock
    arithmetic: str
    tolerance: float
    measured_at: Annotated[str, AfterValidator(_moment)]
    conditions: Conditions | None = None  # of a remote, just after
    output_digests: dict[str, str] = Field(default_factory=dict)  # of each output's bytes, on the seeded data
    yardstick_s: Seconds | None = None  # the time of a fixed kernel during the final

    @property
    def time(self) -> Summary:
        return Summary(self.median_s, self.ci_low_s, self.ci_high_s)

    @property
    def is_checked(self) -> bool:
        return True


class Winner(Measured, Measurement):
    """The configuration that won a final, with its measurements and all that it built and launched."""

    ties: list[Candidate] = Field(default_factory=list)
    prepare_s: Amount | None
    constants: list[str] = Field(default_factory=list)  # the inputs that `prepare` takes, outside the time
    power_w: float | None = None
    options: str
    schedule: dict[str, Any]
    launches_s: list[float] = Field(default_factory=list)  # each launch's part; empty by the wall clock


class LibraryRun(Doubted, Library):
    """How a library did on a task's problem, timed in turns with the winner."""

    status: TrialStatus | Literal["unsupported", "unavailable"]
    message: str = ""
    time: Summary | None = None  # the median in seconds, with its 95% interval
    winner_s: Seconds | None = None  # the winner's median in those turns, timed as the library is
    speedup: Summary | None = None  # the library's time over the winner's; None if it is busy
    error: float | None = None
    tolerance: float = 1.0
    reads: list[tuple[str, str]] = Field(default_factory=list)  # by the functions of libraries.py

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    @property
    def library(self) -> Library:
        """Returns the bare library, without the outcome."""
        return Library(**self.model_dump(include=set(Library.model_fields)))


class Attempt(Frozen):
    """What a trial built and launched."""

    options: str
    schedule: dict[str, Any]
    tolerance: float


class Answer(Frozen):
    """Enough of an output's reference to recognise it, or to spot-check a run without it."""

    spots: dict[int, float]  # by flat index
    limit: float  # the largest error allowed at any of them
    norm: float
    finite: bool


class StoredTensor(Frozen):
    """What a record keeps of one tensor."""

    shape: tuple[int, ...]
    dtype: str
    role: Literal["in", "out", "inout"]
    span: tuple[float, float] | None = None  # of a seeded input
    digest: str = ""  # of an input's bytes
    data: str = ""  # those bytes in base64, if they are few and no seed gives them
    answer: Answer | None = None
    image: bool = False
    normalized: bool = False


class Result(Frozen):
    """What became of a task: the part that a problem's record and a whole model's have in common."""

    format: int = FORMAT
    task: AnyTask
    status: Status
    message: str = ""
    best: Measurement | None = None
    program_digest: str = ""  # of its YAML, Python and sources; for a model, of its layers' programs
    method: int = 1
    libraries: list[LibraryRun] = Field(default_factory=list)
    versions: dict[str, str] = Field(default_factory=dict)  # of cksweep and what it ran on
    # Only in memory: the records of all repetitions, if this one stands for several.
    repetitions: list[Self] = Field(default_factory=list, exclude=True)

    @property
    @abstractmethod
    def is_finished(self) -> bool:
        """Says whether the task ran to an end, which one that was refused or lost its device did not."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Names what `best` is the time of."""

    @property
    @abstractmethod
    def disproved(self) -> set[str]:
        """Returns the names of whatever gave a wrong answer in any repetition."""

    @property
    def program_version(self) -> str:
        """Returns the digest of the code that its time rests on."""
        return self.program_digest

    @property
    def runs(self) -> list[Self]:
        """Returns the stored records that this one stands for."""
        return self.repetitions or [self]

    @property
    def medians_s(self) -> list[float]:
        """Returns the time in each repetition that has a valid one. A busy one is a last resort."""
        wrong = self.disproved if self.repetitions else ()
        valid = [run.best for run in self.runs if run.best and run.name not in wrong]
        quiet = [best for best in valid if not best.is_busy]
        return [best.median_s for best in quiet or valid]

    @property
    def is_busy(self) -> bool:
        """Says whether its time or a library's is marked busy."""
        return any(each.is_busy for each in (self.best, *self.libraries) if each)

    @property
    def has_failed(self) -> bool:
        """Says whether a task that should run has no valid result, in any repetition."""
        return any(each.status == "failed" for each in self.repetitions) or self.status == "failed"

    def marked(self, *, busy: bool) -> Self:
        """Returns the record, and if `busy`, with that mark on its time and its libraries'."""
        libraries = [run.marked(busy=busy) for run in self.libraries]
        return self.model_copy(
            update={"best": self.best and self.best.marked(busy=busy), "libraries": libraries}
        )

    def without(self, wrong: set[str]) -> Self:
        """Returns the record without the times of whatever has one of these names."""
        return self.model_copy(update={"best": None}) if self.name in wrong else self

    def as_asked(self, task: AnyTask) -> Self:
        """Returns the record with the task's names and repeats, and with only the task's libraries."""
        libraries = [run for run in self.libraries if run.library in task.libraries]
        return self.model_copy(update={"task": task, "libraries": libraries})


AnyResult = TypeVar("AnyResult", bound=Result)


class Record(Result):
    """The result of tuning one problem on one device, with one budget and restriction."""

    task: Task
    best: Winner | None = None
    best_plain: Winner | None = None  # with plain arithmetic; the same as `best` if that has it
    trials: list[Trial] = Field(default_factory=list)
    ended_by: Literal["trials", "seconds", "space"] | None = None
    warm_start: list[Step] = Field(default_factory=list)  # what the search began with
    sources: dict[str, str] = Field(default_factory=dict)  # of each variant tried
    attempts: dict[str, Attempt] = Field(default_factory=dict)  # by the failed trial's name
    tensors: dict[str, StoredTensor] = Field(default_factory=dict)  # on the seeded data
    reads: list[tuple[str, str]] = Field(default_factory=list)  # files that its functions read, with digests
    packed_attempts: str = ""  # those of the trials that passed; see `store.operations`

    @property
    def is_finished(self) -> bool:
        return bool(self.ended_by)

    @property
    def program_version(self) -> str:
        return self.task.version.on_device if self.task.version else self.program_digest

    @property
    def name(self) -> str:
        return self.best.name if self.best else ""

    @property
    def disproved(self) -> set[str]:
        return {t.name for run in self.runs for t in run.trials if t.status in WRONG_ANSWERS}

    @property
    def is_busy(self) -> bool:
        """Counts the plain winner too, or the trials if there is no winner."""
        others = [self.best_plain] if self.best else self.trials
        return super().is_busy or any(each.is_busy for each in others if each)

    def without(self, wrong: set[str]) -> Self:
        record = super().without(wrong)
        keeps_plain = record.best and self.best_plain and self.best_plain.name not in wrong
        return record if keeps_plain else record.model_copy(update={"best_plain": None})


GAPS = "gaps"  # the kind of the time that is no layer's


class LayerTime(Frozen):
    """One step of a whole model: a tuned problem, or a generated kernel."""

    name: str
    kind: str  # the program, or the operators of the generated kernel
    problem: str  # its key; empty for a generated kernel
    launches: int
    seconds: Amount


class LanguageTest(Doubted):
    """One of llama-bench's tests: after `depth` tokens, a prompt is read or tokens are generated."""

    test: str  # as llama-bench names it
    prompt: int
    generated: int
    depth: int
    samples_s: list[Seconds] = Field(
        min_length=1
    )  # each of the whole test. A prompt's ends with its first token
    power_w: float | None = None
    peer_samples_s: list[Seconds] = Field(default_factory=list)  # llama.cpp's

    @property
    def tokens(self) -> int:
        return self.prompt + self.generated

    @property
    def tokens_per_s(self) -> Summary:
        return summarise([self.tokens / seconds for seconds in self.samples_s])

    @property
    def peer_tokens_per_s(self) -> Summary | None:
        return (
            summarise([self.tokens / each for each in self.peer_samples_s]) if self.peer_samples_s else None
        )

    @property
    def joules_per_token(self) -> float | None:
        return self.power_w and self.power_w / self.tokens_per_s.median


class LanguageRun(Frozen):
    """What a language model adds. The record's own time is one token's, in its first test of decoding."""

    kind: str  # its architecture, and the type of most of its weights
    parameters: int
    weight_bytes: int
    context: int
    chunk: int
    batches: dict[str, list[tuple[int, int]]]  # by entry point
    tests: list[LanguageTest]


class Accuracy(Frozen):
    """How near a model's first output comes to a reference model's, over some samples."""

    reference: str  # its file's name
    basis: str  # a digest of the reference's answers. Only figures with the same one can be compared
    samples: int
    cosine: float  # the mean over the samples
    top1: float  # the share of rows, along the last axis, whose largest element is the same
    perplexity: float | None = None  # of a language model, whose samples are the tokens of a text


class Stretch(Frozen):
    """A short part of a sustained run."""

    end_s: Amount  # since the run began
    median_s: Seconds
    temperature_c: float | None = None
    clock_hz: float | None = None


class Sustained(Doubted):
    """A model's speed while it ran without a pause."""

    stretches: list[Stretch] = Field(min_length=1)

    @property
    def steady_s(self) -> float:
        """Returns the median time in the last quarter of the run."""
        start_s = 0.75 * self.stretches[-1].end_s
        return statistics.median(each.median_s for each in self.stretches if each.end_s >= start_s)


class Resident(Frozen):
    """Says that resident kernels ran a model's short launches, and what it took without them."""

    steps: list[int]  # whose launches they were offered
    separate_launches: int
    separate_s: Seconds


class ModelRun(Frozen):
    """What a whole model was made of when it ran, and what each part cost."""

    layout: str  # of the convolutions
    steps: str  # a digest of the generated kernels, and of which step reads what
    launches: int
    peak_bytes: int  # of device memory
    limit: float  # on each output's error
    winners: dict[str, Candidate]  # by the key of each layer's problem
    build_s: Amount = 0.0
    load_s: Amount = 0.0  # to allocate, and to upload and prepare the weights
    errors: dict[str, float] = Field(default_factory=dict)  # by output
    layers: list[LayerTime] = Field(default_factory=list)
    checked: list[str] = Field(default_factory=list)  # the samples that it was right on; the first was timed
    batches: list[tuple[int, int]] = Field(default_factory=list)  # of launches, as they were timed
    language: LanguageRun | None = None
    resident: Resident | None = None
    file_bytes: int | None = None  # with any external weights
    p90_s: Seconds | None = None  # of single runs
    p99_s: Seconds | None = None
    runs: int = 0  # that those two are taken from
    first_result_s: Seconds | None = None  # in a new process, from its export
    accuracy: Accuracy | None = None
    sustained: Sustained | None = None


class ModelRecord(Result):
    """The result of checking and timing one whole model on one device."""

    # One of format 1 is converted as it is read, and so is of this format wherever it is written again.
    format: Annotated[int, AfterValidator(lambda stored: max(stored, MODEL_FORMAT))] = MODEL_FORMAT
    task: ModelTask
    model: ModelRun | None = None  # None if nothing was run
    # How its check ended. Format 1 kept that as the status of a trial.
    verdict: TrialStatus | None = Field(
        default=None, validation_alias=AliasChoices("verdict", AliasPath("trials", 0, "status"))
    )
    rests_on: str = ""  # the digest of its layers' winners

    @property
    def is_finished(self) -> bool:
        return bool(self.rests_on)

    @property
    def setup(self) -> Candidate:
        """Returns its fusion and its layout, which tables show where a problem has its winner."""
        fusion = "fused" if self.task.problem.inputs.get("fuse", True) else "unfused"
        return Candidate(variant=fusion, config={"layout": self.model.layout} if self.model else {})

    @property
    def name(self) -> str:
        return self.setup.name

    @property
    def disproved(self) -> set[str]:
        return {run.name for run in self.runs if run.verdict in WRONG_ANSWERS}

    @property
    def time_by_layer(self) -> list[LayerTime]:
        """Splits the latency among the layers and, last, the gaps between their launches.

        Events can slow a run down. Where the layers then come to more than the latency, they share it.
        """
        if not (self.best and self.model and self.model.layers):
            return []
        latency, layers = self.best.median_s, self.model.layers
        busy = sum(layer.seconds for layer in layers)
        if busy > latency:
            layers = [each.model_copy(update={"seconds": each.seconds * latency / busy}) for each in layers]
        gaps = max(latency - busy, 0)
        return [*layers, LayerTime(name="between launches", kind=GAPS, problem="", launches=0, seconds=gaps)]

    @property
    def best_plain(self) -> Measurement | None:
        """Returns its time, if all its layers have plain arithmetic."""
        return None if self.best and self.best.arithmetic else self.best


def kind_of_record(record: Any) -> Literal["problem", "model"]:
    """Tells the two kinds apart, as objects or as they are stored."""
    return kind_of_task(record.get("task") if isinstance(record, dict) else getattr(record, "task", None))


AnyRecord = Annotated[
    Annotated[Record, Tag("problem")] | Annotated[ModelRecord, Tag("model")], Discriminator(kind_of_record)
]


class Transferred(Doubted, Candidate):
    """A configuration from another device or shape, as it did here."""

    status: TrialStatus | Literal["unsupported"]
    message: str = ""
    median_s: Seconds | None = None
    slowdown: Summary | None = None  # against the winner here, with its 95% interval; None if it is busy
    arithmetic: str = ""
    tolerance: float = 1.0

    @property
    def outcome(self) -> str:
        """Returns the word that stands in for a slowdown where there is none."""
        return "busy" if self.is_busy else self.status

    @property
    def interval(self) -> tuple[float, float] | None:
        """Returns the slowdown's bounds, or None if it was so far behind that it was timed only once."""
        if not self.slowdown:
            return None
        _, low, high = self.slowdown
        timed_once = low == high and high != 1  # the device's own winner is exactly 1
        return None if timed_once else (low, high)


class Transfers(Frozen):
    """How the transferred configurations did on one device."""

    format: int = FORMAT
    device: str
    visits: dict[str, list[Transferred]]  # each task's transferred configurations, by its key
