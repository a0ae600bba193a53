"""The plan: a task for each device and problem, and the place in the store that its inputs give it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Discriminator, Field, StringConstraints, Tag

from cksweep.catalog.candidate import Candidate, Setting, Settings
from cksweep.catalog.description import VariantSpec
from cksweep.catalog.portable import without_vendor_features
from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.devices.local.load import EVERY_CORE, Needed, cores_needed
from cksweep.experiments.experiment import Budget, Caches
from cksweep.experiments.footprint import too_large
from cksweep.files import digest
from cksweep.libraries.lookup import Library
from cksweep.problems.network import Network
from cksweep.problems.problem import Problem, WholeModel
from cksweep.support import layout
from cksweep.support.documents import Frozen

# Part of every key. Raise it when the seeded data, the checks or the timing change what a result means.
METHOD = 2
# A record's name is made of these and of whatever differs from its default, so a new field renames none.
NAMED_BUDGET = {"trials", "seconds", "timeout"}
NAMED_RESTRICTION = {"variant", "fixed", "plain", "strategy"}
# `--portable` is kept as a factor's level, which gives its results a key and a row of their own.
PORTABLE: Settings = {"portable": "yes"}

NO_ENERGY_COUNTER = "needs an energy counter, which only a local NVIDIA GPU has"

Status = Literal["ok", "failed", "too_large", "unsupported"]


class Restriction(Frozen):
    """How the user narrows or steers a search: `--variant`, `--set`, `--plain`, `--lossy` and so on."""

    variant: str | None = None
    fixed: Settings = Field(default_factory=dict)
    plain: bool = False
    lossy: bool = False  # whether the variants of low accuracy are searched too
    strategy: str = "model"
    strategy_digest: str = ""  # of a strategy of the user's own
    warm_start: bool = True  # whether stored winners are among the starts
    configurations: list[Candidate] = Field(default_factory=list)  # run in place of a search

    def singles_out(self, name: str, spec: VariantSpec) -> bool:
        """Says whether it may have this variant run on a type of device that the variant is not meant for."""
        if self.variant or self.configurations:
            return name in (self.variant, *(each.variant for each in self.configurations))
        return bool(self.fixed) and self.fixed.keys() <= spec.parameters.keys()

    def accepts_lossy(self, variant: str) -> bool:
        """Says whether this variant may run though it is lossy: with `lossy`, or if it is named."""
        return self.lossy or variant in (self.variant, *(each.variant for each in self.configurations))

    @property
    def search_name(self) -> str:
        """Returns the digest that tells this search from the others in a task's journal."""
        return digest(_named(self, NAMED_RESTRICTION), 8)

    @property
    def text(self) -> str:
        """Says in the command line's words how the space differs from the usual one, if it does."""
        flags = [f"--variant {self.variant}"] if self.variant else []
        flags += [f"--set {key}={value}" for key, value in sorted(self.fixed.items())]
        if self.plain:
            flags.append("--plain")
        if self.lossy:
            flags.append("--lossy")
        if self.configurations:
            names = [candidate.name for candidate in self.configurations]
            flags.append(f"{len(names)} fixed configurations ({digest(names, 4)})")
        return " ".join(flags)


class Treatment(Frozen):
    """A task's place in a study. Tasks that differ in it share no measurement."""

    factors: dict[str, Setting] = Field(default_factory=dict)  # each factor's level
    repetition: int = 1
    objective: str = "time"
    maximize: bool = False

    @property
    def options(self) -> str:
        """Returns the build options that it adds."""
        return str(self.factors.get("options", ""))

    @property
    def is_portable(self) -> bool:
        """Says whether every vendor's own instructions and extensions are hidden from the program."""
        return PORTABLE.items() <= self.factors.items()

    @property
    def cell(self) -> str:
        """Names what all repetitions of one measurement share. It is empty outside a study."""
        levels = [
            f"{name}={level if level != '' else 'none'}" for name, level in sorted(self.factors.items())
        ]
        if self.objective != "time":
            levels.append(f"objective={self.objective}")
        return ", ".join(levels)


def _named(model: BaseModel, always: set[str]) -> dict[str, Any]:
    return model.model_dump(include=always) | model.model_dump(exclude_defaults=True)


class Refusal(Frozen):
    """Why a task is not to be run."""

    status: Status
    reason: str
    operators: list[str] = Field(default_factory=list)  # those of a whole model that cannot run


