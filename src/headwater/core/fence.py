"""What a flow may reach when its author is not the owner of the process."""

import re
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from pathlib import Path

from headwater.core.errors import HeadwaterError, SettingError

_HOST = re.compile(r"[a-z0-9_]([a-z0-9_.-]*[a-z0-9])?|[0-9a-f:.]+")
_RULE = re.compile(r"(?:\[(?P<six>[^\]]+)\]|(?P<host>(\*\.)?[a-z0-9_.-]+(/\d+)?))(?::(?P<port>\d{1,5}))?")


@dataclass(frozen=True)
class Fence:
    runs: str
    """The folder that holds the state folders of the streams which it may read."""
    memory: int
    """The most bytes of state."""
    paths: dict[str, str] = field(default_factory=dict)
    """The only names of files that it may use, and where those lie."""
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """In place of the environment."""
    addresses: list[str] = field(default_factory=list)
    """As for `check_rule`, or `*` for all."""
    advice: str = "An administrator can allow it"

    def path(self, name: str) -> Path:
        if name not in self.paths:
            raise HeadwaterError(f'on a server, a flow cannot use files, such as "{name}"')
        return Path(self.paths[name])

    def admit(self, host: str, port: int) -> None:
        """Names are compared as they are written, and never looked up."""
        if not (_HOST.fullmatch(host.lower()) and any(_covers(rule, host.lower(), port) for rule in self.addresses)):
            raise SettingError("url", f"the address {host}:{port} is not allowed. {self.advice}")


def check_rule(rule: str) -> str:
    """A host, `*.example.org` or a network like `10.1.0.0/16`, with or without a port. IPv6 goes in brackets."""
    found = _RULE.fullmatch(rule := rule.lower())
    if not found:
        raise ValueError(f'"{rule}" must be like broker.example.org:8883, *.example.org, 10.1.0.0/16 or [::1]:1883')
    if found["six"] or "/" in found["host"]:
        ip_network(found["six"] or found["host"], strict=False)
    return rule


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _covers(rule: str, host: str, port: int) -> bool:
    found = _RULE.fullmatch(rule)
    if not found or (found["port"] and int(found["port"]) != port):
        return rule == "*"
    wanted = found["six"] or found["host"]
    try:
        return ip_address(host) in ip_network(wanted, strict=False)
    except ValueError:
        return host.endswith(wanted[1:]) if wanted.startswith("*") else host == wanted
