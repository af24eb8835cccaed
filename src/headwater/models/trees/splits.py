"""How a leaf finds its split (Domingos and Hulten, 2000).

It tallies its residuals on both sides of some cuts, until Hoeffding's bound tells the best feature from the second, or
calls them tied. Tallies are large, so a tree has only a few trials, which go to the leaves that rows reach.
"""

import numpy as np

from headwater.core.kernel import at, hot, inline
from headwater.models.chance import draw
from headwater.models.tasks import Singles
from headwater.models.trees.wood import CUT, CUTS, POOL, RESIDUALS, WEIGHT, Row, Rules, Wood

_FIRST_AGE = 16  # before that, the pool has too few values
_LEASE = 4.0  # times the rows in which an average leaf gets to a tie
_SIGNIFICANT = 6.0  # times the gain that any cut has by chance
_SHRINKAGE = 4.0  # rows' worth of belief that a side's residual is zero
_LOGIT_SHIFT = 4.0
_INHERITED_LESSONS = 10.0
_PLAIN_EVERY = 2  # trials
_ROUNDING = 1e-5
_SHARES = 1024


@inline
def seek_trial(wood: Wood, tree: int, leaf: int, row: Row, rules: Rules, seed: int) -> None:
    own = wood.trees[at(tree)]
    if own.age >= _FIRST_AGE and own.splits + 1 < wood.leaves.shape[1]:
        own.hand = own.hand + 1 if own.hand + 1 < wood.trials.shape[1] else 0
        if wood.trials[at(tree), at(own.hand)].ends <= own.age:
            _begin(wood, tree, leaf, own.hand, row.shifted, rules, seed)


@hot
def _begin(wood: Wood, tree: int, leaf: int, number: int, shifted: Singles, rules: Rules, seed: int) -> None:
    own, trial, tried = wood.trees[tree], wood.trials[tree, number], wood.tried[tree, number]
    if wood.leaves[tree, trial.leaf].trial == number + 1:
        wood.leaves[tree, trial.leaf].trial = 0
    wood.leaves[tree, leaf].trial = number + 1
    trial.leaf, trial.rows, trial.squares, trial.weight_squares = leaf, 0, 0.0, 0.0
    trial.ends = own.age + int(_LEASE * (own.splits + 1) * rules.doubt / rules.tie**2)
    trial.plain, place = draw(seed + len(shifted), _PLAIN_EVERY) == 0, 0
    for feature in range(len(shifted)):  # Knuth's selection sampling
        if draw(seed + feature, len(shifted) - feature) < len(tried) - place:
            tried[place] = feature
            _choose_cuts(wood, tree, feature, shifted, wood.tallies[tree, number, place], draw(seed - feature, 1 << 30))
            place += 1


@hot
def _choose_cuts(wood: Wood, tree: int, feature: int, shifted: Singles, tally: Singles, seed: int) -> None:
    """Between the row's value and past ones, as far as those can reach the row's leaf."""
    value, low, high, node = shifted[feature], -np.inf, np.inf, wood.nodes[tree, 0]
    while node.feature:
        above = shifted[node.feature - 1] > node.cut
        if node.feature - 1 == feature:
            low, high = (max(low, node.cut), high) if above else (low, min(high, node.cut))
        node = wood.nodes[tree, node.next + above]
    for cut in range(CUTS):
        past = wood.pool[draw(seed + cut, POOL), feature]
        share = 1.0 if low < past < high and cut % 2 else draw(seed - cut - 1, _SHARES) / _SHARES
        tally[CUT, cut] = value + share * (min(max(past, low), high) - value) if cut < CUTS - 1 else np.inf
        for field in range(WEIGHT, len(tally)):
            tally[field, cut] = 0.0


