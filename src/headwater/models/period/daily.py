"""What a device uses in a day, as a Kalman filter.

A day's use is a wandering level, plus a swing that fades within days, plus the effects of the kind of day, of the
temperature and of a yearly cycle. All are linear, so the use over any stretch of time is one weighted sum of the state.
An hour, a day and a month between two readings of a meter are therefore learned and forecast in the same way.

Sizes are fractions of the device's mean day.
"""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot

_HARMONICS = 4
_LEVEL, _SWING, _FREE, _REST, _COLD, _CYCLE = range(6)
_PARTS = _CYCLE + 2 * _HARMONICS

DAILY = np.dtype(
    [
        ("days", "f8"),  # how many were learned
        ("day", "i8"),  # which one the state describes
        ("size", "f8"),  # of the mean day
        ("unrest", "f8"),  # the device's variances over those assumed here
        ("drift", "f8"),  # the mean of the last few errors, in standard deviations
        ("state", "f8", (_PARTS,)),
        ("covariance", "f8", (_PARTS, _PARTS)),
        ("gain", "f8", (_PARTS,)),
    ]
)

STRETCH = np.dtype([("first", "i8"), ("days", "f8"), ("weights", "f8", (_PARTS,))])
"""Some time from a `first` local day on. Part of a day counts by its usual share of the day's use."""

# Standard deviations: of the level's daily move, of the swing, of a day's own noise, and of the hours' shares.
_WANDER, _SWING_SIZE, _NOISE, _SHARE_NOISE = 0.008, 0.07, 0.06, 0.25
_FADE = 0.82  # of the swing, each day

# Standard deviations of the state before anything is learned. The cycle's first cosine is wide and its sine narrow: it
# is expected to turn with the seasons, and its sign is left open.
_PRIOR = np.array(
    [
        *(2.0, _SWING_SIZE, 0.15, 0.03, 0.025),
        *(0.15, 0.015),
        *(0.06 / harmonic for harmonic in range(2, _HARMONICS + 1) for _ in range(2)),
    ]
)
_YEAR = 365.2425
_MIDWINTER = 20  # days into the year; in the south it is midsummer
_WINTER_COLD = 2.0  # how much colder than the year midwinter is, in the usual size of a cold spell
_WAVES = np.array(
    [
        [wave(2 * np.pi * harmonic * day / _YEAR) for harmonic in range(1, _HARMONICS + 1) for wave in (np.cos, np.sin)]
        for day in range(366)
    ]
)

_TRUSTED = 2.5  # standard deviations: a larger error moves the state no further
_LARGEST = 3.0  # standard deviations, as they count for the unrest and the drift
_UNREST_RATE, _UNREST_PRIOR, _CALMEST = 0.02, 5.0, 0.01
_DRIFT_RATE, _SHIFT, _SHIFT_GAIN = 0.5, 2.0, 0.01  # large errors of one sign mean that the level has moved
_BREAK, _BREAK_GAIN = 8.7, 0.3  # about six of the largest in a row leave no doubt


@hot
def clear(stretch: Record) -> None:
    stretch.days = 0.0
    for i in range(_PARTS):
        stretch.weights[i] = 0.0


@hot
def extend(stretch: Record, day: int, share: float, free: bool, rest: bool, hemisphere: int) -> None:
    """Add a share of a day. `rest` marks Sundays and holidays; `hemisphere` is 1 north, -1 south and 0 if unknown."""
    if stretch.days == 0:
        stretch.first = day
    stretch.days += share
    weights, waves = stretch.weights, _WAVES[int((day - _MIDWINTER) % _YEAR)]
    weights[_LEVEL] += share
    weights[_FREE] += share * free
    weights[_REST] += share * free * (1 if rest else -1)
    # So a device that uses more in a cold spell is expected to use less in summer, before it has seen one.
    weights[_COLD] += share * hemisphere * _WINTER_COLD * waves[0]
    for i in range(len(waves)):
        weights[_CYCLE + i] += share * waves[i]


@hot
def add_cold_spell(stretch: Record, cold: float) -> None:
    stretch.weights[_COLD] += stretch.days * cold


