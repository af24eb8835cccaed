"""All tests of one column's values, in an order that gives a fault one name."""

import numpy as np

from headwater.core.batch import Record, Records
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR
from headwater.models.health import day, envelope, noise, pattern, repeats, trend
from headwater.models.health.finding import NO_VALUE, confirm, is_open
from headwater.models.health.usual import PEAKS, add_peak, usual_peak

PRESENCE = np.dtype([("values", "i8"), ("lacking", "i8"), ("since", "i8"), ("peaks", *PEAKS)])
SENSOR = np.dtype(
    [
        ("presence", PRESENCE),
        ("envelope", envelope.ENVELOPE),
        ("repeats", repeats.REPEATS),
        ("noise", noise.NOISE),
        ("day", day.DAY_SO_FAR),
        ("trend", trend.TREND),
        ("pattern", pattern.SHIFTS),
    ]
)

FINDINGS = 5
_PRESENCE, _RANGE, _REPEATS, _NOISE, _TREND = range(FINDINGS)

_FIRST_VALUES, _FEWEST_LACKING, _MARGIN = 8, 5.0, 2.0


@hot
def attend(sensor: Record, findings: Records, time: int, present: bool) -> None:
    """Note whether the column has a value in a row in which the device sent something."""
    presence = sensor.presence
    if present:
        if presence.lacking and presence.values:
            add_peak(presence.peaks, time, float(presence.lacking))
        presence.values, presence.lacking = presence.values + 1, 0
        return
    if not presence.lacking:
        presence.since = time
    presence.lacking += 1
    limit = max(_FEWEST_LACKING, _MARGIN * usual_peak(presence.peaks, presence.since))
    if presence.values >= _FIRST_VALUES and presence.lacking >= limit:
        facts = float(presence.lacking), 0.0, 0.0
        confirm(findings[_PRESENCE], NO_VALUE, presence.since, time, 0, presence.lacking / limit, facts)


@hot
def admit(sensor: Record, findings: Records, time: int, value: float) -> bool:
    return envelope.admit(sensor.envelope, findings[_RANGE], time, value)


@hot
def judge(sensor: Record, findings: Records, clock: Record, time: int, local: int, value: float, on_step: bool) -> None:
    """Take a value that is in range. `clock` is the device's finding for a wrong clock."""
    today, bounds = sensor.day, sensor.envelope
    number, hour, age = local // DAY, local % DAY // HOUR, time - bounds.born
    if number != today.number:
        if day.finish(today):
            trend.judge(sensor.trend, findings[_TREND], time, today.means)
            pattern.judge(sensor.pattern, clock, time, today.number, today.means)
        day.begin(today, number)
    stuck = repeats.judge(sensor.repeats, findings[_REPEATS], time, hour, age, value)
    if on_step and not stuck:  # values that lie further apart are rougher
        noise.judge(sensor.noise, findings[_NOISE], time, age, value, bounds.high - bounds.low)
    day.add(today, hour, value)
    today.spoiled |= stuck or is_open(findings[_NOISE])
