from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Batch, Floats, Ints
from headwater.core.context import Context
from headwater.core.days import HOLIDAY, WEEKEND, Days, flags_of
from headwater.core.kernel import kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema
from headwater.core.settings import Length, Several, TimeOfDay, time_of_day
from headwater.core.state import State
from headwater.core.times import DAY, HOUR, length_of
from headwater.core.zones import first_day_of, month_of, to_local, weekday_of

Feature = Literal[
    "time_of_day",
    "hour",
    "day_of_week",
    "day_of_month",
    "day_of_year",
    "month",
    "weekend",
    "working_hour",
    "holiday",
    "before_holiday",
    "after_holiday",
]
_FEATURES: tuple[Feature, ...] = get_args(Feature)


class Calendar(Operator):
    """Adds what the clock and the calendar say at each row's time, in the device's own zone and region.

    `time_of_day` is in hours, and `day_of_week` runs from 1 for Monday to 7. The last five features are 1 or 0.
    A working hour lies on a day that is neither a holiday nor part of the region's weekend.

    ```yaml
    dated: {type: calendar, input: meters, closed: [2024-01-02..2024-01-05]}
    ```
    """

    class Settings(StepSettings):
        features: Several[Feature] = list(_FEATURES)
        """The columns to add."""
        working_hours: tuple[TimeOfDay, TimeOfDay] = ("08:00", "18:00")
        """When work starts and ends."""
        closed: Several[Days] = []
        """Days and ranges of days that count as holidays here, besides the flow's `closed`."""
        lead: Length = "0s"
        """Describe the moment this long after the row's time, for a model that looks that far ahead."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        self.width, self.lead = schema.width, length_of(settings.lead)
        self.features = np.array([_FEATURES.index(name) for name in settings.features], np.int64)
        self.work = time_of_day(settings.working_hours[0]), time_of_day(settings.working_hours[1])
        self.zones, self.zone_of = context.zones
        self.calendars, self.region_of = context.calendars(settings.closed)
        added = [(name, Column(type="number" if name == "time_of_day" else "integer")) for name in settings.features]
        self.outputs = {"out": schema.extended(added, "features")}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0].widened(len(self.features))
        time = rows.time + self.lead
        places = self.zones, self.zone_of.values, self.calendars.flags(time), self.region_of.values
        _describe(rows.slot, time, *places, *self.work, self.features, rows.values[self.width :])
        return {"out": rows}


@kernel
def _describe(
    slot: Ints,
    time: Ints,
    zones: Ints,
    zone_of: Ints,
    calendars: NDArray[np.uint8],
    region_of: Ints,
    work_start: int,
    work_end: int,
    features: Ints,
    out: Floats,
) -> None:
    for row in range(len(slot)):
        day, clock = divmod(to_local(zones[zone_of[slot[row]]], time[row]), DAY)
        calendar, month = calendars[region_of[slot[row]]], month_of(day)
        flags = flags_of(calendar, day)
        in_hours = work_start <= clock < work_end if work_start <= work_end else not work_end <= clock < work_start
        values = (  # in the order of `Feature`
            clock / HOUR,
            float(clock // HOUR),
            float(weekday_of(day) + 1),
            float(day - first_day_of(month) + 1),
            float(day - first_day_of(month - month % 12) + 1),
            float(month % 12 + 1),
            1.0 if flags & WEEKEND else 0.0,
            1.0 if in_hours and not flags else 0.0,
            float(flags & HOLIDAY),
            float(flags_of(calendar, day + 1) & HOLIDAY),
            float(flags_of(calendar, day - 1) & HOLIDAY),
        )
        for i in range(len(features)):
            out[i, row] = values[features[i]]
