from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Entry, Fixed, Ragged, State
from headwater.core.times import parse_period
from headwater.operators.features import decay, moments, shapes
from headwater.operators.features.limits import check_held, check_reach
from headwater.operators.features.sliding import Series

Stat = Literal["count", "sum", "mean", "var", "std", "min", "max", "ema", "extremes", "max_derivative", "peak_duration"]


class Window(Operator):
    """Adds statistics over (time − length, time] to each row, as `{column}_{stat}_{over}`.

    Missing values are left out. The cost per row does not depend on the length. A window may hold up to a million
    rows of a device, and the windows of all devices up to 4 GB; for more, resample first.

    | Statistic | Meaning |
    |---|---|
    | `count`, `sum`, `mean`, `min`, `max` | Over an empty window the count is 0, and the others are missing |
    | `var`, `std` | The sample variance and its root; missing for fewer than two values |
    | `ema` | The mean with weights exp(−age / length). Values older than 14 to 28 lengths are dropped |
    | `extremes` | The number of times that the values turn from rising to falling, or back |
    | `max_derivative` | The highest rise per second between two neighbouring values |
    | `peak_duration` | The seconds from the low before the highest peak to the low after it, or to now if it still falls |

    ```yaml
    stats: {type: window, input: meters, columns: [load], over: [6h, 1d], stats: [mean, var, max, ema, extremes]}
    ```
    """  # noqa: E501

    class Settings(StepSettings):
        over: Several[PositiveLength] = Field(min_length=1)
        """The lengths of the windows."""
        stats: Several[Stat] = Field(["mean"], min_length=1)
        """The statistics."""
        columns: Several[str] | None = None
        """By default, all numbers."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        columns = schema.numbers(settings.columns, "columns")
        periods = {over: parse_period(over) for over in settings.over}
        if settings.stats != ["ema"]:
            check_reach(schema, list(periods.values()), "over")
        added = [
            (f"{name}_{stat}_{over}", Column(type="integer" if stat in ("count", "extremes") else "number"))
            for name in columns
            for over in periods
            for stat in settings.stats
        ]
        out = schema.extended(added, "stats")
        places = {name: place for place, name in enumerate(out.columns)}
        self.added, self.outputs = len(added), {"out": out}
        self.zones, self.zone_of = context.zones

        def series(stats: Sequence[str]) -> Series:
            pairs = [(name, over) for name in columns for over in periods]
            targets = [[places[f"{n}_{s}_{o}"] if s in settings.stats else -1 for s in stats] for n, o in pairs]
            sources = np.array([columns[name] for name, _ in pairs])
            return Series(sources, np.array([periods[over] for _, over in pairs]), np.array(targets))

        count = len(columns) * len(periods)
        layout: dict[str, Entry] = {"bytes": Fixed(np.int64)}
        self.queued = []
        for name, family in (("moments", moments), ("shapes", shapes)):
            if set(family.STATS) & set(settings.stats):
                layout |= {name: Fixed(family.RECORD, (count,)), f"{name} rows": Ragged(count * family.QUEUES)}
                self.queued.append((name, f"{name} rows", family.slide, series(family.STATS)))
        self.decayed = series(["ema"]) if "ema" in settings.stats else None
        if self.decayed:
            self.lengths = np.array([period.length for _ in columns for period in periods.values()])
            layout["decay"] = Fixed(decay.RECORD, (count,))
        self.layout = layout

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0].widened(self.added)
        for records, queues, slide, series in self.queued:
            longest = slide(
                state[records], state[queues], state["bytes"], rows, series, self.zones, self.zone_of.values
            )
            if longest:
                check_held(longest, state["bytes"].sum(), "over")
        if self.decayed:
            decay.slide(state["decay"], rows, self.decayed, self.lengths)
        return {"out": rows}
