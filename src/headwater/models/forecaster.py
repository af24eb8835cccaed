"""The default forecaster: one small online model per device.

A cell's first guess is the device's usual value at that time of day, on that kind of day. A regression corrects it
from other profiles, from the latest residuals, and from other streams. Its samples are the model's own past
questions, kept until their readings arrive, so it learns under the very delays with which it is used. Weighting each
by the inverse of its error makes the regression aim at the median.
"""

from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot, kernel, part
from headwater.core.queues import Arrays
from headwater.core.state import Fixed, Layout, Ragged, State
from headwater.core.times import DAY
from headwater.models import features, interval, profiles, ridge
from headwater.models.agenda import ERROR, LAST_DAY, LAST_WEEK, LOWER, MEAN, MEDIAN, SPREAD, UPPER, Agenda
from headwater.models.fence import FENCE, SEEDS, admit

_DEVICE = np.dtype(
    [
        ("step", "i8"),
        ("readings", "f8"),
        ("negative", "i8"),
        ("samples", "f8"),  # in the regression, less those forgotten
        ("unsolved", "f8"),
        ("typical_error", "f8"),
        ("mean_error", "f8"),  # these two give the distance from the median to the mean, in spreads
        ("mean_spread", "f8"),
    ]
)
_LEAD_CLASSES = 8  # 1 step, 2 to 3, 4 to 7, ...

# A kept question: what was answered, how often its time was asked for, and its features.
_TIME, _ASKED, _BASE, _MEDIAN, _MEAN, _LOWER, _UPPER, _SHAPE, _SPREAD, _LEAD_CLASS, _COVARIATES = range(11)

_MEMORY_DAYS, _FEWEST_SAMPLES, _MOST_SAMPLES = 300, 300.0, 20_000.0
_SOLVE_EVERY = 48.0  # samples
_SMALLEST_ERROR = 0.15  # of the typical one: smaller errors get no more weight
_SHAPE_RATE = 0.02
_SKEW_RATE = 0.002
_BOUND = 6.0  # peaks from the center


class _Memory(NamedTuple):
    device: Records
    recent: Records
    fence: Records
    interval: Records
    lead_sizes: Floats
    side_fences: Records
    side_levels: Floats


class Forecaster:
    def __init__(self, future: int, measured: int) -> None:
        """The numbers of columns from other streams: with values for the times to forecast, and without."""
        self.priors = features.priors(future, measured)
        self.layout: Layout = {
            "model device": Fixed(_DEVICE),
            "model recent": Fixed(features.RECENT),
            "model fence": Fixed(FENCE),
            "model interval": Fixed(interval.INTERVAL),
            "model lead_sizes": Fixed(float, (_LEAD_CLASSES,), start=1.0),
            "model side_fences": Fixed(FENCE, (future + measured,)),
            "model side_levels": Fixed(float, (future + measured,)),
            "model profiles": Ragged(),
            "model sums": Ragged(),
            "model questions": Ragged(),
        }

    def run(self, state: State, agenda: Agenda) -> None:
        memory = _Memory(*(state[f"model {name}"] for name in _Memory._fields))
        count = self.priors.shape[1]
        scratch = np.empty((count + 1, count + 1))
        _run(
            memory, state["model profiles"], state["model sums"], state["model questions"], agenda, self.priors, scratch
        )


@kernel
def _run(
    memory: _Memory, days: Arrays, sums: Arrays, kept: Arrays, agenda: Agenda, priors: Floats, scratch: Floats
) -> None:
    lessons, lesson, count = agenda.lessons, 0, priors.shape[1]
    for i in range(len(agenda.issues) + 1):
        before = agenda.issues[i].learned if i < len(agenda.issues) else len(lessons.slot)
        while lesson < before:
            slot, end = lessons.slot[lesson], lesson
            while end < before and lessons.slot[end] == slot and lessons.step[end] == lessons.step[lesson]:
                end += 1
            _prepare(memory.device[slot], days, sums, slot, lessons.step[lesson], len(agenda.future), priors)
            _learn(memory, slot, days[slot], sums[slot], kept[slot], agenda, lesson, end)
            lesson = end
        if i < len(agenda.issues):
            issue = agenda.issues[i]
            slot, queue = issue.slot, kept[issue.slot]
            _prepare(memory.device[slot], days, sums, slot, issue.step, len(agenda.future), priors)
            _refit(memory.device[slot], sums[slot], priors, scratch)
            queues.set_bounds(queue, queues.first_after(queue, _TIME, float(issue.stale)), queues.tail(queue))
            queue = kept[slot] = queues.with_room(queue, issue.count, _COVARIATES + len(agenda.future) + count)
            _answer(memory, slot, days[slot], sums[slot], queue, agenda, i, scratch[count])


