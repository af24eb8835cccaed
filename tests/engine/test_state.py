import numpy as np
import polars as pl
import pytest
from filelock import FileLock
from sample import DAY, HOUR, START, apply, assert_same, flow_of, series, simulated

import headwater as hw
from headwater.core.state import as_bytes, from_bytes
from headwater.store.checkpoint import read_checkpoint

FLOW = flow_of({"type": "forecast"})
ROWS = simulated(devices=3, days=12)


def before(day):
    return pl.col("time") <= START + day * DAY


def in_runs(folder, *parts, flow=FLOW):
    return [hw.run(flow, {"rows": part}, state=folder) for part in parts][-1]


def test_new_files_in_a_folder_are_taken_up_where_the_last_run_ended(tmp_path):
    flow = FLOW | {"sources": {"rows": {"type": "file", "path": f"{tmp_path}/*.csv"}}}
    flow["sinks"] = {"out": {"type": "file", "input": "step", "path": f"{tmp_path}/out.parquet"}}
    for day in (4.3, 8, 12):
        ROWS.filter(before(day), ~before({4.3: 0, 8: 4.3, 12: 8}[day])).write_csv(tmp_path / f"{day:05}.csv")
        results = hw.run(flow, state=tmp_path / "state")
    assert (results.notes, results.rows_read, results["rejected"].height) == ([], {"rows": ROWS.height}, 0)
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), apply({"type": "forecast"}, ROWS))
    assert_same(hw.run(flow, state=tmp_path / "state")["step"], results["step"])


def test_a_file_that_has_grown_counts_only_for_what_is_new(tmp_path):
    for day in (5, 12):
        text = ROWS.filter(before(day)).write_csv().replace("\n", "\nmeter-0,never,1\n", 1)
        (tmp_path / "log.csv").write_text(text)
        results = in_runs(tmp_path / "state", tmp_path / "log.csv")
    assert results["rejected"]["reason"].to_list() == ["unreadable time"]
    assert results.rows_read == {"rows": ROWS.height + 1}
    assert_same(results["step"], apply({"type": "forecast"}, ROWS))


def test_overlapping_exports_give_duplicates_and_the_same_results(tmp_path):
    results = in_runs(tmp_path, ROWS.filter(before(6)), ROWS.filter(~before(5)))
    assert results["rejected"]["reason"].to_list() == ["duplicate"] * 72
    assert_same(results["step"], apply({"type": "forecast"}, ROWS))


def test_a_device_that_catches_up_gives_the_same_results_as_one_run(tmp_path):
    first = before(6) & ((pl.col("key") != "meter-1") | before(3))
    results = in_runs(tmp_path, ROWS.filter(first), ROWS.filter(~first))
    assert "started over" in results.notes[0]
    assert_same(results["step"], apply({"type": "forecast"}, ROWS))


def test_a_correction_changes_nothing_issued_until_relearn(tmp_path):
    wrong = (pl.col("key") == "meter-0") & (pl.col("time") == START + 2 * DAY)
    fixed = ROWS.with_columns(load=pl.when(wrong).then(pl.col("load") + 1).otherwise("load"))
    results = in_runs(tmp_path, ROWS, fixed.filter(wrong))
    assert results["rejected"]["reason"].to_list() == ["correction"]
    assert_same(results["step"], apply({"type": "forecast"}, ROWS))
    relearned = hw.run(FLOW, {"rows": ROWS.clear()}, state=tmp_path, relearn=True)
    assert_same(relearned["step"], apply({"type": "forecast"}, fixed))


def test_a_changed_flow_says_so_and_starts_over_from_the_stored_history(tmp_path, caplog):
    in_runs(tmp_path, ROWS.filter(before(6)))
    changed = flow_of({"type": "forecast", "horizon": "6h"}, {"delay": "1h"})
    results = in_runs(tmp_path, ROWS.filter(~before(6)), flow=changed)
    assert "the flow has changed" in caplog.text
    assert_same(results["step"], hw.run(changed, {"rows": ROWS})["step"])


def test_a_failed_run_leaves_the_state_as_it_was(tmp_path):
    in_runs(tmp_path, ROWS.filter(before(6)))
    with pytest.raises(hw.HeadwaterError, match="unreadable time"):
        in_runs(tmp_path, ROWS.with_columns(time=pl.lit("soon")))
    assert_same(in_runs(tmp_path, ROWS.filter(~before(6)))["step"], apply({"type": "forecast"}, ROWS))


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data))]
)
def test_the_stored_history_makes_up_for_a_damaged_checkpoint(damage, tmp_path, caplog):
    in_runs(tmp_path, ROWS.filter(before(6)))
    (tmp_path / "checkpoint.npz").write_bytes(damage((tmp_path / "checkpoint.npz").read_bytes()))
    assert_same(in_runs(tmp_path, ROWS.filter(~before(6)))["step"], apply({"type": "forecast"}, ROWS))
    assert "is damaged" in caplog.text


