"""The parts of a T1 file that describe a kernel and its search space. Keys may be in any letter case."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from cksweep.catalog.description import Name
from cksweep.errors import BadInput
from cksweep.problems.network import LOWER
from cksweep.support.documents import MAX_BYTES, Section, plain_keys, validate

Expression = Annotated[str, BeforeValidator(str)]


class T1Part(Section):
    """Keeps the keys that it does not know, so that they can be named as unused."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        spelling = dict(zip(plain_keys(value), value, strict=True))
        return {key if key in cls.model_fields else own: value[own] for key, own in spelling.items()}

    def unused(self) -> Iterator[str]:
        """Yields every key, here and further down, that means nothing to the import."""
        yield from self.model_extra or ()
        for name in type(self).model_fields:
            value = getattr(self, name)
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, T1Part):
                    yield from part.unused()


class T1Parameter(T1Part):
    name: Name
    type: str = ""  # the values show it
    values: str | list[Any]
    default: Any = None


class T1Condition(T1Part):
    expression: str
    parameters: list[str] = Field(default_factory=list)  # the expression shows them


class T1Space(T1Part):
    tuningparameters: list[T1Parameter]
    conditions: list[T1Condition] = Field(default_factory=list)


class T1Sizes(T1Part):
    x: Expression
    y: Expression = "1"
    z: Expression = "1"


class T1Data(T1Part):
    name: str = ""
    filltype: Annotated[Literal["constant", "random", "generator", "binaryraw"], LOWER] = "constant"
    fillvalue: float | int | str | None = None
    datasource: str = ""


class T1Argument(T1Data):
    type: Annotated[str, LOWER]
    size: Expression = "1"
    memorytype: Annotated[Literal["scalar", "vector", "local"], LOWER]
    accesstype: Annotated[Literal["readonly", "writeonly", "readwrite"], LOWER] | None = None
    output: bool = False


class T1Reference(T1Data):
    targetname: str
    validationmethod: Annotated[str, LOWER] = ""
    validationthreshold: float = Field(default=1e-4, ge=0)


class T1Kernel(T1Part):
    language: Annotated[str, LOWER] = "opencl"
    kernelname: Name
    kernelfile: str
    compileroptions: list[str] = Field(default_factory=list)
    globalsizetype: Annotated[Literal["opencl", "cuda", "vulkan"], LOWER] = "opencl"
    globalsize: T1Sizes | None = None
    localsize: T1Sizes
    problemsize: Annotated[list[int], BeforeValidator(lambda v: v if isinstance(v, list) else [v])] = Field(
        default_factory=list
    )
    griddivx: list[Expression] = Field(default_factory=list)
    griddivy: list[Expression] = Field(default_factory=list)
    griddivz: list[Expression] = Field(default_factory=list)
    arguments: list[T1Argument] = Field(min_length=1)
    referencearguments: list[T1Reference] = Field(default_factory=list)


class T1File(T1Part):
    configurationspace: T1Space
    kernelspecification: T1Kernel


def read_t1(path: Path) -> T1File:
    """Reads a T1 file of an OpenCL kernel."""
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"not valid JSON: {error}") from None
    kernel = plain_keys(document).get("kernelspecification") if isinstance(document, dict) else None
    language = str(plain_keys(kernel).get("language", "OpenCL")) if isinstance(kernel, dict) else "OpenCL"
    if language.lower() != "opencl":
        raise BadInput(f"its kernel is in {language}, and cksweep builds only OpenCL")
    return validate(T1File, document)
