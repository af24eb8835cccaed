"""What all imports share. On files they fetch once; live they fetch again and again, and pass on what is new."""

import hashlib
import logging
import random
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from functools import cache
from importlib.metadata import version
from queue import Empty, SimpleQueue
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlencode, urlsplit

import polars as pl
from pydantic import AfterValidator

from headwater.connectors.live import Delivery, Feed, FollowingSettings, LiveSource, Table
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

_TIMEOUT, _RETRIES = 30, 2
_FIRST_PAUSE = 30.0  # seconds after a failure. It doubles, up to the usual interval
_JITTER = 0.1  # of the interval, so that installations do not ask together
_SHAPE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, pl.exceptions.PolarsError)


class ImportSettings(FollowingSettings):
    every: PositiveLength = "1h"
    """How often to ask, unless the service says to wait longer."""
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
            _TIMEOUT, _RETRIES, {"User-Agent": agent, **self.headers()}, self.context.reach
        )
        url += ("&" if "?" in url else "?") * bool(query) + urlencode(query)
        document = fetch(self._client, url, fresh_for or (1 - _JITTER) * self.interval)
        if (content := parse_json(document.content)) is None:
            raise RequestError("its reply is not JSON")
        return content, to_datetime(int(document.fetched) * SECOND)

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

    def pieces(self) -> list[Piece]:
        @cache
        def chunks() -> list[pl.DataFrame]:
            fetched: list[pl.DataFrame] = []
            for tables in (self.past, lambda: [self.latest()]):
                try:
                    fetched.extend(self.checked(tables))
                except RequestError as error:
                    logging.getLogger("headwater").warning(
                        f"{self.host} failed: {error}. The run goes on with what it has"
                    )
            return [rows for rows in fetched if rows.height]

        return [*super().pieces(), Piece(self.host, lambda count: self.sample(), chunks)]

    def checked(self, tables: Callable[[], Any]) -> Iterator[pl.DataFrame]:
        try:
            yield from tables()
        except _SHAPE_ERRORS as error:
            raise RequestError(f"its reply has an unknown shape ({type(error).__name__}: {str(error)[:100]})") from None

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        return _Poller(self, position or [], wake)


def spans(first: date, last: date, days: int) -> Iterator[tuple[date, date]]:
    """On a fixed grid, so that the same spans are asked for again, and are found in the cache."""
    for start in range(first.toordinal() // days * days, last.toordinal() + 1, days):
        yield date.fromordinal(max(start, first.toordinal())), date.fromordinal(min(start + days - 1, last.toordinal()))


class _Poller(Feed):
    def __init__(self, source: Import, seen: list[str], wake: Callable[[], None]) -> None:
        self._source, self._seen, self._wake = source, seen, wake
        self._fetched, self._closing = SimpleQueue[pl.DataFrame](), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True, name=f"import {source.host}")

    def poll(self) -> Delivery | None:
        if self._thread.ident is None:
            self._thread.start()
        try:
            rows = self._fetched.get_nowait()
        except Empty:
            return None
        digests = [
            hashlib.blake2b(line.encode(), digest_size=8).hexdigest() for line in rows.write_ndjson().splitlines()
        ]
        new = rows.filter(~pl.Series(digests, dtype=pl.String).is_in(self._seen))
        if not new.height:
            return None
        return Delivery(table=Table(self._source.host, 1, new.write_ipc(None).getvalue()), receipt=digests)

    def note(self, receipt: Any) -> None:
        self._seen = receipt

    def position(self) -> Any:
        return self._seen

    def close(self) -> None:
        self._closing.set()

    def _run(self) -> None:
        source, pause, failures = self._source, 0.0, 0
        while not self._closing.wait(pause * (1 + _JITTER * random.random())):
            try:
                (rows,) = source.checked(lambda: [source.latest()])
                self._fetched.put(rows)
                self.problem, pause, failures = None, source.interval, 0
            except RequestError as error:
                self.problem = f"{source.host} failed: {error}"
                pause, failures = (
                    max(min(_FIRST_PAUSE * 2**failures, source.interval), error.wait),
                    min(failures + 1, 20),
                )
            self._wake()
