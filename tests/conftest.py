import fcntl
import gc
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import browsing
import clusters
import pytest
import running
import servers
import services
from hypothesis import settings
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from headwater.cluster.connection import connected
from headwater.flow.cluster import Cluster

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

SHARED = ("ray_connection", "ray_nodes", "kafka", "cloud", "site", "server", "influx", "postgres", "browser")
"""Fixtures that are slow to start. The tests of each run on one worker."""


def compile_in_turn(dispatcher, signature, compile_=Dispatcher.compile):
    """While a worker compiles a kernel, the others wait, and then find it in the cache."""
    if not (folder := dispatcher.stats.cache_path):
        return compile_(dispatcher, signature)
    with global_compiler_lock, Path(folder, f"{dispatcher.__qualname__}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return compile_(dispatcher, signature)


def pytest_configure():
    Dispatcher.compile = compile_in_turn
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # the libraries' million objects need not be searched for garbage again


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in the same hook
def pytest_collection_modifyitems(items):
    for item in items:
        if {"mosquitto", "kafka", "influx", "postgres", "s3"} & set(item.fixturenames):
            item.add_marker(pytest.mark.integration)
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.browser)
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=turn_of)


def group_of(item):
    """Some tests name their server in a parameter. Those of `cloud` are too long for one worker."""
    named = item.callspec.id if hasattr(item, "callspec") and item.get_closest_marker("integration") else ""
    group = next((name for name in SHARED if name in item.fixturenames or name in named), None)
    return item.path.stem if group == "cloud" else group


def turn_of(item):
    """First those that compile most kernels, so that no server or agent has to. Short tests fill the end."""
    if item.originalname == "test_the_example_gives_rows":
        return 0
    if group_of(item):
        return 1
    return 2 if {"own_server", "mosquitto", "live"} & set(item.fixturenames) else 3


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
def s3():
    if not clusters.WEED.exists():
        pytest.skip("SeaweedFS is not installed. With micromamba, `make test` fetches it")
    with clusters.Seaweed() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def ray_nodes(s3):
    """Two, with the keys to the S3 store."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in clusters.ON_LOOPBACK.items():
            patch.setenv(name, value)
        with clusters.Ray() as nodes:
            yield nodes


@pytest.fixture(scope="module")
def ray_connection(ray_nodes):
    """Runs then share the processes of its workers."""
    with connected(cluster := Cluster(ray_nodes.address)):
        yield cluster


@pytest.fixture(scope="module")
def browser():
    if not browsing.CHROMIUM:
        pytest.skip("Chromium is not installed. On Debian: apt install chromium")
    with browsing.launched() as browser:
        yield browser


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
