"""Walks a model's graph, and makes the steps that run it. It notes and passes over what cannot run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cksweep.catalog.loading import Catalog
from cksweep.formats.entries import Entry
from cksweep.models.codegen.formulas import constant, stored
from cksweep.models.codegen.kernels import C_TYPES, Buffer, Formula
from cksweep.models.concatenation import with_parts_in_place
from cksweep.models.fusion import with_chains_fused, with_sums_in_place
from cksweep.models.graph.graph import PLAIN, Graph, GraphTensor, Node, Obstacle, UnknownShape
from cksweep.models.graph.model import Model
from cksweep.models.graph.protos import DAMAGE, cause_of
from cksweep.models.graph.supplied import implementer_of
from cksweep.models.operators import OPERATORS
from cksweep.models.operators.node import Op, Operator
from cksweep.models.passes import optimised
from cksweep.models.passes.placing import fits_float16, layout_of
from cksweep.models.scheduling import constant_steps, with_shared_launches
from cksweep.models.spreading import with_folds_spread
from cksweep.models.steps import (
    Builder,
    Content,
    GraphStep,
    Steps,
    Target,
    Unsupported,
)
from cksweep.models.supplied import supplied_by
from cksweep.problems.limits import MAX_ELEMENTS
from cksweep.problems.network import IMAGES

OLDEST_OPSET = 7  # before it, broadcasting and many attributes had other rules
MOST_WORK = 100  # operations for one element, above which a tensor is stored
LITTLE_WORK = 32  # up to which an output is computed again, rather than copied


class Lowering(NamedTuple):
    """A model's steps, and for each of its nodes the entries of the tuned steps that it has come to."""

    steps: Steps
    entries: dict[Node, list[Entry]]
    dead: list[Entry]  # of the layers that lead to no output


def lower(model: Model, target: Target, catalog: Catalog) -> Lowering:
    """Returns the steps that run a model, with all that keeps it from running."""
    graph = optimised(model, target, catalog)
    layout = layout_of(graph, target.layout)
    target = target._replace(layout=layout, is_cpu=target.is_cpu and layout != IMAGES)  # which go by texels
    walk = _Walk(graph, Builder(target, catalog), stores_all=not model.reading.fuse)
    made = {node: walk.add(node) for node in graph.nodes}
    steps = walk.finish()
    steps.damage = f"{model.path}: {model.defect}" if model.defect else steps.damage
    running = {id(entry) for entry in steps.entries}
    entries = {node: [each for each in own if id(each) in running] for node, own in made.items()}
    return Lowering(steps, entries, graph.dead)


