"""A model's own questions, kept in a queue by time until their readings arrive."""

from headwater.core import queues
from headwater.core.batch import Floats
from headwater.core.kernel import hot, part
from headwater.models.chance import draw

# A row of the queue: its time, how often that was asked for, and from there on the sample.
_TIME, _ASKED, _CONTENT = range(3)


@part
def with_room(kept: Floats, count: int, stale: int, sample: Floats) -> Floats:
    """The queue without the samples up to a stale time, and with room for some more."""
    queues.set_bounds(kept, queues.first_after(kept, _TIME, float(stale)), queues.tail(kept))
    return queues.with_room(kept, count, _CONTENT + len(sample))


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
