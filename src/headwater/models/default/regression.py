"""The correction of the first guess: a ridge regression that aims at the median.

Each sample is weighted by the inverse of its error, as in iteratively reweighted least squares, and of the usual
error. The weights are thus precisions, so priors hold while the fit is rough and give way where it is exact.
"""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot, part
from headwater.core.times import DAY
from headwater.models import ridge

FIT = np.dtype(
    [
        ("samples", "f8"),  # less those forgotten
        ("unsolved", "f8"),
        ("usual_error", "f8"),
    ]
)

_MEMORY_DAYS, _FEWEST_SAMPLES, _MOST_SAMPLES = 200, 300.0, 20_000.0
_SOLVE_EVERY, _SOLVE_SHARE = 48.0, 1 / 16  # samples; or this share of all, if that is sooner
_ERROR_RATE = 0.005
_SMALLEST_ERROR = 0.2  # of the usual one: smaller errors get no more weight
_LEVERAGE = 0.3  # of the features' mean size


@part
def fresh(priors: Floats) -> Floats:
    """The sums of a regression that has the prior weights, and no samples yet."""
    count = priors.shape[1]
    sums = queues.zeros(count + ridge.EXTRA_ROWS, count)
    for i in range(count):
        sums[-1, i] = priors[ridge.WEIGHT, i]
    return sums


@hot
def corrected(guess: float, sums: Floats, x: Floats) -> float:
    return guess + ridge.predict(sums, x)


@hot
def learn(fit: Record, sums: Floats, x: Floats, target: float, resolution: float) -> None:
    """Add a sample. No error is taken to be usually smaller than `resolution`."""
    error, size = abs(target - ridge.predict(sums, x)), 0.0
    for value in x:
        size += abs(value)
    fit.samples += 1
    fit.unsolved += 1
    fit.usual_error += max(1 / fit.samples, _ERROR_RATE) * (error - fit.usual_error)
    usual = max(fit.usual_error, resolution)
    # Large features, as after a shift of level, would otherwise let a few samples decide the weights for months.
    scale = max(usual, _LEVERAGE * size / len(x))
    ridge.add(sums, x, target, 1 / (scale * max(error, _SMALLEST_ERROR * usual)))


@hot
def refit(fit: Record, sums: Floats, priors: Floats, step: int, scratch: Floats) -> None:
    if fit.unsolved > 0 and fit.unsolved >= min(_SOLVE_EVERY, _SOLVE_SHARE * fit.samples):
        memory = min(max(_MEMORY_DAYS * DAY / step, _FEWEST_SAMPLES), _MOST_SAMPLES)
        # The first samples were weighted by a poor fit, so a young regression forgets faster.
        kept = np.exp(-fit.unsolved / min(memory, fit.samples + _FEWEST_SAMPLES))
        ridge.solve(sums, priors, scratch)
        ridge.forget(sums, kept)
        fit.samples, fit.unsolved = fit.samples * kept, 0.0
