import pytest

from headwater.core.errors import HeadwaterError
from headwater.core.fence import Fence, check_rule

RULES = ["Broker.example.org:8883", "*.meteo.test", "10.1.0.0/16", "[fd00::/64]:1883"]
FENCE = Fence("runs", 0, addresses=list(map(check_rule, RULES)))


@pytest.mark.parametrize(
    "place", [("BROKER.example.org", 8883), ("a.b.meteo.test", 1), ("10.1.2.3", 80), ("fd00::7", 1883)]
)
def test_an_allowed_address_passes(place):
    FENCE.admit(*place)


@pytest.mark.parametrize(
    "place",
    [
        ("broker.example.org", 1883),
        ("meteo.test", 443),
        ("notmeteo.test", 443),
        ("other.test,a.meteo.test", 5432),
        ("/tmp/a.meteo.test", 5432),
        ("10.2.0.1", 80),
        ("10.1.0.1.other.test", 80),
        ("fd00::7", 22),
        ("", 5432),
    ],
)
def test_any_other_is_refused(place):
    with pytest.raises(HeadwaterError, match="not allowed"):
        FENCE.admit(*place)
