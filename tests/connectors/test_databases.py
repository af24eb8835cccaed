"""InfluxDB and PostgreSQL as sources, and what their sinks do beyond the suite's checks."""

import threading
from datetime import UTC, date, datetime

import polars as pl
import pytest
from sample import DAY, MINUTE, START, assert_same, series
from servers import PASSWORD, eventually

import headwater as hw
from headwater.connectors.databases.source import DatabaseSource

KEYS = ["a", "b/1", "Küche +#", "=cmd"]
STEPS = {"sums": {"type": "window", "input": "rows", "columns": "x", "over": "5m", "stats": "mean"}}


def rows(start, end, keys=KEYS):
    return [
        {"key": key, "time": START + i * MINUTE, "x": i + len(key) / 8, "mode": f'"{i % 2}",é'}
        for i in range(start, end)
        for key in keys
    ]


def same_rows(found, wanted):
    wanted = pl.DataFrame(wanted)
    assert_same(found.select(wanted.columns), wanted)


def written(table, frame, steps={}, source={}, **settings):  # noqa: B006
    sink = table.settings | {"input": next(iter(steps), "rows")} | settings
    return hw.run(
        {"sources": {"rows": {"type": "input", **source}}, "steps": steps, "sinks": {"out": sink}}, {"rows": frame}
    )


@pytest.fixture(params=["influx", "postgres"], ids=str)
def database(request):
    return request.getfixturevalue(request.param)


pytestmark = pytest.mark.integration


def test_a_run_on_files_reads_a_table_like_a_frame(database):
    (table := database.table()).write(rows(0, 3000))
    same_rows(hw.run({"sources": {"rows": table.settings}})["rows"], rows(0, 3000))
    since = {"since": (START + DAY).date()}
    same_rows(hw.run({"sources": {"rows": table.settings | since}})["rows"], rows(1440, 3000))


def test_live_it_takes_history_and_then_each_row_once_across_stops_and_an_outage(database, live):
    (table := database.table()).write(rows(0, 10))
    flow = {"sources": {"rows": table.settings | {"live": True, "every": "100ms", "lateness": "0s"}}, "steps": STEPS}
    run = live(flow).listening()
    table.write(rows(10, 20))
    run.rows("rows", 80)
    run.stop()
    table.write(rows(20, 30))
    run = live(flow)
    run.rows("rows", 120)
    database.kill()
    run.wait(lambda: run.status().problems)
    database.start()
    table.write(rows(30, 40))
    wanted = hw.run({"sources": {"rows": {"type": "input"}}, "steps": STEPS}, {"rows": rows(0, 40)})["sums"]
    same_rows(run.rows("sums", 160), wanted)
    assert run.table("rejected").is_empty() and hw.verify(run.state).same


def test_live_it_finds_backlogs_new_devices_and_rows_after_a_wrong_stamp(database, live):
    (table := database.table()).write([])
    run = live({"sources": {"rows": table.settings | {"live": True, "every": "100ms"}}}).listening()
    table.write(wanted := rows(0, 600, ["a"]) + rows(0, 5, ["slow", "slower"]))
    run.rows("rows", len(wanted))
    table.write([rows(0, 1, ["a"])[0] | {"time": datetime(2099, 1, 1, tzinfo=UTC)}])
    for more in (rows(5, 601, ["slow"]), rows(5, 9, ["slower"]), rows(100, 103, ["new"]), rows(600, 602, ["a"])):
        table.write(more)
        wanted += more
        same_rows(run.rows("rows", len(wanted)), wanted)
    assert run.table("rejected")["reason"].to_list() == ["in the future"]


def test_a_stopped_run_looks_for_rows_no_more(database, live):
    (table := database.table()).write(rows(0, 5))
    before = set(threading.enumerate())
    live({"sources": {"rows": table.settings | {"live": True, "every": "100ms"}}}).listening().stop()
    eventually(lambda: set(threading.enumerate()) <= before, 10, threading.enumerate)


def test_a_wrong_password_stops_a_run_and_is_not_shown(database, live, monkeypatch):
    table = database.table()
    monkeypatch.setenv("SECRET", "wrong-" + PASSWORD)
    with pytest.raises(hw.HeadwaterError, match=r"(?i)authoriz|authentic") as error:
        written(table, rows(0, 3))
    said = live({"sources": {"rows": table.settings | {"live": True}}}).failure()
    assert "auth" in said.lower() and PASSWORD not in said + str(error.value)


def test_a_flow_that_would_read_its_own_results_is_refused(database, live):
    table = database.table()
    flow = {"sources": {"rows": table.settings | {"live": True}}, "sinks": {"out": table.settings | {"input": "rows"}}}
    assert "would read what it writes" in live(flow).failure()


