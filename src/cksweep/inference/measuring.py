"""Checks and times a whole model on one device, and makes its record."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from cksweep.api import Arrays
from cksweep.catalog.candidate import Candidate
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.devices.link import Crashed, WorkerError
from cksweep.errors import BadInput, DeviceError, warn
from cksweep.experiments.model_tasks import too_large
from cksweep.experiments.plan import METHOD, ModelTask, Status, make_task
from cksweep.files import digest
from cksweep.inference.answers import LIMITS, first_departure, in_words
from cksweep.inference.assembly import Assembly, assemble
from cksweep.inference.expectations import Expectation, Expectations
from cksweep.inference.generated import tune_generated
from cksweep.inference.language.measuring import LanguageMeasurer, limit_for
from cksweep.inference.loaded import LoadedModel, joined_on
from cksweep.inference.racing import time_model
from cksweep.inference.resident.joining import short_steps
from cksweep.libraries.reference import Reference
from cksweep.models.codegen.kernels import FAULT_MESSAGE, Buffer
from cksweep.models.graph.language import LanguageModel
from cksweep.models.samples import samples
from cksweep.models.steps import GraphStep
from cksweep.networks.whole import Lowered, lowered, target_for
from cksweep.store.records import read_record
from cksweep.store.reuse import layers_digest
from cksweep.store.schema import (
    LayerTime,
    LibraryRun,
    Measurement,
    ModelRecord,
    ModelRun,
    Resident,
    TrialStatus,
    Winner,
)
from cksweep.support.process import versions
from cksweep.support.stats import doubts, slowdown, summarise, tails
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.running.cooling import Thermostat
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.warming import warm_cache
from cksweep.tuning.running.workers import START_S, Workers
from cksweep.tuning.timing.race import SURE_ROUNDS

UNTUNED = "the starts"  # what a first answer rests on, so that no later run takes it for the result
LAYER_ROUNDS = 5
LEFT_BY_JOINING = 2 / 3  # of the launches. If more remain, resident kernels are not worth building
LAYER_SHARE = 0.1  # of the limit. A winner with other arithmetic that errs more gives way to the plain one

Done = TypeVar("Done")
Winners = Mapping[str, Candidate]  # by the key of a layer's problem, or of a generated kernel


def recipes_of(
    parts: Lowered, task: ModelTask, winners: Winners, catalog: Catalog
) -> dict[GraphStep, Recipe]:
    """Returns the recipe of each tuned step, which from then on has the key of the problem that runs."""
    recipes = {}
    for problem in parts.choose(winners):
        program = catalog.program(problem.program)
        if problem.key not in winners:
            raise BadInput(f"{task.problem.label} has other layers than it had; run it again")
        layer = make_task(program, problem, task.device, task.budget, treatment=task.treatment)
        recipes[problem.key] = Recipe(program, layer, winners[problem.key])
    return {step: recipes[key] for step, key in parts.keys.items()}


def as_recorded(record: ModelRecord, task: ModelTask, catalog: Catalog) -> tuple[Lowered, Assembly]:
    """Makes the executable that a record timed again, for the device of `task`."""
    if not record.model:
        raise BadInput(f"nothing was run: {record.message}")
    parts = lowered(task.problem, target_for(task.device, task.problem, record.model.layout), catalog)
    winners = record.model.winners
    executable = assemble(parts.steps, recipes_of(parts, task, winners, catalog), task.device, winners)
    if record.model.language and task.device.id == record.task.device.id:
        for entry_point, batches in record.model.language.batches.items():
            executable = executable.with_batches(batches, entry_point)
    if record.model.resident and task.device.id == record.task.device.id:
        executable = executable.model_copy(update={"short_steps": record.model.resident.steps})
    return parts, executable


def run_again(record: ModelRecord, device: Device, timeout_s: float | None, catalog: Catalog) -> ModelRecord:
    """Checks and times a recorded model again, with the same winners and layout. It stores nothing."""
    assert record.model
    winners, budget = record.model.winners, record.task.budget
    update = {"device": device, "budget": budget.model_copy(update={"timeout": timeout_s or budget.timeout})}
    task = record.task.model_copy(update=update)
    parts, _ = as_recorded(record, task, catalog)
    if programs_digest(parts, catalog, record.task.device) != record.program_digest:
        raise BadInput(
            f"this needs the programs of {task.problem.label} as they were, and they have been edited since"
        )
    with closing(Workers(device)) as workers, closing(ModelRunner(catalog, task, workers, parts)) as runner:
        again = runner.record(winners)
    if not again.verdict:
        raise DeviceError(f"{device.id}: {again.message}")
    return again


@contextmanager
def reloaded(record: ModelRecord, catalog: Catalog) -> Iterator[tuple[Lowered, LoadedModel, Arrays]]:
    """Loads a recorded model again, and runs it on the inputs that it was timed on, which it gives too."""
    task = record.task
    parts, executable = as_recorded(record, task, catalog)
    assert record.model
    firsts = (
        samples(parts.model, parts.graph, task.problem.seed, positive=each)[0] for each in (False, True)
    )
    inputs = next(sample.inputs for sample in firsts if sample.name == record.model.checked[0])
    with closing(Workers(task.device)) as workers:
        workers.reserve()
        try:
            loaded = LoadedModel(parts.steps, executable, workers, task.timeout_s)
            loaded.feed(inputs)
            loaded.first_run()
            if not record.best or _digests(loaded.outputs()) != record.best.output_digests:
                raise DeviceError(
                    f"{task.device.id} now gives other outputs than were checked; --fresh checks them again"
                )
            yield parts, loaded, inputs
        except WorkerError as error:
            raise DeviceError(f"{task.device.id}: {error}") from None


def run_once(record: ModelRecord, catalog: Catalog) -> tuple[Arrays, Arrays]:
    """Runs a recorded model again. Returns its inputs, and its outputs if they are as they were checked."""
    with reloaded(record, catalog) as (_, loaded, inputs):
        return inputs, loaded.outputs()


def _at_the_peak(executable: Assembly) -> list[Buffer]:
    """Returns the memory that lasts, and the largest of the weights that are freed once they are prepared."""
    names = set(executable.dead)
    dead = {
        own for buffer, own in zip(executable.buffers, executable.memory, strict=True) if buffer.name in names
    }
    return [*(set(executable.memory) - dead), *sorted(dead, key=lambda buffer: buffer.nbytes)[-1:]]


def _digests(arrays: Arrays) -> dict[str, str]:
    return {name: hashlib.sha256(array.tobytes()).hexdigest()[:16] for name, array in arrays.items()}


def programs_digest(parts: Lowered, catalog: Catalog, device: Device) -> str:
    """Digests the layers' programs, without the variants that are not searched on the device."""
    names = {problem.program for problem in parts.problems}
    return digest(sorted(catalog.program(name).digest_on(device) for name in names))


