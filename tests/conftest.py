import os
import shutil
from contextlib import ExitStack

import pytest
import running
import servers
import services
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture
def mosquitto():
    """Starts brokers with some lines of configuration."""
    if not servers.MOSQUITTO:
        pytest.skip("Mosquitto is not installed. On Debian: apt install mosquitto")
    with ExitStack() as stack:
        yield lambda *lines, **options: stack.enter_context(servers.Mosquitto(*lines, **options))


@pytest.fixture(scope="session")
def kafka():
    if not (servers.KAFKA_LIBRARIES.is_dir() and shutil.which("java")):
        pytest.skip("Kafka is not installed. With Java 17 and Maven, `make test` fetches it")
    with servers.Kafka() as server:
        yield server


@pytest.fixture(scope="session")
def influx():
    if not shutil.which("influxd"):
        pytest.skip("InfluxDB is not installed. On Debian: apt install influxdb")
    with services.Influx() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    if not services.POSTGRES:
        pytest.skip("PostgreSQL is not installed. On Debian: apt install postgresql")
    with services.Postgres() as server:
        yield server


@pytest.fixture
def home_assistant(mosquitto, monkeypatch):
    if not services.HOME_ASSISTANT.exists():
        pytest.skip("Home Assistant is not installed. With micromamba, `make test` fetches it")
    with services.HomeAssistant(mosquitto()) as server:
        monkeypatch.setenv("HA_TOKEN", server.token)
        yield server


@pytest.fixture
def web():
    with services.Web() as server:
        yield server


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SECRET", servers.PASSWORD)


@pytest.fixture
def live(tmp_path):
    """Starts live runs in threads, or as processes, on one state folder."""
    with ExitStack() as stack:
        yield lambda flow, process=False, **options: stack.enter_context(
            (running.Process if process else running.Thread)(flow, tmp_path, **options)
        )


def pytest_collection_modifyitems(items):
    for item in items:
        if {"mosquitto", "kafka", "influx", "postgres"} & set(item.fixturenames):
            item.add_marker(pytest.mark.integration)


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a few thousand rows take the paths of a few hundred million: spills, many blocks, several threads."""

    def shrink(batch_cells=3000):
        monkeypatch.setattr("headwater.engine.replay.BATCH_CELLS", batch_cells)
        monkeypatch.setattr("headwater.engine.replay.BLOCK_CELLS", 7000)
        monkeypatch.setattr("headwater.engine.engine._SMALLEST_PART", 2)
        monkeypatch.setattr("headwater.store.spool.MEMORY", 30_000)
        monkeypatch.setattr("headwater.formats.piece.CHUNK_CELLS", 900)

    return shrink
