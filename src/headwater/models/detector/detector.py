"""The default anomaly detector: a row is strange if some view of some sensor leaves its known range.

Distances count in widths of that range, so a score means the same for every sensor, whatever its unit or distribution.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Batch, Floats, Ints, Record, Records
from headwater.core.kernel import hot, inline, kernel
from headwater.core.state import Fixed, Layout, State
from headwater.core.zones import to_local
from headwater.models.detector import pattern, ranges, relations, sensor, views
from headwater.models.detector.findings import FINDING
from headwater.models.detector.relations import Relations
from headwater.models.detector.views import OFF_PATTERN, OFF_RELATION, PLAIN, ROUGHNESS, VIEWS

_DEVICE = np.dtype([("rows", "i8"), ("time", "i8")])

_MARGIN = 0.18  # widths beyond the known range that score 1
_FROZEN_DOUBT = 4.0  # that of a mean of 16 readings while learning
_CROWDING = 0.3  # more margin for each e-fold of sensors, since each is a chance of a false alarm
_REACH, _TRAINING_REACH = 1.0, 10.0  # widths beyond the known range, at which a value is cut before it is learned
_FINEST = 0.01  # of the readings' range: an exact pattern or relation must not make events of rounding
_ABSURD = 1e18  # larger values are judged, but never learned
_HIGHEST_SCORE = 1000.0


class Places(NamedTuple):
    """The tables of zones and calendars, and which are each slot's."""

    zones: Ints
    zone_of: Ints
    calendars: NDArray[np.uint8]
    region_of: Ints


class _Setup(NamedTuple):
    columns: Ints
    filled: Ints
    """For each of `columns`, the column that marks made-up values, or -1."""
    train: int
    """Zero if learning never ends."""
    margin: float


class _Memory(NamedTuple):
    """The state, indexed by slot."""

    device: Records
    sensors: Records
    views: Records
    patterns: Records
    members: Records
    covariance: Floats
    weights: Floats


class _Model(NamedTuple):
    """One device's share of the state."""

    sensors: Records
    views: Records
    patterns: Records
    relations: Relations
    adapts: bool
    learns: bool


class Detector:
    def __init__(self, columns: list[int], filled: list[int], train: int | None, sensitivity: float) -> None:
        count = len(columns)
        related = count if 1 < count <= relations.MOST_SENSORS else 0
        margin = _MARGIN * (1 + _CROWDING * math.log(count)) / sensitivity
        self.setup = _Setup(np.array(columns, np.int64), np.array(filled, np.int64), train or 0, margin)
        self.layout: Layout = {
            "model device": Fixed(_DEVICE),
            "model sensors": Fixed(sensor.SENSOR, (count,)),
            "model views": Fixed(views.VIEW, (count, len(VIEWS))),
            "model patterns": Fixed(pattern.PATTERN, (count,)),
            "model members": Fixed(relations.MEMBER, (related,)),
            "model covariance": Fixed(float, (related, related)),
            "model weights": Fixed(float, (related, related)),
        }

    def run(self, state: State, rows: Batch, places: Places) -> Records:
        """Each row's `FINDING`. A score of 1 is worth an alarm, and a row without any value has NaN."""
        memory, findings = _Memory(*(state[f"model {name}"] for name in _Memory._fields)), np.zeros(rows.size, FINDING)
        _run(memory, rows, places, self.setup, np.empty((2, len(self.setup.columns))), findings)
        return findings


@kernel
def _run(memory: _Memory, rows: Batch, places: Places, setup: _Setup, scratch: Floats, findings: Records) -> None:
    _judge_rows(memory, rows, places, setup, scratch[0], scratch[1], findings)


@hot
def _judge_rows(
    memory: _Memory, rows: Batch, places: Places, setup: _Setup, raw: Floats, tame: Floats, findings: Records
) -> None:
    for row in range(len(rows.slot)):
        slot, time, finding = rows.slot[row], rows.time[row], findings[row]
        device, adapts = memory.device[slot], setup.train == 0
        related = Relations(memory.members[slot], memory.covariance[slot], memory.weights[slot])
        learns = adapts or device.rows < setup.train
        model = _Model(memory.sensors[slot], memory.views[slot], memory.patterns[slot], related, adapts, learns)
        if _read(model, rows, row, setup, raw, tame):
            local = to_local(places.zones[places.zone_of[slot]], time)
            moment = pattern.moment_of(local, places.calendars[places.region_of[slot]])
            relations.observe(related, tame)
            _judge(model, raw, tame, moment, setup.margin, finding)
            if learns:
                _learn(model, tame, time, max(time - device.time, 0))
        else:
            finding.score = np.nan
        device.rows, device.time = device.rows + 1, time
        if learns and (device.rows % ranges.BLOCK == 0 or device.rows == setup.train):
            relations.refit(related)
        if device.rows == setup.train:
            _freeze(model)


