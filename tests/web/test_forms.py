import pytest

from headwater.flow import registry
from headwater.flow.editing import parsed
from headwater.web.designer.changes import Change, Draft
from headwater.web.forms import fields_of


def fields(role, type_, values={}):  # noqa: B006
    return fields_of(registry.find(role, type_).Settings.model_json_schema(), values)


@pytest.mark.parametrize(
    ("role", "type_", "name", "text", "value"),
    [
        ("step", "window", "over", "6h, 24h", ["6h", "24h"]),
        ("step", "window", "columns", "007", "007"),
        ("step", "window", "columns", '["a, b", c]', ["a, b", "c"]),
        ("step", "threshold", "above", "-2.50", -2.5),
        ("step", "filter", "where", "a > 1 and b == 'x: y'", "a > 1 and b == 'x: y'"),
        ("step", "forecast", "with", "[{input: weather, via: station}]", [{"input": "weather", "via": "station"}]),
        ("step", "forecast", "frozen", "true", True),
        ("step", "select", "rename", "a: b\nc: d", {"a": "b", "c": "d"}),
        ("step", "derive", "columns", "double = load * 2", {"double": "load * 2"}),
        ("source", "mqtt", "topic", "{key}/power", "{key}/power"),
        ("source", "mqtt", "key", "[]", []),
    ],
)
def test_what_is_typed_becomes_the_setting_and_is_shown_so_again(role, type_, name, text, value):
    assert fields(role, type_)[name].value_of(text) == value
    shown = fields(role, type_, {name: value})[name]
    assert shown.value_of(shown.text) == value


def test_renaming_and_deleting_follow_every_wire():
    draft = Draft(
        "sources: {a: {type: input}, w: {type: input}}\nsteps:\n"
        "  f: {type: forecast, input: a, with: [{input: w, max_age: 1h}, a]}\n"
        "sinks:\n  f: {type: store, input: f.actuals}\n"
    )
    for old, new in (("w", "weather"), ("f", "load")):
        draft.apply(Change(do="rename", id=old, name=new), {})
    draft.apply(Change(do="delete", id="a"), {})
    assert parsed(draft.text) == {
        "sources": {"weather": {"type": "input"}},
        "steps": {"load": {"type": "forecast", "with": [{"input": "weather", "max_age": "1h"}]}},
        "sinks": {"f": {"type": "store", "input": "load.actuals"}},
    }
