"""Where headwater keeps what it can make or fetch again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headwater").expanduser()
