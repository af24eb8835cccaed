"""A log that only grows at its end: numbered entries in segment files, each entry with a checksum.

A segment is named after its first entry's number. An entry is its length, a CRC-32 and its bytes.
"""

import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from headwater.core.errors import DamagedError
from headwater.store.staging import flush_folder, flush_to_disk, write_durably

SEGMENT_BYTES = 8 * 2**20
_HEADER = struct.Struct("<II")
_SEED = 0x68656164  # so that zeros are no valid entry


def read_log(folder: Path, start: int) -> Iterator[tuple[int, bytes]]:
    """The entries from a number on. It changes nothing, so another process may be writing."""
    firsts = _segments(folder)
    for first, following in zip(firsts, [*firsts[1:], None], strict=False):
        if following is None or following > start:
            with _path(folder, first).open("rb") as file:
                number = first
                while (entry := _next_entry(file)) is not None:
                    if number >= start:
                        yield number, entry
                    number += 1
                if following is not None and file.read(1):
                    raise DamagedError(f"{file.name} is damaged. Restore the folder from a backup, or start anew")


class Log:
    def __init__(self, folder: Path, segment_bytes: int | None = None) -> None:
        """Open it for writing. An entry that a crash left half written is cut off."""
        self.folder, self._segment_bytes = folder, segment_bytes or SEGMENT_BYTES
        folder.mkdir(parents=True, exist_ok=True)
        self.written = 0
        """Bytes appended since it was opened."""
        self.end = self.durable = self._size = 0
        """The next entry's number, and the first that a power cut could take."""
        self._file: BinaryIO
        self._open(max(_segments(folder), default=0))
        flush_folder(folder.parent)

    def append(self, entry: bytes) -> int:
        """Write an entry, which outlasts this process at once and a power cut after `sync`. Give its number."""
        if self._size >= self._segment_bytes:
            self.skip_to(self.end)
        data = memoryview(_framed(entry))
        self._size, self.written = self._size + len(data), self.written + len(data)
        while data:
            data = data[self._file.write(data) :]
        self.end += 1
        return self.end - 1

    def sync(self) -> None:
        if self.durable < self.end:
            getattr(os, "fdatasync", os.fsync)(self._file.fileno())
            self.durable = self.end

    def skip_to(self, number: int) -> None:
        """Begin a new segment, whose first entry gets this number."""
        self.sync()
        self.close()
        self._open(number)

    def rewind(self, end: int) -> None:
        """Make this the next entry's number, dropping any entries from there on."""
        if end > self.end:
            self.skip_to(end)
        elif end < self.end:
            self.close()
            for first in reversed(_segments(self.folder)):
                if first >= end:
                    _path(self.folder, first).unlink()
            self._open(max(_segments(self.folder), default=end), end)
            self.rewind(end)

    def prune(self, before: int) -> None:
        prune_log(self.folder, before)

    def close(self) -> None:
        self._file.close()

    def _open(self, first: int, end: int | None = None) -> None:
        path, count = _path(self.folder, first), 0
        path.touch()
        with path.open("rb") as file:
            while first + count != end and _next_entry(file) is not None:
                count += 1
            self._size = file.tell()
            self.cut = len(file.read().rstrip(b"\0")) if end is None else 0
            """How many bytes at the end were no entry."""
        self._file = path.open("ab", buffering=0)
        self._file.truncate(self._size)
        os.fsync(self._file.fileno())
        flush_folder(self.folder)
        self.end = self.durable = first + count


class Cursor:
    """Follows a log, which another thread may be writing."""

    def __init__(self, log: Log, start: int) -> None:
        self.log, self.number = log, start
        """The next entry to take."""
        self._file: BinaryIO | None = None

    def take(self, end: int) -> bytes | None:
        """The next entry, if there is one before `end`."""
        while self.number < end:
            if self._file and (entry := _next_entry(self._file)) is not None:
                self.number += 1
                return entry
            self._find()
        return None

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _find(self) -> None:
        folder, used_up = self.log.folder, self._file
        firsts = _segments(folder)
        if used_up:
            path = Path(used_up.name)
            firsts = [first for first in firsts if first > int(path.stem)]
            if not firsts or used_up.read(1):
                raise DamagedError(f"{path} is damaged. Restore the folder from a backup, or start anew")
            used_up.close()
        first = max((first for first in firsts if first <= self.number), default=firsts[0])
        self._file, self.number = _path(folder, first).open("rb"), max(self.number, first)
        for _ in range(self.number - first):
            _next_entry(self._file)


