"""A whole model as a problem, and that problem's steps and layers on one kind of device."""

import json
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cksweep.catalog.description import Value
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.errors import BadInput
from cksweep.files import content_digest, digest, unchanged
from cksweep.formats.hub import full_name
from cksweep.models.codegen.layouts import IMAGE_SIDE
from cksweep.models.graph.graph import Graph
from cksweep.models.graph.language import LanguageModel
from cksweep.models.graph.model import Model
from cksweep.models.listing import listing_of
from cksweep.models.lowering import lower
from cksweep.models.passes import simplified
from cksweep.models.samples import given_inputs
from cksweep.models.steps import GraphStep, Steps, Target
from cksweep.networks.gathering import NetworkProblems, gather, network_name
from cksweep.networks.own_programs import rivals_of
from cksweep.networks.reading import import_models
from cksweep.problems.network import IMAGES, Reading, layout_for
from cksweep.problems.problem import DEFAULT_SEED, MODEL, Problem, WholeModel
from cksweep.problems.variables import Variables

SHORT_CHUNK = 128  # a short prompt costs as much as a whole chunk, which CPUs and phones would feel


class Imported(NamedTuple):
    """A model that is to run whole."""

    model: Model
    graph: Graph  # with the file's own nodes, for the check to look at
    digest: str  # of the files, the sizes, and the inputs that were fixed because they decide sizes
    files: dict[str, str]  # each with the digest that it had


class Lowered(NamedTuple):
    """A model's steps for one kind of device, and the problems of those that are tuned."""

    model: Model
    graph: Graph  # with the file's own nodes
    target: Target
    steps: Steps
    layers: NetworkProblems
    keys: dict[GraphStep, str]  # of each tuned step's problem
    rivals: dict[
        str, list[Problem]
    ]  # by a layer's key: its problem for each of the user's programs that solve it

    @property
    def problems(self) -> list[Problem]:
        """Lists all that is to be tuned."""
        return [*self.layers.problems, *(each for own in self.rivals.values() for each in own)]

    def choose(self, winners: Container[str]) -> list[Problem]:
        """Gives each step to the program whose problem has a winner, and returns those problems."""
        chosen: dict[str, Problem] = {}
        for own in self.layers.problems:
            problems = [own, *self.rivals[own.key]]
            winner = next((each for each in problems if each.key in winners), own)
            chosen |= {each.key: winner for each in problems}
        for step, key in self.keys.items():
            step.kind, self.keys[step] = chosen[key].program, chosen[key].key
        return [*{problem.key: problem for problem in chosen.values()}.values()]


_last: dict[str, Imported] = {}  # the model that was imported last, by its source and its seed


def model_problems(
    path: Path, reading: Reading, variables: Variables, name: str = ""
) -> Iterator[WholeModel]:
    """Yields a whole model's problem, for each combination of the sizes that are given as lists."""
    if variables.dtype not in (None, "float32", "float16"):
        raise BadInput(f"a whole model runs in float32 or float16, not in {variables.dtype}")
    sample = reading.sample and str(Path(reading.sample).expanduser().absolute())
    reading = reading.with_batch_of(variables).model_copy(update={"sample": sample})
    seed = DEFAULT_SEED if variables.seed is None else variables.seed
    for model in import_models(path, reading, seed):
        chosen = model.reading
        source = chosen.model_dump(mode="json", exclude_defaults=True) | {"file": full_name(path)}
        imported = _remember(model, source, seed)
        has_halves = any(node.result.element == "float16" for node in imported.graph.nodes)
        if has_halves and variables.dtype == "float32":
            raise BadInput(f"{path} is a float16 model, and only float32 ones are converted")
        sizes = model.sample_sizes | chosen.input_shape
        shapes = (f"{key}={'x'.join(map(str, shape))}".lstrip("=") for key, shape in sizes.items())
        remarks = {
            "unfused": not chosen.fuse,
            f"in {chosen.layout}": chosen.layout,
            f"on {Path(sample or '').name}": sample,
            f"seed {seed}": seed != DEFAULT_SEED,
        }
        label = network_name(name or path.name, reading, Variables({}), ", ".join(shapes))
        inputs: dict[str, Value] = {
            "model": imported.digest,
            "fuse": chosen.fuse,
            "converted": variables.dtype == "float16",
        }
        if isinstance(model, LanguageModel):
            inputs |= model.sizes
            label = network_name(name or path.name, Reading(), Variables({}), model.sizes_name)
        yield WholeModel(
            program=MODEL,
            inputs=inputs | ({"layout": chosen.layout} if chosen.layout else {}),
            dtype="float16" if has_halves else variables.dtype or "float32",
            seed=seed,
            own_data=content_digest(Path(sample)) if sample else None,
            label=", ".join([label, *(remark for remark, applies in remarks.items() if applies)]),
            flops=0,
            bytes_moved=0,
            source=source,
        )


