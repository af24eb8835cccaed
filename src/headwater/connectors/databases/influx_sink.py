import io
from collections.abc import Iterator
from hashlib import blake2b
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from headwater.connectors.databases.blocks import BlockSink, by_heading
from headwater.connectors.databases.influx import LEAD, Influx, InfluxSettings
from headwater.connectors.outlets import START, Outlet, Position, SendingSettings
from headwater.connectors.web.endpoint import Endpoint
from headwater.core.context import Context
from headwater.core.times import describe_length
from headwater.formats.encoding import Message
from headwater.formats.frames import UTC_TIME
from headwater.net.http import RequestError

_BYTES_AT_ONCE = 2**20
_BAD_POINTS, _TOO_LARGE = (400, 422), 413
_NANOSECONDS, _TWINS = 1000, 100
_IN_NAMES = {",": "\\,", " ": "\\ ", "\n": "%0A", "\r": "%0D"}


class InfluxSink(BlockSink):
    """Writes each row as a point with the tag `key`. Writing it again changes nothing. See [databases](databases.md).

    ```yaml
    out: {type: influxdb, input: meters, url: "http://localhost:8086", database: home, measurement: results}
    ```
    """

    class Settings(InfluxSettings, SendingSettings):
        measurement: str | None = Field(None, pattern=r"^[^#\\\n]([^\\\n]*)$")
        """By default, the input's name."""
        revisions: Literal["all", "latest"] = "all"
        """Of the forecasts for one time, keep `all` under a tag `lead`, or let the `latest` replace the others."""

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Endpoint(settings, context)

    def outlet(self, identity: str) -> Outlet:
        return _Writer(Influx(self.settings, self.context))

    def block(self, rows: pl.DataFrame, serial: int | None) -> tuple[str, bytes]:
        measurement = (self.settings.measurement or self.settings.input).translate(str.maketrans(_IN_NAMES))
        keys = _escaped(rows["key"].fill_null(""))
        tags = [pl.lit(measurement), pl.when(keys != "").then(",key=" + keys).otherwise(pl.lit(""))]
        stamps = rows["time"].dt.epoch("us").fill_null(0) * _NANOSECONDS
        if "issued" in rows and self.settings.revisions == "all":
            leads = (rows["time"] - rows["issued"]).dt.total_microseconds()
            words = {lead: describe_length(lead) for lead in leads.unique()}
            tags.append(pl.lit(f",{LEAD}=" + leads.replace_strict(words, return_dtype=pl.String)))
        if serial is not None:  # points of one series and stamp would replace each other
            chance = _digests(rows)
            tags.append(pl.lit(",n=" + (chance // _NANOSECONDS % _TWINS).cast(pl.String)))
            stamps += chance % _NANOSECONDS
        fields = [_field(cells) for cells in rows if cells.name not in ("key", "time")]
        lines = pl.select(
            series=pl.concat_str(tags), fields=pl.concat_str(fields, separator=",", ignore_nulls=True), time=stamps
        )
        text = io.BytesIO()
        lines.filter(pl.col("fields") != "").write_csv(text, include_header=False, separator=" ", quote_style="never")
        return "", text.getvalue()


def _escaped(names: pl.Series) -> pl.Series:
    """A name cannot hold a line's end, or a backslash that would escape what follows. Those are written as in a URL."""
    return names.str.replace_all(r"\\([ ,=]|$)", "%5C$1").str.replace_many(_IN_NAMES | {"=": "\\="})


def _field(cells: pl.Series) -> pl.Series:
    """Numbers are floats, since a field's first type is final."""
    name = _escaped(pl.Series([cells.name])).item() + "="
    if cells.dtype == UTC_TIME:
        cells = cells.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    if cells.dtype == pl.String:
        return f'{name}"' + cells.str.replace_many({"\\": "\\\\", '"': '\\"', "\n": "\\\\n"}) + '"'
    if cells.dtype == pl.Float64:
        cells = cells.set(~cells.is_finite().fill_null(True), None)
    return name + cells.cast(pl.String)


def _digests(rows: pl.DataFrame) -> pl.Series:
    """They follow from the content, so that a row which is written again replaces itself."""
    digests = (blake2b(line, digest_size=4).digest() for line in rows.write_ndjson().encode().splitlines())
    return pl.Series(np.frombuffer(b"".join(digests), "<u4"), dtype=pl.Int64)


class _Writer(Outlet):
    def __init__(self, database: Influx) -> None:
        self._database = database
        try:
            database.write(b"")
        except RequestError as error:
            if error.status not in _BAD_POINTS:  # version 2 wants points
                database.close()
                raise database.explained(error) from None

    def send(self, messages: list[Message], position: Position = START) -> None:
        for _, lines in by_heading(messages):
            self._write(lines, _BYTES_AT_ONCE)

    def close(self) -> None:
        self._database.close()

    def _write(self, lines: bytes, size: int) -> None:
        for part in _cut(lines, size):
            try:
                self._database.write(part)
            except RequestError as error:
                failure = self._database.explained(error)
                if error.status == _TOO_LARGE and part.count(b"\n") > 1:
                    self._write(part, len(part) // 2)
                elif error.status in (*_BAD_POINTS, _TOO_LARGE) or "max-series" in error.body:
                    self.set_aside(part, str(failure).partition(" dropped=")[0])
                else:
                    raise failure from None


def _cut(lines: bytes, size: int) -> Iterator[bytes]:
    start = 0
    while start < len(lines):
        end = lines.rfind(b"\n", start, start + size) + 1 or lines.index(b"\n", start) + 1
        yield lines[start:end]
        start = end
