"""Where an agent keeps its parts, and the copies of its peers'.

A copy lies where the part would run, so taking over is just starting it. A file beside it says that it is one.
"""

import hashlib
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from headwater.fog.mirror import Copy
from headwater.fog.orders import Address, Duty
from headwater.store.staging import move_aside, write_durably

SITE_ADDRESSES = [
    *("localhost", "127.0.0.0/8", "[::1]", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "[fc00::/7]"),
    *("*.local", "*.home.arpa", "*.internal"),
]


class PartFolder:
    def __init__(self, root: Path, name: str, address: Address) -> None:
        self._root = root
        self.path = root / "pipelines" / Path(f"{name}-{address.pipeline}").name / Path(address.part).name
        self._stamp = self.path.with_name(f".{self.path.name}.copied")

    def take_on(self, duty: Duty, allowed: list[str]) -> Duty:
        """The duty as it runs here. The server chooses neither folders nor addresses."""
        root, fence = self._root, duty.job.fence
        paths = {name: root / "files" / hashlib.sha256(name.encode()).hexdigest()[:16] for name in fence.paths}
        for name, content in duty.files.items():
            if not paths[name].exists() or paths[name].read_bytes() != content:
                write_durably(paths[name], content)
        fence = replace(
            fence,
            runs=str(root / "streams"),
            paths={name: str(path) for name, path in paths.items()} | {"models": str(root / "models")},
            addresses=[*SITE_ADDRESSES, *allowed],
            advice="If it is within the site, start the agent with --allow",
        )
        self._stamp.unlink(missing_ok=True)
        return msgspec.structs.replace(duty, job=msgspec.structs.replace(duty.job, folder=str(self.path), fence=fence))

    def copy(self, what: str, *arguments: Any) -> Any:
        """A folder that has run here, and was taken over rather than handed over, has rows that no copy has."""
        if not self._stamp.exists():
            move_aside(self.path)
            write_durably(self._stamp, b"0")
        done = Copy(self.path).do(what, *arguments)
        if what == "commit":
            self.mark_as_copy()
        return done

    def mark_as_copy(self) -> None:
        write_durably(self._stamp, b"%d" % time.time())

    def age_of_copy(self) -> float | None:
        made = int(self._stamp.read_bytes()) if self._stamp.exists() else 0
        return max(round(time.time() - made - 0.5), 0) if made else None
