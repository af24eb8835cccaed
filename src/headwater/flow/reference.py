"""The reference of all components in Markdown, from their docstrings and settings."""

import inspect
import json
from collections.abc import Collection, Iterator
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from headwater.connectors.protocol import SinkSettings
from headwater.core.operator import StepSettings
from headwater.core.validation import nested_models
from headwater.flow import registry
from headwater.flow.flow import FlowSettings
from headwater.formats.settings import ReadingSettings
from headwater.learners.registry import MODELS


def reference() -> str:
    return "\n\n".join(_sections()) + "\n"


def _sections() -> Iterator[str]:
    yield "# Reference\n\nThis page is generated from the code by `make docs`."
    for role in registry.ROLES:
        yield f"{role.capitalize()}s: " + ", ".join(f"[{name}](#{name}-{role})" for name in registry.type_names(role))
    yield "Models: " + ", ".join(f"[{name}](#{name}-model)" for name in MODELS.names())
    described: set[type] = set()
    yield "## The flow"
    yield from _tables(FlowSettings, described)
    yield "## Every source"
    yield from _tables(ReadingSettings, described)
    yield "## Every step"
    yield from _tables(StepSettings, described)
    yield "## Every sink"
    yield from _tables(SinkSettings, described)
    shared = {"source": ReadingSettings.model_fields, "step": ("place", "released"), "sink": ("place",)}
    for role in registry.ROLES:
        for name in registry.type_names(role):
            code = registry.find(role, name)
            yield f"## `{name}` {role}\n\n{inspect.getdoc(code)}"
            yield from _tables(code.Settings, described, shared[role])
    for name in MODELS.names():
        yield f"## `{name}` model\n\n{inspect.getdoc(MODELS.find(name))}"
        yield from _tables(MODELS.find(name).Settings, described)


def _tables(model: type[BaseModel], described: set[type], shared: Collection[str] = ()) -> Iterator[str]:
    rows = [_row(name, field) for name, field in model.model_fields.items() if name not in shared]
    if rows:
        yield "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])
    for name, field in model.model_fields.items():
        for nested in dict.fromkeys(nested_models(field) if name not in shared else ()):
            if nested in described:
                yield f"For `{field.alias or name}`, see above."
                continue
            described.add(nested)
            yield f"Inside `{field.alias or name}`: {str(nested.__doc__)[0].lower()}{str(nested.__doc__)[1:]}"
            yield from _tables(nested, described)


def _row(name: str, field: FieldInfo) -> str:
    unset = field.default is None or field.default in ([], {})
    default = (
        "required"
        if field.is_required()
        else ""
        if unset
        else f"`{json.dumps(field.default, default=str).replace(chr(34), '')}`"
    )
    meaning = " ".join((field.description or "").split())
    choices = _choices(field.annotation)
    if choices and not all(f"`{choice}`" in meaning or choice in default for choice in choices):
        meaning += " Choices: " + ", ".join(f"`{choice}`" for choice in choices) + "."
    return f"| `{field.alias or name}` | {default} | {meaning} |"


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return list(dict.fromkeys(choice for part in get_args(annotation) for choice in _choices(part)))
