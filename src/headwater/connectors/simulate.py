from collections.abc import Iterator
from datetime import date
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from headwater.connectors.protocol import Source
from headwater.core.batch import Floats, Ints
from headwater.core.settings import PositiveLength
from headwater.core.times import DAY, EPOCH, HOUR, length_of
from headwater.formats.frames import UTC_TIME
from headwater.formats.piece import Piece
from headwater.formats.settings import ReadingSettings

_CHUNK_ROWS = 500_000
_RUN_EVERY, _RUN_HOURS = 6 * HOUR, 48
_FRONTS = 12
_WEATHER, _OUTLOOK, _DEVICES, _NOISE = range(4)  # independent random streams


class Simulate(Source):
    """Makes up a fleet of buildings, the weather over them, and forecasts of that weather.

    Sources with the same `seed` describe the same world. A building's load follows the hour, the weekday and the cold.

    | `stream` | Rows |
    |---|---|
    | `readings` | `load` of `meter-0`, `meter-1` and so on, every `step` |
    | `weather` | `temperature`, hourly and keyless |
    | `forecasts` | `temperature` for the next 48 hours, issued every 6, with errors that grow with the lead |

    ```yaml
    outlook: {type: simulate, stream: forecasts, days: 60, delay: 2h}
    ```
    """

    class Settings(ReadingSettings):
        stream: Literal["readings", "weather", "forecasts"] = "readings"
        """Which part of the world to give."""
        devices: int = Field(10, ge=1, le=10_000_000)
        """How many meters there are."""
        days: int = Field(60, ge=1, le=36_500)
        """For how long they run."""
        step: PositiveLength = "1h"
        """The time between a meter's readings."""
        start: date = date(2024, 1, 1)
        """The first day, in UTC."""
        seed: int = Field(0, ge=0)
        """Another seed gives another world."""

    def pieces(self) -> list[Piece]:
        return [Piece(None, lambda rows: next(self._chunks(rows)), self._chunks, version=self.settings.model_dump_json)]

    def _chunks(self, rows: int = _CHUNK_ROWS) -> Iterator[pl.DataFrame]:
        step, rows_per_step, make, stream = {
            "readings": (length_of(self.settings.step), self.settings.devices, self._readings, _NOISE),
            "weather": (HOUR, 1, self._weather, _NOISE),
            "forecasts": (_RUN_EVERY, _RUN_HOURS, self._forecasts, _OUTLOOK),
        }[self.settings.stream]
        start, noise = (self.settings.start - EPOCH.date()).days * DAY, self._random(stream)
        end, stride = start + max(self.settings.days * DAY, step), step * max(2, rows // rows_per_step)
        for first in range(start + step, end + 1, stride):
            yield make(np.arange(first, min(first + stride, end + 1), step), noise)

    def _random(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream])

    def _temperature(self, times: Ints) -> Floats:
        days, random = times / DAY, self._random(_WEATHER)
        temperature = 10 - 8 * np.cos(2 * np.pi * (days - 20) / 365.25) - 3 * np.cos(2 * np.pi * (days - 0.15))
        for period, phase in zip(random.uniform(2, 14, _FRONTS), random.uniform(0, 1, _FRONTS), strict=True):
            temperature += 1.4 * np.sin(2 * np.pi * (days / period + phase))
        return temperature

    def _readings(self, times: Ints, noise: np.random.Generator) -> pl.DataFrame:
        count = self.settings.devices
        size, opens, busy, heating = self._random(_DEVICES).uniform([2, 6, 0.5, 0.01], [10, 9, 1.5, 0.06], (count, 4)).T
        hour, working_day = (times % DAY / HOUR)[:, None], ((times // DAY + 3) % 7 < 5)[:, None]
        occupied = np.sin(np.pi * np.clip((hour - opens) / 11, 0, 1)) * np.where(working_day, 1, 0.2)
        cold = np.maximum(15 - self._temperature(times), 0)[:, None]
        load = size * (0.5 + busy * occupied + heating * cold) * np.exp(0.05 * noise.standard_normal(occupied.shape))
        keys = pl.Series([f"meter-{i}" for i in range(count)]).gather(np.tile(np.arange(count), len(times)))
        return pl.DataFrame({"key": keys, "time": _stamps(times.repeat(count)), "load": load.ravel().round(3)})

    def _weather(self, times: Ints, noise: np.random.Generator) -> pl.DataFrame:
        return pl.DataFrame({"time": _stamps(times), "temperature": self._temperature(times).round(2)})

    def _forecasts(self, runs: Ints, noise: np.random.Generator) -> pl.DataFrame:
        times = runs[:, None] + HOUR * np.arange(1, _RUN_HOURS + 1)
        expected = self._temperature(times) + 0.2 * noise.standard_normal(times.shape).cumsum(axis=1)
        stamps = {"issued": _stamps(runs.repeat(_RUN_HOURS)), "time": _stamps(times.ravel())}
        return pl.DataFrame({**stamps, "temperature": expected.ravel().round(2)})


def _stamps(moments: Ints) -> pl.Series:
    return pl.Series(moments).cast(UTC_TIME)
