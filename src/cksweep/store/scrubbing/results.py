"""Scrubs every field of stored results that can hold something private."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from cksweep.errors import BadInput
from cksweep.experiments.plan import AnyTask
from cksweep.problems.problem import WholeModel
from cksweep.store.folders import Results
from cksweep.store.operations import pack_attempts, unpack_attempts
from cksweep.store.schema import AnyResult, Record, Result
from cksweep.store.scrubbing.texts import TextScrubber, public_device, public_path

Held = TypeVar("Held", bound=Results)


class Scrubber(TextScrubber):
    """Scrubs these records, and others of their devices.

    The packed launches of the trials that passed are slow to read, so they are dropped unless `all_launches`.
    """

    def __init__(self, records: Iterable[Result], *, all_launches: bool = False) -> None:
        super().__init__([record.task.device for record in records])
        self._all_launches = all_launches
        self._scrubbed: dict[int, tuple[Result, Any]] = {}  # by id(), which holding a record keeps unique

    def results(self, held: Held) -> Held:
        """Scrubs a folder, or a report's grid."""
        return replace(
            held,
            results=[*map(self.record, held.results)],
            probes=[*map(self.record, held.probes)],
            other_results=[*map(self.record, held.other_results)],
            networks=[
                each.model_copy(update={"name": str(public_path(each.name))}) for each in held.networks
            ],
            visits={key: self._with_messages(runs) for key, runs in held.visits.items()},
        )

    def record(self, record: AnyResult) -> AnyResult:
        """Scrubs a record once, since a report finds the same record in two grids by its identity."""
        if id(record) not in self._scrubbed:
            self._scrubbed[id(record)] = record, self._record(record)
        scrubbed: AnyResult = self._scrubbed[id(record)][1]
        return scrubbed

    def _record(self, record: AnyResult) -> AnyResult:
        update: dict[str, object] = {
            "task": self.task(record.task),
            "message": self.message(record.message),
            "libraries": self._with_messages(
                [run.model_copy(update={"reads": []}) for run in record.libraries]
            ),
            "repetitions": [*map(self.record, record.repetitions)],
        }
        if not isinstance(record, Record):
            return record.model_copy(update=update)
        update |= {
            "trials": self._with_messages(record.trials),
            "best": record.best and self._with_options(record.best),
            "best_plain": record.best_plain and self._with_options(record.best_plain),
            "attempts": {name: self._with_options(attempt) for name, attempt in record.attempts.items()},
            "reads": [],  # only the reuse of results needs them
            "packed_attempts": self._packed_attempts(record.packed_attempts),
        }
        return record.model_copy(update=update)

    def task(self, task: AnyTask) -> AnyTask:
        problem = task.problem
        about: dict[str, object] = {
            "label": self.setting(problem.label),
            "name": self.name(problem.name),
            "inputs": self._settings(problem.inputs),
        }
        if isinstance(problem, WholeModel):
            named = (key for key in ("file", "sample") if problem.source.get(key))
            about["source"] = problem.source | {key: str(public_path(problem.source[key])) for key in named}
        refusal = task.refusal and task.refusal.model_copy(
            update={"reason": self.message(task.refusal.reason)}
        )
        update = {
            "device": public_device(task.device),
            "problem": problem.model_copy(update=about),
            "treatment": task.treatment.model_copy(
                update={"factors": self._settings(task.treatment.factors)}
            ),
            "refusal": refusal,
        }
        return task.model_copy(update=update)

    def _settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.setting(v) if isinstance(v, str) else v for name, v in values.items()}

    def _with_messages(self, outcomes: Sequence[Any]) -> list[Any]:
        return [
            each.model_copy(update={"message": self.message(each.message)}) if each.message else each
            for each in outcomes
        ]

    def _with_options(self, built: Any) -> Any:
        return built.model_copy(update={"options": self.setting(built.options)})

    def _packed_attempts(self, packed: str) -> str:
        if packed and self._all_launches:
            with suppress(BadInput):  # `replay` makes damaged ones again from the program
                attempts = unpack_attempts(packed)
                return pack_attempts({name: self._with_options(each) for name, each in attempts.items()})
        return ""
