"""Fetches a document no more often than its server allows, even across runs."""

import hashlib
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from headwater.core.cache import cache_folder
from headwater.net.http import LONGEST_WAIT, Client, RequestError

_KEPT = 30 * 86_400  # seconds


class Document(msgspec.Struct):
    content: bytes = b""
    fetched: float = 0
    """When this content was first seen, in seconds since 1970."""
    expires: float = 0
    validators: dict[str, str] = {}
    """The headers with which to ask whether it has changed."""
    refusal: str = ""
    """In the document about a server: why it is not to be asked before `expires`."""


def fetch(client: Client, url: str, fresh_for: float, check: Callable[[bytes], None]) -> Document:
    """`fresh_for` is how many seconds a reply lasts at least. One for which `check` raises is not kept."""
    login = {name: value for name, value in client.headers.items() if name != "User-Agent"}
    file, servers = _file(f"{url} {login}"), _file(urlsplit(url).netloc)
    if time.time() < (old := _kept(file)).expires:
        return old
    if time.time() < (last := _kept(servers)).expires:
        raise RequestError(last.refusal, wait=last.expires - time.time())
    try:
        reply = client.get(url, old.validators)
    except RequestError as error:
        if error.wait:
            _keep(servers, Document(expires=time.time() + error.wait, refusal=str(error)))
        raise
    check(old.content if reply.status == 304 else reply.content)
    now, asked = time.time(), {"If-Modified-Since": "Last-Modified", "If-None-Match": "ETag"}
    validators = {name: reply.headers[answer] for name, answer in asked.items() if answer in reply.headers}
    expires = now + max(fresh_for, min(_moment(reply.headers.get("Expires")) - now, LONGEST_WAIT))
    if reply.status == 304 or reply.content == old.content:
        return _keep(file, Document(old.content, old.fetched, expires, old.validators | validators))
    return _keep(file, Document(reply.content, now, expires, validators))


def _file(name: str) -> Path:
    return _folder() / hashlib.sha256(name.encode()).hexdigest()[:32]


def _kept(file: Path) -> Document:
    try:
        return msgspec.msgpack.decode(file.read_bytes(), type=Document)
    except (OSError, ValueError):
        return Document()


def _folder() -> Path:
    return cache_folder() / "replies"


def _moment(header: str | None) -> float:
    try:
        return parsedate_to_datetime(header).timestamp() if header else 0
    except ValueError:
        return 0


def _keep(file: Path, document: Document) -> Document:
    with suppress(OSError):  # without a cache it only asks more often
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        part = file.with_name(uuid.uuid4().hex)
        part.write_bytes(msgspec.msgpack.encode(document))
        part.replace(file)
        for other in file.parent.iterdir():
            if other.stat().st_mtime < time.time() - _KEPT:
                other.unlink()
    return document
