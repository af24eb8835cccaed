"""Random chains of steps give the same in any batches, across stops and when pushed."""

import polars as pl
import pytest
from sample import MINUTE, START, assert_same
from scenarios import rejections, scenario

import headwater as hw


@pytest.mark.parametrize("seed", range(40))
def test_batches_and_threads_do_not_matter_and_no_row_vanishes(seed, small_batches):
    flow, inputs, _ = scenario(seed)
    flow["forget_after"] = "1d" if seed % 5 == 0 else "400d"
    flow["steps"]["all"] = {"type": "select", "input": "meters"}
    whole = hw.run(flow, inputs, threads=1)
    small_batches(100)
    split = hw.run(flow, inputs, threads=2)
    for name in flow["steps"]:
        assert_same(split[name], whole[name])
    assert rejections(split).equals(rejections(whole))
    assert whole["all"].height + whole["rejected"].filter(source="meters").height == inputs["meters"].height


@pytest.mark.parametrize("seed", range(40, 70))
def test_a_stop_does_not_matter(seed, tmp_path):
    flow, inputs, last = scenario(seed)
    early = pl.col("time" if seed % 2 else "got") <= START + (1500 + 20 * seed) * MINUTE
    hw.run(flow, {name: rows.filter(early) for name, rows in inputs.items()}, state=tmp_path)
    resumed = hw.run(flow, {name: rows.filter(~early) for name, rows in inputs.items()}, state=tmp_path)
    assert_same(resumed[last], hw.run(flow, inputs)[last])


@pytest.mark.parametrize("seed", range(70, 110, 2))
def test_pushing_rows_with_their_arrivals_equals_the_file(seed):
    flow, inputs, last = scenario(seed)
    end = min(rows["got"].max() for rows in inputs.values())
    pushes = [(name, row) for name, rows in inputs.items() for row in rows.to_dicts() if row["got"] <= end]
    pushes += [(name, inputs[name].row(0, named=True) | {"key": "z", "time": end, "got": end}) for name in inputs]
    pushes.sort(key=lambda push: (push[1]["got"], push[1]["time"]))
    pipeline = hw.Pipeline(flow)
    outputs = [*(pipeline.push(name, row) for name, row in pushes), pipeline.flush()]
    expected = hw.run(flow, {name: [row for source, row in pushes if source == name] for name in inputs})[last]
    expected = expected.drop("actual", strict=False)
    assert_same(pl.concat([expected.clear(), *(output[last] for output in outputs if output.rows(last))]), expected)
