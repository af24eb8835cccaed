"""Adaptive windowing (Bifet and Gavaldà, 2007): a window of values that is cut where the means on both sides differ.

The values lie in buckets. Those of level n hold 2^n values each, and a level that is full merges its two oldest.
The bound is Bernstein's, with a range of a few deviations, so the values may have any scale.
"""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot

_LEVELS, _BUCKETS = 14, 4
_FEWEST = 3  # values on each side of a cut
_RANGE = 2.0  # deviations

ADWIN = np.dtype(
    [
        ("count", "f8"),
        ("mean", "f8"),
        ("squares", "f8"),  # the summed squared distances from the mean, as in each bucket
        ("sizes", "i8", (_LEVELS,)),
        ("bucket_means", "f8", (_LEVELS, _BUCKETS + 1)),  # oldest first
        ("bucket_squares", "f8", (_LEVELS, _BUCKETS + 1)),
    ]
)


@hot
def clear(window: Record) -> None:
    window.count = window.mean = window.squares = 0.0
    for level in range(_LEVELS):
        window.sizes[level] = 0


@hot
def add(window: Record, value: float) -> None:
    news = value - window.mean
    window.count += 1
    window.mean += news / window.count
    window.squares += news * (value - window.mean)
    mean, squares, means, all_squares = value, 0.0, window.bucket_means, window.bucket_squares
    for level in range(_LEVELS):
        means[level, window.sizes[level]], all_squares[level, window.sizes[level]] = mean, squares
        window.sizes[level] += 1
        if window.sizes[level] <= _BUCKETS:
            return
        gap = means[level, 0] - means[level, 1]
        mean = means[level, 1] + gap / 2
        squares = all_squares[level, 0] + all_squares[level, 1] + (1 << level) * gap * gap / 2
        _drop(window, level, 2)
    _recount(window)  # the oldest bucket has fallen off the end


@hot
def sharpest_cut(window: Record, confidence: float) -> tuple[float, float, float]:
    """The greatest difference of means over its bound, the newer mean less the older, and the number of older values.

    A change is found if the first exceeds one. `confidence` is the chance of that on steady values.
    """
    greatest = change = older = count = total = 0.0
    if window.count < 2 * _FEWEST or window.squares <= 0:
        return greatest, change, older
    deviation, doubt = np.sqrt(window.squares / window.count), np.log(2 * np.log(window.count) / confidence)
    for level in range(_LEVELS - 1, -1, -1):
        for bucket in range(window.sizes[level]):
            count += 1 << level
            total += (1 << level) * (window.bucket_means[level, bucket] - window.mean)
            if _FEWEST <= count <= window.count - _FEWEST:
                inverse = window.count / (count * (window.count - count))
                bound = deviation * (np.sqrt(2 * inverse * doubt) + _RANGE / 3 * inverse * doubt)
                if abs(total) * inverse > greatest * bound:
                    greatest, change, older = abs(total) * inverse / bound, -total * inverse, count
    return greatest, change, older


@hot
def forget(window: Record, older: float) -> None:
    """Drop the values before a cut."""
    for level in range(_LEVELS - 1, -1, -1):
        while older > 0 and window.sizes[level]:
            _drop(window, level, 1)
            older -= 1 << level
    _recount(window)


@hot
def _drop(window: Record, level: int, buckets: int) -> None:
    window.sizes[level] -= buckets
    for bucket in range(window.sizes[level]):
        window.bucket_means[level, bucket] = window.bucket_means[level, bucket + buckets]
        window.bucket_squares[level, bucket] = window.bucket_squares[level, bucket + buckets]


@hot
def _recount(window: Record) -> None:
    window.count = window.mean = window.squares = 0.0
    for level in range(_LEVELS):
        for bucket in range(window.sizes[level]):
            news, share = window.bucket_means[level, bucket] - window.mean, (1 << level) / (window.count + (1 << level))
            window.squares += window.bucket_squares[level, bucket] + window.count * share * news * news
            window.count, window.mean = window.count + (1 << level), window.mean + share * news
