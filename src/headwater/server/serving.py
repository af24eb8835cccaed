"""Starting a server, and what is done to its folder while none runs."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import ssl
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn
from fastapi import FastAPI
from filelock import FileLock, Timeout
from sqlalchemy import select
from sqlalchemy.orm import Session

from headwater.core.errors import HeadwaterError
from headwater.core.fence import is_loopback
from headwater.fog.line import PING_SECONDS, SILENT_SECONDS
from headwater.server.database import FILE, open_database
from headwater.server.fog.balancing import keep_balanced
from headwater.server.fog.updates import keep_judging
from headwater.server.logins import hashed, set_password
from headwater.server.platform import Options, Platform
from headwater.server.routes.accounts import FIRST_PASSWORD
from headwater.server.tables import Deed, Member, Org, User
from headwater.store.staging import write_durably

_THREADS = 64  # for agents' files, and for what waits for an organisation's lock

logger = logging.getLogger("headwater")


def serve(
    folder: Path,
    host: str,
    port: int,
    tls: tuple[Path, Path] | None,
    plain: bool,
    options: Options,
    make_app: Callable[[Platform], FastAPI],
) -> None:
    """Until Ctrl-C or SIGTERM. With `plain`, it may listen beyond loopback without TLS."""
    folder = folder.resolve()
    if not (tls or plain or is_loopback(host)):
        raise HeadwaterError(
            "passwords would cross the network unencrypted. "
            "Give --certificate and --key; or, behind a proxy that has TLS, --plain"
        )
    with _listening(host, port) as listener:
        try:
            if tls:
                ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(*tls)
        except OSError as error:
            raise HeadwaterError(f"the certificate and its key cannot be used: {error.strerror or error}") from None
        with _locked(folder), closing(Platform(folder, options)) as platform:
            with platform.sessions.begin() as db:
                _first_user(db, folder)
            config = uvicorn.Config(
                make_app(platform),
                ssl_certfile=tls and tls[0],
                ssl_keyfile=tls and tls[1],
                log_level="warning",
                server_header=False,
                proxy_headers=plain,
                lifespan="off",
                ws_max_size=10_000,
                ws_ping_interval=2 * PING_SECONDS,
                ws_ping_timeout=SILENT_SECONDS,
                timeout_graceful_shutdown=5,
                limit_concurrency=10_000,
            )
            address = f"[{host}]" if ":" in host else host
            logger.info(f"serving at http{'s' * bool(tls)}://{address}:{listener.getsockname()[1]}")
            if (folder / FIRST_PASSWORD).exists():
                logger.info(f'log in as "admin". Until you change it, the password is in {folder / FIRST_PASSWORD}')
            with _signals_absorbed():
                asyncio.run(_serve(uvicorn.Server(config), listener, platform))
            logger.info("stopping the pipelines")


async def _serve(server: uvicorn.Server, listener: socket.socket, platform: Platform) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    platform.hub.host.open()
    watching = asyncio.gather(
        *(keep(platform.hub, platform.options.patience) for keep in (keep_balanced, keep_judging))
    )
    try:
        await server.serve([listener])
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)
        platform.hub.host.close()


def restore(backup: Path, folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise HeadwaterError(f"{folder} is not empty. Restore into a new folder")
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.absolute().parent) as scratch:
        try:
            with tarfile.open(backup) as archive:
                archive.extractall(unpacked := Path(scratch, "state"), filter="data")
        except (tarfile.TarError, EOFError) as error:
            raise HeadwaterError(f"{backup} is no whole backup: {str(error).splitlines()[0]}") from None
        if not (unpacked / FILE).is_file():  # it is the last file, so a backup that is cut short lacks it
            raise HeadwaterError(f"{backup} is no whole backup of a server")
        open_database(unpacked).dispose()
        unpacked.chmod(0o700)
        unpacked.replace(folder)


def reset_password(folder: Path, user: str) -> str:
    """For whoever can write to the folder. It returns the new one."""
    if not (folder / FILE).is_file():
        raise HeadwaterError(f"{folder} is no server's folder")
    with Session(open_database(folder)) as db, db.begin():
        if not (found := db.scalar(select(User).filter_by(name=user))):
            raise HeadwaterError(f'there is no user "{user}"')
        set_password(db, found, password := secrets.token_urlsafe(18), reset=True)
        db.add(Deed(action="reset password", target="", about=found.id))
        if found.id == 1:
            (folder / FIRST_PASSWORD).unlink(missing_ok=True)
    return password


def _first_user(db: Session, folder: Path) -> None:
    if not db.scalar(select(User.id).limit(1)):
        write_durably(folder / FIRST_PASSWORD, (password := secrets.token_urlsafe(18)).encode())
        user, org = User(name="admin", password=hashed(password), admin=True), Org(name="main", limits={})
        db.add_all([user, org])
        db.flush()
        db.add(Member(org=org.id, user=user.id, role="owner"))


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer would wait for 40 ms
        return listener
    except (OSError, OverflowError) as error:
        raise HeadwaterError(
            f"it cannot listen at {host}:{port}: {getattr(error, 'strerror', None) or error}"
        ) from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if (
        folder.is_dir()
        and not (folder / FILE).exists()
        and {path.name for path in folder.iterdir()} - {"lock", "lost+found"}
    ):
        raise HeadwaterError(f"{folder} holds other files. Give the server a folder of its own")
    os.umask(0o077)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=1)
    except Timeout:
        raise HeadwaterError(f"another server is using {folder}") from None
    with lock:
        yield


@contextmanager
def _signals_absorbed() -> Iterator[None]:
    """Uvicorn raises the signal again once it has stopped, which would end the process before its runs have saved."""
    before = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