class Tail:
    """Follows a log, which another process may be writing. It passes over entries that have been pruned."""

    def __init__(self, folder: Path, start: int) -> None:
        self.folder, self._start = folder, start
        self._first = self._number = self._offset = self._inode = 0
        self._found = False

    def has_more(self) -> bool:
        try:
            file = _path(self.folder, self._first).stat()
            return file.st_size > self._offset or file.st_ino != self._inode or self._next_exists()
        except FileNotFoundError:
            return bool(_segments(self.folder))

    def entries(self) -> Iterator[tuple[int, bytes]]:
        """Those that are whole by now, with their numbers."""
        while True:
            if not (self._found and _path(self.folder, self._first).exists()):
                if not (firsts := _segments(self.folder)):
                    return
                self._go_to(max([firsts[0], *(first for first in firsts if first <= max(self._start, self._number))]))
            with suppress(FileNotFoundError), _path(self.folder, self._first).open("rb") as file:
                if (inode := os.fstat(file.fileno()).st_ino) != self._inode:  # it is new, or has been rewritten
                    self._go_to(self._first)
                    self._inode = inode
                file.seek(self._offset)
                while (entry := _next_entry(file)) is not None:
                    self._number, self._offset = self._number + 1, file.tell()
                    if self._number > self._start:
                        self._start = self._number
                        yield self._number - 1, entry
            if not self._next_exists():
                return
            self._go_to(self._number)

    def _next_exists(self) -> bool:
        return self._number > self._first and _path(self.folder, self._number).exists()

    def _go_to(self, first: int) -> None:
        self._first, self._number, self._offset, self._found = first, first, 0, True


def log_start(folder: Path) -> int:
    """The number of the oldest entry that has not been pruned."""
    return min(_segments(folder), default=0)


def log_end(folder: Path) -> int:
    """The number of the next entry."""
    first = max(_segments(folder), default=0)
    return first + sum(1 for _ in Tail(folder, first).entries())


def prune_log(folder: Path, before: int, spare: float = 0) -> None:
    """Delete the segments that hold only earlier entries. Those written in the last `spare` seconds stay."""
    for first in [first for first in _segments(folder) if first <= before][:-1]:
        if spare and time.time() - _path(folder, first).stat().st_mtime < spare:
            return
        _path(folder, first).unlink()


def sync_log(folder: Path) -> None:
    """For a reader that must rely on what it has read. The writer has synced all but the last segment."""
    flush_to_disk(_path(folder, _segments(folder)[-1]))


def rewrite_log(folder: Path, change: Callable[[bytes], bytes]) -> None:
    """Nobody may have it open."""
    for first in _segments(folder):
        with _path(folder, first).open("rb") as file:
            content = b"".join(_framed(change(entry)) for entry in iter(lambda: _next_entry(file), None))
        write_durably(_path(folder, first), content)


def _framed(entry: bytes) -> bytes:
    return _HEADER.pack(len(entry), zlib.crc32(entry, _SEED)) + entry


def _next_entry(file: BinaryIO) -> bytes | None:
    """None, with the file's position as it was, at the end or at an entry that is not whole."""
    header, entry = file.read(_HEADER.size), b""
    if len(header) == _HEADER.size:
        length, checksum = _HEADER.unpack(header)
        entry = file.read(length if length <= SEGMENT_BYTES else min(length, os.fstat(file.fileno()).st_size))
        if len(entry) == length and zlib.crc32(entry, _SEED) == checksum:
            return entry
    file.seek(-len(header) - len(entry), os.SEEK_CUR)
    return None


def _segments(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob("[0-9]*.log"))


def _path(folder: Path, first: int) -> Path:
    return folder / f"{first:012}.log"
