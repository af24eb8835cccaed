"""Checkpoints of a live run, and the pruning of what they make needless.

Kept are the newest two, so that one can fail; and the first of the last two eras, from which `verify` replays.
"""

from dataclasses import asdict, dataclass
from typing import Any

import msgspec

from headwater.core.times import HOUR
from headwater.live.outbox import Outbox
from headwater.live.processor import Processor
from headwater.live.targets import archive_names
from headwater.store.checkpoint import Checkpoint
from headwater.store.folder import StateFolder
from headwater.store.log import Log
from headwater.store.readings import Readings

SAVE_SECONDS = 3600
LONGEST_REPLAY = 10  # seconds of work that a restart may have to repeat, unless saving takes long itself
_ERA_LENGTH = 12 * HOUR
_ERA_BYTES = 128 * 2**20


@dataclass
class Saver:
    folder: StateFolder
    log: Log
    processor: Processor
    readings: dict[str, Readings]
    outboxes: dict[str, Outbox]
    about: dict[str, Any]
    """The description of the checkpoint before."""
    _bytes: int = 0

    def save(self, now: int, new_flow: bool = False, **more: Any) -> None:
        """A `new_flow` cannot fall back on earlier checkpoints, so its first is written twice."""
        processor, plan = self.processor, self.processor.plan
        # 1. The input is safe, so what follows from it may be committed.
        self.log.sync()
        processor.outputs.write(processor.position)
        if processor.outputs.news:
            processor.outputs.news.settle()
        for outbox in self.outboxes.values():
            outbox.log.sync()
            outbox.input_is_safe()
        # 2. Write the checkpoint.
        own, arrays = processor.save()
        self.about = self.about | own | more
        self.about |= {
            "now": now,
            "era": self._era(now, new_flow),
            "layouts": {name: asdict(reader.layout) for name, reader in plan.readers.items()},
            "linked": msgspec.json.decode(msgspec.json.encode(plan.linked)),
            "archives": sorted({*self.about.get("archives", ()), *archive_names(plan).values()}),
            "outboxes": {name: outbox.log.end for name, outbox in self.outboxes.items()},
        }
        checkpoints = self.folder.checkpoints
        for _ in range(1 + new_flow):
            checkpoints.add(Checkpoint(self.about, arrays))
        # 3. Prune.
        described = checkpoints.descriptions()
        whole = [path for path in described if path not in checkpoints.damaged]
        firsts = {described[path]["era"]["number"]: path for path in reversed(whole)}
        era = self.about["era"]["number"]
        kept = sorted({*whole[-2:], *(firsts[number] for number in (era - 1, era) if number in firsts)})
        checkpoints.keep_only(kept)
        oldest = described[kept[0]]
        self.log.prune(oldest["position"])
        for name, outbox in self.outboxes.items():
            outbox.prune(oldest["outboxes"].get(name, 0))

    def _era(self, now: int, new_flow: bool) -> dict[str, int]:
        written = self.log.written + sum(box.log.written for box in self.outboxes.values())
        written += self.processor.outputs.cells_ever
        era = dict(self.about.get("era") or {"number": 0, "began": now, "bytes": 0})
        era["bytes"], self._bytes = era["bytes"] + written - self._bytes, written
        if new_flow or now - era["began"] > _ERA_LENGTH or era["bytes"] > _ERA_BYTES:
            return {"number": era["number"] + 1 + new_flow, "began": now, "bytes": 0}
        return era
