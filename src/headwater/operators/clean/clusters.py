"""Outliers by their distance from the centres that k-means finds in a device's last rows."""

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot, kernel, part
from headwater.core.rejects import OUTLIER
from headwater.operators.clean.cells import Cells

FIT = np.dtype([("count", "i8"), ("centres", "i8"), ("usual", "f8")])
"""After a slot's centres comes a row with each column's scale."""

_FITS_PER_WINDOW, _ROUNDS = 4, 8
_MOST = 0.9  # of the rows are within the usual distance
_SMALLEST = 0.03  # share of the rows that makes a cluster. Fewer may be outliers themselves


@kernel
def find(cells: Cells, recent: Floats, centres: Floats, fits: Records, threshold: float) -> None:
    length, width = recent.shape[1:]
    point = np.empty(width)
    for row in range(len(cells.fresh)):
        slot, complete = cells.rows.slot[row], True
        fit, own = fits[slot], centres[slot]
        for column in range(width):
            point[column] = cells.before[column, row]
            complete &= not np.isnan(point[column])
        nearest, distance = _nearest(point, own, fit.centres)
        limit = threshold * fit.usual
        if fit.centres and distance > limit > 0:
            worst = 0
            for column in range(width):
                if not _gap(point, own, nearest, column) <= _gap(point, own, nearest, worst):
                    worst = column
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


@hot
def _gap(point: Floats, centres: Floats, centre: int, column: int) -> float:
    gap = (point[column] - centres[centre, column]) / centres[-1, column]
    return gap * gap if np.isfinite(gap) else 0.0


@hot
def _nearest(point: Floats, centres: Floats, count: int) -> tuple[int, float]:
    nearest, least = 0, np.inf
    for centre in range(count):
        squares = 0.0
        for column in range(len(point)):
            squares += _gap(point, centres, centre, column)
        if squares < least:
            nearest, least = centre, squares
    return nearest, np.sqrt(least)


@part
def _fit(points: Floats, centres: Floats, fit: Record) -> None:
    size, width = points.shape
    count, scratch = len(centres) - 1, np.empty(size)
    for column in range(width):
        for i in range(size):
            scratch[i] = points[i, column]
        centres[-1, column] = _quantile(scratch, 0.95) - _quantile(scratch, 0.05)
        for centre in range(count):
            centres[centre, column] = points[(2 * centre + 1) * size // (2 * count), column]
    for _ in range(_ROUNDS):
        sums = np.zeros((count, width + 1))
        for i in range(size):
            nearest, scratch[i] = _nearest(points[i], centres, count)
            if scratch[i] < 10 * np.sqrt(width):  # no wild row drags a centre away
                sums[nearest, width] += 1
                for column in range(width):
                    sums[nearest, column] += points[i, column]
        count = 0
        for centre in range(len(sums)):
            if sums[centre, width] > max(1, _SMALLEST * size):
                for column in range(width):
                    centres[count, column] = sums[centre, column] / sums[centre, width]
                count += 1
        if not count:
            break
    fit.centres, fit.usual = count, _quantile(scratch, _MOST)


@part
def _quantile(values: Floats, share: float) -> float:
    return np.sort(values)[int(share * (len(values) - 1))]
