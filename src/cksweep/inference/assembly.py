"""Joins a model's steps and its layers' winners into what a device needs: programs, memory and launches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

from pydantic import InstanceOf

from cksweep.api import Launch
from cksweep.catalog.candidate import Candidate
from cksweep.devices.device import Device
from cksweep.executable.executable import Allocation, EntryPoint, Executable, Role
from cksweep.executable.launches import Dispatch, buffers_of
from cksweep.executable.on_worker import Weights
from cksweep.models.codegen.kernels import FAULT, Buffer
from cksweep.models.codegen.writing import Written, program_source, side_by_side, written_for
from cksweep.models.memory import shared
from cksweep.models.steps import GraphStep, Steps
from cksweep.tuning.running.builders import Build
from cksweep.tuning.running.recipe import Recipe


@dataclass(frozen=True)
class StepDispatch(Dispatch):
    """A dispatch, with the index of the step that it belongs to."""

    step: int = 0


class Assembly(Executable):
    """A whole model's executable, with what travels beside it."""

    launches: Sequence[StepDispatch]
    programs: list[Build]
    places: dict[InstanceOf[Buffer], str]  # where each of the steps' buffers is
    memory: list[InstanceOf[Buffer]]  # in the order of `buffers`
    short_steps: Sequence[int] = ()  # those whose launches are to be joined; see `resident`

    @property
    def weights(self) -> Weights:
        pairs = zip(self.buffers, self.memory, strict=True)
        return {buffer.name: own.load for buffer, own in pairs if own.load and buffer.role == "weights"}


class _Part(NamedTuple):
    """One step's launches, before its memory has been placed."""

    build: Build | None  # None for a generated kernel
    prepare: Sequence[Launch]
    launches: Sequence[Launch]
    buffers: dict[str, Buffer]
    images: dict[str, Buffer]


def assemble(
    steps: Steps,
    recipes: Mapping[GraphStep, Recipe],
    device: Device,
    winners: Mapping[str, Candidate] = MappingProxyType({}),
) -> Assembly:
    """Makes the executable. All the generated kernels are one program, in which equal ones are one kernel.

    One that has no winner under its key gets its default schedule.
    """
    distinct = {step.kernel.source: step.kernel for step in steps.single_steps if step.kernel}
    by_source = {
        source: written_for(kernel, device, winners.get(kernel.key)) for source, kernel in distinct.items()
    }
    written = {
        step: side_by_side([by_source[each.kernel.source] for each in step.members or [step] if each.kernel])
        for step in (*steps.steps, *steps.prepared)
        if step.kernel or step.members
    }
    # Oclgrind would count the local memory of generated_10 towards that of generated_1.
    kernels = {
        kernel: f"generated_{number:04}" for number, kernel in enumerate(dict.fromkeys(written.values()))
    }
    # Optimised, a choice among four parts becomes a switch on two bits, which Oclgrind gets wrong.
    generated = Build(program_source(kernels, device), "-cl-opt-disable" if device.is_simulator else "")
    parts = [
        _generated(step, written[step], kernels) if step in written else _tuned(step, recipes[step])
        for step in steps.steps
    ]
    parts = [*_with_shared_layouts(steps.steps, parts)]
    entry_points = _entry_points(steps, parts)
    ahead = (_generated(step, written[step], kernels) for step in steps.prepared)
    parts += (part._replace(prepare=part.launches, launches=[]) for part in ahead)

    programs = [*dict.fromkeys(part.build or generated for part in parts)]
    prepared = {(part.buffers | part.images)[name] for part in parts for name in buffers_of(part.prepare)}
    storage = shared([part.buffers.values() for part in parts], {*steps.inputs_and_outputs, *prepared})
    storage |= _shared_images(parts, prepared)
    allocations = _allocations(steps, storage.values())
    places = {
        buffer: allocations[storage.get(buffer, buffer)].name
        for buffer in (*steps.inputs_and_outputs, *storage)
    }

    def placed(step: int, launch: Launch) -> StepDispatch:
        part = parts[step]
        own = part.buffers | part.images
        args = [places[own[arg]] if isinstance(arg, str) else arg for arg in launch.args]
        program = programs.index(part.build or generated)
        return StepDispatch(launch.kernel, args, launch.global_size, launch.local_size, program, step)

    return Assembly(
        buffers=[*allocations.values()],
        prepare=[placed(step, launch) for step, part in enumerate(parts) for launch in part.prepare],
        launches=[placed(step, launch) for step, part in enumerate(parts) for launch in part.launches],
        entry_points=entry_points,
        fault=places.get(FAULT),
        programs=programs,
        places=places,
        memory=[*allocations],
    )


