"""The commands for the machine on which a server runs."""

import sys
from pathlib import Path

from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError, needs_extra
from headwater.flow.cluster import Cluster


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
    cluster: str | None = None,
    storage: str | None = None,
) -> None:
    """Run pipelines for many users, and serve their results and the web app, until Ctrl-C or SIGTERM.

    Args:
        state: The folder for all that it keeps; by default headwater.server.
        port: By default 8470.
        host: The address to listen at; by default loopback.
        certificate: For TLS, a PEM file.
        key: Its private key, unless that is in the same file.
        plain: Listen beyond loopback without TLS, as behind a proxy that has it.
        query_seconds: How long a query may take; by default 10.
        rate: How many requests a second one token may make; by default 200.
        patience: For how many seconds an agent may be overloaded or lost, an update unwell, or a pipeline on
            the cluster behind; by default 60.
        cluster: A Ray cluster for pipelines that ask for workers: its head's HOST:PORT, or local.
        storage: For their checkpoints, a folder or an s3:// address that all its nodes reach.
    """
    with needs_extra("server"):
        from headwater.server import serving
        from headwater.server.platform import Options
        from headwater.web.app import with_pages

    if not (0 < query_seconds <= 86_400 and rate > 0 and 0 < patience <= 86_400) or (key and not certificate):
        raise HeadwaterError(
            "--query-seconds, --rate and --patience must be above zero, and a --key needs its --certificate"
        )
    if storage and not cluster:
        raise HeadwaterError("--storage is for a --cluster")
    workers = (
        Cluster(cluster, storage=storage and str(path_of(storage).resolve()), patience=patience) if cluster else None
    )
    if workers:
        workers.folder_for(state)
    tls = (certificate, key or certificate) if certificate else None
    serving.serve(state, host, port, tls, plain, Options(query_seconds, rate, patience, workers), with_pages)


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
