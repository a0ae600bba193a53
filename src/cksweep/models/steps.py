"""A model as a list of steps, and the builder to which its operators add them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Inputs, Tensor
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.files import digest
from cksweep.formats.entries import Entry
from cksweep.models.codegen import formulas, layouts
from cksweep.models.codegen.epilogue import MARK, GeneratedEpilogue, Hook, generate_epilogue, post_operations
from cksweep.models.codegen.kernels import Buffer, Formula, Generated, Shape, buffer_holding, generate
from cksweep.models.codegen.strides import needs_gathers
from cksweep.models.graph.graph import PLAIN, EntryTensors, Obstacle
from cksweep.models.graph.supplied import solvers_of
from cksweep.problems.problem import with_defaults

LARGEST_HALF = float(np.finfo(np.float16).max)
SMALLEST_HALF = float(np.finfo(np.float16).smallest_normal)
MASKING = 9000  # a number beyond this is taken for a mask's, to which float16 could add nothing
LONGEST_TABLE = 1 << 24
MOST_RESIDUAL_WORK = 16  # operations for one element, above which a residual is stored first
FEW = 4096  # a constant with fewer elements keeps its type, unless a program takes it


class Unsupported(Exception):
    """A node cannot run. The message says why."""


class Target(NamedTuple):
    """All of the device and the user's choices that a model's steps depend on."""

    layout: str = PLAIN  # of the convolutions
    is_cpu: bool = True
    halves: bool = False  # whether float32 is converted to float16
    chunk: int = 512  # the tokens of a prompt that a language model takes in one run


class Content(NamedTuple):
    """Which of the model's tensors a buffer holds, and how."""

    name: str
    shape: Shape
    layout: str


@dataclass(eq=False)
class GraphStep:
    """One problem of a tuned program, or one generated kernel."""

    name: str  # of the node that it computes, or the last of several
    kind: str  # the program, or the operators of a generated kernel
    buffers: dict[str, Buffer]  # by the program's names for them, or in the order of the kernel's parameters
    result: Buffer
    entry: Entry | None = None
    kernel: Generated | None = None
    content: Content | None = None
    formula: Formula | None = None  # what a generated kernel stores
    hook: Hook | None = None  # if the program takes an epilogue
    epilogue: GeneratedEpilogue | None = None  # if it has been given one
    residual: Buffer | None = None  # if that epilogue only adds this, as the problem would add its old output
    members: tuple["GraphStep", ...] = ()  # if it is several generated kernels that may share a launch

    @property
    def takes_images(self) -> bool:
        return any(buffer.is_image for buffer in self.buffers.values())

    def without_epilogue(self) -> "GraphStep":
        """Returns a layer's step as it was tuned."""
        operands = self.epilogue.operands if self.epilogue else {}
        own = {name: buffer for name, buffer in self.buffers.items() if name not in operands}
        return replace(self, buffers=own, epilogue=None, residual=None)

    def with_epilogue(self, hook: Hook, result: Buffer) -> "GraphStep":
        """Returns a layer's step, whose kernels now write the hook's last formula to `result`."""
        epilogue, own = generate_epilogue(hook, result), self.without_epilogue()
        buffers = own.buffers | epilogue.operands | {hook.output: result}
        return replace(own, buffers=buffers, result=result, hook=hook, epilogue=epilogue)


@dataclass
class Steps:
    """What runs a model on one kind of device."""

    steps: list[GraphStep] = field(default_factory=list)
    prepared: list[GraphStep] = field(default_factory=list)  # they read only constants, so they run once
    inputs: dict[str, Buffer] = field(default_factory=dict)
    outputs: dict[str, Buffer] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)  # of the outputs
    entry_points: dict[str, EntryTensors] = field(default_factory=dict)  # none if they run only as a whole
    obstacles: list[Obstacle] = field(default_factory=list)
    damage: str = ""  # what is wrong with the model's file, if that is among the obstacles
    too_large: str = ""  # why no device has room for it

    @property
    def unsupported(self) -> list[str]:
        """Lists the operators that cannot run."""
        return [*dict.fromkeys(obstacle.operator for obstacle in self.obstacles)]

    @property
    def reasons(self) -> list[str]:
        """Says why they cannot, once for all the nodes that have the same reason."""
        titles: dict[tuple[str, str], list[str]] = {}
        for operator, title, reason in self.obstacles:
            titles.setdefault((operator, reason), []).append(title)
        return [
            f"{operator:.80} ({first:.80}{f' and {len(others)} more' if others else ''}): {reason}"
            for (operator, reason), (first, *others) in titles.items()
        ]

    @property
    def entries(self) -> list[Entry]:
        return [step.entry for step in self.steps if step.entry]

    @property
    def single_steps(self) -> list[GraphStep]:
        """Lists the prepared steps and then the others, with the members of a step in its place."""
        return [each for step in (*self.prepared, *self.steps) for each in step.members or [step]]

    @property
    def buffers(self) -> list[Buffer]:
        return [*dict.fromkeys(buffer for step in self.single_steps for buffer in step.buffers.values())]

    @cached_property
    def inputs_and_outputs(self) -> list[Buffer]:
        return [*self.inputs.values(), *self.outputs.values()]

    @property
    def digest(self) -> str:
        """Digests the generated kernels, and which step reads what."""
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}
        return digest(
            [
                [
                    (code := step.kernel or step.epilogue) and code.source,
                    [*map(numbers.get, step.buffers.values())],
                ]
                for step in self.single_steps
            ]
        )


