"""One tree whose leaves are linear or logistic models."""

import numpy as np

from headwater.core.kernel import at, hot, inline
from headwater.models.tasks import Singles
from headwater.models.trees import splits
from headwater.models.trees.wood import Row, Rules, Wood

_FIRST_RATE, _YOUTH = 0.5, 50.0  # the rate starts higher by this, and loses half of that in so many lessons
_LOGISTIC_GAIN = 6.0  # a probability moves at most a quarter as far as its logit
_LARGEST_LOGIT = 12.0


@hot
def clear(wood: Wood, tree: int) -> None:
    own, root, leaf = wood.trees[tree], wood.nodes[tree, 0], wood.leaves[tree, 0]
    own.age = own.splits = root.feature = root.next = leaf.trial = 0
    leaf.lessons = 0.0
    for trial in wood.trials[tree]:
        trial.ends = 0
    for line in wood.lines[tree, 0]:
        for i in range(len(line)):
            line[i] = 0.0


@inline
def node_of(wood: Wood, tree: int, shifted: Singles) -> int:
    nodes, place = wood.nodes[at(tree)], 0
    while nodes[at(place)].feature:
        node = nodes[at(place)]
        place = node.next + (shifted[at(node.feature - 1)] > node.cut)
    return place


@inline
def predict(wood: Wood, tree: int, node: int, row: Row, classifies: bool, out: Singles) -> None:
    lines = wood.lines[at(tree), at(wood.nodes[at(tree), at(node)].next)]
    for output in range(len(lines)):
        total = dot(lines[output], row.standardized)
        out[output] = 1 / (1 + np.exp(-min(max(total, -_LARGEST_LOGIT), _LARGEST_LOGIT))) if classifies else total


@inline
def dot(left: Singles, right: Singles) -> float:
    """In four sums, which the processor can work on at once."""
    a = b = c = d = np.float32(0)
    for i in range(len(left) // 4):
        a, b = a + left[at(4 * i)] * right[at(4 * i)], b + left[at(4 * i + 1)] * right[at(4 * i + 1)]
        c, d = c + left[at(4 * i + 2)] * right[at(4 * i + 2)], d + left[at(4 * i + 3)] * right[at(4 * i + 3)]
    for i in range(len(left) // 4 * 4, len(left)):
        a += left[at(i)] * right[at(i)]
    return float((a + b) + (c + d))


@inline
def learn(wood: Wood, tree: int, node: int, row: Row, length: float, weight: float, rules: Rules, seed: int) -> None:
    """Learn a row whose residuals are set, and whose standardized features have that squared length.

    The leaf takes a step of normalized least mean squares. `weight` is one on average.
    """
    place = wood.nodes[at(tree), at(node)].next
    leaf, lines = wood.leaves[at(tree), at(place)], wood.lines[at(tree), at(place)]
    wood.trees[at(tree)].age += 1
    leaf.lessons += weight
    gain, rate = (
        _LOGISTIC_GAIN if rules.classifies else 1.0,
        rules.rate + _FIRST_RATE * _YOUTH / (_YOUTH + leaf.lessons),
    )
    step, constant_step = gain * min(weight * rate, 1.0) / length, weight / leaf.lessons
    for output in range(len(lines)):
        line, push = lines[output], np.float32(step * row.residuals[output])
        for i in range(len(line)):
            line[i] += push * row.standardized[i]
        line[-1] += constant_step * (1 - step) * row.residuals[output]
    if leaf.trial:
        splits.tally(wood, tree, node, leaf.trial - 1, row, weight, rules)
    else:
        splits.seek_trial(wood, tree, place, row, rules, seed)
