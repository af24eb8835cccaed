import shutil

import pytest
from sample import MINUTE, START
from servers import PASSWORD, USER, eventually


def flow_on(kafka, topic, **source):
    return {"sources": {"rows": {"type": "kafka", "url": kafka.url, "topic": topic, **source}}}


def readings(start, end):
    return [{"time": START + number * MINUTE, "x": number} for number in range(start, end)]


def test_messages_that_expired_before_they_were_read_are_reported(kafka, live):
    from confluent_kafka import TopicPartition

    topic = kafka.topic(partitions=1)
    kafka.publish(topic, *readings(0, 50), key="a")
    run = live(flow_on(kafka, topic))
    run.rows("rows", 50)
    run.stop()
    kafka.publish(topic, *readings(50, 100), key="a")
    for deletion in kafka.admin.delete_records([TopicPartition(topic, 0, 75)]).values():
        deletion.result()
    run = live(flow_on(kafka, topic))
    assert run.rows("rows", 75)["x"].to_list() == [*range(50), *range(75, 100)]
    (notice,) = run.table("notices").to_dicts()
    assert (notice["lost"], notice["text"][:11]) == (25, "25 messages")


def test_a_pattern_finds_new_topics_and_the_log_holds_no_payload(kafka, live):
    first = kafka.topic()
    run = live(flow_on(kafka, f"{first}*")).listening()
    kafka.publish(first, {"mode": "telltale"}, key="a")
    kafka.publish(kafka.topic(name=f"{first}.more"), {"mode": "telltale"}, key="b")
    kafka.publish(kafka.topic(), {"mode": "telltale"}, key="c")
    assert sorted(run.rows("rows", 2)["key"]) == ["a", "b"]
    assert not any(b"telltale" in segment.read_bytes() for segment in run.state.glob("log/*"))


def test_aborted_transactions_are_not_read(kafka, live):
    from confluent_kafka import Producer

    topic, producer = kafka.topic(partitions=1), Producer(kafka.settings | {"transactional.id": "test"})
    producer.init_transactions(30)
    for value, end in enumerate([producer.commit_transaction, producer.abort_transaction] * 2):
        producer.begin_transaction()
        producer.produce(topic, str(value), "a")
        producer.flush()
        end()
    assert live(flow_on(kafka, topic)).listening().rows("rows", 2)["value"].to_list() == [0, 2]


@pytest.mark.parametrize("password", [PASSWORD, "wr0ng"], ids=["right", "other"])
def test_tls_and_sasl(password, kafka, live, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", password)
    access = {"url": kafka.secured_url, "username": USER, "password": "$KAFKA_PASSWORD", "tls": {"ca": kafka.ca}}
    source, target = kafka.topic(), kafka.topic()
    kafka.publish(source, *readings(0, 3), key="a")
    sinks = {"out": {"type": "kafka", "input": "rows", "topic": target, **access}}
    run = live(flow_on(kafka, source, lateness="0s", **access) | {"sinks": sinks})
    if password == PASSWORD:
        assert eventually(lambda: run.check() or len(kafka.read(target)) == 3)
    else:
        assert "refused us" in run.failure()
        assert password not in run.failure()


def test_after_a_backup_is_restored_new_results_still_reach_the_topic(kafka, live, tmp_path, caplog):
    source, target = kafka.topic(partitions=1), kafka.topic()
    sinks = {"out": {"type": "kafka", "input": "rows", "url": kafka.url, "topic": target}}
    flow = flow_on(kafka, source, lateness="0s") | {"sinks": sinks}

    def send(*numbers):
        with live(flow) as run:
            for number in numbers:
                kafka.publish(source, *readings(number, number + 1), key="a")
                run.wait(lambda x=b'"x":%d.0' % number: any(x in payload for _, payload in kafka.read(target)))
        return run.state

    shutil.copytree(send(0), tmp_path / "backup")
    shutil.rmtree(state := send(1, 2, 3))
    (tmp_path / "backup").rename(state)
    send(4)
    assert "as after restoring a backup" in caplog.text


def test_a_topic_that_was_made_anew_is_read_from_its_start(kafka, live):
    topic = kafka.topic(partitions=1)
    kafka.publish(topic, *readings(0, 10), key="a")
    with live(flow_on(kafka, topic)) as run:
        run.rows("rows", 10)
    kafka.admin.delete_topics([topic])[topic].result()
    eventually(lambda: topic not in kafka.admin.list_topics(timeout=10).topics)
    kafka.topic(1, topic)
    kafka.producer = type(kafka.producer)(kafka.settings)
    kafka.publish(topic, *readings(10, 25), key="a")
    run = live(flow_on(kafka, topic))
    run.rows("rows", 25)
    assert "made again" in run.table("notices")["text"].item()
