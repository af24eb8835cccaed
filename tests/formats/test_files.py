"""The formats beside delimited text, the limits, and what no file may do."""

import gzip
import io
import json
import random
import warnings
import zipfile
from datetime import datetime

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from sample import at, series

import headwater as hw
from headwater.formats.stamps import parse_stamps

TABLE = series([1.5, 0.1 + 0.2, 3], key="all")
STAMPS, VALUES = [time.isoformat() for time in TABLE["time"]], TABLE["x"].to_list()
OBJECTS = [{"time": time, "x": x} for time, x in zip(STAMPS, VALUES, strict=True)]
PANDAS = pd.DataFrame({"x": VALUES}, pd.to_datetime(STAMPS))
CSV = TABLE.drop("key").write_csv()


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        content = content if isinstance(content, bytes | str) else json.dumps(content, indent=1)
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return hw.read(tmp_path / "file", **settings)

    return read


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def workbook(**sheets):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(number, 1, row)
    return content.getvalue()


SHEET = [["time", "x"], *([time.replace(tzinfo=None), x] for time, x in TABLE["time", "x"].rows())]
SAMPLES = {
    "objects": OBJECTS,
    "lines": "\r\n".join(map(json.dumps, OBJECTS)) + "\n\n",
    "wrapped": {"status": "ok", "units": {"x": "kW"}, "result": {"items": OBJECTS}},
    "a list on each line": json.dumps({"samples": OBJECTS[:2]}) + "\n" + json.dumps({"samples": OBJECTS[2:]}),
    "columns": {"latitude": 52, "hourly_units": {"time": "iso8601"}, "hourly": {"time": STAMPS, "x": VALUES}},
    "by time": dict(zip(STAMPS, VALUES, strict=True)),
    "pairs": {"data": [[1704067200_000 + 3600_000 * i, x] for i, x in enumerate(VALUES)]},
    "pandas": PANDAS.to_json(date_format="iso", double_precision=15),
    "pandas split": PANDAS.to_json(orient="split", date_format="iso", double_precision=15),
    "senml": [
        {"bt": 1704067200, "bv": 1, "n": "x", "v": 0.5},
        *({"n": "x", "t": 3600 * i, "v": VALUES[i] - 1} for i in (1, 2)),
    ],
    "gzip": gzip.compress(json.dumps(OBJECTS).encode("utf-16"), mtime=0),
    "zip": zipped(**{"a.csv": CSV, "__MACOSX/a.csv": "junk"}),
    "excel": workbook(data=SHEET),
    "excel with titles": workbook(notes=[["About", "this"]], data=[["Export"], [], *SHEET]),
    "excel, split": workbook(data=[["date", "time", "x"], *([t.date(), t.time(), x] for t, x in SHEET[1:])]),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_gives_the_same_rows(name, read):
    out = read(SAMPLES[name], value="x")
    assert out.drop("x").equals(TABLE.drop("x"))
    assert out["x"].to_list() == pytest.approx(VALUES, rel=1e-14)


def test_nested_fields_and_a_broken_line(read):
    lines = [
        '{"ts": 1704067200, "ids": {"device_id": "a"}, "E": {"P": [1, 2]}}',
        '{"ts": 17040',
        '{"ts": 1704070800, "ids": {"device_id": "a"}, "on": true}',
    ]
    with pytest.warns(UserWarning, match="1 unreadable line"):
        out = read("\n".join(lines))
    assert out.rows() == [("a", at("00:00"), 1, 2, None), ("a", at("01:00"), None, None, True)]
    assert out.columns[2:] == ["E.P.0", "E.P.1", "on"]


def test_influx_tags_make_the_key(read):
    points = "# a comment\nair,room=big\\ hall t=1.5,n=2i 1704067200000000000\n"
    points += 'air,room=big\\ hall ok=t,s="a, b" 1704067200000000000\n'
    assert read(points).drop("_measurement").rows() == [("big hall", at("00:00"), 1.5, 2, True, "a, b")]
    notes = "#group,false,false,false,false,true,true\n#default,_result,,,,,\n,result,table,_time,_value,_field,room\n"
    annotated = f"{notes},,0,2024-01-01T00:00:00Z,1,t,hall\n\n{notes},,1,2024-01-01T00:00:00Z,40,rh,hall\n"
    assert read(annotated).rows() == [("rh/hall", at("00:00"), 40), ("t/hall", at("00:00"), 1)]


def test_several_sheets_or_files_need_a_choice_unless_they_are_alike(read):
    book = workbook(north=SHEET, south=SHEET)
    with pytest.raises(hw.HeadwaterError, match='the sheets "north", "south"'):
        read(book)
    assert read(book, table="south").height == 3
    assert read(book, table="*", key="{file}")["key"].unique().sort().to_list() == ["north", "south"]
    assert read(zipped(**{"a.csv": CSV, "b.csv": CSV}), key="{file}").height == 6
    mixed = zipped(**{"about.txt": "name,height\nhut,3\n", "product.txt": CSV})
    with pytest.raises(hw.HeadwaterError, match="Name one as `table`"):
        read(mixed)
    assert read(mixed, table="prod*").height == 3


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: gzip.compress(b"time,x\n" + b"2024-01-01,1\n" * 8_000_000), "500 times its size"),
        (lambda: zipped(a="0" * 80_000_000), "500 times its size"),
        (lambda: CSV + "9" * 40_000_000, "a line of over 16 MB"),
        (lambda: "time" + ",x" * 100_001 + "\n2024-01-01" + ",1" * 100_001, "over the limit of 100,000"),
        (lambda: '{"time": "2024-01-01", "x":' + '{"x":' * 20 + "1" + "}" * 21, "12 levels"),
        (lambda: "[" * 100_000 + "]" * 100_000, "12 levels"),
        (lambda: workbook(data={0: ["time", "x"], 1_000_000: [None] * 16_000 + [1]}), "spans over"),
    ],
    ids=range(7),
)
def test_input_past_a_limit_is_refused(make, words, read):
    with pytest.raises(hw.HeadwaterError, match=words):
        read(make())


