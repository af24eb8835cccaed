import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from pydantic import Field

from headwater.connectors.file_source import file_pieces
from headwater.connectors.live import Delivery, Feed, LiveSettings, LiveSource, Table
from headwater.core.errors import HeadwaterError, SettingError

_PAUSE = 0.5  # seconds between two looks, at least
_PATIENCE = 600  # seconds for which a last line without an end may still be growing
_UNFINISHED = (".part", ".tmp", ".crdownload", ".filepart", "~")


class FolderSource(LiveSource):
    """Watches a folder, and reads each [file](files.md) that comes. It moves and deletes nothing.

    Of a file that has grown, only the new rows are read. A last line without an end waits until a newer file comes,
    or for ten minutes. Files are taken in order of their names, and each device's
    rows must not go back in time from one to the next. Hidden files and those named like `*.part` are passed over.

    ```yaml
    meters: {type: folder, path: inbox, pattern: "*.csv"}
    ```
    """

    local = True

    class Settings(LiveSettings):
        path: str
        """The folder."""
        pattern: str = Field("*", min_length=1, pattern=r"^[^/]")
        """Which of its files to read. `**/*.csv` includes the folders inside it."""

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        folder = self.context.path(self.settings.path)
        if not folder.is_dir():
            raise SettingError("path", f"there is no folder {folder}")
        return _Watcher(folder, self.settings, position or {}, wake)


class _Watcher(Feed):
    def __init__(
        self, folder: Path, settings: FolderSource.Settings, read: dict[str, Any], wake: Callable[[], None]
    ) -> None:
        self._folder, self._settings, self._wake = folder, settings, wake
        self._read = read
        """By name: a file's size and time of change, its number of rows, the digest of its bytes, and whether it was
        read to its very end."""
        self._changing: dict[str, list[int]] = {}
        """By name: the first two of those at the last look."""
        self._deliveries: Iterator[Delivery] | None = None
        self._next_look = 0.0

    def poll(self) -> Delivery | None:
        if self._deliveries is None and time.monotonic() >= self._next_look:
            self._deliveries = (delivery for found in self._look() for delivery in self._take(*found))
        delivery = next(self._deliveries, None) if self._deliveries else None
        if delivery:
            self._wake()
        else:
            self._deliveries = None
        return delivery

    def note(self, receipt: Any) -> None:
        self._read |= receipt

    def position(self) -> Any:
        return {
            name: about
            for name, about in self._read.items()
            if self.problem or (self._folder / os.fsdecode(unquote_to_bytes(name))).exists()
        }

    def behind(self) -> list[str]:
        return [""] if self._deliveries or not self._next_look or self._changing or self.problem else []

    def _look(self) -> list[tuple[Path, str, list[int], bool]]:
        """The files to read, each with whether to its very end."""
        began, marks, ready, before = time.monotonic(), {}, [], self._changing
        self.problem, self._changing = None if self._folder.is_dir() else f"there is no folder {self._folder}", {}
        for path in sorted(self._folder.glob(self._settings.pattern)):
            with suppress(FileNotFoundError):
                status = path.stat()
                if (
                    status.st_size
                    and path.is_file()
                    and not (path.name.startswith(".") or path.name.endswith(_UNFINISHED))
                ):
                    marks[path] = [status.st_size, status.st_mtime_ns]
        settled = max([time.time_ns() - _PATIENCE * 10**9, *(changed for _, changed in marks.values())])
        for path, mark in marks.items():
            name = quote(os.fsencode(path.relative_to(self._folder)))
            read = self._read.get(name, [0, 0, 0, "", False])
            if read[:2] != mark and before.get(name) != mark and not read[2]:
                self._changing[name] = mark  # a new file is left alone while it is being written
            elif read[:2] != mark or (mark[1] < settled and not read[4]):
                ready.append((path, name, mark, mark[1] < settled and before.get(name, read[:2]) == mark))
        self._next_look = time.monotonic() + max(_PAUSE, 200 * (time.monotonic() - began))
        return ready

    def _take(self, path: Path, name: str, mark: list[int], to_end: bool) -> Iterator[Delivery]:
        size, _, skip, digest, _ = self._read.get(name, [0, 0, 0, "", False])
        shown, count = os.fsencode(path).decode(errors="replace"), 0
        try:
            # A row that was taken without its line's end is read again, and corrects the stored one.
            skip = skip - (self._read[name][4] and not _ends_line(path, size)) if _digest(path, size) == digest else 0
            digest, to_end = _digest(path, mark[0]), to_end or _ends_line(path, mark[0])
            for piece in file_pieces([path], self._settings, whole_lines=not to_end):
                line = piece.first_line
                for chunk in piece.chunks():
                    first, count = max(skip - count, 0), count + chunk.height
                    if chunk.height > first:
                        content = chunk[first:].write_ipc(None, compression="lz4").getvalue()
                        receipt = {name: [mark[0], 0, count, digest, False]}
                        yield Delivery(table=Table(shown, line + first, content), receipt=receipt)
                    line += chunk.height
            yield Delivery(receipt={name: [*mark, count, digest, to_end]})
        except (HeadwaterError, OSError) as error:
            cause = os.fsencode(str(error)).decode(errors="replace")
            receipt = {name: [*mark, max(count, skip), digest, True]}
            yield Delivery(receipt=receipt, notice=f"{cause}. It is read again if it changes")


def _ends_line(path: Path, size: int) -> bool:
    with path.open("rb") as file:
        file.seek(max(size - 2, 0))
        return file.read(2).rstrip(b"\0").endswith((b"\n", b"\r"))


def _digest(path: Path, size: int) -> str:
    digest = hashlib.blake2b(digest_size=12)
    with path.open("rb") as file:
        while block := file.read(min(size - file.tell(), 2**20)):
            digest.update(block)
    return digest.hexdigest()
