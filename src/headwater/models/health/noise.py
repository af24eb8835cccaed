"""Values that jump to and fro far more than they ever do."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.models.health.finding import NOISY, confirm, is_normal_by_now, is_open
from headwater.models.health.usual import PEAKS, add_peak, caution, quantile_of_few, usual_peak

_WINDOW, _EVERY = 24, 6  # values
NOISE = np.dtype(
    [
        ("count", "i8"),
        ("value", "f8"),
        ("change", "f8"),
        ("resolution", "f8"),  # the smallest change
        ("bends", "f8", (_WINDOW,)),  # each value's distance from the middle between its neighbours
        ("turns", "i8"),  # a bit for each value that went the other way than the one before
        ("times", "i8", (_WINDOW // _EVERY,)),
        ("earlier", "f8"),  # the roughness of the window before
        ("evidence", "f8"),
        ("since", "i8"),
        ("peaks", *PEAKS),
    ]
)

_FIRST_WINDOWS = 6
_MARGIN = 2.0  # times the usual peak
_ENOUGH = 4.0  # doublings beyond the limit, summed over overlapping windows: a busy evening is over sooner
_FEWEST_TURNS = 12  # pure noise turns at two values in three, and what is really measured less often
_LEAST = 0.01  # of the sensor's range
_QUIET = 2  # windows


@hot
def judge(noise: Record, finding: Record, time: int, age: int, value: float, width: float) -> None:
    _take(noise, value)
    if noise.count % _EVERY:
        return
    place = noise.count // _EVERY % len(noise.times)
    began, noise.times[place] = noise.times[place], time
    roughness, usual = (
        quantile_of_few(noise.bends, 0.5),
        max(usual_peak(noise.peaks, time), noise.resolution, _LEAST * width),
    )
    limit = _MARGIN * caution(age) * usual
    excess = roughness / limit if noise.count > _FIRST_WINDOWS * _WINDOW and limit > 0 else 0.0
    if excess <= 1:
        noise.evidence, noise.since = 0.0, (began + time) // 2  # a median moves once half of its window has
    elif _turns(noise) >= _FEWEST_TURNS:
        noise.evidence += np.log2(excess)
        if noise.evidence > _ENOUGH and not is_open(finding):
            add_peak(noise.peaks, time, limit)  # so that noise which keeps coming back becomes usual
        if noise.evidence > _ENOUGH or is_open(finding):
            confirm(finding, NOISY, noise.since, time, _QUIET * (time - began), excess, (roughness, usual, 0.0))
    if noise.count % _WINDOW == 0:
        # A window is learned only after the next one, when it is plain that no fault began in it.
        if is_open(finding) and not is_normal_by_now(finding, time):
            roughness = 0.0
        else:
            add_peak(noise.peaks, time, noise.earlier)
        noise.earlier = roughness


@hot
def _take(noise: Record, value: float) -> None:
    change = value - noise.value if noise.count else 0.0
    if change and not 0 < noise.resolution < abs(change):
        noise.resolution = abs(change)
    noise.bends[noise.count % _WINDOW] = abs(change - noise.change) / 2
    noise.turns = (noise.turns << 1 | (change * noise.change < 0)) & (1 << _WINDOW) - 1
    noise.count, noise.value, noise.change = noise.count + 1, value, change


@hot
def _turns(noise: Record) -> int:
    count = 0
    for bit in range(_WINDOW):
        count += noise.turns >> bit & 1
    return count