@inline
def _read(model: _Model, rows: Batch, row: int, setup: _Setup, raw: Floats, tame: Floats) -> bool:
    """Fetch a row's values as they are, and as they can safely be learned. Say whether there are any."""
    found, reach = False, _TRAINING_REACH if model.learns and not model.adapts else _REACH
    for i in range(len(raw)):
        value = rows.values[setup.columns[i], row]
        is_real = np.isfinite(value) and not (setup.filled[i] >= 0 and rows.values[setup.filled[i], row] > 0)
        raw[i] = value if is_real else np.nan
        tame[i] = ranges.within(model.views[i, PLAIN].known, value, reach) if abs(raw[i]) < _ABSURD else np.nan
        found |= is_real
    return found


@inline
def _judge(model: _Model, raw: Floats, tame: Floats, moment: pattern.Moment, margin: float, finding: Record) -> None:
    """Move every view on by this row, and keep the strangest."""
    strongest = 0.0
    for i in range(len(raw)):
        if np.isnan(raw[i]):
            continue
        usual, implied = pattern.usual(model.patterns[i], moment, model.adapts), relations.implied(model.relations, i)
        signals = sensor.signals_of(model.sensors[i], tame[i], tame[i] != raw[i], usual, implied)
        finest = _FINEST * ranges.width(model.views[i, PLAIN].known)
        for v in range(len(VIEWS)):
            view, (signal, length) = model.views[i, v], VIEWS[v]
            if not np.isnan(signals[signal]):
                views.follow(view, signals[signal], length, model.learns)
            elif v != PLAIN:
                continue
            seen = raw[i] if v == PLAIN else view.mean
            doubt = np.sqrt(length) if model.adapts else _frozen_doubt(model.sensors[i], signal, length)
            score = views.strangeness(view, seen, 0.0 if signal == ROUGHNESS else finest, doubt) / margin
            if score == 0 or (model.learns and not model.adapts):
                continue
            finding.score = max(finding.score, min(score, _HIGHEST_SCORE))
            # A reading out of all range also breaks patterns and relations, but is the plainer explanation.
            strength = score + _HIGHEST_SCORE if v == PLAIN and score >= 1 else min(score, _HIGHEST_SCORE)
            if strength > strongest:
                strongest, finding.sensor, finding.view_number = strength, i, v
                finding.seen, finding.expected = _contrast(view, signal, seen, raw[i], usual, implied)
                finding.partner = model.relations.members[i].partner if signal == OFF_RELATION else i
        if not model.learns and not np.isnan(tame[i]):
            model.sensors[i].last = tame[i]


@hot
def _frozen_doubt(its: Record, signal: int, length: int) -> float:
    """A range that can no longer grow needs more room: for long means, and around a sensor that wanders."""
    return max(length / _FROZEN_DOUBT, 0.0 if signal == ROUGHNESS else _FROZEN_DOUBT * sensor.persistence(its))


@hot
def _contrast(
    view: Record, signal: int, seen: float, reading: float, usual: float, implied: float
) -> tuple[float, float]:
    if signal in (OFF_PATTERN, OFF_RELATION):
        return reading, usual if signal == OFF_PATTERN else implied
    return seen, view.known.high.limit if seen > view.known.high.limit else -view.known.low.limit


@inline
def _learn(model: _Model, tame: Floats, time: int, elapsed: int) -> None:
    relations.learn(model.relations, tame, ranges.fading(elapsed, 1) if model.adapts else 0.0)
    for i in range(len(tame)):
        if not np.isnan(tame[i]):
            pattern.note(model.patterns[i], tame[i])
            sensor.learn(model.sensors[i], model.views[i], tame[i], time, model.adapts)
            if model.adapts and sensor.is_outdated(model.sensors[i], model.views[i, PLAIN].known, tame[i], time):
                _start_over(model, i)


@hot
def _start_over(model: _Model, i: int) -> None:
    sensor.clear(model.sensors[i], model.views[i])
    pattern.clear(model.patterns[i])
    relations.clear(model.relations)
    for other in range(len(model.sensors)):
        for v in range(len(VIEWS)):
            if VIEWS[v][0] == OFF_RELATION:
                views.clear(model.views[other, v])


@hot
def _freeze(model: _Model) -> None:
    for i in range(len(model.sensors)):
        for v in range(len(VIEWS)):
            ranges.freeze(model.views[i, v].known)
