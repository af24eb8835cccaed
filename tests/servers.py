"""Real brokers on loopback, and plain clients of them, for the tests and the benchmarks."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import polars as pl
import trustme
from paho.mqtt import client as paho

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
KAFKA_LIBRARIES = Path(__file__).parents[1] / ".tools/kafka"
USER, PASSWORD = "gateway", "s3cret-Passw0rd"
_reserved = []


def free_port():
    """It stays bound, so Linux offers it to no other test while its server starts or is down. A server can still
    listen on it, with the usual SO_REUSEADDR."""
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def eventually(condition, seconds=60, explain=lambda: ""):
    """It asks less often as time passes, and leaves the cores to what it waits for."""
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still not so after {seconds} s. {explain()}"
        time.sleep(min(0.02 + waited / 10, 0.25))
    return result


def payload(message):
    return message if isinstance(message, bytes | str) else json.dumps(message, default=str)


def from_messages(payloads):
    """Each id once, as a careful reader would take them."""
    different = {message.pop("row_id"): message for message in map(json.loads, payloads)}
    frame = pl.DataFrame(list(different.values()), infer_schema_length=None)
    return frame.with_columns(pl.selectors.matches("^(time|issued)$").str.to_datetime(time_zone="UTC"))


class Server:
    account = None

    def __init__(self):
        self.folder, self.port, self.process = Path(tempfile.mkdtemp(prefix="broker-")), free_port(), None
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        for name in ("server", "client"):
            certificate = authority.issue_cert("127.0.0.1")
            certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / f"{name}.pem")
        self.ca = str(self.folder / "ca.pem")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "output").open("a") as output:
            self.process = subprocess.Popen(
                self.command, stdout=output, stderr=output, cwd=self.folder, user=self.account
            )
        eventually(self._listens, 90)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        assert self.process.poll() is None, (self.folder / "output").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Mosquitto(Server):
    def __init__(self, *lines, secured=False):
        """`secured` asks for TLS, a client's certificate and a password."""
        super().__init__()
        self.url = f"mqtt{'s' * secured}://127.0.0.1:{self.port}"
        self.shared_url = self.url.replace("127.0.0.1", "127.0.0.2")  # as if it had a machine of its own
        settings = ["user root", f"allow_anonymous {str(not secured).lower()}"]
        if secured:
            subprocess.run(["mosquitto_passwd", "-c", "-b", self.folder / "passwords", USER, PASSWORD], check=True)
            settings += ["cafile ca.pem", "certfile server.pem", "keyfile server.pem", "require_certificate true"]
            settings += ["password_file passwords"]
        listeners = [f"listener {self.port} 127.0.0.{number}" for number in ((1,) if secured else (2, 1))]
        (self.folder / "mosquitto.conf").write_text("\n".join([*listeners, *settings, *lines, ""]))
        self.command, self._clients = [MOSQUITTO, "-c", "mosquitto.conf"], []

    def __exit__(self, *_):
        for client in self._clients:
            client.disconnect()
            client.loop_stop()
        super().__exit__()

    def client(self, on_message=None, port=None):
        """It has a lasting session, and comes back after a restart."""
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        client.on_message = on_message
        client.on_socket_open = lambda _, __, sock: sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.reconnect_delay_set(0.1, 0.5)
        client.connect("127.0.0.1", port or self.port)
        client.loop_start()
        self._clients.append(client)
        eventually(client.is_connected)
        return client

    def publish(self, topic, *messages, retain=False):
        self._publisher = getattr(self, "_publisher", None) or self.client()
        eventually(self._publisher.is_connected)
        sent = [self._publisher.publish(topic, payload(message), 1, retain) for message in messages]
        eventually(lambda: all(info.is_published() for info in sent))

    def listen(self, topic):
        """A list that fills with topics and payloads."""
        heard, subscribed = [], []
        client = self.client(lambda _, __, message: heard.append((message.topic, message.payload)))
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.subscribe(topic, 1)
        eventually(lambda: subscribed)
        return heard


class Kafka(Server):
    """One node, with a second listener that asks for TLS and a password."""

    def __init__(self):
        super().__init__()
        controller, secured = free_port(), free_port()
        self.url, self.secured_url = f"kafka://127.0.0.1:{self.port}", f"kafkas://127.0.0.1:{secured}"
        self.settings = {"bootstrap.servers": f"127.0.0.1:{self.port}", "log_level": 0}
        listeners = f"PLAINTEXT://127.0.0.1:{self.port},SASL_SSL://127.0.0.1:{secured}"
        key = self.folder / "server.pem"
        pkcs8 = subprocess.run(["openssl", "pkey", "-in", key], check=True, capture_output=True).stdout
        key.write_bytes(pkcs8 + key.read_bytes()[key.read_bytes().index(b"-----BEGIN CERT") :])
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": "data",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": key,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "log.retention.ms": -1,
        }
        (self.folder / "kafka.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))
        java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{KAFKA_LIBRARIES}/*"]
        storage = ["kafka.tools.StorageTool", "format", "--cluster-id=aGVhZHdhdGVyLXRlc3RzMQ", "-c", "kafka.properties"]
        subprocess.run([*java, *storage], check=True, capture_output=True, cwd=self.folder)
        self.command = [*java, "kafka.Kafka", "kafka.properties"]

    def start(self):
        from confluent_kafka import Producer
        from confluent_kafka.admin import AdminClient

        super().start()
        self.admin = AdminClient(self.settings)
        eventually(lambda: self.admin.list_topics(timeout=60).brokers)
        self.producer = Producer(self.settings | {"enable.idempotence": True})

    def topic(self, partitions=3, name=None):
        from confluent_kafka.admin import NewTopic

        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        self.admin.create_topics([NewTopic(name, partitions)])[name].result()
        eventually(lambda: len(self.admin.list_topics(name, 10).topics[name].partitions) == partitions)
        return name

    def publish(self, topic, *messages, key=None):
        for message in messages:
            self.producer.produce(
                topic, payload(message), key or (message.get("key") if type(message) is dict else None)
            )
        assert self.producer.flush(60) == 0

    def read(self, topic):
        """The keys and payloads of all committed messages."""
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        consumer = Consumer(
            self.settings | {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        )
        partitions = set(consumer.list_topics(topic, 30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
        found = []
        while partitions:
            for message in consumer.consume(10_000, 0.05):
                if message.error():
                    partitions.discard(message.partition())
                else:
                    found.append((message.key().decode(), message.value()))
        consumer.close()
        return found
