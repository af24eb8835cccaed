"""The source and the sink, against a real Home Assistant."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest
from pytest import approx
from sample import DAY, HOUR, series
from servers import eventually, free_port

import headwater as hw
from headwater.connectors.home_assistant.sensors import of_curves
from headwater.core.schema import Curves

METER = {"state_class": "total_increasing", "unit_of_measurement": "kWh"}


def this_hour():
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0)


def source(server, entities, **settings):
    return {"type": "home_assistant", "url": server.url, "token": "$HA_TOKEN", "entities": entities, **settings}


def with_statistics(server, entity, hours):
    """A meter that has used 2 kWh in each hour up to the last full one."""
    hour = this_hour()
    stats = [{"start": hour - (hours - i) * HOUR, "state": 2.0 * i, "sum": 2.0 * i} for i in range(hours)]
    about = {"statistic_id": entity, "source": "recorder", "name": None, "has_sum": True, "mean_type": 0}
    server.ask(
        "recorder/import_statistics",
        metadata=about | {"unit_of_measurement": "kWh", "unit_class": "energy"},
        stats=stats,
    )
    span = {"start_time": hour - 2 * HOUR, "period": "hour"}
    eventually(lambda: server.ask("recorder/statistics_during_period", statistic_ids=[entity], **span))
    server.set(entity, 2.0 * (hours - 1), **METER)


def recorded(server, entity, count):
    span = {"start_time": this_hour() - DAY, "entity_ids": [entity]}
    eventually(lambda: len(server.ask("history/history_during_period", **span).get(entity, ())) >= count)


def test_it_reads_statistics_then_states_then_changes_each_once_across_restarts(home_assistant, live):
    server = home_assistant
    with_statistics(server, "sensor.meter", 100)
    server.set("sensor.text", "hello")
    server.set("sensor.headwater_own", 1)
    for state in ("on", "off"):
        server.set("binary_sensor.door", state)
    recorded(server, "binary_sensor.door", 2)
    flow = {"sources": {"home": source(server, ["sensor.*", "binary_sensor.door"])}}
    assert hw.check(flow).schemas["home"].columns["total"].kind == "counter"

    def change(*states):
        for state in states:
            server.set("sensor.meter", state, **METER)

    run = live(flow).listening()
    change(200, "unavailable", 201)
    run.rows("home", 106)
    run.stop()
    change(202, 203)
    server.set("sensor.new", 7)
    run = live(flow)
    run.rows("home", 109)
    server.stop()
    run.wait(lambda: run.status().problems)
    server.start()
    run.wait(lambda: not run.status().problems)  # it is back before the meter is, as with a slow integration
    change(204)
    run.rows("home", 110)
    server.set("sensor.new", "unavailable")  # without a unit, nothing says that it will be a number
    server.set("binary_sensor.door", "on")
    run.rows("home", 111)
    server.set("sensor.new", 8)
    run.wait(lambda: 8 in run.table("home")["value"].to_list())
    rows = run.table("home").sort("time")
    assert rows.filter(key="sensor.meter")["total"].to_list() == [*range(0, 200, 2), 198, 200, None, 201, 202, 203, 204]
    assert rows.drop_nulls("value").select("key", "value").rows() == [
        ("binary_sensor.door", 1), ("binary_sensor.door", 0), ("sensor.new", 7), ("binary_sensor.door", 1),
        ("sensor.new", 8),
    ]  # fmt: skip
    assert run.table("rejected").is_empty() and hw.verify(run.state).same


def test_it_serves_a_backtest_and_names_mistakes(home_assistant, monkeypatch):
    server = home_assistant
    server.set("sensor.outside", 4.5)
    server.set("sensor.meter", 10, **METER)
    server.set("sensor.text", "hello")
    found = hw.run({"sources": {"home": source(server, "sensor.*", live=False, key=[])}})["home"]
    assert found.drop("time").rows() == [("all", None, 4.5), ("all", 10, None)]
    assert found.columns[2:] == ["sensor.meter.total", "sensor.outside"]
    for entities, said in [
        ("sensor.metre", 'mean "sensor.meter"'),
        ("sensor.text", "not a number"),
        ("x.*", "matches"),
    ]:
        with pytest.raises(hw.HeadwaterError, match=said):
            hw.check({"sources": {"home": source(server, entities)}})
    monkeypatch.setenv("HA_TOKEN", "wrong")
    with pytest.raises(hw.HeadwaterError, match="refused the token"):
        hw.check({"sources": {"home": source(server, "sensor.meter")}})


def test_forecasts_become_sensors_at_once_and_events_become_alerts(home_assistant, live):
    server = home_assistant
    with_statistics(server, "sensor.meter", 24 * 20)
    server.set("sensor.freezer", -18)
    sink = {"type": "home_assistant", "url": server.broker.url}
    run = live(
        {
            "sources": {"meter": source(server, "sensor.meter"), "cold": source(server, "sensor.freezer")},
            "steps": {
                "hourly": {"type": "resample", "input": "meter", "every": "1h"},
                "ahead": {"type": "forecast", "input": "hourly", "every": "1h", "horizon": "49h"},
                "warm": {"type": "threshold", "input": "cold", "column": "value", "above": -10},
            },
            "sinks": {
                "load": sink | {"input": "ahead", "unit": "kWh", "device_class": "energy"},
                "faults": sink | {"input": "warm"},
                "now": sink | {"input": "cold"},
            },
        }
    )

    def state(entity, wanted=lambda state: state not in ("unknown", "unavailable")):
        run.wait(lambda: wanted(server.states().get(entity, {}).get("state", "unknown")), server.said, 30)
        return server.states()[entity]

    assert float(state("sensor.headwater_load_meter_tomorrow")["state"]) == approx(48, rel=0.02)
    soon = state("sensor.headwater_load_meter_next_hour")
    assert float(soon["state"]) == approx(2, rel=0.02) and soon["attributes"]["unit_of_measurement"] == "kWh"
    assert len(soon["attributes"]["time"]) == len(soon["attributes"]["upper"]) == 49
    state("event.headwater_faults_alert", lambda _: "event.headwater_faults_alert" in server.states())
    for celsius, problem, happened in ((-5, "on", "opened"), (-20, "off", "closed")):
        server.set("sensor.freezer", celsius)
        state("binary_sensor.headwater_faults_freezer_threshold_value", problem.__eq__)
        state("sensor.headwater_now_freezer_value", f"{celsius}.0".__eq__)
        alert = state("event.headwater_faults_alert")["attributes"]
        assert (alert["event_type"], alert["key"]) == (happened, "sensor.freezer")
    assert "ERROR" not in server.said()
    assert hw.verify(run.state).same


def test_a_run_on_files_shows_each_devices_last_results(mosquitto):
    broker = mosquitto()
    heard = broker.listen("headwater/#")
    steps = {"year": {"type": "period_end", "input": "rows", "until": "year"}}
    sinks = {"out": {"type": "home_assistant", "input": "year", "url": broker.url}}
    rows = pl.concat([series([1] * 100).with_columns(key=pl.lit(key)) for key in ("a/#", "a/+")])
    flow = {
        "sources": {"rows": {"type": "input", "columns": {"x": {"kind": "amount"}}}},
        "steps": steps,
        "sinks": sinks,
    }
    last = hw.run(flow, {"rows": rows})["year"].sort("issued")["forecast"][-1]
    eventually(lambda: len(dict(heard)) == 2)
    assert [json.loads(state)["total"] for _, state in heard] == [last, last]


def test_forecasts_that_would_go_stale_are_refused():
    sinks = {"out": {"type": "home_assistant", "input": "ahead", "url": f"mqtt://127.0.0.1:{free_port()}"}}
    flow = {"sources": {"rows": {"type": "simulate"}}, "steps": {"ahead": {"type": "forecast", "input": "rows"}}}
    with pytest.raises(hw.HeadwaterError, match="`every: 1h`"):
        hw.check(flow | {"sinks": sinks})


@pytest.mark.parametrize(("add_up", "wanted"), [(True, [1, 9.5, 25]), (False, [1, 1, 1])])
def test_spans_follow_the_local_day_and_count_parts_of_steps(add_up, wanted):
    issued = datetime(2024, 10, 26, 12, 30, tzinfo=UTC)  # the next day has 25 hours there
    times = [issued + (i + 0.5) * HOUR for i in range(49)]
    rows = pl.DataFrame(
        {"key": "a", "issued": issued, "time": times, **dict.fromkeys(["mean", "forecast", "lower", "upper"], 1.0)}
    )
    fields = of_curves(rows, Curves(0, 0, add_up), "Europe/Oslo").fields
    assert [fields[name] for name in ("next_hour", "rest_of_today", "tomorrow")] == wanted
    assert of_curves(rows[:30], Curves(0, 0, add_up), "Europe/Oslo").fields["tomorrow"] is None
