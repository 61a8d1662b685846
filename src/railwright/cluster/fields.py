"""Field types of the cluster file: each parses its text, and describes itself in the JSON Schema."""

import re
from collections.abc import Callable
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from railwright.cluster import units
from railwright.errors import find_choice, quoted, suggest


class Record(BaseModel):
    """A section of the file. Attributes carry their unit; the file's key, if it differs, is the alias."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        keys = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in data.items() if value is not None or key not in keys}


def _text(example: str, *, or_number: bool = False) -> WithJsonSchema:
    return WithJsonSchema({"type": ["string", "number"] if or_number else "string", "examples": [example]})


def one_of(literal: Any) -> BeforeValidator:
    """Accept a Literal's values in any letter case, and suggest the nearest for anything else."""

    def parse(value: object) -> str:
        if choice := find_choice(str(value), get_args(literal)):
            return choice
        raise ValueError(f"unknown value {quoted(value)}. {suggest(str(value), get_args(literal))}")

    return BeforeValidator(parse)


def one_or_many(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _version(value: object) -> str:
    if match := re.fullmatch(r"v?(\d{1,4}(?:\.\d{1,4}){1,3})(?:[-+.][\w.+-]{1,30})?", str(value)):
        return match[1]
    raise ValueError(f'{quoted(value)} is not a version. Write it like "2.27.3"')


def _time_or_off(value: object) -> float:
    return 0.0 if str(value).lower() in ("off", "false", "none") else units.parse_time(value)


def _at_most(limit: float, parse: Callable[[object], float], shown: str) -> BeforeValidator:
    def checked(value: object) -> float:
        if (number := parse(value)) > limit:
            raise ValueError(f"{quoted(value)} is above the limit of {shown}. Check the unit")
        return number

    return BeforeValidator(checked)


Whole = Annotated[int, Field(ge=0), BeforeValidator(units.parse_count)]
# Their bounds are `gt`, since a type's `ge` would silently replace a key's own.
Count = Annotated[int, Field(gt=0), BeforeValidator(units.parse_count)]
Number = Annotated[float, Field(gt=0), BeforeValidator(units.parse_number)]
Size = Annotated[int, Field(gt=0), BeforeValidator(units.parse_size), _text("64MiB", or_number=True)]
SizeOrZero = Annotated[int, BeforeValidator(units.parse_size), _text("64KB", or_number=True)]
Fraction = Annotated[float, BeforeValidator(units.parse_fraction), _text("1/8", or_number=True)]
Speed = Annotated[float, BeforeValidator(units.parse_speed), _text("400Gbps")]
Latency = Annotated[float, _at_most(1.0, units.parse_time, "1 s"), _text("1us", or_number=True)]
Duration = Annotated[float, _at_most(100, units.parse_time, "100 s"), _text("1ms", or_number=True)]
DurationOrOff = Annotated[float, _at_most(100, _time_or_off, "100 s"), _text("off", or_number=True)]
Period = Annotated[float, _at_most(1e13, units.parse_time, "300,000 years"), _text("30min", or_number=True)]
Power = Annotated[float, BeforeValidator(units.parse_power), _text("500W")]
Length = Annotated[float, BeforeValidator(units.parse_length), _text("3m")]
Factor = Annotated[float, Field(ge=1, le=100_000), BeforeValidator(units.parse_number)]
Ratio = Annotated[float, BeforeValidator(units.parse_ratio), _text("2:1", or_number=True)]
Version = Annotated[str, BeforeValidator(_version), _text("2.27.3", or_number=True)]
Value = Annotated[str, Field(max_length=200), BeforeValidator(str), _text("50%", or_number=True)]
"""Text whose meaning depends on another key."""
Name = Annotated[str, Field(min_length=1, max_length=200)]
