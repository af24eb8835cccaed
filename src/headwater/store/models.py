"""The model store: a folder for each name, and in it a file for each version, in the format of a checkpoint."""

import re
from pathlib import Path

from filelock import FileLock

from headwater.core.errors import HeadwaterError, suggest
from headwater.store.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from headwater.store.staging import check_writable

NAME = re.compile(r"\w[\w-]{0,99}")


class ModelStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return sorted({path.parent.name for path in self.folder.glob("*/[0-9]*.npz")})

    def versions(self, name: str) -> list[int]:
        return sorted(int(path.stem) for path in self._of(name).glob("*.npz") if path.stem.isdecimal())

    def find(self, reference: str) -> tuple[str, int]:
        """The name and the version that `NAME@3`, or `NAME` for the latest, means."""
        name, _, version = reference.partition("@")
        if not (versions := self.versions(name)):
            hint = suggest(name, self.names()) if self.names() else "A step's `save` puts one there."
            raise HeadwaterError(f'there is no model "{name}" in {self.folder}. {hint}')
        if version and version not in map(str, versions):
            raise HeadwaterError(f'model "{name}" has no version "{version}". Its latest is {versions[-1]}')
        return name, int(version or versions[-1])

    def read(self, name: str, version: int, arrays: bool = True) -> Checkpoint:
        return read_checkpoint(self.file(name, version), arrays)

    def file(self, name: str, version: int) -> Path:
        return self._of(name) / f"{version}.npz"

    def check_name(self, name: str) -> None:
        check_writable(self._of(name) / "new")

    def add(self, name: str, model: Checkpoint) -> int:
        self._of(name).mkdir(parents=True, exist_ok=True)
        with FileLock(self._of(name) / ".lock"):
            version = max(self.versions(name), default=0) + 1
            write_checkpoint(self.file(name, version), model)
        return version

    def _of(self, name: str) -> Path:
        if not NAME.fullmatch(name):
            raise HeadwaterError(f'"{name}" cannot name a model. Use up to 100 letters, digits, _ and -')
        return self.folder / name
