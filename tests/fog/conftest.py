import pytest
from gateways import Proxy
from hosting import Headwater
from servers import Mosquitto

BROKER = ("max_queued_messages 100000", "set_tcp_nodelay true")


@pytest.fixture
def cloud():
    with Headwater("--rate=2000", "--patience=6", tls=True) as server:
        yield server
        assert "Traceback" not in server.said(), server.said()[-3000:]


@pytest.fixture
def user(cloud):
    return cloud.admin


@pytest.fixture
def line(cloud):
    with Proxy(cloud) as proxy:
        yield proxy


@pytest.fixture
def broker():
    with Mosquitto(*BROKER) as broker:
        yield broker
