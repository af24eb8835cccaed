"""Falls back on the last reading as far as that has done better than the model, as it does on a random walk."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.models.interval import haste

SCORES = np.dtype([("count", "f8"), ("model", "f8"), ("last", "f8")])
"""The mean absolute errors of both, for one class of leads."""

_SHARPNESS = 16  # with 4% more error, either has half the other's say
_RATE = 0.002
_LARGEST = 2.0  # usual errors: a few days that the model got badly wrong must not decide


@hot
def blend(scores: Record, head: Record) -> float:
    if scores.model == 0:
        return head.revised
    # The line wins trust at once, while these scores still tell of the time before.
    share = (1 - head.line_share) / (1 + (scores.last / scores.model) ** _SHARPNESS)
    return head.revised + share * (head.last - head.revised)


@hot
def score(scores: Record, head: Record, value: float) -> None:
    model, last = abs(value - head.revised), abs(value - head.last)
    limit = _LARGEST * min(scores.model, scores.last)
    share = limit / model if model > limit > 0 else 1.0
    scores.count += 1
    rate = max(haste(scores.count), _RATE)
    scores.model += rate * (share * model - scores.model)
    scores.last += rate * (share * last - scores.last)
