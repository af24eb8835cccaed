import re
from typing import Any

import msgspec
from pydantic import Field

from headwater.connectors.outlets import START, MessageSink, MessageSinkSettings, Outlet, Position
from headwater.connectors.web.endpoint import Endpoint, EndpointSettings
from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.schema import Schema
from headwater.formats.encoding import Message
from headwater.formats.messages import ROW_ID
from headwater.formats.rejected import REJECTED
from headwater.net.http import RequestError

_FIELD = re.compile(r"\{([^{}]+)\}")
_HAPPENED = "happened"
_TIMEOUT, _RETRIES = 30, 3
_NEVER_TAKEN = (400, 409, 413, 422)


class WebhookSink(MessageSink):
    """Posts each row as JSON to an address, in order and at least once. See [the web](web.md#webhooks).

    ```yaml
    chat: {type: webhook, input: meters, url: $CHAT_URL, body: {text: "{key} uses {load} kW"}}
    ```
    """

    class Settings(EndpointSettings, MessageSinkSettings):
        body: dict[str, Any] | None = None
        """The JSON to send in place of the row. In its texts, `{name}` stands for a column's value;
        and of an event, `{happened}` for opened or closed."""
        batch: int = Field(1, ge=1, le=100_000)
        """Above 1, each request holds a list of up to this many rows."""

    def __init__(self, name: str, settings: Settings, schema: Schema, context: Context) -> None:
        super().__init__(name, settings, schema, context)
        if settings.value and (settings.body or settings.batch > 1):
            raise SettingError("value", "a bare `value` is the whole request, so it goes without `body` and `batch`")
        columns = [
            *(schema.blank_row if schema.columns else REJECTED),
            ROW_ID,
            *[_HAPPENED] * ("end" in schema.columns),
        ]
        for text in _texts(settings.body):
            for column in set(_FIELD.findall(text)) - set(columns):
                raise SettingError("body", f'there is no column "{column}". {suggest(column, columns)}')

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Endpoint(settings, context)

    def outlet(self, identity: str) -> Outlet:
        return _Poster(Endpoint(self.settings, self.context), self.settings)


class _Poster(Outlet):
    def __init__(self, endpoint: Endpoint, settings: WebhookSink.Settings) -> None:
        self._endpoint, self._settings, self._client = endpoint, settings, endpoint.client(_TIMEOUT, _RETRIES)

    def send(self, messages: list[Message], position: Position = START) -> None:
        size, template = self._settings.batch, self._settings.body
        for start in range(0, len(messages), size):
            rows = [payload for _, payload in messages[start : start + size]]
            if template:
                rows = [
                    msgspec.json.encode(_filled(template, _with_happening(msgspec.json.decode(row)))) for row in rows
                ]
            try:
                self._post(rows)
            except RequestError as error:
                failure = self._endpoint.explained(error)
                failure.done = start
                raise failure from None

    def close(self) -> None:
        self._client.close()

    def _post(self, rows: list[bytes]) -> None:
        body = rows[0] if self._settings.batch == 1 else b"[%s]" % b",".join(rows)
        try:
            kind = "text/plain; charset=utf-8" if self._settings.value else "application/json"
            self._client.post(self._endpoint.url, body, kind)
        except RequestError as error:
            if error.status not in _NEVER_TAKEN:
                raise
            if len(rows) > 1:
                self._post(rows[: len(rows) // 2])
                self._post(rows[len(rows) // 2 :])
            else:
                self.set_aside(rows[0], str(self._endpoint.explained(error, error.body)))


def _with_happening(row: dict[str, Any]) -> dict[str, Any]:
    return {_HAPPENED: "closed" if row.get("end") else "opened"} | row


def _texts(template: Any) -> list[str]:
    parts = template.values() if isinstance(template, dict) else template if isinstance(template, list) else ()
    return [template] if isinstance(template, str) else [text for part in parts for text in _texts(part)]


def _filled(template: Any, row: dict[str, Any]) -> Any:
    """A text that is one name alone keeps the value's type."""
    if isinstance(template, dict):
        return {name: _filled(part, row) for name, part in template.items()}
    if isinstance(template, list):
        return [_filled(part, row) for part in template]
    if not isinstance(template, str):
        return template
    if whole := _FIELD.fullmatch(template):
        return row.get(whole[1])
    return _FIELD.sub(lambda field: _in_words(row.get(field[1])), template)


def _in_words(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.0f}"
    return "" if value is None else str(value)
