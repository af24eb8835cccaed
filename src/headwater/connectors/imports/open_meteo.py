from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

import polars as pl
from pydantic import Field

from headwater.connectors.imports.base import FINAL, WEATHER, Import, Url, WeatherSettings, spans
from headwater.core.context import Context
from headwater.core.settings import Secret

_VARIABLES = {
    "temperature": "temperature_2m",
    "humidity": "relative_humidity_2m",
    "wind_speed": "wind_speed_10m",
    "wind_direction": "wind_direction_10m",
    "cloud_cover": "cloud_cover",
    "pressure": "pressure_msl",
    "precipitation": "precipitation",
    "radiation": "shortwave_radiation",
}
_FIRST_KEPT = date(2024, 1, 1)
_PUBLISHING = timedelta(hours=6)  # from a model's run until the service has it, at most
_DAYS_AT_ONCE = 84
_KM_PER_HOUR = 1 / 3.6


class OpenMeteo(Import):
    """[Weather forecasts](imports.md) for any place from Open-Meteo, with past ones for backtests.

    Without an `api_key`, the service is for non-commercial use only.

    ```yaml
    weather: {type: open_meteo, location: "52.2,0.1", since: "2025-01-01"}
    ```
    """

    class Settings(WeatherSettings):
        since: date | None = None
        """Also fetch the forecasts that were made since this day. The service has them from 2024 on."""
        until: date | None = None
        """The last day for which to fetch those."""
        days_ahead: int = Field(1, ge=1, le=6)
        """How far ahead those past forecasts must reach."""
        api_key: Secret | None = None
        """An environment variable with a customer's key."""
        url: Url = "https://api.open-meteo.com/v1/forecast"
        """Of the service."""
        archive_url: Url = "https://previous-runs-api.open-meteo.com/v1/forecast"
        """Of its past forecasts."""

    credit, columns = "Weather data by Open-Meteo.com (https://open-meteo.com), CC BY 4.0.", (*WEATHER, "radiation")

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._query: dict[str, Any] = dict(zip(("latitude", "longitude"), self.place(), strict=True))
        self._query |= {"timeformat": "unixtime", "wind_speed_unit": "ms"}
        self._query |= {"apikey": context.expanded(settings.api_key, "api_key")} if settings.api_key else {}

    def latest(self) -> pl.DataFrame:
        """The service does not say when a forecast was made, so it counts from when it was first seen."""
        query = {"hourly": ",".join(_VARIABLES.values()), "forecast_days": 14}
        reply, seen = self.get(self._address("url"), self._query | query)
        return self.table(
            [row | {"issued": seen} for row in _rows(reply, "") if row["time"] > seen - timedelta(hours=1)]
        )

    def past(self) -> Iterator[pl.DataFrame]:
        settings, now = self.settings, datetime.now(UTC)
        days, last = range(1, settings.days_ahead + 2), min(settings.until or date.max, now.date())
        hourly = ",".join(f"{name}_previous_day{day}" for name in _VARIABLES.values() for day in days)
        for start, end in spans(max(settings.since, _FIRST_KEPT), last, _DAYS_AT_ONCE) if settings.since else ():
            query = self._query | {"hourly": hourly, "start_date": start, "end_date": end}
            reply, seen = self.get(self._address("archive_url"), query, FINAL * (end < now.date() - timedelta(days=2)))
            # For times to come, it fills these columns from the newest run.
            rows = ((day, row) for day in days for row in _rows(reply, f"_previous_day{day}") if row["time"] <= seen)
            yield self.table([row | {"issued": row["time"] - timedelta(days=day) + _PUBLISHING} for day, row in rows])

    @property
    def address(self) -> str:
        return self._address("url")

    def _address(self, setting: str) -> str:
        url, own = getattr(self.settings, setting), setting in self.settings.model_fields_set
        return url.replace("//", "//customer-") if self.settings.api_key and not own else url


def _rows(reply: dict[str, Any], suffix: str) -> list[dict[str, Any]]:
    hourly, units, offset = reply["hourly"], reply.get("hourly_units", {}), reply.get("utc_offset_seconds", 0)
    rows: list[dict[str, Any]] = [{"time": _moment(stamp, offset)} for stamp in hourly["time"]]
    for name, variable in _VARIABLES.items():
        factor = _KM_PER_HOUR if units.get(variable + suffix) == "km/h" else 1
        for row, value in zip(rows, hourly.get(variable + suffix) or (), strict=False):
            row[name] = None if value is None else value * factor
    return rows


def _moment(stamp: int | str, offset: int) -> datetime:
    if isinstance(stamp, str):
        return datetime.fromisoformat(stamp).replace(tzinfo=UTC) - timedelta(seconds=offset)
    return datetime.fromtimestamp(stamp, UTC)
