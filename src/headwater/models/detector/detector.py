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
from headwater.models.detector.views import MISFIT, OFF_PATTERN, OFF_RELATION, PATTERNED, PLAIN, ROUGHNESS, VIEWS

_DEVICE = np.dtype([("rows", "i8"), ("time", "i8")])

_MARGIN = 0.18  # widths beyond the known range that score 1
_SPIKE = 0.5  # widths: a reading nearer than this leaves little echo, and is learned like any other
_FROZEN_DOUBT = 4.0  # that of a mean of 16 readings while learning
_CROWDING = 0.3  # more margin for each e-fold of sensors, since each is a chance of a false alarm
_REACH, _TRAINING_REACH = 1.0, 10.0  # widths beyond the known range, at which a value is cut before it is learned
_FINEST = 0.01  # of the readings' range: an exact pattern or relation must not make events of rounding
_ABSURD = 1e18  # larger values are judged, but never learned
_HIGHEST_SCORE = 1000.0
_FROM_CONSTANT = 2.0  # widths: the most that a change counts for, if the sensor has never moved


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


class _Values(NamedTuple):
    """One row's, by sensor."""

    raw: Floats
    tame: Floats
    """As ranges and means can safely learn them."""
    sound: Floats
    """Without the wild ones."""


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
        _run(memory, rows, places, self.setup, _Values(*np.empty((3, len(self.setup.columns)))), findings)
        return findings

    def untrained(self, state: State) -> tuple[int, Ints]:
        """How many devices are still in training and, among the others, for how many each sensor is."""
        rows, sensors = state["model device"]["rows"], state["model sensors"]
        trained = sensors[rows >= self.setup.train]
        waiting = (trained["is_frozen"] == 0) & (trained["fence"]["count"] > 0)
        return int(((rows > 0) & (rows < self.setup.train)).sum()), waiting.sum(axis=0)


@kernel
def _run(memory: _Memory, rows: Batch, places: Places, setup: _Setup, values: _Values, findings: Records) -> None:
    _judge_rows(memory, rows, places, setup, values, findings)


@hot
def _judge_rows(
    memory: _Memory, rows: Batch, places: Places, setup: _Setup, values: _Values, findings: Records
) -> None:
    for row in range(len(rows.slot)):
        slot, time, finding = rows.slot[row], rows.time[row], findings[row]
        device, adapts = memory.device[slot], setup.train == 0
        related = Relations(memory.members[slot], memory.covariance[slot], memory.weights[slot])
        relates = adapts or device.rows < setup.train
        model = _Model(memory.sensors[slot], memory.views[slot], memory.patterns[slot], related, adapts)
        if _read(model, rows, row, setup, values):
            local = to_local(places.zones[places.zone_of[slot]], time)
            moment = pattern.moment_of(local, places.calendars[places.region_of[slot]])
            relations.observe(related, values.sound)
            has_spike = _judge(model, values, moment, setup.margin, finding)
            if relates and not has_spike:
                relations.learn(related, values.sound, ranges.fading(max(time - device.time, 0), 1) if adapts else 0.0)
            _learn(model, values, time)
        else:
            finding.score = np.nan
        device.rows, device.time = device.rows + 1, time
        if relates and (device.rows % ranges.BLOCK == 0 or device.rows == setup.train):
            relations.refit(related)
        if not adapts and device.rows >= setup.train:
            _freeze(model)


@inline
def _read(model: _Model, rows: Batch, row: int, setup: _Setup, values: _Values) -> bool:
    """Fetch a row's values, and say whether there are any."""
    found = False
    for i in range(len(values.raw)):
        value, its, known = rows.values[setup.columns[i], row], model.sensors[i], model.views[i, PLAIN].known
        is_real = np.isfinite(value) and not (setup.filled[i] >= 0 and rows.values[setup.filled[i], row] > 0)
        values.raw[i], values.tame[i], values.sound[i] = value if is_real else np.nan, np.nan, np.nan
        found |= is_real
        trains = not (model.adapts or its.is_frozen)
        is_fenced = trains or known.blocks < views.FEWEST_BLOCKS
        if abs(values.raw[i]) < _ABSURD and (not is_fenced or sensor.admits(its, value)):
            near = ranges.within(known, value, _REACH)
            values.tame[i] = ranges.within(known, value, _TRAINING_REACH) if trains else near
            values.sound[i] = value if near == value else np.nan
    return found


