from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from headwater.connectors.imports.base import Import, ImportSettings, Url
from headwater.core.schema import Kind
from headwater.net.http import RequestError

_PLANTS = {
    "alder": "Erle",
    "ash": "Esche",
    "birch": "Birke",
    "grass": "Graeser",
    "hazel": "Hasel",
    "mugwort": "Beifuss",
    "ragweed": "Ambrosia",
    "rye": "Roggen",
}
_LEVELS = {"0": 0, "0-1": 0.5, "1": 1, "1-2": 1.5, "2": 2, "2-3": 2.5, "3": 3}
_DAYS = ("today", "tomorrow", "dayafter_to")
_ZONE = ZoneInfo("Europe/Berlin")


class DwdPollen(Import):
    """The German weather service's [pollen forecast](imports.md) for three days, from 0 for none to 3 for high.

    The columns are `alder`, `ash`, `birch`, `grass`, `hazel`, `mugwort`, `ragweed` and `rye`. Each is a state that
    holds from its day's start.

    ```yaml
    pollen: {type: dwd_pollen, region: 50}
    ```
    """

    class Settings(ImportSettings):
        region: int
        """The service's `partregion_id` or, where a region has no parts, its `region_id`."""
        url: Url = "https://opendata.dwd.de/climate_environment/health/alerts/s31fg.json"
        """Of the service."""

        def usual_kind(self, column: str) -> Kind | None:
            return "state"

    credit, columns = "Source: Deutscher Wetterdienst, CC BY 4.0.", tuple(_PLANTS)

    def latest(self) -> pl.DataFrame:
        reply = self.get(self.settings.url)[0]
        regions = {max(part["partregion_id"], part["region_id"]): part for part in reply["content"]}
        if not (region := regions.get(self.settings.region)):
            raise RequestError(f"it has no region {self.settings.region}, but {', '.join(map(str, sorted(regions)))}")
        issued = datetime.strptime(reply["last_update"], "%Y-%m-%d %H:%M Uhr").replace(tzinfo=_ZONE)
        rows = [
            {
                "issued": issued.astimezone(UTC),
                "time": datetime.combine(issued + timedelta(days), time(), _ZONE).astimezone(UTC),
            }
            | {name: _LEVELS.get(region["Pollen"].get(plant, {}).get(day)) for name, plant in _PLANTS.items()}
            for days, day in enumerate(_DAYS)
        ]
        return self.table(rows)
