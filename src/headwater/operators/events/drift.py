from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from headwater.core.batch import Batch, Floats, Record, Records
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema
from headwater.core.state import Fixed, State
from headwater.models import adwin, fence

_SUMS = np.dtype([(name, "f8") for name in ("count", "mean", "variance", "rise", "fall")])
_ADDED = {"drift": Column("state", "integer"), "level": Column()}
_FIRST_ROWS, _FARTHEST = 30, 5.0  # before Page and Hinkley's test has a deviation; and the most that a row counts for


class _Memory(NamedTuple):
    """One of the last two is empty."""

    fence: Records
    window: Records
    sums: Records


class Drift(Operator):
    """Finds lasting changes in the mean of a column, such as a model's error.

    It adds `drift`, which is 1 in the row where a rise is found, -1 for a fall, and else 0; and `level`, the mean since
    the last change. Both tests take rows to be independent, so a daily cycle counts as drift.

    ```yaml
    changes: {type: drift, input: meters, column: load}
    ```
    """

    class Settings(StepSettings):
        column: str | None = None
        """The column, if there are several."""
        how: Literal["adwin", "page_hinkley"] = "adwin"
        """`adwin` compares older with newer rows, in a window of up to 65,000. `page_hinkley` sums the distances
        from the mean."""
        confidence: float = Field(0.002, gt=0, lt=1)
        """For `adwin`: about the chance that a look at steady values finds a change."""
        slack: float = Field(0.25, ge=0)
        """For `page_hinkley`: the distance that does not count, in standard deviations."""
        limit: float = Field(25, gt=0)
        """For `page_hinkley`: the sum that means a change, in standard deviations."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        columns = schema.numbers([settings.column] if settings.column else schema.measures, "column")
        if len(columns) > 1:
            raise SettingError("column", f"it could watch any of {quoted(columns)}. Name one as `column`")
        (self.column,), windows = columns.values(), int(settings.how == "adwin")
        self.limits = settings.confidence, settings.slack, float(settings.limit)
        self.outputs = {"out": schema.extended(_ADDED.items(), "input")}
        self.layout = {
            "fence": Fixed(fence.FENCE),
            "window": Fixed(adwin.ADWIN, (windows,)),
            "sums": Fixed(_SUMS, (1 - windows,)),
        }

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0].widened(len(_ADDED))
        _watch(_Memory(*(state[name] for name in _Memory._fields)), rows, self.column, *self.limits, rows.values[-2:])
        return {"out": rows}


@kernel
def _watch(
    memory: _Memory, rows: Batch, column: int, confidence: float, slack: float, limit: float, out: Floats
) -> None:
    for row in range(len(rows.slot)):
        slot, value = rows.slot[row], rows.values[column, row]
        bounds, out[0, row], out[1, row] = memory.fence[slot], 0.0, np.nan
        if not fence.is_ready(bounds):
            fence.seed(bounds, value)
        elif fence.admit(bounds, value):
            if memory.window.shape[1]:
                out[0, row], out[1, row] = _adwin(memory.window[slot, 0], value, confidence)
            else:
                out[0, row], out[1, row] = _page_hinkley(memory.sums[slot, 0], value, slack, limit)


@hot
def _adwin(window: Record, value: float, confidence: float) -> tuple[float, float]:
    adwin.add(window, value)
    sharpness, change, _ = adwin.sharpest_cut(window, confidence)
    if sharpness > 1:  # a cut lies between buckets, so what follows it may still hold old values
        adwin.clear(window)
        adwin.add(window, value)
    return np.sign(change) if sharpness > 1 else 0.0, window.mean


@hot
def _page_hinkley(sums: Record, value: float, slack: float, limit: float) -> tuple[float, float]:
    if sums.count >= _FIRST_ROWS and value != sums.mean:
        distance = min(max((value - sums.mean) / np.sqrt(sums.variance), -_FARTHEST), _FARTHEST)
        sums.rise, sums.fall = max(sums.rise + distance - slack, 0.0), max(sums.fall - distance - slack, 0.0)
    found = 1.0 if sums.rise > limit else -1.0 if sums.fall > limit else 0.0
    if found:
        sums.count = sums.mean = sums.variance = sums.rise = sums.fall = 0.0
    sums.count += 1
    news = value - sums.mean
    sums.mean += news / sums.count
    sums.variance += (news * (value - sums.mean) - sums.variance) / sums.count
    return found, sums.mean
