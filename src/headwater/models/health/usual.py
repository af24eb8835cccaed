"""What is usual for a device, in ways that one or two odd figures cannot spoil."""

import numpy as np

from headwater.core.batch import Floats
from headwater.core.kernel import hot
from headwater.core.times import DAY, EARLIEST, WEEK

PEAKS = ("f8", (3,))
"""The greatest figures of late, in falling order. Each is kept as its logarithm plus its time, and so fades."""

_HALF_LIFE = 45 * DAY
_MOST_CAUTION = 4.0


@hot
def add_peak(peaks: Floats, time: int, figure: float) -> None:
    mark = np.log2(figure) + (time - EARLIEST) / _HALF_LIFE
    for place in range(len(peaks)):
        if mark > peaks[place]:
            peaks[place], mark = mark, peaks[place]


@hot
def usual_peak(peaks: Floats, time: int) -> float:
    """A figure that has been reached several times of late."""
    return np.exp2(peaks[-1] - (time - EARLIEST) / _HALF_LIFE)


@hot
def repeated_peak(peaks: Floats, time: int) -> float:
    """A figure that has been reached twice of late."""
    return usual_peak(peaks[:2], time)


@hot
def caution(age: int) -> float:
    """A factor for limits. Until a device has been seen for a week, it has not shown all that it does."""
    return min(max(WEEK / max(age, 1), 1.0), _MOST_CAUTION)


@hot
def quantile_of_few(values: Floats, share: float) -> float:
    """Unlike `ranking.quantile`, it keeps the order, which rings and days need, and skips missing values."""
    count, found = 0, np.inf
    for value in values:
        count += not np.isnan(value)
    for value in values:
        if value < found:
            up_to = 0
            for other in values:
                up_to += other <= value
            if up_to >= share * count:
                found = value
    return found
