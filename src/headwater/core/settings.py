"""The types from which components build their settings."""

import re
from dataclasses import dataclass
from datetime import time, timedelta
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
)
from pydantic_core import CoreSchema, core_schema

from headwater.core.errors import suggest
from headwater.core.times import MICROSECOND, SECOND, describe_length, length_of

T = TypeVar("T")

VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)\}?")


class Settings(BaseModel):
    """A field's docstring becomes its help in the reference and in editors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        populate_by_name=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


def _length_as_text(value: Any) -> Any:
    if isinstance(value, timedelta):
        return describe_length(value // MICROSECOND)
    return "0s" if value in (0, "0") else value


def _check_length(text: str) -> str:
    length_of(text)
    return text.replace(" ", "")


def _check_positive(text: str) -> str:
    if length_of(text) <= 0:
        raise ValueError("it must be longer than zero")
    return text


def check_zone(name: str) -> str:
    if fixed := re.fullmatch(r"(?:UTC|GMT)? ?([+-])0?(\d\d?)(?::?00|\.0)?", name):
        name = f"Etc/GMT{'-' if fixed[1] == '+' else '+'}{fixed[2]}"  # those names count westwards
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name, sorted(available_timezones(), key=lambda zone: ("Europe/" not in zone, zone)))
        raise ValueError(f'"{name}" is not a time zone. {hint}') from None
    return name


def time_of_day(text: str) -> int:
    """Microseconds since midnight."""
    try:
        clock = time.fromisoformat(text.zfill(5) if text != "24:00" else "00:00")
    except ValueError:
        raise ValueError(f'"{text}" is not a time of day. Write it like 09:00') from None
    return (24 * 3600 if text == "24:00" else clock.hour * 3600 + clock.minute * 60 + clock.second) * SECOND


def _check_time_of_day(text: str) -> str:
    time_of_day(text)
    return text


def coordinates(text: str) -> tuple[float, float]:
    try:
        latitude, longitude = map(float, text.split(","))
    except ValueError:
        latitude = longitude = 999
    if not (abs(latitude) <= 90 and abs(longitude) <= 180):
        raise ValueError(f'"{text}" is no location. Write degrees north and east, like 52.2,0.1 or -33.9,151.2')
    return latitude, longitude


def _location_as_text(value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    coordinates(text)
    return text


def check_secret(value: Any) -> str:
    if not isinstance(value, str) or not VARIABLE.fullmatch(value):
        raise ValueError(
            "flows are stored and shared, so name an environment variable here, like $BROKER_PASSWORD. "
            "On a server, keep it in a connection"
        )
    return value


@dataclass(frozen=True)
class _OneWillDo:
    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def as_list(value: Any) -> Any:
            return value if isinstance(value, list | tuple) else [value]

        return core_schema.no_info_before_validator_function(as_list, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        many = handler(schema)
        if many["items"] == {"type": "string"}:  # names and marks such as -999 may be written as numbers
            many["items"] = {"type": ["string", "number"]}
        return {"anyOf": [many, many["items"]]}


Length = Annotated[str, BeforeValidator(_length_as_text), AfterValidator(_check_length), Field(examples=["10s", "3h"])]
PositiveLength = Annotated[Length, AfterValidator(_check_positive)]
Zone = Annotated[str, AfterValidator(check_zone)]
Location = Annotated[str, BeforeValidator(_location_as_text, json_schema_input_type=str | tuple[float, float])]
TimeOfDay = Annotated[str, AfterValidator(_check_time_of_day)]
Secret = Annotated[str, BeforeValidator(check_secret)]
"""The name of an environment variable, which `Context.expanded` reads."""
Several = Annotated[list[T], _OneWillDo()]
"""A list, for which a single item may stand."""
