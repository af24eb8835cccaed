import re
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

import headwater as hw
from headwater.flow import registry
from headwater.flow.flow import Flow
from headwater.flow.json_schema import flow_schema

FLOW = """\
timezone: Europe/London
sources:
  meters: {type: simulate, devices: 2, days: 3}
steps:
  hourly:
    type: resample
    input: meters
    every: 1h
  load:
    type: forecast
    input: hourly
sinks:
  out: {type: file, input: load, path: out.csv}
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "input: hourly",
            "input: huorly",
            '11: step "load": it reads "huorly", which does not exist. Did you mean "hourly"?',
        ),
        ("every: 1h", "evry: 1h", '8: step "hourly": there is no setting `evry`. Did you mean "every"?'),
        ("every: 1h", "every: 1 hour", '8: step "hourly": `every`: "1 hour" is not a length of time'),
        ("every: 1h", "every: 60", '8: step "hourly": `every`: "60" is not a length of time'),
        ("every: 1h", "every: 0s", '8: step "hourly": `every`: it must be longer than zero'),
        ("    every: 1h\n", "", '5: step "hourly": it needs the setting `every`'),
        ("every: 1h", "every: 1h\n    how: men", '9: step "hourly": `how` cannot be "men". Did you mean "mean"?'),
        (
            "every: 1h",
            "every: 1h\n    columns: [lod]",
            '9: step "hourly": there is no column "lod". Did you mean "load"?',
        ),
        ("type: forecast", "type: forcast", '10: step "load": there is no type "forcast". Did you mean "forecast"?'),
        ("input: meters", "input: load", '11: step "load": it reads its own results: hourly reads load reads hourly'),
        ("London", "Londn", '1: `timezone`: "Europe/Londn" is not a time zone. Did you mean "Europe/London"?'),
        (
            "timezone: Europe/London",
            "holidays: GB-EN",
            '1: `holidays`: no holidays are known for "GB-EN". Did you mean',
        ),
        ("  load:", "  hourly:", '9: "hourly" is given twice'),
        ("    every", "\tevery", "8: this is not valid YAML"),
        ("out.csv", "out.xlsx", '13: sink "out": "out.xlsx" must end with .parquet or .csv'),
        ("simulate, devices: 2, days: 3", "file, path: none.csv", '3: source "meters": there is no file'),
        ("sinks:", "sink:", '12: there is no setting `sink`. Did you mean "sinks"?'),
        (FLOW, "- a list", "1: a flow is a mapping"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_its_cure(old, new, message, tmp_path):
    (tmp_path / "flow.yaml").write_text(FLOW.replace(old, new))
    with pytest.raises(hw.HeadwaterError, match=re.escape(f"flow.yaml:{message}")):
        hw.check(tmp_path / "flow.yaml")


def test_a_flood_of_aliases_is_refused_quickly(tmp_path):
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else 'x'] * 9)}]" for i in range(12)]
    (tmp_path / "flow.yaml").write_text("\n".join(lines))
    with pytest.raises(hw.HeadwaterError, match="over 500,000 values"):
        hw.check(tmp_path / "flow.yaml")


def test_names_that_look_like_other_things_stay_names(tmp_path):
    (tmp_path / "flow.yaml").write_text(FLOW + "holidays: NO\ndevices: {007: {group: 1.50}, true: {group: 01}}")
    flow = Flow.of(tmp_path / "flow.yaml")
    assert (flow.settings.holidays, list(flow.devices), flow.devices["true"]) == (
        "NO",
        ["007", "true"],
        {"group": "01"},
    )


def test_a_sink_may_not_overwrite_a_source(tmp_path):
    (tmp_path / "out.csv").write_text("time,x\n2024-01-01,1\n")
    (tmp_path / "flow.yaml").write_text(FLOW.replace("simulate, devices: 2, days: 3", "file, path: '*.csv'"))
    with pytest.raises(hw.HeadwaterError, match="would overwrite"):
        hw.run(tmp_path / "flow.yaml")


def test_the_schema_accepts_every_example_and_no_mistake():
    validator, load = jsonschema.Draft202012Validator(flow_schema()), YAML(typ="base").load
    validator.check_schema(validator.schema)
    for path in (Path(__file__).parents[2] / "examples").glob("*.yaml"):
        validator.validate(YAML(typ="safe").load(path))
    for role in registry.ROLES:
        for name in registry.type_names(role):
            example = re.search(r"```yaml\n(.*?)```", registry.find(role, name).__doc__, re.DOTALL)[1]
            validator.validate({"sources": {"s": {"type": "input"}}, f"{role}s": YAML(typ="safe").load(example)})
    assert not validator.is_valid(load(FLOW.replace("every", "evry").replace(", devices: 2, days: 3", "")))
    assert validator.is_valid(load(FLOW.replace(", devices: 2, days: 3", "")))
