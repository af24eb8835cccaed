from collections.abc import Iterator
from contextlib import closing
from typing import Any

import polars as pl
from pydantic import Field

from headwater.connectors.databases.influx import LEAD, Influx, InfluxSettings, identifier
from headwater.connectors.databases.influx_sink import InfluxSink
from headwater.connectors.databases.source import CONDITION, DatabaseSettings, DatabaseSource, Span
from headwater.connectors.protocol import SinkSettings
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted, suggest
from headwater.core.settings import Several
from headwater.formats.frames import UTC_TIME
from headwater.formats.nested import as_series, plain_name

_NO_TAGS = "-"


class InfluxSource(DatabaseSource):
    """Reads a measurement of InfluxDB. A point's tags name its device. See [databases](databases.md).

    ```yaml
    meters: {type: influxdb, url: "http://localhost:8086", database: home, measurement: power}
    ```
    """

    class Settings(InfluxSettings, DatabaseSettings):
        measurement: str = Field(min_length=1)
        """What to read."""
        fields: Several[str] = []
        """By default, all."""
        where: dict[str, Several[str]] = {}
        """For some tags, the values that a point must have."""

    past_depends_on = ("database", "policy", "measurement", "fields", "where", "since", "key")

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.title, self._from = f'measurement "{settings.measurement}"', f"FROM {identifier(settings.measurement)}"

    def rows(self, span: Span | None = None, limit: int | None = None) -> Iterator[pl.DataFrame]:
        with closing(Influx(self.settings, self.context)) as database:
            tags, fields = self._columns(database)
            wanted = ",".join([*(f"{identifier(name)}::tag" for name in tags), *fields])
            rest = self._where(span or Span("time", self.start)) + f" LIMIT {limit}" * bool(limit)
            for series in database.query(f"SELECT {wanted} {self._from}{rest}") if fields else ():
                yield self._frame(series["values"], series["columns"], tags)

    def lasts(self, span: Span, key: list[str]) -> pl.DataFrame:
        with closing(Influx(self.settings, self.context)) as database:
            tags, fields = self._columns(database)
            if others := set(self.settings.key or ()) - set(tags):
                raise SettingError("key", f"live, the key must be made of tags, and {quoted(others)} is none")
            query = f"SELECT {','.join(fields)} {self._from}{self._where(span)} GROUP BY * ORDER BY time DESC LIMIT 1"
            found = [(s["values"][0][0], s.get("tags", {})) for s in database.query(query)] if fields else []
        if not found:
            return pl.DataFrame(schema={CONDITION: pl.String})
        naming = tags if self.settings.key is None else self.settings.key
        conditions = [" AND ".join(_is(tag, own.get(tag, "")) for tag in naming) for _, own in found]
        rows = [[time, *(own.get(tag) for tag in tags)] for time, own in found]
        return self._frame(rows, ["time", *tags], tags).with_columns(pl.Series(CONDITION, conditions))

    def hears(self, sink: SinkSettings) -> bool:
        ours, places = self.settings, ("url", "database", "policy")
        same = isinstance(sink, InfluxSink.Settings) and all(getattr(sink, n) == getattr(ours, n) for n in places)
        return same and (getattr(sink, "measurement", None) or sink.input) == ours.measurement

    def _columns(self, database: Influx) -> tuple[list[str], list[str]]:
        """The tags, and the fields as a query names them: none, if there is no such measurement yet."""
        # Fields first: if a first point comes between the two questions, tags without fields do no harm.
        fields, tags = (
            sorted({row[0] for series in database.query(f"SHOW {kind} KEYS {self._from}") for row in series["values"]})
            for kind in ("FIELD", "TAG")
        )
        for setting, known in (("fields", fields), ("where", tags)) if fields else ():
            for name in set(getattr(self.settings, setting)) - set(known):
                what = "field" if setting == "fields" else "tag"
                raise SettingError(setting, f'{self.title} has no {what} "{name}". {suggest(name, known)}')
        tags = [tag for tag in tags if not (tag == LEAD and "issued" in fields)]
        return tags, [f"{identifier(name)}::field" for name in fields and (self.settings.fields or fields)]

    def _where(self, span: Span) -> str:
        choices = [[_is(tag, value) for value in values] for tag, values in self.settings.where.items()]
        parts = [f"(({') OR ('.join(choice)}))" for choice in (*choices, span.devices) if choice]
        bounds = (">=", span.after), ("<", span.until)
        parts += [f"time {sign} {(moment + 1) * 1000}" for sign, moment in bounds if moment is not None]
        return f" WHERE {' AND '.join(parts)}" * bool(parts)

    def _frame(self, rows: list[list[Any]], names: list[str], tags: list[str]) -> pl.DataFrame:
        stamps, *cells = map(list, zip(*rows, strict=True))
        columns = [pl.Series(plain_name(tag), own, pl.String) for tag, own in zip(tags, cells, strict=False)]
        if columns and self.settings.key is None:
            joined = pl.concat_str([tag.replace("", None) for tag in columns], separator="/", ignore_nulls=True)
            columns = [pl.select(key=joined.replace("", _NO_TAGS)).to_series()]
        for name, own in list(zip(names[1:], cells, strict=True))[len(tags) :]:
            columns.append(as_series(f"{name}_" if name == "key" else plain_name(name), own))
        return pl.DataFrame([(pl.Series("time", stamps, pl.Int64) // 1000).cast(UTC_TIME), *columns])


def _is(tag: str, value: str) -> str:
    text = value.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    return f"{identifier(tag)}::tag = '{text}'"