PATTERNS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%d.%m.%Y %H:%M:%S",
    "%d/%m/%y %I:%M:%S %p",
    "%Y%m%d%H%M%S",
    "%a, %d %b %Y %H:%M:%S +0000",
]
MOMENTS = st.datetimes(datetime(1975, 1, 1), datetime(2060, 1, 1)).map(lambda time: time.replace(microsecond=0))


@given(st.lists(st.tuples(MOMENTS, st.sampled_from(PATTERNS)), min_size=1, max_size=8), st.sampled_from([1, 50]))
def test_a_stamp_reads_the_same_whatever_its_neighbours(stamps, copies):
    times, texts = zip(*((time, time.strftime(pattern)) for time, pattern in stamps * copies), strict=True)
    assert parse_stamps(pl.Series(texts), "day-first").micros.cast(pl.Datetime("us")).to_list() == list(times)


@given(
    st.lists(st.floats(-90, 900).map(lambda x: round(x, 2)), min_size=2, max_size=6),
    st.sampled_from(";\t|"),
    st.booleans(),
    st.sampled_from(["utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "Report\n\n", "Kunde;7\nBeginn;01.01.2024\n"]),
)
def test_a_table_survives_any_dialect(tmp_path_factory, values, separator, comma, encoding, title):
    rows, file = series(values, key="Küche", name="Wärme"), tmp_path_factory.mktemp("dialect") / "file"
    file.write_bytes((title + rows.write_csv(separator=separator, decimal_comma=comma)).encode(encoding))
    assert hw.read(file).equals(rows)


FUZZED = {name: SAMPLES[name] for name in ("lines", "senml", "pandas split", "pairs", "columns", "excel")} | {
    "csv": 'Title\nmeter;from;to;x\n"a";13.01.2024 10:00;13.01.2024 11:00;1,5\n'
    '"b";13.01.2024 11:00;13.01.2024 12:00;-999\n',
    "points": 'air,room=a t=1.5,s="x" 1704067200\nair,room=b t=2i 1704067260\n',
    "annotated": "#group,false,false,false,true\n,result,_time,_value,room\n,,2024-01-01T00:00:00Z,1,a\n",
}


@pytest.mark.parametrize("name", FUZZED)
def test_a_damaged_file_gives_rows_or_a_message(name, read):
    chance, sample = random.Random(name), FUZZED[name]
    whole = (
        sample if isinstance(sample, bytes) else (sample if isinstance(sample, str) else json.dumps(sample)).encode()
    )
    bits = [
        b"",
        b"\n",
        b",",
        b";",
        b'"',
        b"[",
        b"{}",
        b"null",
        b"\xff",
        b" ",
        b"-",
        b"9" * 30,
        b"*",
        b"key",
        b"=",
        b"\r",
    ]
    outcomes = set()
    for _ in range(60):
        content = whole
        for _ in range(chance.randint(1, 3)):
            place = chance.randrange(len(content) + 1)
            content = content[:place] + chance.choice(bits) + content[place + chance.choice([0, 1, 2, 9]) :]
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes.add(read(content).columns[0])
        except hw.HeadwaterError:
            outcomes.add("message")
    assert "message" in outcomes <= {"key", "message"}


def test_a_series_labels_are_its_key(read):
    result = [{"metric": {"instance": name}, "values": [[1704067200, "1"]]} for name in "ab"]
    assert read({"data": {"result": result}})["key"].to_list() == ["a", "b"]
    assert read({"unit": "kWh", "import": OBJECTS, "export": OBJECTS[:2]})["key"].value_counts().height == 2
