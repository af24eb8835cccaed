"""What must hold for every operator. Each is found in the registry, and run as its documented example shows."""

import json
import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from chain import Piece, pass_on, pieces
from polars.testing import assert_frame_equal
from ruamel.yaml import YAML
from sample import DAY, HOUR, START, assert_same, simulated

import headwater as hw
from headwater.core.times import to_moment
from headwater.engine.engine import Engine
from headwater.flow import registry
from headwater.flow.flow import Flow
from headwater.formats.frames import to_frame
from headwater.learners.registry import MODELS

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCES = {"meters": {}, "weather": {"delay": "10m"}, "outlook": {"delay": "2h"}}
MORE = {
    "resample, timed": "s: {type: resample, input: meters, every: 3h, how: {load: [first, last, sum, min]}}",
    "resample, finer": "s: {type: resample, input: meters, every: 40m, how: linear}",
    "resample, state": "d: {type: derive, input: meters, columns: {load: load}, kinds: {load: state}}\n"
    "s: {type: resample, input: d, every: 150m, how: {load: [mean, max, integral]}}",
    "window, shapes": "s: {type: window, input: meters, over: 9h, stats: [count, std, max_derivative, peak_duration]}",
    "fuse, at once": "w: {type: resample, input: weather, every: 2h}\ns: {type: fuse, input: meters, with: [w]}",
    "combine, mean": "s: {type: combine, input: meters, how: mean}",
    "combine, per message": "s: {type: combine, input: meters, per: message, max_age: 3h}",
    "combine, then more": "c: {type: combine, input: meters, how: max}\ns: {type: resample, input: c, every: 6h}",
    "fill, seasonal": "s: {type: fill, input: meters, how: seasonal, max_gap: 12h}",
    "fill, kalman": "s: {type: fill, input: meters, how: kalman}",
    "fill, then more": "r: {type: resample, input: meters, every: 1h}\nf: {type: fill, input: r}\n"
    "s: {type: resample, input: f, every: 5h}",
    "outliers, many": "s: {type: outliers, input: meters, window: 7, threshold: 2, beyond: 0, wait: 90m, action: clip}",
    "outliers, kmeans": "s: {type: outliers, input: meters, how: kmeans, window: 60, clusters: 2}",
    "forecast, often": "r: {type: resample, input: meters, every: 2h}\n"
    "s: {type: forecast, input: r, horizon: 12h, every: 4h}",
    "forecast, quantiles": "s: {type: forecast, input: meters, quantiles: [0.01, 0.3, 0.8]}",
    "forecast, other model": "s: {type: forecast, input: meters, with: [weather, outlook], every: 12h, model: tree}",
    "forecast, for the fleet": "s: {type: forecast, input: meters, model: least_squares, per: fleet, top: 5}",
    # Healthy meters give no events.
    "health": "d: {type: derive, input: meters, columns: {coded: load + 1e6 * (load % 1 < 0.03)}}\n"
    "s: {type: health, input: d}",
    "drift, page_hinkley": "s: {type: drift, input: meters, how: page_hinkley}",
    "learn, labels apart": "r: {type: resample, input: meters, every: 3h, how: max}\n"
    "s: {type: learn, input: meters, labels: r, target: load, ahead: 3h, model: least_squares}",
    "learn, classes for the fleet": "d: {type: derive, input: meters, columns: {busy: load > 3}}\n"
    "s: {type: learn, input: d, target: busy, within: 2h, per: fleet, model: logistic}",
}
DATED = "d: {type: calendar, input: meters, features: [time_of_day, weekend]}\n"


def example(code):
    return re.search(r"```yaml\n(.*?)```", code.__doc__, re.DOTALL)[1]


MORE |= {
    f"learn, {name}": DATED + f"s: {{type: learn, input: d, target: load, ahead: 2h, {example(MODELS.find(name))}}}"
    for name in MODELS.names()
    if name not in ("http", "logistic")  # the first needs a server, and the second has its case above
}
CASES = {name: example(registry.find("step", name)) for name in registry.type_names("step")} | MORE


