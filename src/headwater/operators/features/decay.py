"""A moving average whose weights decay with age."""

import numpy as np

from headwater.core.batch import Batch, Ints, Records
from headwater.core.kernel import kernel
from headwater.operators.features.sliding import Series

RECORD = np.dtype([("time", "i8"), ("mean", "f8"), ("weight", "f8"), ("next_mean", "f8"), ("next_weight", "f8")])

# Decay alone would take 70 lengths to wear off a glitch of 1e30. So at every multiple of this many lengths, an average
# that began at the multiple before takes over. What it lacks weighs less than a millionth.
_RENEWAL = 14


@kernel
def slide(records: Records, rows: Batch, series: Series, lengths: Ints) -> None:
    for i in range(len(lengths)):
        for row in range(len(rows.slot)):
            average, time, value = records[rows.slot[row], i], rows.time[row], rows.values[series.source[i], row]
            renewals = time // (_RENEWAL * lengths[i]) - average.time // (_RENEWAL * lengths[i])
            for _ in range(min(renewals, 2)):
                average.mean, average.weight = average.next_mean, average.next_weight
                average.next_mean = average.next_weight = 0.0
            kept = np.exp(min(0, average.time - time) / lengths[i])
            average.time = time
            average.weight *= kept
            average.next_weight *= kept
            if not np.isnan(value):
                average.weight += 1
                average.next_weight += 1
                average.mean += (value - average.mean) / average.weight
                average.next_mean += (value - average.next_mean) / average.next_weight
            rows.values[series.target[i, 0], row] = average.mean if average.weight > 0 else np.nan
