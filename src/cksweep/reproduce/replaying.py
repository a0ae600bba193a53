"""Runs a record's winner or any trial again, and says whether its output and its time reproduce."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from pydantic import ValidationError

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.devices.remote.survey import pattern_for_stand_in
from cksweep.devices.selection import reserved, select, usable_devices
from cksweep.errors import BadInput, located
from cksweep.experiments.plan import Treatment
from cksweep.problems.variables import read_variables
from cksweep.reproduce.comparison import (
    Change,
    Judgement,
    Timing,
    device_changes,
    judge_again,
)
from cksweep.reproduce.stored_session import StoredSession, task_again
from cksweep.store.operations import StoredOperation, stored_operation
from cksweep.store.reuse import is_edited
from cksweep.store.schema import (
    AnyRecord,
    Measurement,
    ModelRecord,
    Record,
    Result,
    Trial,
    TrialStatus,
    Winner,
    kind_of_record,
    require_known_format,
)
from cksweep.store.scrubbing.texts import comparable_with
from cksweep.support import layout
from cksweep.support.documents import Frozen
from cksweep.support.stats import Doubt
from cksweep.tuning.choosing.examination import examine
from cksweep.tuning.running.session import Session

MAX_BYTES = 256 << 20
PATIENCE_S = 3.0
LISTED = 20
PREFIX = "cksweep-replay-"
WHERE = "a record is a file results/store/DEVICE/PROGRAM/KEY/*.json, as in the tables' `record` column"
Checked = Literal["in full", "at stored spots", "unchecked"]


class Recorded(NamedTuple):
    """How a winner, a trial or a whole model did."""

    kind: Literal["winner", "trial", "whole model"]
    candidate: Candidate
    status: TrialStatus
    message: str
    median_s: float | None
    is_busy: bool

    @classmethod
    def of(cls, result: Winner | Trial) -> "Recorded":
        if isinstance(result, Winner):
            return cls("winner", result.candidate, "ok", "", result.median_s, result.is_busy)
        return cls("trial", result.candidate, result.status, result.message, result.median_s, result.is_busy)

    @classmethod
    def of_model(cls, record: ModelRecord) -> "Recorded":
        if not record.verdict:
            raise BadInput(f"nothing was run: {record.message}")
        message = record.message.removeprefix(f"{record.verdict}: ")
        median_s, is_busy = (record.best.median_s, record.best.is_busy) if record.best else (None, False)
        return cls("whole model", record.setup, record.verdict, message, median_s, is_busy)


class Replay(Frozen):
    """How a stored winner or trial did when it ran again on one device."""

    device: Device
    same_device: bool  # the same model, if not the same card
    reproduced: bool  # a winner is right again, or a trial ends in the same way
    status: TrialStatus
    message: str
    checked: Checked
    output: Literal["identical", "correct"] | None = None
    error: float | None = None
    median_s: float | None = None
    ci_low_s: float | None = None
    ci_high_s: float | None = None
    doubts: Sequence[Doubt] = ()
    time: Judgement | None = None
    changes: list[Change]


def load_record(path: Path) -> AnyRecord:
    """Reads a record from its file, or from a problem's folder that holds just one."""
    with located(path):
        if path.is_dir():
            found = sorted(path.glob(layout.RECORD_NAMES))
            if len(found) != 1:
                raise BadInput(f"name one of {', '.join(f.name for f in found)}" if found else WHERE)
            path = found[0]
        if not path.is_file():
            raise BadInput(f"no such file; {WHERE}")
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"larger than the limit of {MAX_BYTES >> 20} MiB")
        try:
            document = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise BadInput(f"not one JSON document ({error}); {WHERE}") from None
    kind = ModelRecord if kind_of_record(document) == "model" else Record
    require_known_format(document, path, kind.model_fields["format"].default)
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the document"
        raise BadInput(f"{path}: not a record ({place}: {first['msg']}); {WHERE}") from None


def choose(record: Record, wish: str | None, *, plain: bool = False) -> Winner | Trial:
    """Returns the result to replay: the trial that `wish` names, or else the winner.

    `wish` is a trial's number, or words that it has, and failed trials come first. A record without a winner
    gives its first failure.
    """
    failed = {at: trial for at, trial in enumerate(record.trials, 1) if trial.failed}
    if wish is None:
        if plain and not record.best_plain:
            raise BadInput("the record has no winner with plain arithmetic")
        winner = record.best_plain if plain else record.best
        if winner:
            return winner
        if failed:
            return failed[min(failed)]
        raise BadInput(f"nothing was run: {record.message}")
    tidied = "=".join(part.strip() for part in wish.lower().split("="))  # "WG = 8" is one word
    words = set(tidied.replace(",", " ").split())
    trials = failed | {at: trial for at, trial in enumerate(record.trials, 1) if trial.median_s}
    for at, trial in trials.items():
        known = {str(at), trial.status, "failed" if trial.failed else "passed", *trial.name.lower().split()}
        if words and words <= known:
            return trial
    listing = [f"\n  {at}: {trial.name} ({trial.status})" for at, trial in trials.items()]
    raise BadInput(f"--trial {wish} names no trial that ran; those are:{''.join(listing[:LISTED])}")


