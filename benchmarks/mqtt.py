"""QoS 1 messages a second: a forecast flow, with its log and its store, beside a paho subscriber that only counts.

Each works off the same backlog, so that no publisher competes for the cores.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import workloads
from measuring import finish, rate_of, show
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from running import Process
from servers import Mosquitto, free_port

ROWS = workloads.fleet(devices=200, days=85).sort("time")
FIRST = 200 * 48


def bare(broker, version, count):
    """Subscribes, and takes so many messages."""
    times, lasting = [], Properties(PacketTypes.CONNECT)
    lasting.SessionExpiryInterval, lasting.ReceiveMaximum = 3600, 20_000
    kind = {"protocol": paho.MQTTv5} if version == 5 else {"clean_session": False}
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, "bare", **kind)
    client.on_message = lambda *_: times.append(time.perf_counter()) or (len(times) == count and client.disconnect())
    client.on_subscribe = lambda *_: count or client.disconnect()
    client.connect("127.0.0.1", broker.port, **{"clean_start": False, "properties": lasting} if version == 5 else {})
    client.subscribe("meters/#", 1)
    client.loop_forever()
    return count / (times[-1] - times[0]) if count else None


for version in (5, "3.1.1"):
    with Mosquitto("max_queued_messages 10000000", "set_tcp_nodelay true") as broker, TemporaryDirectory() as folder:
        source = {"type": "mqtt", "url": broker.url, "topic": "meters/{key}", "version": version}
        flow = {"sources": {"rows": source}, "steps": workloads.FORECASTS["steps"]}
        with Process(flow, Path(folder)) as run:
            run.listening()
            workloads.replay(ROWS[:FIRST], f"{broker.url}/meters/{{key}}")
            run.rows("rows", FIRST)
            run.stop()
        bare(broker, version, 0)
        workloads.replay(ROWS[FIRST:], f"{broker.url}/meters/{{key}}")
        theirs, port = bare(broker, version, ROWS.height - FIRST), free_port()
        with Process(flow, Path(folder), f"--metrics={port}") as run:
            ours = rate_of(port, ROWS.height - FIRST)
            assert run.rows("rows", ROWS.height).height and run.table("out").height > 0.9 * ROWS.height
    show(f"MQTT {version}: a bare subscriber", theirs, "/s")
    show(f"MQTT {version}: with a forecast", ours, "/s")
    show(f"MQTT {version}: ours over the bare one", ours / theirs, at_least=0.7)
finish()
