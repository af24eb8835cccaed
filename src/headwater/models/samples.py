"""A model's own questions, kept in a queue by time until their readings arrive.

The sample being worked on lies in a buffer of floats, whose parts `Sample` shows by name.
"""

from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot, part
from headwater.models import covariates, features
from headwater.models.chance import draw

# A row of the queue: its time, how often that was asked for, and from there on the sample.
_TIME, _ASKED, _CONTENT = range(3)

_HEAD = np.dtype(
    [
        ("guess", "f8"),
        ("regression", "f8"),  # the opinions of two experts
        ("net", "f8"),
        ("complete", "f8"),  # whether all future columns had a value
        ("median", "f8"),
        ("mean", "f8"),
        ("lower", "f8"),
        ("upper", "f8"),
        ("size", "f8"),  # the expected size of the error
        ("shape", "f8"),  # that, over the device's usual size
        ("lead_class", "f8"),
    ]
)
_OWN_INPUTS = np.dtype(
    [(name, "f8") for name in ("constant", "sine", "cosine", "fade", "last_fast", "last_slow", "guess", "error")]
)


class Sample(NamedTuple):
    """Views of one buffer. `head`, `own` and `own_inputs` hold a single record."""

    whole: Floats
    head: Records
    values: Floats
    """Of the future columns."""
    x: Floats
    """The regression's features, which consist of the next three."""
    own: Records
    future: Records
    measured: Floats
    inputs: Floats
    """The net's inputs, which consist of the next two. Without future columns there are none."""
    own_inputs: Records
    future_inputs: Records


def blank(future: int, measured: int) -> Sample:
    """For the given numbers of columns from other streams."""
    number = np.dtype("f8")
    parts = {
        "head": (_HEAD, 1),
        "values": (number, future),
        "own": (features.FEATURES, 1),
        "future": (covariates.FEATURES, future),
        "measured": (number, measured),
        "own_inputs": (_OWN_INPUTS, min(future, 1)),
        "future_inputs": (covariates.INPUTS, future),
    }
    ends = dict(zip(parts, np.cumsum([kind.itemsize // 8 * count for kind, count in parts.values()]), strict=True))
    whole = np.zeros(max(ends.values()))
    pieces = np.split(whole, list(ends.values())[:-1])
    views = {name: piece.view(parts[name][0]) for name, piece in zip(parts, pieces, strict=True)}
    return Sample(whole, x=whole[ends["values"] : ends["measured"]], inputs=whole[ends["measured"] :], **views)


@part
def with_room(kept: Floats, issue: Record, sample: Floats) -> Floats:
    """The queue without the samples whose readings are overdue, and with room for an issue's."""
    queues.set_bounds(kept, queues.first_after(kept, _TIME, float(issue.stale)), queues.tail(kept))
    return queues.with_room(kept, issue.count, _CONTENT + len(sample))


@hot
def keep(kept: Floats, time: int, sample: Floats) -> None:
    """Of several samples for the same time, each is equally likely to be the one that stays."""
    row, _ = queues.row_with(kept, _TIME, float(time))
    kept[row, _ASKED] += 1
    asked = int(kept[row, _ASKED])
    # The choice depends on the time alone, so all devices learn from the same issue and their errors can be summed.
    if asked == 1 or draw(time + asked, asked) == 0:
        _copy(sample, kept[row][_CONTENT:])


@hot
def take(kept: Floats, time: int, sample: Floats) -> bool:
    """Remove the samples up to a time. If one is for that very time, put it into the buffer."""
    head, tail = queues.head(kept), queues.tail(kept)
    while head < tail and kept[head, _TIME] < time:
        head += 1
    found = head < tail and kept[head, _TIME] == time
    queues.set_bounds(kept, head + found, tail)
    if found:
        _copy(kept[head][_CONTENT:], sample)
    return found


@hot
def _copy(source: Floats, target: Floats) -> None:
    for field in range(len(source)):
        target[field] = source[field]
