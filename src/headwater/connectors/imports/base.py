"""What all imports share. On files they fetch once; live they fetch again and again, and pass on what is new."""

import hashlib
import logging
import random
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlencode, urlsplit

import polars as pl
from pydantic import AfterValidator

from headwater.connectors.failures import UnavailableError
from headwater.connectors.live import Delivery, Feed, FollowingSettings, LiveSource
from headwater.connectors.threaded import ThreadedFeed, as_table
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.settings import Length, Location, PositiveLength, Several, coordinates
from headwater.core.times import EPOCH, SECOND, length_of, to_datetime
from headwater.formats.frames import UTC_TIME
from headwater.formats.nested import parse_json
from headwater.formats.piece import Piece
from headwater.net.cache import fetch
from headwater.net.http import Client, RequestError, check_url, place_of

Url = Annotated[str, AfterValidator(check_url)]

WEATHER = ("temperature", "humidity", "wind_speed", "wind_direction", "cloud_cover", "pressure", "precipitation")
FINAL = 30 * 86_400.0
"""The seconds for which a reply about the past is fresh."""

_CHOOSING = ("location", "since", "until", "days_ahead", "observed", "station", "region", "fields")
_RETRIES = 1
_FIRST_PAUSE = 30.0  # seconds after a failure. It doubles, up to the usual interval
_JITTER = 0.1  # of the interval, so that installations do not ask together
_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, pl.exceptions.PolarsError)


class ImportSettings(FollowingSettings):
    every: PositiveLength = "1h"
    """How often to ask, unless the service says to wait longer."""
    timeout: PositiveLength = "15s"
    """How long to wait for a connection, and for each part of a reply."""
    contact: str | None = None
    """An address at which the service can reach you. It is sent as part of the user agent."""
    key: Several[str] | None = []
    """Its rows apply to all devices."""
    lateness: Length | None = "0s"
    sentinels: Literal["reject", "keep"] = "keep"


class WeatherSettings(ImportSettings):
    location: Location | None = None
    """By default, the flow's. It is sent to the service, to four decimals."""