class Version(Frozen):
    """The version of its program that a task is for, and where that puts it in the store."""

    # The key without any variant. Versions that differ only in variants share this folder and its journal.
    folder: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]+$")]
    shared: str  # the digest of all but the variants
    on_device: str  # of that, and of the variants that are searched on the device
    variants: dict[str, str]  # the digest of each of those, and of any other that the restriction names
    unlisted: list[str] = Field(default_factory=list)  # commands that do not say what they depend on

    @property
    def key(self) -> str:
        return digest([self.folder, self.variants])


class BaseTask(Frozen):
    """Work that gives one record: what a problem's task and a whole model's have in common."""

    problem: Problem
    device: Device
    budget: Budget
    restriction: Restriction = Restriction()
    caches: Caches = "warm"
    key: str
    refusal: Refusal | None = None  # set if the task is not to be run
    treatment: Treatment = Treatment()
    libraries: list[Library] = Field(default_factory=list)  # to be timed beside it

    @property
    def variant_digests(self) -> dict[str, str]:
        """Returns the digests of the variants that its journal's trials are to be of."""
        return {}

    @property
    def cores_needed(self) -> Needed:
        """Returns how many of this machine's cores must be free for an undisturbed time."""
        return cores_needed(self.device)

    @property
    def timeout_s(self) -> float:
        """Returns one trial's time limit.

        It is the user's, or else enough for a slow build and a run at 2 GFLOP/s or 100 MB/s.
        """
        return self.budget.timeout or 20 + self.problem.flops / 2e9 + self.problem.bytes_moved / 1e8

    def folder(self, results: Path) -> Path:
        """Returns the folder in the store that holds the task's journal and records."""
        return results / layout.task_folder(self.device.id, self.problem.program, self._folder_name)

    def journal_path(self, results: Path) -> Path:
        return self.folder(results) / layout.JOURNAL

    def record_path(self, results: Path) -> Path:
        """Returns the path of its record. Every budget shares the journal, and each has its own record."""
        return self.folder(results) / f"{digest(self._record_identity, 8)}.json"

    @property
    def _folder_name(self) -> str:
        return self.key

    @property
    def _record_identity(self) -> list[object]:
        return [_named(self.budget, NAMED_BUDGET), _named(self.restriction, NAMED_RESTRICTION)]


class Task(BaseTask):
    """One problem to tune on one device, within a budget."""

    version: Version | None = None  # a task of an earlier release has none
    # Whether it is tuned only for a model's sake. Then its power is not read, which would take about 0.4 s.
    is_layer: bool = Field(default=False, exclude=True)

    @property
    def variant_digests(self) -> dict[str, str]:
        return self.version.variants if self.version else {}

    @property
    def visible_device(self) -> Device:
        """Returns the device as the program is to see it."""
        return without_vendor_features(self.device) if self.treatment.is_portable else self.device

    @property
    def kind(self) -> tuple[str, str, str]:
        """Returns what the tasks share that can run each other's winners: program, dtype and levels."""
        return self.problem.program, self.problem.dtype, self.treatment.cell

    @property
    def _folder_name(self) -> str:
        return self.version.folder if self.version else self.key

    @property
    def _record_identity(self) -> list[object]:
        return super()._record_identity + ([self.version.variants] if self.version else [])


class ModelTask(BaseTask):
    """One whole model to check and time on one device. Its budget and restriction are those of its layers."""

    problem: WholeModel
    layers: dict[str, str] = Field(default_factory=dict)  # each one's record's path, by its problem's key

    @property
    def cores_needed(self) -> Needed:
        return EVERY_CORE  # for the library that is timed beside it


def kind_of_task(task: Any) -> Literal["problem", "model"]:
    """Tells the two kinds apart, as objects or as they are stored."""
    problem = task.get("problem") if isinstance(task, dict) else None
    has_model_file = isinstance(problem, dict) and problem.get("source")
    return "model" if has_model_file or isinstance(task, ModelTask) else "problem"


AnyTask = Annotated[
    Annotated[Task, Tag("problem")] | Annotated[ModelTask, Tag("model")], Discriminator(kind_of_task)
]


def layer_paths(layers: Sequence[Task]) -> dict[str, str]:
    """Returns where each layer's record lies in a results folder, by the key of its problem."""
    return {task.problem.key: task.record_path(Path()).as_posix() for task in layers}


