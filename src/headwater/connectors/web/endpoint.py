"""The settings that say where a web server is, and who we are to it."""

import re
import ssl
from base64 import b64encode
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

from headwater.connectors.brokers import Tls, without_password
from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.settings import Secret, Settings, check_secret
from headwater.net.http import Client, RequestError, UntrustedError, place_of


def _secrets_named(headers: dict[str, str]) -> dict[str, str]:
    for name in filter(re.compile("auth|key|token|secret|cookie", re.IGNORECASE).search, headers):
        check_secret(headers[name])
    return headers


Headers = Annotated[dict[str, str], AfterValidator(_secrets_named)]


class EndpointSettings(Settings):
    url: Annotated[str, BeforeValidator(without_password)]
    """The address, or an environment variable like `$URL` that holds it."""
    token: Secret | None = None
    """An environment variable with a token, like `$TOKEN`."""
    username: str | None = None
    """In place of a token: a name, or an environment variable."""
    password: Secret | None = None
    """An environment variable with that user's password."""
    headers: Headers = {}
    """More headers. A value may be an environment variable, and a secret must."""
    tls: Tls | None = None
    """Certificates, for an address with TLS."""


class Endpoint:
    def __init__(
        self, settings: EndpointSettings, context: Context, scheme: str = "http", token_type: str = "Bearer"
    ) -> None:
        self.url = context.expanded(settings.url, "url").strip()
        try:
            parts = urlsplit(self.url)
            fits = parts.scheme in (scheme, f"{scheme}s") and parts.hostname and parts.port != 0
        except ValueError:
            fits = False
        if not fits:
            raise SettingError("url", f"`url` must start like {scheme}://host:8080, or {scheme}s://host for TLS")
        if settings.tls and parts.scheme == scheme:
            raise SettingError("tls", f"with `tls`, the `url` must start with {scheme}s://")
        self._reach, self.fenced = context.reach, bool(context.fence)
        context.reach(*place_of(self.url))
        self.host = parts.netloc.rpartition("@")[2]
        """All that messages show of the address, whose rest may be a secret."""
        self.tls: ssl.SSLContext | None = settings.tls.ssl_context(context) if settings.tls else None
        self.token = context.expanded(settings.token or "", "token").strip()
        self.headers = {"Authorization": f"{token_type} {self.token}"} if settings.token else {}
        if settings.username or settings.password:
            if settings.token or not settings.username:
                raise SettingError("username", "give either a `token`, or a `username` with its `password`")
            login = ":".join(context.expanded(getattr(settings, name) or "", name) for name in ("username", "password"))
            self.headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        self.headers |= {name: context.expanded(value, "headers") for name, value in settings.headers.items()}
        if not all(text.isascii() and text.isprintable() for header in self.headers.items() for text in header):
            raise SettingError("token" if settings.token else "headers", "it holds a character that a header cannot")

    def client(self, timeout: float, retries: int) -> Client:
        return Client(timeout, retries, self.headers, self._reach, self.tls)

    def explained(self, error: RequestError, cause: str = "") -> UnavailableError:
        refused = isinstance(error, UntrustedError) or (300 <= error.status < 500 and error.status not in (408, 429))
        for part in re.findall(r"[^/?&=]{6,}", self.url.partition(self.host)[2]):  # a server may repeat the address
            cause = cause.replace(part, "…")
        message = f"{self.host} failed: {error}" + f" ({cause})" * bool(cause)
        return (RefusedError if refused else UnavailableError)(message, error.wait)