@inline
def tally(wood: Wood, tree: int, node: int, number: int, row: Row, weight: float, rules: Rules) -> None:
    trial, tried = wood.trials[at(tree), at(number)], wood.tried[at(tree), at(number)]
    tallies, single, nothing = wood.tallies[at(tree), at(number)], np.float32(weight), np.float32(0)
    residuals = row.target if trial.plain else row.residuals
    for place in range(len(tried)):
        value, own = row.shifted[at(tried[place])], tallies[place]
        for cut in range(own.shape[1]):
            own[WEIGHT, cut] += single if value <= own[CUT, cut] else nothing
        for output in range(len(residuals)):
            weighted = single * residuals[output]
            for cut in range(own.shape[1]):
                own[RESIDUALS + output, cut] += weighted if value <= own[CUT, cut] else nothing
    for residual in residuals:
        trial.squares += single * residual * residual
    trial.rows += 1
    trial.weight_squares += single * single
    if trial.rows % rules.grace == 0:
        _decide(wood, tree, node, number, rules)


@hot
def _decide(wood: Wood, tree: int, node: int, number: int, rules: Rules) -> None:
    trial, tallies = wood.trials[tree, number], wood.tallies[tree, number]
    best, second, best_place, best_cut = 0.0, 0.0, 0, 0
    for place in range(len(tallies)):
        gain, cut = _best_cut(tallies[place])
        second = max(second, min(gain, best))
        if gain > best:
            best, best_place, best_cut = gain, place, cut
    bound, weight = np.sqrt(rules.doubt / trial.rows), tallies[0, WEIGHT, -1]
    squares = trial.squares
    for sums in tallies[0, RESIDUALS:]:
        squares -= sums[-1] ** 2 / weight
    by_chance = max(squares, _ROUNDING * trial.squares) / weight * trial.weight_squares / weight
    splits = best > _SIGNIFICANT * by_chance and (second < (1 - bound) * best or bound < rules.tie)
    if splits or bound < rules.tie:
        wood.leaves[tree, trial.leaf].trial = trial.ends = 0
    if splits and wood.trees[tree].splits + 1 < wood.leaves.shape[1]:
        shift = 0.0 if trial.plain else _LOGIT_SHIFT if rules.classifies else 1.0
        _split(wood, tree, node, wood.tried[tree, number, best_place], tallies[best_place], best_cut, shift)


@hot
def _best_cut(tally: Singles) -> tuple[float, int]:
    """By the fall in the summed squared residuals."""
    best, best_cut, weight = 0.0, 0, tally[WEIGHT, -1]
    for cut in range(CUTS - 1):
        below, gain = float(tally[WEIGHT, cut]), 0.0
        if 0 < below < weight:
            for sums in tally[RESIDUALS:]:
                gain += (sums[cut] - sums[-1] * below / weight) ** 2 * weight / (below * (weight - below))
        if gain > best:
            best, best_cut = gain, cut
    return best, best_cut


@hot
def _split(wood: Wood, tree: int, place: int, feature: int, tally: Singles, cut: int, shift: float) -> None:
    """Both new leaves take over the old one's model, moved by a multiple of their own mean residuals."""
    own, node = wood.trees[tree], wood.nodes[tree, place]
    own.splits += 1
    old, new, first = int(node.next), int(own.splits), 2 * own.splits - 1
    node.feature, node.cut, node.next = feature + 1, tally[CUT, cut], first
    lessons = min(wood.leaves[tree, old].lessons, _INHERITED_LESSONS)
    for child in (first, first + 1):
        leaf = old if child == first else new
        wood.nodes[tree, child].feature, wood.nodes[tree, child].next = 0, leaf
        wood.leaves[tree, leaf].lessons, wood.leaves[tree, leaf].trial = lessons, 0
    below = tally[WEIGHT, cut]
    for output in range(len(tally) - RESIDUALS):
        left, right, sums = wood.lines[tree, old, output], wood.lines[tree, new, output], tally[RESIDUALS + output]
        for i in range(len(left)):
            right[i] = left[i]
        left[-1] += shift * sums[cut] / (below + _SHRINKAGE)
        right[-1] += shift * (sums[-1] - sums[cut]) / (tally[WEIGHT, -1] - below + _SHRINKAGE)