class Import(LiveSource):
    Settings: ClassVar[type[ImportSettings]]
    columns: tuple[str, ...]
    revised: bool = True
    """Whether it gives forecasts."""

    def __init_subclass__(cls) -> None:
        cls.past_depends_on = tuple(name for name in cls.Settings.model_fields if name in _CHOOSING)

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__(settings, context)
        self.host = urlsplit(settings.url).netloc
        context.reach(*place_of(self.address))
        self.interval = length_of(settings.every) / SECOND
        self._client: Client | None = None

    @property
    def address(self) -> str:
        return self.settings.url

    @abstractmethod
    def latest(self) -> pl.DataFrame:
        """Raises `RequestError`, or any error of a reply in the wrong shape."""

    def past(self) -> Iterator[pl.DataFrame]:
        """What the service has kept since the time that the settings name."""
        return iter(())

    def headers(self) -> dict[str, str]:
        return {}

    def get(self, url: str, query: Mapping[str, Any] = {}, fresh_for: float = 0) -> tuple[Any, datetime]:
        """A JSON document, and when it was first seen."""
        agent = f"headwater/{version('headwater')} {self.settings.contact or ''}".strip()
        self._client = self._client or Client(
            length_of(self.settings.timeout) / SECOND,
            _RETRIES,
            {"User-Agent": agent, **self.headers()},
            self.context.reach,
        )
        url += ("&" if "?" in url else "?") * bool(query) + urlencode(query)
        document = fetch(self._client, url, fresh_for or (1 - _JITTER) * self.interval, _check_json)
        return parse_json(document.content), to_datetime(int(document.fetched) * SECOND)

    def place(self) -> tuple[float, float]:
        if not (location := self.settings.location or self.context.location):
            raise SettingError("location", "it needs a `location`, like 52.2,0.1")
        latitude, longitude = coordinates(location)
        return round(latitude, 4), round(longitude, 4)

    def table(self, rows: list[dict[str, Any]]) -> pl.DataFrame:
        """Rows in the source's own columns, without those that hold no value."""
        stamps = ["issued"] * self.revised + ["time"]
        schema = pl.Schema(dict.fromkeys(stamps, UTC_TIME) | dict.fromkeys(self.columns, pl.Float64))
        return pl.DataFrame(rows, schema).filter(pl.any_horizontal(pl.col(self.columns).is_not_null())).sort(stamps)

    def sample(self) -> pl.DataFrame:
        """It shows the columns without a request, so that a flow can be checked, or start while a service is down."""
        return self.table([{"issued": EPOCH, "time": EPOCH, **dict.fromkeys(self.columns, 0.5)}])

    def history(self) -> list[Piece]:
        """History's last forecasts need the latest forecast. Latest readings would come twice."""
        return self.pieces(latest=self.revised)

    def pieces(self, latest: bool = True) -> list[Piece]:
        failed, warn = [], logging.getLogger("headwater").warning

        @cache
        def chunks() -> list[pl.DataFrame]:
            fetched: list[pl.DataFrame] = []
            for tables in (self.past, lambda: [self.latest()] if latest else []):
                try:
                    fetched.extend(self.checked(tables))
                except RequestError as error:
                    failed.append(tables)
                    again = ", and asks for the past again when it next starts" * (tables == self.past)
                    warn(f"{self.host} failed: {error}. The run goes on with what it has{again}")
            if latest and not (failed or any(rows.height for rows in fetched)):
                warn(f"{self.host} has no values for these settings and times. The run goes on without them")
            return [rows for rows in fetched if rows.height]

        whole = Piece(self.host, lambda count: self.sample(), chunks, is_whole=lambda: self.past not in failed)
        return [*super().pieces(), whole]

    def checked(self, tables: Callable[[], Any]) -> Iterator[pl.DataFrame]:
        try:
            yield from tables()
        except _SHAPE_ERRORS as error:
            raise RequestError(f"its reply has an unknown shape ({type(error).__name__}: {str(error)[:100]})") from None

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        return _Poller(self, position or [], wake)


def _check_json(content: bytes) -> None:
    if parse_json(content) is None:
        raise RequestError("its reply is not JSON")


def spans(first: date, last: date, days: int) -> Iterator[tuple[date, date]]:
    """On a fixed grid, so that the same spans are asked for again, and are found in the cache."""
    for start in range(first.toordinal() // days * days, last.toordinal() + 1, days):
        yield date.fromordinal(max(start, first.toordinal())), date.fromordinal(min(start + days - 1, last.toordinal()))


class _Poller(ThreadedFeed):
    def __init__(self, source: Import, seen: list[str], wake: Callable[[], None]) -> None:
        super().__init__(wake)
        self._source, self._seen, self._failures = source, seen, 0

    def deliveries(self) -> Iterator[Delivery | None]:
        source, seen = self._source, self._seen
        while True:
            try:
                (rows,) = source.checked(lambda: [source.latest()])
            except RequestError as error:
                pause, self._failures = (
                    min(_FIRST_PAUSE * 2**self._failures, source.interval),
                    min(self._failures + 1, 20),
                )
                raise UnavailableError(f"{source.host} failed: {error}", _jittered(max(pause, error.wait))) from None
            lines, self._failures = rows.write_ndjson().encode().splitlines(), 0
            digests = [hashlib.blake2b(line, digest_size=8).hexdigest() for line in lines]
            if (new := rows.filter(~pl.Series(digests, dtype=pl.String).is_in(seen))).height:
                yield Delivery(table=as_table(source.host, new), receipt=(seen := digests))
            yield from self.idle_for(_jittered(source.interval))

    def note(self, receipt: Any) -> None:
        self._seen = receipt

    def position(self) -> Any:
        return self._seen

    def behind(self) -> list[str]:
        """Nothing waits for an import."""
        return []


def _jittered(seconds: float) -> float:
    return seconds * (1 + _JITTER * random.random())
