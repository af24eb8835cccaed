"""A shard's checkpoints and transactions on a real Kafka, without Ray."""

import json
import time
from contextlib import ExitStack
from unittest.mock import Mock

import msgspec
import polars as pl
import pytest
from sample import DAY, START, assert_same, simulated
from servers import eventually, from_messages

import headwater as hw
from headwater.cluster.live.journal import Page, Shipment
from headwater.cluster.live.preparing import prepare
from headwater.cluster.live.shard import Shard, Turns
from headwater.cluster.live.task import own_topics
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
        self.shard, self.read = Shard(self.task, 0, Turns()), 0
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
        self.shard._save()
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
    eventually(lambda: not one.slices.needless())
    assert sum(file.stat().st_size for file in files_in(one.task.storage)) < 1.1 * whole


def test_the_order_of_a_flows_settings_is_no_edit(setup):
    flow = setup.flow({"stats": STATS})
    setup.publish(simulated(devices=2, days=1))
    assert setup.open(flow).slices.bytes
    flow["steps"]["stats"] = dict(reversed(STATS.items()))
    assert not setup.open(flow).slices.bytes


def test_a_forgotten_device_stays_forgotten(setup, monkeypatch):
    monkeypatch.setattr("headwater.cluster.live.slices.SLICE_BYTES", 4000)
    flow, rows = setup.flow({"stats": STATS}), simulated(devices=10, days=1)
    setup.publish(rows)
    (one := setup.open(flow)).take(rows.height)
    one.save()
    one.shard._processor.forget("meter-4")
    assert one.save() < 20_000
    assert set(rows["key"]) - setup.open(flow).keys.slots.keys() == {"meter-4"}
    (two := setup.open(flow)).shard._save(everything=True)
    eventually(lambda: not two.slices.needless())
    assert not any(b"meter-4" in file.read_bytes() for file in files_in(two.task.storage))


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


def test_a_result_that_kafka_would_refuse_is_rejected_and_the_rest_go_on(setup):
    flow = setup.flow({"same": {"type": "filter", "input": "meters", "where": "load > 0"}})
    flow["sinks"]["out"]["options"] = {"message.max.bytes": 5000}
    rows = simulated(devices=1, days=1).with_columns(note=pl.when(pl.int_range(pl.len()) == 3).then(pl.lit("x" * 6000)))
    setup.publish(rows := rows.with_columns(pl.col("note").fill_null("fine")))
    (one := setup.open(flow)).take(rows.height)
    assert setup.sent()["time"].to_list() == rows.filter(note="fine")["time"].to_list()
    shipped = b"".join(payload for _, payload in setup.kafka.read(own_topics(one.task.identity)[1]))
    (rejected,) = msgspec.msgpack.decode(shipped, type=Shipment).parcel.rejected
    assert rejected[:4] == ["out", "meter-0", None, "too large"] and "x" * 6000 in rejected[5]


def test_a_full_disk_is_waited_out_and_costs_nothing(setup, monkeypatch):
    flow, rows = setup.flow({"stats": STATS}), simulated(devices=3, days=2)
    setup.publish(rows[:60])
    (one := setup.open(flow)).take(60)
    with monkeypatch.context() as patch, pytest.raises(UnavailableError, match="No space"):
        patch.setattr("headwater.store.staging.flush_to_disk", Mock(side_effect=OSError(28, "No space left")))
        one.save()
    setup.open(flow).take(setup.publish(rows[60:]))
    assert_same(setup.sent(), on_files(flow, rows))


def test_a_jump_of_the_clock_is_in_the_next_checkpoint(setup):
    flow, rows = setup.flow({"stats": STATS}), simulated(devices=3, days=1)
    setup.publish(rows)
    (one := setup.open(flow)).take(rows.height)
    one.save()
    (engine := one.shard._processor.engine).jump(30 * 86_400_000_000)
    one.save()
    arrivals = [
        sorted(own.own["meters"].last_arrival()[own.keys.in_use()])
        for own in (engine, setup.open(flow).shard._processor.engine)
    ]
    assert arrivals[0] == arrivals[1]


def test_the_log_cannot_name_a_file_outside_the_partitions_folder(setup):
    setup.publish(simulated(devices=1, days=1))
    one = setup.open(flow := setup.flow({"stats": STATS}))
    page = msgspec.msgpack.encode(Page(0, [], "../../other/0/checkpoint.npz"))
    setup.kafka.producer.produce(own_topics(one.task.identity)[0], page, partition=0)
    setup.kafka.producer.flush()
    with pytest.raises(hw.HeadwaterError, match="foreign messages"):
        setup.open(flow)


def test_a_pattern_does_not_read_the_runs_own_topics():
    source = Flow.of({"sources": {"all": {"type": "kafka", "url": "kafka://localhost", "topic": "*"}}}).sources["all"]
    reads = source.code(source.settings, None).reads
    assert reads("hw-meters-log") and not any(map(reads, own_topics("0123456789")))


def test_a_source_cannot_turn_from_split_to_whole(setup):
    setup.publish(rows := simulated(devices=2, days=1))
    setup.kafka.publish(topic := setup.kafka.topic(1), *rows.rename({"load": "wind"}).to_dicts())
    flow = setup.flow({"both": {"type": "fuse", "input": "meters", "with": [{"input": "weather"}]}})
    flow["sources"]["weather"] = flow["sources"]["meters"] | {"topic": topic}
    setup.open(flow)
    (devices := setup.folder.parent / "devices.csv").write_text("key,station\nmeter-0,meter-1\n")
    flow["steps"]["both"]["with"][0]["via"] = "station"
    with pytest.raises(hw.HeadwaterError, match='whether "weather" is split by device'):
        setup.open(flow | {"devices": str(devices)})