def devices_for(patterns: Sequence[str], recorded: Iterable[Device]) -> tuple[list[Device], bool]:
    """Returns the devices that may stand in for recorded ones, and whether the user has named them.

    They are only what is found here or named by the user: a record's driver path and remote are not followed.
    """
    variables = read_variables(os.environ, Catalog())
    patterns = patterns or variables.devices
    places = (variables.platform_id, variables.device_id)
    are_named = bool(patterns) or places != (None, None)
    sought = patterns if are_named else sorted(set(map(pattern_for_stand_in, recorded)))
    return select(
        usable_devices(variables.remotes, sought, variables.platform_id), patterns, *places
    ), are_named


def holds_launches(record: Record, result: Winner | Trial) -> bool:
    """Says whether the record alone can run the result. A command needs its folder."""
    return result.clock != "own" and not (
        isinstance(result, Trial) and result.median_s and not record.packed_attempts
    )


@contextmanager
def installed(record: Record, device: Device, timeout_s: float | None) -> Iterator[Session]:
    """Opens a session on the installed program, in a temporary folder. It must be the record's program."""
    program = Catalog().program(record.task.problem.program)
    if program.digest != record.program_digest and is_edited(record, program):
        raise BadInput(f"this needs {program.name} as it was, and it has been edited since")
    task = task_again(
        program, record.task, device, timeout_s, Treatment(factors=record.task.treatment.factors)
    )
    with (
        TemporaryDirectory(prefix=PREFIX) as folder,
        closing(Session(program, task, Path(folder))) as session,
    ):
        yield session


@contextmanager
def restored(stored: StoredOperation, device: Device, timeout_s: float | None) -> Iterator[StoredSession]:
    """Opens a session on a stored operation, in a temporary folder.

    Unless `timeout_s` is given, a trial that timed out gets the deadline that it missed.
    """
    timeout_s = timeout_s or (stored.result.limit_s if isinstance(stored.result, Trial) else None)
    with (
        TemporaryDirectory(prefix=PREFIX) as folder,
        closing(StoredSession(stored, device, timeout_s, Path(folder))) as session,
    ):
        yield session


def replay_result(
    record: Record, result: Winner | Trial, device: Device, timeout_s: float | None = None
) -> Replay:
    """Replays a winner or a trial: from the record if that holds its launches, or else from its program."""
    if holds_launches(record, result):
        stored = stored_operation(record, result)
        with reserved(device), restored(stored, device, timeout_s) as own:
            return _replayed(own, record, result, in_full=own.checks_in_full)
    with reserved(device), installed(record, device, timeout_s) as session:
        return _replayed(session, record, result, in_full=True)


def replay_model(record: ModelRecord, device: Device, timeout_s: float | None = None) -> Replay:
    """Checks and times a whole model again, from its file and with the winners that its layers had."""
    from cksweep.inference.rerunning import run_again  # other records need no onnx

    again = run_again(record, device, timeout_s, Catalog())
    now = Recorded.of_model(again)
    replay = _ending(record, device, Recorded.of_model(record), now, "in full")
    return _timed(replay, record, record.best, again.best, None)


def _replayed(session: Session, record: Record, was: Winner | Trial, *, in_full: bool) -> Replay:
    trial, now = examine(session, was.candidate, PATIENCE_S)
    checked: Checked = "unchecked" if not trial.is_checked else "in full" if in_full else "at stored spots"
    replay = _ending(record, session.task.device, Recorded.of(was), Recorded.of(trial), checked)
    trial_s = None if trial.is_busy else trial.median_s
    return _timed(replay, record, was if isinstance(was, Winner) else None, now, trial_s)


def _ending(record: Result, device: Device, was: Recorded, now: Recorded, checked: Checked) -> Replay:
    """Says whether the replay ended as the record did."""
    recorded = record.task.device
    return Replay(
        device=device,
        same_device=(device.name, device.generation) == (recorded.name, recorded.generation),
        reproduced=now.status == was.status,
        status=now.status,
        message=now.message,
        checked=checked,
        changes=[*device_changes(recorded, comparable_with(recorded, device))],
    )


def _timed(
    replay: Replay, record: Result, was: Measurement | None, now: Measurement | None, trial_s: float | None
) -> Replay:
    """Adds the output and the time of a replay that passed, and holds them against any that were recorded."""
    if not now:
        return replay
    found = now.model_dump(include={"median_s", "ci_low_s", "ci_high_s", "doubts"})
    found |= {"output": "correct", "error": now.error if replay.checked == "in full" else None}
    if was:
        timing = Timing(now.samples_s, trial_s, now.clock, yardstick_s=now.yardstick_s, is_busy=now.is_busy)
        found["time"] = judge_again(Timing.of(record, was), timing, record.task.device, replay.device)
        found["output"] = "identical" if now.output_digests == was.output_digests else "correct"
    if not now.is_checked:
        found["output"] = None
    return replay.model_copy(update=found)