def require_short_table(entries: int) -> None:
    """Refuses an operator for which the host would have to work out a table of this length."""
    if entries > LONGEST_TABLE:
        raise Unsupported(f"it needs a table of {entries:,} entries, and the limit is {LONGEST_TABLE:,}")


def largest_finite(value: Array) -> float:
    """Returns the largest magnitude among an array's finite elements."""
    largest = float(max(value.max(initial=0), -value.min(initial=0)))
    return largest if math.isfinite(largest) else float(np.abs(value[np.isfinite(value)]).max(initial=0))


def _converted(value: Array, dtype: str) -> Array:
    with np.errstate(over="ignore"):  # the check finds what an infinity does to the answer
        return value.astype(dtype, copy=False)


class Builder:
    """Adds the steps that store tensors and run programs. `name` and `operator` are the current node's."""

    def __init__(self, target: Target, catalog: Catalog) -> None:
        self.target, self.catalog = target, catalog
        self.steps: list[GraphStep] = []
        self.name = self.operator = ""
        self.halves = target.halves  # false while a layer is added whose weights float16 cannot hold
        self._made: dict[object, Buffer] = {}  # so that nothing is computed or uploaded twice

    def dtype(self, own: str) -> str:
        """Returns the type in which a program takes tensors of this one."""
        return "float16" if self.halves and own == "float32" else own

    def constant(self, shape: Shape, dtype: str, load: Callable[[], Array]) -> Formula:
        """Returns a constant. In a model that is converted, a large one is too, if float16 can hold it."""
        is_converted = self.dtype(dtype) != dtype and math.prod(shape) >= FEW

        def stored_as() -> str:
            return "float16" if is_converted and SMALLEST_HALF <= largest_finite(load()) < MASKING else dtype

        return formulas.lazy(shape, dtype, load, stored_as)

    def find_buffer(self, x: Formula, layout: str = PLAIN, dtype: str = "") -> Buffer | None:
        """Returns the buffer that holds x so already, if one does. By default the type is the programs'."""
        found = (
            x.storage[0] if x.storage and x.storage[1] == layout else buffer_holding(layouts.into(layout, x))
        )
        return found if found and found.dtype == (dtype or self.dtype(x.dtype)) else None

    def buffer(self, x: Formula, layout: str = PLAIN, dtype: str = "") -> Buffer:
        """Returns a buffer that holds x in this layout, and adds a step if none does yet."""
        dtype = dtype or self.dtype(x.dtype)
        if (load := x.load) and layout == PLAIN:
            weights = Buffer(x.shape, dtype, lambda: _converted(load(), dtype))
            return self._made.setdefault((x, dtype), weights)
        if found := self.find_buffer(x, layout, dtype):
            return found
        step = self.store_step(
            layouts.into(layout, x), dtype, as_image=layouts.is_image(x.shape, layout, dtype)
        )
        key = step.kernel and step.kernel.source, step.result.shape, *[*step.buffers.values()][:-1]
        if key not in self._made:
            step.content = Content(x.name, x.shape, layout) if x.name else None
            self.steps.append(step)
            self._made[key] = step.result
        return self._made[key]

    def store_step(self, x: Formula, dtype: str, *, as_image: bool = False) -> GraphStep:
        """Returns a step that writes x to a new buffer."""
        result = Buffer(x.shape, dtype, is_image=as_image)
        kernel = generate(x, dtype, in_runs=self.target.is_cpu, image_width=result.image_width)
        buffers = {str(at): buffer for at, buffer in enumerate([*kernel.reads, result])}
        name, kind = [self.name, *kernel.nodes][-1], "+".join(dict.fromkeys(kernel.nodes.values()))
        kind = kind or (f"part of {self.operator}" if x.work else "copy")
        return GraphStep(name, kind, buffers, result, kernel=kernel, formula=x)

    def materialise(self, x: Formula, layout: str = PLAIN, dtype: str = "") -> Formula:
        """Returns x as read from memory, so that it is computed only once. By default it keeps its type."""
        if not (x.work and x.size):
            return x
        return self.load(self.buffer(x, layout, dtype or x.dtype), layout, x.shape, x.dtype)

    def load(self, buffer: Buffer, layout: str, shape: Shape, dtype: str) -> Formula:
        """Returns the tensor of this shape and type that a buffer holds."""
        held = formulas.reshaped(formulas.stored(buffer, dtype), layouts.stored_shape(shape, layout))
        tensor = layouts.out_of(layout, held, shape)
        tensor.storage = buffer, layout
        return tensor

    def run(
        self,
        entry: Entry,
        operands: Mapping[str, Buffer],
        shape: Shape,
        dtype: str,
        layout: str = PLAIN,
        residual: Formula | None = None,
    ) -> Formula:
        """Adds a step for a program, and returns its output. It adds a `residual` as its old output."""
        if entry.dtype != "int8":
            entry.dtype = self.dtype(dtype)
        entry.name, entry.keeps_dtype = self.name, self.target.halves
        tensors = self._tensors_of(entry)
        name, output = next((name, tensor) for name, tensor in tensors.items() if tensor.role != "in")
        result = Buffer(
            layouts.stored_shape(shape, layout), output.dtype or entry.dtype, is_image=output.image
        )
        operands = {own: self._as_taken(buffer, tensors.get(own)) for own, buffer in operands.items()}
        step = GraphStep(self.name, entry.program, {**operands, name: result}, result, entry)
        sources = (source for program in self._programs_for(entry) for source in program.sources.values())
        if output.row and all(MARK in source for source in sources):
            if residual and self._is_costly(residual, layout):
                residual = self.load(
                    self.buffer(residual, layout, result.dtype), layout, shape, residual.dtype
                )
            step.hook = Hook(name, output.row, layouts.into(layout, post_operations(shape, residual)))
            if residual:
                step = step.with_epilogue(step.hook, result)
                old = self.find_buffer(residual, layout, result.dtype)
                step.residual = None if not old or old.is_image or result.is_image else old
        elif residual and result.is_image:
            raise Unsupported("in images a residual needs an epilogue, which one of its programs lacks")
        elif residual:  # a program that takes no epilogue adds to a copy
            self.steps.append(self.store_step(layouts.into(layout, residual), result.dtype))
            step.result = step.buffers[name] = self.steps[-1].result
        self.steps.append(step)
        return self.load(step.result, layout, shape, dtype)

    def _is_costly(self, residual: Formula, layout: str) -> bool:
        """Says whether a kernel of its own computes a residual faster than the layer's epilogue would."""
        is_gathered = self.target.is_cpu and needs_gathers(layouts.into(layout, residual))
        return residual.work > MOST_RESIDUAL_WORK or is_gathered

    def _as_taken(self, buffer: Buffer, tensor: Tensor | None) -> Buffer:
        """Returns an operand, or its copy if the program takes an image for a buffer, or the reverse."""
        if not tensor or buffer.is_image == tensor.image:
            return buffer
        elements = formulas.stored(buffer, buffer.dtype)
        if tensor.image:
            elements = formulas.reshaped(elements, tensor.shape)
        self.steps.append(self.store_step(elements, buffer.dtype, as_image=tensor.image))
        return self.steps[-1].result

    def require(self, entry: Entry) -> None:
        """Raises `Unsupported` for an entry that its reader has refused."""
        if entry.unsupported:
            raise Unsupported(entry.unsupported)

    def _programs_for(self, entry: Entry) -> list[Program]:
        """Returns an entry's own program, and those of the user's that may run in its place."""
        own = self.catalog.program(entry.program)
        p = Inputs(**with_defaults(own.description, entry.inputs), dtype=entry.dtype)
        return [own, *(each for each in solvers_of(self.catalog, own.name) if not each.unsupported(p))]

    def _tensors_of(self, entry: Entry) -> dict[str, Tensor]:
        """Returns the program's tensors, or raises `Unsupported` if it cannot take the entry."""
        self.require(entry)
        program = self.catalog.program(entry.program)
        for name in entry.inputs.keys() - program.description.inputs.keys():
            raise Unsupported(f"{program.folder} has no input {name}")
        p = Inputs(**with_defaults(program.description, entry.inputs), dtype=entry.dtype)
        if reason := program.unsupported(p):
            raise Unsupported(reason)
        return program.tensors(p)