@part
def _prepare(device: Record, days: Arrays, sums: Arrays, slot: int, step: int, future: int, priors: Floats) -> None:
    """Size a device's arrays when it is new or its step has changed."""
    if device.step == 0:
        count = priors.shape[1]
        fresh = sums[slot] = queues.zeros(count + 2, count)
        for j in range(count):
            fresh[count + 1, j] = priors[0, j]
    if device.step != step:
        device.step, days[slot] = step, profiles.regridded(days[slot], step, future)


@hot
def _learn(
    memory: _Memory, slot: int, day: Floats, sums: Floats, kept: Floats, agenda: Agenda, start: int, end: int
) -> None:
    device, recent, fence = memory.device[slot], memory.recent[slot], memory.fence[slot]
    for lesson in range(start, end):
        cell, value = agenda.lessons.cells[lesson], agenda.lessons.value[lesson]
        head = queues.head(kept)
        while head < queues.tail(kept) and kept[head, _TIME] < cell.time:
            head += 1
        asked = head < queues.tail(kept) and kept[head, _TIME] == cell.time
        queues.set_bounds(kept, head + asked, queues.tail(kept))
        agenda.outcomes[ERROR, lesson] = value - kept[head, _MEAN] if asked else np.nan
        agenda.outcomes[SPREAD, lesson] = kept[head, _UPPER] - kept[head, _LOWER] if asked else np.nan
        if fence.count < SEEDS:
            recent.time, recent.value, recent.level = cell.time, value, value
            device.negative = value < 0
        if not admit(fence, value):
            continue
        device.negative |= value < 0
        device.readings += 1
        place = profiles.bin_of(day, cell)
        recent.error = value - kept[head, _MEDIAN] if asked else 0.0
        if asked:
            _learn_spread(memory, slot, day[place], kept[head], value)
            _learn_weights(device, fence, sums, kept[head], len(agenda.future), value)
            _learn_covariates(memory, slot, day, cell, kept[head], len(agenda.future))
        features.observe(recent, device.readings, cell, device.step, value, profiles.usual(day, place, cell, value))
        profiles.learn(day, cell, value, device.step)


@hot
def _learn_weights(device: Record, fence: Record, sums: Floats, sample: Floats, future: int, value: float) -> None:
    x, target = sample[_COVARIATES + future :], value - sample[_BASE]
    error = abs(target - ridge.predict(sums, x))
    device.samples += 1
    device.unsolved += 1
    device.typical_error += max(1 / device.samples, 0.005) * (error - device.typical_error)
    typical = max(device.typical_error, 0.01 * fence.spread, 1e-9 * abs(fence.center), 1e-30)
    ridge.add(sums, x, target, 1 / (typical * max(error, _SMALLEST_ERROR * typical)))


@hot
def _learn_covariates(memory: _Memory, slot: int, day: Floats, cell: Record, sample: Floats, future: int) -> None:
    row = day[profiles.bin_of(day, cell)]
    for c in range(future):
        value, field = sample[_COVARIATES + c], profiles.covariate_of(cell, c)
        if admit(memory.side_fences[slot, c], value):
            rate = profiles.USUAL_RATE * profiles.share_of_bin(day, memory.device[slot].step)
            row[field] += (rate if row[field] != 0 else 1.0) * (value - row[field])
            if memory.side_fences[slot, c].count < 4 * SEEDS:
                memory.side_levels[slot, c] = memory.side_fences[slot, c].center


@hot
def _learn_spread(memory: _Memory, slot: int, row: Floats, sample: Floats, value: float) -> None:
    """An error's usual size is a product: the device's of late, times a factor for the bin and one for the lead."""
    device, bounds, error = memory.device[slot], memory.interval[slot], value - sample[_MEDIAN]
    if bounds.count > 0 and sample[_SPREAD] > 0:
        surprise = min(abs(error) / sample[_SPREAD], 5.0) - 1
        leads, lead = memory.lead_sizes[slot], int(sample[_LEAD_CLASS])
        leads[lead] = min(max(leads[lead] * (1 + 0.5 * _SHAPE_RATE * surprise), 0.05), 20.0)
        row[profiles.ERROR_SIZE] = (
            min(max((1 + row[profiles.ERROR_SIZE]) * (1 + _SHAPE_RATE * surprise), 0.02), 20.0) - 1
        )
    rate = max(1 / (bounds.count + 1), _SKEW_RATE)
    device.mean_error += rate * (error - device.mean_error)
    device.mean_spread += rate * (sample[_SPREAD] - device.mean_spread)
    interval.observe(bounds, abs(error) / sample[_SHAPE], value < sample[_LOWER], value > sample[_UPPER])


