"""Recursive least squares with forgetting, and the same steps for a logistic model, as in an extended Kalman filter.

Forgetting alone lets the covariance grow without bound in directions that the data do not explore. So each weight is
also observed now and then, which keeps up a ridge in proportion to its feature's variance. It is observed as zero while
that variance is new, and later as itself, so that what a rare flag has taught is not lost.
"""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record, Records, run_end
from headwater.core.kernel import hot, kernel
from headwater.models import scaler
from headwater.models.tasks import Tasks

FIT = np.dtype([("lessons", "f8"), ("origin", "f8"), ("usual_error", "f8")])

_CONSTANT_VARIANCE, _LOGIT_VARIANCE = 1e4, 10.0
_OUTLYING, _ERROR_RATE = 4.0, 0.02  # usual errors: a larger one counts for less, as in Huber's loss
_RESTLESS = 50.0  # the constant follows this many times faster than the rest, since sensors' errors come in runs
_LEAP = 4.0  # times the ridge: forgetting alone does not leave it so far behind
_LEAST_SLOPE, _LARGEST_LOGIT = 0.02, 30.0


class Memory(NamedTuple):
    """Indexed by slot. The constant is the last feature."""

    fit: Records
    scaler: Floats
    ridge: Floats
    """[feature]: the precision that each weight still has from being observed."""
    weights: Floats
    """[output, feature]"""
    covariance: Floats
    """[output, feature, feature]"""


class Rules(NamedTuple):
    classifies: bool
    kept: float
    """The share of the past that each lesson keeps."""
    penalty: float


@kernel
def run(memory: Memory, tasks: Tasks, rules: Rules, room: Floats, answers: Floats) -> None:
    """`room` has two rows of ones, as long as the weights."""
    start, point, gain = 0, room[0], room[1]
    while start < len(tasks.owner):
        slot = tasks.owner[start]
        end, fit, scales = run_end(tasks.owner, start, slot), memory.fit[slot], memory.scaler[slot]
        ridge, weights, covariance = memory.ridge[slot], memory.weights[slot], memory.covariance[slot]
        for task in range(start, end):
            x, y = tasks.x[task], tasks.y[task]
            scaler.shift(scales, x, point)
            if tasks.asks[task] and fit.lessons:
                for output in range(len(weights)):
                    answers[task, output] = fit.origin + _predict(weights[output], point, rules)
            if not np.isnan(y):
                scaler.follow(scales, x)
                _keep_ridge(ridge, scales[scaler.VARIANCE], weights, covariance, gain, rules)
                _learn(fit, weights, covariance, point, y, gain, rules)
        start = end


@hot
def _predict(weights: Floats, point: Floats, rules: Rules) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * point[i]
    return 1 / (1 + np.exp(-min(max(total, -_LARGEST_LOGIT), _LARGEST_LOGIT))) if rules.classifies else total


@hot
def _learn(
    fit: Record, weights: Floats, covariance: Floats, point: Floats, y: float, gain: Floats, rules: Rules
) -> None:
    if fit.lessons == 0:
        fit.origin = 0.0 if rules.classifies else y
        for output in range(len(weights)):
            covariance[output, -1, -1] = _LOGIT_VARIANCE if rules.classifies else _CONSTANT_VARIANCE
    fit.lessons += 1
    for output in range(len(weights)):
        guess = _predict(weights[output], point, rules)
        error, say = (1.0 * (y == output) if len(weights) > 1 else y - fit.origin) - guess, 1.0
        if rules.classifies:
            say = max(guess * (1 - guess), _LEAST_SLOPE)
            error /= say
        else:
            covariance[output, -1, -1] += (_RESTLESS * (1 - rules.kept)) ** 2
            fit.usual_error += max(_ERROR_RATE, 1 / fit.lessons) * (abs(error) - fit.usual_error)
            if fit.lessons > 2 * len(point) and abs(error) > _OUTLYING * fit.usual_error:
                say = (_OUTLYING * fit.usual_error / error) ** 2
        _observe(weights[output], covariance[output], point, error, say, gain, rules.kept)


@hot
def _observe(
    weights: Floats, covariance: Floats, point: Floats, error: float, say: float, gain: Floats, kept: float
) -> None:
    count, variance = len(weights), kept / say
    for j in range(count):
        gain[j] = 0.0
    for i in range(count):
        value, row = point[i], covariance[i]
        for j in range(count):
            gain[j] += value * row[j]
    for j in range(count):
        variance += gain[j] * point[j]
    root, inflation = 1 / np.sqrt(variance), 1 / kept
    for j in range(count):
        weights[j] += gain[j] * error / variance
        gain[j] *= root  # so that the covariance stays symmetric to the last bit
    for i in range(count):
        value, row = gain[i], covariance[i]
        for j in range(count):
            row[j] = (row[j] - value * gain[j]) * inflation


@hot
def _keep_ridge(
    ridge: Floats, variances: Floats, weights: Floats, covariance: Floats, room: Floats, rules: Rules
) -> None:
    for i in range(len(ridge)):
        wanted, ridge[i] = rules.penalty * variances[i], rules.kept * ridge[i]
        if 2 * ridge[i] < wanted:
            for output in range(len(weights)):
                if ridge[i] == 0:  # the feature has never varied
                    covariance[output, i, i] = 1 / wanted
                else:
                    seen = 0.0 if _LEAP * ridge[i] < wanted else weights[output, i]
                    _observe_weight(weights[output], covariance[output], i, seen, 1 / (wanted - ridge[i]), room)
            ridge[i] = wanted


@hot
def _observe_weight(weights: Floats, covariance: Floats, own: int, seen: float, noise: float, column: Floats) -> None:
    """Its own row is scaled and not subtracted from, which stays exact however small the noise is."""
    variance, weight = covariance[own, own] + noise, weights[own] - seen
    for i in range(len(weights)):
        column[i] = covariance[own, i]
    for i in range(len(weights)):
        weights[i] -= column[i] * weight / variance
        for j in range(len(weights)):
            covariance[i, j] -= column[i] * column[j] / variance
    for i in range(len(weights)):
        covariance[own, i] = covariance[i, own] = column[i] * noise / variance
    weights[own] = seen + weight * noise / variance