def test_forecasts_come_back_with_every_revision_and_a_second_run_replaces_the_first(database):
    table, steps = database.table(), {"ahead": {"type": "forecast", "input": "rows", "every": "12h"}}
    written(table, series(range(100)), steps)
    wanted = written(table, series(range(100, 200)), steps)["ahead"]
    found = hw.run({"sources": {"rows": table.settings | {"key": "key"}}})["rows"]
    assert_same(found.select(wanted.columns), wanted)


def test_rows_that_share_a_key_and_a_time_are_all_kept(database):
    table, frame = database.table(), series([0, 5, 5, 5]).with_columns(y=pl.lit(5), z=pl.lit(0))
    frame = pl.concat(
        [frame := pl.concat([frame, series(range(30), key="b")], how="diagonal"), frame[:1].with_columns(time=None)],
        how="vertical_relaxed",
    )
    for _ in range(2):
        results = written(table, frame, source={"columns": {name: {"max": 1} for name in "xy"}}, input="rejected")
    assert table.read().height == results["rejected"].height >= 3 and results["rejected"]["time"].has_nulls()


@pytest.mark.parametrize("text", ["back\\slash", "a,b=c d", "'); DROP TABLE x; --", '"', "\\.", "%s $1"])
def test_users_text_stays_text(database, text):
    table = database.table()
    written(table, frame := pl.DataFrame({"key": text, "time": [START], text: [1.5], "note": text}))
    same_rows(table.read(), frame)
    same_rows(hw.run({"sources": {"rows": table.settings | {"key": "key"}}})["rows"], frame)


def test_results_wait_for_a_database_that_is_down(database, live, tmp_path):
    table, source = database.table(), {"type": "folder", "path": "."} | {"pattern": "*.csv", "lateness": "0s"}
    run = live({"sources": {"rows": source}, "sinks": {"out": table.settings | {"input": "rows"}}})
    pl.DataFrame(rows(0, 5)).write_csv(tmp_path / "1.csv")
    run.wait(lambda: run.status().sent.get("out") == 20)
    database.kill()
    pl.DataFrame(rows(5, 9)).write_csv(tmp_path / "2.csv")
    run.wait(lambda: run.status().problems)
    database.start()
    run.wait(lambda: run.status().sent["out"] == 36)
    same_rows(table.read(), rows(0, 9))


def test_influx_names_devices_by_their_tags_and_picks_by_them(influx):
    table = influx.table()
    lines = ["rows,room=it's,floor=1 t=20,n=3i,on=true 1700000000000000000", "rows,room=hall t=21 1700000000000000000"]
    influx.write(table.settings["database"], "\n".join(lines))

    def read(**settings):
        return hw.run({"sources": {"rows": table.settings | settings}})["rows"].drop("time").sort("key").to_dicts()

    assert read() == [{"key": "1/it's", "n": 3, "on": True, "t": 20}, {"key": "hall", "n": None, "on": None, "t": 21}]
    assert read(where={"room": "it's"}, fields="t", key="room", ignore="floor") == [{"key": "it's", "t": 20}]
    with pytest.raises(hw.HeadwaterError, match=r'no tag "rooms"\. Did you mean "room"'):
        read(where={"rooms": "hall"})
    with pytest.raises(hw.HeadwaterError, match="database not found"):
        written(table, rows(0, 1), database="nowhere")


def test_influx_points_of_the_wrong_type_are_set_aside_and_block_nothing(influx, live, tmp_path):
    table, source = influx.table(), {"type": "folder", "path": ".", "pattern": "*.csv", "lateness": "0s"}
    influx.write(table.settings["database"], f'rows x="text" {int(START.timestamp())}000000000')
    run = live({"sources": {"rows": source}, "sinks": {"out": table.settings | {"input": "rows"}}})
    pl.DataFrame(rows(1, 2) + rows(20_000, 20_001)).write_csv(tmp_path / "1.csv")
    run.wait(lambda: run.status().refused.get("out"))
    assert "key=b/1" in (run.state / "sinks/out/refused.txt").read_text() and not run.status().problems
    assert influx.ask("SELECT count(mode) FROM rows", table.settings["database"])[0]["count"] >= 4