@hot
def expect(model: Record, stretch: Record) -> tuple[float, float]:
    """The use over a stretch, and its standard deviation."""
    if model.days == 0 or stretch.days == 0:
        return 0.0, 0.0
    mean, variance = _project(model, stretch)
    return mean, model.size * np.sqrt(variance * model.unrest)


@hot
def learn(model: Record, stretch: Record, used: float) -> None:
    # Zeros before the first use come from a meter that is not yet connected.
    if stretch.days == 0 or (model.days == 0 and used == 0):
        return
    seasoned, rate = model.days > 0, used / stretch.days
    if not seasoned:
        _start(model, stretch.first, rate)
    model.days += stretch.days
    model.size += min(stretch.days / min(model.days, _YEAR), 1.0) * (abs(rate) - model.size)
    _advance(model, stretch.first)
    mean, variance = _project(model, stretch)
    # Use may only have moved to another hour, so part of a day says little about the whole.
    shifting = _SHARE_NOISE**2 * stretch.days * max(1 - stretch.days, 0.0)
    surprise = (used - mean) / (model.size * np.sqrt((variance + shifting) * model.unrest)) if model.size > 0 else 0.0
    if seasoned:
        _note_surprise(model, surprise, variance / stretch.days**2, stretch.days)
        mean, variance = _project(model, stretch)
    variance = (variance + shifting) * max(1.0, abs(surprise) / _TRUSTED)
    for i in range(_PARTS):
        model.state[i] += model.gain[i] * (used - mean) / variance
        for j in range(_PARTS):
            model.covariance[i, j] -= model.gain[i] * model.gain[j] / variance


@hot
def _start(model: Record, day: int, rate: float) -> None:
    model.day, model.unrest, model.state[_LEVEL] = day, 1.0, rate
    for i in range(_PARTS):
        model.covariance[i, i] = _PRIOR[i] ** 2


@hot
def _advance(model: Record, day: int) -> None:
    passed = max(day - model.day, 0)
    kept = _FADE ** float(passed)
    model.day += passed
    model.state[_SWING] *= kept
    for i in range(_PARTS):
        model.covariance[_SWING, i] *= kept
        model.covariance[i, _SWING] *= kept
    model.covariance[_SWING, _SWING] += _SWING_SIZE**2 * (1 - kept**2)
    model.covariance[_LEVEL, _LEVEL] += _WANDER**2 * passed


@hot
def _project(model: Record, stretch: Record) -> tuple[float, float]:
    """The mean and the variance of a stretch's use. Its covariances with the state are left in `gain`."""
    days, length, lead = stretch.days, max(stretch.days, 1.0), float(max(stretch.first - model.day, 0))
    fading = (1 - _FADE**length) / (1 - _FADE) / length
    lasting = _FADE**lead * fading
    stretch.weights[_SWING] = days * lasting
    # The variance of the mean of an AR(1) process, less what the state knows of it.
    swings = (1 + _FADE - 2 * _FADE * fading) / (1 - _FADE) / length - lasting**2
    mean, variance = 0.0, days**2 * (_SWING_SIZE**2 * swings + _WANDER**2 * (lead + (length - 1) / 3))
    variance += days * _NOISE**2
    for i in range(_PARTS):
        gain = 0.0
        for j in range(_PARTS):
            gain += model.covariance[i, j] * stretch.weights[j]
        model.gain[i] = gain
        mean += stretch.weights[i] * model.state[i]
        variance += stretch.weights[i] * gain
    return mean, variance


@hot
def _note_surprise(model: Record, surprise: float, variance: float, days: float) -> None:
    surprise = min(max(surprise, -_LARGEST), _LARGEST)
    streak = surprise * model.drift
    moved = _SHIFT_GAIN * max(streak - _SHIFT, 0.0) + _BREAK_GAIN * (streak > _BREAK)
    model.covariance[_LEVEL, _LEVEL] += moved * variance
    model.drift += _DRIFT_RATE * (surprise - model.drift)
    # A long stretch is one error, however many days it holds.
    count = model.days / max(days, 1.0)
    rate = max(1 / (count + _UNREST_PRIOR), _UNREST_RATE) * min(days, 1.0)
    model.unrest = max(model.unrest * (1 + rate * (surprise**2 - 1)), _CALMEST)
