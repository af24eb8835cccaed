"""Pydantic's complaints in a user's words."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from headwater.core.errors import SettingError, suggest

M = TypeVar("M", bound=BaseModel)

_WRONG_SHAPE = {
    "model_type": "a mapping of names to values",
    "dict_type": "a mapping of names to values",
    "list_type": "a list",
    "string_type": "text",
}


def validated(model: type[M], values: Any) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt setting is the cause of a missing one, and of a union's complaints the deepest is the most exact.
        worst = min(
            error.errors(), key=lambda e: (e["type"] != "extra_forbidden", e["type"] != "value_error", -len(e["loc"]))
        )
        place = _given_part(worst["loc"], values, worst["type"] == "missing")
        raise SettingError(".".join(map(str, place)), _explained(worst, place, model)) from None


def _given_part(location: tuple[str | int, ...], values: Any, missing: bool) -> list[str | int]:
    """The location without the steps that pydantic adds for unions and for single items taken as lists."""
    place = []
    for step in location:
        if (isinstance(values, dict) and step in values) or (isinstance(values, list) and step in range(len(values))):
            place.append(step)
            values = values[step]  # type: ignore[index]
    return [*place, location[-1]] if missing else place


def _explained(error: ErrorDetails, place: list[str | int], model: type[BaseModel]) -> str:
    name, given = ".".join(step for step in place if isinstance(step, str)), error["input"]
    subject = f"`{name}`" if name else "it"
    match error["type"]:
        case "extra_forbidden":
            return f"there is no setting `{name}`. {suggest(place[-1], _setting_names(model, len(place) > 1))}"
        case "missing":
            return f"it needs the setting `{name}`"
        case "value_error":
            return f"{subject}: {error['ctx']['error']}" if name else str(error["ctx"]["error"])
        case "literal_error":
            choices = [choice.strip("' ") for choice in error["ctx"]["expected"].replace(" or ", ", ").split(",")]
            return f'{subject} cannot be "{given}". {suggest(given, choices)}'
        case "too_short" if error["ctx"]["min_length"] == 1:
            return f"{subject} must not be empty"
        case shape if shape in _WRONG_SHAPE:
            return f"{subject} must be {_WRONG_SHAPE[shape]}, not {'empty' if given is None else repr(given)[:60]}"
    return f"{subject} cannot be {repr(given)[:60]}: {error['msg'].replace('Input', 'it', 1)}"


def _setting_names(model: type[BaseModel], nested: bool) -> list[str]:
    models = [found for field in model.model_fields.values() for found in nested_models(field)] if nested else [model]
    return [field.alias or name for found in models for name, field in found.model_fields.items()]


def nested_models(field: FieldInfo) -> list[type[BaseModel]]:
    """The groups of settings that a setting holds."""
    found, waiting = [], [field.annotation]
    while waiting:
        annotation = waiting.pop()
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            found.append(annotation)
        waiting += get_args(annotation)
    return found
