"""Keeps each run's figures and log over time."""

import logging
import re
import threading
import time
from collections import Counter, deque
from pathlib import Path
from typing import Any

from sqlalchemy import delete, insert, select, text
from sqlalchemy.orm import Session, sessionmaker

from headwater.server.tables import Item, Line, Sample
from headwater.supervisor.supervisor import Supervisor

SAMPLE_SECONDS = 60
WHOLE = "(run)"
"""In place of a step, for the errors that are about none."""
_DAY, _HOUR = 86_400, 3600
_KEPT_DAYS = 30  # of samples: every minute's for a day, and then every hour's
_KEPT_LINES, _LONGEST_LINE = 1000, 2000
_SUBJECT = re.compile(r'(?:^|(?:source|step|sink) )"([\w-]+)"')


class Recorder:
    def __init__(self, sessions: sessionmaker[Session], folder: Path) -> None:
        self._sessions, self._folder = sessions, str(folder)
        self._lines = deque[dict[str, Any]](maxlen=100_000)
        self._before: dict[int, Counter[tuple[str, str]]] = {}
        """By run: its counts from before the server started, and its errors."""
        self._lock, self._closing = threading.RLock(), threading.Event()

    def start(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._thread = threading.Thread(target=self._run, daemon=True, name="recorder")
        self._thread.start()

    def log(self, run: int, level: str, said: str) -> None:
        """Any thread may call it, and it does not wait."""
        said, step = self.without_paths(said)[:_LONGEST_LINE], _SUBJECT.search(said)
        self._lines.append({"item": run, "time": time.time(), "level": level, "step": step and step[1], "text": said})

    def without_paths(self, said: str) -> str:
        return re.sub(rf"{re.escape(self._folder)}(/orgs/\d+)?/?", "", said)

    def figures(self, db: Session, run: int) -> dict[str, dict[str, float]]:
        """By source, step or sink: its counts since the run was made, its errors, and its lag in seconds."""
        with self._lock:
            own, figures = self._supervisor.standing(run), dict[str, dict[str, float]]()
            for (name, what), count in (*self._base(db, run).items(), *self._supervisor.counts(run).items()):
                figures.setdefault(name, {})[what] = count + figures.get(name, {}).get(what, 0)
        for name, stamp in own.status.newest.items() if own and own.status else ():
            if name in figures:
                figures[name]["lag"] = round(max(time.time() - stamp, 0), 3)
        return figures

    def flush(self, sample: bool = False) -> None:
        if not (self._lines or sample):
            return
        with self._sessions.begin() as db:
            db.execute(text("BEGIN IMMEDIATE"))  # so that no run is deleted meanwhile
            runs = set(db.scalars(select(Item.id).filter_by(space="run")))
            lines = [line for line in (self._lines.popleft() for _ in range(len(self._lines))) if line["item"] in runs]
            for line in lines:
                if line["level"] == "error":
                    with self._lock:
                        self._base(db, line["item"])[line["step"] or WHOLE, "errors"] += 1
            if lines:
                db.execute(insert(Line), lines)
            for run in {line["item"] for line in lines}:
                oldest = select(Line.id).filter_by(item=run).order_by(Line.id.desc()).offset(_KEPT_LINES).limit(1)
                db.execute(delete(Line).where(Line.item == run, Line.id <= oldest.scalar_subquery()))
            for run in runs if sample else ():
                self._sample(db, run)
            with self._lock:
                self._before = {run: counts for run, counts in self._before.items() if run in runs}

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.flush(sample=True)

    def _base(self, db: Session, run: int) -> Counter[tuple[str, str]]:
        if run not in self._before:
            last = db.scalar(select(Sample.figures).filter_by(item=run).order_by(Sample.time.desc()).limit(1))
            steps = (last or {}).get("steps", {}).items()
            self._before[run] = Counter({(name, w): n for name, own in steps for w, n in own.items() if w != "lag"})
        return self._before[run]

    def _sample(self, db: Session, run: int) -> None:
        own, now = self._supervisor.standing(run), int(time.time()) // SAMPLE_SECONDS * SAMPLE_SECONDS
        if own and own.starts:
            stage = "failed" if own.error else own.status.stage if own.worker and own.status else "stopped"
            figures = {"stage": stage, "memory": own.status.memory if own.status else 0, "steps": self.figures(db, run)}
            db.merge(Sample(item=run, time=now, figures=figures))
            thinned = Sample.time.between(now - 2 * _DAY, now - _DAY) & (Sample.time % _HOUR != 0)
            db.execute(delete(Sample).where(Sample.item == run, thinned))
            db.execute(delete(Sample).where(Sample.item == run, Sample.time < now - _KEPT_DAYS * _DAY))

    def _run(self) -> None:
        minute = 0
        while not self._closing.wait(1):
            try:
                self.flush(sample=minute != (minute := int(time.time()) // SAMPLE_SECONDS))
            except Exception:  # such as a full disk, or a run that has just been deleted
                logging.getLogger("headwater").exception("the runs' figures could not be recorded")
