"""A table that a cluster has written is a folder of parts."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from headwater.core.bucket import BucketPath
from headwater.store.staging import files_in

_PART = re.compile(r"part-\d{5,}\.(parquet|csv)")


def publish(parts: Sequence[Path], folder: Path) -> None:
    """Move them there, in place of an earlier file of that name or earlier parts."""
    if folder.is_file():
        folder.unlink()
    for old in files_in(folder):
        if old.parent == folder and _PART.fullmatch(old.name):
            old.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    for number, part in enumerate(parts):
        _move(part, folder / f"part-{number:05}{part.suffix}")


def _move(source: Path, target: Path) -> None:
    if isinstance(source, BucketPath) and source.parts[:2] == target.parts[:2]:
        source.replace(target)
    elif isinstance(source, BucketPath) or isinstance(target, BucketPath):
        target.write_bytes(source.read_bytes())
    else:
        shutil.move(source, target)
