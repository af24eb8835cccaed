"""What each of a device's sensors should read, given the others: linear regressions from their fading covariances."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Records
from headwater.core.kernel import hot

MEMBER = np.dtype(
    [
        ("count", "f8"),
        ("mean", "f8"),
        ("deviation", "f8"),  # of the latest value or, if that was missing, of what the others implied
        ("is_missing", "i8"),
        ("unexplained", "f8"),  # the variance that the others leave
        ("partner", "i8"),  # the sensor that says most about this one
    ]
)

MOST_SENSORS = 32
"""Fitting costs the cube of their number, so a device with more has no relations."""

_FEWEST_READINGS = 48
_LEAST_EXPLAINED = 0.75  # of a sensor's variance
_RIDGE = 1e-4  # of each variance: keeps sensors that are copies of each other solvable
_FARTHEST = 10.0  # standard deviations
_TINY = 1e-100


class Relations(NamedTuple):
    """One device's. All are empty if it has no relations."""

    members: Records
    covariance: Floats
    weights: Floats
    """Indexed [sensor, other]."""


@hot
def observe(relations: Relations, values: Floats) -> None:
    members = relations.members
    for i in range(len(members)):
        members[i].is_missing = np.isnan(values[i])
        if not members[i].is_missing:
            members[i].deviation = values[i] - members[i].mean if members[i].count else 0.0
    for i in range(len(members)):
        if members[i].is_missing:
            members[i].deviation = _implied_deviation(relations, i)


@hot
def implied(relations: Relations, i: int) -> float:
    """NaN if the others say little about this sensor, or one that matters is missing."""
    members, covariance, weights = relations
    if not len(members) or not 0 < members[i].unexplained < (1 - _LEAST_EXPLAINED) * covariance[i, i]:
        return np.nan
    for j in range(len(members)):
        if members[j].is_missing and weights[i, j] ** 2 * covariance[j, j] > members[i].unexplained:
            return np.nan
    return members[i].mean + _implied_deviation(relations, i)


@hot
def _implied_deviation(relations: Relations, i: int) -> float:
    total = 0.0
    for j in range(len(relations.members)):
        total += relations.weights[i, j] * relations.members[j].deviation
    # Missing sensors imply each other, and must not run away together.
    return total if not relations.members[i].is_missing or total**2 < _FARTHEST**2 * relations.covariance[i, i] else 0.0


@hot
def learn(relations: Relations, values: Floats, faded: float) -> None:
    members, covariance, _ = relations
    count = 0.0
    for i in range(len(members)):
        if not members[i].is_missing:
            members[i].count += 1
            members[i].mean += max(1 / members[i].count, faded) * (values[i] - members[i].mean)
        count = max(count, members[i].count)
    rate = max(1 / max(count, 1.0), faded)
    for i in range(len(members)):
        for j in range(len(members)):
            covariance[i, j] += rate * (members[i].deviation * members[j].deviation - covariance[i, j])


@hot
def refit(relations: Relations) -> None:
    """All the regressions follow from the inverse of the covariances."""
    members, covariance, weights = relations
    n = len(members)
    for i in range(n):
        for j in range(n):
            weights[i, j] = covariance[i, j] if _is_known(relations, i) and _is_known(relations, j) else 0.0
        weights[i, i] = (1 + _RIDGE) * covariance[i, i] if _is_known(relations, i) else 1.0
    _invert(weights)
    for i in range(n):
        precision, strongest = weights[i, i], 0.0
        members[i].unexplained = 1 / precision if _is_known(relations, i) else 0.0
        for j in range(n):
            weights[i, j] = 0.0 if i == j else -weights[i, j] / precision
            if weights[i, j] ** 2 * covariance[j, j] > strongest:
                members[i].partner, strongest = j, weights[i, j] ** 2 * covariance[j, j]


@hot
def _is_known(relations: Relations, i: int) -> bool:
    return relations.members[i].count >= _FEWEST_READINGS and relations.covariance[i, i] > _TINY


@hot
def _invert(matrix: Floats) -> None:
    """Gauss-Jordan elimination in place. A positive definite matrix needs no pivoting."""
    for k in range(len(matrix)):
        pivot, matrix[k, k] = matrix[k, k], 1.0
        for j in range(len(matrix)):
            matrix[k, j] /= pivot
        for i in range(len(matrix)):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(len(matrix)):
                    matrix[i, j] -= factor * matrix[k, j]


@hot
def clear(relations: Relations) -> None:
    for i in range(len(relations.members)):
        member = relations.members[i]
        member.count = member.mean = member.deviation = member.unexplained = 0.0
        for j in range(len(relations.members)):
            relations.covariance[i, j] = relations.weights[i, j] = 0.0
