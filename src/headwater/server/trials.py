"""Where uploaded files and backtests lie for a day. They are in no backup, and a restart or an erasure ends them."""

import json
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from headwater.net.posts import RefusalError
from headwater.store.staging import write_durably

Purpose: TypeAlias = Literal["upload", "backtest"]

LARGEST_UPLOAD = 128_000_000  # bytes
_KEPT_SECONDS, _MOST = 86_400, 20
_ALIVE = "alive"


@dataclass(frozen=True)
class Trial:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        """As it was uploaded."""
        return next((self.folder / "file").iterdir())

    @property
    def rows(self) -> Path:
        """A table of them, once the file has been read."""
        return self.folder / "rows"

    def about(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return json.loads((self.folder / "about.json").read_bytes())
        return {}

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """If it is removed meanwhile, so is whatever the work has written."""
        try:
            yield
        finally:
            if not (self.folder / _ALIVE).exists():
                shutil.rmtree(self.folder, ignore_errors=True)
                raise RefusalError(404, "it has been deleted meanwhile")

    def note(self, **about: Any) -> None:
        write_durably(self.folder / "about.json", json.dumps(self.about() | about).encode())


class Trials:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def new(self, org: int, purpose: Purpose) -> Trial:
        for old in self.of(org, purpose)[_MOST - 1 :]:
            self.remove(old)
        (folder := self.folder_of(org) / f"{purpose}-{int(time.time())}-{secrets.token_hex(4)}").mkdir(parents=True)
        (folder / _ALIVE).touch()
        return Trial(folder)

    def upload(self, org: int, name: str) -> Trial:
        """With an empty file."""
        trial, safe = self.new(org, "upload"), re.sub(r"[^\w. -]+", "_", name)[-50:].strip(". ") or "readings"
        write_durably(trial.folder / "file" / safe, b"")
        trial.note(name=name)
        return trial

    def folder_of(self, org: int) -> Path:
        return self._folder / str(org)

    def of(self, org: int, purpose: Purpose) -> list[Trial]:
        """Newest first."""
        return list(map(Trial, sorted(self.folder_of(org).glob(f"{purpose}-*"), reverse=True)))

    def find(self, org: int, id: str) -> Trial:
        if not (re.fullmatch(r"[a-z]+-\d{1,12}-[0-9a-f]{8}", id) and (self.folder_of(org) / id).is_dir()):
            raise RefusalError(404, "that is gone: files and backtests are kept for a day at most. Upload it again")
        return Trial(self.folder_of(org) / id)

    def remove(self, trial: Trial) -> None:
        shutil.rmtree(trial.folder, ignore_errors=True)

    def clear(self, org: int) -> None:
        shutil.rmtree(self.folder_of(org), ignore_errors=True)

    def expire(self) -> None:
        for folder in self._folder.glob("*/*"):
            if time.time() - int(folder.name.split("-")[1]) > _KEPT_SECONDS:
                self.remove(Trial(folder))
