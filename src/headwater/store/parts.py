"""Puts the parts that a cluster has written in their place."""

from collections.abc import Sequence
from pathlib import Path

from headwater.core.bucket import BucketPath
from headwater.core.parted import parts_in


def publish(parts: Sequence[Path], folder: Path) -> None:
    """Move them there, in place of an earlier file of that name or earlier parts."""
    if folder.is_file():
        folder.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    # Bringing them there can fail or take long, so the earlier parts stay until that is done.
    near = [folder.with_name(f".{part.name}") if _is_far(part, folder) else part for part in parts]
    for part, place in zip(parts, near, strict=True):
        if part != place:
            place.write_bytes(part.read_bytes())
    targets = [folder / f"part-{number:05}{part.suffix}" for number, part in enumerate(parts)]
    for place, target in zip(near, targets, strict=True):
        place.replace(target)
    for old in set(parts_in(folder)) - set(targets):
        old.unlink()


def _is_far(part: Path, folder: Path) -> bool:
    if isinstance(part, BucketPath) or isinstance(folder, BucketPath):
        return part.parts[:2] != folder.parts[:2]
    return part.stat().st_dev != folder.stat().st_dev
