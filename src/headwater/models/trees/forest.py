"""An adaptive random forest (Gomes and others, 2017), of which a single tree is the simplest case.

Each member learns every row with a random weight, and watches its own errors. When they rise it grows a spare tree in
the background, and when they rise further that takes over.
"""

from math import exp, factorial
from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record, Records, run_end
from headwater.core.kernel import at, hot, kernel
from headwater.models import adwin, scaler
from headwater.models.chance import draw
from headwater.models.tasks import Singles, Tasks
from headwater.models.trees import tree
from headwater.models.trees.wood import POOL, Row, Rules, Wood

FOREST = np.dtype([("lessons", "i8"), ("origin", "f8"), ("seed", "i8")])
MEMBER = np.dtype([("tree", "i4"), ("spare", "i4"), ("error", "f8"), ("latest", "f8"), ("window", adwin.ADWIN)])
"""`spare` is -1 without one. `error` is a running mean, and `latest` the sum since the window was last fed."""

_BAG = 6  # the mean of the Poisson distribution of weights
_CHANCES = np.cumsum([exp(-_BAG) * _BAG**k / factorial(k) for k in range(30)])
_WEIGHTS = np.searchsorted(_CHANCES, (np.arange(256) + 0.5) / 256) / _BAG
_WATCH_EVERY = 16  # rows: the window gets their mean error, since successive errors are alike
_WARNING, _DRIFT = 0.01, 1.3  # the confidence of a warning; and how far past its bound a drift lies
_ERROR_RATE, _SHARPNESS = 0.01, 4


class Memory(NamedTuple):
    """Indexed by slot."""

    forest: Records
    members: Records
    scaler: Floats
    wood: Wood


class Desk(NamedTuple):
    row: Row
    nodes: np.ndarray
    """By member, where the row ends up."""
    opinions: Singles
    """[member, output]; and one more row, for a spare tree."""


@kernel
def run(memory: Memory, tasks: Tasks, rules: Rules, desk: Desk, answers: Floats) -> None:
    start, row, stock = 0, desk.row, memory.wood
    while start < len(tasks.owner):
        slot = tasks.owner[start]
        end, forest, members = run_end(tasks.owner, start, slot), memory.forest[slot], memory.members[slot]
        trials = stock.trials[slot], stock.tried[slot], stock.tallies[slot]
        wood = Wood(
            stock.trees[slot], stock.nodes[slot], stock.leaves[slot], stock.lines[slot], *trials, stock.pool[slot]
        )
        _work(forest, members, memory.scaler[slot], wood, tasks, start, end, rules, desk, row, answers)
        start = end


@hot
def _work(
    forest: Record,
    members: Records,
    scales: Floats,
    wood: Wood,
    tasks: Tasks,
    start: int,
    end: int,
    rules: Rules,
    desk: Desk,
    row: Row,
    answers: Floats,
) -> None:
    for task in range(start, end):
        x, y = tasks.x[task], tasks.y[task]
        if forest.lessons == 0 and not np.isnan(y):
            _plant(forest, members, 0.0 if rules.classifies else y)
        scaler.shift(scales, x, row.shifted)
        scaler.standardize(scales, row.shifted, row.standardized)
        for m in range(len(members)):
            desk.nodes[m] = tree.node_of(wood, members[m].tree, row.shifted)
            tree.predict(wood, members[m].tree, desk.nodes[m], row, rules.classifies, desk.opinions[m])
        if tasks.asks[task] and forest.lessons:
            _vote(members, desk.opinions, forest.origin, answers[task])
        if not np.isnan(y):
            for output in range(len(row.target)):
                row.target[output] = y == output if len(row.target) > 1 else y - forest.origin
            _learn(forest, members, wood, rules, desk)
            scaler.follow(scales, x)


@hot
def _plant(forest: Record, members: Records, origin: float) -> None:
    forest.origin = origin
    for m in range(len(members)):
        members[m].tree, members[m].spare = m, -1


@hot
def _vote(members: Records, opinions: Singles, origin: float, answer: Floats) -> None:
    least, weights = np.inf, 0.0
    for member in members:
        least = min(least, member.error)
    for output in range(len(answer)):
        answer[output] = 0.0
    for m in range(len(members)):
        weight = (least / members[m].error) ** _SHARPNESS if members[m].error > least else 1.0
        weights += weight
        for output in range(len(answer)):
            answer[output] += weight * opinions[m, output]
    for output in range(len(answer)):
        answer[output] = origin + answer[output] / weights


@hot
def _learn(forest: Record, members: Records, wood: Wood, rules: Rules, desk: Desk) -> None:
    row, length = desk.row, tree.dot(desk.row.standardized, desk.row.standardized)
    _pool(wood.pool, row.shifted, forest.lessons)
    forest.lessons += 1
    for m in range(len(members)):
        member, seed = members[m], draw(forest.seed + forest.lessons * len(members) + m, 1 << 30)
        weight = _WEIGHTS[at(seed % len(_WEIGHTS))] if len(members) > 1 else 1.0
        error = _set_residuals(row, desk.opinions[m])
        member.error += max(_ERROR_RATE, 1 / forest.lessons) * (error - member.error)
        member.latest += error
        if weight > 0:
            tree.learn(wood, member.tree, desk.nodes[m], row, length, weight, rules, seed)
        if weight > 0 and member.spare >= 0:
            node = tree.node_of(wood, member.spare, row.shifted)
            tree.predict(wood, member.spare, node, row, rules.classifies, desk.opinions[-1])
            _set_residuals(row, desk.opinions[-1])
            tree.learn(wood, member.spare, node, row, length, weight, rules, seed)
        if forest.lessons % _WATCH_EVERY == 0 and len(wood.trees) > len(members):
            _watch(member, members, wood)


@hot
def _set_residuals(row: Row, opinion: Singles) -> float:
    """Return their summed size."""
    size = 0.0
    for output in range(len(opinion)):
        row.residuals[output] = row.target[output] - opinion[output]
        size += abs(row.residuals[output])
    return size


@hot
def _pool(pool: Singles, shifted: Singles, lessons: int) -> None:
    """Rows enter ever more seldom, up to a limit, so that the pool spans a long time but follows the present."""
    for place in range(lessons, POOL):
        for i in range(len(shifted)):
            pool[place, i] = shifted[i] if place == lessons else pool[place % (lessons + 1), i]
    place = draw(lessons, min(lessons + 1, POOL * POOL))
    if lessons >= POOL and place < POOL:
        for i in range(len(shifted)):
            pool[place, i] = shifted[i]


@hot
def _watch(member: Record, members: Records, wood: Wood) -> None:
    adwin.add(member.window, member.latest)
    member.latest = 0.0
    sharpness, change, older = adwin.sharpest_cut(member.window, _WARNING)
    if sharpness > 1 and change < 0:
        adwin.forget(member.window, older)
        member.spare = -1
    elif sharpness > 1 and member.spare < 0:
        member.spare = _free_tree(members, wood)
    elif sharpness > _DRIFT:
        member.tree, member.spare = member.spare, -1
        adwin.clear(member.window)


@hot
def _free_tree(members: Records, wood: Wood) -> int:
    """An empty one, or -1 if all are in use."""
    for number in range(len(wood.trees)):
        used = False
        for member in members:
            used |= number in (member.tree, member.spare)
        if not used:
            tree.clear(wood, number)
            return number
    return -1
