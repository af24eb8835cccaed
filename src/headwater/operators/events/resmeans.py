"""The kernel behind `cluster`: each row is judged by the last window's clusters, and may join this window's sample."""

from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records
from headwater.core.kernel import hot, inline, kernel, part
from headwater.core.operator import Turn
from headwater.models import kmeans
from headwater.models.kmeans import NO_CLUSTER, Members, Model
from headwater.models.ranking import quantile
from headwater.models.sampling import reservoir, seeds
from headwater.operators.events import events

DEVICE = np.dtype(
    [
        *((name, "f8") for name in ("usual", "unit", "peak", "seen", "centre")),
        *((name, "i8") for name in ("open", "start", "time", "cluster", "column")),
    ]
)
"""A distance of `usual` scores 0, and each `unit` further adds 1. `time` is the last row's. The rest is the open
event, at its peak."""

CLUSTER, COLUMN, SEEN, USUAL = range(events.CAUSE, events.CAUSE + 4)
"""Of an event row."""
SLOT, TIME, KNOWN, NUMBER, SIZE, ROWS, SSE, TOTAL_SSE, CENTRE = range(9)
"""Of a cluster's row. After its centre come its squared errors by column."""

_MOST = 0.9  # of the sample score up to 1
_FINEST = 1e-3  # of the columns' spread: the least unit, for values that sit exactly on their centres
_BACK = 0.5  # of the threshold ends an event, so that a score that hovers makes only one


class Rules(NamedTuple):
    columns: Ints
    weight: int
    """A column, or -1."""
    power: float
    threshold: float
    fewest: int
    """A window with fewer rows is joined to the next."""


class Memory(NamedTuple):
    device: Records
    reservoir: Records
    entries: Records
    sample: Floats
    centres: Floats
    sizes: Ints
    factors: Floats


@kernel
def watch(memory: Memory, rows: Batch, stretches: Records, rules: Rules, out: Floats) -> tuple[Floats, Floats]:
    """Fill in each row's cluster, score and alarm, and return the rows of events and of clusters."""
    found, clusters, point = queues.zeros(1, 2), queues.zeros(1, 2), np.empty(len(rules.columns))
    for stretch in stretches:
        slot, row = stretch.slot, stretch.start
        model = Model(memory.centres[slot], memory.sizes[slot], memory.factors[slot], rules.power)
        device, pool = memory.device[slot], memory.reservoir[slot]
        if stretch.opens and not pool.seen:
            reservoir.start(pool, stretch.seed)
        while row < stretch.stop:
            row = _take(memory, model, rows, range(row, stretch.stop), rules, point, out)
            if row < stretch.stop:
                found = _announce(found, device, slot, rows.time[row], rows.known[row])
            row += 1
        if stretch.stop > stretch.start:
            device.time = rows.time[stretch.stop - 1]
        if stretch.closes and pool.seen >= rules.fewest:
            members = kmeans.fit(model, memory.sample[slot, : pool.size], seeds.branch(stretch.seed, -1))
            clusters = _describe(clusters, model, members, stretch, pool.seen)
            _calibrate(device, members.costs)
            pool.seen = 0
    return found[queues.head(found) : queues.tail(found)], clusters[queues.head(clusters) : queues.tail(clusters)]


@kernel
def forget(devices: Records, turn: Turn) -> Floats:
    """The rows that close these devices' events, at their last readings."""
    found = queues.zeros(1, 2)
    for i in range(len(turn.slots)):
        device = devices[turn.slots[i]]
        if device.open:
            found = _announce(found, device, turn.slots[i], device.time, turn.until[i])
    return found[queues.head(found) : queues.tail(found)]


@hot
def _take(memory: Memory, model: Model, rows: Batch, places: range, rules: Rules, point: Floats, out: Floats) -> int:
    """Work through one device's rows, up to and including one that opens or closes an event, and say which that is."""
    for row in places:
        slot, present = rows.slot[row], False
        for column in range(len(point)):
            point[column] = rows.values[rules.columns[column], row]
            present |= not np.isnan(point[column])
        out[0, row], out[1, row], out[2, row] = np.nan, np.nan, 0.0
        if not present:
            continue
        weight = rows.values[rules.weight, row] if rules.weight >= 0 else 1.0
        place = reservoir.offer(memory.reservoir[slot], memory.entries[slot], weight)
        if place != reservoir.PASSED_OVER:
            for column in range(len(point)):
                memory.sample[slot, place, column] = point[column]
        cluster, cost = kmeans.nearest(model, point, NO_CLUSTER)
        if cluster != NO_CLUSTER:
            device = memory.device[slot]
            score = max((np.sqrt(cost) - device.usual) / device.unit, 0.0)
            turns = _follow(device, model, cluster, point, score, rules.threshold)
            out[0, row], out[1, row], out[2, row] = cluster + 1, score, turns and not device.open
            if turns:
                return row
    return places.stop


@inline
def _follow(device: Record, model: Model, cluster: int, point: Floats, score: float, threshold: float) -> bool:
    """Note an event's highest score and its cause, and say whether the event opens or closes here."""
    if score > (device.peak if device.open else threshold):
        column = kmeans.furthest_column(model, cluster, point)
        device.peak, device.cluster, device.column = score, cluster, column
        device.seen, device.centre = point[column], model.centres[cluster, column]
    return score < _BACK * threshold if device.open else score > threshold


@part
def _announce(found: Floats, device: Record, slot: int, time: int, known: int) -> Floats:
    device.open = not device.open
    if device.open:
        device.start = time
    cause = float(device.cluster + 1), float(device.column), device.seen, device.centre
    return events.added(found, slot, time, known, device.start, np.nan if device.open else time, device.peak, cause)


@hot
def _calibrate(device: Record, costs: Floats) -> None:
    """In many columns no point is near its centre, so a score counts from the median distance, and not from zero."""
    if len(costs):
        device.usual = np.sqrt(quantile(costs, 0.5))
        device.unit = max(np.sqrt(quantile(costs, _MOST)) - device.usual, _FINEST)


@part
def _describe(clusters: Floats, model: Model, members: Members, stretch: Record, seen: int) -> Floats:
    """Add a row for each cluster in use, with the paper's equations 11 to 13."""
    count, width = model.centres.shape
    errors, total = queues.zeros(count, width + 1), 0.0
    for i in range(len(members.points)):
        label = members.labels[i]
        errors[label, width] += members.costs[i]
        total += members.costs[i]
        for column in range(width):
            error = members.points[i, column] - model.centres[label, column]
            errors[label, column] += 0.0 if np.isnan(error) else error * error
    clusters = queues.with_room(clusters, count, CENTRE + 2 * width)
    for cluster in range(count):
        if model.sizes[cluster]:
            row = clusters[queues.append(clusters)]
            row[SLOT], row[TIME], row[KNOWN] = stretch.slot, stretch.time, stretch.known
            row[NUMBER], row[SIZE], row[ROWS] = cluster + 1, model.sizes[cluster], seen
            row[SSE], row[TOTAL_SSE] = errors[cluster, width], total
            for column in range(width):
                centre = row[CENTRE + column] = model.centres[cluster, column]
                row[CENTRE + width + column] = np.nan if np.isnan(centre) else errors[cluster, column]
    return clusters
