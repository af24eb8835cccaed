"""The commands for the machine on which a server runs."""

import sys
from pathlib import Path

from headwater.core.errors import HeadwaterError, needs_extra


def serve(
    *,
    state: Path = Path("headwater.server"),
    port: int = 8470,
    host: str = "127.0.0.1",
    certificate: Path | None = None,
    key: Path | None = None,
    plain: bool = False,
    query_seconds: float = 10,
    rate: float = 200,
    patience: float = 60,
) -> None:
    """Run pipelines for many users, and serve their results, until Ctrl-C or SIGTERM.

    Args:
        state: The folder for all that it keeps; by default headwater.server.
        port: By default 8470.
        host: The address to listen at; by default loopback.
        certificate: For TLS, a PEM file.
        key: Its private key, unless that is in the same file.
        plain: Listen beyond loopback without TLS, as behind a proxy that has it.
        query_seconds: How long a query may take; by default 10.
        rate: How many requests a second one token may make; by default 200.
        patience: For how many seconds an agent may be overloaded or lost, or an update unwell; by default 60.
    """
    with needs_extra("server"):
        from headwater.server import serving
        from headwater.server.platform import Options

    if not (0 < query_seconds <= 86_400 and rate > 0 and 0 < patience <= 86_400) or (key and not certificate):
        raise HeadwaterError(
            "--query-seconds, --rate and --patience must be above zero, and a --key needs its --certificate"
        )
    tls = (certificate, key or certificate) if certificate else None
    serving.serve(state, host, port, tls, plain, Options(query_seconds, rate, patience))


def restore(backup: Path, /, *, state: Path) -> None:
    """Make a server's folder from a backup.

    Args:
        backup: What `headwater remote backup` wrote.
        state: A new folder.
    """
    with needs_extra("server"):
        from headwater.server import serving

    serving.restore(backup, state)
    print(f"Restored. Start it with: headwater serve --state {state}", file=sys.stderr)


def reset_password(user: str, /, *, state: Path) -> None:
    """Give a server's user a new password, and print it.

    Args:
        user: The name.
        state: The server's folder. The server may be running.
    """
    with needs_extra("server"):
        from headwater.server import serving

    print(serving.reset_password(state, user))
