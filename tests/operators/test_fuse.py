import polars as pl
from sample import DAY, HOUR, MINUTE, START, at, flow_of, readings, series

import headwater as hw


def fused(rows, side, source=None, flow=None, **step):
    step = {"type": "fuse", "with": "side", **step}
    return hw.run(flow_of(step, others={"side": source or {}}, **(flow or {})), {"rows": rows, "side": side})["step"]


def test_a_revision_counts_from_its_arrival():
    side = pl.DataFrame(
        {"issued": [at("05:00"), at("08:00")], "got": [at("06:00"), at("11:00")], "time": at("12:00"), "t": [10, 14]}
    )
    out = fused(readings(("a", "09:00", 0), ("a", "11:30", 0)), side, {"arrived": "got"}, leads=["3h", "30m"])
    assert out["t_3h", "t_30m"].rows() == [(10, None), (None, 14)]


def test_an_old_revision_that_arrives_last_does_not_win():
    side = pl.DataFrame(
        {"issued": [at("08:00"), at("05:00")], "got": [at("08:00"), at("08:30")], "time": at("12:00"), "t": [14, 10]}
    )
    assert fused(readings(("a", "09:00", 0)), side, {"arrived": "got"}, leads="3h")["t_3h"].to_list() == [14]


def test_forecasts_are_interpolated_between_their_times_but_not_beyond():
    side = pl.DataFrame({"issued": START, "time": [at("03:00"), at("06:00")], "t": [0, 3]})
    out = fused(series([0] * 6, start=at("02:00")), side)
    assert out["t"].to_list() == [None, 0, 1, 2, 3, None]


def test_a_measured_stream_gives_what_was_known_unless_the_row_waits():
    rows, side = series([0] * 3), series([10, 11, 12], name="t").drop("key")
    assert fused(rows, side, {"delay": "10m"})["t"].to_list() == [None, 10, 11]
    assert fused(rows, side, {"delay": "10m"}, wait="15m")["t"].to_list() == [10, 11, 12]
    assert fused(rows, side, {"delay": "20m"}, wait="15m")["t"].to_list() == [None, 10, 11]


def test_a_stale_value_is_missing_but_a_state_holds():
    rows, side = series([0] * 4, DAY), series([7], name="t")
    assert fused(rows, side)["t"].to_list() == [7, 7, None, None]
    assert fused(rows, side, {"columns": {"t": {"kind": "state"}}})["t"].to_list() == [7] * 4


def test_a_plan_is_known_ahead():
    tariff = series([1, 2, 3], 12 * HOUR, name="price").drop("key")
    out = fused(series([0]), tariff, {"known_ahead": True, "columns": {"price": {"kind": "state"}}}, leads="13h")
    assert out["price_13h"].to_list() == [2]


def test_devices_find_their_station_through_the_table():
    rows = pl.concat(series([0], key=key) for key in "abc")
    side = pl.concat([series([1], key="north", name="x"), series([2], key="south", name="x")])
    devices = {"a": {"station": "south"}, "b": {"station": "north"}}
    out = fused(rows, side, flow={"devices": devices}, **{"with": [{"input": "side", "via": "station"}]})
    assert out["key", "side_x"].rows() == [("a", 2), ("b", 1), ("c", None)]


def test_keys_that_never_match_are_pointed_out():
    flow = flow_of({"type": "fuse", "with": "side"}, others={"side": {}})
    assert "values for only 0%" in hw.run(flow, {"rows": series([0]), "side": series([0], key="b")}).notes[0]


def test_a_join_of_partly_different_keys_holds_its_memory(tmp_path):
    pipeline, sizes = hw.Pipeline(flow_of({"type": "fuse", "with": "side", "wait": "1m"}, others={"side": {}})), []
    for day in range(30):
        hours = {key: series([day] * 96, 15 * MINUTE, START + day * DAY, key) for key in "abc"}
        pipeline.push("side", pl.concat([hours["b"], hours["c"]]))
        out = pipeline.push("rows", pl.concat([hours["a"], hours["b"]]))["step"]
        pipeline.save(tmp_path / "state")
        sizes.append((tmp_path / "state").stat().st_size)
    assert out.group_by("key").agg(pl.max("side_x")).sort("key").rows() == [("a", None), ("b", 29)]
    assert sizes[-1] <= max(sizes[:10])
