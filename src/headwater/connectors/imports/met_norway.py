from datetime import datetime, timedelta
from typing import Any

import polars as pl
from pydantic import Field

from headwater.connectors.imports.base import WEATHER, Import, Url, WeatherSettings
from headwater.core.context import Context

_INSTANT = {
    "temperature": "air_temperature",
    "humidity": "relative_humidity",
    "wind_speed": "wind_speed",
    "wind_direction": "wind_from_direction",
    "cloud_cover": "cloud_area_fraction",
    "pressure": "air_pressure_at_sea_level",
}


class MetNorway(Import):
    """[Weather forecasts](imports.md) for any place, from MET Norway (Yr). It gives no radiation.

    ```yaml
    weather: {type: met_norway, location: "59.91,10.75", contact: me@example.org}
    ```
    """

    class Settings(WeatherSettings):
        contact: str = Field(pattern=r"^[!-~]+\.[!-~]+$")
        """Your email address or website. The service bans those who do not give a true one."""
        altitude: int | None = Field(None, ge=-500, le=9000)
        """In metres. It makes the temperature more exact."""
        url: Url = "https://api.met.no/weatherapi/locationforecast/2.0/compact"
        """Of the service."""

    credit, columns = "Weather data from MET Norway, CC BY 4.0.", WEATHER

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        height = {} if settings.altitude is None else {"altitude": settings.altitude}
        self._query = dict(zip(("lat", "lon"), self.place(), strict=True)) | height

    def latest(self) -> pl.DataFrame:
        reply = self.get(self.settings.url, self._query)[0]["properties"]
        rows: dict[datetime, dict[str, Any]] = {}
        for entry in reply["timeseries"]:
            time, data = datetime.fromisoformat(entry["time"]), entry["data"]
            now = data.get("instant", {}).get("details", {})
            rows.setdefault(time, {}).update({name: now.get(field) for name, field in _INSTANT.items()})
            # Its amounts are of the hours after the stamp.
            for hours in (1, 6):
                amount = data.get(f"next_{hours}_hours", {}).get("details", {}).get("precipitation_amount")
                if amount is not None:
                    rows.setdefault(time + timedelta(hours=hours), {})["precipitation"] = amount / hours
                    break
        issued = datetime.fromisoformat(reply["meta"]["updated_at"])
        return self.table([{"issued": issued, "time": time, **values} for time, values in rows.items()])
