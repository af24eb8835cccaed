import gzip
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
        CLEAN.replace("meter,timestamp", "Zähler,Zeitpunkt").encode("cp1252"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        gzip.compress(CLEAN.encode(), mtime=0),
        "sep=|\n" + CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " ").replace("T0", " 0").replace("Z", ""),
        "Export of 2024\n\nMade,2024-02-01 10:00\n,,\n" + CLEAN,
        "Export,Site A,kWh\n" + CLEAN,
        "# " + CLEAN,
        CLEAN.replace("kwh\n", "kwh\n,UTC,[kWh]\n"),
        CLEAN.replace("kwh\n", "kwh\ntext,yyyy-mm-dd hh:mm,kWh\n"),
        CLEAN.replace("5\n", "5,\n"),
        CLEAN.replace("m2,", '="m2",'),
        CLEAN.replace(",20\n", ',"20"\n').replace("m1,", '"m1", '),
        CLEAN.replace("5\n", "5 kWh\n").replace(",20\n", ",20 kWh\n"),
        CLEAN.replace("\nm2", "\n\0\0\0m2"),
        CLEAN.replace("2024-01-01T00:00:00Z", "1704067200").replace("2024-01-01T01:00:00Z", "1704070800"),
        CLEAN.replace("2024-01-01T00:00:00Z", "1704067200000000000").replace(
            "2024-01-01T01:00:00Z", "1704070800000000000"
        ),
        CLEAN.replace("2024-01-01T00:00:00Z", "45292").replace("2024-01-01T01:00:00Z", "45292.041667"),
        CLEAN.replace("2024-01-01T", "20240101").replace(":00:00Z", ""),
        CLEAN.replace("2024-01-01T", "01.01.2024 ").replace("Z", ""),
        CLEAN.replace("2024-01-01T00:00:00Z", "1-Jan-24 12:00 AM").replace("2024-01-01T01:00:00Z", "1-Jan-24 1:00 AM"),
        CLEAN.replace("2024-01-01T", "1 Jan 2024 ").replace("Z", " GMT"),
        CLEAN.replace("timestamp", "date,time").replace("T0", ",0").replace("Z", ""),
        CLEAN.replace("timestamp", "year,month,day,hour").replace("2024-01-01T", "2024,1,1,").replace(":00:00Z", ""),
        CLEAN.replace("timestamp", "Time (UTC+2)").replace("T00", " 02").replace("T01", " 03").replace("Z", ""),
        CLEAN.replace("timestamp", "from,to")
        .replace(",2024-01-01T00", ",2023-12-31T23:00:00Z,2024-01-01T00")
        .replace(",2024-01-01T01", ",2024-01-01T00:00:00Z,2024-01-01T01"),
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
        (CLEAN.replace("2024-01-01T", "01/02/2024 "), "time_format: day-first"),
        ("time,x\n13/01/2024,1\n01/14/2024,2\n", "mixed up"),
        ('time,x\n2024-01-01,"1,234"\n', "decimals or thousands"),
        ("time;x\n2024-01-01;987\n2024-01-02;1.012\n2024-01-03;995\n", "decimals or thousands"),
        ("time;x\n2024-01-01;1.5\n2024-01-02;2,5\n", "has both"),
        (CLEAN.replace("2.25", "2,25"), ":4: more cells"),
        ("time,x,x\n2024-01-01,1,2\n", "more than once"),
        ("time,x,time,x\n2024-01-01,1,2024-01-01,2\n", "2 tables side by side"),
        (CLEAN + "\nmeter,timestamp,volts\nm1,2024-01-02,230\n", ":6: another table starts"),
        ("time,kwh\n" + "".join(f"2024-01-0{1 + i // 2},{i}\n" for i in range(8)), "stamps repeat"),
        ("time,x\n" + "".join(f"2023-10-29 0{h}:00,{i}\n" for i, h in enumerate("012234")), "comes twice"),
        ("time,x\n" + "".join(f"2024-03-10 0{h}:00,1\n" for h in "01345"), "America/New_York"),
        ("time,x\n10:00,1\n11:00,2\n", "without dates"),
        ("Datum;Wh\n13.01.2024;12.000\n14.01.2024;12.137\n", "decimals or thousands"),
        ("time,x\n2024-01-01,250 W\n2024-01-02,1.25 kW\n", "mixes the units"),
        ('{"a": [{"time": "2024-01-01", "x": 1}], "b": [{"time": "2024-01-01", "y": 1}]}', "Name one as `rows`"),
        ("a,b\n1,2\n", "none of the columns"),
        ("sent,seen,kwh\n2024-01-01 10:00,2024-01-02 10:07,1\n", "could each be the time"),
        (CLEAN.replace("m2", '"m2'), "quotes do not pair up"),
        (bytes(range(256)) * 20, "not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-20], "cannot be read"),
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


def test_a_format_can_be_given(run):
    assert run("time,x\n02/01/2024,1\n", time_format="month-first")["s"]["time"][0] == at("00:00", "2024-02-01")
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
    assert run(*files, ties="last")["s"]["x"].unique().to_list() == [2]
    assert run(*files, key="{file}")["s"]["key", "x"].unique().sort("key").rows() == [("0", 1), ("1", 2)]


def test_decimal_commas_that_come_late_are_refused(run, monkeypatch):
    monkeypatch.setattr("headwater.engine.intake.SAMPLE_ROWS", 200)
    text = "time;x\n" + "".join(f"{START + i * HOUR};{'5' if i < 300 else '1,234'}\n" for i in range(320))
    with pytest.raises(hw.HeadwaterError, match="`decimal`"):
        run(text)
    assert run(text, decimal=",")["s"]["x"][-1] == 1.234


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


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,5", "7"], [1234.5, 7]),
        (["1,234.5", "1,234", "7"], [1234.5, 1234, 7]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1'234.5", "−2"], [1234.5, -2]),
        (["21,5 °C", "-3 °C", "NAN", "?"], [21.5, -3, None, None]),
        (["on", "OFF", "unavailable"], [True, False, None]),
    ],
)
def test_numbers_in_any_style(cells, expected, run):
    results = run("time;x\n" + "".join(f"2024-01-0{day};{cell}\n" for day, cell in enumerate(cells, 1)))
    assert (results["s"]["x"].to_list(), results["rejected"].height) == (expected, 0)