def _remember(model: Model, source: dict[str, Any], seed: int) -> Imported:
    """Refuses a model whose weights or given inputs are bad, and otherwise makes it the last one imported."""
    if model.defect:
        raise BadInput(f"{model.path}: {model.defect}")
    _last.clear()
    if isinstance(model, LanguageModel):  # importing it again costs less than reading its weights
        return Imported(model, model.make_graph(), model.digest, {})
    for tensor in {tensor for node in model.make_graph().nodes for tensor in node.reads}:
        if tensor.load:
            tensor.load()
    graph = simplified(model)
    given_inputs(model, graph)
    own = [model.path, *model.weights_files]
    fixed = {name: model.sample[name].tolist() for name in model.fixed_inputs}
    shapes = {name: tensor.sizes for name, tensor in graph.input_tensors.items()}
    shapes |= {name: model.sample[name].shape for name in fixed}
    identity = digest([[*map(content_digest, own)], shapes, fixed, [*graph.output_tensors], len(graph)])
    watched = [*own, *(file.resolve() for file in own), *map(Path, filter(None, [model.reading.sample]))]
    files = {str(file.absolute()): content_digest(file) for file in watched}
    imported = _last[json.dumps([source, seed], sort_keys=True)] = Imported(model, graph, identity, files)
    return imported


def _imported(source: dict[str, Any], seed: int) -> Imported:
    """Imports a model, unless it is the one imported last and none of its files has changed."""
    found = _last.get(json.dumps([source, seed], sort_keys=True))
    if found and unchanged(found.files.items()):
        return found
    _last.clear()
    reading = Reading(**{key: value for key, value in source.items() if key != "file"})
    return _remember(next(import_models(Path(source["file"]), reading, seed)), source, seed)


def target_for(device: Device, problem: WholeModel, layout: str = "") -> Target:
    layout = layout or str(problem.inputs.get("layout", layout_for(device)))
    target = Target(layout, device.type == "cpu", bool(problem.inputs["converted"]))
    return target._replace(chunk=SHORT_CHUNK) if target.is_cpu or device.is_mobile_gpu else target


def in_images(problem: WholeModel, device: Device, catalog: Catalog) -> Lowered | None:
    """Returns a model's steps in images, if those are to compete with the ones in buffers."""
    if "layout" in problem.inputs or problem.is_language or not device.is_mobile_gpu:
        return None
    if min(device.max_image_shape) < IMAGE_SIDE:
        return None
    parts = lowered(problem, target_for(device, problem, IMAGES), catalog)
    has_layer_in_images = any(step.result.is_image for step in parts.keys)
    return parts if has_layer_in_images else None


def lowered(problem: WholeModel, target: Target, catalog: Catalog) -> Lowered:
    """Reads a model's problem from its file again, which must not have changed."""
    model, graph, identity, _ = _imported(problem.source, problem.seed)
    sample = problem.source.get("sample")
    if identity != problem.inputs["model"] or (sample and content_digest(Path(sample))) != problem.own_data:
        raise BadInput(f"{model.path}, its weights or its inputs have changed since")
    if isinstance(model, LanguageModel):
        model = model.with_chunk(target.chunk)
    lowering = lower(model, target, catalog)
    steps = lowering.steps
    if steps.damage:
        raise BadInput(steps.damage)
    can_run = not (steps.obstacles or steps.too_large)
    entries = listing_of(lowering).entries if can_run else []
    layers = gather(problem.label, entries, catalog, Variables({}, seed=problem.seed))
    problems = {id(entry): layer.problem for entry, layer in zip(entries, layers.network.layers, strict=True)}
    keys = {step: key for step in steps.steps if (key := problems.get(id(step.entry)))}
    rivals = {each.key: rivals_of(each, catalog) for each in layers.problems}
    return Lowered(model, graph, target, steps, layers, keys, rivals)
