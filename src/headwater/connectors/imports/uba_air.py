from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl

from headwater.connectors.imports.base import FINAL, Import, ImportSettings, Url, spans
from headwater.core.settings import Length

_COMPONENTS = {1: "pm10", 9: "pm2_5", 2: "co", 3: "o3", 4: "so2", 5: "no2"}
_CET = timezone(timedelta(hours=1))
_DAYS_AT_ONCE = 91


class UbaAir(Import):
    """Hourly [air quality](imports.md) at a German station, from the Umweltbundesamt.

    `pm10`, `pm2_5`, `o3`, `so2` and `no2` are in µg/m³, and `co` in mg/m³. The first two are means of 24 hours.
    `index` runs from 0 for very good to 4 for very poor. Its stamps are read as UTC+1 all year.

    ```yaml
    air: {type: uba_air, station: 1457}
    ```
    """

    class Settings(ImportSettings):
        station: int
        """The service's number for it."""
        since: date | None = None
        """Also fetch what was measured since this day."""
        delay: Length = "2h"
        url: Url = "https://luftdaten.umweltbundesamt.de/api/air-data/v3/airquality/json"
        """Of the service."""

    credit = "Umweltbundesamt mit Daten der Messnetze der Länder und des Bundes, dl-de/by-2-0."
    columns, revised = (*_COMPONENTS.values(), "index"), False

    def latest(self) -> pl.DataFrame:
        today = datetime.now(_CET).date()
        return self._between(today - timedelta(days=1), today, 0)

    def past(self) -> Iterator[pl.DataFrame]:
        since, last = self.settings.since, datetime.now(_CET).date() - timedelta(days=2)
        for start, end in spans(since, last, _DAYS_AT_ONCE) if since else ():
            yield self._between(start, end, FINAL * (end < last))

    def _between(self, first: date, last: date, fresh_for: float) -> pl.DataFrame:
        query = {"station": self.settings.station, "date_from": first, "time_from": 1, "date_to": last, "time_to": 24}
        stations = self.get(self.settings.url, query, fresh_for)[0]["data"] or {}
        rows = [
            # The end of an hour may be written as 24:00, so it is counted from the start.
            {
                "time": (datetime.fromisoformat(start).replace(tzinfo=_CET) + timedelta(hours=1)).astimezone(UTC),
                "index": index,
            }
            | {_COMPONENTS[number]: value for number, value, *_ in components if number in _COMPONENTS}
            for start, (_, index, _, *components) in stations.get(str(self.settings.station), {}).items()
        ]
        return self.table(rows)
