"""The append-only journal of one problem on one device: a JSON record a line."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cksweep.catalog.candidate import Candidate
from cksweep.files import unchanged
from cksweep.libraries.lookup import Library
from cksweep.store.schema import (
    FORMAT,
    LibraryRun,
    Step,
    Transferred,
    Trial,
    Winner,
    require_known_format,
)


class Journal:
    """Holds the state that a journal's lines add up to. A damaged line is ignored, so its trial is redone.

    `variants` has the present digest of each variant. A line carries the digests of the variants that it
    measured, and is passed over while any of those has another.
    """

    def __init__(self, path: Path, variants: Mapping[str, str] | None = None) -> None:
        self.path = path
        self._variants = variants or {}
        self.trials: dict[str, Trial] = {}
        self.interruptions: Counter[str] = Counter()  # starts that never finished
        self.steps: defaultdict[str, list[Step]] = defaultdict(list)  # by search
        self.planned: dict[str, dict[str, str]] = {}  # by search, the variants that its steps were made for
        self.strategy_reads: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)  # by search
        # By the names of the device's own winner and of the transferred configuration.
        self.transfers: dict[tuple[str, str], Transferred] = {}
        self.reads: set[tuple[str, str]] = set()  # what the trials rest on, with its digests
        self.device_error: str | None = None
        self._expired: defaultdict[str, set[str]] = defaultdict(set)  # trials that one search is to run again
        self._spoiled: set[str] = set()  # trials from a busy machine, which every search is to run again
        self._winners: dict[str, Winner] = {}
        self._libraries: dict[tuple[str, Library], LibraryRun] = {}  # by the final that each ran beside
        self._read = 0  # bytes
        self._open_line = False  # whether the file ends in the middle of a line, as after a kill
        self.catch_up()

    def catch_up(self) -> None:
        """Takes in the lines added since the last call."""
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            file.seek(self._read)
            for line in file:
                self._open_line = not line.endswith(b"\n")
                if not self._open_line:
                    self._read += len(line)
                    with suppress(ValueError, LookupError, TypeError, RecursionError):
                        self._apply(json.loads(line))

    def note(self, event: str, **fields: Any) -> None:
        """Appends an event, and takes it in along with any that others have added."""
        line = json.dumps({"format": FORMAT, "event": event, **fields})
        if self._open_line:
            line = "\n" + line
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(line + "\n")
        self.catch_up()

    def known(self, search: str, name: str) -> Trial | None:
        """Returns the trial of this name, unless this search is to run it again."""
        is_void = name in self._expired[search] or name in self._spoiled
        return None if is_void else self.trials.get(name)

    def note_reads(self, files: Collection[tuple[str, str]]) -> None:
        """Notes those of these files and digests that the journal lacks."""
        if new := sorted(set(files) - self.reads):
            self.note("reads", files=new)

    def note_strategy_reads(self, search: str, files: Collection[tuple[str, str]]) -> None:
        """Does the same for what a search's steps rest on."""
        if new := sorted(set(files) - self.strategy_reads[search]):
            self.note("reads", search=search, files=new)

    def note_plan(self, search: str, variants: Mapping[str, str], steps: Sequence[Step]) -> None:
        """Notes that a search is now for these variants, and that these take the place of its steps."""
        self.note("plan", search=search, variants=variants, steps=[step.model_dump() for step in steps])

    def note_step(self, search: str, step: Step) -> None:
        self.note("step", search=search, **step.model_dump())

    def note_transfer(self, host: Candidate, transferred: Transferred) -> None:
        """Notes how a transferred configuration did beside `host`, the device's own winner.

        The format calls the event `guest`, and that winner's name `host`.
        """
        self._note_about([host, transferred], "guest", host=host.name, **transferred.model_dump())

    def note_start(self, candidate: Candidate) -> None:
        """Notes that a trial begins, so that one which kills the run can be recognised."""
        self._note_about([candidate], "start", **candidate.model_dump())

    def note_trial(self, trial: Trial) -> None:
        self._note_about([trial], "trial", **trial.model_dump())

    def note_winner(self, finalists: Sequence[Candidate], winner: Winner) -> None:
        self._note_about(finalists, "winner", among=_names(finalists), winner=winner.model_dump())

    def winner_among(self, finalists: Sequence[Candidate]) -> Winner | None:
        """Returns the winner of an earlier final among exactly these finalists, if there was one."""
        return self._winners.get(_names(finalists))

    def note_library(self, winner: Winner | None, run: LibraryRun) -> None:
        self._note_about([winner] if winner else [], "library", beside=_final(winner), **run.model_dump())

    def library_beside(self, winner: Winner | None, library: Library) -> LibraryRun | None:
        """Returns how this library did beside this very winner, unless what it read has changed."""
        run = self._libraries.get((_final(winner), library))
        return run if run and unchanged(run.reads) else None

    @property
    def has_failures(self) -> bool:
        outcomes: list[Trial | LibraryRun] = [*self.trials.values(), *self._libraries.values()]
        return any(each.failed for each in outcomes)

    @property
    def has_busy_times(self) -> bool:
        """Says whether a `quiet` event would have anything measured again."""
        trials = (trial for name, trial in self.trials.items() if name not in self._spoiled)
        return any(each.is_busy for each in (*trials, *self._winners.values(), *self._libraries.values()))

    def _note_about(self, measured: Sequence[Candidate], event: str, **fields: Any) -> None:
        digests = {
            each.variant: self._variants[each.variant] for each in measured if each.variant in self._variants
        }
        self.note(event, **fields, digests=digests)

    def _apply(self, entry: dict[str, Any]) -> None:
        require_known_format(entry, self.path)
        event = entry["event"]
        self.device_error = str(entry["message"]) if event == "device_error" else None
        digests = dict(entry.get("digests", {}))
        if any(self._variants.get(variant, known) != known for variant, known in digests.items()):
            return
        if event == "plan":
            self.steps[entry["search"]] = [Step(**step) for step in entry["steps"]]
            self.planned[entry["search"]] = dict(entry["variants"])
            if not entry["steps"]:
                self.strategy_reads.pop(entry["search"], None)
        elif event == "step":
            self.steps[entry["search"]].append(Step(**entry))
        elif event == "overtook":
            steps = self.steps[entry["search"]]
            steps.insert(entry["at"], steps.pop(entry["at"] + entry["steps"]))
        elif event == "guest":
            transferred = Transferred(**entry)
            self.transfers[entry["host"], transferred.name] = transferred
        elif event == "start":
            self.interruptions[Candidate(**entry).name] += 1
        elif event == "trial":
            trial = Trial(**entry)
            if trial.name in self.trials:
                self._forget_timings_with(trial.name)
            self.trials[trial.name] = trial
            del self.interruptions[trial.name]
            self._spoiled.discard(trial.name)
            for names in self._expired.values():
                names.discard(trial.name)
        elif event == "reads":
            reads = self.strategy_reads[entry["search"]] if "search" in entry else self.reads
            reads.update((str(name), str(known)) for name, known in entry["files"])
        elif event == "winner":
            self._winners[entry["among"]] = Winner(**entry["winner"])
        elif event == "library":
            run = LibraryRun(**entry)
            self._libraries[entry["beside"], run.library] = run
        elif event == "quiet":
            self._spoiled = {name for name, trial in self.trials.items() if trial.is_busy}
            self._winners = {among: best for among, best in self._winners.items() if not best.is_busy}
            self._libraries = {key: run for key, run in self._libraries.items() if not run.is_busy}
        elif event == "retry_failed":
            self._libraries = {key: run for key, run in self._libraries.items() if not run.failed}
            self.trials = {name: trial for name, trial in self.trials.items() if not trial.failed}
        elif event == "void":
            for trial in [trial for trial in self.trials.values() if trial.variant in entry["variants"]]:
                self._forget_timings_with(trial.name)
                del self.trials[trial.name]
        elif event == "fresh" and "search" in entry:
            self._expired[entry["search"]] = set(self.trials)
            self.steps[entry["search"]] = []
        elif event == "fresh":
            self.trials = {}
            self._winners = {}
            self._libraries = {}
            self.transfers = {}
            self.reads = set()
            self.steps.clear()
        if event in ("cancelled", "device_error", "retry_failed", "fresh") and not entry.get("in_trial"):
            self.interruptions.clear()  # not the kernel's fault

    def _forget_timings_with(self, name: str) -> None:
        """Drops the finals and transfers that a trial took part in, once it has another outcome."""
        self._winners = {among: w for among, w in self._winners.items() if name not in among.split("; ")}
        self.transfers = {pair: outcome for pair, outcome in self.transfers.items() if name not in pair}


def _names(candidates: Sequence[Candidate]) -> str:
    return "; ".join(sorted(candidate.name for candidate in candidates))


def _final(winner: Winner | None) -> str:
    return f"{winner.name} {winner.median_s}" if winner else ""
