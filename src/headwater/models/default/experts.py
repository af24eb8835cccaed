"""Two more opinions for devices with future columns, and their blend with the regression's.

A line through the columns needs only a few samples and holds outside their range. A net finds curves and
interactions, such as a turbine's power by wind speed and direction.
"""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models import fence, ridge
from headwater.models.default import net, profiles
from headwater.models.default.features import Fades
from headwater.models.default.net import Singles
from headwater.models.default.samples import Sample
from headwater.models.fence import limited, standardized
from headwater.models.interval import haste

SCORES = np.dtype([("count", "f8"), ("regression", "f8"), ("line", "f8"), ("net", "f8")])
"""Each expert's mean absolute error."""

PANEL = np.dtype([("taught", "i8"), ("scores", SCORES, (2,))])
"""The scores are kept apart for cells that lack a column's value, and for those that have all."""

_SHARPNESS = 16  # an expert with 4% more error has half the say
_SCORE_RATE = 0.002
_LINE_MEMORY = 2000  # samples
_YOUNG, _SOLVE_EVERY = 64, 16  # samples


class Experts(NamedTuple):
    panel: Record
    line: Floats
    weights: Singles
    replay: Singles


class Room(NamedTuple):
    """To work in."""

    point: Floats
    """The line's features, which `locate` must fill before `blend`, `score` or `learn`."""
    no_priors: Floats
    equations: Floats
    hidden: Singles


def _line_features(future: int) -> int:
    return 2 * future + 2


def shapes(future: int, inputs: int) -> tuple[tuple[int, ...], ...]:
    """Of the line, the weights and the replay in `Experts`."""
    count = _line_features(future)
    return (count + ridge.EXTRA_ROWS, count), *net.shapes(inputs)


def room(future: int) -> Room:
    count = _line_features(future)
    return Room(np.ones(count), np.zeros((2, count)), np.empty((count, count + 1)), np.empty(net.UNITS, np.float32))


@hot
def fill_inputs(inputs: Record, bounds: Record, recent: Record, cell: Record, guess: float, fades: Fades) -> None:
    """The factors say how soon the net should heed each input."""
    angle, last = 2 * np.pi * cell.clock / DAY, limited(standardized(bounds, recent.value))
    inputs.constant, inputs.sine, inputs.cosine, inputs.fade = 2.0, np.sin(angle), np.cos(angle), 2 * fades.slow
    inputs.last_fast, inputs.last_slow = last * fades.fast, last * fades.slow
    inputs.guess = limited(standardized(bounds, guess)) / 2
    inputs.error = limited(standardized(bounds, bounds.center + recent.error)) * fades.slow


@hot
def locate(point: Floats, row: Floats, bounds: Record, columns: Records, cell: Record, values: Floats) -> None:
    """The line's features. With the usual values among them, it can also add the columns' effect to a daily shape."""
    for c in range(len(columns)):
        own, usual = columns[c].fence, profiles.usual_covariate(row, cell, c)
        usual = own.center if np.isnan(usual) else usual
        point[2 * c] = (usual if np.isnan(standardized(own, values[c])) else values[c]) - fence.origin(own)
        point[2 * c + 1] = usual - fence.origin(own)
    usual = profiles.usual_covariate(row, cell, len(columns))
    if np.isnan(usual):
        usual = profiles.usual(row, cell, bounds.center)
    point[-2], point[-1] = usual - fence.origin(bounds), 1.0


@hot
def _on_line(line: Floats, bounds: Record, point: Floats) -> float:
    return fence.within_reach(bounds, fence.origin(bounds) + ridge.predict(line, point))


@hot
def blend(experts: Experts, bounds: Record, sample: Sample, room: Room) -> float:
    """The mean of the opinions, weighted by their past errors."""
    head = sample.head[0]
    line = _on_line(experts.line, bounds, room.point)
    head.net = bounds.center + bounds.spread * net.predict(experts.weights, sample.inputs, room.hidden)
    scores = experts.panel.scores[int(head.complete)]
    head.line_share = 0.0
    if scores.count == 0:
        return head.regression
    least, total, weights, weight = min(scores.regression, scores.line, scores.net), 0.0, 0.0, 0.0
    for opinion, error in ((head.regression, scores.regression), (head.net, scores.net), (line, scores.line)):
        weight = (least / error) ** _SHARPNESS if error > least else 1.0
        total, weights = total + weight * opinion, weights + weight
    head.line_share = weight / weights
    return total / weights


@hot
def score(experts: Experts, bounds: Record, head: Record, value: float, room: Room) -> None:
    """Judge the opinions. The line is asked afresh, so that it can win trust within the very first issue."""
    scores = experts.panel.scores[int(head.complete)]
    scores.count += 1
    rate = max(haste(scores.count), _SCORE_RATE)
    scores.regression += rate * (abs(value - head.regression) - scores.regression)
    scores.line += rate * (abs(value - _on_line(experts.line, bounds, room.point)) - scores.line)
    scores.net += rate * (abs(value - head.net) - scores.net)


@hot
def learn(experts: Experts, bounds: Record, inputs: Floats, value: float, room: Room) -> None:
    taught = experts.panel.taught
    net.learn(experts.weights, experts.replay, taught, inputs, limited(standardized(bounds, value)), room.hidden)
    ridge.forget(experts.line, 1 - 1 / _LINE_MEMORY)
    ridge.add(experts.line, room.point, value - fence.origin(bounds), 1.0)
    if taught < _YOUNG or taught % _SOLVE_EVERY == 0:
        ridge.solve(experts.line, room.no_priors, room.equations)
    experts.panel.taught += 1
