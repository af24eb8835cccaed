"""Replace several files together, or none of them."""

import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import polars as pl

from headwater.core.bucket import BucketPath
from headwater.core.errors import HeadwaterError
from headwater.core.parted import parts_in


def check_writable(path: Path) -> None:
    """Refuse, before any work is done, a path that no file can be written to."""
    if (path.files() if isinstance(path, BucketPath) else path.is_dir()) and not parts_in(path):
        raise HeadwaterError(f"{path} is a folder, so no file of that name can be written")
    if isinstance(path, BucketPath):
        return
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise HeadwaterError(f"{folder} is a file, so {path} cannot be written inside it")
    if not os.access(folder, os.W_OK):
        raise HeadwaterError(f"{path} cannot be written: there is no permission to write to {folder}")


@contextmanager
def staged() -> Iterator[Callable[[Path], Path]]:
    """Gives a function from a path to the one to write instead. All take their places if the block succeeds."""
    moves: list[tuple[Path, Path]] = []

    def stage(path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.gettempdir()) if isinstance(path, BucketPath) else path.parent
        moves.append((folder / f".{uuid.uuid4().hex}.part", path))
        return moves[-1][0]

    try:
        yield stage
        for temporary, path in moves:
            if parts_in(path):
                remove_folder(path)
            path.write_bytes(temporary) if isinstance(path, BucketPath) else temporary.replace(path)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise HeadwaterError(f"{moves[-1][1] if moves else 'the output'} cannot be written: {error}") from error
    finally:
        for temporary, _ in moves:
            temporary.unlink(missing_ok=True)


def write_durably(path: Path, content: bytes) -> None:
    if isinstance(path, BucketPath):
        path.write_bytes(content)
        return
    with staged() as stage:
        temporary = stage(path)
        temporary.write_bytes(content)
        flush_to_disk(temporary)
    flush_folder(path.parent)


def files_in(folder: Path) -> list[Path]:
    """At any depth. There are none in a folder that does not exist."""
    return folder.files() if isinstance(folder, BucketPath) else [path for path in folder.rglob("*") if path.is_file()]


def remove_folder(folder: Path) -> None:
    if isinstance(folder, BucketPath):
        for file in folder.files():
            file.unlink()
    else:
        shutil.rmtree(folder, ignore_errors=True)


def move_aside(path: Path) -> None:
    """Free a name for a live run, without destroying what has it."""
    if path.exists():
        names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in count(1))
        other = path.rename(next(name for name in names if not name.exists()))
        logging.getLogger("headwater").warning(f"{path} held other results, and is now {other.name}")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def flush_folder(path: Path) -> None:
    """Make the names in a folder durable. Windows needs no such step, and has none."""
    if os.name == "posix" and path.is_dir():
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
