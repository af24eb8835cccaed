"""What the steps that issue forecasts share: their columns, their target and their schedule."""

from typing import Annotated

import numpy as np
from pydantic import Field

from headwater.core.batch import Floats
from headwater.core.errors import SettingError, quoted
from headwater.core.schema import Column, Schema
from headwater.core.settings import Several, TimeOfDay, time_of_day
from headwater.core.times import DAY, FIXED, Period, parse_period
from headwater.operators.features.lookup import SettingsWithSides
from headwater.operators.learn import schedule

MOST_QUANTILES = 199

FORECASTS = {
    **dict.fromkeys(["forecast", "mean", "lower", "upper"], Column()),
    **dict.fromkeys(["last_day", "last_week"], Column(hidden=True)),
}
ACTUALS = {"actual": Column(), "error": Column(hidden=True), "spread": Column(hidden=True)}


class IssuingSettings(SettingsWithSides):
    target: str | None = None
    """The column to forecast, if there are several. Of a counter, what is used."""
    at: TimeOfDay | None = None
    """The local time of day at which to issue."""
    quantiles: Several[Annotated[float, Field(gt=0, lt=1)]] = Field([], max_length=MOST_QUANTILES)
    """More columns: 0.1 gives `q10`, below which a tenth of the outcomes should lie. They never cross."""

    @property
    def levels(self) -> Floats:
        return np.unique(np.array(self.quantiles, float).round(9).clip(1e-9, 1 - 1e-9))

    @property
    def quantile_columns(self) -> dict[str, Column]:
        return {f"q{100 * level:.7f}".rstrip("0").rstrip(".").replace(".", "_"): Column() for level in self.levels}


def target_of(settings: IssuingSettings, schema: Schema) -> str:
    schema.require_readings()
    if schema.ahead:
        raise SettingError("input", "its input is known ahead, so there is nothing to forecast")
    candidates = list(schema.numbers(schema.measures if settings.target is None else [settings.target], "target"))
    if len(candidates) > 1:
        raise SettingError("target", f"{quoted(candidates)} could each be forecast. Name one as `target`")
    return candidates[0]


def rules_for(settings: IssuingSettings, schema: Schema, every: str, horizon: Period, span: int) -> schedule.Rules:
    target = target_of(settings, schema)
    if settings.at and parse_period(every).unit == FIXED:
        raise SettingError("at", f"`at` is a local time of day, so `every` must be like 1d or 1w, not {every}")
    return schedule.Rules(
        every=parse_period(every),
        offset=time_of_day(settings.at) % DAY if settings.at else 0,
        horizon=horizon,
        span=span,
        by_appointment=settings.at is not None,
        step=schema.step,
        delay=schema.delay,
        target=schema.index(target, "target"),
        filled=schema.filled(target),
    )
