from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Record, Records, run_end
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.kernel import hot, kernel, part
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.settings import Several
from headwater.core.state import TIMER, Fixed, State
from headwater.core.times import NEVER
from headwater.models.detector import ranges
from headwater.models.detector.detector import Detector, Places
from headwater.models.detector.findings import FINDING, in_words
from headwater.models.detector.sensor import LONGEST_SPIKE
from headwater.operators.events import events

_EPISODE = np.dtype(
    [
        ("born", "i8"),  # the time of the device's first row
        ("time", "i8"),  # and of its last
        ("start", "i8"),  # of the open event, or NEVER
        ("end", "i8"),  # the time of the first calm row since the last strange one
        ("strange", "i8"),  # rows in the event
        ("calm", "i8"),  # rows since the last strange one
        ("involved", "i8"),  # a bit for each sensor that was strange since the device last came to rest
        ("peak", "f8"),
        ("cause", FINDING),  # at the peak
    ]
)

_REST, _FROZEN_REST = 24, 4  # calm rows that close an event
_HOLDING = 0.75  # the score that keeps an event going
_BITS = 63  # more sensors than this share theirs
_SETTLED = 6  # strange rows
_WORSE = 3.0  # times an event's peak: after a calm row, this is an event of its own


class Detect(Operator):
    """Learns each device's normal, and gives events for spikes, level shifts, new shapes and broken relations.

    Normal is the range of the last months' readings, of their means and their noise, and of their distances from the
    daily and weekly pattern and from what the other columns imply. Judging starts after about 100 readings. What lasts
    or keeps returning becomes normal.

    An event is two rows with one `id`: the first when it opens, the second with its `end`, once readings have been calm
    for a while. The other columns are `kind` (`spike`, `level shift`, `shape` or `relation`), `start`, `score` and
    `detail`. The second row describes the event at its peak, so what opened as a spike may close as a level shift.
    After a calm row, another sensor or a much worse reading opens an event of its own.

    Other steps and sinks can read `NAME.scores`: the input with `score` and `alarm`. The score is 0 for nothing new,
    and 1 or more where an event opens, which `alarm` marks. The event's later rows are no news, and score below 1.

    This leaves out the readings that opened an event:

    ```yaml
    odd: {type: detect, input: meters}
    calm: {type: filter, input: odd.scores, where: not alarm}
    loads: {type: select, input: calm, columns: [load]}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """The sensors to watch together. By default, all columns of numbers."""
        train: int | None = Field(None, ge=100)
        """Take each device's first so many rows as normal, and learn no more. `alarm` then holds while an event lasts,
        and scores stay high. A column that is mostly empty trains on until it has about 100 values."""
        sensitivity: float = Field(1, gt=0)
        """Multiplies all scores. With 2, half the distance from normal opens an event."""
        at_end: bool = False
        """When the data ends, repeat each open event, still without an `end`, as it then stands."""

    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        columns = schema.numbers(settings.columns or schema.measures, "columns")
        for name in columns:
            if schema.columns[name].kind == "counter":
                raise SettingError(
                    "columns", f'"{name}" is a counter, which only rises. Put a resample step before this'
                )
        self.context, self.names, self.delay = context, list(columns), schema.delay
        self.train, self.at_end = settings.train, settings.at_end
        filled = [schema.filled(name) for name in columns]
        self.detector = Detector(list(columns.values()), filled, settings.train, settings.sensitivity)
        self.zones, self.zone_of = context.zones
        self.calendars, self.region_of = context.calendars()
        self.scores = events.Scores(schema)
        self.outputs = {"out": events.events_schema(schema), "scores": self.scores.schema}
        episode = Fixed(_EPISODE, start={"born": NEVER, "start": NEVER})
        self.layout = {"due": TIMER, "episode": episode, **self.detector.layout}  # never due, but it brings turns

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        scores = self.scores.blank(rows)
        if turn.closing:  # a bucket that the end of the data has cut short is not judged
            rows = rows.with_values(np.where(rows.time + self.delay > rows.known, np.nan, rows.values))
        places = Places(self.zones, self.zone_of.values, self.calendars.flags(rows.time), self.region_of.values)
        findings = self.detector.run(state, rows, places)
        found = _merge(state["episode"], rows, turn, findings, bool(self.train), self.at_end, scores.values[-2:])
        if not len(found):
            return {"scores": scores}
        causes = found[:, events.CAUSE :].tolist()
        said = ((*in_words(self.names, cause), self.names[int(cause[0])]) for cause in causes)
        words = (events.Words("detect", kind, f"{sentence}.", sensor) for kind, sentence, sensor in said)
        return {"scores": scores, "out": events.as_batch(found, self.name, self.context, words)}

    def remarks(self, state: State) -> list[str]:
        if not self.train:
            return []
        devices, by_sensor = self.detector.untrained(state)
        remarks = []
        if devices:
            who = "1 device has" if devices == 1 else f"{devices:,} devices have"
            remarks.append(f"{who} fewer than the {self.train:,} rows of `train`, so nothing was judged there.")
        if sparse := [name for name, count in zip(self.names, by_sensor, strict=True) if count]:
            remarks.append(f"Training needs about 100 values, so {quoted(sparse)} was not judged where it has fewer.")
        return remarks


@kernel
def _merge(
    episodes: Records, rows: Batch, turn: Turn, findings: Records, frozen: bool, at_end: bool, out: Floats
) -> Floats:
    """Write each row's score and alarm into `out`, and return the events' rows."""
    found, first = queues.zeros(1, 2), 0
    for i in range(len(turn.slots)):
        slot = turn.slots[i]
        stop, episode = run_end(rows.slot, first, slot), episodes[slot]
        for row in range(first, stop):
            time, known, score = rows.time[row], rows.known[row], findings[row].score
            episode.born, episode.time = min(episode.born, time), time
            if episode.start != NEVER and _closes(episode, findings[row], frozen):
                found = _say(found, slot, known, episode, float(episode.end if episode.calm else time))
                episode.start, episode.involved = NEVER, 0 if _has_rested(episode, frozen) else episode.involved
            opens = episode.start == NEVER and score >= 1
            if opens:
                episode.start, episode.strange, episode.peak = time, 0, 0.0
            is_open = episode.start != NEVER
            if is_open:
                _follow(episode, time, findings[row])
            if opens:
                found = _say(found, slot, known, episode, np.nan)
            out[0, row] = score / (score + episode.peak) if is_open and not (opens or frozen) else score
            out[1, row] = is_open if frozen else opens
        if turn.closing and episode.start != NEVER and (at_end or not turn.ending):
            end = np.nan if turn.ending else float(episode.end if episode.calm else episode.time)
            known = max(turn.until[i], rows.known[stop - 1]) if stop > first else turn.until[i]
            found = _say(found, slot, known, episode, end)
        first = stop
    return found[queues.head(found) : queues.tail(found)]


@hot
def _closes(episode: Record, finding: Record, frozen: bool) -> bool:
    if episode.time <= episode.start:  # two events of one start would share their id
        return False
    if not episode.calm:  # a far worse finding elsewhere would take a settled event's place in its sentence
        is_other = not _sensors_of(episode.cause) & _sensors_of(finding)
        return not frozen and is_other and episode.strange >= _SETTLED and finding.score > _WORSE * episode.peak
    is_elsewhere = finding.score >= 1 and not episode.involved & _sensors_of(finding)
    return is_elsewhere or _has_rested(episode, frozen) or (not frozen and finding.score > _WORSE * episode.peak)


@hot
def _has_rested(episode: Record, frozen: bool) -> bool:
    if frozen:
        return episode.calm >= _FROZEN_REST
    # Until the known range has caught up, the same cause would open one event after another.
    return episode.calm >= _REST and episode.time - episode.end >= ranges.span(episode.time - episode.born)


@hot
def _sensors_of(finding: Record) -> int:
    return 1 << finding.sensor % _BITS | 1 << finding.partner % _BITS


@hot
def _follow(episode: Record, time: int, finding: Record) -> None:
    if finding.score >= _HOLDING:
        episode.strange, episode.calm = episode.strange + 1, 0
        episode.involved |= _sensors_of(finding)
    elif not np.isnan(finding.score):
        episode.end, episode.calm = episode.end if episode.calm else time, episode.calm + 1
    if finding.score > episode.peak:
        episode.peak, episode.cause = finding.score, finding


@part
def _say(found: Floats, slot: int, known: int, episode: Record, end: float) -> Floats:
    at, lasted = episode.cause, 1.0 if episode.strange > LONGEST_SPIKE else 0.0
    cause = float(at.sensor), float(at.partner), float(at.view_number), at.seen, at.expected, lasted
    return events.added(found, slot, episode.time, known, episode.start, end, episode.peak, cause)
