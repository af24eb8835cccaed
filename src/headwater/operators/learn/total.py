from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Record, joined, new_batch
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.queues import Arrays
from headwater.core.schema import Schema
from headwater.core.state import Fixed, Ragged, State
from headwater.core.times import HOUR, SILENCE
from headwater.models import interval
from headwater.models.agenda import LOWER, MEAN, MEDIAN, UPPER
from headwater.models.quantiles import from_interval
from headwater.operators.learn.issuing import ACTUALS

# A time for which a total was issued: its number of devices and its interval; then sums over those that have reported.
_TIME, _DEVICES, _BELOW, _ABOVE, _REPORTED, _ACTUAL, _ERROR, _SQUARES, _WIDTH = range(9)
_USUAL_REACH = 0.7  # of the root of the summed squares of the devices' interval widths; 0.5 if they were independent
_TOGETHER = 0.3  # the correlation between devices' errors, while nothing is learned
_WILD = 4.0  # reaches: one device's glitch counts for no more


class Total(Operator):
    """Passes a forecast step's rows on, and adds the whole portfolio's under one more key.

    The total's `forecast` and `mean` are both the sum of the devices' means. Its interval is learned from its own
    errors, since devices err together; for a `period_end` step it assumes that they partly do. An issue has a total
    only if all its devices share their times, and the total's `actual` is missing unless all of them have reported.

    ```yaml
    ahead: {type: forecast, input: meters, at: "09:00", for: tomorrow}
    portfolio: {type: total, input: ahead}
    ```
    """

    class Settings(StepSettings):
        input: str
        """A `forecast` or `period_end` step."""
        key: str = "total"
        """The key of the total's rows."""

        def reads(self) -> Mapping[str, str]:
            return {self.input: "input", f"{self.input}.actuals": "input"}

    crosses_keys = True
    patience = HOUR
    layout = {"times": Ragged(), "interval": Fixed(interval.INTERVAL), "skipped": Fixed(np.int64)}
    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        forecasts, actuals = (inputs[name] for name in settings.reads())
        if not forecasts.in_step:
            raise SettingError("input", "its devices lie in several time zones, so their days do not add up")
        self.key, self.slot, self.stale = settings.key, context.keys.pin(settings.key), actuals.delay + SILENCE
        self.outputs = {"out": replace(forecasts, actuals=".actuals", total=settings.key), "actuals": actuals}

    def remarks(self, state: State) -> list[str]:
        skipped = state["skipped"][self.slot]
        cure = "the devices' steps or stamps differ. Resample them to one step first"
        return [f"{skipped:,} issues have no total, because {cure}."] if skipped else []

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        forecasts, actuals = inputs
        if (forecasts.slot == self.slot).any():
            raise SettingError("key", f'a device is called "{self.key}", as the total is. Give the total another `key`')
        sums, truths = new_batch(forecasts.size, len(forecasts.values)), new_batch(actuals.size, len(ACTUALS))
        sums.slot[:], truths.slot[:], truths.values[1:] = self.slot, self.slot, np.nan
        marks = np.zeros(self.slot + 1 + forecasts.slot.max(initial=0))
        made, settled, skipped = _add_up(
            state["times"], state["interval"], self.slot, self.stale, forecasts, actuals, marks, sums, truths
        )
        state["skipped"][self.slot] += skipped
        sums = sums.take(np.arange(made))
        if levels := self.outputs["out"].quantiles:
            sums.values[-len(levels) :] = from_interval(sums.values, np.array(levels))
        return {
            "out": joined([forecasts, sums]),
            "actuals": joined([actuals, truths.take(np.arange(settled))]),
        }