def _entry_points(steps: Steps, parts: Sequence[_Part]) -> dict[str, EntryPoint]:
    """Gives each entry point the launches from the end of the last one until its first output is written."""
    found, end, remaining = {}, 0, zip(steps.steps, parts, strict=True)
    for name, (inputs, outputs) in steps.entry_points.items():
        start = end
        for step, part in remaining:
            end += len(part.launches)
            if step.result is steps.outputs[outputs[0]]:
                break
        found[name] = EntryPoint(inputs=[*inputs], outputs=[*outputs], batches=[(start, end)])
    return found


def _with_shared_layouts(steps: Sequence[GraphStep], parts: Sequence[_Part]) -> Iterator[_Part]:
    """Prepares only once the scratch memory that is named NAME@LAYOUT, and made of the same constants."""
    made: dict[object, Buffer] = {}
    for step, part in zip(steps, parts, strict=True):
        taken = buffers_of(part.prepare)
        constants = frozenset(step.buffers[name] for name in taken & step.buffers.keys())
        keys = {name: (step.kind, name, constants) for name in taken if "@" in name}
        ready = {name: made[key] for name, key in keys.items() if key in made}
        made |= {key: part.buffers[name] for name, key in keys.items() if name not in ready}
        done = {*ready, *step.buffers}
        prepare = [each for each in part.prepare if not (ready and buffers_of([each]) <= done)]
        yield part._replace(prepare=prepare, buffers=part.buffers | ready)


def _shared_images(parts: Sequence[_Part], prepared: Collection[Buffer]) -> dict[Buffer, Buffer]:
    """Returns the storage of each image. One that no later run needs serves every step that has its like."""
    alike: dict[object, Buffer] = {}
    return {
        image: image if image in prepared else alike.setdefault((name, image.shape, image.dtype), image)
        for part in parts
        for name, image in part.images.items()
    }


def _allocations(steps: Steps, storage: Iterable[Buffer]) -> dict[Buffer, Allocation]:
    """Describes the memory. The inputs and outputs come first, under the model's own names."""
    found = {}
    for name, buffer in steps.inputs.items():
        found[buffer] = Allocation(name=str(name), role="in", dtype=buffer.dtype, shape=buffer.shape)
    for name, buffer in steps.outputs.items():
        own = f"{name} (output)" if name in steps.inputs else str(name)
        found[buffer] = Allocation(name=own, role="out", dtype=buffer.dtype, shape=steps.shapes[name])
    mark = "#"  # the other names begin as none of the model's does
    while any(each.name.startswith(mark) for each in found.values()):
        mark += "#"
    for buffer in storage:
        if buffer not in found:
            role = _role(buffer)
            found[buffer] = Allocation(
                name=f"{mark}{len(found)}", role=role, dtype=buffer.dtype, shape=buffer.region
            )
    return found


def _role(buffer: Buffer) -> Role:
    if buffer is FAULT or buffer.is_state:
        return "state"
    if buffer.is_image:
        return "image"
    return "weights" if buffer.load else "scratch"


def _tuned(step: GraphStep, recipe: Recipe) -> _Part:
    """What a program would prepare ahead is done in every run, unless its operands are constant."""
    executable = recipe.executable()
    own = (each for each in executable.buffers if each.role in ("scratch", "image"))
    memory = {each.name: Buffer(each.shape, each.dtype, is_image=each.is_image) for each in own}
    scratch = {name: buffer for name, buffer in memory.items() if not buffer.is_image}
    images = {name: buffer for name, buffer in memory.items() if buffer.is_image}
    is_ahead = all(step.buffers[name].load for name in recipe.constants)
    prepare, launches = (executable.prepare, executable.launches) if is_ahead else ([], recipe.launches)
    build = recipe.build
    if epilogue := step.epilogue:
        build, launches = (
            Build(epilogue.spliced(build.source), build.options),
            [*map(epilogue.extended, launches)],
        )
    return _Part(build, prepare, launches, step.buffers | scratch, images)


def _generated(step: GraphStep, kernel: Written, names: Mapping[Written, str]) -> _Part:
    launch = Launch(names[kernel], [*step.buffers], [kernel.items], [kernel.group])
    return _Part(None, [], [launch], step.buffers, {})
