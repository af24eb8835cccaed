"""A JSON Schema of flow files, from the components' own settings."""

from typing import Any

from pydantic.json_schema import models_json_schema

from headwater.flow import registry
from headwater.flow.flow import FlowSettings


def flow_schema() -> dict[str, Any]:
    found = {role: {name: registry.find(role, name) for name in registry.type_names(role)} for role in registry.ROLES}
    models = [FlowSettings, *(code.Settings for components in found.values() for code in components.values())]
    references, definitions = models_json_schema([(model, "validation") for model in models])

    def schema_of(model: type) -> dict[str, Any]:
        return dict(definitions["$defs"][references[model, "validation"]["$ref"].rpartition("/")[2]])

    schema: dict[str, Any] = schema_of(FlowSettings) | {"title": "headwater flow"}
    for role, components in found.items():
        cases = []
        for name, code in components.items():
            own: dict[str, Any] = schema_of(code.Settings) | {
                "title": name,
                "description": code.__doc__.splitlines()[0],
            }
            own["properties"] = {"type": {"const": name}, **own["properties"]}
            cases.append({"if": {"properties": {"type": {"const": name}}, "required": ["type"]}, "then": own})
        component = {"type": "object", "properties": {"type": {"enum": list(components)}}, "required": ["type"]}
        section = {"type": ["object", "null"], "additionalProperties": component | {"allOf": cases}}
        description = schema["properties"][f"{role}s"]["description"]
        schema["properties"] = schema["properties"] | {f"{role}s": section | {"description": description}}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, **definitions}
