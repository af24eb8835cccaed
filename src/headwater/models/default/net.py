"""A small neural net that learns online: one layer of rectifiers, trained on absolute error.

Successive samples are much alike, so the net trains on samples drawn from a random selection of the past.
Its answers come from a running mean of the weights, which is steadier than the weights themselves.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Floats
from headwater.core.kernel import hot
from headwater.models.chance import draw

Singles: TypeAlias = NDArray[np.float32]

UNITS = 32
_TRAINED, _STEADY = range(2)
_MOST_KEPT, _MOST_KEPT_VALUES = 2048, 32_768

_REPLAYS = 16  # for each new sample
_RATE = 0.0025
_EAGERNESS, _YOUTH = 4, 500  # the rate starts higher by this many times, and loses half of that in so many samples
_DECAY = 0.002
_STEADY_RATE, _HASTE = 0.006, 8  # the first weights fade from the mean with this power of the count
_SMALL_ERROR = 0.2  # below this, errors count by their squares (Huber's loss)
_LEVELS = 1024
_TINY = np.float32(1e-10)


def shapes(inputs: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the weights, which have a row per input and one for the output; and of the kept samples, target last."""
    if not inputs:
        return (0, 0, 0), (0, 0)
    return (2, inputs + 1, UNITS), (min(_MOST_KEPT, _MOST_KEPT_VALUES // (inputs + 1)), inputs + 1)


@hot
def predict(weights: Singles, x: Floats, hidden: Singles) -> float:
    return _forward(weights[_STEADY], x, hidden)


@hot
def learn(weights: Singles, kept: Singles, count: int, x: Floats, target: float, hidden: Singles) -> None:
    """Take in the sample that follows `count` others."""
    trained, steady = weights[_TRAINED], weights[_STEADY]
    if count == 0:
        _start(trained)
    newest = kept[count if count < len(kept) else draw(count, len(kept))]
    for i in range(len(x)):
        newest[i] = x[i]
    newest[-1] = target
    rate = _RATE * (1 + _EAGERNESS * _YOUTH / (_YOUTH + count))
    for replay in range(_REPLAYS):
        _descend(trained, kept[draw(count * _REPLAYS + replay, min(count + 1, len(kept)))], rate, hidden)
    decay, share = np.float32(1 - _DECAY * rate * _REPLAYS), np.float32(max(_HASTE / (_HASTE + count), _STEADY_RATE))
    for i in range(len(trained)):
        for unit in range(UNITS):
            # Without the cut, idle weights would decay into subnormal numbers, which are slow.
            trained[i, unit] = decay * trained[i, unit] if abs(trained[i, unit]) > _TINY else _TINY
            steady[i, unit] += share * (trained[i, unit] - steady[i, unit])


@hot
def _start(weights: Singles) -> None:
    """Small random weights for the inputs. Those of the output stay zero, and so does the first answer."""
    inputs = len(weights) - 1
    for i in range(inputs):
        for unit in range(UNITS):
            weights[i, unit] = (draw(i * UNITS + unit, _LEVELS) / _LEVELS - 0.5) / np.sqrt(inputs)


@hot
def _forward(weights: Singles, x: Floats | Singles, hidden: Singles) -> float:
    inputs, total = len(weights) - 1, 0.0
    for unit in range(len(hidden)):
        hidden[unit] = 0.0
    for i in range(inputs):
        value = np.float32(x[i])
        for unit in range(len(hidden)):
            hidden[unit] += value * weights[i, unit]
    for unit in range(len(hidden)):
        total += max(hidden[unit], np.float32(0)) * weights[inputs, unit]
    return total


@hot
def _descend(weights: Singles, sample: Singles, rate: float, hidden: Singles) -> None:
    inputs = len(weights) - 1
    error = sample[inputs] - _forward(weights, sample, hidden)
    push = np.float32(rate * min(max(error / _SMALL_ERROR, -1.0), 1.0))
    for unit in range(len(hidden)):
        active = max(hidden[unit], np.float32(0))
        hidden[unit] = push * weights[inputs, unit] * (active > 0)  # from here on, the step for the unit's inputs
        weights[inputs, unit] += push * active
    for i in range(inputs):
        value = sample[i]
        for unit in range(len(hidden)):
            weights[i, unit] += value * hidden[unit]
