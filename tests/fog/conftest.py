import pytest
from gateways import Proxy
from hosting import Headwater
from servers import Mosquitto

BROKER = ("max_queued_messages 100000", "set_tcp_nodelay true")


@pytest.fixture(scope="session")
def cloud():
    """Each test has an organisation of its own. One that kills it starts it again."""
    with Headwater("--rate=2000", "--patience=6", tls=True, cheap_hashes=True) as server:
        yield server
        assert "Traceback" not in server.said(), server.said()[-3000:]


@pytest.fixture
def user(cloud):
    yield (user := cloud.user())
    cloud.admin.do("DELETE", f"/orgs/{user.org}")


@pytest.fixture
def line(cloud):
    with Proxy(cloud) as proxy:
        yield proxy


@pytest.fixture
def broker():
    with Mosquitto(*BROKER) as broker:
        yield broker
