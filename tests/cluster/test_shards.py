"""A shard's checkpoints and transactions on a real Kafka, without Ray."""

import json
import threading
import time
from contextlib import ExitStack

import polars as pl
import pytest
from sample import DAY, START, assert_same, simulated
from servers import eventually, from_messages

import headwater as hw
from headwater.cluster.live.preparing import prepare
from headwater.cluster.live.shard import Shard
from headwater.connectors.failures import UnavailableError
from headwater.flow.flow import Flow
from headwater.store.folder import StateFolder
from headwater.store.staging import files_in

STATS = {"type": "window", "input": "meters", "over": "2d", "stats": ["mean", "ema"]}


class Stepped:
    """A shard that takes a turn only when told to, so that a test decides where it is cut off."""

    def __init__(self, flow, folder, cleanup, relearn=False):
        (folder := StateFolder(folder)).path.mkdir(exist_ok=True)
        self.task = prepare(Flow.of(flow), hw.Cluster(), folder, relearn, lambda *_: time.sleep(0.05))
        self.shard, self.read = Shard(self.task, 0, threading.Lock()), 0
        self.shard._open(cleanup)
        self.slices, self.keys = self.shard._slices, self.shard._processor.engine.keys

    def take(self, count):
        """Until that many more rows are committed."""

        def turn():
            self.shard._take_turn()
            self.read += self.shard.report().counts["read", "meters"]
            return self.read >= wanted

        wanted = self.read + count
        eventually(turn)

    def save(self):
        before = self.slices.bytes
        self.shard._finish_round()
        self.shard._save_all()
        return self.slices.bytes - before


class Setup:
    def __init__(self, kafka, folder, cleanup):
        self.kafka, self.folder, self.cleanup = kafka, folder / "state", cleanup
        self.topic, self.out = kafka.topic(1), kafka.topic(1)

    def flow(self, steps, **settings):
        source = {"type": "kafka", "url": self.kafka.url, "topic": self.topic, "lateness": "0s"}
        sink = {"type": "kafka", "input": list(steps)[-1], "url": self.kafka.url, "topic": self.out}
        return {"send_every": "0s", "sources": {"meters": source}, "steps": steps, "sinks": {"out": sink}, **settings}

    def open(self, flow, **options):
        return Stepped(flow, self.folder, self.cleanup, **options)

    def publish(self, rows):
        self.kafka.publish(self.topic, *rows.to_dicts())
        return rows.height

    def sent(self):
        payloads = [payload for _, payload in self.kafka.read(self.out)]
        assert len({json.loads(payload)["row_id"] for payload in payloads}) == len(payloads)
        return from_messages(payloads)


@pytest.fixture
def setup(kafka, tmp_path):
    with ExitStack() as cleanup:
        yield Setup(kafka, tmp_path, cleanup)


def on_files(flow, rows):
    return hw.run(flow | {"sinks": {}}, {"meters": rows})[list(flow["steps"])[-1]].drop("actual", strict=False)


def test_a_checkpoint_that_was_taken_while_rows_came_restores_every_device(setup, monkeypatch):
    monkeypatch.setattr("headwater.cluster.live.slices.SLICE_BYTES", 20_000)
    monkeypatch.setattr("headwater.cluster.live.slices._FIRST_SLICE", 2)
    flow, rows = setup.flow({"stats": STATS}), simulated(devices=30, days=4)
    rows = rows.filter((pl.col("key") < "meter-2") | pl.col("time").is_between(START + DAY, START + 3 * DAY).not_())
    blocks = list(rows.iter_slices(40))
    setup.publish(blocks.pop(0))
    one, positions = setup.open(flow), set()
    one.take(40)
    for number, block in enumerate(blocks):
        if not one.slices.round:
            one.shard._begin_round()
        one.take(setup.publish(block))
        positions |= {own.position for own in one.slices._slices}
        if number % 13 == 12:  # as after a kill, at any stage of a round
            one = setup.open(flow)
    assert len(positions) > 20
    assert_same(setup.sent(), on_files(flow, rows))


def test_a_worker_that_has_been_replaced_can_write_neither_results_nor_checkpoints(setup):
    flow, rows = setup.flow({"stats": STATS}), simulated(devices=3, days=2)
    setup.publish(rows[:60])
    (old := setup.open(flow)).take(60)
    (older, old) = old, setup.open(flow)
    new = setup.open(flow)
    new.take(setup.publish(rows[60:100]))
    new.save()
    with pytest.raises(UnavailableError, match="fenced"):
        old.take(40)
    with pytest.raises(UnavailableError, match="fenced"):
        older.shard._begin_round(everything=True)
        older.shard._finish_round()
    setup.open(flow).take(setup.publish(rows[100:]))
    assert_same(setup.sent(), on_files(flow, rows))


def test_a_checkpoint_costs_what_has_changed_and_old_files_go(setup, monkeypatch):
    monkeypatch.setattr("headwater.cluster.live.slices.SLICE_BYTES", 100_000)
    flow, rows = setup.flow({"stats": STATS}), simulated(devices=1000, days=1).sort("time")
    setup.publish(rows[:12_000])
    (one := setup.open(flow)).take(12_000)
    whole = one.save()
    one.take(setup.publish(rows[12_000:12_010]))
    assert one.save() < whole / 15
    for block in rows[12_010:].iter_slices(4000):
        one.take(setup.publish(block))
        whole = one.save()
    eventually(lambda: sum(file.stat().st_size for file in files_in(one.task.storage)) < 1.1 * whole)


def test_a_forgotten_device_stays_forgotten(setup, monkeypatch):
    monkeypatch.setattr("headwater.cluster.live.slices.SLICE_BYTES", 4000)
    flow, rows = setup.flow({"stats": STATS}), simulated(devices=10, days=1)
    setup.publish(rows)
    (one := setup.open(flow)).take(rows.height)
    one.save()
    one.shard._processor.forget("meter-4")
    assert one.save() < 20_000
    assert set(rows["key"]) - setup.open(flow).keys.slots.keys() == {"meter-4"}


def test_after_an_edit_changed_steps_learn_from_the_topic_and_nothing_is_sent_again(setup, caplog):
    rows, steps = (
        simulated(devices=3, days=4),
        {"stats": STATS, "more": STATS | {"input": "stats", "columns": "load", "over": "5h"}},
    )
    setup.publish(rows[:100])
    setup.open(flow := setup.flow(steps)).take(100)
    steps = steps | {"more": steps["more"] | {"stats": ["mean", "ema"], "over": ["5h", "1d"]}}
    setup.open(edited := setup.flow(steps)).take(setup.publish(rows[100:200]))
    assert '"more" will learn again' in caplog.text
    setup.open(edited, relearn=True).take(setup.publish(rows[200:]))
    assert '"meters", "stats", "more" will learn again' in caplog.text
    expected = [
        on_files(flow, rows[:100]),
        on_files(edited, rows).join(rows[:100], ["key", "time"], "anti", maintain_order="left"),
    ]
    assert_same(setup.sent(), pl.concat(expected, how="diagonal"))
