"""All tests of one column's values, in an order that gives a fault one name."""

import numpy as np

from headwater.core.batch import Record, Records
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR
from headwater.models.health import day, envelope, noise, pattern, repeats, trend
from headwater.models.health.finding import CLEAR, FOUND, JOINED, NO_VALUE, TOLD, confirm, is_open
from headwater.models.health.usual import PEAKS, add_peak, repeated_peak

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
_PRESENCE, RANGE, _REPEATS, _NOISE, _TREND = range(FINDINGS)

_FIRST_VALUES, _FEWEST_LACKING, _MARGIN = 8, 5.0, 2.0
_FEWEST_JOINED, _SHARE_JOINED = 3, 1 / 3  # of the columns that vary
_NEARLY = 0.5  # of the limit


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
    limit = max(_FEWEST_LACKING, _MARGIN * repeated_peak(presence.peaks, presence.since))
    if presence.values >= _FIRST_VALUES and presence.lacking >= limit:
        facts = float(presence.lacking), 0.0, 0.0
        confirm(findings[_PRESENCE], NO_VALUE, presence.since, time, 0, presence.lacking / limit, facts)


@hot
def judge(
    sensor: Record, findings: Records, clock: Record, time: int, local: int, free: bool, value: float, on_step: bool
) -> None:
    """Take a value that is in range. `clock` is the device's finding for a wrong clock."""
    today, bounds = sensor.day, sensor.envelope
    number, hour, age = local // DAY, local % DAY // HOUR, time - bounds.born
    if number != today.number:
        if day.finish(today):
            trend.judge(sensor.trend, findings[_TREND], time, today.means)
            pattern.judge(sensor.pattern, clock, time, today.free, today.means)
        day.begin(today, number, free)
    stuck = repeats.judge(sensor.repeats, findings[_REPEATS], time, hour, age, value)
    if on_step and not stuck:  # values that lie further apart are rougher
        noise.judge(sensor.noise, findings[_NOISE], time, age, value, bounds.high - bounds.low)
    day.add(today, hour, value)
    today.spoiled |= stuck or is_open(findings[_NOISE])


@hot
def _is_untold(finding: Record) -> bool:
    return is_open(finding) and finding.status != TOLD


@hot
def join(sensors: Records, findings: Records, test: int, time: int) -> None:
    """Make one fault of what a test finds in many columns at once. The device's `findings` lead each column's."""
    joint, members, varying = findings[test], 0, 0
    for place in range(len(sensors)):
        finding, sensor = findings[(place + 1) * FINDINGS + test], sensors[place]
        if finding.status == JOINED and time > finding.expires:
            finding.status = CLEAR
        nearly = test == _REPEATS and not is_open(finding) and sensor.repeats.excess > _NEARLY
        members += nearly or _is_untold(finding)
        varying += sensor.envelope.low < sensor.envelope.high
    together = members >= (_FEWEST_JOINED if is_open(joint) else max(_FEWEST_JOINED, _SHARE_JOINED * varying))
    for place in range(len(sensors)):
        finding = findings[(place + 1) * FINDINGS + test]
        if _is_untold(finding) and finding.last == time:
            finding.status = JOINED if together else FOUND
            if together:
                facts = float(members), float(time - finding.start), 0.0
                confirm(joint, finding.cause, finding.start, time, finding.expires - time, finding.excess, facts)
