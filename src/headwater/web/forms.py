"""Forms from JSON Schemas, and values from what was typed into them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, StringConstraints

from headwater.core.errors import HeadwaterError
from headwater.flow.editing import inline, parsed
from headwater.server.shapes import NAME

Text = Annotated[str, Query(max_length=1000)]

_PAIR = re.compile(r"\s*(\w+)\s*=\s*(\S.*?)\s*")  # as formulas are written
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d{1,2})?")


class Named(BaseModel):
    name: Annotated[str, StringConstraints(pattern=NAME)]


@dataclass
class Field:
    name: str
    help: str = ""
    required: bool = False
    types: set[str] = field(default_factory=lambda: {"string"})
    items: set[str] = field(default_factory=set)
    """If it may be a list, the types of what that holds."""
    choices: list[str] = field(default_factory=list)
    """All that it, or each item, can be."""
    suggestions: list[str] = field(default_factory=list)
    secret: bool = False
    is_name: bool = False
    placeholder: str = ""
    text: str = ""

    @property
    def label(self) -> str:
        return self.name.replace("_", " ").capitalize()

    @property
    def control(self) -> str:
        if self.choices:
            return "boxes" if "array" in self.types else "select"
        return "password" if self.secret else "area" if self.types == {"object"} else "text"

    def hinted(self, help: str | None, suggestions: Sequence[str] = ()) -> "Field":
        self.help, self.suggestions = help or self.help, [*suggestions]
        return self

    def show(self, value: Any) -> "Field":
        plain = isinstance(value, list) and value and all(map(_is_word, value))
        self.text = ", ".join(map(str, value)) if plain else value if isinstance(value, str) else inline(value)
        return self

    def value_of(self, text: str) -> Any:
        """What is wrong in it is left for the check of the whole."""
        if self.is_name and not re.fullmatch(NAME, text.strip()):
            raise HeadwaterError(f"`{self.name}` may hold only lower-case letters, digits, _ and -, and 63 at most")
        if self.types == {"string"}:
            return text if self.secret else text.strip()
        if self.types == {"object"} and all(
            pairs := [_PAIR.fullmatch(own) for own in text.splitlines() if own.strip()]
        ):
            return {own[1]: own[2] for own in pairs if own}
        if self.types == {"object"} or re.match(r"\s*(\[|\{.*:)", text):
            try:
                return parsed(text, self.name)
            except HeadwaterError as error:
                raise HeadwaterError(f"`{self.name}`: {str(error).partition(': ')[2]}") from None
        if "array" in self.types:
            items = [_scalar(item.strip(), self.items) for item in text.split(",") if item.strip()]
            return items[0] if len(items) == 1 and self.types != {"array"} else items
        return _scalar(text.strip(), self.types)


def fields_of(schema: Mapping[str, Any], values: Mapping[str, Any] = {}) -> dict[str, Field]:
    fields = {}
    for name, own in schema.get("properties", {}).items():
        ways = list(_alternatives(own, schema))
        items = [item for way in ways if "items" in way for item in _alternatives(way["items"], schema)]
        listed = [_choices(way) for way in (*ways, *items) if way.get("type") != "array"]
        default, examples = own.get("default"), [example for way in (own, *ways) for example in way.get("examples", ())]
        fields[name] = Field(
            name,
            own.get("description", ""),
            name in schema.get("required", ()),
            _types(ways) or {"string", "number", "boolean", "object"},
            _types(items),
            list(dict.fromkeys(choice for some in listed for choice in some)) if all(listed) else [],
            secret=any(way.get("format") == "password" for way in (own, *ways)),
            is_name=any(way.get("pattern") == NAME for way in ways),
            placeholder=Field("").show(default).text if default not in (None, [], {}) else "",
        )
        if examples and not fields[name].placeholder:
            fields[name].placeholder = f"like {examples[-1]}"
        if values.get(name) is not None:
            fields[name].show(values[name])
    return fields


def values_of(fields: Mapping[str, Field], texts: Mapping[str, str]) -> dict[str, Any]:
    """An empty field says nothing."""
    return {name: fields[name].value_of(text) for name, text in texts.items() if name in fields and text.strip()}


def _alternatives(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if "$ref" in schema:
        yield from _alternatives(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    elif "anyOf" in schema:
        yield from (way for own in schema["anyOf"] for way in _alternatives(own, root))
    elif schema.get("type") != "null":
        yield schema


def _types(ways: list[Mapping[str, Any]]) -> set[str]:
    named = [way.get("type", []) for way in ways]
    return {own.replace("integer", "number") for some in named for own in ([some] if isinstance(some, str) else some)}


def _choices(way: Mapping[str, Any]) -> list[str]:
    own = [True, False] if way.get("type") == "boolean" else way.get("enum", [way["const"]] if "const" in way else [])
    return [choice if isinstance(choice, str) else inline(choice) for choice in own]


def _scalar(text: str, types: set[str]) -> Any:
    """Among names, only what reads back the same is a number."""
    if "number" in types and _NUMBER.fullmatch(text) and ("string" not in types or str(parsed(text)) == text):
        return parsed(text)
    return text == "true" if "boolean" in types and text in ("true", "false") else text


def _is_word(item: Any) -> bool:
    return isinstance(item, str | int | float) and bool(re.fullmatch(r"[^\s,\[{]([^,]*[^\s,])?", str(item)))