def test_a_day_above_twelve_settles_the_order_wherever_it_comes(run, monkeypatch):
    monkeypatch.setattr("headwater.engine.intake.SAMPLE_ROWS", 200)
    rows = series(range(24 * 14)).drop("key")
    for pattern in ("%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%y-%m-%d %H:%M"):
        assert run(rows.write_csv(datetime_format=pattern))["s"]["time"].equals(rows["time"])


def test_a_file_in_the_other_order_is_not_read_like_the_first(run):
    with pytest.raises(hw.HeadwaterError, match="is month-first, but"):
        run("time,x\n13/01/2024,1\n", "time,x\n02/01/2024,1\n02/13/2024,1\n")


def test_a_sentinel_is_rejected_unless_its_device_reaches_such_values(run):
    rows = pl.concat([series([20, -999, 21]), series([-800, -999, 300], key="export")])
    results = run(rows.write_csv())
    assert results["rejected"]["key", "reason"].rows() == [("a", "likely sentinel")]
    assert run(rows.write_csv(), sentinels="keep")["s"].height == 6


def test_readings_that_come_faster_than_the_stamps_show_all_count(run, small_batches):
    small_batches()
    text = "time,x\n" + "".join(f"2024-01-01 10:{i // 300:02}:{i // 5 % 60:02},{i}\n" for i in range(3000))
    assert run(text, text)["s"]["x"].to_list() == list(range(3000))


def test_the_columns_that_tell_rows_apart_make_the_key(run):
    rows = [f"2024-01-0{day},m1,{register},kWh,{day}\n" for day in range(1, 5) for register in ("import", "export")]
    assert set(run("time,meter,register,unit,x\n" + "".join(rows))["s"]["key"]) == {"m1/import", "m1/export"}


def test_a_table_with_a_column_for_each_hour_is_unrolled(run):
    header = "meter,date," + ",".join(f"{hour % 24:02}:00" for hour in range(1, 25)) + ",Total\n"
    out = run(header + "m1,2024-01-01," + ",".join(map(str, range(25))) + "\n")["s"]
    assert out.rows() == [("m1", START + (i + 1) * HOUR, i) for i in range(24)]


def test_a_range_in_one_cell_is_stamped_at_its_end(run):
    for text in ("period,x\n13.01.2024 10:00 - 13.01.2024 10:15,1\n", "date,time,x\n2024-01-13,10:00-10:15,1\n"):
        assert run(text)["s"].rows() == [("all", at("10:15", "2024-01-13"), 1)]
    out = run("date,start time,end time,x\n2024-01-01,00:00,00:59,1\n2024-01-01,01:00,01:59,1\n")["s"]
    assert out["time"].to_list() == [at("01:00"), at("02:00")]


def test_stamps_that_end_their_interval_by_the_old_clock_lose_nothing(run):
    for day, clocks in (("2023-10-29", "0200 0230 0300 0230 0300 0330"), ("2024-03-31", "0130 0200 0330")):
        out = run("time,x\n" + "".join(f"{day} {clock},1\n" for clock in clocks.split()), timezone="Europe/Berlin")["s"]
        assert out["time"].diff().to_list()[1:] == [HOUR / 2] * clocks.count(" ")