def test_postgres_reads_its_types_from_a_query_that_cannot_write(postgres):
    source = postgres.table().settings | {"table": None}
    query = "SELECT 7 AS meter_id, '2024-07-01 12:00'::timestamp AS at, 1.25::numeric AS kwh, true AS on, '' AS note;"
    found = hw.run({"timezone": "Europe/Oslo", "sources": {"rows": source | {"query": query, "key": "meter_id"}}})[
        "rows"
    ]
    assert found.drop("note").rows() == [("7", datetime(2024, 7, 1, 10, tzinfo=UTC), 1.25, True)]
    days = {"query": "SELECT '2024-07-01'::date + n AS day, n FROM generate_series(0, 5) n", "since": date(2024, 7, 5)}
    assert hw.run({"sources": {"rows": source | days}})["rows"]["n"].to_list() == [4, 5]
    postgres.ask("CREATE SEQUENCE IF NOT EXISTS counted")
    with pytest.raises(hw.HeadwaterError, match="read-only"):
        hw.run({"sources": {"rows": source | {"query": "SELECT now() AS time, nextval('counted')"}}})


def test_postgres_fills_a_table_of_the_users_and_leaves_its_other_rows(postgres, live, tmp_path):
    table = postgres.table()
    postgres.ask(
        f"CREATE TABLE {table.settings['table']} (key text, time timestamptz, x real, PRIMARY KEY (key, time))"
    )
    written(table, rows(0, 4))
    written(table, changed := [row | {"x": -1.0} for row in rows(1, 3, ["a"])])
    source = {"type": "folder", "path": ".", "pattern": "*.csv", "lateness": "0s"}
    run = live({"sources": {"rows": source}, "sinks": {"out": table.settings | {"input": "rows"}}})
    pl.DataFrame(rows(3, 6)).write_csv(tmp_path / "1.csv")
    run.wait(lambda: run.status().sent.get("out") == 12)
    wanted = changed + [row for row in rows(0, 6) if row not in rows(1, 3, ["a"])]
    same_rows(table.read().sort("time"), pl.DataFrame(wanted).sort("time"))


@pytest.mark.parametrize(
    "url", ["postgresql://me:sesame@host/db", "postgresql://host/db?password=sesame", "postgresql://me:a/sesame@host"]
)
def test_a_password_in_a_flow_is_refused(url):
    with pytest.raises(hw.HeadwaterError, match="leave the password out") as error:
        hw.check({"sources": {"rows": {"type": "postgres", "url": url, "table": "t"}}})
    assert "sesame" not in str(error.value)


def test_rows_written_while_history_is_read_or_before_a_relearn_come_once(database, live, monkeypatch):
    (table := database.table()).write(rows(0, 5))
    pieces = DatabaseSource.pieces
    with monkeypatch.context() as patch:
        patch.setattr(DatabaseSource, "pieces", lambda source: (pieces(source), table.write(rows(5, 8)))[0])
        run = live(flow := {"sources": {"rows": table.settings | {"live": True, "every": "100ms"}}})
        run.rows("rows", 32)
    run.stop()
    rejected = run.table("rejected").height
    table.write(rows(8, 10))
    run = live(flow, relearn=True).listening()
    assert run.rows("rows", 40).height and run.table("rejected").height == rejected


def test_postgres_asks_for_a_key_that_it_cannot_yet_see_and_follows_local_stamps_through_autumn(postgres, live):
    source, night = postgres.table().settings | {"live": True, "every": "100ms"}, datetime(2024, 11, 3, 4, tzinfo=UTC)
    postgres.ask(f"CREATE TABLE {source['table']} (place text, at timestamp, x real)")

    def write(i):
        stamp = f"'{night + 15 * i * MINUTE}'::timestamptz AT TIME ZONE 'America/New_York'"
        postgres.ask(f"INSERT INTO {source['table']} VALUES ('q', {stamp}, {i})")

    write(0)
    assert "give it as `key`" in live({"sources": {"rows": source}}).failure()
    run = live({"timezone": "America/New_York", "sources": {"rows": source | {"key": "place"}}}).listening()
    for i in range(1, 14):
        write(i)
        run.rows("rows", i + 1)
    assert run.table("rows").sort("x")["time"].to_list() == [night + 15 * i * MINUTE for i in range(14)]


def test_postgres_keeps_the_last_revision_under_a_unique_index_and_refuses_local_stamps(postgres):
    table, steps = postgres.table(), {"ahead": {"type": "forecast", "input": "rows", "every": "6h"}}
    postgres.ask(f"CREATE TABLE {table.settings['table']} (key text, time timestamptz, PRIMARY KEY (key, time))")
    wanted = written(table, series(range(100)), steps)["ahead"].sort("issued").unique("time", keep="last")
    assert table.read().sort("time")["issued"].equals(wanted.sort("time")["issued"])
    postgres.ask(f"ALTER TABLE {table.settings['table']} ALTER time TYPE timestamp")
    flow = {"sources": {"rows": {"type": "simulate"}}, "sinks": {"out": table.settings | {"input": "rows"}}}
    with pytest.raises(hw.HeadwaterError, match="Make it timestamptz"):
        hw.run(flow | {"timezone": "Europe/Berlin"})
