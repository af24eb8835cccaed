"""k-means that goes on from its last centres, on columns of any scale, with missing and wild values.

Points are indexed [point, column]. A cost is a squared distance, in which a missing value counts for nothing.
"""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints
from headwater.core.kernel import at, hot, inline, part
from headwater.models.ranking import quantile, select
from headwater.models.sampling import seeds

COSINE, MANHATTAN, EUCLIDEAN = 0.0, 1.0, 2.0
"""Values of `power`. Any from 1 up is Minkowski's."""
NO_CLUSTER = -1

TAIL = 0.05  # of a column's values lie on either side of its spread
_WILD = 3.0  # spreads beyond that, a value would drag its centre away
_FLAT = 0.1  # of its value is the spread of a column that never changed
_SMALLEST = 0.03  # share of the points that makes a cluster. Fewer may be outliers themselves
_WORTH_A_MOVE = 0.2  # of the total cost. A centre that moves for less would lose its meaning for nothing
_CANDIDATES, _ROUNDS = 3, 30


class Model(NamedTuple):
    centres: Floats
    """Indexed [cluster, column], in the columns' own units."""
    sizes: Ints
    """A cluster of size 0 is not in use. So a model of zeros starts from nothing."""
    factors: Floats
    """What brings each column to a common scale."""
    power: float


class Members(NamedTuple):
    """The points that were used, each with its cluster and its cost."""

    points: Floats
    labels: Ints
    costs: Floats


@inline
def gap(model: Model, cluster: int, point: Floats, column: int) -> float:
    scaled = (point[at(column)] - model.centres[at(cluster), at(column)]) * model.factors[at(column)]
    return 0.0 if np.isnan(scaled) else scaled


@inline
def cost(model: Model, cluster: int, point: Floats) -> float:
    if model.power != EUCLIDEAN:
        return _chord(model, cluster, point) if model.power == COSINE else _minkowski(model, cluster, point)
    total = 0.0
    for column in range(len(point)):
        total += gap(model, cluster, point, column) ** 2
    return total


@hot
def _minkowski(model: Model, cluster: int, point: Floats) -> float:
    total = 0.0
    for column in range(len(point)):
        size = abs(gap(model, cluster, point, column))
        total += size if model.power == MANHATTAN else size**model.power
    return total * total if model.power == MANHATTAN else total ** (2 / model.power)


@hot
def _chord(model: Model, cluster: int, point: Floats) -> float:
    """2 (1 - cosine): the squared distance once both have length 1."""
    both = own = other = 0.0
    for column in range(len(point)):
        x, centre = point[column] * model.factors[column], model.centres[cluster, column] * model.factors[column]
        if not np.isnan(x - centre):
            both, own, other = both + x * centre, own + x * x, other + centre * centre
    if not 0 < own * other < np.inf:  # zero has no direction, and is like nothing but itself
        return 0.0 if own == other else 2.0
    return max(2 - 2 * both / np.sqrt(own * other), 0.0)


@inline
def nearest(model: Model, point: Floats, without: int) -> tuple[int, float]:
    """The nearest cluster but one, which may be `NO_CLUSTER`, and the cost."""
    best, least = NO_CLUSTER, np.inf
    for cluster in range(len(model.sizes)):
        if model.sizes[cluster] and cluster != without:
            own = cost(model, cluster, point)
            best, least = cluster if own < least or best == NO_CLUSTER else best, min(own, least)
    return best, least


@hot
def furthest_column(model: Model, cluster: int, point: Floats) -> int:
    worst, most = 0, -1.0
    for column in range(len(point)):
        size = abs(gap(model, cluster, point, column))
        if size > most and not np.isnan(point[column]):
            worst, most = column, size
    return worst


@part
def fit(model: Model, points: Floats, seed: int) -> Members:
    """Move the centres to fit the points. If those are too few, no cluster is left."""
    middles = np.empty(points.shape[1])
    tame = _scale(model, points, middles)
    members = Members(tame, np.empty(len(tame), np.int64), np.empty(len(tame)))
    smallest = max(2, int(min(_SMALLEST, 0.25 / len(model.sizes)) * len(tame)))
    _settle(model, members, middles, smallest)
    for attempt in range(2 * len(model.sizes)):
        if not len(tame) or not _move_one(model, members, middles, smallest, seeds.branch(seed, attempt)):
            break
        _settle(model, members, middles, smallest)
    return members


@part
def _scale(model: Model, points: Floats, middles: Floats) -> Floats:
    """Find each column's factor and the middle of its spread, and return the points without wild values."""
    size, width = points.shape
    scratch, reach = np.empty(size), np.empty(width)
    for column in range(width):
        count = 0
        for i in range(size):
            scratch[count] = points[i, column]
            count += np.isfinite(points[i, column])
        low, high, spread = _spread(scratch[:count])
        middles[column], reach[column] = (low + high) / 2, (high - low) / 2 + _WILD * spread
        # A direction is seen from zero, so there a column's size counts, and not how much it varies.
        model.factors[column] = 1 / (max(abs(low), abs(high), spread) if model.power == COSINE else spread)
    tame, count = np.empty((size, width)), 0
    for i in range(size):
        wild = False
        for column in range(width):
            tame[count, column] = points[i, column]
            wild |= abs(points[i, column] - middles[column]) > reach[column] or np.isinf(points[i, column])
        count += not wild
    return tame[:count]