@hot
def _refit(device: Record, sums: Floats, priors: Floats, scratch: Floats) -> None:
    if device.unsolved > 0 and device.unsolved >= min(_SOLVE_EVERY, device.samples / 16):
        memory = min(max(_MEMORY_DAYS * DAY / device.step, _FEWEST_SAMPLES), _MOST_SAMPLES)
        ridge.solve(sums, device.samples, priors[0], priors[1], scratch)
        kept = np.exp(-device.unsolved / memory)
        ridge.forget(sums, kept)
        device.samples, device.unsolved = device.samples * kept, 0.0


@hot
def _answer(
    memory: _Memory, slot: int, day: Floats, sums: Floats, kept: Floats, agenda: Agenda, i: int, x: Floats
) -> None:
    issue, device, recent, fence = agenda.issues[i], memory.device[slot], memory.recent[slot], memory.fence[slot]
    bounds, out, levels = memory.interval[slot], agenda.answers, memory.side_levels[slot]
    scale, below, above = bounds.scale, interval.reach_below(bounds), interval.reach_above(bounds)
    if bounds.count == 0:
        scale, below, above = fence.spread, 2 * fence.spread, 2 * fence.spread
    skew = device.mean_error / device.mean_spread * min(1.0, bounds.count / 200) if device.mean_spread > 0 else 0.0
    floor, ceiling = fence.center - _BOUND * fence.peak, fence.center + _BOUND * fence.peak
    if device.readings == 0:
        floor = ceiling = recent.value
    zero = -np.inf if device.negative else 0.0
    for question in range(issue.first, issue.first + issue.count):
        cell = agenda.questions[question]
        place, lead = profiles.bin_of(day, cell), max(1.0, (cell.time - recent.time) / issue.step)
        base = profiles.usual(day, place, cell, recent.level)
        features.own(x, day, recent, cell, issue.step, base)
        features.others(x, agenda, i, question, memory.side_fences[slot], day, levels, lead)
        median = max(min(max(base + ridge.predict(sums, x), floor), ceiling), zero)
        lead_class = 0
        while lead >= 2 << lead_class and lead_class < _LEAD_CLASSES - 1:
            lead_class += 1
        shape = (1 + day[place, profiles.ERROR_SIZE]) * memory.lead_sizes[slot, lead_class]
        out[MEDIAN, question] = median
        out[LOWER, question], out[UPPER, question] = max(median - shape * below, zero), median + shape * above
        out[MEAN, question] = max(median + skew * shape * scale, zero)
        out[LAST_DAY, question] = profiles.last_day(day, place)
        out[LAST_WEEK, question] = profiles.last_week(day, place, cell)
        row = _row_for(kept, cell.time)
        if row > 0:
            kept[row, _BASE], kept[row, _SHAPE], kept[row, _SPREAD] = base, shape, shape * scale
            kept[row, _LEAD_CLASS] = lead_class
            _keep(kept[row], agenda, question, x)
    _follow_measured(memory, slot, agenda, i)


@hot
def _row_for(kept: Floats, time: int) -> int:
    """Where to keep a question, or 0. Of several for the same time, each is equally likely to be the one that stays."""
    row = queues.first_after(kept, _TIME, float(time)) - 1
    if row < queues.head(kept) or kept[row, _TIME] != time:
        queues.insert(kept, row + 1)
        kept[row + 1, _TIME], kept[row + 1, _ASKED] = time, 1.0
        return row + 1
    kept[row, _ASKED] += 1
    # The choice depends on the time alone, so all devices learn from the same issue and their errors can be summed.
    mixed = (time + int(kept[row, _ASKED])) * 0x5851F42D4C957F2D
    mixed = (mixed ^ (mixed >> 29)) * 0x14057B7EF767814F
    return row if (mixed >> 32) % int(kept[row, _ASKED]) == 0 else 0


@hot
def _keep(sample: Floats, agenda: Agenda, question: int, x: Floats) -> None:
    answers, future = agenda.answers, len(agenda.future)
    sample[_MEDIAN], sample[_MEAN] = answers[MEDIAN, question], answers[MEAN, question]
    sample[_LOWER], sample[_UPPER] = answers[LOWER, question], answers[UPPER, question]
    for c in range(future):
        sample[_COVARIATES + c] = agenda.future[c, question]
    stored = sample[_COVARIATES + future :]
    for j in range(len(stored)):
        stored[j] = x[j]


@hot
def _follow_measured(memory: _Memory, slot: int, agenda: Agenda, i: int) -> None:
    """A measured value counts by how far it lies from its mean over the last few issues."""
    for c in range(len(agenda.measured)):
        column, value = len(agenda.future) + c, agenda.measured[c, i]
        fence = memory.side_fences[slot, column]
        if admit(fence, value):
            rate = max(1 / (fence.count - SEEDS), profiles.USUAL_RATE)
            memory.side_levels[slot, column] += rate * (value - memory.side_levels[slot, column])
