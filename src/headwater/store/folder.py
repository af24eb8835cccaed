"""The state folder.

Runs on files keep a checkpoint, and the Parquet parts that it names. Replacing the checkpoint commits such a run. Parts
that it does not name are leftovers, and are deleted by the next. Live runs keep a log, checkpoints and outboxes.
Both write to the store.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from headwater.core.bucket import BucketPath, path_of
from headwater.core.errors import DamagedError, HeadwaterError
from headwater.store.checkpoint import Checkpoint, Checkpoints, read_checkpoint, write_checkpoint
from headwater.store.staging import check_writable, flush_folder, write_durably
from headwater.store.table import parts_of

_PART = re.compile(r"[0-9a-f]{32}\.parquet")
_PASSING = shutil.ignore_patterns("lock", ".*", "*.request", "status.json")


def identity_in(file: Path) -> str:
    """A random one, made when it is first asked for."""
    if not file.exists():
        write_durably(file, secrets.token_hex(5).encode())
    return file.read_text(encoding="ascii")


def state_path(name: str | os.PathLike[str]) -> Path:
    if isinstance(path := path_of(name), BucketPath):
        raise HeadwaterError(
            f"the `state` is a folder on this machine, not {path}. A cluster has a `storage` beside it"
        )
    return path


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.parts, self._checkpoint = path, path / "parts", path / "checkpoint.npz"
        self._description = path / "checkpoint.json"
        self.store, self.log, self.sinks = path / "store", path / "log", path / "sinks"
        self.news, self.links = path / "news", path / "links"
        self.cluster = path / "cluster.json"
        self.checkpoints = Checkpoints(path / "checkpoints")

    @cached_property
    def identity(self) -> str:
        """By which brokers know this folder's run again."""
        return identity_in(self.path / "identity")

    def tables(self) -> dict[str, Path]:
        return {folder.name: folder for folder in sorted(self.store.glob("*/")) if parts_of(folder)}

    def copy_to(self, target: Path, linked: tuple[str, ...] = (".parquet", ".npz")) -> dict[str, int]:
        """Its run may change nothing meanwhile. Parts and checkpoints are only ever replaced, so links to them will do.

        It gives the files' sizes.
        """
        sizes = {}

        def copy(source: str, copied: str) -> None:
            with suppress(FileNotFoundError):  # a carrier has pruned it
                (os.link if source.endswith(linked) else shutil.copy)(source, copied)
                sizes[Path(copied).relative_to(target).as_posix()] = Path(copied).stat().st_size

        shutil.copytree(self.path, target, ignore=_PASSING, copy_function=copy)
        return sizes

    def freeze(self, target: Path) -> dict[str, int]:
        """A copy at next to no cost. Its logs go on growing, and count only as far as their sizes here."""
        return self.copy_to(target, (".parquet", ".npz", ".log"))

    def is_in_use(self) -> bool:
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.path / "lock").acquire(blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        check_writable(self._checkpoint)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / "lock").acquire(timeout=0.2)  # `is_in_use` holds it for a moment
        except Timeout:
            raise HeadwaterError(f"{self.path} is in use by another run. Wait for it, or use another folder") from None
        with lock:
            yield

    def load(self, arrays: bool = True) -> Checkpoint | None:
        """Of the last run on files. If that is damaged, the description's copy still names the stored history."""
        try:
            return read_checkpoint(self._checkpoint, arrays) if self._checkpoint.exists() else None
        except DamagedError:
            if not self._description.exists():
                raise
            return Checkpoint(json.loads(self._description.read_bytes()), {})

    def about(self) -> dict[str, Any]:
        """That checkpoint's description alone."""
        saved = self.load(arrays=False)
        return saved.about if saved else {}

    def require(self, parts: Iterable[str]) -> None:
        for part in parts:
            if not (self.parts / part).is_file():
                raise HeadwaterError(f"{self.parts / part} is missing. Restore the folder from a backup, or start anew")

    def commit(self, checkpoint: Checkpoint, parts: Iterable[str]) -> None:
        flush_folder(self.parts)
        write_checkpoint(self._checkpoint, checkpoint)
        write_durably(self._description, json.dumps(checkpoint.about).encode())
        named = set(parts)
        for leftover in self.path.glob(".*.part"):
            leftover.unlink()
        for file in self.parts.glob("*.parquet"):
            if _PART.fullmatch(file.name) and file.name not in named:
                file.unlink()
