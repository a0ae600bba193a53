"""Reading the YAML files that people write, with errors that name the place."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from cksweep.errors import BadInput, located, unknown

MAX_BYTES = 1 << 20


def plain_key(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def plain_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """The mapping with keys in lower case, and `_` for `-`."""
    result: dict[str, Any] = {}
    for key, value in mapping.items():
        if plain_key(key) in result:
            raise BadInput(f"key {key!r} is given twice")
        result[plain_key(key)] = value
    return result


class Section(BaseModel):
    """Part of a hand-written file: letter case is free, an empty value is unset, unknown keys are errors."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        fields = plain_keys(value)
        for key in fields.keys() - cls.model_fields.keys():
            raise unknown("key", key, cls.model_fields)
        return {key: item for key, item in fields.items() if item is not None}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise BadInput(f"line {key.start_mark.line + 1}: key {key.value!r} is given twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 010 as 8 and 1:30 as 90. Numbers stay text until their input's type is known.
_Loader.add_constructor("tag:yaml.org,2002:int", lambda loader, node: node.value)

SectionT = TypeVar("SectionT", bound=Section)


def validate(model: type[SectionT], value: object) -> SectionT:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"])
        given = f" (got {first['input']!r:.60})" if isinstance(first["input"], str | int | float) else ""
        raise BadInput(f"{place + ': ' if place else ''}{first['msg']}{given}") from None


def load(model: type[SectionT], path: Path) -> SectionT:
    with located(path):
        if path.stat().st_size > MAX_BYTES:
            raise BadInput(f"larger than the limit of {MAX_BYTES >> 20} MiB")
        try:
            document = yaml.load(path.read_bytes(), _Loader)
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise BadInput(f"not valid YAML: {' '.join(str(error).split())}") from None
        return validate(model, {} if document is None else document)
