"""Checks and times a whole model on one device, and makes its record."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypeVar

from cksweep.catalog.loading import Catalog
from cksweep.devices.link import Crashed, WorkerError
from cksweep.errors import DeviceError, warn
from cksweep.experiments.model_tasks import too_large
from cksweep.experiments.plan import METHOD, ModelTask, Status
from cksweep.inference.assembly import Assembly, assemble
from cksweep.inference.generated import tune_generated
from cksweep.inference.language.measuring import LanguageMeasurer
from cksweep.inference.loaded import LoadedModel, joined_on
from cksweep.inference.resident.joining import short_steps
from cksweep.inference.tensors import TensorMeasurer
from cksweep.inference.winners import Winners, programs_digest, recipes_of, tuned_winners
from cksweep.models.codegen.kernels import Buffer
from cksweep.models.graph.language import LanguageModel
from cksweep.models.steps import GraphStep
from cksweep.networks.whole import Lowered, in_images, lowered, target_for
from cksweep.store.records import read_record
from cksweep.store.reuse import layers_digest
from cksweep.store.schema import (
    LibraryRun,
    Measurement,
    ModelRecord,
    ModelRun,
    Resident,
    TrialStatus,
)
from cksweep.support.process import versions
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.running.cooling import Thermostat
from cksweep.tuning.running.warming import warm_cache
from cksweep.tuning.running.workers import Workers

UNTUNED = "the starts"  # what a first answer rests on, so that no later run takes it for the result
LEFT_BY_JOINING = 2 / 3  # of the launches. If more remain, resident kernels are not worth building

Done = TypeVar("Done")


def _at_the_peak(executable: Assembly) -> list[Buffer]:
    """Returns the memory that lasts, and the largest of the weights that are freed once they are prepared."""
    names = set(executable.dead)
    dead = {
        own for buffer, own in zip(executable.buffers, executable.memory, strict=True) if buffer.name in names
    }
    return [*(set(executable.memory) - dead), *sorted(dead, key=lambda buffer: buffer.nbytes)[-1:]]


class _Ending(NamedTuple):
    """How the run of a model ended."""

    status: Status
    message: str = ""
    verdict: TrialStatus | None = None
    model: ModelRun | None = None
    best: Measurement | None = None
    libraries: Sequence[LibraryRun] = ()


class ModelRunner:
    """Checks and times one model on one device, with any winners.

    The reference's answers are computed once, on a thread, while the model is first built and loaded.
    """

    def __init__(
        self, catalog: Catalog, task: ModelTask, workers: Workers, parts: Lowered | None = None
    ) -> None:
        workers.reserve()
        self._catalog, self._task, self._workers = catalog, task, workers
        self._parts = parts or lowered(task.problem, target_for(task.device, task.problem), catalog)
        self._thread = ThreadPoolExecutor(1)
        self.measurer: LanguageMeasurer | TensorMeasurer
        if isinstance(self._parts.model, LanguageModel):
            self.measurer = LanguageMeasurer(task, self._parts, self._parts.model, self._thread, workers)
        else:
            self.measurer = TensorMeasurer(task, self._parts, self._thread)
        self._is_first_answer = False
        self._compiles_ahead = False  # stored layers are likely to be in the driver's cache

    def close(self) -> None:
        self.measurer.close()
        self._thread.shutdown()

    def run(self, results: Path) -> ModelRecord:
        """Runs the model, whose layers have been tuned. On a phone, the faster of buffers and images wins."""
        task, in_buffers = self._task, self._run(results)
        parts = in_images(task.problem, task.device, self._catalog)
        if not (parts and all(problem.key in task.layers for problem in parts.layers.problems)):
            return in_buffers
        with closing(ModelRunner(self._catalog, task, self._workers, parts)) as runner:
            records = {"buffers": in_buffers, "images": runner._run(results)}
        times = {storage: record.best for storage, record in records.items() if record.best}
        for storage in records.keys() - times.keys() if times else ():
            warn(f"{task.problem.label} failed in {storage}: {records[storage].message}")
        faster = min(times, key=lambda storage: times[storage].median_s, default="buffers")
        return records[faster].marked(busy=any(time.is_busy for time in times.values()))

    def _run(self, results: Path) -> ModelRecord:
        task = self._task
        rests_on = layers_digest(task, results)
        has_busy_layer = False  # a quiet run may choose other winners
        for problem in self._parts.layers.problems:
            path = task.layers.get(problem.key)
            if not (path and (layer := read_record(results / path))):
                raise DeviceError(f"its layer {problem.name} has not been tuned")
            if not layer.best:
                message = f"its layer {problem.name} ({problem.program} {problem.label}): {layer.message}"
                return ModelRecord(task=task, status=layer.status, message=message, rests_on=rests_on)
            has_busy_layer |= layer.best.is_busy
        schedules = tune_generated(self._parts.steps, task, self._workers)
        record = self.record({**tuned_winners(task, results), **schedules}).marked(busy=has_busy_layer)
        return record.model_copy(update={"rests_on": rests_on})

    def first_answer(self, winners: Winners) -> ModelRecord | None:
        """Checks the model in full with kernels that no search has chosen, and times it briefly.

        Returns None if it is wrong. The searches then find out which of those kernels is.
        """
        self._is_first_answer = self._compiles_ahead = True
        try:
            record = self.record(winners)
        finally:
            self._is_first_answer = False
        if not record.best:
            return None
        best = record.best.model_copy(update={"doubts": [*record.best.doubts, "untuned"]})
        return record.model_copy(update={"best": best, "rests_on": UNTUNED})

    def record(self, winners: Winners) -> ModelRecord:
        """Checks and times the model with these winners."""
        ending = self._ending(winners)
        return ModelRecord(
            task=self._task,
            status=ending.status,
            message=ending.message,
            verdict=ending.verdict,
            model=ending.model,
            best=ending.best,
            libraries=list(ending.libraries),
            program_digest=programs_digest(self._parts, self._catalog, self._task.device),
            method=METHOD,
            versions=versions(),
        )

    def _ending(self, winners: Winners) -> _Ending:
        task, parts = self._task, self._parts
        self._winners, self._recipes = winners, recipes_of(parts, task, winners, self._catalog)
        executable = assemble(parts.steps, self._recipes, task.device, winners)
        if reason := too_large(_at_the_peak(executable), task.device):
            return _Ending("too_large", reason)
        if self._compiles_ahead:
            warm_cache(
                self._workers, [(build, executable, at) for at, build in enumerate(executable.programs)]
            )
        try:
            ending = self._judged(lambda: self._measured(executable))
        except Rejected as error:
            self._workers.discard_worker()
            model = self._described(executable)
            libraries = [] if self._is_first_answer else self.measurer.libraries_alone()
            return _Ending("failed", f"{error.status}: {error}", error.status, model, libraries=libraries)
        self._workers.vacate()
        return (None if self._is_first_answer else self._with_resident_kernels(executable, ending)) or ending

    def _with_resident_kernels(self, executable: Assembly, separate: _Ending) -> _Ending | None:
        """Checks and times a model again with its short launches joined, if launches bound it.

        Returns None unless that gives the same bits, and is surely faster.
        """
        task, run, before = self._task, separate.model, separate.best
        assert run and before
        if not (steps := short_steps(task, run, before.median_s, len(self._parts.steps.steps))):
            return None
        short = executable.model_copy(update={"short_steps": steps})
        try:
            joined = self._judged(lambda: joined_on(self._workers, short, task.timeout_s))
            launches = run.launches - (len(executable.launches) - len(joined.launches))
            if launches > LEFT_BY_JOINING * run.launches:
                return None
            ending = self._judged(lambda: self._measured(short))
        except Rejected as error:
            self._workers.discard_worker()
            warn(f"{task.problem.label} keeps its separate launches. Joined, it failed: {error!s:.300}")
            return None
        self._workers.vacate()
        assert ending.model and ending.best
        if ending.best.output_digests != before.output_digests or ending.best.ci_high_s >= before.ci_low_s:
            return None
        resident = Resident(steps=steps, separate_launches=run.launches, separate_s=before.median_s)
        update = {"launches": launches, "resident": resident}
        return ending._replace(model=ending.model.model_copy(update=update))

    def _described(self, executable: Assembly) -> ModelRun:
        model = self._parts.model
        return ModelRun(
            layout=self._parts.target.layout,
            steps=self._parts.steps.digest,
            launches=len(executable.launches),
            peak_bytes=executable.peak_bytes(),
            limit=self.measurer.limit(),
            winners=dict(self._winners),
            file_bytes=sum(file.stat().st_size for file in {model.path, *model.weights_files}),
        )

    def _judged(self, attempt: Callable[[], Done]) -> Done:
        """Raises `Rejected` for a failure that is the model's, and `DeviceError` for any other.

        On a remote a cut link looks like a crash, so the first crash there is forgiven.
        """
        device = self._task.device
        may_reconnect = bool(device.remote)
        while True:
            is_open = False
            try:
                self._workers.open("float32")
                is_open = True
                return attempt()
            except WorkerError as error:
                rejection = self._workers.rejection(error)
                if may_reconnect and isinstance(error, Crashed):
                    may_reconnect = False
                elif is_open:
                    raise rejection from None
                else:
                    raise DeviceError(f"{device.id} cannot be used: {error}") from None

    def _measured(self, executable: Assembly) -> _Ending:
        task = self._task
        loaded = LoadedModel(self._parts.steps, executable, self._workers, task.timeout_s)
        model, best, libraries = self.measurer.measured(
            loaded, executable, self._described(executable), self._kernel_of, briefly=self._is_first_answer
        )
        update = {"arithmetic": self._all_arithmetic(), "conditions": Thermostat(task.device).read()}
        return _Ending("ok", "", "ok", model, best.model_copy(update=update), libraries)

    def _kernel_of(self, step: GraphStep) -> str:
        key = self._parts.keys.get(step, "")
        return f"{step.kind}, {self._winners[key].name}" if key else f"a generated kernel for {step.kind}"

    def _all_arithmetic(self) -> str:
        return ", ".join(sorted({self._arithmetic(step) for step in self._recipes} - {""}))

    def _arithmetic(self, step: GraphStep) -> str:
        return (
            self._catalog.description(step.kind)
            .variants[self._winners[self._parts.keys[step]].variant]
            .arithmetic
        )
