import pytest
from hosting import Headwater


@pytest.fixture(scope="session")
def server():
    """Shared by the tests that do it no harm. Each has an organisation of its own."""
    with Headwater("--query-seconds=3", "--rate=2000", cheap_hashes=True) as server:
        yield server
        assert "Traceback" not in server.said(), server.said()[-3000:]


@pytest.fixture
def owner(server):
    user = server.user()
    yield user
    server.admin.request("DELETE", f"/orgs/{user.org}")


@pytest.fixture
def own_server():
    with Headwater("--rate=2000") as server:
        yield server
