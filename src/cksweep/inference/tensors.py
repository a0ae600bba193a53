"""Checks and times a model that maps input tensors to output tensors, beside its reference."""

import hashlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from cksweep.api import Arrays
from cksweep.devices.link import WorkerError
from cksweep.errors import DeviceError
from cksweep.experiments.plan import ModelTask
from cksweep.inference.assembly import Assembly
from cksweep.inference.checking.answers import LIMITS, first_departure, in_words
from cksweep.inference.checking.expectations import Expectation, Expectations
from cksweep.inference.loaded import LoadedModel
from cksweep.inference.racing import time_model
from cksweep.libraries.reference import Reference
from cksweep.models.codegen.kernels import FAULT_MESSAGE
from cksweep.models.steps import GraphStep
from cksweep.networks.whole import Lowered
from cksweep.store.schema import (
    LayerTime,
    LibraryRun,
    Measurement,
    ModelRun,
)
from cksweep.support.stats import doubts, slowdown, summarise, tails
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.running.cooling import Thermostat
from cksweep.tuning.running.workers import START_S
from cksweep.tuning.timing.race import SURE_ROUNDS

LAYER_ROUNDS = 5


class Assessment(NamedTuple):
    """The parts of a model's record."""

    model: ModelRun
    best: Measurement
    libraries: list[LibraryRun]


def digests(arrays: Arrays) -> dict[str, str]:
    return {name: hashlib.sha256(array.tobytes()).hexdigest()[:16] for name, array in arrays.items()}


class TensorMeasurer:
    """Computes the reference's answers on the `thread`, and holds any number of loaded models to them."""

    def __init__(self, task: ModelTask, parts: Lowered, thread: Executor) -> None:
        self._task, self._parts = task, parts
        self._reference = Reference(task.timeout_s + 5 * START_S)
        self._expected = thread.submit(Expectations, parts, task, self._reference)

    def close(self) -> None:
        self._reference.close()

    def expectations(self) -> Expectations:
        """Waits for the reference's answers."""
        return self._expected.result()

    def limit(self) -> float:
        return self.expectations().first.limit

    def libraries_alone(self) -> list[LibraryRun]:
        """Times the reference, for the record of a model that has failed."""
        return self._library(self._sample_reference(SURE_ROUNDS)) if self._task.libraries else []

    def measured(
        self,
        loaded: LoadedModel,
        executable: Assembly,
        described: ModelRun,
        kernel_of: Callable[[GraphStep], str],
        *,
        briefly: bool,
    ) -> Assessment:
        """Times the model, which must be right both before and after that."""
        task, problem = self._task, self._task.problem
        check = partial(self._check, loaded, kernel_of=None if briefly else kernel_of)
        first, others = self.expectations().first, self.expectations().others
        loaded.feed(first.sample.inputs)
        loaded.first_run()
        check(first, "")
        for other in others:
            loaded.feed(other.sample.inputs)
            loaded.sample(1)
            check(other, f"with {other.sample.name}, ")
        loaded.feed(first.sample.inputs)
        Thermostat(task.device).cool()
        peer = self._sample_reference if task.libraries and not briefly else None
        times = time_model(loaded.sample, peer, task.device, briefly=briefly)
        ours = times.ours
        seconds = loaded.step_times(LAYER_ROUNDS if ours[0] < 1 else 1)
        loaded.poison_outputs()
        loaded.sample(1)
        outputs, errors = check(first, "after the timed runs, ")

        median, low, high = summarise(ours)
        best = Measurement(
            median_s=median,
            ci_low_s=low,
            ci_high_s=high,
            error=max(errors.values()),
            clock="wall",
            gflops=problem.flops / median / 1e9,
            gbps=problem.bytes_moved / median / 1e9,
            samples_s=ours,
            doubts=doubts(ours),
            arithmetic="",
            tolerance=first.limit / LIMITS[problem.dtype],
            measured_at=datetime.now(UTC).isoformat(),
            output_digests=digests(outputs),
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
        return Assessment(described.model_copy(update=found), best, libraries)

    def _check(
        self,
        loaded: LoadedModel,
        expectation: Expectation,
        when: str,
        kernel_of: Callable[[GraphStep], str] | None,
    ) -> tuple[Arrays, dict[str, float]]:
        """Returns the outputs and their errors, or raises `Rejected`.

        With `kernel_of`, that names the first layer that departs.
        """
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
        if not kernel_of:
            raise Rejected("wrong", message)
        reference = partial(self.expectations().load, sample=expectation.sample)
        departure = first_departure(loaded, self._parts.steps.steps, reference, limit)
        self.expectations().load_optimised()
        if not departure:
            raise Rejected("wrong", f"{message}; no layer departs when each is waited for")
        step, error = departure
        kernel = kernel_of(step)
        raise Rejected(
            "wrong",
            f"{message}; the first layer that departs is {step.name} ({kernel}), which {in_words(error)}",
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
