"""Where a flow is to run, if not in this process."""

import re
from dataclasses import dataclass
from pathlib import Path

from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError

LOCAL = "local"
MOST_WORKERS = 1024


@dataclass(frozen=True)
class Cluster:
    """A Ray cluster.

    Args:
        address: Its head, like "10.0.0.5:6379"; or "local", to start one on this machine for the run.
        workers: How many, like 4. For a live run also bounds, like "2-8", between which it follows the lag.
        storage: A folder or an s3:// address that all nodes reach, for checkpoints and for rows on their way.
        patience: For how many seconds a backlog may last before a live run takes more workers.
    """

    address: str = LOCAL
    workers: int | str | None = None
    storage: str | None = None
    patience: float = 60

    def __post_init__(self) -> None:
        if self.address != LOCAL and not re.fullmatch(r"[^\s/]+:\d{1,5}", self.address):
            raise HeadwaterError(f'the cluster must be "local", or its head like 10.0.0.5:6379, not "{self.address}"')
        self.bounds(1)

    @classmethod
    def of(cls, given: "str | Cluster | None") -> "Cluster | None":
        return cls(given) if isinstance(given, str) else given

    def folder_for(self, state: Path) -> Path:
        """The storage of a live run with this state folder."""
        if not self.storage and self.address != LOCAL:
            raise HeadwaterError("the checkpoints need a folder or an s3:// address that all nodes reach, as `storage`")
        return (path_of(self.storage) if self.storage else state / "storage").resolve()

    def bounds(self, most: int) -> tuple[int, int]:
        """The fewest workers and the most. By default from one to `most`."""
        if self.workers is None:
            return 1, most
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", str(self.workers))
        low, high = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not 1 <= low <= high <= MOST_WORKERS:
            raise HeadwaterError(f'`workers` must be like 4 or 2-8, from 1 to {MOST_WORKERS:,}, not "{self.workers}"')
        return low, high
