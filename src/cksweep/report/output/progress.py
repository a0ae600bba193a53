"""Live progress, read from the journals, so that it is the same for jobs in any process."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from cksweep.errors import printable
from cksweep.experiments.plan import AnyTask, Plan
from cksweep.report import cells
from cksweep.report.output import forecast
from cksweep.report.output.terminal import GAP, console, say
from cksweep.store.journal import Journal
from cksweep.store.records import any_outcome
from cksweep.store.reuse import journal_of
from cksweep.store.schema import ModelRecord

INTERVAL_S = 0.5  # slow enough not to disturb a CPU's timings
SILENCE_S = 8.0  # the longest without a line, where there are no bars


class Watcher:
    """Says what will run, and then shows on standard error how far it has come, while entered.

    A terminal gets a bar for each device. In a sweep, devices work `side_by_side`, and may run `transfers`.
    """

    def __init__(
        self,
        plan: Plan,
        pending: Sequence[AnyTask] | None = None,
        *,
        side_by_side: bool = False,
        transfers: bool = False,
    ) -> None:
        if pending is None:
            pending = [task for task in plan.runnable if not task.record_path(plan.results).exists()]
        self._plan, self._pending, self._devices = plan, pending, plan.devices
        self._side_by_side, self._transfers = side_by_side, transfers
        self._names = cells.device_names(self._devices)
        self._sizes = [self._journal_size(task) for task in pending]
        self._probes = {probe.key for probe in plan.probes}
        self._tuned_sizes: list[int] = []
        self._guesses_s = [forecast.tuning_s(task, is_probe=task.key in self._probes) for task in pending]
        self._journals: dict[int, Journal] = {}
        self._queues: dict[str, deque[int]] = {}  # each device's tasks, in the order that it takes them
        for at, task in enumerate(pending):
            self._queues.setdefault(task.device.id, deque()).append(at)
        self._totals = Counter(task.device.id for task in pending if task.key not in self._probes)
        self._done: Counter[str] = Counter()
        self._now: dict[str, str] = {}  # what each busy device is doing
        self._began = self._spoke = self._advanced = time.monotonic()
        self._expected_s = self._guess_s(range(len(pending)))
        out = console(stderr=True)
        self._view = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(12),
            TextColumn("{task.fields[now]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=out,
            auto_refresh=False,
            transient=True,
            expand=True,
            redirect_stdout=False,
            disable=not (out.is_terminal and (pending or transfers)),
        )
        self._bars = {
            id_: self._view.add_task(printable(self._names[id_]), total=len(queue), now="")
            for id_, queue in self._queues.items()
        }
        self._all = self._view.add_task("In all", total=len(pending) + transfers, now="")
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def announce(self) -> None:
        """Says what will run, and about how long it takes."""
        if self._pending:
            self._say(
                forecast.forecast(self._plan, self._pending, self._expected_s, transfers=self._transfers)
            )

    def first_answer(self, record: ModelRecord) -> None:
        """Shows a model's time before any search."""
        assert record.best
        self._say(
            f"{self._names[record.task.device.id]}: {cells.title(record)} is right, and takes "
            f"{cells.duration(record.best.median_s)} untuned. The search goes on; Ctrl-C keeps this answer."
        )

    def __enter__(self) -> Self:
        self.announce()
        if not self._view.disable:
            self._view.start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._look()
        if not self._view.disable:
            self._view.stop()

    def _say(self, text: str) -> None:
        say(self._view.console, text, rest=GAP)
        self._spoke = time.monotonic()

    def _watch(self) -> None:
        state, stated = "", -math.inf
        while not self._stop.wait(INTERVAL_S):
            self._look()
            if time.monotonic() - stated > SILENCE_S / 2:  # it looks at every task
                state, stated = self._state(), time.monotonic()
            if not self._view.disable:
                self._view.update(self._all, now=state, refresh=True)
            elif state and time.monotonic() - self._spoke > SILENCE_S:
                self._say(f"... {'; '.join([*self._now.values(), state])}")

    def _look(self) -> None:
        for queue in self._queues.values():
            while queue and self._has_ended(queue[0]):
                self._finish(queue.popleft())

    def _guess_s(self, places: Iterable[int]) -> float:
        """Guesses the time of these pending tasks, and of the transfers."""
        seconds = {device.id: 0.0 for device in self._devices}
        for at in places:
            seconds[self._pending[at].device.id] += self._guesses_s[at]
        for task in self._plan.tasks if self._transfers else ():
            seconds[task.device.id] += forecast.TRANSFER_S
        return forecast.wall_s(seconds, self._devices, side_by_side=self._side_by_side)

    def _state(self) -> str:
        """Says how much is left. The guess is corrected by the pace so far."""
        waiting = [at for queue in self._queues.values() for at in queue]
        if not waiting:
            return self._transfer_state() if self._transfers else ""
        left_s = self._guess_s(waiting)
        prior_s = 0.1 * self._expected_s  # keeps the first task from setting the pace alone
        pace = (self._advanced - self._began + prior_s) / (self._expected_s - left_s + prior_s)
        begun_s = min(time.monotonic() - self._advanced, pace * self._guesses_s[waiting[0]])
        return f"about {forecast.roughly(pace * left_s - begun_s)} left"

    def _transfer_state(self) -> str:
        """Counts the tasks whose journals have grown since the tuning ended."""
        sizes = [*map(self._journal_size, self._plan.tasks)]
        self._tuned_sizes = self._tuned_sizes or sizes
        begun = sum(size > before for size, before in zip(sizes, self._tuned_sizes, strict=True))
        return f"trying the winners of other devices and shapes: {begun} of at most {len(sizes)} cases"

    def _has_ended(self, at: int) -> bool:
        """Says whether a task has ended. If it is under way, this also notes how far it has come."""
        task, results = self._pending[at], self._plan.results
        if task.record_path(results).exists():
            return True
        if self._journal_size(task) <= self._sizes[at]:
            return False
        if at not in self._journals:
            self._journals[at] = journal_of(task, results)
        journal = self._journals[at]
        journal.catch_up()
        times = [trial.median_s for trial in journal.trials.values() if trial.median_s]
        leader = f", best {cells.duration(min(times))}" if times else ""
        now = f"{cells.problem_title(task.problem)}: {len(journal.trials)} tried{leader}"
        self._now[task.device.id] = now = "measuring its limits" if task.key in self._probes else now
        self._view.update(self._bars[task.device.id], now=printable(now))
        return bool(journal.device_error)

    def _finish(self, at: int) -> None:
        task = self._pending[at]
        id_ = task.device.id
        self._journals.pop(at, None)
        self._now.pop(id_, None)
        self._advanced = time.monotonic()
        self._view.update(self._bars[id_], advance=1, now="")
        self._view.advance(self._all)
        if task.key in self._probes:
            return
        self._done[id_] += 1
        record = any_outcome(task, self._plan.results)
        best = record.best
        result: str = cells.time(best) if best else record.status
        if best and (best.gflops or best.gbps):
            result += f", {cells.speed(best)}"
        self._say(
            f"{self._names[id_]} {self._done[id_]}/{self._totals[id_]}: {cells.title(record)}: {result}"
        )

    def _journal_size(self, task: AnyTask) -> int:
        path = task.journal_path(self._plan.results)
        return path.stat().st_size if path.exists() else 0
