"""How a run is doing, and how another process asks it."""

import json
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from headwater.core.errors import HeadwaterError
from headwater.store.folder import StateFolder

Request: TypeAlias = Literal["status", "write"]

STUCK_SECONDS = 120
_PATIENCE = 10  # seconds


@dataclass
class Status:
    """The counts are since this process started."""

    stage: str = "running"
    problems: list[str] = field(default_factory=list)
    uptime: float = 0
    read: dict[str, int] = field(default_factory=dict)
    """By source."""
    quiet: dict[str, float] = field(default_factory=dict)
    """By source, the seconds since its last message."""
    behind: list[str] = field(default_factory=list)
    """The sources that are catching up."""
    lost: dict[str, int] = field(default_factory=dict)
    rejected: dict[str, dict[str, int]] = field(default_factory=dict)
    """By source or step, and reason."""
    made: dict[str, int] = field(default_factory=dict)
    """By step."""
    sent: dict[str, int] = field(default_factory=dict)
    """By sink that sends messages."""
    refused: dict[str, int] = field(default_factory=dict)
    """By sink, the messages that have been set aside."""
    waiting_bytes: dict[str, int] = field(default_factory=dict)
    newest: dict[str, float] = field(default_factory=dict)
    """On a server, by source or step: its latest stamp or issue, in seconds since 1970."""
    memory: int = 0
    """On a server, the bytes of its state."""
    devices: int = 0
    busy: float = 0
    """The seconds of CPU time that it has spent on its records."""
    unsaved: float = 0
    """Seconds since the last checkpoint."""
    workers: int = 0
    lag: int = 0
    """On a cluster: the workers that have partitions, and the messages that those have yet to read."""
    saved_bytes: int = 0
    longest_pause: float = 0
    """On a cluster: what the workers' checkpoints have written, and the most seconds that one has held a worker up."""

    def counts(self) -> Counter[tuple[str, str]]:
        """By source, step or sink, and by what is counted."""
        rejected = {name: sum(reasons.values()) for name, reasons in self.rejected.items()}
        own = {"rows": self.read | self.made, "sent": self.sent, "refused": self.refused, "lost": self.lost}
        return Counter(
            {(name, what): n for what, counts in (own | {"rejected": rejected}).items() for name, n in counts.items()}
        )

    def line(self) -> str:
        rejected = sum(sum(reasons.values()) for reasons in self.rejected.values())
        counts = {"read": sum(self.read.values()), "rejected": rejected, "lost": sum(self.lost.values())}
        counts |= {"devices": self.devices, "results": sum(self.made.values()), "sent": sum(self.sent.values())}
        counts |= {"refused": sum(self.refused.values()), "workers": self.workers, "to read": self.lag}
        parts = [
            f"{count:,} {what.removesuffix('s' * (count == 1))}"
            for what, count in counts.items()
            if count or what == "read"
        ]
        waiting = [f"{size / 1e6:,.1f} MB waiting"] if (size := sum(self.waiting_bytes.values())) > 100_000 else []
        stage = "catching up" if self.behind and self.stage == "running" and not self.problems else self.stage
        return " | ".join([stage, *parts, *waiting, *(problem for problem in self.problems if problem != stage)])


class Requests:
    """A request is a file in the state folder, which the run deletes when it is done. So an idle run writes nothing."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder, self._answer = folder, folder.path / "status.json"
        self._files = {request: folder.path / f"{request}.request" for request in ("status", "write")}

    def is_asked(self, request: Request) -> bool:
        return self._files[request].exists()

    def done(self, request: Request, status: Status | None = None) -> None:
        if status:
            self._answer.write_text(json.dumps(asdict(status)), encoding="utf-8")
        self._files[request].unlink(missing_ok=True)

    def ask(self, request: Request) -> bool:
        """Whether a live run has done it."""
        if not (self._folder.log.is_dir() and self._folder.is_in_use()):
            return False
        self._files[request].touch()
        deadline = time.monotonic() + _PATIENCE
        while self.is_asked(request) and time.monotonic() < deadline and self._folder.is_in_use():
            time.sleep(0.02)
        return not self.is_asked(request)

    def status(self) -> Status:
        if not self._folder.path.is_dir():
            raise HeadwaterError(f"there is no folder {self._folder.path}")
        if self.ask("status"):
            return Status(**json.loads(self._answer.read_bytes()))
        stage = "not answering" if self._folder.is_in_use() else "not running"
        return Status(stage, [stage])
