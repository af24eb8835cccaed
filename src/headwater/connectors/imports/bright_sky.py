from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Self

import polars as pl
from pydantic import model_validator

from headwater.connectors.imports.base import FINAL, WEATHER, Import, Url, WeatherSettings, spans
from headwater.core.context import Context

_FIELDS = {
    "temperature": ("temperature", 1),
    "humidity": ("relative_humidity", 1),
    "wind_speed": ("wind_speed", 1 / 3.6),
    "wind_direction": ("wind_direction", 1),
    "cloud_cover": ("cloud_cover", 1),
    "pressure": ("pressure_msl", 1),
    "precipitation": ("precipitation", 1),
    "radiation": ("solar", 1000),
}
_FIRST_KEPT = date(2010, 1, 1)
_DAYS_AT_ONCE, _DAYS_AHEAD = 91, 10


class BrightSky(Import):
    """The German weather service's [forecasts or observations](imports.md), through Bright Sky.

    ```yaml
    weather: {type: bright_sky, location: "52.52,13.41", observed: true, since: "2025-01-01"}
    ```
    """

    class Settings(WeatherSettings):
        observed: bool = False
        """Give what was measured, in place of forecasts. That is mostly in Germany."""
        since: date | None = None
        """Also fetch what was measured since this day."""
        until: date | None = None
        """The last day for which to fetch that."""
        url: Url = "https://api.brightsky.dev/weather"
        """Of the service."""

        @model_validator(mode="after")
        def _has_a_past(self) -> Self:
            if self.since and not self.observed:
                raise ValueError("the service keeps no past forecasts. Set `observed: true`, or use open_meteo")
            return self

    credit, columns = "Source: Deutscher Wetterdienst, through Bright Sky, CC BY 4.0.", (*WEATHER, "radiation")

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.revised, self._query = not settings.observed, dict(zip(("lat", "lon"), self.place(), strict=True))

    def latest(self) -> pl.DataFrame:
        today, (first, last) = datetime.now(UTC).date(), (0, _DAYS_AHEAD) if self.revised else (-1, 0)
        return self._between(today + timedelta(days=first), today + timedelta(days=last), 0)

    def past(self) -> Iterator[pl.DataFrame]:
        since, last = self.settings.since, datetime.now(UTC).date() - timedelta(days=2)
        for start, end in (
            spans(max(since, _FIRST_KEPT), min(self.settings.until or last, last), _DAYS_AT_ONCE) if since else ()
        ):
            yield self._between(start, end, FINAL * (end < last))

    def _between(self, first: date, last: date, fresh_for: float) -> pl.DataFrame:
        query = self._query | {"date": f"{first}T00:00Z", "last_date": f"{last}T23:00Z"}
        reply, seen = self.get(self.settings.url, query, fresh_for)
        forecasting = {source["id"] for source in reply["sources"] if source["observation_type"] == "forecast"}
        rows = [
            {"issued": seen, "time": datetime.fromisoformat(record["timestamp"])}
            | {
                name: record[field] * factor
                for name, (field, factor) in _FIELDS.items()
                if record.get(field) is not None
            }
            for record in reply["weather"]
            if (record["source_id"] in forecasting) == self.revised
        ]
        return self.table(rows)
