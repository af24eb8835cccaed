"""A device's step, and the grid that its readings lie on, from its own past stamps."""

import numpy as np

from headwater.core.batch import Ints, Record
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR, MINUTE, SECOND, WEEK
from headwater.core.zones import from_local, to_local

_GAPS = 15
CADENCE = np.dtype(
    [
        ("stamps", "i8"),
        ("last", "i8"),
        ("gaps", "i8", (_GAPS,)),
        ("doubts", "i8"),  # gaps in a row that were not about one step
        ("step", "i8"),
        ("phase", "i8"),
        ("local", "i8"),  # whether the grid follows the local clock through its changes
    ]
)

_ROUND_STEPS = np.array(
    [
        *(1000 * n for n in (1, 2, 5, 10, 20, 50, 100, 200, 250, 500)),
        *(unit * n for unit in (SECOND, MINUTE) for n in (1, 2, 3, 5, 6, 10, 15, 20, 30)),
        *(HOUR * n for n in (1, 2, 3, 4, 6, 8, 12)),
        *(DAY, 2 * DAY, WEEK),
    ]
)


@hot
def observe(cadence: Record, zone: Ints, time: int, fixed_step: int) -> None:
    """Take a stamp. The step is the median of the last gaps, and once settled changes only if all of them disagree."""
    gap, before = time - cadence.last, cadence.last
    if cadence.stamps > 0 and gap <= 0:
        return
    cadence.stamps, cadence.last = cadence.stamps + 1, time
    old_step, previous_gap = cadence.step, cadence.gaps[(cadence.stamps - 3) % _GAPS]
    if cadence.stamps > 1:
        cadence.gaps[(cadence.stamps - 2) % _GAPS] = gap
        cadence.doubts = 0 if 0.7 * cadence.step < gap < 1.4 * cadence.step else cadence.doubts + 1
    if fixed_step:
        cadence.step = fixed_step
    elif cadence.stamps > 1 and (cadence.stamps <= _GAPS + 1 or cadence.doubts >= _GAPS):
        cadence.step, cadence.doubts = _usual_gap(cadence, min(cadence.stamps - 1, _GAPS)), 0
    step = cadence.step
    if step == 0:
        return
    if step != old_step:
        cadence.local = step > HOUR and to_local(zone, time) % step == 0
    elif step > HOUR:
        local_gap = to_local(zone, time) - to_local(zone, before)
        if (gap == step) != (local_gap == step):
            cadence.local, old_step = local_gap == step, 0
    exact = gap % step == 0 and (previous_gap % step == 0 or cadence.stamps == 2)
    if exact or step != old_step:
        phase = (to_local(zone, time) if cadence.local else time) % step
        # Stamps that wobble lie around a round offset, usually none.
        quarter = max(1, min(step // 4, HOUR))
        cadence.phase = phase if exact or fixed_step else (phase + quarter // 2) // quarter * quarter % step


@hot
def _usual_gap(cadence: Record, count: int) -> int:
    """The lower median, if it comes exactly like that again and again; or else the nearest round length."""
    median, exact = 0, False
    for i in range(count):
        shorter = equal = 0
        for j in range(count):
            shorter += cadence.gaps[j] < cadence.gaps[i]
            equal += cadence.gaps[j] == cadence.gaps[i]
        if shorter <= (count - 1) // 2 < shorter + equal:
            median, exact = cadence.gaps[i], equal >= 2 and 2 * equal > count
    nearest = _ROUND_STEPS[0]
    for step in _ROUND_STEPS:
        if abs(np.log(step / median)) < abs(np.log(nearest / median)):
            nearest = step
    wobbles = abs(nearest - median) < 0.02 * nearest
    return median if (exact and not wobbles) or median > 2 * WEEK else nearest


@hot
def index_at(cadence: Record, zone: Ints, moment: int) -> int:
    """The number of the last point of the grid up to a moment."""
    return ((to_local(zone, moment) if cadence.local else moment) - cadence.phase) // cadence.step


@hot
def point(step: int, phase: int, local: bool, zone: Ints, index: int) -> int:
    return from_local(zone, index * step + phase) if local else index * step + phase


@hot
def nearest_point(cadence: Record, zone: Ints, time: int) -> int:
    index = index_at(cadence, zone, time + cadence.step // 2)
    return point(cadence.step, cadence.phase, cadence.local != 0, zone, index)
