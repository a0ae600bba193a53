"""The contents of a `program.yaml`."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    StrictFloat,
    StringConstraints,
    model_validator,
)

from cksweep.catalog.candidate import Setting
from cksweep.devices.device import Device, DeviceType
from cksweep.errors import BadInput, located, unknown
from cksweep.support.documents import Section
from cksweep.support.expressions import names_in, require_known_names

Value = bool | int | float | str
Dtype = Literal[
    "float32", "float16", "int8", "uint8", "int16", "int32", "float64", "uint16", "uint32", "int64", "uint64"
]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
InputName = Annotated[Name, BeforeValidator(lambda name: str(name).lower())]
Word = Annotated[
    str, StringConstraints(pattern=r"^[a-z0-9_]+$"), BeforeValidator(lambda word: str(word).lower())
]
# YAML's whole numbers arrive as text, so `int` is tried before `str`.
Scalar = Annotated[StrictBool | StrictFloat | int | str, Field(union_mode="left_to_right")]
Trait = Scalar | list[Scalar]

MAX_INT = 2**31 - 1
MAX_FLOAT = 3.4e38
RESERVED = ("program", "name", "repeats", "dtype", "seed")
TRUTH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


FLOAT = re.compile(r"-?[0-9]+(\.[0-9]*(e[+-]?[0-9]+)?|e[+-]?[0-9]+)f?")
# The names that expressions may use, beside a program's inputs and a variant's parameters.
DEVICE_NAMES = ("max_group_size", "local_bytes", "compute_units", "vector_width")
MEASURED_NAMES = ("time", "energy", "error", "flops", "bytes_moved")
UNCHECKED = "unchecked"
MOST_TOLERANCE = 10  # a variant with more is lossy


def _numbers_or_words(values: list[Setting]) -> list[Setting]:
    """Refuses a word among numbers too, since that is most likely a slip."""
    words = [value for value in values if isinstance(value, str) and not FLOAT.fullmatch(value)]
    if words and (
        len(words) < len(values) or not all(word.isascii() and word.isidentifier() for word in words)
    ):
        raise ValueError(
            f"list either numbers, such as 16 or 0.5f, or single words, such as uint; not {values!r:.80}"
        )
    return values


ParameterValues = Annotated[
    list[Annotated[int | str, Field(union_mode="left_to_right")]],
    Field(min_length=1),
    AfterValidator(_numbers_or_words),
]
Expressions = Annotated[
    list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


def parse_int(given: object, low: float, high: float) -> int:
    """Parses a whole number from `low` to `high`. The caller adds its name to any error."""
    text = str(given).strip()
    if not re.fullmatch(r"[+-]?[0-9]{1,100}", text):
        raise BadInput(f"must be a whole number from {low:.0f} to {high:.0f}, written in digits")
    if int(text) < low:
        raise BadInput(f"must be at least {low:.0f}")
    if int(text) > high:
        raise BadInput(f"is too large: the limit is {high:.0f}")
    return int(text)


class InputSpec(Section):
    """One input of a program: its type, its range, its default and its other names."""

    help: str = ""
    type: Literal["int", "float", "bool", "choice"] = "int"
    choices: list[Word] = Field(default_factory=list)
    spellings: dict[Word, Word] = Field(default_factory=dict)  # other ways to write a choice
    default: Any = None
    default_from: InputName | None = None  # an earlier input, whose value is the default
    min: float | None = None
    max: float | None = None
    variables: list[Name] = Field(default_factory=list)
    aliases: list[InputName] = Field(default_factory=list)  # other names in an experiment file
    shorthand: bool = False  # only there to be the default of others
    optional: bool = False  # at its default, the problem is the one that it was before this input was added

    @property
    def bounds(self) -> tuple[float, float]:
        """Returns the least and the greatest value allowed. Unless `min` is set, an int starts at 1."""
        low, high = (1, MAX_INT) if self.type == "int" else (-MAX_FLOAT, MAX_FLOAT)
        if self.min is not None:
            low = self.min
        if self.max is not None:
            high = min(self.max, high)
        return low, high

    @property
    def is_size(self) -> bool:
        """Says whether the input counts as a size, as any int does that cannot be negative."""
        return self.type == "int" and self.bounds[0] >= 0

    def parse(self, given: object) -> Value:
        """Turns what the user wrote into a value of this input, or refuses it."""
        text = str(given).strip().lower()
        low, high = self.bounds
        if self.type == "int":
            return parse_int(given, low, high)
        if self.type == "choice":
            word = text.replace("-", "_")
            word = self.spellings.get(word, word)
            if word not in self.choices:
                raise BadInput(f"must be one of {', '.join(self.choices)}")
            return word
        if self.type == "bool":
            if text not in TRUTH:
                raise BadInput("must be 0 or 1 (or true, false, yes, no, on, off)")
            return TRUTH[text]
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            raise BadInput(f"must be a number from {low:g} to {high:g}, such as 0.5")
        return number + 0.0  # -0.0 is 0.0


class Family(Section):
    """What a variant may state itself, or share with others."""

    summary: str = ""
    source: str = ""  # a variant's is in its program's folder, and a family's in programs/common
    parameters: dict[Name, ParameterValues] = Field(default_factory=dict)
    restrictions: Expressions = Field(default_factory=list)  # a configuration is valid if all are true
    devices: list[DeviceType] = Field(default_factory=list)  # the types it is searched on; empty: all
    needs: list[str] = Field(default_factory=list)  # OpenCL extensions
    options: str = ""  # more build options
    arithmetic: str = ""  # its name, if it is not the dtype's plain arithmetic
    tolerance: float = Field(default=1.0, ge=1)  # times the usual limits
    traits: dict[Name, Trait] = Field(default_factory=dict)  # they mean something only to program.py


class VariantSpec(Family):
    """One implementation of a program: its source, its tunable parameters and where it runs."""

    family: str = ""
    command: str = ""  # a line of sh that takes the place of a source
    build: str = ""  # a line of sh that makes the command's program

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if (self.source and self.command) or not (self.source or self.command or self.family):
            raise ValueError("a variant needs either a source or a command")
        if self.build and not self.command:
            raise ValueError("build goes with command")
        return self

    def identity(self) -> list[Any]:
        """Returns what a result depends on, beside the source.

        A field at its default is left out, so that adding one changes no key.
        """
        stated = self.model_dump(exclude={"summary", "source"}, exclude_defaults=True)
        return [stated, list(self.parameters)]  # their order steers the search

    @property
    def is_lossy(self) -> bool:
        """Says whether it gives up so much accuracy that it must be asked for."""
        return self.tolerance > MOST_TOLERANCE

    def unmet_needs(self, device: Device) -> list[str]:
        """Returns the OpenCL extensions that the variant needs and the device lacks."""
        return [name for name in self.needs if name not in device.extensions]

    def runs_on(self, device: Device) -> bool:
        """Says whether the device has every extension that the variant needs."""
        return not self.unmet_needs(device)

    def suits(self, device: Device) -> bool:
        """Says whether the variant is meant to be searched on this type of device."""
        return not self.devices or device.type in self.devices


class Check(Section):
    """How a program's outputs are judged, where that is not against `reference` within the usual limits."""

    rtol: float | None = Field(default=None, ge=0)
    atol: float | None = Field(default=None, ge=0)
    baseline: str = ""  # the variant whose outputs are the reference
    function: Name | None = None  # of program.py; it judges the outputs by itself

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if self.function and (self.baseline or self.has_limits):
            raise ValueError("a function judges by itself, so rtol, atol and baseline do not go with it")
        return self

    @property
    def has_limits(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def name(self) -> str:
        """Names the check for the tables. It is empty for the usual one."""
        stated = self.model_dump(exclude_defaults=True)
        return ", ".join(
            f"{key} {value:{'g' if isinstance(value, float) else ''}}" for key, value in stated.items()
        )


class Metric(Section):
    """A figure that is computed for each trial, and may be the objective of a search."""

    value: str  # an expression
    maximize: bool = False


class Description(Section):
    """A whole `program.yaml`: the program's inputs, dtypes and variants."""

    summary: str
    tensors: str = ""  # their names and shapes, in words
    label: str = ""  # how a problem is named, such as "{m}x{n}x{k}"
    dtypes: list[Dtype] = Field(default=["float32"], min_length=1)
    inputs: dict[InputName, InputSpec] = Field(default_factory=dict)
    variants: dict[Name, VariantSpec] = Field(min_length=1)
    solves: str = ""  # another program, whose inputs, tensors and reference it takes
    implements: str = ""  # an ONNX operator, as DOMAIN.Operator, which it computes in a whole model
    integer_data: bool = False  # whether its functions get integer tensors as integers, and not as float64
    check: Check = Check()
    metrics: dict[InputName, Metric] = Field(default_factory=dict)
    # $VARIABLES and files whose reading cannot be seen. Without a list, a command is measured every time.
    depends_on: Expressions | None = None

    def identity(self) -> dict[str, Any]:
        """Returns what results depend on beside the variants. It is empty where all is at its default."""
        return self.model_dump(
            include={"solves", "integer_data", "check", "metrics", "depends_on"}, exclude_defaults=True
        )

    def needs_energy(self, objective: str) -> bool:
        """Says whether each trial's energy must be measured for this objective."""
        metric = self.metrics.get(objective)
        return "energy" in (names_in(metric.value) if metric else [objective])

    def require_sound_expressions(self) -> None:
        """Refuses an expression with an unknown name. Call it once families and `solves` are filled in."""
        inputs = [name for name, spec in self.inputs.items() if not spec.shorthand]
        for name, variant in self.variants.items():
            known = [*variant.parameters, *inputs, "dtype", *DEVICE_NAMES]
            with located(f"variants.{name}.restrictions"):
                for text in variant.restrictions:
                    require_known_names(text, known)
            for metric_name, metric in self.metrics.items():
                with located(f"metrics.{metric_name}, for the variant {name}"):
                    reported = names_in(metric.value) if variant.command else ()  # it may report any name
                    require_known_names(metric.value, [*known, *MEASURED_NAMES, *reported])

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        earlier: list[str] = []
        for name, spec in self.inputs.items():
            with located(f"input {name}"):
                if name in RESERVED:
                    raise BadInput("this name is reserved")
                if (spec.type == "choice") != bool(spec.choices):
                    raise BadInput("the type choice and a list of choices go together")
                for word in spec.spellings.values():
                    if word not in spec.choices:
                        raise unknown("choice", word, spec.choices)
                if spec.default is not None:
                    with located(f"default {spec.default!s:.40}"):
                        spec.parse(spec.default)
                elif spec.default_from not in earlier:
                    raise BadInput("needs a default, or a default_from that names an earlier input")
            earlier.append(name)
        for name in re.findall(r"\{(\w*)\}", self.label):
            if name not in self.inputs or self.inputs[name].shorthand:
                raise BadInput(f"label: {name!r} is not an input")
        kernels = [name for name, variant in self.variants.items() if not variant.command]
        if self.check.baseline and self.check.baseline not in kernels:
            raise unknown("baseline kernel", self.check.baseline, kernels)
        for name in self.metrics.keys() & {"time", "energy"}:
            raise BadInput(f"metrics: the name {name} is taken")
        return self