def test_a_newer_format_is_refused_by_name(tmp_path):
    np.savez(tmp_path / "checkpoint.npz", about=as_bytes({"format": 99}))
    with pytest.raises(hw.HeadwaterError, match="format 99"):
        in_runs(tmp_path, ROWS)


def test_a_folder_in_use_is_refused(tmp_path):
    with FileLock(tmp_path / "lock"), pytest.raises(hw.HeadwaterError, match="in use"):
        in_runs(tmp_path, ROWS)


def test_silent_keys_leave_the_checkpoint(tmp_path):
    once = pl.DataFrame({"key": [f"k{i}" for i in range(100_000)], "time": START, "x": 1.0})
    flow = flow_of({"type": "resample", "every": "24h"}, forget_after="1h")
    results = in_runs(
        tmp_path, pl.concat([once.with_columns(time=START + HOUR), series([1], start=START + 3 * HOUR)]), flow=flow
    )
    assert results["step"].height == 100_001
    assert from_bytes(read_checkpoint(tmp_path / "checkpoint.npz").arrays["engine"])["keys"] == ["all", "a"]
    assert (tmp_path / "checkpoint.npz").stat().st_size < 20_000


@pytest.mark.parametrize("batch_cells", [100, 10**7])
def test_a_forgotten_device_starts_afresh_whatever_the_batches(batch_cells, small_batches):
    small_batches(batch_cells)
    rows = pl.concat([series([1, 2]), series([3, 4], start=START + 5 * DAY)])
    assert apply({"type": "lag", "lags": 1}, rows, forget_after="1d")["x_lag_1"].to_list() == [None, 1, None, 3]
    assert apply({"type": "lag", "lags": 1}, rows, forget_after="6d")["x_lag_1"].to_list() == [None, 1, 2, 3]


def test_a_lagging_devices_files_count_in_any_order(tmp_path):
    first = before(9) & ((pl.col("key") != "meter-1") | before(3))
    results = in_runs(tmp_path, ROWS.filter(first), [ROWS.filter(~first, ~before(6)), ROWS.filter(~first, before(6))])
    assert_same(results["step"], apply({"type": "forecast"}, ROWS))


def test_blanks_at_the_end_of_an_export_are_filled_by_the_next(tmp_path):
    blank = ROWS.filter(before(7)).with_columns(pl.when(before(6)).then("load"))
    assert_same(in_runs(tmp_path, blank, ROWS.filter(~before(6)))["step"], apply({"type": "forecast"}, ROWS))


def test_starting_over_for_one_device_does_not_apply_anothers_correction(tmp_path):
    first = before(6) & ((pl.col("key") != "meter-1") | before(3))
    results = in_runs(tmp_path, ROWS.filter(first), ROWS[40:41].with_columns(load=999.0), ROWS.filter(~first))
    assert results["rejected"]["reason"].to_list() == ["correction"]
    assert_same(results["step"], apply({"type": "forecast"}, ROWS))


@pytest.mark.parametrize("setting", [{"missing": [-999]}, {"key": []}, {"columns": {"load": {"max": 9}}}])
def test_reading_differently_than_the_stored_rows_were_is_refused(setting, tmp_path):
    in_runs(tmp_path, ROWS)
    with pytest.raises(hw.HeadwaterError, match=f"another `{next(iter(setting))}`"):
        hw.run(flow_of({"type": "forecast"}, setting), {"rows": ROWS}, state=tmp_path, relearn=True)


def test_a_source_that_has_ended_does_not_stop_others_from_forgetting():
    rows = pl.concat([series([1, 2]), series([3, 4], start=START + 5 * DAY)])
    flow = flow_of({"type": "lag", "lags": 1}, others={"other": {}}, forget_after="1d")
    assert hw.run(flow, {"rows": rows, "other": series([0], key="z")})["step"]["x_lag_1"].to_list() == [
        None,
        1,
        None,
        3,
    ]


def test_rows_that_swell_come_in_small_batches(monkeypatch):
    monkeypatch.setattr("headwater.engine.replay.BATCH_CELLS", 400_000)
    out = apply({"type": "resample", "every": "1m", "how": "linear"}, series(range(3000)))
    assert out.height == 2999 * 60 + 1
    assert max(out["x"].chunk_lengths()) < 20_000
