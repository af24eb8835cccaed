"""What a supervisor is asked to keep running."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec

from headwater.core.fence import Fence
from headwater.flow.cluster import Cluster

MOST_JOBS = 64
"""Of a worker."""
COPIES = 3
"""Of a state, while it is being saved."""


class Job(msgspec.Struct):
    id: int
    folder: str
    """Its state folder."""
    flow: dict[str, Any]
    fence: Fence
    uses: list[str] = []
    """The secrets that its flow names. When another changes, it need not restart."""
    pool: str = ""
    """Only jobs of one pool share a process."""
    relearn: bool = False
    publishes: bool = True
    """Whether other runs can follow its tables."""
    cluster: Cluster | None = None
    environment: dict[str, str] = {}
    """More variables for its process, which it must then have to itself."""

    @property
    def path(self) -> Path:
        return Path(self.folder)

    def stamp(self) -> bytes:
        """It restarts when this changes."""
        about = self.flow, self.uses, self.fence.memory, self.fence.addresses, self.cluster
        return hashlib.sha256(msgspec.json.encode(about, order="sorted")).digest()
