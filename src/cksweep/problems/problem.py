"""A problem: one program at one set of inputs."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field

from cksweep.api import Inputs
from cksweep.catalog.description import Description, Dtype, Value
from cksweep.catalog.program import Program
from cksweep.errors import BadInput, located, unknown
from cksweep.files import digest

DEFAULT_SEED = 12
MODEL = "model"  # stands for the program of a whole model, in the store and in tables
MAX_SEED = 2**32 - 1


class Given(NamedTuple):
    """A value for an input as the user wrote it, and the name they wrote it under."""

    input: str
    source: str
    value: object


class Problem(BaseModel):
    """One program at one set of inputs, with its dtype and its data."""

    model_config = ConfigDict(frozen=True)

    program: str
    inputs: dict[str, Value]
    dtype: str
    seed: int
    own_data: str | None = None  # a digest of the user's tensors, if they replace the seeded ones
    label: str
    flops: int
    bytes_moved: int
    name: str = ""  # the layer's, if any
    repeats: int = 1  # how often it occurs in its network
    unused: list[str] = []  # the optional inputs that are at their defaults
    solves: str = ""  # the program that defines the problem, if that is another
    # As an experiment states them for this problem. A task holds them in its restriction.
    configurations: list[dict[Any, Any]] = Field(default_factory=list, exclude=True)
    # Of a model's layer, for planning: what its layers come to in each other layout, if the device is to
    # choose one, and whether the file itself allows lossy arithmetic.
    in_layouts: dict[str, list["Problem"]] = Field(default_factory=dict, exclude=True)
    allows_lossy: bool = Field(default=False, exclude=True)

    @property
    def p(self) -> Inputs:
        """Returns the inputs and the dtype in the form that the program's functions take."""
        return Inputs(**self.inputs, dtype=self.dtype)

    @property
    def used_inputs(self) -> dict[str, Value]:
        """Returns the inputs, without the optional ones that are at their defaults."""
        return {name: value for name, value in self.inputs.items() if name not in self.unused}

    @property
    def key(self) -> str:
        """Returns a digest that is equal for equal problems, whatever their names."""
        return digest(self.identity())

    def seeded(self, later: int = 0) -> "Problem":
        """Returns the same problem on seeded data: that of its own seed, or of a later one."""
        return self.model_copy(update={"own_data": None, "seed": self.seed + later})

    def identity(self) -> dict[str, Any]:
        """Returns the fields that tell one problem from another, which keys are made of."""
        fields = self.model_dump(include={"program", "dtype", "seed", "own_data"})
        return fields | {"inputs": self.used_inputs}

    @property
    def title(self) -> str:
        """Returns its program and label, as a reader knows it."""
        return f"{self.program} {self.label}"


class WholeModel(Problem):
    """A model that is to run whole. Its `inputs` are its file's digest, and the choices that change it."""

    source: dict[str, Any] = Field(min_length=1)  # its file, and how to read that

    @property
    def is_language(self) -> bool:
        """Says whether it is a language model, whose time is that of one token."""
        return "tests" in self.inputs

    @property
    def title(self) -> str:
        return self.label


def parse_dtype(text: object) -> str:
    name = str(text).strip().lower()
    if name not in get_args(Dtype):
        raise unknown("dtype", str(text), get_args(Dtype))
    return name


def parse_inputs(description: Description, given: Iterable[Given]) -> dict[str, Value]:
    """Parses and checks each given value. Two names for one input must agree."""
    values: dict[str, Value] = {}
    first: dict[str, str] = {}
    for name, source, raw in given:
        said = f"{source}={raw!s:.40}"
        with located(said):
            value = description.inputs[name].parse(raw)
        if values.setdefault(name, value) != value:
            raise BadInput(f"{first[name]} and {said} disagree: both set {name}")
        first.setdefault(name, said)
    return values


def with_defaults(description: Description, values: Mapping[str, Value]) -> dict[str, Value]:
    """Returns a value for every input but the shorthands, taking the default for any not given."""
    filled: dict[str, Value] = {}
    for name, spec in description.inputs.items():
        default = filled[spec.default_from or ""] if spec.default is None else spec.default
        filled[name] = values[name] if name in values else spec.parse(default)
    return {name: value for name, value in filled.items() if not description.inputs[name].shorthand}


def make_problem(
    program: Program, values: Mapping[str, Value], dtype: str | None = None, seed: int | None = None
) -> Problem:
    """Makes the problem with these inputs, and the defaults for all that is not given."""
    inputs = with_defaults(program.description, values)
    p = Inputs(**inputs, dtype=dtype or program.description.dtypes[0])
    program.tensors(p)  # refuses sizes that contradict each other
    optional = [name for name in inputs if program.description.inputs[name].optional]
    essential = {name: value for name, value in values.items() if name not in optional}
    usual = with_defaults(program.description, essential)
    return Problem(
        program=program.name,
        inputs=inputs,
        dtype=p.dtype,
        seed=DEFAULT_SEED if seed is None else seed,
        label=_label(program.description, inputs),
        flops=program.flops(p),
        bytes_moved=program.bytes_moved(p),
        unused=[name for name in optional if inputs[name] == usual[name]],
        solves=program.description.solves,
    )


def _label(description: Description, inputs: Mapping[str, Value]) -> str:
    """Fills in the program's own pattern, and adds each other input that is not at its default."""
    in_pattern = re.findall(r"\{(\w+)\}", description.label)
    defaults = with_defaults(description, {name: inputs[name] for name in in_pattern})
    for name, spec in description.inputs.items():
        if spec.default is None and spec.default_from and spec.default_from in inputs:
            defaults[name] = inputs[spec.default_from]
    rest = {
        name: value
        for name, value in inputs.items()
        if name not in in_pattern and (value != defaults[name] or not description.label)
    }
    parts = [re.sub(r"\{(\w+)\}", lambda match: str(inputs[match[1]]), description.label)]
    for name, value in rest.items():
        parent = description.inputs[name].default_from
        siblings = [other for other, spec in description.inputs.items() if spec.default_from == parent]
        if parent and description.inputs[parent].shorthand and all(rest.get(s) == value for s in siblings):
            name = parent  # say pad=1 once, for pad_h=1 and pad_w=1
        whole = not isinstance(value, str) and value == int(value) and abs(value) < 2**31
        parts.append(f"{name}={int(value) if whole else value}")
    return " ".join(dict.fromkeys(parts)).strip() or "default"