def tuned_winners(task: ModelTask, results: Path) -> Winners:
    """Returns the winners of those of a model's layers that have one. Of rival programs, the faster wins."""
    fastest: dict[str, tuple[str, Winner]] = {}  # by the key of the built-in program's problem
    for key, path in task.layers.items():
        if (layer := read_record(results / path)) and layer.best:
            errs_much = (layer.best.error or 0) > LAYER_SHARE * limit_for(task)
            winner = layer.best_plain if layer.best_plain and errs_much else layer.best
            problem = layer.task.problem
            solved = problem.model_copy(update={"program": problem.solves or problem.program}).key
            if solved not in fastest or winner.median_s < fastest[solved][1].median_s:
                fastest[solved] = key, winner
    return {key: winner.candidate for key, winner in fastest.values()}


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
        self._reference = Reference(task.timeout_s + 5 * START_S)
        self._thread = ThreadPoolExecutor(1)
        self._language = None
        if isinstance(self._parts.model, LanguageModel):
            self._language = LanguageMeasurer(task, self._parts, self._parts.model, self._thread)
        else:
            self._expected = self._thread.submit(Expectations, self._parts, task, self._reference)
        self._is_first_answer = False
        self._compiles_ahead = False  # stored layers are likely to be in the driver's cache

    def close(self) -> None:
        self._reference.close()
        self._thread.shutdown()

    def expectations(self) -> Expectations:
        """Waits for the reference's answers."""
        return self._expected.result()

    def run(self, results: Path) -> ModelRecord:
        """Runs the model, whose layers have been tuned."""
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
            libraries = self._library(self._sample_reference(SURE_ROUNDS)) if self._races else []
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

    @property
    def _races(self) -> bool:
        """Says whether the reference is to be timed beside the model."""
        return bool(self._task.libraries) and not (self._is_first_answer or self._language)

    def _described(self, executable: Assembly) -> ModelRun:
        model = self._parts.model
        return ModelRun(
            layout=self._parts.target.layout,
            steps=self._parts.steps.digest,
            launches=len(executable.launches),
            peak_bytes=executable.peak_bytes(),
            limit=limit_for(self._task) if self._language else self.expectations().first.limit,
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
        """Times a model, which must be right both before and after that."""
        task, problem = self._task, self._task.problem
        thermostat = Thermostat(task.device)
        loaded = LoadedModel(self._parts.steps, executable, self._workers, task.timeout_s)
        if self._language:
            model, best, libraries = self._language.measured(
                loaded,
                executable,
                self._described(executable),
                self._kernel_of,
                self._workers,
                briefly=self._is_first_answer,
            )
            best = best.model_copy(
                update={"arithmetic": self._all_arithmetic(), "conditions": thermostat.read()}
            )
            return _Ending("ok", "", "ok", model, best, libraries)
        first, others = self.expectations().first, self.expectations().others
        loaded.feed(first.sample.inputs)
        loaded.first_run()
        self._check(loaded, first, "")
        for other in others:
            loaded.feed(other.sample.inputs)
            loaded.sample(1)
            self._check(loaded, other, f"with {other.sample.name}, ")
        loaded.feed(first.sample.inputs)
        thermostat.cool()
        peer = self._sample_reference if self._races else None
        times = time_model(loaded.sample, peer, task.device, briefly=self._is_first_answer)
        conditions = thermostat.read()
        ours = times.ours
        seconds = loaded.step_times(LAYER_ROUNDS if ours[0] < 1 else 1)
        loaded.poison_outputs()
        loaded.sample(1)
        outputs, errors = self._check(loaded, first, "after the timed runs, ")

        median, low, high = summarise(ours)
        best = Measurement(
            median_s=median,
            ci_low_s=low,
            ci_high_s=high,
            error=max(errors.values()),
            clock="wall",
            conditions=conditions,
            gflops=problem.flops / median / 1e9,
            gbps=problem.bytes_moved / median / 1e9,
            samples_s=ours,
            doubts=doubts(ours),
            arithmetic=self._all_arithmetic(),
            tolerance=first.limit / LIMITS[problem.dtype],
            measured_at=datetime.now(UTC).isoformat(),
            output_digests=_digests(outputs),
        ).marked(busy=times.ours_busy)
        libraries = self._library(times.theirs, ours, is_busy=times.theirs_busy) if peer else []
        launches = Counter(placed.step for placed in executable.launches)
        layers = [
            LayerTime(
                name=step.name,
                kind=step.kind,
                problem=self._parts.keys.get(step, ""),
                launches=launches[at],
                seconds=seconds[at],
            )
            for at, step in enumerate(self._parts.steps.steps)
        ]
        found = {"build_s": loaded.build_s, "load_s": loaded.load_s, "errors": errors, "layers": layers}
        found["checked"] = [each.sample.name for each in (first, *others)]
        found["batches"] = loaded.batches
        found |= tails(times.runs)
        return _Ending("ok", "", "ok", self._described(executable).model_copy(update=found), best, libraries)

    def _check(
        self, loaded: LoadedModel, expectation: Expectation, when: str
    ) -> tuple[Arrays, dict[str, float]]:
        """Returns the outputs and their errors, or raises `Rejected` with the first layer that departs."""
        if loaded.has_fault():
            raise Rejected("wrong", f"{when}{FAULT_MESSAGE}, where the reference finds none")
        outputs = loaded.outputs()
        expectation = self.expectations().following(loaded, outputs, expectation)
        limit = expectation.limit
        errors = self.expectations().errors(outputs, expectation)
        worst = max(errors, key=errors.__getitem__)
        if errors[worst] <= limit:
            return outputs, errors
        message = f"{when}the output {worst} {in_words(errors[worst])}, and the limit is {limit:.2g}"
        if self._is_first_answer:
            raise Rejected("wrong", message)
        reference = partial(self.expectations().load, sample=expectation.sample)
        departure = first_departure(loaded, self._parts.steps.steps, reference, limit)
        self.expectations().load_optimised()
        if not departure:
            raise Rejected("wrong", f"{message}; no layer departs when each is waited for")
        step, error = departure
        kernel = self._kernel_of(step)
        raise Rejected(
            "wrong",
            f"{message}; the first layer that departs is {step.name} ({kernel}), which {in_words(error)}",
        )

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

    def _library(
        self, theirs: list[float], ours: list[float] | None = None, *, is_busy: bool = False
    ) -> list[LibraryRun]:
        return [
            LibraryRun(
                **library.model_dump(),
                status="ok",
                time=summarise(theirs),
                error=self.expectations().library_error,
                winner_s=summarise(ours).median if ours else None,
                speedup=slowdown(theirs, ours[: len(theirs)]) if ours else None,
            ).marked(busy=is_busy)
            for library in self._task.libraries
        ]

    def _sample_reference(self, count: int) -> list[float]:
        try:
            return self._reference.sample(count)
        except WorkerError as error:
            raise DeviceError(f"the reference failed on the host while it was timed: {error}") from None
