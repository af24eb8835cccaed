"""Requests to InfluxDB, through the API of version 1, which versions 2 and 3 serve too."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from pydantic import Field

from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.connectors.web.endpoint import Endpoint, EndpointSettings
from headwater.core.context import Context
from headwater.formats.nested import parse_json
from headwater.net.http import RequestError

LEAD = "lead"
"""The tag that keeps the forecasts for one time apart."""

_TIMEOUT, _RETRIES = 120, 2
_CHUNK_ROWS = 20_000


class InfluxSettings(EndpointSettings):
    database: str = Field(min_length=1)
    """Or, in version 2, the bucket."""
    policy: str | None = None
    """The retention policy. By default the database's."""


class Influx:
    def __init__(self, settings: InfluxSettings, context: Context) -> None:
        self.endpoint = Endpoint(settings, context, token_type="Token")
        self._client = self.endpoint.client(_TIMEOUT, _RETRIES)
        self._database = {"db": settings.database} | ({"rp": settings.policy} if settings.policy else {})

    def query(self, text: str) -> Iterator[dict[str, Any]]:
        """The reply's series, each with `columns` and `values`, a chunk at a time."""
        whole = False
        try:
            for line in self._client.lines(
                self._url("query", q=text, epoch="ns", chunked="true", chunk_size=_CHUNK_ROWS)
            ):
                reply = parse_json(line)
                if not isinstance(reply, dict) or not ("results" in reply or "error" in reply):
                    raise RefusedError(f"{self.endpoint.host} does not answer as InfluxDB does")
                for result in reply.get("results", [reply]):
                    if "error" in result:
                        raise RefusedError(f"{self.endpoint.host} refused the query: {result['error']}")
                    whole = not result.get("partial")
                    yield from (series for series in result.get("series", ()) if series.get("values"))
        except RequestError as error:
            raise self.explained(error) from None
        if not whole:
            raise UnavailableError(f"the reply of {self.endpoint.host} was cut short")

    def write(self, lines: bytes) -> None:
        """Raises `RequestError`."""
        self._client.post(self._url("write", precision="ns"), lines, "text/plain; charset=utf-8")

    def explained(self, error: RequestError) -> UnavailableError:
        body = parse_json(error.body.encode())
        said = (body.get("error") or body.get("message")) if isinstance(body, dict) else None
        return self.endpoint.explained(error, said or error.body)

    def close(self) -> None:
        self._client.close()

    def _url(self, path: str, **query: Any) -> str:
        return f"{self.endpoint.url.rstrip('/')}/{path}?{urlencode(self._database | query)}"


def identifier(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
