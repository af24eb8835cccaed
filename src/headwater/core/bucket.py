"""Files in an S3-compatible store. The usual AWS variables say where that is, and hold the keys."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from glob import has_magic
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, cast

from headwater.core.errors import HeadwaterError, needs_extra

_ADDRESS = re.compile(r"s3:/+[^/]")  # a Path keeps only one of the slashes
_OTHER = re.compile(r"(?!s3:)([a-z][a-z0-9+]+):/")
_CURES = {
    "404 Not Found": "there is no such bucket",
    "403 Forbidden": "it refuses the keys. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "error sending request": "the store does not answer. Check AWS_ENDPOINT_URL",
}


def path_of(name: str | os.PathLike[str]) -> Path:
    if other := _OTHER.match(os.fspath(name)):
        raise HeadwaterError(f"{other[1]}:// addresses cannot be used as files. Name a file, or an s3:// address")
    return cast(Path, BucketPath(name)) if _ADDRESS.match(os.fspath(name)) else Path(name)


class BucketPath(PurePosixPath):
    """As much of a `Path` as reading and writing whole files takes. A folder is only the start of their names."""

    def __str__(self) -> str:
        return "s3://" + "/".join(self.parts[1:])

    def resolve(self) -> "BucketPath":
        return self

    def mkdir(self, **_: Any) -> None:
        return

    def is_file(self) -> bool:
        try:
            return bool(self._key and self.stat())
        except FileNotFoundError:
            return False

    def stat(self) -> Any:
        with self._store() as store:
            return SimpleNamespace(st_size=store.head(self._key)["size"])

    def open(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(_Object(self), 2**20)

    def read_bytes(self) -> bytes:
        with self._store() as store:
            return store.get(self._key).bytes().to_bytes()

    def write_bytes(self, content: bytes | Path) -> None:
        """It appears whole, or not at all."""
        with self._store() as store:
            store.put(self._key, content)

    def replace(self, target: "BucketPath") -> None:
        with self._store() as store:
            store.rename(self._key, target._key)

    def unlink(self, missing_ok: bool = True) -> None:
        with self._store() as store:
            store.delete(self._key)

    def files(self) -> list["BucketPath"]:
        """All in it, at any depth."""
        with self._store() as store:
            return [BucketPath(*self.parts[:2], found["path"]) for found in store.list(self._key or None).collect()]

    def matches(self) -> list["BucketPath"]:
        """Of a pattern, in order of their names."""
        if not has_magic(str(self)):
            return [self] if self.is_file() else []
        folder = next(parent for parent in self.parents if not has_magic(str(parent)))
        return sorted(path for path in folder.files() if len(path.parts) == len(self.parts) and path.match(str(self)))

    @property
    def _key(self) -> str:
        return "/".join(self.parts[2:])

    @contextmanager
    def _store(self) -> Iterator[Any]:
        with needs_extra("cluster"):
            import obstore  # whole, since threads that begin with different modules of it get it half made
            import obstore.exceptions
        try:
            yield _bucket("".join(self.parts[1:2]), os.environ.get("AWS_ENDPOINT_URL"))
        except FileNotFoundError:
            raise FileNotFoundError(2, "No such file or bucket", str(self)) from None
        except obstore.exceptions.BaseError as error:
            cause = next((cure for sign, cure in _CURES.items() if sign in str(error)), str(error).splitlines()[0])
            raise OSError(f"s3://{''.join(self.parts[1:2])} cannot be used: {cause}") from None


@cache
def _bucket(name: str, endpoint: str | None) -> Any:
    from obstore.store import S3Store

    return S3Store(name, client_options={"allow_http": True, "timeout": "600s"})


class _Object(io.RawIOBase):
    def __init__(self, path: BucketPath) -> None:
        self._path, self._size, self._place = path, path.stat().st_size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        if (length := min(len(buffer), self._size - self._place)) <= 0:
            return 0
        with self._path._store() as store:
            buffer[:length] = store.get_range(self._path._key, start=self._place, length=length)
        self._place += length
        return length
