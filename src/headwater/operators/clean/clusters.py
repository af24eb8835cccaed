"""Outliers by their distance from the centres that k-means finds in a device's last rows."""

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import kernel, part
from headwater.core.rejects import OUTLIER
from headwater.models import kmeans
from headwater.models.kmeans import EUCLIDEAN, NO_CLUSTER, Model
from headwater.models.ranking import quantile
from headwater.operators.clean.cells import Cells

FIT = np.dtype([("count", "i8"), ("clusters", "i8"), ("usual", "f8")])
"""A slot's centres in use come first. Its last row has each column's factor."""

_FITS_PER_WINDOW = 4
_MOST = 0.9  # of the rows are within the usual distance


@kernel
def find(cells: Cells, recent: Floats, centres: Floats, fits: Records, threshold: float) -> None:
    length, width = recent.shape[1:]
    point, in_use = np.empty(width), np.ones(centres.shape[1], np.int64)
    for row in range(len(cells.fresh)):
        slot, complete = cells.rows.slot[row], True
        fit, own = fits[slot], centres[slot]
        for column in range(width):
            point[column] = cells.before[column, row]
            complete &= not np.isnan(point[column])
        model = Model(own, in_use[: fit.clusters], own[-1], EUCLIDEAN)
        nearest, cost = kmeans.nearest(model, point, NO_CLUSTER)
        distance, limit = np.sqrt(cost), threshold * fit.usual
        if fit.clusters and distance > limit > 0:
            worst = kmeans.furthest_column(model, nearest, point)
            centre = own[nearest, worst]
            cells.after[worst, row], cells.verdict[worst, row] = (
                centre + (point[worst] - centre) * limit / distance,
                OUTLIER,
            )
        if complete:
            for column in range(width):
                recent[slot, fit.count % length, column] = point[column]
            fit.count += 1
            if fit.count % (length // _FITS_PER_WINDOW) == 0:
                _fit(recent[slot, : min(fit.count, length)], own, fit)


@part
def _fit(points: Floats, centres: Floats, fit: Record) -> None:
    model = Model(centres, np.zeros(len(centres) - 1, np.int64), centres[-1], EUCLIDEAN)
    costs = kmeans.fit(model, _without_flat_columns(points), fit.count).costs
    fit.clusters, fit.usual = 0, np.sqrt(quantile(costs, _MOST)) if len(costs) else 0.0
    for cluster in range(len(model.sizes)):
        if model.sizes[cluster]:
            for column in range(points.shape[1]):
                centres[fit.clusters, column] = centres[cluster, column]
            fit.clusters += 1


@part
def _without_flat_columns(points: Floats) -> Floats:
    """When such a column moves at last, that may be an event, but it is no reason to drop the value."""
    kept, scratch = np.empty(points.shape), np.empty(len(points))
    for column in range(points.shape[1]):
        for i in range(len(points)):
            scratch[i] = points[i, column]
        flat = quantile(scratch, kmeans.TAIL) == quantile(scratch, 1 - kmeans.TAIL)
        for i in range(len(points)):
            kept[i, column] = np.nan if flat else points[i, column]
    return kept
