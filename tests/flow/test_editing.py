import copy
import re
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headwater.core.errors import HeadwaterError
from headwater.flow.editing import ABSENT, inline, parsed, with_value

FLOW = """# Top.
timezone:   UTC   # for now
sources:
  a:  {type: input,  key: [x, y]}   # aligned
steps:
  # The first.
  b:
    type: window
    over:
    - 1h   # short
    - 2h
    where: >
      a > 1

  c: {
    type: select,   # which
    input: b
  }
sinks:
"""
VALUES = st.recursive(
    st.text()
    | st.sampled_from(["1", "true", "null", "a: b", "- a", "#", "1e3", "007"])
    | st.integers(-99, 99)
    | st.booleans(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=3).filter("<<".__ne__), inner, min_size=1, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize(
    ("place", "value", "old", "new"),
    [
        (("timezone",), "Europe/Oslo", "UTC", "Europe/Oslo"),
        (("sources", "a", "delay"), "1h", "y]}", "y], delay: 1h}"),
        (("sources", "a", "key"), ["x", "z"], "y]", "z]"),
        (("steps", "b", "over"), ["1h", "3h"], "2h", "3h"),
        (("steps", "b", "over"), "1h", "over:\n    - 1h   # short\n    - 2h", "# short\n    over: 1h"),
        (("steps", "b", "input"), "a", "a > 1\n", "a > 1\n    input: a\n"),
        (("steps", "d"), {"type": "lag"}, "  }\n", "  }\n  d: {type: lag}\n"),
        (("sinks", "out"), {"type": "store"}, "sinks:\n", "sinks:\n  out: {type: store}\n"),
        (("sources", "a", "key"), ABSENT, ",  key: [x, y]", ""),
        (("sources", "a"), {"type": "x", "b": 1, "c": 2}, "input,  key: [x, y]", "x, b: 1, c: 2"),
        (("sources", "a", "type"), ABSENT, "type: input,  ", ""),
        (("steps", "b", "type"), ABSENT, "    type: window\n", ""),
        (("sources", "a"), ABSENT, "  a:  {type: input,  key: [x, y]}   # aligned\n", ""),
    ],
)
def test_an_edit_touches_only_its_own_characters(place, value, old, new):
    assert with_value(FLOW, place, value) == FLOW.replace(old, new)


def places(value, place=()):
    for name, inner in value.items() if isinstance(value, dict) else ():
        yield (*place, name)
        yield from places(inner, (*place, name))


@given(VALUES)
def test_any_value_reads_back_as_it_was(value):
    assert parsed(f"a: {{b: {inline(value)}}}") == {"a": {"b": value}}


@pytest.mark.parametrize(
    "text", [FLOW, *(own.read_text() for own in sorted(Path("examples").rglob("*.yaml")))], ids=len
)
def test_every_setting_of_real_flows_can_be_set_and_taken_out_and_no_other_comment_goes(text):
    for place in (own for own in places(parsed(text)) if len(own) == 3):
        reduce(getitem, place[:-1], expected := copy.deepcopy(parsed(text)))[place[-1]] = ["new", 1]
        assert parsed(changed := with_value(text, place, ["new", 1])) == expected
        assert set(re.findall("# .*", changed)) == set(re.findall("# .*", text))
        assert place not in places(parsed(with_value(text, place, ABSENT)))


def test_what_an_anchor_shares_is_left_to_the_text():
    text = "sources:\n  a: &same {type: input}\n  b: *same\n"
    assert with_value(text, ("sources", "c"), {"type": "input"}) == text + "  c: {type: input}\n"
    assert with_value(text, ("sources", "b"), ABSENT) == "sources:\n  a: &same {type: input}\n"
    with pytest.raises(HeadwaterError, match="anchor"):
        with_value(text, ("sources", "b", "delay"), "1h")


def test_a_section_of_the_wrong_shape_is_named():
    with pytest.raises(HeadwaterError, match="`steps` must be a mapping"):
        with_value("steps: [a]\n", ("steps", "b"), {"type": "lag"})
