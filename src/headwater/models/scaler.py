"""The mean and deviation of each feature, over all lessons so far.

Values count from the first that was seen, so that a large offset costs no precision.
"""

import numpy as np

from headwater.core.batch import Floats
from headwater.core.kernel import hot
from headwater.models.tasks import Singles

COUNT, ORIGIN, MEAN, VARIANCE, ROWS = range(5)

_FARTHEST = 6.0  # deviations


@hot
def follow(scaler: Floats, x: Floats) -> None:
    counts, origins, means, variances = scaler[COUNT], scaler[ORIGIN], scaler[MEAN], scaler[VARIANCE]
    for i in range(len(x)):
        present = not np.isnan(x[i])
        origin = x[i] if present and counts[i] == 0 else origins[i]
        count, news = counts[i] + present, x[i] - origin - means[i] if present else 0.0
        rate = 1 / count if present else 0.0
        counts[i], origins[i], means[i] = count, origin, means[i] + rate * news
        variances[i] = (1 - rate) * (variances[i] + rate * news * news)


@hot
def shift(scaler: Floats, x: Floats, out: Floats | Singles) -> None:
    """The distances from the origins. A value that is missing, or the first of its feature, becomes the mean."""
    counts, origins, means = scaler[COUNT], scaler[ORIGIN], scaler[MEAN]
    for i in range(len(x)):
        out[i] = means[i] if np.isnan(x[i]) or counts[i] == 0 else x[i] - origins[i]


@hot
def standardize(scaler: Floats, shifted: Singles, out: Singles) -> None:
    means, variances = scaler[MEAN], scaler[VARIANCE]
    for i in range(len(shifted)):
        deviations = (shifted[i] - means[i]) / np.sqrt(variances[i]) if variances[i] > 0 else 0.0
        out[i] = min(max(deviations, -_FARTHEST), _FARTHEST)
