"""How often a device reports: whether that has changed, and how long a wait is too long."""

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Record
from headwater.core.days import flags_of
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR, MINUTE, WEEK
from headwater.models.health.finding import INTERVAL, confirm, is_normal_by_now, is_open
from headwater.models.health.usual import PEAKS, add_peak, repeated_peak, usual_peak

RHYTHM = np.dtype(
    [
        ("gaps", "i8"),
        ("step", "i8"),
        ("regular", "f8"),  # the share of gaps that are about one step
        ("gap", "i8"),
        ("odd", "i8"),  # gaps in a row that are like each other, but not like the step
        ("odd_since", "i8"),
        ("wait", "i8"),  # between the last two rows, by when they were heard
        ("pause", "i8"),  # the last long wait
        ("pause_start", "i8"),
        ("closed", "i8"),  # above zero if it pauses on free days, which then do not count as waiting
        ("peaks", *PEAKS),  # of the waits that are the device's habit
    ]
)

CALENDAR_REACH = 4 * WEEK
"""How far from a row free days are looked up."""

_FIRST_GAPS = 8
_MOST_VOTES = 2  # for or against being closed on free days
_MEMORY = 200  # gaps
_REGULAR = 0.75
_OTHER_STEP, _LIKE = 1.4, 1.25  # ratios of lengths
_FEWEST_ODD = 6
_BUNDLED = 0.25  # of the distance between the stamps
_STEPS_OF_SILENCE, _SHORTEST_SILENCE = 4.5, MINUTE
_MARGIN, _IRREGULAR_MARGIN = 1.5, 2.5  # times the usual long wait


@hot
def judge(rhythm: Record, finding: Record, time: int, gap: int, recent_step: int) -> None:
    """Take the distance between two stamps, and the step that the latest stamps suggest."""
    rhythm.gaps += 1
    unsettled = rhythm.gaps <= _FIRST_GAPS or rhythm.regular < _REGULAR
    if unsettled or is_normal_by_now(finding, time):
        rhythm.step = recent_step
    on_step = _ratio(gap, rhythm.step) < _OTHER_STEP
    if on_step or _ratio(gap, rhythm.gap) > _LIKE:
        rhythm.odd, rhythm.odd_since = 0, time - gap
    rhythm.odd, rhythm.gap = rhythm.odd + (not on_step), gap
    if rhythm.odd >= _FEWEST_ODD and not unsettled:
        excess, quiet = _ratio(gap, rhythm.step) / _OTHER_STEP, 4 * _FEWEST_ODD * max(gap, rhythm.step)
        confirm(finding, INTERVAL, rhythm.odd_since, time, quiet, excess, (float(gap), float(rhythm.step), 0.0))
    if not is_open(finding) and (rhythm.odd <= 1 or unsettled):
        rhythm.regular += (on_step - rhythm.regular) / min(rhythm.gaps, _MEMORY)


@hot
def hear(rhythm: Record, calendar: NDArray[np.uint8], local: int, moment: int, wait: int) -> None:
    """Take the wait for a row. A regular device's gaps are faults, unless they recur, as an inverter's nights do."""
    if wait <= _BUNDLED * rhythm.gap:  # it came in a bundle with the row before
        return
    began, habit = moment - wait, rhythm.regular < _REGULAR
    wait = rhythm.wait = _working_wait(rhythm, calendar, local, wait)
    if wait > _STEPS_OF_SILENCE * rhythm.step:
        same_hour = rhythm.pause > 0 and (began - rhythm.pause_start + HOUR) % DAY <= 2 * HOUR
        same_length = rhythm.pause > 0 and _ratio(wait, rhythm.pause) < _LIKE
        habit |= same_hour or same_length
        if same_hour and same_length and began - rhythm.pause_start < WEEK + DAY:  # a schedule: twice is enough
            add_peak(rhythm.peaks, moment, float(rhythm.pause))
        rhythm.pause, rhythm.pause_start = wait, began
    if habit:
        add_peak(rhythm.peaks, moment, float(wait))


@hot
def _working_wait(rhythm: Record, calendar: NDArray[np.uint8], local: int, wait: int) -> int:
    """Learn whether the device is heard around noon on free days. If it is not, leave them out of the wait."""
    start, free, over_noon = local - min(wait, CALENDAR_REACH), 0, False
    for day in range(start // DAY, local // DAY + 1):
        if flags_of(calendar, day):
            free += min(local, (day + 1) * DAY) - max(start, day * DAY)
            over_noon |= start < day * DAY + DAY // 2 <= local
    if over_noon:
        vote = 1 if free >= DAY and wait > _OTHER_STEP * rhythm.step else -1
        rhythm.closed = min(max(rhythm.closed + vote, -_MOST_VOTES), _MOST_VOTES)
    return max(wait - free, 1) if rhythm.closed > 0 else wait


@hot
def patience(rhythm: Record, calendar: NDArray[np.uint8], local: int, moment: int) -> int:
    """How long the next row may take. Zero while that is not known."""
    if rhythm.gaps < _FIRST_GAPS:
        return 0
    if rhythm.regular < _REGULAR:
        usual = _IRREGULAR_MARGIN * usual_peak(rhythm.peaks, moment)
    else:
        usual = _MARGIN * repeated_peak(rhythm.peaks, moment)
    # After one long wait the next may be as long: that is a new interval, and not a row of silences.
    longest = max(usual, _MARGIN * rhythm.wait)
    end, day = local + int(max(_STEPS_OF_SILENCE * rhythm.step, longest, _SHORTEST_SILENCE)), local // DAY
    while rhythm.closed > 0 and day * DAY <= min(end, local + CALENDAR_REACH):
        if flags_of(calendar, day):
            end += (day + 1) * DAY - max(local, day * DAY)
        day += 1
    return end - local


@hot
def _ratio(one: int, other: int) -> float:
    return max(one, other) / min(one, other)
