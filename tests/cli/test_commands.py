import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sample import DAY, START, assert_same, series, simulated

import headwater as hw
from headwater.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulated(devices=3, days=20).rename({"key": "meter"}).write_csv("meters.csv")
    simulated("forecasts", days=20).drop("key").write_parquet("weather.parquet")


def headwater(line):
    return main(line.split())


def test_forecast_writes_a_flow_that_gives_the_same_again(tmp_path, capsys):
    assert headwater("forecast meters.csv --with weather.parquet --holidays NO --at 09:00 --for tomorrow --total") == 0
    assert capsys.readouterr().out.splitlines()[-1].endswith(str(tmp_path / "out/report.html"))
    names = ["flow.yaml", "forecasts.parquet", "rejected.parquet", "report.html"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == names
    first = pl.read_parquet("out/forecasts.parquet")
    (tmp_path / "out/forecasts.parquet").unlink()
    assert headwater("check out/flow.yaml") == headwater("run out/flow.yaml --report again.html") == 0
    assert_frame_equal(pl.read_parquet("out/forecasts.parquet"), first)
    assert (tmp_path / "again.html").read_text(encoding="utf-8") == (tmp_path / "out/report.html").read_text(
        encoding="utf-8"
    )


def test_a_wide_file_gives_the_same_as_a_long_one():
    pl.read_csv("meters.csv").pivot("meter", index="time").write_csv("wide.csv")
    assert headwater("forecast wide.csv --format csv") == 0
    assert_same(pl.read_csv("out/forecasts.csv", try_parse_dates=True), hw.forecast("meters.csv"))


def test_forecast_goes_on_from_its_state():
    rows = simulated(devices=3, days=20)
    for part in rows.with_columns(late=pl.col("time") > START + 9.5 * DAY).partition_by("late", include_key=False):
        part.write_csv("new.csv")
        assert headwater("forecast new.csv --state state --total") == 0
    assert_same(pl.read_parquet("out/forecasts.parquet"), hw.forecast(rows, total=True))


def test_weather_reaches_devices_by_station_or_as_the_only_one(tmp_path):
    weather, expected = pl.read_parquet("weather.parquet"), hw.forecast("meters.csv", with_="weather.parquet")
    assert_same(hw.forecast("meters.csv", with_=weather.with_columns(station=pl.lit("airport"))), expected)
    two = pl.concat(
        [weather.with_columns(station=pl.lit("a")), weather.with_columns(temperature=0.0, station=pl.lit("b"))]
    )
    (tmp_path / "devices.csv").write_text("key,station\nmeter-0,a\nmeter-1,a\nmeter-2,a\n")
    assert_same(hw.forecast("meters.csv", with_=two, devices="devices.csv"), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forecast none.csv", "there is no file none.csv"),
        ("forecast meters.csv --horizon soon", '--horizon: "soon" is not a length of time'),
        ("forecast meters.csv --kind load=meter", "cannot be"),
        ("forecast meters.csv --kind load", "kwh=counter"),
        ("forecast meters.csv --timezone Mars", "not a time zone"),
        ("forecast meters.csv --colour red", "--colour"),
        ("forecast meters.csv --time load", "--time-format"),
        ("run none.yaml", "cannot be read"),
        ("run out/flow.yaml --input other=meters.csv", "no such source"),
    ],
)
def test_a_mistake_exits_with_2_and_leaves_earlier_output_alone(line, message, tmp_path, capsys):
    headwater("forecast meters.csv")
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert headwater(line) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_the_demo_beats_the_baselines_on_real_meters(capsys):
    assert headwater("demo") == 0
    out = capsys.readouterr().out
    assert "CC BY 4.0" in out
    assert out.count("less than repeating the") == 2
    assert pl.read_parquet("headwater-demo/forecasts.parquet")["key"].n_unique() == 10


def test_schema_prints_json(capsys):
    assert headwater("schema") == 0
    assert json.loads(capsys.readouterr().out)["required"] == ["sources"]