@hot
def _spread(values: Floats) -> tuple[float, float, float]:
    """The lowest and the highest usual value, and a distance between them that is not zero."""
    if not len(values):
        return np.nan, np.nan, np.nan
    tail = min(int(np.ceil(TAIL * len(values))), (len(values) - 1) // 2)
    low, high = select(values, tail), select(values, len(values) - 1 - tail)
    if low == high:  # such as a pump that seldom runs. A single odd value is still left out
        tail = min(tail, 1)
        low, high = select(values, tail), select(values, len(values) - 1 - tail)
    return low, high, high - low if high > low else _FLAT * (abs(low) if low else 1.0)


@part
def _settle(model: Model, members: Members, middles: Floats, smallest: int) -> None:
    """Lloyd's algorithm. Clusters that are too small go out of use."""
    counts, scratch = np.empty(len(model.sizes), np.int64), np.empty(len(members.points))
    sums, present = np.empty(model.centres.shape), np.empty(model.centres.shape)
    for i in range(len(members.labels)):
        members.labels[i] = NO_CLUSTER
    rounds = 0
    while True:
        changed, dropped, in_use = _assign(model, members, counts), False, False
        for cluster in range(len(counts)):
            dropped |= 0 < counts[cluster] < smallest
            model.sizes[cluster] = counts[cluster] if counts[cluster] >= smallest else 0
            in_use |= model.sizes[cluster] > 0
        if dropped:
            continue
        if not (changed and in_use) or rounds == _ROUNDS:
            return
        rounds += 1
        if model.power == MANHATTAN:
            _to_medians(model, members, middles, scratch)
        else:
            _to_means(model, members, middles, sums, present)


@hot
def _assign(model: Model, members: Members, counts: Ints) -> bool:
    changed = False
    for cluster in range(len(counts)):
        counts[cluster] = 0
    for i in range(len(members.points)):
        label, members.costs[i] = nearest(model, members.points[i], NO_CLUSTER)
        changed |= label != members.labels[i]
        members.labels[i] = label
        counts[label] += label != NO_CLUSTER
    return changed


@hot
def _to_means(model: Model, members: Members, middles: Floats, sums: Floats, present: Floats) -> None:
    for cluster in range(len(sums)):
        for column in range(len(middles)):
            sums[cluster, column] = present[cluster, column] = 0.0
    for i in range(len(members.points)):
        label = at(members.labels[i])
        for column in range(len(middles)):
            value = members.points[i, column]
            sums[label, column] += 0.0 if np.isnan(value) else value
            present[label, column] += not np.isnan(value)
    for cluster in range(len(sums)):
        for column in range(len(middles)):
            count = present[cluster, column]
            model.centres[cluster, column] = sums[cluster, column] / count if count else middles[column]


@hot
def _to_medians(model: Model, members: Members, middles: Floats, scratch: Floats) -> None:
    for cluster in range(len(model.sizes)):
        for column in range(len(middles)):
            count = 0
            for i in range(len(members.points)):
                scratch[count] = members.points[i, column]
                count += members.labels[i] == cluster and not np.isnan(scratch[count])
            model.centres[cluster, column] = quantile(scratch[:count], 0.5) if count else middles[column]


@part
def _move_one(model: Model, members: Members, middles: Floats, smallest: int, seed: int) -> bool:
    """Put the centre that is missed least onto a point far from all, if that pays.

    This is k-means++ for centres not in use, and frees a warm start from an arrangement that no longer fits.
    """
    spare, loss, total = _least_missed(model, members)
    trial = Model(np.empty((_CANDIDATES, len(middles))), model.sizes, model.factors, model.power)
    best, most = NO_CLUSTER, loss + _WORTH_A_MOVE * total if model.sizes[spare] else 0.0
    if most >= total:
        return False
    for candidate in range(_CANDIDATES):
        point = members.points[_far_point(members.costs, total, seeds.uniform(seed, candidate))]
        for column in range(len(point)):
            trial.centres[candidate, column] = middles[column] if np.isnan(point[column]) else point[column]
        gain = _gain(trial, candidate, members, smallest)
        if gain > most:
            best, most = candidate, gain
    if best != NO_CLUSTER:
        model.sizes[spare] = smallest
        for column in range(len(middles)):
            model.centres[spare, column] = trial.centres[best, column]
    return best != NO_CLUSTER


@part
def _least_missed(model: Model, members: Members) -> tuple[int, float, float]:
    """The cluster without which the total cost would rise least, that rise, and the total."""
    losses, total, spare = np.empty(len(model.sizes)), 0.0, 0
    for cluster in range(len(losses)):
        losses[cluster] = 0.0 if model.sizes[cluster] else -1.0
    for i in range(len(members.points)):
        label = members.labels[i]
        total += members.costs[i]
        if label != NO_CLUSTER:
            losses[label] += nearest(model, members.points[i], label)[1] - members.costs[i]
    for cluster in range(len(losses)):
        spare = cluster if losses[cluster] < losses[spare] else spare
    return spare, losses[spare], total


@hot
def _far_point(costs: Floats, total: float, chance: float) -> int:
    """One drawn in proportion to its cost or, while there is no centre, uniformly."""
    if total == np.inf:
        return int(chance * len(costs))
    left = chance * total
    for i in range(len(costs)):
        left -= costs[i]
        if left < 0:
            return i
    return len(costs) - 1


@hot
def _gain(trial: Model, candidate: int, members: Members, smallest: int) -> float:
    """By how much a new centre would lower the total cost, if it wins enough points."""
    gain, won = 0.0, 0
    for i in range(len(members.points)):
        saved = members.costs[i] - cost(trial, candidate, members.points[i])
        gain, won = gain + max(saved, 0.0), won + (saved > 0)
    return gain if won >= smallest else 0.0
