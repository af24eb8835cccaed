"""Every import against a local server, with replies in the shapes of the real services."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sample import DAY, HOUR, series
from servers import PASSWORD, eventually, free_port

import headwater as hw
from headwater.cli import main
from headwater.connectors.imports.base import Import
from headwater.flow import registry

NOW = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
SOON = NOW + 2 * HOUR


@pytest.fixture
def service(web, tmp_path, monkeypatch):
    monkeypatch.setattr("headwater.net.cache._folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("headwater.connectors.imports.base._RETRIES", 0)
    return web


def met(temperature=5.5, issued=NOW):
    def entry(time, **more):
        now = {"air_temperature": temperature, "wind_speed": 3.0}
        later = {name: {"details": {"precipitation_amount": amount}} for name, amount in more.items()}
        return {"time": f"{time:%Y-%m-%dT%H:%M:%SZ}", "data": {"instant": {"details": now}, **later}}

    entries = [
        entry(SOON - HOUR, next_1_hours=0.4, next_6_hours=9),
        entry(SOON, next_6_hours=3),
        entry(SOON + 6 * HOUR),
    ]
    return {"properties": {"meta": {"updated_at": issued.isoformat()}, "timeseries": entries}}


BRIGHT = {
    "sources": [{"id": 1, "observation_type": "current"}, {"id": 2, "observation_type": "forecast"}],
    "weather": [
        {"timestamp": NOW.isoformat(), "source_id": 1, "temperature": 4, "relative_humidity": None},
        {"timestamp": SOON.isoformat(), "source_id": 2, "temperature": 5.5, "wind_speed": 10.8, "solar": 0.2},
    ],
}
POLLEN = {
    "last_update": "2024-03-30 11:00 Uhr",
    "content": [{"region_id": 50, "partregion_id": -1, "Pollen": {"Birke": {"today": "-1", "dayafter_to": "1-2"}}}],
}
HOURLY = {"time": [int(SOON.timestamp())], "temperature_2m": [5.5], "wind_speed_10m": [3], "cloud_cover": [None]}
WEATHER = {"time": SOON, "temperature": 5.5, "wind_speed": approx(3), "cloud_cover": None}
IMPORTS = {
    "met_norway": ({"contact": "me@example.org"}, met(), WEATHER | {"precipitation": 0.4, "issued": NOW}),
    "open_meteo": ({}, {"hourly": HOURLY}, WEATHER),
    "bright_sky": ({}, BRIGHT, WEATHER | {"radiation": 200}),
    "dwd_pollen": (
        {"region": 50},
        POLLEN,
        {"time": datetime(2024, 3, 31, 22, tzinfo=UTC), "issued": datetime(2024, 3, 30, 10, tzinfo=UTC), "birch": 1.5},
    ),
    "uba_air": (
        {"station": 7},
        {"data": {"7": {"2024-07-01 23:00:00": ["2024-07-01 24:00:00", 1, 0, [5, 34, 1, "1.6"], [1, None, 0, "0"]]}}},
        {"time": datetime(2024, 7, 1, 23, tzinfo=UTC), "no2": 34, "pm10": None, "index": 1},
    ),
    "json_url": (
        {"rows": "data", "fields": {"time": "end", "price": "cost.total"}, "timezone": "Europe/Oslo"},
        {"data": [{"end": "2024-07-01 12:00", "cost": {"total": "0.25"}}]},
        {"time": datetime(2024, 7, 1, 10, tzinfo=UTC), "price": 0.25},
    ),
}


def flow(service, name, **settings):
    source = {"type": name, "url": service.url, **IMPORTS[name][0], **settings}
    return {
        "location": "59.912345,10.75",
        "sources": {"it": source, "own": {"type": "simulate", "devices": 1, "days": 1}},
    }


def test_every_import_is_in_the_suite():
    codes = {name: registry.find("source", name) for name in registry.type_names("source")}
    assert IMPORTS.keys() == {name for name, code in codes.items() if issubclass(code, Import)}


@pytest.mark.parametrize("name", IMPORTS)
def test_it_gives_the_common_columns_and_units_and_asks_once(service, name):
    _, service.reply, wanted = IMPORTS[name]
    hw.check(flow(service, name))
    assert not service.asked
    for _ in range(2):
        assert hw.run(flow(service, name))["it"].filter(time=wanted["time"]).select(*wanted).to_dicts() == [wanted]
    assert len(service.asked) == 1


@pytest.mark.parametrize("name", IMPORTS)
@pytest.mark.parametrize(("status", "reply"), [(500, b""), (400, b"<html>"), (200, b""), (200, b"[1]"), (200, b'{"da')])
def test_a_failure_is_told_and_stops_nothing(service, caplog, name, status, reply):
    service.status, service.reply = status, reply
    results = hw.run(flow(service, name))
    assert results["it"].is_empty() and results["own"].height == 24
    assert "The run goes on" in caplog.text


def test_met_norways_rules_are_kept(service):
    service.reply, modified = met(), format_datetime(NOW, usegmt=True)
    service.headers = {"Last-Modified": modified, "Expires": format_datetime(NOW - HOUR, usegmt=True)}
    first = hw.run(flow(service, "met_norway", every="1us"))["it"]
    assert first.filter(time=SOON + 6 * HOUR)["precipitation"].item() == 0.5
    service.status, service.reply, service.headers["Expires"] = 304, b"", format_datetime(SOON, usegmt=True)
    for _ in range(2):
        assert hw.run(flow(service, "met_norway", every="1us"))["it"].equals(first)
    (query, headers), (_, again) = service.asked
    assert query == {"lat": "59.9123", "lon": "10.75"}
    assert headers["User-Agent"].startswith("headwater/") and headers["User-Agent"].endswith(" me@example.org")
    assert again["If-Modified-Since"] == modified


def test_after_a_429_it_keeps_away(service, caplog):
    service.status = 429
    for _ in range(2):
        hw.run(flow(service, "open_meteo", every="1us"))
    assert len(service.asked) == 1 and caplog.text.count("429") == 2


def test_a_secret_is_sent_and_never_shown(service, caplog, monkeypatch):
    monkeypatch.setenv("KEY", "sesame")
    service.status = 403
    hw.run(flow(service, "json_url", secrets={"apikey": "$KEY"}))
    assert service.asked[0][0] == {"apikey": "sesame"} and "403" in caplog.text and "sesame" not in caplog.text


def test_live_it_keeps_each_revision_once_through_an_outage_and_a_restart(service, live, caplog):
    service.reply = met()
    source = flow(service, "met_norway", every="100ms", live=True)["sources"]["it"]
    document = {"location": "60,10", "sources": {"it": source}}
    run = live(document)
    run.rows("it", 3)
    service.status = 503
    eventually(lambda: "503" in caplog.text)
    run.stop()
    run = live(document)
    service.status, service.reply = 200, met(7, NOW + timedelta(seconds=1))
    assert run.rows("it", 6).sort("issued")["temperature"].to_list() == [5.5] * 3 + [7] * 3
    run.stop()
    assert hw.verify(run.state).same


def test_a_live_flow_runs_while_its_weather_is_down(live, tmp_path, monkeypatch):
    monkeypatch.setattr("headwater.net.cache._folder", lambda: tmp_path / "cache")
    (tmp_path / "in").mkdir()
    series(range(72), start=NOW - 72 * HOUR).write_csv(tmp_path / "in/rows.csv")
    weather = {"type": "open_meteo", "location": "60,10", "url": f"http://127.0.0.1:{free_port()}"}
    steps = {"ahead": {"type": "forecast", "input": "rows", "with": "weather"}}
    run = live({"sources": {"rows": {"type": "folder", "path": "in"}, "weather": weather}, "steps": steps})
    assert run.wait(lambda: run.table("ahead").height >= 48)


def test_forecast_fetches_past_forecasts_and_tomorrows(service, tmp_path, capsys):
    first = NOW - 60 * DAY
    heat = dict(
        zip((first + i * HOUR for i in range(-48, 24 * 80)), np.random.default_rng(0).normal(10, 5, 9999), strict=False)
    )

    def reply(query):
        start, end = query.get("start_date", f"{NOW:%F}"), query.get("end_date", "9")
        times = [time for time in heat if start <= f"{time:%F}" <= end]
        names = [name for name in query["hourly"].split(",") if name.startswith("temperature")]
        return {
            "hourly": {"time": [int(t.timestamp()) for t in times], **{name: [*map(heat.get, times)] for name in names}}
        }

    service.reply = reply
    rows = series([50 - 2 * heat[first + i * HOUR] for i in range(24 * 60 + 1)], start=first)
    weather = {"type": "open-meteo", "url": service.url, "archive_url": service.url}
    out = hw.forecast(rows, location="52.2,0.1", weather=weather, out=tmp_path).filter(pl.col("time") > NOW - 10 * DAY)
    errors = out["forecast"] - pl.Series([50 - 2 * heat[time] for time in out["time"]])
    assert out["time"].max() >= NOW + DAY and errors.abs().mean() < 1 and errors.tail(20).abs().mean() < 1
    assert "Open-Meteo.com" in (tmp_path / "report.html").read_text(encoding="utf-8")
    forecasts = hw.run(tmp_path / "flow.yaml", {"readings": rows})["weather"]
    assert forecasts.height > 2 * 24 * 60

    # A day without the service costs accuracy for as long as no forecast reaches, and nothing after it.
    down = (NOW - 8 * DAY).replace(hour=0)
    lacking = forecasts.filter(~pl.col("time").is_between(down, down + DAY, "right"))
    out = hw.forecast(rows, with_=lacking, location="52.2,0.1").with_columns(
        error=abs(pl.col("forecast") - pl.col("actual"))
    )
    during, after = (
        out.filter(pl.col("time").is_between(down + d * DAY, down + (d + 1) * DAY, "right")) for d in (0, 3)
    )
    assert during["error"].count() == 24 and 2 < during["error"].mean() < 15 and after["error"].mean() < 1.5

    rows.write_csv(tmp_path / "rows.csv")
    assert main(["forecast", str(tmp_path / "rows.csv"), "--weather=open-meteo"]) == 2
    assert "needs a --location" in capsys.readouterr().err


def test_the_cache_keeps_no_bad_reply_and_no_other_accounts(service, monkeypatch, caplog):
    caplog.set_level("INFO")

    def price(token):
        monkeypatch.setenv("KEY", token)
        return hw.run(flow(service, "json_url", token="$KEY", secrets={"k": "$SECRET"}))["it"]["price"].to_list()

    service.reply = b"<html>"
    assert price("a") == []
    for token, cost in (("a", 1), ("b", 2)):
        service.reply = {"data": [{"end": "2024-07-01 12:00", "cost": {"total": cost}}]}
        assert price(token) == [cost]
    assert PASSWORD not in caplog.text


def test_live_a_past_that_failed_is_fetched_at_the_next_start(service, live):
    since = (NOW - 5 * DAY).date()
    document = {"sources": {"it": flow(service, "uba_air", since=str(since), live=True)["sources"]["it"]}}
    service.status = 503
    run = live(document)
    run.wait(lambda: run.status().stage == "running")
    run.stop()
    service.status = 200
    service.reply = lambda query: {"data": {"7": {f"{query['date_from']} 01:00:00": ["", 1, 0]}}}
    run = live(document)
    run.wait(lambda: run.table("it").height and run.table("it")["time"].min().date() == since)
