"""One device's model: it learns what was used between two moments, and says what to expect between two others."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headwater.core import days
from headwater.core.batch import Ints, Record, Records
from headwater.core.kernel import hot
from headwater.core.state import Fixed, State
from headwater.core.times import DAY, DAYS, HOUR, MONTHS, Period
from headwater.core.zones import next_boundary, to_local, weekday_of
from headwater.models.fence import FENCE
from headwater.models.period import daily, hours, spells

_LESSON = np.dtype([("used", "f8"), ("midnight", "i8"), ("free", "i8"), ("taught", "i8"), ("signed", "i8")])
"""The readings of the open day; whether there ever were any; and whether the device has ever given back."""

LAYOUT = {
    "daily": Fixed(daily.DAILY),
    "hours": Fixed(hours.HOURS),
    "spells": Fixed(spells.SPELLS),
    "temperatures": Fixed(FENCE),
    "lesson": Fixed(_LESSON),
    "today": Fixed(daily.STRETCH),
}

_SUNDAY = 6
_YEAR = Period(MONTHS, 12).length
_LONGEST_FOR_HOURS, _LONGEST_FOR_WEATHER = 13 * HOUR, 36 * HOUR

# Real use wanders more than the filter assumes, so the interval takes more standard deviations the further it looks.
_REACH, _REACH_GROWTH = 1.9, 0.1


class Models(NamedTuple):
    """The parts of `LAYOUT`, and room to work in."""

    daily: Records
    hours: Records
    spells: Records
    temperatures: Records
    lesson: Records
    today: Records
    draft: Records
    stretch: Records


class Place(NamedTuple):
    zone: Ints
    calendar: NDArray[np.uint8]


def models_in(state: State) -> Models:
    room = {"draft": np.zeros(1, daily.DAILY), "stretch": np.zeros(1, daily.STRETCH)}
    return Models(**{name: state[name] for name in LAYOUT}, **room)


@hot
def learn(models: Models, slot: int, place: Place, start: int, end: int, used: float, temperature: float) -> None:
    lesson, today = models.lesson[slot], models.today[slot]
    if today.days > 0 and (start >= lesson.midnight or end - start > _LONGEST_FOR_WEATHER):
        _end_day(models, slot)
    if today.days == 0:
        lesson.midnight = next_boundary(place.zone, start + 1, Period(DAYS, 1), 0)
        lesson.free = days.flags_of(place.calendar, to_local(place.zone, start) // DAY) != 0
    lesson.used, lesson.taught = lesson.used + used, 1
    _cover(today, models.hours[slot], place, start, end, used if end - start <= _LONGEST_FOR_HOURS else np.nan)
    if end - start <= _LONGEST_FOR_WEATHER:
        spells.note(models.spells[slot], models.temperatures[slot], temperature, float(end - start))
    if end >= lesson.midnight:
        _end_day(models, slot)


@hot
def expect(models: Models, slot: int, place: Place, start: int, end: int) -> tuple[float, float, float]:
    """The mean use between two moments, its standard deviation, and that time's weight in days."""
    # The open day counts at once, but is learned for good only when it is complete.
    models.draft[0] = models.daily[slot]
    draft, stretch, lesson = models.draft[0], models.stretch[0], models.lesson[slot]
    daily.learn(draft, models.today[slot], lesson.used)
    daily.clear(stretch)
    _cover(stretch, models.hours[slot], place, start, end, np.nan)
    mean, deviation = daily.expect(draft, stretch)
    return mean if _is_signed(lesson) else max(mean, 0.0), deviation, stretch.days


@hot
def bounds(models: Models, slot: int, mean: float, deviation: float, length: float) -> tuple[float, float, float]:
    """The median and the 90% interval. Use that cannot be negative is skewed like a log-normal variable."""
    reach = deviation * _REACH * max(length, 1.0) ** _REACH_GROWTH
    if _is_signed(models.lesson[slot]):
        return mean, mean - reach, mean + reach
    if mean == 0:
        return 0.0, 0.0, reach
    median = mean / np.sqrt(1 + min(deviation / mean, 1.0) ** 2)
    return median, median * np.exp(-reach / mean), mean + reach


@hot
def is_taught(models: Models, slot: int) -> bool:
    return models.lesson[slot].taught != 0


@hot
def _is_signed(lesson: Record) -> bool:
    return lesson.signed != 0 or lesson.used < 0


@hot
def _end_day(models: Models, slot: int) -> None:
    lesson, today = models.lesson[slot], models.today[slot]
    daily.add_cold_spell(today, spells.end_day(models.spells[slot]))
    daily.learn(models.daily[slot], today, lesson.used)
    hours.end_day(models.hours[slot], lesson.free != 0)
    daily.clear(today)
    lesson.signed, lesson.used = _is_signed(lesson), 0.0


@hot
def _cover(stretch: Record, profile: Record, place: Place, start: int, end: int, used: float) -> None:
    """Add the time between two moments to a stretch. What was `used` in it, unless NaN, is noted for its hours."""
    hemisphere, moment = _hemisphere(place.zone, start), start
    while moment < end:
        local = to_local(place.zone, moment)
        day, clock = divmod(local, DAY)
        flags = days.flags_of(place.calendar, day)
        if clock == 0 and moment + DAY <= end and to_local(place.zone, moment + DAY) == local + DAY:
            length, share = DAY, 1.0
        else:
            length = min(HOUR - clock % HOUR, end - moment)
            share = hours.share(profile, flags != 0, clock // HOUR) * length / HOUR
            if not np.isnan(used):
                hours.note(profile, clock // HOUR, length / HOUR, used * length / (end - start))
        rest = (flags & days.HOLIDAY) != 0 or weekday_of(day) == _SUNDAY
        daily.extend(stretch, day, share, flags != 0, rest, hemisphere)
        moment += length


@hot
def _hemisphere(zone: Ints, moment: int) -> int:
    """Clocks are ahead in summer. Where they do not change, the answer is 0."""
    january = moment - moment % _YEAR
    july = january + _YEAR // 2
    return np.sign((to_local(zone, july) - july) - (to_local(zone, january) - january))