def test_help_loads_no_heavy_library_and_a_second_process_compiles_nothing():
    code = (
        "import sys, headwater.cli as c; c.main(['--help']); assert not {'numba', 'polars', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    command = [sys.executable, "-m", "headwater", "forecast", "meters.csv"]
    assert [subprocess.run(command, check=True, capture_output=True, text=True).stderr for _ in range(2)][1] == ""


def test_an_export_without_rows_leaves_a_state_usable(tmp_path):
    (tmp_path / "empty.csv").write_text("meter,time,load\n")
    assert headwater("forecast meters.csv --state state --stamp start") == 0
    first = pl.read_parquet("out/forecasts.parquet")
    assert headwater("forecast empty.csv --state state --stamp start") == 0
    assert_same(pl.read_parquet("out/forecasts.parquet"), first)


def test_one_glitch_does_not_drown_the_summary(capsys):
    rows = pl.read_csv("meters.csv")
    rows.with_columns(rows["load"].scatter(300, 1e30)).write_csv("glitch.csv")
    assert headwater("forecast glitch.csv") == 0
    out = capsys.readouterr().out
    assert "leave out 1 of the readings" in out
    assert float(out.split("Error")[1].split("%")[0]) < 20


def messy_meter():
    """A Viennese export of a counter, with a dropout, a reset, an empty cell and a row that comes twice."""
    used = [1 + hour % 5 / 4 for hour in range(240)]
    totals = [500 + sum(used[: hour + 1]) if hour < 150 else sum(used[150 : hour + 1]) for hour in range(240)]
    cells = [f"{total:.2f}".replace(".", ",") for total in totals]
    cells[40], cells[80] = "0", ""
    lines = [f"{START + DAY / 24 * hour:%d.%m.%Y;%H:%M};{cell}\n" for hour, cell in enumerate(cells)]
    Path("export.csv").write_text("Kunde;Müller\n\nDatum;Zeit;Zählerstand\n" + "".join([*lines, lines[5]]), "cp1252")
    return sum(used[1:])


def test_clean_repairs_an_export_and_its_flow_reads_it_the_same_way():
    used = messy_meter()
    assert headwater("clean export.csv --timezone Europe/Vienna --split 0.8") == 0
    clean = pl.read_parquet("out/clean.parquet")
    assert (clean.height, clean["Zählerstand"].null_count(), clean["Zählerstand"].is_sorted()) == (240, 0, True)
    assert clean["Zählerstand"][-1] - clean["Zählerstand"][0] == pytest.approx(used)
    changes = pl.read_parquet("out/changes.parquet")["change"].to_list()
    assert changes == ["duplicate", "counter glitch", "filled", "filled", "counter reset"]
    train, test = pl.read_parquet("out/train.parquet"), pl.read_parquet("out/test.parquet")
    assert (train.height, pl.concat([train, test]).equals(clean)) == (192, True)
    flow = Path("out/flow.yaml").read_text(encoding="utf-8")
    for setting in (
        "time: Datum + Zeit",
        "time_format: day-first",
        "decimal: ','",
        "encoding: cp1252",
        "kind: counter",
    ):
        assert setting in flow
    Path("out/clean.parquet").unlink()
    assert headwater("run out/flow.yaml") == 0
    assert_frame_equal(pl.read_parquet("out/clean.parquet"), clean)


def test_an_undeclared_counter_is_forecast_by_its_use(capsys):
    messy_meter()
    assert headwater("forecast export.csv") == 0
    assert "taken for a running total" in capsys.readouterr().out
    assert pl.read_parquet("out/forecasts.parquet")["forecast"].max() < 3


def test_clean_with_every_option_and_a_forecast_of_its_output():
    options = "--every 2h --range load=0..9 --fill kalman --max-missing 0.9 --scale minmax --format csv"
    assert main([*f"clean meters.csv {options}".split(), "--convert", "load=kW to W"]) == 0
    clean = pl.read_csv("out/clean.csv", try_parse_dates=True)
    assert (clean.columns, clean["load"].max()) == (["key", "time", "load", "load_filled"], 1)
    actuals = hw.forecast("out/clean.csv").drop_nulls("actual")
    assert clean["load_filled"].any()
    assert not actuals.join(clean, ["key", "time"])["load_filled"].any()


def test_inspect_says_how_it_reads_and_what_is_wrong(capsys):
    messy_meter()
    assert headwater("inspect export.csv") == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("day-first", "looks like a counter", "1 (to 2h)"))
    values = [20 + i % 7 for i in range(200)]
    values[30:50], values[100], values[120:125] = [21.5] * 20, 900, [None] * 5
    found = hw.inspect(series(values)).findings.row(0, named=True)
    expected = {"missing": 5, "step": DAY / 24, "gaps": 1, "stuck_runs": 1, "outliers": 1, "counter": False}
    assert found.items() >= expected.items()