def test_a_logger_table_with_units_and_one_without_a_header(run):
    toa5 = '"TOA5","hut","CR1000"\n"TIMESTAMP","RECORD","AirT"\n"TS","RN","Deg C"\n"","","Avg"\n'
    out = run(toa5 + '"2024-01-01 00:00:00",7,1.5\n"2024-01-01 01:00:00",8,"NAN"\n')["s"]
    assert out.to_dicts() == series([1.5, None], key="all", name="AirT").to_dicts()
    assert run("20240101 0100  3 4\n")["s"].to_dicts() == [
        {"key": "all", "time": at("01:00"), "column 3": 3, "column 4": 4}
    ]
    assert (
        run("5\n6\n", names="x", first_time="2024-01-01", interval="1h")["s"].rows() == series([5, 6], key="all").rows()
    )


def test_one_of_two_tables_can_be_chosen(run):
    assert run("time,x,time,x\n2024-01-01,1,2024-01-02,2\n2024-01-03,3,,\n", table=2)["s"]["x"].to_list() == [2]
    stacked = CLEAN + "\nmeter,timestamp,volts\nm1,2024-01-02,230\n"
    assert (run(stacked, lines="1-5")["s"].rows(), run(stacked, lines="6-")["s"]["volts"].to_list()) == (ROWS, [230])


def test_files_whose_headers_name_other_zones_are_read_together(run):
    out = run("Time GMT+01:00,x\n2024-01-01 01:00,1\n", "Time GMT+02:00,x\n2024-01-01 03:00,2\n")["s"]
    assert out.rows() == series([1, 2], key="all").rows()


@pytest.mark.parametrize(
    "text",
    [
        "Date;Time;x\n13/01/2024;13.00.00;1\n",
        "Date,Time,AM/PM,x\n2024-01-13,01:00,PM,1\n",
        "time,utc_offset,x\n2024-01-13 15:00,+02:00,1\n",
        "Time (EST),x\n2024-01-13 08:00,1\n",
        "Date-Time (PST/PDT),x\n2024-01-13 05:00,1\n",
        "latitude,utc_offset_seconds\n52.5,3600\n\ntime,x\n2024-01-13T14:00,1\n",
        "Time zone;Europe/Helsinki\ntime;x\n2024-01-13 15:00;1\n",
        "# YYYYMMDD,HH,x\n20240113,13,1\n",
        "#YY MM DD hh mm x\n#yr mo dy hr mn m/s\n2024 01 13 13 00 1\n".replace(" x", " x y z").replace(
            "m/s", "m/s m/s hPa"
        ),
        '{"timezone": "Europe/Berlin", "hourly": {"time": ["2024-01-13T14:00"], "x": [1]}}',
    ],
)
def test_what_a_file_says_about_its_stamps_counts(text, run):
    assert run(text)["s"]["key", "time", "x"].rows() == [("all", at("13:00", "2024-01-13"), 1)]


def test_spoilt_first_rows_and_a_number_cut_off_are_listed(run):
    results = run(
        "time,x\n"
        + "0000-00-00 00:00:00,7\n" * 8
        + "2024-01-01,1\0\0\0"
        + series(range(30))["time", "x"].write_csv(include_header=False)
    )
    assert (results["s"]["x"].to_list(), results["rejected"].height) == (list(range(30)), 9)


def test_stray_quotes_swallow_no_rows_but_a_cell_may_have_lines(run, small_batches):
    lines = [f"{START + i * HOUR},{i},ok\n" for i in range(1500)]
    with pytest.raises(hw.HeadwaterError, match="quotes do not pair up"):
        run(
            "time,x,note\n"
            + "".join(lines[:1200])
            + lines[1200].replace("ok", '"cut')
            + "".join(lines[1201:])
            + lines[0].replace("ok", '3"')
        )
    small_batches()
    assert run("time,x,note\n" + "".join(lines).replace("ok", '"a\nb ""c""\nd"'))["s"].height == 1500


def test_two_rows_of_names_tell_columns_apart(run):
    for header in ("time,A,,B,\n,kWh,m3,kWh,m3\n", ",A,,B,\ntime,kWh,m3,kWh,m3\n"):
        assert run(header + "2024-01-01,1,2,3,4\n")["s"].columns[2:] == ["A kWh", "A m3", "B kWh", "B m3"]


def test_text_that_goes_on_in_another_encoding_keeps_its_names(run):
    text = series(range(40_000), key="Küche").write_csv().encode() + "Bär,2024-01-01,1\nBör,2024-01-01,2\n".encode(
        "cp1252"
    )
    assert set(run(text)["s"]["key"]) == {"Küche", "Bär", "Bör"}
