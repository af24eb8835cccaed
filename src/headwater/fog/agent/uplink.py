"""An agent's line to its server, which it always dials itself."""

import asyncio
import json
import logging
import random
import re
import secrets
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidMessage, InvalidStatus, WebSocketException

from headwater.connectors.failures import pause_after
from headwater.core.errors import HeadwaterError
from headwater.core.fence import is_loopback
from headwater.fog.agent.peers import SOCKET
from headwater.fog.line import Functions, Line
from headwater.fog.orders import JOIN_HEADER, PATH, REVOKED
from headwater.store.staging import write_durably

logger = logging.getLogger("headwater.fog")


class RevokedError(HeadwaterError):
    pass


@dataclass
class Membership:
    url: str = ""
    authority: str = ""
    """The certificate that has signed the server's, if the system does not know it."""
    secret: str = ""
    """The agent makes it, and keeps it before it joins. So no crash can use up a token for nothing."""
    token: str = ""
    """Until it has joined."""
    spent: str = ""


class Uplink:
    def __init__(self, folder: Path, url: str | None, token: str | None, ca: Path | None) -> None:
        self._file = folder / "membership.json"
        own = self._own = Membership(**json.loads(self._file.read_bytes()) if self._file.exists() else {})
        own.url, own.authority = (url or own.url).rstrip("/"), _certificates_in(ca) if ca else own.authority
        if token and token not in (own.spent, own.token):
            own.token, own.secret = token, own.secret or f"hw_{secrets.token_urlsafe(32)}"
        if not (own.url and own.secret):
            raise HeadwaterError(
                "the first time, give the server's address and the --token from: headwater remote agents add"
            )
        self._tls = self._checked_tls()
        self.line: Line | None = None
        self.tried = asyncio.Event()
        """Set once it has had its orders, or could not get them."""

    async def keep(self, functions: Functions, on_line: Callable[[Line], Awaitable[None]]) -> None:
        """Raises if the server will never have it."""
        own, failures, said = self._own, 0, ""
        write_durably(self._file, json.dumps(asdict(own)).encode())
        while True:
            headers = {"Authorization": f"Bearer {own.secret}"} | ({JOIN_HEADER: own.token} if own.token else {})
            try:
                url = f"ws{own.url.removeprefix('http')}{PATH}"
                async with connect(url, ssl=self._tls, additional_headers=headers, open_timeout=30, **SOCKET) as socket:
                    if own.token:
                        own.token, own.spent = "", own.token
                        write_durably(self._file, json.dumps(asdict(own)).encode())
                    logger.info(f"connected to {own.url}")
                    failures, said, self.line = 0, "", Line(socket.send, functions)
                    await on_line(self.line)
                    await self.line.serve(socket)  # type: ignore[arg-type]
                problem = "it has hung up"
            except InvalidStatus as error:
                problem = self._refusal(error)
            except ssl.SSLCertVerificationError as error:
                problem = f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
                if own.token:
                    advice = "" if "mismatch" in problem else ". Give the authority that signed it as --ca"
                    raise HeadwaterError(f"{own.url}: {problem}{advice}") from None
            except (OSError, WebSocketException, ValueError) as error:
                if own.token and isinstance(error, InvalidMessage | ssl.SSLError | ValueError):
                    raise HeadwaterError(f"{own.url} does not answer as a headwater server does: {error}") from None
                problem = (
                    "the line is down"
                    if self.line
                    else f"it cannot be reached: {getattr(error, 'strerror', 0) or str(error) or 'it has hung up'}"
                )
            self.line, failures = None, failures + 1
            self.tried.set()
            if not said or (problem != said and "reached" not in problem):
                outlook = "Trying again" if own.token else "Pipelines go on, and what is for the cloud waits on disk"
                logger.warning(f"{own.url}: {problem}. {outlook}")
            said = problem
            await asyncio.sleep(pause_after(failures) * random.uniform(0.5, 1.5))

    def _refusal(self, error: InvalidStatus) -> str:
        problem = f"it has answered {error.response.status_code}"
        with suppress(ValueError, LookupError, TypeError):
            problem = json.loads(error.response.body)["error"]
            if error.response.status_code == REVOKED:
                self._file.unlink()
                raise RevokedError(f"{self._own.url}: {problem}")
        if self._own.token and error.response.status_code in (401, 403, 404):
            raise HeadwaterError(f"{self._own.url}: {problem}")
        return problem

    def _checked_tls(self) -> ssl.SSLContext | None:
        parts = urlsplit(self._own.url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise HeadwaterError(f'"{self._own.url}" is no server\'s address. Write it like https://example.org:8470')
        if parts.scheme == "http" and not is_loopback(parts.hostname):
            raise HeadwaterError("readings would cross the network unencrypted. Give the server's https:// address")
        try:
            return ssl.create_default_context(cadata=self._own.authority or None) if parts.scheme == "https" else None
        except (ssl.SSLError, ValueError, TypeError):
            raise HeadwaterError("the certificate that --ca has given is damaged") from None


def _certificates_in(file: Path) -> str:
    """Without whatever stands around them."""
    try:
        found = re.findall(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", file.read_bytes())
    except OSError as error:
        raise HeadwaterError(f"--ca: {file} cannot be read: {error.strerror}") from None
    if not found:
        raise HeadwaterError(f"--ca: {file} has no certificate in PEM, which is ASCII text with BEGIN CERTIFICATE")
    return "".join(f"{line.strip().decode()}\n" for block in found for line in block.splitlines())
