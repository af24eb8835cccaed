"""What the latest residuals say about the next ones, whatever the time of day: an autoregression, run forwards.

It finds rhythms that do not keep to the clock, such as a thermostat's, and how fast a surprise passes.
"""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import at, hot
from headwater.models.default.profiles import clipped

_LAGS = 24
_REACH = 48  # steps; nothing is said of later ones

ECHO = np.dtype([("residuals", "f8", (_LAGS,)), ("weights", "f8", (_LAGS,))])
"""Both have the oldest first."""

PATH = np.dtype([("steps", "i8"), ("residuals", "f8", (_LAGS + _REACH,))])
"""The latest residuals, followed by those expected for some steps."""

_RATE = 0.06
_LARGEST = 3.0  # usual sizes of a residual
_TINY = 1e-100


@hot
def learn(echo: Record, residual: float, size: float) -> None:
    """One step of normalized least mean squares."""
    residuals, weights, residual = echo.residuals, echo.weights, clipped(residual, _LARGEST * size)
    error, power = residual, _LAGS * size * size + _TINY
    for i in range(_LAGS):
        error, power = error - weights[i] * residuals[i], power + residuals[i] * residuals[i]
    push = _RATE * error / power
    for i in range(_LAGS):
        weights[i] += push * residuals[i]
    for i in range(_LAGS - 1):
        residuals[i] = residuals[i + 1]
    residuals[-1] = residual


@hot
def start(path: Record, echo: Record) -> None:
    path.steps = 0
    for i in range(_LAGS):
        path.residuals[i] = echo.residuals[i]


@hot
def expected(path: Record, echo: Record, lead: float, size: float) -> float:
    """The residual after a number of steps, which is one at least."""
    if lead > _REACH:
        return 0.0
    residuals, weights = path.residuals, echo.weights
    while path.steps < int(lead):
        total = 0.0
        for i in range(_LAGS):
            total += weights[i] * residuals[at(path.steps + i)]
        residuals[_LAGS + path.steps] = clipped(total, _LARGEST * size)
        path.steps += 1
    return residuals[_LAGS + int(lead) - 1]
