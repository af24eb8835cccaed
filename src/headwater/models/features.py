"""The inputs of the forecaster's regression. Each says how a cell may differ from its usual value."""

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR
from headwater.models import profiles as p
from headwater.models.agenda import HOLIDAY, Agenda
from headwater.models.fence import standardized

RECENT = np.dtype(
    [
        ("time", "i8"),
        ("value", "f8"),
        ("repeats", "f8"),  # how long the value has not changed, in steps
        # Distances from the usual value: the last, the one before, and means over ever longer spans.
        ("residual", "f8"),
        ("previous", "f8"),
        ("short", "f8"),
        ("day", "f8"),
        ("week", "f8"),
        ("level", "f8"),
        ("usual_level", "f8"),
        ("error", "f8"),  # of the model's own forecast for the last reading
    ]
)

# Each feature's weight before anything is learned, and how many samples that belief is worth.
_OWN = (
    (0.0, 3.0),  # a constant
    (0.0, 10.0),  # profiles of any day: fast, slow, median
    (0.0, 10.0),
    (0.0, 10.0),
    (0.05, 10.0),  # profiles of this kind of day: last, fast, slow, median
    (0.2, 10.0),
    (0.0, 10.0),
    (0.2, 10.0),
    (0.4, 10.0),  # the weekday's offset
    (0.0, 10.0),  # last week's reading
    (0.1, 10.0),  # the neighbouring bins
    (0.0, 3.0),  # the mean of all bins
    (0.0, 10.0),  # a holiday
    (0.3, 3.0),  # the last residual: fading fast, fading slowly
    (0.1, 10.0),
    (0.0, 10.0),  # the one before
    (0.1, 10.0),  # the last few: fading slowly, lasting
    (0.0, 10.0),
    (0.2, 10.0),  # the last day's: lasting, in proportion to the usual value
    (0.0, 10.0),
    (0.0, 10.0),  # the last week's
    (0.0, 3.0),  # the last value itself: fading fast, fading slowly, stuck
    (0.0, 3.0),
    (0.7, 3.0),
    (0.0, 10.0),  # the model's last error: fading fast, fading slowly
    (0.0, 10.0),
)
_PER_FUTURE = (0.02, 1.0, 2.0, 3.0, 3.0, 3.0, 3.0, 3.0)
_PER_MEASURED = (30.0, 30.0)
OWN, PER_FUTURE, PER_MEASURED = len(_OWN), len(_PER_FUTURE), len(_PER_MEASURED)

_KNOTS = (-0.8, 0.3, 1.6)  # in spreads: where a covariate's effect may bend
_NEIGHBOURS = 3


def priors(future: int, measured: int) -> Floats:
    """Indexed [(weight, strength), feature]."""
    others = [(0.0, strength) for strength in _PER_FUTURE * future + _PER_MEASURED * measured]
    return np.ascontiguousarray(np.array([*_OWN, *others]).T)


