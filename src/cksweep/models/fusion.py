"""Folds an element-wise generated kernel into the tuned layer whose result it reads."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cksweep.models.codegen.epilogue import Chain
from cksweep.models.codegen.indices import Index, flattened, unflattened, variable
from cksweep.models.codegen.kernels import Body, Buffer, Formula
from cksweep.models.codegen.strides import digits_of, needs_gathers
from cksweep.models.layers.products import BYTES
from cksweep.models.steps import GraphStep

MOST_WORK = 128  # operations for one element. A layer's kernel has many copies of its epilogue
SHORTEST_RUN = 16  # elements that must stay adjacent. A finer transposition is faster through tiles


class _Axis(NamedTuple):
    """One axis of a formula, and the stride at which it steps through a buffer."""

    size: int
    stride: int


def with_chains_fused(steps: Sequence[GraphStep], kept: Collection[Buffer]) -> list[GraphStep]:
    """Lets each layer do the work of the kernel that alone reads its result, unless that result is `kept`.

    The layer then runs where that kernel did, since the kernel's other operands may not be ready earlier.
    """
    uses = Counter(buffer for step in steps for buffer in set(step.buffers.values()))
    layers: dict[Buffer, GraphStep] = {}  # those that could still move, by their results
    found: list[GraphStep] = []
    for given in steps:
        reads = set(given.buffers.values())
        layer, step = _fused(given, [layers[result] for result in reversed(layers) if result in reads])
        if layer:
            found.remove(layer)
        found.append(step)
        # No layer may move past its reader, or past a step that overwrites one of its operands.
        layers = {
            result: each
            for result, each in layers.items()
            if result not in reads and step.result not in each.buffers.values()
        }
        may_be_cast = layer and step.result.dtype == "float16"  # which only storing it rounds
        if step.hook and uses[step.result] == 2 and step.result not in kept and not may_be_cast:
            layers[step.result] = step
    return found


def _fused(step: GraphStep, layers: Sequence[GraphStep]) -> tuple[GraphStep | None, GraphStep]:
    """Returns the first layer that can do a step's work, with one step for both; or None and the step."""
    formula = step.formula
    for layer in layers:
        hook = layer.hook
        if not (hook and formula and formula.size == hook.own.size == math.prod(step.result.shape)):
            continue
        if formula.work + sum(chain.formula.work for chain in hook.chains) > MOST_WORK:
            continue
        if layer.result.dtype in BYTES and step.result.dtype not in BYTES:
            continue  # a model's check must see the levels that its floats were made of
        if step.kernel and step.kernel.in_runs and needs_gathers(formula):
            continue
        axes = _axes(formula, layer.result)
        if layer.result.is_image != step.result.is_image or (step.result.is_image and axes and axes[1:]):
            continue  # a layer's texel stays a texel
        if axes and axes[-1].stride == 1 and axes[-1].size >= min(SHORTEST_RUN, formula.size):
            chains = (*hook.chains, Chain(formula, layer.result, partial(_moved, axes)))
            fused = layer.with_epilogue(hook._replace(chains=chains), step.result)
            return layer, replace(fused, content=step.content)
    return None, step


def _axes(formula: Formula, buffer: Buffer) -> list[_Axis] | None:
    """Returns the axes by which a formula transposes a buffer, if it reads each element once, and so."""
    axes: list[_Axis] = []
    for digit in digits_of(formula, [formula.size], only=buffer):
        size, stride = digit.size, max(digit.strides, default=0)
        if axes and axes[-1].stride == size * stride:
            size *= axes.pop().size
        axes.append(_Axis(size, stride))
    whole = [_Axis(formula.size, 1)]
    return next((each for each in (whole, axes) if _reads_by(formula, buffer, each)), None)


def _reads_by(formula: Formula, buffer: Buffer, axes: Sequence[_Axis]) -> bool:
    """Proves that these axes cover a buffer once, and that each element reads only its own."""
    covered = 1
    for axis in sorted(axes, key=lambda axis: axis.stride):
        covered *= axis.size if axis.stride == covered else 0
    place = [variable(f"i{number}", axis.size) for number, axis in enumerate(axes)]
    own = sum((index * axis.stride for index, axis in zip(place, axes, strict=True)), Index())
    body = Body()
    body.read(formula, unflattened(flattened(place, [axis.size for axis in axes]), formula.shape))
    return covered == formula.size and {at for loaded, at in body.loads.values() if loaded is buffer} == {own}


def _moved(axes: Sequence[_Axis], in_buffer: Index) -> Index:
    """Returns the index of the formula's element that reads this one of the buffer."""
    order = sorted(axes, key=lambda axis: -axis.stride)
    place = dict(zip(order, unflattened(in_buffer, [axis.size for axis in order]), strict=True))
    return flattened([place[axis] for axis in axes], [axis.size for axis in axes])


def with_sums_in_place(steps: Sequence[GraphStep], kept: Collection[Buffer]) -> list[GraphStep]:
    """Lets a layer add to its residual in place, where nothing reads that later.

    That is the very problem that was tuned, so it needs no epilogue and no further build.
    """
    last_use = {buffer: step for step in steps for buffer in step.buffers.values()}
    writers = Counter(step.result for step in steps)
    aliases: dict[Buffer, Buffer] = {}
    found = []
    for given in steps:
        step, residual, as_tuned = given, given.residual, given.without_epilogue()
        if residual and last_use[residual] is step and residual not in as_tuned.buffers.values():
            are_private = all(writers[each] == 1 and each not in kept for each in (residual, step.result))
            if are_private:
                step, aliases[step.result] = as_tuned, aliases.get(residual, residual)
        buffers = {name: aliases.get(buffer, buffer) for name, buffer in step.buffers.items()}
        found.append(replace(step, buffers=buffers, result=aliases.get(step.result, step.result)))
    return found
