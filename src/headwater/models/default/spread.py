"""How far readings lie from their forecasts, which gives the interval and the mean.

An error's expected size is a product: the device's of late, times a factor for the bin of the day and one for the
lead. Each is a plain mean that does not depend on the product, as feedback would oscillate when readings come late.
"""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot
from headwater.models import interval
from headwater.models.default import profiles

LEAD_CLASSES = 8  # 1 step, 2 to 3, 4 to 7, ...

SPREAD = np.dtype(
    [
        ("interval", interval.INTERVAL),
        ("leads", "f8", (LEAD_CLASSES,)),  # each factor less one, as for the bins
        ("lead_counts", "f8", (LEAD_CLASSES,)),
        ("usual_size", "f8"),  # of an error: what the factors are measured against
        ("usual_shape", "f8"),  # the product of the two factors
        # Their ratio is the distance from the median to the mean, in expected sizes:
        ("mean_error", "f8"),
        ("mean_size", "f8"),
    ]
)

_USUAL_RATE, _BIN_RATE, _LEAD_RATE, _SKEW_RATE = 0.015, 0.02, 0.01, 0.001
_DOUBT = 8  # samples' worth of belief that a factor is one
_SKEW_SAMPLES = 100  # before the skew is fully believed
_GREATEST_SKEW = 2.0
_SMALLEST_FACTOR, _GREATEST_FACTOR = 0.02, 6.0
_FIRST_REACH = 2.0  # times the first scale


@hot
def class_of(lead: float) -> int:
    lead_class = 0
    while lead >= 2 << lead_class and lead_class < LEAD_CLASSES - 1:
        lead_class += 1
    return lead_class


@hot
def surround(sample: Record, spread: Record, row: Floats, first_scale: float, floor: float, ceiling: float) -> None:
    """Give a sample that has its median a mean and an interval, within limits. `first_scale` serves at the start."""
    bounds = spread.interval
    scale, below, above = bounds.scale, interval.reach_below(bounds), interval.reach_above(bounds)
    if bounds.count == 0:
        scale, below, above = first_scale, _FIRST_REACH * first_scale, _FIRST_REACH * first_scale
    shape = (1 + row[profiles.ERROR_SIZE]) * (1 + spread.leads[int(sample.lead_class)])
    skew = profiles.clipped(spread.mean_error / spread.mean_size, _GREATEST_SKEW) if spread.mean_size > 0 else 0.0
    sample.shape, sample.size = shape, shape * scale
    sample.lower = max(sample.median - shape * below, floor)
    sample.upper = min(sample.median + shape * above, ceiling)
    mean = sample.median + min(1.0, bounds.count / _SKEW_SAMPLES) * skew * sample.size
    sample.mean = min(max(mean, floor), ceiling)


@hot
def learn(spread: Record, row: Floats, sample: Record, value: float, share: float) -> None:
    """Learn the error for a reading that covers a share of its bin."""
    bounds, error = spread.interval, value - sample.median
    start = interval.haste(bounds.count + 1)
    spread.usual_size += max(start, _USUAL_RATE) * (abs(error) - spread.usual_size)
    spread.usual_shape += max(start, _USUAL_RATE) * (sample.shape - spread.usual_shape)
    spread.mean_error += max(start, _SKEW_RATE) * (error - spread.mean_error)
    spread.mean_size += max(start, _SKEW_RATE) * (sample.size - spread.mean_size)
    if spread.usual_size > 0:
        _learn_factors(spread, row, int(sample.lead_class), abs(error) / spread.usual_size, share)
    interval.observe(bounds, abs(error) / spread.usual_shape, value < sample.lower, value > sample.upper)


@hot
def _learn_factors(spread: Record, row: Floats, lead: int, size: float, share: float) -> None:
    spread.lead_counts[lead] += 1
    lead_rate = max(_LEAD_RATE, 1 / (_DOUBT + spread.lead_counts[lead]))
    bin_rate = max(_BIN_RATE * share, 1 / (_DOUBT / share + row[profiles.COUNT]))
    spread.leads[lead] = _towards(spread.leads[lead], size / (1 + row[profiles.ERROR_SIZE]), lead_rate)
    row[profiles.ERROR_SIZE] = _towards(row[profiles.ERROR_SIZE], size, bin_rate)


@hot
def _towards(excess: float, factor: float, rate: float) -> float:
    return excess + rate * (min(max(factor, _SMALLEST_FACTOR), _GREATEST_FACTOR) - 1 - excess)
