"""Fills a status in from the parts of a run."""

import logging
import time

from headwater.core.times import HOUR, SECOND
from headwater.engine.engine import Engine
from headwater.live.intake import Intake
from headwater.live.saving import Saver
from headwater.live.status import Status

_FIRST_REMARKS_SECONDS, _REMARKS_APART = 15, 10  # times the age of the run


class Remarks:
    """What a run on files says at its end, such as that the weather fits no device. Ever less often."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._next = self._began + _FIRST_REMARKS_SECONDS

    def make(self, engine: Engine, now: float) -> bool:
        """Whether it was time."""
        if now < self._next:
            return False
        self._next = now + _REMARKS_APART * (now - self._began)
        for remark in engine.remarks():
            logging.getLogger("headwater").warning(remark)
        return True


def add_sources(status: Status, intake: Intake, quiet: dict[str, float], stalled: list[str]) -> None:
    status.quiet, status.behind = quiet, stalled
    status.read, status.lost = dict.fromkeys(quiet, 0), dict.fromkeys(quiet, 0)
    status.problems += [f'source "{name}": {feed.problem}' for name, feed in intake.feeds.items() if feed.problem]
    if (ahead := intake.clock.ahead()) > HOUR:
        status.problems.append(f"the host's clock is {ahead / HOUR:,.0f} h behind what it has shown before")


def add_results(status: Status, saver: Saver, before: Status) -> None:
    status.made = dict.fromkeys(saver.processor.plan.flow.steps, 0)
    status.newest = {stream: stamp / SECOND for stream, stamp in saver.processor.outputs.newest.items()}
    status.devices = len(saver.processor.engine.keys.slots) - 1
    for (what, name, *reason), count in saver.processor.outputs.counts.items():
        if what == "rejected":
            status.rejected.setdefault(name, {})[reason[0]] = count
        else:
            getattr(status, what)[name] = count
    for name, outbox in saver.outboxes.items():
        status.sent[name], status.waiting_bytes[name] = outbox.rows_sent, outbox.waiting_bytes
        status.refused[name] = outbox.set_aside
        status.problems += [f'sink "{name}": {outbox.problem}'] * bool(outbox.problem)
        if outbox.is_full:
            status.problems.append(full := f'sink "{name}": its buffer is full, so the sources are not being read')
            if full not in before.problems:
                logging.getLogger("headwater").warning(full)