class _Walk:
    def __init__(self, graph: Graph, builder: Builder, *, stores_all: bool) -> None:
        self._graph, self._builder, self._stores_all = graph, builder, stores_all
        self._result = Steps(entry_points=graph.entry_points)
        self._formulas: dict[GraphTensor, Formula] = {}
        for name, tensor in graph.input_tensors.items():
            self._result.inputs[name] = Buffer(tensor.known_sizes, tensor.element)
            self._formulas[tensor] = stored(self._result.inputs[name], tensor.element)

    def add(self, node: Node) -> list[Entry]:
        """Adds a node's steps, and returns the entries of those that are tuned. Or it sets its `obstacle`."""
        builder, first = self._builder, len(self._builder.steps)
        try:
            self._add(node)
        except (Unsupported, UnknownShape) as reason:
            node.obstacle = str(reason)
        except DAMAGE as error:
            node.obstacle = cause_of(error)
            self._result.damage = self._result.damage or f"{node.origin.place}: {node.obstacle}"
        builder.halves = builder.target.halves
        return [step.entry for step in builder.steps[first:] if step.entry]

    def finish(self) -> Steps:
        graph, result, nodes = self._graph, self._result, self._graph.nodes
        refused = (node for node in nodes if node.obstacle)
        result.obstacles = [Obstacle(node.origin.kind, node.origin.title, node.obstacle) for node in refused]
        result.obstacles += graph.obstacles
        if graph.opset < OLDEST_OPSET and any(node.settings or node.reads[1:] for node in nodes):
            reason = f"it is older than {OLDEST_OPSET}; onnx.version_converter raises it"
            result.obstacles = [Obstacle("opset", str(graph.opset), reason)]
        for name, tensor in graph.output_tensors.items():
            if not result.obstacles and name not in result.outputs:  # it is an input, or a constant
                self._builder.name = name
                try:
                    self._give_out(name, self._formula(tensor))
                except (Unsupported, UnknownShape) as reason:
                    result.obstacles.append(Obstacle("output", name, str(reason)))
        tensors = (tensor for node in nodes for tensor in (*node.reads, *node.results))
        if (most := max((tensor.count for tensor in tensors), default=0)) > MAX_ELEMENTS:
            result.too_large = f"a tensor has {most:,} elements; the limit for one is {MAX_ELEMENTS:,}"
        result.steps = self._builder.steps
        if not result.obstacles:
            needed = _without_dead_steps(result.steps, result.outputs.values())
            kept = set(result.inputs_and_outputs)
            if not self._stores_all:
                needed = with_parts_in_place(with_chains_fused(needed, kept), kept)
            result.steps = with_sums_in_place(needed, kept)
            if not self._stores_all:
                result.prepared = constant_steps(result.steps, kept)
                varying = with_folds_spread(
                    [step for step in result.steps if step not in result.prepared], kept
                )
                result.steps = varying if result.entry_points else with_shared_launches(varying)
        return result

    def _formula(self, tensor: GraphTensor) -> Formula:
        shape = tensor.known_sizes
        _require_kernels_for(tensor)
        if tensor not in self._formulas:
            if tensor.load:
                self._formulas[tensor] = self._builder.constant(shape, tensor.element, tensor.load)
            elif tensor.writer and tensor.writer.obstacle:  # the later nodes are still to be looked at
                self._formulas[tensor] = stored(Buffer(shape, tensor.element), tensor.element)
            else:
                raise Unsupported(f"{tensor.label!r:.80} is sparse, or is no tensor")
        return self._formulas[tensor]

    def _operator_of(self, node: Node) -> Operator:
        if node.obstacle:
            raise Unsupported(node.obstacle)
        if node.operator in OPERATORS:
            return OPERATORS[node.operator]
        if program := implementer_of(self._builder.catalog, node.operator):
            return supplied_by(program)
        raise Unsupported("cksweep has no kernel for it")

    def _add(self, node: Node) -> None:
        builder, operator = self._builder, self._operator_of(node)
        builder.name, builder.operator = node.origin.title, node.operator.removeprefix("cksweep.")
        builder.halves = builder.target.halves and fits_float16(node)
        wanted = {at: result for at, result in enumerate(node.results) if result.is_needed}
        has_elements = [all(result.known_sizes) for result in wanted.values()]
        for result in wanted.values():
            _require_kernels_for(result)
        made = operator.lower(Op(node, builder, self._formula)) if any(has_elements) else []
        builder.halves = builder.target.halves
        for at, result in wanted.items():
            if not result.count:
                formula = constant(np.zeros(result.known_sizes, result.element))
            else:
                formula = made if isinstance(made, Formula) else made[at]
                formula = replace(formula, dtype=result.element, name=result.label)
            if formula.shape != result.sizes:
                raise Unsupported(f"its result would be {formula.shape}, and ONNX infers {result.sizes}")
            if operator.kind == "formula" and not formula.node:
                formula.node = node.origin.title, node.operator
            self._formulas[result] = self._stored_if_called_for(result, formula)

    def _stored_if_called_for(self, tensor: GraphTensor, formula: Formula) -> Formula:
        """Stores a node's result if that is called for, and notes which step's buffer holds it."""
        builder = self._builder
        if tensor.is_graph_output():
            given_out = self._give_out(tensor.label, formula)
            # A program that takes it in another type gets a kernel that can share a launch with the output's.
            is_converted = tensor.storage.is_for_program and builder.dtype(formula.dtype) != formula.dtype
            formula = formula if is_converted and 0 < formula.work <= LITTLE_WORK else given_out
        elif tensor.storage.is_shared or formula.work > MOST_WORK or self._stores_all:
            dtype = builder.dtype(formula.dtype) if tensor.storage.is_for_program else formula.dtype
            formula = builder.materialise(formula, tensor.layout, dtype)
        if (
            tensor.label
            and formula.storage
            and builder.steps
            and builder.steps[-1].result is formula.storage[0]
        ):
            builder.steps[-1].content = Content(tensor.label, formula.shape, formula.storage[1])
        return formula

    def _give_out(self, name: str, formula: Formula) -> Formula:
        """Gives one of the model's outputs a buffer of its own, in its own type and in row-major order."""
        builder, result = self._builder, self._result
        buffer = builder.find_buffer(formula, dtype=formula.dtype)
        taken = *result.inputs.values(), *result.outputs.values()
        if not formula.size:
            buffer = Buffer(formula.shape, formula.dtype)
        elif not buffer or buffer.load or buffer.is_image or buffer in taken:
            builder.steps.append(builder.store_step(formula, formula.dtype))
            buffer = builder.steps[-1].result
        result.outputs[name], result.shapes[name] = buffer, formula.shape
        return builder.load(buffer, PLAIN, formula.shape, formula.dtype) if formula.size else formula


def _require_kernels_for(tensor: GraphTensor) -> None:
    if tensor.element not in C_TYPES:
        raise Unsupported(f"cksweep has no kernels for {tensor.element}")


def _without_dead_steps(steps: Sequence[GraphStep], outputs: Iterable[Buffer]) -> list[GraphStep]:
    """Leaves out the steps whose results nothing reads."""
    needed, live = set(outputs), []
    for step in reversed(steps):
        if step.result in needed:
            needed.update(step.buffers.values())
            live.append(step)
    return live[::-1]
