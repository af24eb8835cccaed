"""What a file holds, once gzip and zip are taken off."""

import gzip
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar

from headwater.core.errors import HeadwaterError, SettingError, quoted

T = TypeVar("T")

LARGEST_WHOLE = 2**30
"""Bytes of a file that has to be read at once."""
MOST_SWELLING = 500
"""Readings shrink to a fiftieth at best."""
_ALWAYS_FINE = 64 * 2**20
_MOST_MEMBERS = 100_000
_SPREADSHEET_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


@dataclass(frozen=True)
class Content:
    name: str
    stem: str
    open: Callable[[], Any]
    largest: float = float("inf")
    member: str = ""
    plain: Path | None = None
    """The file itself, if it is not packed."""

    def blocks(self, size: int) -> Iterator[bytes]:
        total = 0
        with self.open() as file:
            while block := file.read(size):
                if (total := total + len(block)) > self.largest:
                    raise HeadwaterError(f"it unpacks to over {MOST_SWELLING} times its size, which is the limit")
                yield block

    def read(self) -> bytes:
        blocks, total = [], 0
        for block in self.blocks(2**24):
            if (total := total + len(block)) > LARGEST_WHOLE:
                raise HeadwaterError("it is over 1 GB, the limit for this format. Use CSV, JSON Lines or Parquet")
            blocks.append(block)
        return b"".join(blocks)


def largest_unpacked(size: int) -> int:
    return max(_ALWAYS_FINE, MOST_SWELLING * size)


def contents_of(path: Path) -> list[Content]:
    with path.open("rb") as file:
        start = file.read(4)
    largest = largest_unpacked(path.stat().st_size)
    if start.startswith(b"\x1f\x8b"):
        return [Content(str(path), Path(path.stem).stem, partial(_gunzipped, path), largest)]
    if start == b"PK\x03\x04":
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            members = archive.infolist()
        if len(members) > _MOST_MEMBERS or sum(member.file_size for member in members) > largest:
            raise HeadwaterError(
                f"it has over {_MOST_MEMBERS:,} files, or unpacks to over {MOST_SWELLING} times its size"
            )
        if any(member.flag_bits & 1 for member in members):
            raise HeadwaterError("it needs a password. Unpack it first")
        names = sorted(member.filename for member in members if member.file_size and not _is_hidden(member.filename))
        if not names:
            raise HeadwaterError("it holds no file")
        if _SPREADSHEET_PARTS.isdisjoint(names):
            return [Content(f"{path}/{n}", PurePosixPath(n).stem, partial(_member, path, n), member=n) for n in names]
    return [Content(str(path), path.stem, partial(path.open, "rb"), plain=path)]


def chosen(options: Mapping[str, T], wanted: str | None, what: str) -> list[T]:
    """By name, pattern or number. Where there is no choice, the setting `table` means something else."""
    if wanted is None or len(options) == 1:
        return list(options.values())
    numbered = [name for number, name in enumerate(options, 1) if str(number) == wanted]
    matching = [name for name in options if fnmatchcase(name, wanted) or fnmatchcase(name.rpartition("/")[2], wanted)]
    if not (names := [wanted] if wanted in options else matching or numbered):
        raise SettingError("table", f'it has no {what} "{wanted}", but {quoted(options)}')
    return [options[name] for name in names]


@contextmanager
def _gunzipped(path: Path) -> Iterator[gzip.GzipFile]:
    with path.open("rb") as file, gzip.open(file) as content:
        yield content


@contextmanager
def _member(path: Path, name: str) -> Iterator[IO[bytes]]:
    with path.open("rb") as file, zipfile.ZipFile(file) as archive, archive.open(name) as content:
        yield content


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in name.split("/"))
