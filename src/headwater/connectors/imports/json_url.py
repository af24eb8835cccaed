import logging
from typing import Any

import polars as pl
from pydantic import Field

from headwater.connectors.imports.base import Import, ImportSettings, Url
from headwater.connectors.web.endpoint import Headers
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.settings import Secret
from headwater.formats.frames import UTC_TIME
from headwater.formats.nested import TooComplexError, as_series, flat
from headwater.formats.records import records
from headwater.formats.spellings import epoch_micros
from headwater.formats.stamps import from_local, parse_stamps
from headwater.formats.values import as_numbers
from headwater.net.http import RequestError

_STAMPS = ("time", "issued")


class JsonUrl(Import):
    """[Imports](imports.md#your-own) numbers from any address that answers with JSON. They apply to all devices.

    ```yaml
    prices: {type: json_url, url: "https://example.org/prices", rows: data, fields: {time: end, price: cost.total}}
    ```
    """

    class Settings(ImportSettings):
        url: Url
        """What to fetch."""
        fields: dict[str, str] = Field(min_length=1)
        """For each column, its field in a row, like `main.temp`. Without a `time`, rows get that of the request."""
        forecasts: bool = False
        """Whether rows look ahead. They count as issued when first seen, unless `fields` has an `issued`."""
        token: Secret | None = None
        """An environment variable with a bearer token."""
        secrets: dict[str, Secret] = {}
        """Parameters for the address whose values are in environment variables, like `{apikey: $KEY}`."""
        headers: Headers = {}
        """More headers. A value may be an environment variable, and a secret must."""
        credit: str = ""
        """Whom the reports thank for the data."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.columns = tuple(name for name in settings.fields if name not in _STAMPS)
        if not self.columns or "key" in self.columns:
            raise SettingError("fields", "it must name a column of numbers, and none called `key`")
        if settings.time or settings.issued:
            raise SettingError("fields", "name the stamps' fields here, like {time: end}")
        self.revised, self.credit = settings.forecasts or "issued" in settings.fields, settings.credit
        self._query = {name: context.expanded(value, "secrets") for name, value in settings.secrets.items()}
        self._token = settings.token and context.expanded(settings.token, "token")

    def headers(self) -> dict[str, str]:
        given = {name: self.context.expanded(value, "headers") for name, value in self.settings.headers.items()}
        return given | ({"Authorization": f"Bearer {self._token}"} if self._token else {})

    def latest(self) -> pl.DataFrame:
        settings, (reply, seen) = self.settings, self.get(self.settings.url, self._query)
        try:
            whole = not settings.rows and "time" not in settings.fields
            rows = [reply] if whole else records(reply, settings.rows, settings.value)
            found = flat(rows or [])
        except (SettingError, TooComplexError) as error:
            raise RequestError(f"its reply cannot be read: {error or 'it has too many fields'}") from None
        if rows is None or (rows and not found.keys() & {settings.fields[name] for name in self.columns}):
            raise RequestError(f"its reply has none of the `fields`, but {quoted(found)}")
        cells = {name: as_series(name, found.get(field, [None] * len(rows))) for name, field in settings.fields.items()}
        columns: dict[str, Any] = {}
        for name in self.columns:
            columns[name], unreadable = as_numbers(cells[name], settings.missing, (settings.decimal or "", ""))
            if unreadable is not None and unreadable.any():
                example = cells[name].filter(unreadable)[0]
                logging.getLogger("headwater").warning(
                    f'{self.host} gives values like "{example}" for "{name}", which are left out'
                )
        table = pl.DataFrame(columns).with_columns(self._stamps(name, cells.get(name), seen) for name in _STAMPS)
        return self.table(table.to_dicts() if rows else [])

    def _stamps(self, name: str, cells: pl.Series | None, seen: Any) -> pl.Series | pl.Expr:
        if cells is None:
            return pl.lit(seen).alias(name)
        if cells.dtype.is_numeric() and not self.settings.time_format:
            return pl.Series(name, [cell and epoch_micros(cell) for cell in cells], pl.Int64).cast(UTC_TIME)
        micros, local = parse_stamps(cells, self.settings.time_format)
        there = from_local(micros, self.settings.timezone or self.context.timezone, "earliest")
        return pl.select(pl.when(local).then(there).otherwise(micros).cast(UTC_TIME).alias(name)).to_series()
