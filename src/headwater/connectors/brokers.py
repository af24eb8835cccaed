"""The settings that say where a server is, and who we are to it."""

import re
import ssl
from typing import Annotated, Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator

from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.settings import Secret, Settings


def without_password(url: Any) -> Any:
    if isinstance(url, str) and re.search(r"://[^/@]*:(?!\d*(/|$)).*@|[?&]((ssl)?password|p)=", url):
        raise ValueError("flows are stored and shared, so leave the password out, and give it as `password: $NAME`")
    return url


class Tls(Settings):
    """Files for TLS. The other side's certificate and name are always checked."""

    ca: str | None = None
    """The authority that signed its certificate. By default, those that the system trusts."""
    certificate: str | None = None
    """Our own certificate, if it asks for one."""
    key: str | None = None
    """Its private key."""
    password: Secret | None = None
    """That key's password, as an environment variable like `$KEY_PASSWORD`."""

    def files(self, context: Context) -> dict[str, str]:
        paths = {name: context.path(path) for name in ("ca", "certificate", "key") if (path := getattr(self, name))}
        for name, path in paths.items():
            if not path.is_file():
                raise SettingError(f"tls.{name}", f"there is no file {path}")
        return {name: str(path) for name, path in paths.items()}

    def ssl_context(self, context: Context, serving: bool = False) -> ssl.SSLContext:
        files, password = self.files(context), context.expanded(self.password or "", "tls.password")
        try:
            purpose = ssl.Purpose.CLIENT_AUTH if serving else ssl.Purpose.SERVER_AUTH
            made = ssl.create_default_context(purpose, cafile=files.get("ca"))
            if serving and self.ca:
                made.verify_mode = ssl.CERT_REQUIRED
            if "certificate" in files:
                made.load_cert_chain(files["certificate"], files.get("key"), password)
        except ssl.SSLError as error:
            raise SettingError("tls", f"the files for TLS cannot be used: {error.reason or error}") from None
        return made


class Address(NamedTuple):
    servers: list[tuple[str, int]]
    secure: bool
    username: str | None
    password: str | None

    def __repr__(self) -> str:
        return ",".join(f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.servers)


class BrokerSettings(Settings):
    url: Annotated[str, BeforeValidator(without_password)]
    """The broker's address, or an environment variable like `$BROKER_URL` that holds it."""
    username: str | None = None
    """A name, or an environment variable."""
    password: Secret | None = None
    """An environment variable, like `$BROKER_PASSWORD`."""
    tls: Tls | None = None
    """Certificates, for an address with TLS."""

    def address(self, context: Context, scheme: str, port: int, secure_port: int) -> Address:
        given, _, rest = context.expanded(self.url, "url").partition("://")
        secure = given == f"{scheme}s"
        try:
            parts = [urlsplit(f"//{server.strip()}") for server in rest.split(",")]
            servers = [(part.hostname or "", part.port or (secure_port if secure else port)) for part in parts]
        except ValueError:
            servers = []
        if given not in (scheme, f"{scheme}s") or not servers or not all(host for host, _ in servers):
            raise SettingError("url", f"`url` must be like {scheme}://host:{port}, or {scheme}s://host for TLS")
        if parts[0].path.strip("/"):
            raise SettingError("url", "`url` names the broker alone. Give the rest as `topic`")
        for server in servers:
            context.reach(*server)
        if self.tls and not secure:
            raise SettingError("tls", f"with `tls`, the `url` must start with {scheme}s://")
        username = context.expanded(self.username, "username") if self.username else unquote(parts[0].username or "")
        password = context.expanded(self.password, "password") if self.password else unquote(parts[0].password or "")
        if password and not username:
            raise SettingError("password", "a `password` needs a `username`")
        return Address(servers, secure, username or None, password or None)
