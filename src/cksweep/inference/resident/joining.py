"""Chooses the launches of a model that resident kernels take over, and makes the executable with those."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cksweep.executable.executable import Allocation
from cksweep.executable.launches import Dispatch, buffers_of
from cksweep.experiments.plan import ModelTask
from cksweep.inference.assembly import Assembly, StepDispatch
from cksweep.inference.resident.program import (
    COUNTER_WORDS,
    KERNEL,
    THREADS,
    ResidentProgram,
    ResidentStep,
    step_of,
)
from cksweep.models.codegen.kernels import Buffer
from cksweep.store.schema import ModelRun

FEWEST_LAUNCHES = 16
BOUND_S = 12e-6  # for each launch. A model that takes longer waits for the device, and not for the host
SHORT_S = 25e-6  # the host queues the next launches while a longer one runs
MOST_POINTERS = 48  # of one launch, for each of which the host pays before the device can start
MOST_BLOCKS = 12  # of one program. The time to compile it grows faster than their number

Run = list[ResidentStep]  # what one launch of a resident kernel does


def short_steps(task: ModelTask, run: ModelRun, seconds: float, step_count: int) -> list[int]:
    """Lists the steps to join, if launches bound the model. `run.layers` are its last steps."""
    is_hopper = "nv_sm_90a" in task.device.extensions and not task.device.remote
    is_bound = run.launches >= FEWEST_LAUNCHES and seconds < run.launches * BOUND_S
    if task.treatment.is_portable or not (is_hopper and is_bound):
        return []
    layers = enumerate(run.layers, step_count - len(run.layers))
    return [at for at, layer in layers if layer.seconds < layer.launches * SHORT_S]


def with_resident_kernels(assembly: Assembly, binaries: Sequence[bytes], units: int) -> Assembly:
    """Joins the launches of the assembly's `short_steps`. The binaries are its programs', and so are PTX."""
    ptx = [binary.rstrip(b"\0").decode() for binary in binaries]
    short = set(assembly.short_steps)
    parts: list[StepDispatch | Run] = []  # each becomes one launch
    programs = _Programs()
    entry_points = {}
    for name, entry in assembly.entry_points.items():
        batches = []
        for start, end in entry.batches:
            first, own = len(parts), assembly.launches[start:end]
            steps = [step_of(each, ptx[each.program], units) if each.step in short else None for each in own]
            parts += programs.divide(own, steps)
            batches.append((first, len(parts)))
        entry_points[name] = entry.model_copy(update={"batches": batches})

    longest_name = max((buffer.name for buffer in assembly.buffers), key=len)
    counters = Allocation(
        name=f"{longest_name} counters", role="state", dtype="uint32", shape=(COUNTER_WORDS,)
    )
    builds, launch_of = [*assembly.programs], {}
    for runs in filter(None, programs.runs):
        program = ResidentProgram(runs, units)
        for run, args in zip(runs, program.arguments, strict=True):
            sizes = [units * THREADS], [THREADS]
            launch_of[id(run)] = StepDispatch(KERNEL, [counters.name, *args], *sizes, program=len(builds))
        builds.append(program.build)
    update = {
        "buffers": [*assembly.buffers, counters],
        "memory": [*assembly.memory, Buffer(counters.shape, counters.dtype)],
        "launches": [launch_of.get(id(part), part) for part in parts],
        "entry_points": entry_points,
        "programs": builds,
    }
    return assembly.model_copy(update=update)


def without_unused_programs(assembly: Assembly) -> Assembly:
    used = sorted({launch.program for launch in (*assembly.prepare, *assembly.launches)})

    def renumbered(launches: Sequence[Dispatch]) -> list[Dispatch]:
        return [replace(launch, program=used.index(launch.program)) for launch in launches]

    update = {"prepare": renumbered(assembly.prepare), "launches": renumbered(assembly.launches)}
    return assembly.model_copy(update=update | {"programs": [assembly.programs[at] for at in used]})


class _Programs:
    """Deals runs out to programs, each of which takes them until it has enough blocks."""

    def __init__(self) -> None:
        self.runs: list[list[Run]] = [[]]  # of each program

    def divide(
        self, launches: Sequence[StepDispatch], steps: Sequence[ResidentStep | None]
    ) -> Iterator[StepDispatch | Run]:
        """Yields runs of two or more steps, and between them the launches that stay as they are."""
        at = 0
        while at < len(launches):
            run, is_full = self._longest_run(steps[at:])
            if len(run) > 1:
                self.runs[-1].append(run)
                yield run
                at += len(run)
            elif not is_full:
                yield launches[at]
                at += 1
            if is_full:
                self.runs.append([])

    def _longest_run(self, steps: Sequence[ResidentStep | None]) -> tuple[Run, bool]:
        """Returns the first steps that fit one launch, and whether it is a full program that ends them."""
        blocks = {step.block for run in self.runs[-1] for step in run}
        run: Run = []
        for step in steps:
            if not step or len(buffers_of(each.launch for each in (*run, step))) > MOST_POINTERS:
                break
            blocks.add(step.block)
            if len(blocks) > MOST_BLOCKS:
                return run, True
            run.append(step)
        return run, False
