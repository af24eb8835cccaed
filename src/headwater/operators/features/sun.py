from collections.abc import Mapping, Sequence

import numpy as np

from headwater.core import sun
from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema
from headwater.core.settings import Length
from headwater.core.state import State
from headwater.core.times import length_of


class Sun(Operator):
    """Adds where the sun is at each row's time, from the flow's or the device's `location`.

    `sun_elevation` and `sun_azimuth` are in degrees, the latter clockwise from north. `clear_sky` is the radiation on
    level ground without clouds, in W/m².

    ```yaml
    lit: {type: sun, input: meters, over: 1h}
    ```
    """

    class Settings(StepSettings):
        lead: Length = "0s"
        """Describe the moment this long after the row's time."""
        over: Length = "0s"
        """Describe the interval of this length before that moment: its middle, and its mean radiation."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        if context.locations is None:
            raise HeadwaterError("it needs to know where the devices are. Give the flow a `location`, like 52.2,0.1")
        self.places, self.place_of = context.locations
        self.lead, self.over = length_of(settings.lead), length_of(settings.over)
        self.outputs = {"out": inputs[settings.input].extended(((name, Column()) for name in sun.FEATURES), "input")}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        values, lengths = np.empty((sun.ROWS, rows.size)), np.full(rows.size, self.over)
        sun.describe(self.places, self.place_of.values, rows.slot, rows.time + self.lead, lengths, values)
        return {"out": rows.with_values(np.vstack([rows.values, values[: len(sun.FEATURES)]]))}