@inline
def _judge(model: _Model, values: _Values, moment: pattern.Moment, margin: float, finding: Record) -> bool:
    """Move every view on by this row, keep the strangest, and say whether any sensor has a spike."""
    strongest, has_spike = 0.0, False
    for i in range(len(values.raw)):
        raw, its, plain = values.raw[i], model.sensors[i], model.views[i, PLAIN].known
        if np.isnan(raw):
            continue
        usual, implied = pattern.usual(model.patterns[i], moment, model.adapts), relations.implied(model.relations, i)
        signals = sensor.signals_of(its, values.tame[i], values.sound[i], usual, implied)
        finest, farthest = _FINEST * ranges.width(plain), _FROM_CONSTANT if ranges.is_point(plain) else np.inf
        before, its.outlying = its.outlying, 0
        for v in range(len(VIEWS)):
            view, (signal, length) = model.views[i, v], VIEWS[v]
            if np.isnan(signals[signal]) and v != PLAIN:
                continue
            if not np.isnan(signals[signal]) and (length == 1 or not sensor.is_spiking(its)):
                views.follow(view, signals[signal], length, not its.is_frozen)
            seen = raw if v == PLAIN else view.mean
            doubt = _frozen_doubt(its, model.views[i], v) if its.is_frozen else np.sqrt(length)
            widths = views.strangeness(view, seen, 0.0 if signal == ROUGHNESS else finest, farthest, doubt)
            if length == 1 and widths >= _SPIKE:
                its.outlying = before + 1
            if widths == 0 or not (model.adapts or its.is_frozen):
                continue
            score = min(widths / margin, _HIGHEST_SCORE)
            finding.score = max(finding.score, score)
            # A reading out of all range also breaks patterns and relations, but is the plainer explanation.
            strength = widths / margin + _HIGHEST_SCORE if v == PLAIN and score >= 1 else score
            if strength > strongest:
                strongest, finding.sensor, finding.view_number = strength, i, v
                finding.seen, finding.expected = _contrast(view, v, seen, raw, usual, implied)
                finding.partner = model.relations.members[i].partner if signal == OFF_RELATION else i
        has_spike |= sensor.is_spiking(its)
    return has_spike


@inline
def _frozen_doubt(its: Record, its_views: Records, v: int) -> float:
    """A range that can no longer grow needs more room: for long means, and around a sensor that wanders."""
    (signal, length), plain, patterned = VIEWS[v], its_views[PLAIN].known, its_views[PATTERNED].known
    if signal == ROUGHNESS:
        return length / _FROZEN_DOUBT
    if v == PLAIN and ranges.excess(plain, its.last, 0.0) <= 0:  # it has jumped out of its range, and not wandered
        return _FROZEN_DOUBT
    share = (ranges.width(patterned) / ranges.width(plain)) ** 2 if signal in (OFF_PATTERN, MISFIT) else 1.0
    return max(length / _FROZEN_DOUBT, _FROZEN_DOUBT * sensor.persistence(its, share))


@hot
def _contrast(view: Record, v: int, seen: float, reading: float, usual: float, implied: float) -> tuple[float, float]:
    signal, length = VIEWS[v]
    if length == 1 and v != PLAIN:
        return reading, usual if signal == OFF_PATTERN else implied
    return seen, view.known.high.limit if seen > view.known.high.limit else -view.known.low.limit


@inline
def _learn(model: _Model, values: _Values, time: int) -> None:
    for i in range(len(values.tame)):
        value, its = values.tame[i], model.sensors[i]
        if np.isnan(value):
            continue
        if its.is_frozen:
            its.last = its.last if sensor.is_spiking(its) else value
            continue
        if not (np.isnan(values.sound[i]) or sensor.is_spiking(its)):
            pattern.note(model.patterns[i], value)
        sensor.learn(its, model.views[i], value, time, model.adapts)
        if model.adapts and sensor.is_outdated(its, model.views[i, PLAIN].known, value, time):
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


@inline
def _freeze(model: _Model) -> None:
    """A sensor with too few values to judge by trains on. Freezing takes in at least one more block."""
    for i in range(len(model.sensors)):
        if not model.sensors[i].is_frozen and model.views[i, PLAIN].known.blocks + 1 >= views.FEWEST_BLOCKS:
            model.sensors[i].is_frozen = True
            for v in range(len(VIEWS)):
                ranges.freeze(model.views[i, v].known)
