import pytest
from browsing import Visit
from hosting import Headwater
from playwright.sync_api import expect

expect.set_options(timeout=90_000)


@pytest.fixture(scope="session")
def site():
    with Headwater("--rate=2000", cheap_hashes=True) as server:
        yield server
        assert "Traceback" not in server.said(), server.said()[-3000:]


@pytest.fixture
def owner(site):
    user = site.user(addresses=["127.0.0.1"])
    yield user
    site.admin.request("DELETE", f"/orgs/{user.org}")


@pytest.fixture
def visit(browser):
    visits = []
    yield lambda user, **options: visits.append(Visit(browser, user, **options)) or visits[-1]
    for own in visits:
        own.context.close()
    assert [own.trouble for own in visits if own.trouble] == []
