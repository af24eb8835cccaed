"""A running server's parts, and where its state lies."""

import logging
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, sessionmaker

from headwater.core.errors import HeadwaterError
from headwater.flow.cluster import Cluster
from headwater.server.clustered import placed
from headwater.server.database import open_database
from headwater.server.fog.hub import Hub
from headwater.server.fog.lines import Lines
from headwater.server.fog.planning import Duties
from headwater.server.jobs import STREAMS, OrgFolder, job_of
from headwater.server.newest import Newest
from headwater.server.pace import Pace
from headwater.server.recorder import Recorder
from headwater.server.sandboxes import Sandboxes
from headwater.server.shapes import Limits
from headwater.server.tables import Item, Org, Version
from headwater.server.trials import Trials
from headwater.store.folder import StateFolder
from headwater.supervisor.channel import GoneError
from headwater.supervisor.job import Job
from headwater.supervisor.supervisor import Supervisor

_STARTING_SECONDS, _WRITE_SECONDS = 3, 5
_WEIGH_SECONDS = 60


@dataclass(frozen=True)
class Options:
    query_seconds: float = 10
    rate: float = 200
    """Requests a second for one token."""
    patience: float = 60
    """The seconds for which an agent may be overloaded or lost, or an update unwell."""
    cluster: Cluster | None = None


class Platform:
    def __init__(self, folder: Path, options: Options) -> None:
        self.folder, self.options = folder, options
        self.engine = open_database(folder)
        self.sessions = sessionmaker(self.engine, expire_on_commit=False)
        self.pushing, self.guessing, self.newest = Pace("readings", 10), Pace("attempts to log in", 100), Newest(folder)
        self.storage: dict[int, int] = {}
        """By organisation, the bytes that it took a moment ago."""
        self.pushed: dict[int, float] = {}
        """By stream, when readings last came."""
        self.errors: dict[int, tuple[float, Any]] = {}
        """By run: until when they will do, and its devices' errors."""
        self._locks: dict[int | None, threading.RLock] = defaultdict(threading.RLock)
        self._closing = threading.Event()
        shutil.rmtree(self.scratch, ignore_errors=True)
        (self.scratch / "home").mkdir(parents=True)
        self.trials = Trials(self.scratch / "trials")
        self.recorder = Recorder(self.sessions, folder)
        self.supervisor = Supervisor(self.scratch / "home", self._log, ready=("", STREAMS))
        self.sandboxes = Sandboxes(self.scratch / "home")
        self.hub = Hub(self)
        self.lines = Lines(self.hub)
        self.recorder.start(self.supervisor)
        with self.sessions() as db:
            for org in db.scalars(select(Org)).all():
                self.sync(db, org)
        threading.Thread(target=self._weigh_all, daemon=True, name="storage").start()

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    def lock(self, org: int | None) -> threading.RLock:
        return self._locks[org]

    def folder_of(self, org: int) -> OrgFolder:
        return OrgFolder(self.folder / "orgs" / str(org))

    def state_of(self, run: Item) -> StateFolder:
        return StateFolder(self.folder_of(run.org).runs / run.name)

    def version(self, db: Session, item: Item, number: int | None = None) -> Version | None:
        """By default the last."""
        versions = select(Version).filter_by(item=item.id, **({"number": number} if number else {}))
        return db.scalar(versions.order_by(Version.number.desc()).limit(1))

    def job(self, db: Session, org: Org, run: Item) -> Job:
        version = self.version(db, run)
        assert version
        if "places" in run.content:
            return Duties(db, org, self.folder_of(org.id), run, version.content, version.number).of_cloud().job
        job, workers = (
            job_of(db, org, self.folder_of(org.id), run, version.content),
            version.content["wanted"].get("workers"),
        )
        return placed(job, self.options.cluster, workers) if workers else job

    def is_full(self, org: Org) -> bool:
        return self.storage.get(org.id, 0) > Limits(**org.limits).storage

    def sync(self, db: Session, org: Org, runs: Iterable[Item] | None = None, relearn: bool = False) -> None:
        """Make some of an organisation's runs, or all, do what the database says."""
        chosen = db.scalars(select(Item).filter_by(org=org.id, space="run")).all() if runs is None else list(runs)
        if runs is None or any("places" in run.content for run in chosen):
            self.hub.refresh(db, org)
        for run in (run for run in chosen if "places" not in run.content):
            if not run.content["running"] or (self.is_full(org) and run.content["kind"] != "stream"):
                self.supervisor.stop(run.id)
                continue
            try:
                job = self.job(db, org, run)
            except HeadwaterError as error:
                self.supervisor.stop(run.id)
                self.recorder.log(run.id, "error", str(error))
            else:
                job.relearn = relearn
                self.supervisor.want(job)

    def freshen(self, runs: Iterable[Item]) -> None:
        """Have them write the rows that they hold. Those that are starting get a moment."""
        asked, deadline = [], time.monotonic() + _STARTING_SECONDS
        for run in runs:
            while self._is_starting(run) and time.monotonic() < deadline:
                time.sleep(0.02)
            with suppress(GoneError):
                asked.append(self.supervisor.call(run.id, "write"))
        wait(asked, _WRITE_SECONDS)

    def weigh(self, db: Session, org: Org) -> None:
        was_full, size = self.is_full(org), 0
        for file in (*self.folder_of(org.id).path.rglob("*"), *self.trials.folder_of(org.id).rglob("*")):
            with suppress(FileNotFoundError):
                size += file.stat().st_size
        self.storage[org.id] = size
        if self.is_full(org) != was_full:
            self.sync(db, org)

    def close(self) -> None:
        self._closing.set()
        self.supervisor.close()
        self.sandboxes.close()
        self.recorder.close()
        self.engine.dispose()

    def _log(self, job: int, level: str, text: str) -> None:
        if duty := self.hub.host.duty_of(job) if job < 0 else None:
            job, text = duty.address.pipeline, f"{duty.address.site}: {text}"
        self.recorder.log(job, level, text)

    def _is_starting(self, run: Item) -> bool:
        """One that waits for a first row has nothing to give, unless that has just come."""
        if not (own := self.supervisor.standing(run.id)) or not own.wanted or own.error:
            return False
        stage = own.status.stage if own.status and not own.outdated else "starting"
        idle = stage.startswith("waiting") and time.monotonic() - self.pushed.get(run.id, 0) > _STARTING_SECONDS
        return not (stage == "running" or idle)

    def _weigh_all(self) -> None:
        while not self._closing.is_set():
            try:
                self.trials.expire()
                with self.sessions() as db:
                    for org in db.scalars(select(Org.id)).all():
                        with self.lock(org), self.sessions() as fresh:
                            if found := fresh.get(Org, org):
                                self.weigh(fresh, found)
                self.newest.keep_up()
            except Exception:
                logging.getLogger("headwater").exception("the storage in use could not be measured")
            self._closing.wait(_WEIGH_SECONDS)
