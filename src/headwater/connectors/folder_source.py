import hashlib
import io
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from headwater.connectors.live import Delivery, Feed, LiveSettings, LiveSource, Table
from headwater.core.errors import HeadwaterError, SettingError
from headwater.formats.files import TableFile

_PAUSE = 0.5  # seconds between two looks, at least
_PAUSES_WITHOUT_LINE_END = 10
_UNFINISHED = (".part", ".tmp", ".crdownload", ".filepart", "~")


class FolderSource(LiveSource):
    """Watches a folder, and reads each CSV or Parquet file once it has stopped changing. It moves and deletes nothing.

    Of a file that has grown, only the new rows are read. Files are taken in order of their names, and each device's
    rows must not go back in time from one to the next. Hidden files and those named like `*.part` are passed over.

    ```yaml
    meters: {type: folder, path: inbox, pattern: "*.csv"}
    ```
    """

    class Settings(LiveSettings):
        path: str
        """The folder."""
        pattern: str = Field("*", min_length=1, pattern=r"^[^/]")
        """Which of its files to read. `**/*.csv` includes the folders inside it."""

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        folder = self.context.path(self.settings.path)
        if not folder.is_dir():
            raise SettingError("path", f"there is no folder {folder}")
        return _Watcher(folder, self.settings.pattern, position or {}, wake)


class _Watcher(Feed):
    def __init__(self, folder: Path, pattern: str, read: dict[str, Any], wake: Callable[[], None]) -> None:
        self._folder, self._pattern, self._wake = folder, pattern, wake
        self._read = read
        """By name: a file's size and time of change, its number of rows, and the digest of its bytes."""
        self._changing: dict[str, tuple[list[int], int]] = {}
        """By name: the same two figures, and at how many looks they have been so."""
        self._deliveries: Iterator[Delivery] | None = None
        self._next_look = 0.0

    def poll(self) -> Delivery | None:
        if self._deliveries is None and time.monotonic() >= self._next_look:
            self._deliveries = (delivery for name, mark in self._look() for delivery in self._take(name, mark))
        delivery = next(self._deliveries, None) if self._deliveries else None
        if delivery:
            self._wake()
        else:
            self._deliveries = None
        return delivery

    def note(self, receipt: Any) -> None:
        self._read |= receipt

    def position(self) -> Any:
        return {name: about for name, about in self._read.items() if self.problem or (self._folder / name).exists()}

    def behind(self) -> list[str]:
        return [""] if self._deliveries or not self._next_look or self._changing or self.problem else []

    def _look(self) -> list[tuple[str, list[int]]]:
        """The files to read."""
        began, changing, ready = time.monotonic(), {}, []
        self.problem = None if self._folder.is_dir() else f"there is no folder {self._folder}"
        for path in sorted(self._folder.glob(self._pattern)):
            name = str(path.relative_to(self._folder))
            try:
                status = path.stat()
                mark = [status.st_size, status.st_mtime_ns]
                passed_over = path.name.startswith(".") or name.endswith(_UNFINISHED) or not status.st_size
                if passed_over or self._read.get(name, [])[:2] == mark or not path.is_file():
                    continue
                before, looks = self._changing.get(name, (mark, 0))
                looks = looks + 1 if before == mark else 1
                if looks > (1 if _looks_complete(path) else _PAUSES_WITHOUT_LINE_END):
                    ready.append((name, mark))
                else:
                    changing[name] = (mark, looks)
            except OSError as error:
                self.problem = f"{path} cannot be read: {error.strerror}" if path.exists() else self.problem
        self._changing = changing
        self._next_look = time.monotonic() + max(_PAUSE, 200 * (time.monotonic() - began))
        return ready

    def _take(self, name: str, mark: list[int]) -> Iterator[Delivery]:
        path, count = self._folder / name, 0
        size, _, rows_read, digest = self._read.get(name, [0, 0, 0, ""])
        try:
            skip, digest = rows_read if _digest(path, size) == digest else 0, _digest(path, mark[0])
            file = TableFile(path)
            for chunk in file.chunks():
                new, line = chunk[max(skip - count, 0) :], max(skip, count) + 1 + file.is_text
                count += chunk.height
                if new.height:
                    content = new.write_ipc(None, compression="lz4")
                    assert isinstance(content, io.BytesIO)
                    table = Table(str(path), line, content.getvalue())
                    yield Delivery(table=table, receipt={name: [mark[0], 0, count, digest]})
            yield Delivery(receipt={name: [*mark, count, digest]})
        except (HeadwaterError, OSError) as error:
            yield Delivery(receipt={name: [*mark, count, digest]}, notice=f"{error}. It is read again if it changes")


def _looks_complete(path: Path) -> bool:
    """A logger may have stopped in the middle of a line."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4, 0))
        return file.read().endswith((b"\n", b"\r", b"PAR1"))


def _digest(path: Path, size: int) -> str:
    digest = hashlib.blake2b(digest_size=12)
    with path.open("rb") as file:
        while block := file.read(min(size - file.tell(), 2**20)):
            digest.update(block)
    return digest.hexdigest()