@pytest.fixture(params=CASES)
def flow(request, monkeypatch):
    if request.param == "service":
        web = request.getfixturevalue("web")
        web.reply = lambda body: {"rows": [{"rating": row["load"]} for row in json.loads(body)["rows"]]}
        monkeypatch.setenv("RATER_URL", web.url)
    sources = {name: {"type": "input", **settings} for name, settings in SOURCES.items()}
    steps = YAML(typ="safe").load(CASES[request.param])
    return Flow(
        {
            "timezone": "Europe/Berlin",
            "holidays": "DE",
            "location": "52.5,13.4" if "sun" in request.param or "quantiles" in request.param else None,
            "sources": sources,
            "steps": steps,
        },
        EXAMPLES,
    )


@cache
def tables(days=21):
    """A fleet with holes, missing values, a late starter and a device that falls silent."""
    meters = simulated(devices=4, days=days)
    chance = pl.Series(np.random.default_rng(0).random(meters.height))
    meters = meters.with_columns(pl.when(chance > 0.03).then("load")).filter(chance < 0.96)
    meters = meters.filter((pl.col("key") != "meter-3") | pl.col("time").is_between(START + 2 * DAY, START + 9 * DAY))
    others = {"weather": simulated("weather", days=days), "outlook": simulated("forecasts", days=days)}
    return {"meters": meters} | {name: table.drop("key") for name, table in others.items()}


def known(name):
    delay = {"meters": 0 * HOUR, "weather": HOUR / 6, "outlook": 2 * HOUR}[name]
    return pl.col("issued" if name == "outlook" else "time") + delay


def last(flow):
    return list(flow.steps)[-1]


def crosses_keys(flow):
    return any(step.operator.crosses_keys for step in hw.check(flow, tables()).steps)


class Driver:
    """An engine fed by hand, which notes when each output row became known."""

    def __init__(self, flow, inputs):
        self.plan, self.name, self.frames = hw.check(flow, inputs), last(flow), []
        self.engine = Engine(self.plan, "files", self.collect)
        self.constants = set(self.plan.context.texts.by_code)

    def collect(self, streams):
        for rows in streams.get(self.name, ()):
            frame = to_frame(rows, self.plan.schemas[self.name], self.plan.context.texts, self.engine.keys.names)
            self.frames.append(frame.with_columns(known=rows.known))

    def read(self, inputs, start, end):
        frames = {}
        for name, table in inputs.items():
            part = table.filter(known(name).is_between(start, end, "right"))
            rows = pl.concat(rows for rows, _ in self.plan.readers[name].read([part], to_moment(end) * 2))
            frames[name] = rows.sort("known", "time", maintain_order=True)
        return frames

    def feed(self, inputs, start, end):
        return self.take(self.read(inputs, start, end), end)

    def take(self, frames, end):
        self.engine.feed(frames, dict.fromkeys(frames, to_moment(end)))
        return self

    def output(self):
        return pl.concat(self.frames)

    def state_size(self):
        return sum(array.nbytes for array in self.engine.snapshot(constants=self.constants).values())


def test_the_example_gives_rows(flow):
    results = hw.run(flow, tables())
    assert results[last(flow)].drop_nulls().height > 10
    assert not results["rejected"]["column"].has_nulls()


def test_batches_threads_and_row_order_do_not_matter(flow, small_batches, tmp_path):
    whole = hw.run(flow, tables(), threads=1)[last(flow)]
    for name, table in tables().items():
        table.sample(fraction=1, shuffle=True, seed=1).write_parquet(tmp_path / f"{name}.parquet")
    small_batches()
    assert_same(hw.run(flow, {name: tmp_path / f"{name}.parquet" for name in SOURCES}, threads=3)[last(flow)], whole)


