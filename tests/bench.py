"""A live flow's processor without sources, disk or clock, so that a test says what comes when."""

import polars as pl
from sample import at
from servers import payload

from headwater.connectors.live import Delivery
from headwater.core.times import SECOND, to_datetime, to_moment
from headwater.flow.flow import Flow
from headwater.formats.messages import Messages
from headwater.live.outputs import Outputs, Targets
from headwater.live.processor import Processor
from headwater.live.records import Arrival, Jump, Start, Tick
from headwater.live.survey import Survey


class Shelf:
    position = 0

    def __init__(self):
        self.frames = []

    def append(self, rows, position, provisional=False):
        self.frames.append(rows)


class Bench:
    def __init__(self, steps=(), now="10:00", **source):
        source = {"type": "mqtt", "url": "mqtt://127.0.0.1:1", "topic": "#", **source}
        self.flow, self.now = Flow.of({"sources": {"rows": source}, "steps": dict(steps)}), to_moment(at(now))
        self.shelves = {name: Shelf() for name in ("rows", "rejected", "notices", *self.flow.steps)}
        self.processor, self.survey, self._before = None, Survey(self.flow, None, {}, {}), [Tick(self.now, [], [])]

    def send(self, *messages, topic="a", retained=False, now=None):
        """They arrive together, now or later."""
        self.now = to_moment(at(now)) if now else self.now + len(messages)
        payloads = [text.encode() if isinstance(text := payload(m), str) else text for m in messages]
        content = Messages(payloads, [topic] * len(messages), retained=list(range(len(messages) * retained)))
        content.cut_to(self.flow.sources["rows"].settings.max_size)
        return self._take(Arrival(self.now, "rows", "mqtt", Delivery(content)))

    def wait(self, until):
        """The clock runs on to this moment or time of day, with ticks."""
        end = to_moment(at(until) if isinstance(until, str) else until)
        for moment in [*range(self.now + SECOND, end, max(SECOND, (end - self.now) // 200)), end]:
            self._take(Tick(moment, [], []))
        self.now = end
        return self

    def jump(self, length):
        micros = int(length.total_seconds()) * SECOND
        self.now += micros
        return self._take(Jump(self.now, micros))

    def restart(self, now):
        self["rows"]
        saved, self.now = self.processor.save(), to_moment(at(now))
        self._build()
        self.processor.engine.restore(saved.arrays)
        self.processor.load(*saved)
        return self._take(Start(self.now))

    def __getitem__(self, name):
        self._take(None)
        self.processor.outputs.write(0)
        frames = self.shelves[name].frames
        return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame()

    @property
    def time(self):
        return to_datetime(self.now)

    def _build(self):
        plan, (readings, *others) = self.survey.plan(), self.shelves.items()
        self.processor = Processor(plan, Outputs(plan, Targets(dict([readings]), others, [])), None, 0)

    def _take(self, record):
        """The steps are built from all messages that come before anything else is asked for."""
        self._before += [record] * bool(record)
        if self.processor is None:
            if isinstance(record, Arrival):
                self.survey.look_at("rows", record.delivery, record.now)
                return self
            self._build()
        while self._before:
            record = self._before.pop(0)
            self.processor.take(self.processor.position, record, lambda record=record: record.now)
        return self
