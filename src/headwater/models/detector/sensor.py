"""One column of one device: its readings become signals, which its views judge and then learn."""

import numpy as np

from headwater.core.batch import Record, Records
from headwater.core.kernel import hot, inline
from headwater.core.times import WEEK
from headwater.models import fence
from headwater.models.detector import ranges, views
from headwater.models.detector.views import VIEWS

SENSOR = np.dtype(
    [
        ("count", "f8"),
        ("born", "i8"),
        ("last", "f8"),
        ("mean", "f8"),
        ("squares", "f8"),  # the sum of squared distances from the mean
        ("steps", "f8"),  # and from the reading before
        ("block_start", "i8"),
        ("block_count", "i8"),
        ("lately_start", "i8"),
        ("lately_count", "i8"),
        ("lately_high", "f8"),
        ("lately_low", "f8"),
        ("restarts", "i8"),
        ("repeats", "i8"),  # of the last value
        ("outlying", "i8"),  # readings in a row that were strange by themselves
        ("is_frozen", "i8"),
        ("fence", fence.FENCE),
    ]
)

LONGEST_SPIKE = 5
"""In readings."""

_LATELY, _LATELY_READINGS = 2 * WEEK, 100
_MOST_PERSISTENT = 10.0  # the estimate is far too high for smooth cycles
_MOST_PATIENCE = 6
_OUTDATED = 0.1  # of the range between the records


@hot
def admits(sensor: Record, value: float) -> bool:
    """Whether a value may be learned while the known range cannot tell. The first few only set the fence up."""
    its = sensor.fence
    if fence.is_ready(its):
        return fence.admit(its, value)
    fence.seed(its, value)
    if its.spread > 0:
        its.peak = 2 * its.spread  # whatever the level: among pressures near 1013, a 0 is wild
    return False


@inline
def is_spiking(sensor: Record) -> bool:
    """Means, patterns and relations pass over a spike, or they would echo it long after."""
    return 0 < sensor.outlying <= LONGEST_SPIKE


@inline
def signals_of(sensor: Record, value: float, sound: float, usual: float, implied: float) -> tuple[float, ...]:
    """In the order of `views.VALUE` and the rest. The root keeps a single jump from passing for noise.

    `sound` is the value or, if that was wild, NaN.
    """
    roughness = np.sqrt(abs(sound - sensor.last)) if sensor.count else np.nan
    return value, roughness, sound - usual, abs(sound - usual), sound - implied


@hot
def persistence(sensor: Record, share: float) -> float:
    """About how many readings are worth one independent one: the inverse of von Neumann's ratio, doubled.

    Only a `share` of the variance counts.
    """
    return min(max(1.0, 2 * share * sensor.squares / sensor.steps), _MOST_PERSISTENT) if sensor.steps else 1.0


@hot
def learn(sensor: Record, its_views: Records, value: float, time: int, adapts: bool) -> None:
    if not sensor.count:
        sensor.born = sensor.block_start = time
        sensor.last = sensor.mean = value
    if not is_spiking(sensor):
        sensor.count += 1
        sensor.steps += (value - sensor.last) ** 2
        sensor.squares += (1 - 1 / sensor.count) * (value - sensor.mean) ** 2
        sensor.mean += (value - sensor.mean) / sensor.count
        sensor.last, sensor.repeats = value, sensor.repeats + 1 if value == sensor.last else 0
    sensor.block_count += 1
    elapsed = max(time - sensor.block_start, 0)
    if sensor.block_count >= ranges.BLOCK and elapsed >= ranges.span(time - sensor.born):
        faded = ranges.fading(elapsed, sensor.block_count) if adapts else 0.0
        for v in range(len(VIEWS)):
            ranges.end_block(its_views[v].known, faded)
        sensor.block_start, sensor.block_count = time, 0


@hot
def is_outdated(sensor: Record, known: Record, value: float, time: int) -> bool:
    """Whether the sensor has kept to a small part of its range for weeks, as after a large shift or error codes."""
    if not sensor.lately_count:
        sensor.lately_start, sensor.lately_high, sensor.lately_low = time, value, value
    sensor.lately_high, sensor.lately_low = max(sensor.lately_high, value), min(sensor.lately_low, value)
    sensor.lately_count += 1
    # A stuck value or an error code is no normal to start over from: the repair would be the strangest thing ever seen.
    is_stuck = 2 * sensor.repeats > max(sensor.lately_count, _LATELY_READINGS)
    if is_stuck or sensor.lately_high - sensor.lately_low >= _OUTDATED * (known.high.record + known.low.record):
        sensor.lately_count = 0
    # A sensor that is idle for weeks at a time, such as a rain gauge, must not start over again and again.
    patience = _LATELY * min(1 + 2 * sensor.restarts, _MOST_PATIENCE)
    return sensor.lately_count >= _LATELY_READINGS and time - sensor.lately_start >= patience


@hot
def clear(sensor: Record, its_views: Records) -> None:
    sensor.count = sensor.squares = sensor.steps = 0.0
    sensor.block_count = sensor.lately_count = sensor.outlying = 0
    sensor.fence.count = sensor.fence.refused = 0
    sensor.restarts += 1
    for v in range(len(VIEWS)):
        views.clear(its_views[v])
