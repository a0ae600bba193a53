"""What an importer gives: a model at fixed sizes, as a graph and as its reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from cksweep.api import Arrays
from cksweep.models.graph.graph import Graph
from cksweep.models.graph.supplied import StandIn
from cksweep.problems.network import Reading

GIVEN = "{}/cksweep given"


class ReferenceModel(Protocol):
    """The model as its own file has it, for a runtime whose answers are taken for right."""

    @property
    def folder(self) -> Path:
        """Returns the folder of any external weights."""

    @property
    def library(self) -> str:
        """Returns the package that runs it."""

    def has(self, name: str) -> bool:
        """Says whether one of the graph's tensors is also the file's."""

    def serialised(self, outputs: Sequence[str], *, is_exact: bool, given: Sequence[str] = ()) -> bytes:
        """Returns the model with these tensors as outputs. If it `is_exact`, it asks for no less accuracy.

        Each `given` tensor is still computed, but its readers get a further input, whose name is GIVEN.
        """


@dataclass
class Model:
    """A model at one choice of sizes."""

    path: Path
    reading: Reading  # which gives exactly this model
    sizes_name: str  # tells it from the others that lists of sizes make, as "tokens=32" does
    make_graph: Callable[[], Graph]  # gives a new graph each time, since the passes change it
    reference: ReferenceModel
    sample: Arrays = field(default_factory=dict)  # the inputs that the user gave
    sample_sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # those that the file left open
    fixed_inputs: Sequence[str] = ()  # those of them that decide sizes, and are constants in the graph
    stand_ins: Sequence[StandIn] = ()  # in order. The reference takes their results as inputs named GIVEN
    weights_files: Sequence[Path] = ()
    defect: str = ""  # why the file can only be listed. Weights that are missing are all ones
    warnings: Sequence[str] = ()
