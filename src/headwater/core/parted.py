"""A table that a cluster has written is a folder of parts, which stands for a file of its name."""

import re
from pathlib import Path

from headwater.core.bucket import BucketPath

_PART = re.compile(r"part-\d{5,}\.(parquet|csv)")


def parts_in(folder: Path) -> list[Path]:
    """In order; none, unless it holds nothing else."""
    found = folder.files() if isinstance(folder, BucketPath) else list(folder.glob("*"))
    return sorted(found) if all(own.parent == folder and _PART.fullmatch(own.name) for own in found) else []
