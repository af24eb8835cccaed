import threading

import polars as pl
import pytest
from sample import DAY, HOUR, START, assert_same, flow_of, series

import headwater as hw
from headwater.core.times import length_of
from headwater.store.appended import AppendedFile
from headwater.store.readings import Readings
from headwater.store.table import Table, parts_of, scan_parts


def stored(folder):
    return scan_parts(parts_of(folder)).collect()


def test_many_small_writes_become_few_parts_with_the_same_rows(tmp_path):
    table, rows = Table(tmp_path / "t"), series(range(3000))
    for position, part in enumerate(rows.iter_slices(10), 1):
        table.append(part, position)
    assert len(list((tmp_path / "t").iterdir())) < 10
    assert_same(stored(tmp_path / "t"), rows)
    assert Table(tmp_path / "t").position == 300


def test_parts_that_a_crash_left_beside_their_merger_do_not_count(tmp_path, monkeypatch):
    table, rows = Table(tmp_path / "store/t"), series(range(8))
    monkeypatch.setattr(Table, "_remove", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        for position, part in enumerate(rows.iter_slices(1), 1):
            table.append(part, position)
    assert_same(hw.query(tmp_path, "select * from t"), rows)
    assert len(Table(tmp_path / "store/t").parts) == len(list((tmp_path / "store/t").iterdir())) == 1


def test_retention_counts_back_from_the_newest_row(tmp_path):
    table = Table(tmp_path / "t", length_of("10d"))
    for day in range(60):
        table.append(series(range(24), start=START + day * DAY), day + 1)
    times = stored(tmp_path / "t")["time"]
    assert 10 * DAY <= times.max() - times.min() <= 11 * DAY
    assert (times.diff().drop_nulls() == HOUR).all()


def test_a_query_during_writing_and_compaction_sees_each_row_once(tmp_path):
    table, rows = Table(tmp_path / "store/t"), series(range(1500))
    table.append(rows[:5], 1)
    writer = threading.Thread(target=lambda: [table.append(part, 2) for part in rows[5:].iter_slices(5)])
    writer.start()
    while writer.is_alive():
        count, last = hw.query(tmp_path, "select count(*), max(x) from t").row(0)
        assert count == last + 1


def test_a_reading_is_stored_once_and_another_value_is_a_correction(tmp_path):
    Readings(tmp_path / "t", None).append(series([1, 2, 3]), 1)
    readings = Readings(tmp_path / "t", None)
    readings.append(pl.concat([series([1, 9, 3, 4]), series([4], start=START + 3 * HOUR)]), 2)
    assert stored(tmp_path / "t")["x"].to_list() == [1, 2, 3, 4]
    assert stored(tmp_path / "t.corrections")["x"].to_list() == [9]


def test_a_csv_file_loses_what_was_not_committed_and_never_another_files_content(tmp_path):
    path, note = tmp_path / "out.csv", tmp_path / "note.json"
    AppendedFile(path, note).append(series([1]), 1)
    with path.open("a") as file:
        file.write("a,2024-01-01T01")
    AppendedFile(path, note).append(series([2], start=START + HOUR), 2)
    assert pl.read_csv(path)["x"].to_list() == [1, 2]
    path.write_text("my own notes\n" * 50)
    AppendedFile(path, note).append(series([3]), 3)
    assert pl.read_csv(path)["x"].to_list() == [3]
    assert "my own notes\n" * 50 in [other.read_text() for other in tmp_path.iterdir()]


def test_a_run_on_files_with_a_state_can_be_queried_and_read_by_another_flow(tmp_path):
    state, rows = tmp_path / "it's [a] state", series([1, 2, 3])
    results = hw.run(flow_of({"type": "lag", "lags": 1}), {"rows": rows}, state=state)
    assert_same(hw.query(state, "select * from rows"), rows)
    assert_same(hw.query(state, "select * from step"), results["step"])
    assert_same(hw.run({"sources": {"s": {"type": "store", "state": str(state), "table": "rows"}}})["s"], rows)
    with pytest.raises(hw.HeadwaterError, match=r'(?s)nothing.*"rows", "step"'):
        hw.query(state, "select * from nothing")


def test_a_readings_later_columns_join_it_and_a_repeated_correction_counts_once(tmp_path):
    readings = Readings(tmp_path / "t", None)
    readings.append(series([1, 2]), 1)
    for position in (2, 3):
        readings.append(series([5], name="x stands"), position)
        readings.append(series([9]), position)
    assert stored(tmp_path / "t").select("x", "x stands").rows() == [(1, 5), (2, None)]
    assert stored(tmp_path / "t.corrections")["x"].to_list() == [9]
