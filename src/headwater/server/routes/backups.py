"""A copy of everything, taken while all goes on."""

import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import ExitStack, closing
from graphlib import TopologicalSorter
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from sqlalchemy import select
from starlette.background import BackgroundTask

from headwater.server.access import Asking, Caller
from headwater.server.database import FILE
from headwater.server.jobs import streams_in
from headwater.server.routes.models import BYTES
from headwater.server.tables import Item, Org
from headwater.supervisor.channel import GoneError

_COPY_SECONDS = 60

router = APIRouter()


@router.post("/backup", response_class=Response, responses={200: BYTES})
def backup(caller: Asking) -> Response:
    """For administrators: a tar file for `headwater restore`. It holds all data, and the connections' secrets."""
    caller.as_admin()
    scratch = Path(tempfile.mkdtemp(dir=caller.platform.scratch))
    try:
        _copy_all(caller, scratch / "copy")
        with tarfile.open(scratch / "backup.tar", "w", dereference=True) as archive:
            for path in sorted((scratch / "copy").iterdir(), key=lambda path: path.name == FILE):
                archive.add(path, path.name)
    except BaseException:
        shutil.rmtree(scratch)
        raise
    tidy = BackgroundTask(shutil.rmtree, scratch)
    return FileResponse(scratch / "backup.tar", media_type="application/octet-stream", background=tidy)


def _copy_all(caller: Caller, target: Path) -> None:
    """Changes wait, and readings do not."""
    platform = caller.platform
    with caller.changing(None, "back up"):
        target.mkdir()
    with ExitStack() as locks:
        for org in caller.db.scalars(select(Org).order_by(Org.id)).all():
            locks.enter_context(platform.lock(org.id))
            folder, runs = platform.folder_of(org.id), {run.name: run for run in caller.items(org, "run")}
            documents = {name: caller.version(run).content["document"] for name, run in runs.items()}
            reads = {name: {stream.partition(".")[0] for stream in streams_in(own)} for name, own in documents.items()}
            # Readers first, so that none is further on than what it reads.
            for name in reversed(list(TopologicalSorter(reads).static_order())):
                _copy_run(caller, runs[name], target / (folder.runs / name).relative_to(platform.folder))
            if folder.path.exists():
                others = {"ignore": lambda at, _: ["runs"] * (at == str(folder.path)), "dirs_exist_ok": True}  # noqa: B023
                parts = [
                    own.job.id
                    for own in platform.hub.host.duties.values()
                    if own.address.site and own.job.path.is_relative_to(folder.path)
                ]
                with platform.supervisor.holding(parts):
                    shutil.copytree(folder.path, target / folder.path.relative_to(platform.folder), **others)  # type: ignore[arg-type]
        with closing(sqlite3.connect(platform.folder / FILE)) as live, closing(sqlite3.connect(target / FILE)) as copy:
            live.backup(copy)


def _copy_run(caller: Caller, run: Item, target: Path) -> None:
    supervisor, state = caller.platform.supervisor, caller.platform.state_of(run)
    try:
        supervisor.call(run.id, "copy", str(target)).result(_COPY_SECONDS)
    except (GoneError, TimeoutError, RuntimeError):
        with supervisor.holding([run.id]):
            shutil.rmtree(target, ignore_errors=True)
            if state.path.exists():
                state.copy_to(target)
