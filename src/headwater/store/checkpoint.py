"""A checkpoint is one zip file of NumPy arrays, with a description in JSON. Opening it runs no code."""

import zipfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from headwater.core.errors import DamagedError, HeadwaterError
from headwater.core.state import Saved, as_bytes, from_bytes
from headwater.store.staging import flush_folder, flush_to_disk, staged

FORMAT = 1


class Checkpoint(NamedTuple):
    about: dict[str, Any]
    arrays: Saved


def save_checkpoint(file: BinaryIO, checkpoint: Checkpoint) -> None:
    np.savez(file, allow_pickle=False, about=as_bytes({**checkpoint.about, "format": FORMAT}), **checkpoint.arrays)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with staged() as stage:
        temporary = stage(path)
        with temporary.open("wb") as file:
            save_checkpoint(file, checkpoint)
        flush_to_disk(temporary)


def read_checkpoint(path: Path, arrays: bool = True, file: BinaryIO | None = None) -> Checkpoint:
    """Its content may be given as a `file`."""
    try:
        with file or path.open("rb") as opened, np.load(opened, allow_pickle=False) as content:
            about = from_bytes(content["about"])
            if about["format"] != FORMAT:
                raise HeadwaterError(
                    f"{path} has format {about['format']}, and this version of headwater reads {FORMAT}. Upgrade it"
                )
            return Checkpoint(about, {name: content[name] for name in content.files if arrays and name != "about"})
    except (OSError, ValueError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile) as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise HeadwaterError(f"{path} cannot be read: {error.strerror}") from error
        raise DamagedError(
            f"{path} is damaged, or is no checkpoint. Restore it from a backup, or start anew"
        ) from error


class Checkpoints:
    """A live run's checkpoints, numbered as they are written."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: list[Path] = []
        """Those that had to be passed over."""

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.npz"))

    def newest(self) -> Checkpoint | None:
        return self._first_whole(self.paths()[::-1])

    def oldest(self) -> Checkpoint | None:
        return self._first_whole(self.paths())

    def descriptions(self) -> dict[Path, dict[str, Any]]:
        """Of those that have one, oldest first."""
        found = {}
        for path in self.paths():
            with suppress(DamagedError):
                found[path] = read_checkpoint(path, arrays=False).about
        return found

    def add(self, checkpoint: Checkpoint) -> None:
        for leftover in self.folder.glob(".*.part"):
            leftover.unlink()
        number = max((int(path.stem) + 1 for path in self.paths()), default=0)
        write_checkpoint(self.folder / f"{number:08}.npz", checkpoint)
        flush_folder(self.folder)

    def keep_only(self, paths: Collection[Path]) -> None:
        for path in set(self.paths()).difference(paths):
            path.unlink()

    def _first_whole(self, paths: list[Path]) -> Checkpoint | None:
        for path in paths:
            try:
                return read_checkpoint(path)
            except DamagedError:
                self.damaged.append(path)
        if paths:
            raise DamagedError(
                f"every checkpoint in {self.folder} is damaged. Restore one, or delete them to start anew"
            )
        return None
