"""Lets the layers whose results a kernel only joins write their parts of its result themselves."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from cksweep.models.codegen.epilogue import Chain
from cksweep.models.codegen.indices import Index, unflattened, variable
from cksweep.models.codegen.kernels import FAULT, TEXEL, Body, Buffer, Formula
from cksweep.models.fusion import MOST_WORK
from cksweep.models.layers.products import BYTES
from cksweep.models.steps import GraphStep


class _Part(NamedTuple):
    """Some neighbouring columns of a matrix, which a buffer holds by themselves."""

    buffer: Buffer
    start: int
    width: int
    pitch: int  # the matrix's columns

    def in_whole(self, in_buffer: Index) -> Index:
        row, column = divmod(in_buffer, self.width)
        return row * self.pitch + column + self.start


def with_parts_in_place(steps: Sequence[GraphStep], kept: Collection[Buffer]) -> list[GraphStep]:
    """Leaves out each kernel that joins the results of layers, which nothing else reads and none is `kept`.

    Whatever the kernel does to each element besides, with constants, goes to the layers too.
    """
    uses = Counter(buffer for step in steps for buffer in set(step.buffers.values()))
    layers: dict[Buffer, GraphStep] = {}  # those that could write elsewhere, by their results
    found = {step: step for step in steps}
    for step in steps:
        may_be_cast = step.hook and step.hook.chains and step.result.dtype == "float16"
        if step.hook and uses[step.result] == 2 and step.result not in kept and not may_be_cast:
            layers[step.result] = step
        elif step.formula and (parts := _parts(step, step.formula, layers)):
            del found[step]
            for part in parts:
                found[layers[part.buffer]] = _writing(layers[part.buffer], part, step.formula, step.result)
            last = max((layers[part.buffer] for part in parts), key=steps.index)
            found[last].content = step.content
    return [*found.values()]


def _writing(layer: GraphStep, part: _Part, formula: Formula, whole: Buffer) -> GraphStep:
    assert layer.hook
    chains = (*layer.hook.chains, Chain(formula, part.buffer, part.in_whole))
    return replace(layer.with_epilogue(layer.hook._replace(chains=chains), whole), content=None)


def _parts(step: GraphStep, formula: Formula, layers: Mapping[Buffer, GraphStep]) -> list[_Part]:
    """Returns the layers' results as parts of a step's, if they are all that it is made of."""
    given = {each for each in step.buffers.values() if not each.load or each is FAULT} - {step.result}
    sizes = [layer.hook.own.size for each in given if (layer := layers.get(each)) and layer.hook]
    if len(sizes) < max(2, len(given)) or sum(sizes) != formula.size or formula.work > MOST_WORK:
        return []
    if any(each.is_image != step.result.is_image for each in given):
        return []
    if step.result.dtype not in BYTES and any(each.dtype in BYTES for each in given):
        return []  # a model's check must see the levels that its floats were made of
    counts = dict.fromkeys(math.prod(formula.shape[:axis]) for axis in range(len(formula.shape)))
    return next(filter(None, (_columns(formula, rows, given) for rows in counts)), [])


def _columns(formula: Formula, rows: int, buffers: Collection[Buffer]) -> list[_Part]:
    """Takes a formula as so many rows, and proves that each buffer makes some of its columns, in order."""

    def read(flat: Index) -> set[tuple[Buffer, Index]]:
        body = Body()
        body.read(formula, unflattened(flat, formula.shape))
        return {(buffer, at) for buffer, at in body.loads.values() if buffer in buffers}

    parts: list[_Part] = []
    start, pitch = 0, formula.size // rows
    while start < pitch and len(first := read(Index(offset=start))) == 1:
        ((buffer, _),) = first
        width, rest = divmod(math.prod(buffer.shape), rows)
        if rest or start + width > pitch or (buffer.is_image and width % TEXEL):
            break
        row, column = variable("row", rows), variable("column", width)
        if read(row * pitch + column + start) != {(buffer, row * width + column)}:
            break
        parts.append(_Part(buffer, start, width, pitch))
        start += width
    is_each_once = len(parts) == len({part.buffer for part in parts}) == len(buffers)
    return parts if start == pitch and is_each_once else []
