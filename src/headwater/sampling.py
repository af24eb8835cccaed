"""The samplers of the `sample` step, as functions.

Those for arrays give positions in rising order, with which to index an array or a frame. The same `seed` gives the same
sample, and without one each call gives another.

>>> from headwater import sampling
>>> sampling.weighted([0, 5, 0, 1], 2).tolist()
[1, 3]
"""

import operator
import secrets
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from headwater.core.batch import Floats, Ints
from headwater.core.errors import HeadwaterError
from headwater.models.sampling import arrays, strata
from headwater.models.sampling.reservoir import ENTRY, RESERVOIR

__all__ = ["allocate", "reservoir", "stratified", "uniform", "weighted"]

T = TypeVar("T")

_EQUAL: Floats = np.empty(0)
_CHUNK = 4096
_SEED_BITS = 63
_CACHED = 20_000  # entries of a heap
_LARGEST_HEAP, _SPARSE = 300, 50  # a larger heap is slow, and pays only for so small a share of the items


def uniform(length: int, size: int, *, replace: bool = False, seed: int | None = None) -> Ints:
    """`size` of the positions below `length`, all equally likely."""
    return _exactly(_count(length, "length"), _EQUAL, size, replace, seed)


def weighted(weights: ArrayLike, size: int, *, replace: bool = False, seed: int | None = None) -> Ints:
    """`size` positions. Each draw takes one with a chance in proportion to its weight; weights need not add up to 1."""
    checked = _weights(weights)
    return _exactly(len(checked), checked, size, replace, seed)


def stratified(
    labels: ArrayLike,
    size: int,
    *,
    margin: float = 0.05,
    weights: ArrayLike | None = None,
    replace: bool = False,
    seed: int | None = None,
) -> Ints:
    """Up to `size` positions: a sample of each label's, as large as `allocate` says."""
    labels = np.asarray(labels)
    checked = _EQUAL if weights is None else _weights(weights)
    if labels.ndim != 1 or (weights is not None and len(checked) != len(labels)):
        raise HeadwaterError("`labels` must be a flat list, with one label for each weight")
    usable = np.arange(len(labels)) if weights is None else np.flatnonzero(checked)
    try:
        _, stratum, counts = np.unique(labels[usable], return_inverse=True, return_counts=True)
    except TypeError:
        raise HeadwaterError("`labels` must be all numbers or all text. Give missing ones a label too") from None
    groups = np.split(usable[stratum.argsort(kind="stable")], counts.cumsum()[:-1])
    chosen, seed = [usable[:0]], _seed(seed)
    for stream, (rows, share) in enumerate(zip(groups, allocate(counts, size, margin=margin), strict=False)):
        own = _EQUAL if weights is None else checked[rows]
        chosen.append(rows[arrays.choose(len(rows), own, share, bool(replace), seed, stream)])
    return np.sort(np.concatenate(chosen))


def allocate(counts: ArrayLike, size: int, *, margin: float = 0.05) -> Ints:
    """How many to take from strata with these counts, and at most `size` in all.

    A stratum of n needs n / (1 + n margin²). If that is too many in all, each gets a share in proportion to its need.
    """
    counts = np.asarray(counts)
    if counts.ndim != 1 or (counts.size and (counts.dtype.kind not in "iu" or counts.min() < 0)):
        raise HeadwaterError("`counts` must be a flat list of whole numbers, none of them negative")
    if not 0 <= margin < 1:
        raise HeadwaterError(f"`margin` must be at least 0 and less than 1, not {margin}")
    return strata.allocate(counts.astype(np.int64), _count(size, "size"), float(margin))


def reservoir(
    items: Iterable[T],
    size: int,
    *,
    weight: Callable[[T], float] | None = None,
    replace: bool = False,
    seed: int | None = None,
) -> list[T]:
    """Up to `size` items of a stream of any length, in their order. It is read once, and little else is kept."""
    if not (size := _count(size, "size")):
        return []
    state, entries, positions = np.empty(1, RESERVOIR), np.empty(size, ENTRY), np.full(size, -1)
    arrays.begin(state, _seed(seed))
    stream, first, kept = iter(items), 0, dict[int, T]()
    while chunk := list(islice(stream, max(size, _CHUNK))):
        weights = _weights([*map(weight, chunk)]) if weight else np.ones(len(chunk))
        arrays.feed(state, entries, weights, first, positions)
        kept |= {place: chunk[positions[place] - first] for place in np.flatnonzero(positions >= first).tolist()}
        first += len(chunk)
    places = arrays.finish(state, entries, bool(replace))
    return [kept[place] for place in places[positions[places].argsort()].tolist()]


def _exactly(length: int, weights: Floats, size: int, replace: bool, seed: int | None) -> Ints:
    size = _count(size, "size")
    if not replace and _LARGEST_HEAP < size < length < _SPARSE * size * (1 + size / _CACHED):
        chosen = _lowest_ranks(length, weights, size, _seed(seed))
    else:
        chosen = arrays.choose(length, weights, size, bool(replace), _seed(seed), 0)
    if len(chosen) < size:
        cure = "Ask for fewer, or pass replace=True" if len(chosen) else "It needs an item with a weight above 0"
        raise HeadwaterError(f"a sample of {size:,} cannot be drawn from {len(chosen):,} items. {cure}")
    chosen.sort()
    return chosen


def _lowest_ranks(length: int, weights: Floats, size: int, seed: int) -> Ints:
    """The reservoir's rule on all items at once."""
    ranks = np.random.default_rng(seed).standard_exponential(length)
    if len(weights):
        with np.errstate(divide="ignore", over="ignore"):
            ranks /= weights / (weights.max() or 1.0)
    chosen = ranks.argpartition(size)[:size]
    return chosen[weights[chosen] > 0] if len(weights) else chosen


def _weights(weights: ArrayLike) -> Floats:
    try:
        checked = np.ascontiguousarray(weights, np.float64)
    except (TypeError, ValueError):
        raise HeadwaterError("weights must be numbers") from None
    if checked.ndim != 1 or not (checked.min(initial=0) >= 0 and checked.max(initial=0) < np.inf):
        raise HeadwaterError("weights must be a flat list, with none missing, negative or infinite. Use 0 for those")
    return checked


def _count(value: int, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise HeadwaterError(f"`{name}` must be a whole number that is not negative, not {value!r}")
    return int(value)


def _seed(seed: int | None) -> int:
    return secrets.randbits(_SEED_BITS) if seed is None else operator.index(seed) % (1 << _SEED_BITS)