@hot
def observe(recent: Record, count: float, cell: Record, step: int, value: float, usual: float) -> None:
    residual, passed = value - usual, max(cell.time - recent.time, 0)
    recent.repeats = recent.repeats + 1 if value == recent.value else 0.0
    recent.time, recent.value = cell.time, value
    recent.previous, recent.residual = recent.residual, residual
    day_rate = max(1 / count, min(0.3, passed / (DAY // 2 + passed)))
    week_rate = max(1 / count, min(0.1, passed / (4 * DAY + passed)))
    recent.short += passed / (passed + max(3 * step, min(12 * step, 3 * HOUR))) * (residual - recent.short)
    recent.day += day_rate * (residual - recent.day)
    recent.week += week_rate * (residual - recent.week)
    recent.level += 0.5 * week_rate * (value - recent.level) if count > 1 else value - recent.level
    recent.usual_level += day_rate * (abs(usual) - recent.usual_level)


@hot
def own(x: Floats, profiles: Floats, recent: Record, cell: Record, step: int, base: float) -> None:
    """The features that come from the device's own past."""
    place, kind, bins = p.bin_of(profiles, cell), p.kind_of(cell), len(profiles)
    row = profiles[place]
    seen, kind_seen = row[p.COUNT] > 0, row[kind + p.KIND_COUNT] > 0
    last_week = p.last_week(profiles, place, cell)
    around = p.usual(profiles, (place + 1) % bins, cell, base) + p.usual(
        profiles, (place + bins - 1) % bins, cell, base
    )
    lead = max(1.0, (cell.time - recent.time) / step)
    fast, slow = fades(lead)
    lasting = 1 / (1 + lead * step / (3 * DAY + 8 * step))
    stuck = min(recent.repeats / 6, 1.0) * (abs(recent.residual) > 1e-9 * abs(base))

    x[0] = 1.0
    x[1] = seen * (row[p.FAST] - base)
    x[2] = seen * (row[p.SLOW] - base)
    x[3] = seen * (row[p.MIDDLE] - base)
    x[4] = kind_seen * (row[kind + p.KIND_LAST] - base)
    x[5] = kind_seen * (row[kind + p.KIND_FAST] - base)
    x[6] = kind_seen * (row[kind + p.KIND_SLOW] - base)
    x[7] = kind_seen * (row[kind + p.KIND_MIDDLE] - base)
    x[8] = row[p.weekday_of(cell) + p.OFFSET]
    x[9] = 0.0 if np.isnan(last_week) else last_week - base
    x[10] = around / 2 - base
    x[11] = recent.level - base
    x[12] = (cell.day_type == HOLIDAY) * base
    x[13] = recent.residual * fast
    x[14] = recent.residual * slow
    x[15] = recent.previous * fast
    x[16] = recent.short * slow
    x[17] = recent.short * lasting
    x[18] = recent.day * lasting
    x[19] = recent.day * lasting * (min(abs(base) / recent.usual_level, 4.0) - 1) if recent.usual_level > 0 else 0.0
    x[20] = recent.week
    x[21] = (recent.value - base) * fast
    x[22] = (recent.value - base) * slow
    x[23] = (recent.value - base) * stuck
    x[24] = recent.error * fast
    x[25] = recent.error * slow


@hot
def fades(lead: float) -> tuple[float, float]:
    """How much of the present is left after some steps: of what passes quickly, and of what passes slowly."""
    fast = 3 / (2 + lead)
    return fast * fast * fast, 8 / (7 + lead)


@hot
def others(
    x: Floats, agenda: Agenda, i: int, question: int, fences: Records, profiles: Floats, changes: Floats, lead: float
) -> None:
    """The features that come from other streams. One that is missing says nothing."""
    issue, cell, place = agenda.issues[i], agenda.questions[question], OWN
    fast, slow = fades(lead)
    for c in range(len(agenda.future)):
        for j in range(place, place + PER_FUTURE):
            x[j] = 0.0
        now = standardized(fences[c], agenda.future[c, question])
        if not np.isnan(now):
            # Forecasts are often a little early or late, so the neighbouring steps count too.
            total = weights = 0.0
            for near in range(max(question - _NEIGHBOURS, issue.first), question + _NEIGHBOURS + 1):
                value = standardized(fences[c], agenda.future[c, near]) if near < issue.first + issue.count else np.nan
                if not np.isnan(value):
                    total += (_NEIGHBOURS + 1 - abs(near - question)) * value
                    weights += _NEIGHBOURS + 1 - abs(near - question)
            smooth = total / weights
            usual = standardized(fences[c], profiles[p.bin_of(profiles, cell), p.covariate_of(cell, c)])
            x[place] = agenda.future[c, question] - changes[c]
            x[place + 1] = 0.0 if np.isnan(usual) else usual
            x[place + 2] = smooth - now
            x[place + 3] = smooth * fast
            x[place + 4] = smooth * slow
            x[place + 5] = max(0.0, _KNOTS[0] - smooth)
            x[place + 6] = max(0.0, smooth - _KNOTS[1])
            x[place + 7] = max(0.0, smooth - _KNOTS[2])
        place += PER_FUTURE
    for c in range(len(agenda.measured)):
        value, fence = agenda.measured[c, i], fences[len(agenda.future) + c]
        change = 0.0 if np.isnan(standardized(fence, value)) else value - changes[len(agenda.future) + c]
        x[place], x[place + 1] = change, change * slow
        place += PER_MEASURED