def test_stopping_and_going_on_equals_one_run(flow, tmp_path):
    whole = hw.run(flow, tables())[last(flow)]
    moments = [START, START + 3 * DAY + 5 * HOUR, START + 10 * DAY, START + 99 * DAY]
    for start, end in zip(moments, moments[1:], strict=False):  # noqa: RUF007
        parts = {name: table.filter(known(name).is_between(start, end, "right")) for name, table in tables().items()}
        results = hw.run(flow, parts, state=tmp_path)
    assert_same(results[last(flow)], whole)
    assert not any("started over" in note for note in results.notes)


def test_going_on_needs_no_second_pass_over_the_history(flow):
    cut, end = START + 5 * DAY + 7 * HOUR, START + 21 * DAY
    first = Driver(flow, tables()).feed(tables(), START, cut)
    second = Driver(flow, tables())
    second.engine.restore(first.engine.snapshot())
    second.feed(tables(), cut, end)
    assert_same(pl.concat(first.frames + second.frames), Driver(flow, tables()).feed(tables(), START, end).output())


def test_changing_the_future_leaves_the_past_unchanged(flow):
    cut, end, random = START + 8 * DAY + 9 * HOUR, START + 21 * DAY, np.random.default_rng(2)
    noisy = {}
    for name, table in tables().items():
        value, future = table.columns[-1], known(name) > cut
        noise = pl.Series(random.normal(0, 1e4, table.height))
        noisy[name] = table.with_columns(pl.when(future).then(noise).otherwise(value).alias(value))
        noisy[name] = noisy[name].filter(~future | (noise > 0))
    plain, changed = (Driver(flow, tables()).feed(inputs, START, end).output() for inputs in (tables(), noisy))
    past = pl.col("known") <= to_moment(cut)
    assert plain.filter(past).height > 5
    assert_same(changed.filter(past), plain.filter(past))


def test_a_key_alone_equals_that_key_among_others(flow):
    end, ours = START + 21 * DAY, pl.col("key") == "meter-0"
    alone = Driver(flow, tables()).feed(tables() | {"meters": tables()["meters"].filter(ours)}, START, end).output()
    among = Driver(flow, tables()).feed(tables(), START, end).output()
    assert alone.height
    shares_a_model = getattr(flow.steps[last(flow)].settings, "per", None) == "fleet"
    if not shares_a_model and (not crosses_keys(flow) or among.filter(ours).height):
        assert_same(alone.filter(ours), among.filter(ours))


def test_keys_move_between_engines(flow):
    cut, end = START + 6 * DAY + HOUR, START + 21 * DAY
    old, new = Driver(flow, tables()).feed(tables(), START, cut), Driver(flow, tables())
    new.engine.keys.slots_of(["so", "that", "slots", "differ"])
    # A step that crosses keys needs them together. Keyless streams go to both engines.
    moving = list(old.engine.keys.slots) if crosses_keys(flow) else ["meter-2", "meter-0"]
    new.engine.restore(old.engine.snapshot(["all", *moving]))
    old.engine.drop(old.engine.keys.slots_of(set(moving) - {"all"}))
    for driver, keys in ((new, pl.col("key").is_in(moving)), (old, ~pl.col("key").is_in(moving))):
        driver.feed(tables() | {"meters": tables()["meters"].filter(keys)}, cut, end)
    assert_same(pl.concat(old.frames + new.frames), Driver(flow, tables()).feed(tables(), START, end).output())


def test_pushing_rows_gives_the_same_as_a_run(flow):
    inputs = tables(days=5) | {"meters": simulated(devices=3, days=5)}
    pipeline, name = hw.Pipeline(flow), last(flow)
    outputs = [pipeline.push(source, inputs[source]) for source in ("weather", "outlook")]
    outputs += [pipeline.push("meters", row) for row in inputs["meters"].sort("time", "key").to_dicts()]
    outputs += [pipeline.push("meters", []), pipeline.flush()]
    pushed = pl.concat(output[name] for output in outputs if output.rows(name))
    # A run ends with the newest weather forecast, two hours after the last reading.
    settled = pl.col("issued" if "issued" in pushed else "time") < START + 5 * DAY
    assert_same(pushed.filter(settled), hw.run(flow, inputs)[name].drop("actual", strict=False).filter(settled))
    assert [row for output in outputs for row in output.rows(name)] == pushed.to_dicts()


