from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from headwater.core.batch import Batch, Floats, Ints, Record, Records
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Fixed, State
from headwater.core.times import length_of

_ERA = np.dtype([("number", "i8"), ("count", "f8"), ("mean", "f8"), ("squares", "f8"), ("low", "f8"), ("high", "f8")])


class Scale(Operator):
    """Brings columns to a common scale, by each device's own readings up to and including the row.

    | Method | Gives |
    |---|---|
    | `minmax` | 0 for the lowest and 1 for the highest, or for `min` and `max`. While all are equal, 0 |
    | `zscore` | Standard deviations from the mean. While all are equal, 0 |
    | `integer` | What follows the first digit, as a fraction: 1229 gives 0.229. The sign and the size are lost |

    ```yaml
    scaled: {type: scale, input: meters, how: zscore, over: 14d}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """By default, all numbers but true and false."""
        how: Literal["minmax", "zscore", "integer"] = "minmax"
        """The method."""
        over: PositiveLength = "1y"
        """Readings count for at least this long, and up to twice that."""
        min: float | None = None
        """With `max`, a fixed range for `minmax`."""
        max: float | None = None
        """With `min`."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema, self.settings = inputs[settings.input], settings
        schema.require_readings()
        places = schema.numbers(settings.columns or schema.measures, "columns")
        self.places, low, high = np.array(list(places.values())), settings.min, settings.max
        if (low, high) != (None, None) and (low is None or high is None or low >= high or settings.how != "minmax"):
            raise SettingError("min", "a fixed range is for `minmax`, and needs a `min` below a `max`")
        self.outputs = {"out": replace(schema, columns={**schema.columns, **dict.fromkeys(places, Column())})}
        self.layout = {} if settings.how == "integer" or low is not None else {"eras": Fixed(_ERA, (len(places), 2))}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows, settings = inputs[0].widened(0), self.settings
        if self.layout:
            _scale(state["eras"], rows, self.places, length_of(settings.over), settings.how == "zscore")
        elif settings.min is not None and settings.max is not None:
            rows.values[self.places] = (rows.values[self.places] - settings.min) / (settings.max - settings.min)
        else:
            rows.values[self.places] = _after_first_digit(np.abs(rows.values[self.places]))
        return {"out": rows}


def _after_first_digit(sizes: Floats) -> Floats:
    """The integer scaling of Patro and Sahu (2015)."""
    unit = 10 ** np.floor(np.log10(np.maximum(sizes, 1)))
    return sizes % unit / unit


@kernel
def _scale(eras: Records, rows: Batch, columns: Ints, length: int, standard: bool) -> None:
    for i in range(len(columns)):
        for row in range(len(rows.slot)):
            value, number = rows.values[columns[i], row], rows.time[row] // length
            if np.isnan(value):
                continue
            now, past = eras[rows.slot[row], i, number % 2], eras[rows.slot[row], i, 1 - number % 2]
            _add(now, number, value)
            count = past.count if past.number == number - 1 else 0.0
            if standard:  # the two eras together, after Chan et al.
                gap, total = past.mean - now.mean if count else 0.0, now.count + count
                squares = now.squares + (past.squares + gap**2 * count * now.count / total if count else 0.0)
                zero, one = now.mean + gap * count / total, np.sqrt(squares / max(total - 1, 1))
            else:
                zero = min(now.low, past.low) if count else now.low
                one = (max(now.high, past.high) if count else now.high) - zero
            rows.values[columns[i], row] = (value - zero) / one if one else 0.0


@hot
def _add(era: Record, number: int, value: float) -> None:
    if era.number != number or not era.count:
        era.number, era.count, era.mean, era.squares, era.low, era.high = number, 0.0, 0.0, 0.0, value, value
    era.count, gap = era.count + 1, value - era.mean
    era.mean += gap / era.count
    era.squares += gap * (value - era.mean)
    era.low, era.high = min(era.low, value), max(era.high, value)
