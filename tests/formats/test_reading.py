from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sample import HOUR, START, at, series

import headwater as hw

CLEAN = "meter,timestamp,kwh\nm1,2024-01-01T00:00:00Z,1.5\nm2,2024-01-01T00:00:00Z,20\nm1,2024-01-01T01:00:00Z,2.25\n"
ROWS = [("m1", at("00:00"), 1.5), ("m1", at("01:00"), 2.25), ("m2", at("00:00"), 20)]


@pytest.fixture
def run(tmp_path):
    def run(*texts, **settings):
        for i, text in enumerate(texts):
            (tmp_path / f"{i}.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return hw.run({"sources": {"s": {"type": "file", "path": f"{tmp_path}/*.csv", **settings}}})

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.rstrip(),
        CLEAN.replace("2024-01-01T00", "2023-12-31T24"),
        ",meter,timestamp,kwh\n" + "".join(f"{i},{line}\n" for i, line in enumerate(CLEAN.split()[1:])),
        CLEAN + "  \n",
        CLEAN.replace(",20\n", ",0 020\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("T0", " 0").replace(":00Z", ""),
        CLEAN.replace("Z", " UTC"),
        CLEAN.replace("T01:00:00Z", "T02:00:00.000+01:00"),
        CLEAN.replace("meter,timestamp", "Meter ID,Time"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text, run):
    results = run(text)
    assert results["s"].rows() == ROWS
    assert results["rejected"].is_empty()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("time,kwh\n", "no readings"),
        ("Export of 2024\n" + CLEAN, "expected a header"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.replace("m2", "Küche").encode("latin-1"), "not UTF-8"),
        (CLEAN.replace("2024-01-01T", "01/02/2024 "), "time_format"),
        (CLEAN.replace("1.5", '"1,234"'), "decimals or thousands"),
        (CLEAN.replace("2.25", "2,25"), "line 4 has more cells"),
        (CLEAN.replace("kwh", "meter"), "more than once"),
        ("time,kwh\n" + "".join(f"2024-01-0{1 + i // 2},{i}\n" for i in range(8)), "stamps repeat"),
        (CLEAN.partition("\n")[2], "expected a header"),
        ("time;x\n2024-01-01;987\n2024-01-02;1.012\n2024-01-03;995\n", "may mark thousands"),
        ("date,time,x\n2024-01-01,10:00,1\n", "Join date and time"),
        ("Export,Site A,kWh\n" + CLEAN, "second header"),
        ("from,to,kwh\n2024-01-01,2024-01-02,1\n", "could each be the time"),
        (CLEAN.replace("2024", "2124"), "in the future"),
    ],
)
def test_a_file_that_cannot_be_read_safely_is_refused_with_its_cause(text, message, run):
    with pytest.raises(hw.HeadwaterError, match=message):
        run(text)


def test_every_row_is_used_or_rejected_with_its_line(run):
    bad = "m1,whenever,1\n,2024-01-02,1\nm1,2024-01-03,ERR\nm1,2024-01-04,500\nm1,2124-01-01,1\nm1,2024-01-05,inf\n"
    good = "".join(f"m3,2024-02-0{day},{value}\n" for day, value in enumerate(["", "N/A", "-999", "1", "2"], 1))
    results = run(CLEAN + bad + good, columns={"kwh": {"max": 100}}, missing=[-999])
    assert results["rejected"]["line", "reason"].rows() == [
        (5, "unreadable time"),
        (6, "no key"),
        (7, "unreadable value"),
        (8, "out of range"),
        (9, "in the future"),
        (10, "unreadable value"),
    ]
    assert results["s"].filter(key="m3")["kwh"].to_list() == [None, None, None, 1, 2]
    assert results.rows_read["s"] == results["s"].height + results["rejected"].height == 14


def test_one_bad_cell_does_not_cost_the_rest_of_its_row(run):
    results = run("time,a,b\n2024-01-01,1,2\n2024-01-02,oops,3\n")
    assert results["s"]["a", "b"].rows() == [(1, 2), (None, 3)]
    assert results["rejected"]["column", "reason"].rows() == [("a", "unreadable value")]


def test_where_files_overlap_the_later_one_stands(run):
    results = run(CLEAN, "kwh,timestamp,meter\n9,2024-01-01T01:00:00Z,m1\n")
    assert results["s"]["kwh"].to_list() == [1.5, 9, 20]
    assert results["rejected"]["reason", "detail"].rows() == [("duplicate with other values", "kwh=2.25")]


def test_a_wide_table_has_a_column_per_device(run):
    wide = "time,m1,m2\n2024-01-01 00:00,1.5,20\n2024-01-01 01:00,2.25,\n"
    assert run(wide, layout="wide")["s"].rows() == ROWS


def test_keys_keep_their_zeros_and_may_have_several_parts(run):
    text = "site,id,time,x\nn,007,2024-01-01,1\nn,7,2024-01-01,2\n"
    assert run(text, key=["site", "id"])["s"]["key"].to_list() == ["n/007", "n/7"]


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_repeated_autumn_hour_is_told_apart_by_row_order(newest_first, run):
    lines = [f"2023-10-29 {hour:02}:00,{i}\n" for i, hour in enumerate([0, 1, 2, 2, 3, 4])]
    out = run("time,x\n" + "".join(lines[:: -1 if newest_first else 1]), timezone="Europe/Berlin")["s"]
    assert out["x"].to_list() == [0, 1, 2, 3, 4, 5]
    assert out["time"].diff().drop_nulls().unique().to_list() == [HOUR]


def test_a_skipped_spring_hour_is_rejected(run):
    results = run("time,x\n2024-03-31 01:30,1\n2024-03-31 02:30,2\n2024-03-31 03:30,3\n", timezone="Europe/Berlin")
    assert results["rejected"]["reason", "line"].rows() == [("time skipped by a clock change", 3)]


def test_stamps_at_the_start_move_to_the_end(run):
    assert run(CLEAN, stamp="start")["s"]["time"].to_list() == [at("01:00"), at("02:00"), at("01:00")]
    days = run("time,x\n2024-03-30,1\n2024-03-31,1\n", stamp="start", timezone="Europe/Berlin")["s"]
    assert days["time"].to_list() == [at("23:00", "2024-03-30"), at("22:00", "2024-03-31")]


def test_other_stamps_need_their_format(run):
    assert run("time,x\n02/01/2024 10:00,1\n", time_format="%d/%m/%Y %H:%M")["s"]["time"][0] == at(
        "10:00", "2024-01-02"
    )
    assert run("time,x\n1704067200,1\n", time_format="epoch-s")["s"]["time"][0] == START


def test_pandas_frames_read_like_polars_frames():
    times = pd.date_range("2024-01-01 01:00", periods=2, freq="h", tz="Europe/Berlin", name="when")
    table = pd.DataFrame({"key": pd.Categorical(["a", "a"]), "x": pd.array([1, None], "Int64")}, index=times)
    assert_frame_equal(hw.read(table), series([1, None]))


def test_read_warns_of_what_it_left_out():
    with pytest.warns(UserWarning, match="1 duplicate"):
        assert hw.read(pl.concat([series([1]), series([2])]))["x"].to_list() == [2]


def test_a_csv_sink_round_trips_and_keeps_formulas_as_text(tmp_path):
    rows = pl.concat(
        [series([0.1, None], key="=1+1"), series([-3], start=datetime(2024, 1, 1, 0, 0, 0, 5, UTC), key="-5")]
    )
    sinks = {
        name: {"type": "file", "input": "s", "path": tmp_path / f"{name}.csv", "layout": name}
        for name in ("long", "wide")
    }
    hw.run({"sources": {"s": {"type": "input"}}, "sinks": sinks}, {"s": rows})
    expected = rows.with_columns(pl.col("key").replace("=1+1", "'=1+1")).sort("key")
    assert_frame_equal(hw.read(tmp_path / "long.csv"), expected)
    assert (tmp_path / "wide.csv").read_text().splitlines()[0] == "time,-5,'=1+1"


def test_irregular_stamps_pass_through_the_autumn_hour_twice(run):
    lines = [f"2023-10-29 {clock},{i}\n" for i, clock in enumerate(["01:50", "02:20", "02:50", "02:10", "02:55"])]
    assert run("time,x\n" + "".join(lines), timezone="Europe/Berlin")["s"]["x"].to_list() == [0, 1, 2, 3, 4]


def test_devices_that_would_overwrite_each_other_are_refused(run):
    files = [series([level] * 200).drop("key").write_csv() for level in (1, 2)]
    with pytest.raises(hw.HeadwaterError, match="different devices"):
        run(*files)
    assert run(*files, key=[])["s"]["x"].unique().to_list() == [2]


def test_thousands_marks_that_come_late_are_refused_too(run, monkeypatch):
    monkeypatch.setattr("headwater.engine.intake.SAMPLE_ROWS", 200)
    text = series([5] * 300).write_csv() + series([7] * 20, key="b").write_csv(include_header=False).replace(
        "7.0", '"1,234.5"'
    )
    with pytest.raises(hw.HeadwaterError, match="no thousands mark"):
        run(text)


def test_a_second_column_of_stamps_is_the_issue_only_if_it_comes_first():
    rows = series(range(6)).drop("key")
    assert "issued" in hw.read(rows.with_columns(model_start=START - HOUR))
    assert "issued" not in hw.read(rows.with_columns(created=pl.col("time") + HOUR))


def test_a_frame_that_was_read_fits_a_source_that_names_the_files_columns():
    flow = {"sources": {"s": {"type": "file", "path": "*.csv", "time": "timestamp", "key": "meter"}}}
    assert_frame_equal(hw.run(flow, {"s": series([1, 2])})["s"], series([1, 2]))


def test_months_that_are_stamped_at_their_start_end_at_the_next(run):
    out = run("time,x\n2024-01-01,1\n2024-02-01,1\n2024-03-01,1\n", stamp="start")["s"]
    assert out["time"].dt.strftime("%m-%d").to_list() == ["02-01", "03-01", "04-01"]
