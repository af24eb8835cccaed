"""Where parts go, and what may not leave its site."""

import pytest
from ruamel.yaml import YAML

import headwater as hw
from headwater.flow.flow import Flow
from headwater.fog.cutting import cut
from headwater.fog.placing import Demand, Placed, Room, place

SOURCES = """
sources:
  plugs: {type: mqtt, url: "mqtt://localhost", topic: plugs, private: true, columns: {watts: {}}}
  rooms: {type: mqtt, url: "mqtt://localhost", topic: rooms, columns: {occupied: {private: true}}}
  doors: {type: mqtt, url: "mqtt://localhost", topic: doors, key: person, columns: {person: {private: true}}}
  meters: {type: mqtt, url: "mqtt://localhost", topic: meters}
  weather: {type: stream, name: weather}
steps:
"""


def cut_of(*steps, sinks=None):
    document = YAML(typ="safe").load(SOURCES + "".join(f"  {step}\n" for step in steps))
    return cut(Flow.of(document | {"sinks": sinks}))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (
            ["a: {type: resample, input: plugs, every: 1h}", "b: {type: forecast, input: a, place: cloud}"],
            'source "plugs" → step "a" → step "b". Run this at the edge, or mark a step before it as `released: true`',
        ),
        (
            ["a: {type: fuse, input: meters, with: [rooms], place: cloud}"],
            'column "occupied" of source "rooms" → step "a"',
        ),
        (
            [
                "a: {type: select, input: rooms, rename: {occupied: x}}",
                "b: {type: select, input: a, drop: [occupied]}",
                "c: {type: lag, input: b, lags: 1h, place: cloud}",
            ],
            'step "a" → step "b" → step "c"',
        ),
        (
            [
                "a: {type: window, input: rooms, over: 1h}",
                "b: {type: select, input: a, drop: [occupied]}",
                "c: {type: forecast, input: b, place: cloud}",
            ],
            "would leave its site",
        ),
        (
            ["a: {type: select, input: doors, columns: [open]}", "b: {type: forecast, input: a, place: cloud}"],
            'source "doors" →',
        ),
        (["a: {type: window, input: plugs, over: 1h, released: true}"], "may pass private readings on"),
        (["a: {type: select, input: plugs, columns: [watts], released: true}"], 'passes the private "watts" on'),
        (["a: {type: select, input: plugs, drop: [watts], released: true}"], "names no `columns`"),
        (
            ["a: {type: forecast, input: plugs, released: true}", "b: {type: total, input: a, place: cloud}"],
            '"a.actuals" holds readings',
        ),
    ],
)
def test_a_flow_that_would_let_something_private_out_is_refused_with_the_path(steps, words):
    with pytest.raises(hw.HeadwaterError) as error:
        cut_of(*steps)
    assert words in str(error.value)


def test_only_what_is_released_or_was_never_private_crosses():
    whole = cut_of(
        "hourly: {type: resample, input: plugs, every: 1h, released: true}",
        "ahead: {type: forecast, input: hourly, with: [weather], place: cloud}",
        "climate: {type: select, input: rooms, drop: [occupied]}",
        "alerts: {type: threshold, input: plugs, above: 3000}",
        "means: {type: window, input: plugs, over: 1h}",
        "let_out: {type: select, input: means, columns: [watts_mean_1h], released: true}",
    )
    edge, cloud = whole.shares.values()
    assert sorted(edge.part.sends["cloud"].streams) == ["climate", "hourly", "let_out"]
    assert edge.components["sink"] == ["alerts"] and not cloud.private and not cloud.part.sends
    assert "meters" not in edge.part.sees_private and {"rooms", "climate", "hourly"} <= set(edge.part.sees_private)
    with pytest.raises(hw.HeadwaterError, match='source "plugs" → sink "raw"'):
        cut_of("a: {type: select, input: meters}", sinks={"raw": {"type": "store", "input": "plugs", "place": "cloud"}})


def test_streams_pass_through_the_chain_upwards_and_go_straight_down():
    whole = cut_of(
        "a: {type: forecast, input: meters, with: [weather], place: auto}",
        "b: {type: latency, input: a}",
        "c: {type: combine, input: meters, place: cloud}",
        sinks={"out": {"type": "mqtt", "input": "b", "url": "mqtt://localhost", "topic": "out"}},
    )
    links = {
        (name, to): (own.streams, own.timed)
        for name, share in whole.shares.items()
        for to, own in share.part.sends.items()
    }
    assert whole.shares["a"].components["step"] == ["a", "b"]
    assert links == {
        ("edge", "a"): (["meters"], ["meters"]),
        ("a", "cloud"): (["meters", "b"], ["meters"]),
        ("a", "edge"): (["b"], []),
        ("cloud", "a"): (["weather"], []),
    }


def demands(work=1e-5, state=1000, comes=100.0, goes=10.0):
    def demand(work, state, traffic):
        return Demand(work, 100, state, traffic, "in a trial")

    return {"edge": demand(0, 0, {"a": comes}), "a": demand(work, state, {"cloud": goes}), "cloud": demand(0, 0, {})}


PI, SPARE = Room("pi", 0.5, 1e8, 1), Room("spare", 2, 1e9, 1)


@pytest.mark.parametrize(
    ("source", "measured", "rooms", "host", "why"),
    [
        ("meters", demands(), [PI, SPARE], "pi", "the line carries 10 B/s, against 100 B/s with it in the cloud"),
        ("meters", demands(goes=2400), [PI], "cloud", "the line carries 100 B/s, against 2.4 kB/s with it at the site"),
        ("meters", demands(work=5e-3), [PI], "cloud", "no room for it. Measured in a trial, a row takes 5,000.0 µs"),
        ("meters", demands(work=5e-3), [PI, SPARE], "spare", "50.00% of a core at 100 rows/s"),
        ("meters", demands(state=10**8), [PI], "cloud", 'its state 100 MB; "pi" has 0.50 cores and 100 MB free'),
        ("plugs", demands(work=1, goes=2400), [PI], "pi", 'it must stay at the site, because of source "plugs"'),
        ("meters", {}, [PI], "pi", "could not be measured"),
    ],
)
def test_auto_weighs_cost_state_room_and_traffic(source, measured, rooms, host, why):
    whole = cut_of(f"a: {{type: forecast, input: {source}, place: auto}}")
    placed = place(whole, measured, rooms, {})["a"]
    assert placed.host == host and why in placed.why


def test_a_part_stays_with_its_state_and_a_private_past_stays_private():
    public, private = (cut_of(f"a: {{type: forecast, input: {source}, place: auto}}") for source in ("meters", "plugs"))
    assert place(public, demands(), [PI], {"a": Placed("cloud", "")})["a"].host == "cloud"
    assert place(private, demands(), [PI], {"a": Placed("cloud", "")})["a"].host == "pi"
    assert place(public, demands(), [PI], place(private, demands(), [PI], {}))["a"].private
