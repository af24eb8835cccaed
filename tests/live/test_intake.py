import time
from contextlib import closing
from unittest.mock import Mock

from headwater.connectors.live import Feed
from headwater.core.times import ALWAYS
from headwater.flow.flow import Flow
from headwater.live.intake import Bell, Intake
from headwater.live.records import Tick


class Silent(Feed):
    def poll(self):
        return None

    def behind(self):
        return [""] * bool(self.problem)


def test_after_an_outage_clocks_wait_as_long_again_for_the_senders(monkeypatch):
    monkeypatch.setattr("headwater.live.intake.time", clock := Mock(monotonic=time.monotonic))
    flow, feed, stalled = Flow.of({"sources": {"meters": {"type": "stdin"}}}), Silent(), {}
    with closing(Bell()) as bell:
        intake, began = Intake(flow, {"meters": feed}, Mock(), bell, ALWAYS, []), time.monotonic()
        for second in (1, 10, 30, 49, 51, 100, 1000, 1059, 1061):
            clock.monotonic, feed.problem = lambda second=second: began + second, "gone" * (second in (10, 100))
            stalled[second] = [own.stalled for _, own in intake.gather(0) if isinstance(own, Tick)][-1]
    assert [second for second, sources in stalled.items() if not sources] == [1, 51, 1061]
