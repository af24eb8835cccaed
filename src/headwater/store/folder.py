"""The state folder: a checkpoint, and the Parquet parts that it names.

Replacing the checkpoint commits a run. Parts that it does not name are leftovers, and are deleted by the next.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headwater.core.errors import HeadwaterError
from headwater.store.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from headwater.store.staging import check_writable, flush_folder

_PART = re.compile(r"[0-9a-f]{32}\.parquet")


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.parts, self._checkpoint = path, path / "parts", path / "checkpoint.npz"

    @contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        check_writable(self._checkpoint)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / "lock").acquire(blocking=False)
        except Timeout:
            raise HeadwaterError(f"{self.path} is in use by another run. Wait for it, or use another folder") from None
        with lock:
            yield

    def load(self) -> Checkpoint | None:
        return read_checkpoint(self._checkpoint) if self._checkpoint.exists() else None

    def about(self) -> dict[str, Any]:
        """The checkpoint's description alone."""
        return read_checkpoint(self._checkpoint, arrays=False).about if self._checkpoint.exists() else {}

    def require(self, parts: Iterable[str]) -> None:
        for part in parts:
            if not (self.parts / part).is_file():
                raise HeadwaterError(f"{self.parts / part} is missing. Restore the folder from a backup, or start anew")

    def commit(self, checkpoint: Checkpoint, parts: Iterable[str]) -> None:
        flush_folder(self.parts)
        write_checkpoint(self._checkpoint, checkpoint)
        flush_folder(self.path)  # or a power cut could keep the old checkpoint, and lose its parts
        named = set(parts)
        for leftover in self.path.glob(".*.part"):
            leftover.unlink()
        for file in self.parts.glob("*.parquet"):
            if _PART.fullmatch(file.name) and file.name not in named:
                file.unlink()