class Plan(Frozen):
    """Everything that a sweep or a run is to do, and the folder for its results."""

    results: Path
    tasks: Sequence[AnyTask]
    probes: Sequence[Task] = ()  # they measure each device's limits, and get no rows of their own
    networks: Sequence[Network] = ()
    portability: bool = False  # whether winners are to run on other devices and shapes

    @property
    def devices(self) -> list[Device]:
        """Returns the tasks' devices, each once."""
        return list({task.device.id: task.device for task in self.tasks}.values())

    @property
    def tunings(self) -> list[Task]:
        """Returns the tasks of single problems."""
        return [task for task in self.tasks if isinstance(task, Task)]

    @property
    def models(self) -> list[ModelTask]:
        """Returns the tasks of whole models."""
        return [task for task in self.tasks if isinstance(task, ModelTask)]

    @property
    def size(self) -> str:
        """States the size of a study. It is empty for a plan with neither factors nor repetitions."""
        repetitions = max((task.treatment.repetition for task in self.tasks), default=1)
        combinations = len({task.treatment.cell for task in self.tasks})
        if repetitions * combinations <= 1:
            return ""
        devices = len(self.devices)
        problems = len(self.tasks) // (repetitions * combinations * devices)
        counts = {
            "problem": problems,
            "combination": combinations,
            "repetition": repetitions,
            "device": devices,
        }
        product = " x ".join(f"{count:,} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items())
        trials = sum(
            len(t.restriction.configurations) or t.budget.trials for t in self.tasks if not t.refusal
        )
        return f"The study has {product}: {len(self.tasks):,} tunings, with up to {trials:,} trials in all."

    @property
    def runnable(self) -> list[AnyTask]:
        """Returns the tasks and probes that are not refused, one for each record."""
        wanted = (task for task in (*self.tasks, *self.probes) if not task.refusal)
        return list({task.record_path(self.results): task for task in wanted}.values())


def result_key(
    program: Program,
    problem: Problem,
    device: Device,
    caches: Caches,
    treatment: Treatment | None = None,
    restriction: Restriction | None = None,
) -> str:
    """Digests what a result depends on, so that a change in any of it gives a new record."""
    return _version(program, problem, device, caches, treatment, restriction).key


def _version(
    program: Program,
    problem: Problem,
    device: Device,
    caches: Caches,
    treatment: Treatment | None,
    restriction: Restriction | None,
) -> Version:
    parts = [METHOD, caches, program.shared_digest, problem.identity(), device.fingerprint()]
    if treatment and (stated := treatment.model_dump(exclude_defaults=True)):
        parts.append(stated)
    specs = program.description.variants
    variants = program.digests_on(device)
    for name, known in program.variant_digests.items():
        if restriction and restriction.singles_out(name, specs[name]) and specs[name].runs_on(device):
            variants[name] = known
    commands = [name for name in variants if specs[name].command]
    if commands and device.remote:  # a command gets all of a remote's variables, and not only the driver's
        parts.append(dict(device.remote.variables))
    is_listed = program.description.depends_on is not None
    return Version(
        folder=digest(parts),
        shared=program.shared_digest,
        on_device=program.digest_on(device),
        variants=variants,
        unlisted=[] if is_listed else commands,
    )


def make_task(
    program: Program,
    problem: Problem,
    device: Device,
    budget: Budget,
    restriction: Restriction | None = None,
    caches: Caches = "warm",
    treatment: Treatment | None = None,
) -> Task:
    """Makes a task, with a refusal if the program or the device cannot take the problem."""
    treatment = treatment or Treatment()
    version = _version(program, problem, device, caches, treatment, restriction)
    refusal = None
    if reason := program.unsupported(problem.p) or _lacking(program, problem, device, treatment):
        refusal = Refusal(status="unsupported", reason=reason)
    elif reason := too_large(program, problem, device):
        refusal = Refusal(status="too_large", reason=reason)
    return Task(
        problem=problem,
        device=device,
        budget=budget,
        restriction=restriction or Restriction(),
        caches=caches,
        key=version.key,
        version=version,
        refusal=refusal,
        treatment=treatment,
    )


def _lacking(program: Program, problem: Problem, device: Device, treatment: Treatment) -> str | None:
    """Says which feature the device lacks for the problem or the objective, if any."""
    if program.description.needs_energy(treatment.objective) and not device.has_energy_counter:
        return f"the objective {treatment.objective} {NO_ENERGY_COUNTER}"
    if all(map(program.is_command, program.description.variants)):
        return None
    widest, tallest = device.max_image_shape
    for name, tensor in program.tensors(problem.p).items():
        if tensor.element(problem.dtype).name == "float64" and "cl_khr_fp64" not in device.extensions:
            return f"{name} is float64, and the device lacks cl_khr_fp64"
        if tensor.image and (tensor.shape[0] > tallest or tensor.shape[1] > widest):
            limit = f"the device's limit is {widest}x{tallest}" if widest else "the device has no images"
            return f"{name} is an image of {tensor.shape[1]}x{tensor.shape[0]}, and {limit}"
    return None
