from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Record, Records
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, kernel, part
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.settings import Several
from headwater.core.state import Fixed, State
from headwater.core.times import NEVER
from headwater.models.detector import ranges
from headwater.models.detector.detector import Detector, Places
from headwater.models.detector.findings import FINDING, in_words
from headwater.operators.events import events

_EPISODE = np.dtype(
    [
        ("born", "i8"),  # the time of the device's first row
        ("start", "i8"),  # of the open event, or NEVER
        ("end", "i8"),  # the time of the first calm row since the last strange one
        ("strange", "i8"),  # rows in the event
        ("calm", "i8"),  # rows since the last strange one
        ("peak", "f8"),
        ("cause", FINDING),  # at the peak
    ]
)

_REST, _FROZEN_REST = 24, 4  # calm rows that close an event
_HOLDING = 0.75  # the score that keeps an event going
_LASTING = 6  # strange rows: more than a spike
_WORSE = 3.0  # times an event's peak: after a calm row, this is an event of its own


class Detect(Operator):
    """Learns each device's normal, and gives events for spikes, level shifts, new shapes and broken relations.

    Normal is the range of the last months' readings, of their means and their noise, and of their distances from the
    daily and weekly pattern and from what the other columns imply. Judging starts after about 100 readings. What lasts
    or keeps returning becomes normal.

    An event is two rows with one `id`: the first when it opens, the second with its `end`, once readings have been calm
    for a while. The other columns are `kind` (`spike`, `level shift`, `shape` or `relation`), `start`, `score` and
    `detail`. The second row describes the event at its peak, so what opened as a spike may close as a level shift.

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
        and scores stay high."""
        sensitivity: float = Field(1, gt=0)
        """Multiplies all scores. With 2, half the distance from normal opens an event."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        columns = schema.numbers(settings.columns or schema.measures, "columns")
        for name in columns:
            if schema.columns[name].kind == "counter":
                raise SettingError(
                    "columns", f'"{name}" is a counter, which only rises. Put a resample step before this'
                )
        self.context, self.names, self.frozen = context, list(columns), settings.train is not None
        filled = [schema.filled(name) for name in columns]
        self.detector = Detector(list(columns.values()), filled, settings.train, settings.sensitivity)
        self.zones, self.zone_of = context.zones
        self.calendars, self.region_of = context.calendars()
        self.scores = events.Scores(schema)
        self.outputs = {"out": events.events_schema(schema), "scores": self.scores.schema}
        self.layout = {"episode": Fixed(_EPISODE, start={"born": NEVER, "start": NEVER}), **self.detector.layout}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        places = Places(self.zones, self.zone_of.values, self.calendars.flags(rows.time), self.region_of.values)
        findings, scores = self.detector.run(state, rows, places), self.scores.blank(rows)
        found = _merge(state["episode"], rows, findings, self.frozen, scores.values[-2:])
        if not len(found):
            return {"scores": scores}
        causes = found[:, events.CAUSE :].tolist()
        said = ((*in_words(self.names, cause), self.names[int(cause[0])]) for cause in causes)
        words = (events.Words("detect", kind, f"{sentence}.", sensor) for kind, sentence, sensor in said)
        return {"scores": scores, "out": events.as_batch(found, self.name, self.context, words)}


@kernel
def _merge(episodes: Records, rows: Batch, findings: Records, frozen: bool, out: Floats) -> Floats:
    """Write each row's score and alarm into `out`, and return the events' rows."""
    found = queues.zeros(1, 2)
    for row in range(len(rows.slot)):
        episode, time, score = episodes[rows.slot[row]], rows.time[row], findings[row].score
        episode.born = min(episode.born, time)
        if episode.start != NEVER and _closes(episode, time, score, frozen):
            found = _say(found, rows, row, episode, float(episode.end))
            episode.start = NEVER
        opens = episode.start == NEVER and score >= 1
        if opens:
            episode.start, episode.strange, episode.peak = time, 0, 0.0
        is_open = episode.start != NEVER
        if is_open:
            _follow(episode, time, findings[row])
        if opens:
            found = _say(found, rows, row, episode, np.nan)
        out[0, row] = score / (score + episode.peak) if is_open and not (opens or frozen) else score
        out[1, row] = is_open if frozen else opens
    return found[queues.head(found) : queues.tail(found)]


@hot
def _closes(episode: Record, time: int, score: float, frozen: bool) -> bool:
    if not episode.calm or time <= episode.start:  # two events of one start would share their id
        return False
    if frozen:
        return episode.calm >= _FROZEN_REST
    # Until the known range has caught up, the same cause would open one event after another.
    rested = episode.calm >= _REST and time - episode.end >= ranges.span(time - episode.born)
    return rested or score > _WORSE * episode.peak


@hot
def _follow(episode: Record, time: int, finding: Record) -> None:
    if finding.score >= _HOLDING:
        episode.strange, episode.calm = episode.strange + 1, 0
    elif not np.isnan(finding.score):
        episode.end, episode.calm = episode.end if episode.calm else time, episode.calm + 1
    if finding.score > episode.peak:
        episode.peak, episode.cause = finding.score, finding


@part
def _say(found: Floats, rows: Batch, row: int, episode: Record, end: float) -> Floats:
    at, lasted = episode.cause, 1.0 if episode.strange >= _LASTING else 0.0
    cause = float(at.sensor), float(at.partner), float(at.view_number), at.seen, at.expected, lasted
    return events.added(found, rows.slot[row], rows.time[row], rows.known[row], episode.start, end, episode.peak, cause)