def test_wild_values_do_no_lasting_harm(flow):
    inputs, wild = tables(days=60), pl.Series([1e30, float("nan"), float("inf"), 65535])
    damaged = {
        name: table.with_columns(table.to_series(-1).clone().scatter([100, 150, 200, 250], wild))
        for name, table in inputs.items()
    }
    clean, hurt = (
        hw.run(flow, data)[last(flow)].filter(pl.col("time") > START + 50 * DAY) for data in (inputs, damaged)
    )
    if figure := next((name for name in ("mae", "accuracy", "level") if name in clean), None):
        assert hurt[figure].mean() == pytest.approx(clean[figure].mean(), rel=0.05)
        return
    if "fallback" in clean:  # such a model's single answers turn on small things
        errors = [(rows["forecast"] - rows["actual"]).abs().mean() for rows in (hurt, clean)]
        assert errors[0] < 1.05 * errors[1]
        return
    learns = any(step.type in ("forecast", "period_end") for step in flow.steps.values())
    assert_frame_equal(hurt, clean, rel_tol=0.15 if learns else 1e-9, abs_tol=1e-9)


@cache
def eight_months():
    """The rows of each three days, with their end. All flows have the same sources, so they are read once."""
    sources = {name: {"type": "input", **settings} for name, settings in SOURCES.items()}
    reader = Driver(Flow.of({"sources": sources, "steps": {"s": {"type": "select", "input": "meters"}}}), tables())
    moments = [START + day * DAY for day in range(0, 241, 3)]
    return [(reader.read(tables(days=240), start, end), end) for start, end in pairwise(moments)]


def test_memory_per_key_is_bounded(flow):
    driver = Driver(flow, tables())
    sizes = [driver.take(frames, end).state_size() for frames, end in eight_months()]
    assert max(sizes[40:]) <= 1.1 * max(sizes[:40])


@cache
def deliveries(shared):
    """The sources, their tables, and those tables' rows for each six hours, with when they come."""
    sources, inputs = {name: {"type": "input", **settings} for name, settings in SOURCES.items()}, tables(12)
    if shared:
        sources = {name: {"type": "input", "arrived": "arrived"} for name in inputs}
        inputs = {name: table.with_columns(arrived=known(name)) for name, table in inputs.items()}
    reader, moments = Piece(Flow.of({"sources": sources}), inputs, shared), [START + n * 6 * HOUR for n in range(49)]
    blocks = [
        (reader.read({n: table.filter(known(n).is_between(low, high, "right")) for n, table in inputs.items()}), high)
        for low, high in pairwise(moments)
    ]
    return sources, inputs, blocks


@pytest.mark.parametrize("shared", [True, False], ids=["arrived", "own clocks"])
def test_it_gives_the_same_beyond_a_link(flow, shared):
    """Its rows and its clocks come through two links. On a shared clock, some parcels hold several passes."""
    (sources, inputs, blocks), steps = deliveries(shared), flow.document["steps"]
    steps = steps | {last(flow): steps[last(flow)] | {"place": "cloud"}}
    steps |= {"relay": {"type": "select", "input": "weather", "place": "auto"}}
    placed = Flow(flow.document | {"sources": sources, "steps": steps}, EXAMPLES)
    whole, chain = Piece(placed, inputs, shared), pieces(placed, inputs, shared)
    for number, (frames, moment) in enumerate(blocks):
        for piece in (whole, chain[0]):
            piece.driver.deliver(frames, to_moment(moment))
        if number % 3 or not shared:
            pass_on(chain)
        if not shared:
            whole.tick(moment + HOUR / 60)
            chain[0].tick(moment + HOUR / 60)
            pass_on(chain)
    assert whole[last(flow)].height
    assert_frame_equal(chain[-1][last(flow)], whole[last(flow)], check_exact=True)