@kernel
def _add_up(
    times: Arrays,
    intervals: Record,
    own: int,
    stale: int,
    forecasts: Batch,
    actuals: Batch,
    marks: Floats,
    sums: Batch,
    truths: Batch,
) -> tuple[int, int, int]:
    queue, bounds = times[own], intervals[own]
    made, settled, skipped, start, reading = 0, 0, 0, 0, 0
    while start < len(forecasts.slot) or reading < len(actuals.slot):
        if start == len(forecasts.slot) or (
            reading < len(actuals.slot) and actuals.known[reading] <= forecasts.known[start]
        ):
            settled += _report(queue, actuals, reading, truths, settled)
            reading += 1
            continue
        moment, end, devices = forecasts.known[start], start, 0
        while end < len(forecasts.slot) and forecasts.known[end] == moment:
            devices += marks[forecasts.slot[end]] != start + 1
            marks[forecasts.slot[end]] = start + 1
            end += 1
        _learn(queue, bounds, moment - stale)
        if _on_one_grid(forecasts, start, end, devices):
            queue = queues.with_room(queue, (end - start) // devices, _WIDTH)
            for first in range(start, end, devices):
                _issue(queue, bounds, forecasts, first, first + devices, sums, made)
                made += 1
        else:
            skipped += 1
        start = end
    times[own] = queue
    return made, settled, skipped


@hot
def _on_one_grid(forecasts: Batch, start: int, end: int, devices: int) -> bool:
    """Whether each time of an issue has a row of every device."""
    same = (end - start) % devices == 0
    for first in range(start, end - devices + 1, devices):
        same &= forecasts.time[first] == forecasts.time[first + devices - 1]
    return same


@hot
def _issue(queue: Floats, bounds: Record, forecasts: Batch, start: int, stop: int, sums: Batch, made: int) -> None:
    time, widths, squares, never_negative = forecasts.time[start], 0.0, 0.0, True
    sums.time[made], sums.known[made], sums.issued[made] = time, forecasts.known[start], forecasts.issued[start]
    for column in range(len(sums.values)):
        sums.values[column, made] = 0.0
        for row in range(start, stop):
            sums.values[column, made] += forecasts.values[column, row]
    for row in range(start, stop):
        width = forecasts.values[UPPER, row] - forecasts.values[LOWER, row]
        widths, squares = widths + width, squares + width**2
        never_negative &= forecasts.values[LOWER, row] >= 0
    first = np.sqrt(1 - _TOGETHER + _TOGETHER * widths**2 / squares) / 2 if squares > 0 else _USUAL_REACH
    below = interval.reach_below(bounds) if bounds.count else first
    above = interval.reach_above(bounds) if bounds.count else first
    mean = sums.values[MEDIAN, made] = sums.values[MEAN, made]
    sums.values[LOWER, made] = max(mean - below * np.sqrt(squares), 0.0 if never_negative else -np.inf)
    sums.values[UPPER, made] = mean + above * np.sqrt(squares)

    place, _ = queues.row_with(queue, _TIME, float(time))
    queue[place, _DEVICES] = stop - start
    queue[place, _BELOW], queue[place, _ABOVE] = below, above


@hot
def _report(queue: Floats, actuals: Batch, row: int, truths: Batch, settled: int) -> bool:
    """Count a device's reading, and say whether it completes a time."""
    actual, error, spread = actuals.values[0, row], actuals.values[1, row], actuals.values[2, row]
    place = queues.first_after(queue, _TIME, float(actuals.time[row])) - 1
    if np.isnan(error) or place < queues.head(queue) or queue[place, _TIME] != actuals.time[row]:
        return False
    queue[place, _REPORTED] += 1
    queue[place, _ACTUAL] += actual
    queue[place, _ERROR] += error
    queue[place, _SQUARES] += spread * spread
    truths.time[settled] = truths.issued[settled] = actuals.time[row]
    truths.known[settled], truths.values[0, settled] = actuals.known[row], queue[place, _ACTUAL]
    return queue[place, _REPORTED] == queue[place, _DEVICES]


@hot
def _learn(queue: Floats, bounds: Record, stale: int) -> None:
    """Learn from the times that readings have got past, each by the devices that did report it."""
    head, newest = queues.head(queue), queues.tail(queue) - 1
    while newest >= head and queue[newest, _REPORTED] == 0 and queue[newest, _TIME] > stale:
        newest -= 1
    if newest >= head and queue[newest, _REPORTED] == queue[newest, _DEVICES]:
        newest += 1
    for place in range(head, newest):
        if queue[place, _SQUARES] > 0:
            error = queue[place, _ERROR] / np.sqrt(queue[place, _SQUARES])
            below, above = queue[place, _BELOW], queue[place, _ABOVE]
            size = min(abs(error), _WILD * max(below, above, _USUAL_REACH))
            interval.observe(bounds, size, error < -below, error > above)
    queues.set_bounds(queue, max(head, newest), queues.tail(queue))
