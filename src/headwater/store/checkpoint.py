"""A checkpoint is one zip file of NumPy arrays, with a description in JSON. Opening it runs no code."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headwater.core.errors import HeadwaterError
from headwater.core.state import Saved, as_bytes, from_bytes
from headwater.store.staging import flush_to_disk, staged

FORMAT = 1


class Checkpoint(NamedTuple):
    about: dict[str, Any]
    arrays: Saved


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    with staged() as stage:
        temporary = stage(path)
        with temporary.open("wb") as file:
            about = as_bytes({**checkpoint.about, "format": FORMAT})
            np.savez(file, allow_pickle=False, about=about, **checkpoint.arrays)
        flush_to_disk(temporary)


def read_checkpoint(path: Path, arrays: bool = True) -> Checkpoint:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as content:
            about = from_bytes(content["about"])
            if about["format"] != FORMAT:
                raise HeadwaterError(
                    f"{path} has format {about['format']}, and this version of headwater reads {FORMAT}. Upgrade it"
                )
            return Checkpoint(about, {name: content[name] for name in content.files if arrays and name != "about"})
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or is no checkpoint"
        raise HeadwaterError(f"{path} cannot be read: {cause}. Restore it from a backup, or start anew") from error
