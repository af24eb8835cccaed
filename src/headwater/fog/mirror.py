"""Brings another host's copy of a part's state folder up to date. Only what it lacks is sent."""

import asyncio
import shutil
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path, PurePosixPath
from typing import Any

from headwater.core.errors import HeadwaterError
from headwater.store.staging import flush_folder, flush_to_disk

_CHUNK, _CHECKED = 2**17, 4096  # bytes


async def send_copy(frozen: Path, sizes: dict[str, int], call: Callable[..., Awaitable[Any]]) -> None:
    """`call` reaches the methods of a `Copy`."""
    theirs, starts = await call("holdings"), {}
    for name, size in sizes.items():
        had, check = theirs.get(name, (-1, 0))
        goes_on = (had == size or (0 <= had < size and name.endswith(".log"))) and _check(frozen / name, had) == check
        if not (goes_on and had == size):
            starts[name] = start = had if goes_on else 0
            with (frozen / name).open("rb") as file:
                file.seek(start)
                for offset in range(start, max(size, start + 1), _CHUNK):
                    await call("put", name, await asyncio.to_thread(file.read, min(_CHUNK, size - offset)))
    await call("commit", starts, list(sizes))


class Copy:
    """The receiving side. The folder changes only once all has come."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._coming = folder, folder.with_name(f".{folder.name}.coming")

    def do(self, what: str, *arguments: Any) -> Any:
        methods: dict[str, Callable[..., Any]] = {"holdings": self.holdings, "put": self.put, "commit": self.commit}
        return methods[what](*arguments)

    def holdings(self) -> dict[str, tuple[int, int]]:
        shutil.rmtree(self._coming, ignore_errors=True)
        return {name: (size := file.stat().st_size, _check(file, size)) for name, file in self._files().items()}

    def put(self, name: str, content: bytes) -> None:
        (file := self._coming / _relative(name)).parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as out:
            out.write(content)

    def commit(self, starts: dict[str, int], names: list[str]) -> None:
        """In the order in which a run writes, so that a crash meanwhile leaves what one could have left there."""
        for name in sorted(starts, key=lambda name: (not name.startswith("log/"), name.endswith(".npz"), name)):
            (target := self._folder / _relative(name)).parent.mkdir(parents=True, exist_ok=True)
            if starts[name]:
                with target.open("ab") as out:
                    out.write((self._coming / name).read_bytes())
                flush_to_disk(target)
            else:
                flush_to_disk(self._coming / name)
                (self._coming / name).replace(target)
                flush_folder(target.parent)
        files = self._files()
        for name in files.keys() - set(names):
            files[name].unlink()
        shutil.rmtree(self._coming, ignore_errors=True)

    def _files(self) -> dict[str, Path]:
        return {file.relative_to(self._folder).as_posix(): file for file in self._folder.rglob("*") if file.is_file()}


def _check(file: Path, size: int) -> int:
    """Logs only grow, and the end of any other file tells it from another of its name."""
    with file.open("rb") as content:
        content.seek(start := max(size - _CHECKED, 0) if file.suffix in (".log", ".parquet", ".npz") else 0)
        return zlib.crc32(content.read(size - start))


def _relative(name: str) -> PurePosixPath:
    if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts or not path.parts:
        raise HeadwaterError("a copy may hold only files within its folder")
    return path
