"""From a shard's checkpoint and its journal to a processor that is as far as the last commit, with today's flow."""

import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from headwater.cluster.live.journal import Page
from headwater.connectors.kafka.reader import Reader
from headwater.connectors.live import Delivery
from headwater.core.errors import DamagedError, quoted
from headwater.live.processor import Processor
from headwater.live.records import Arrival, Record, Tick, decode_record, lane_name

_AT_ONCE = 20_000  # messages
_DEVICES_AT_ONCE = 1000

logger = logging.getLogger("headwater")


def last_checkpoint(pages: list[Page], folder: Path) -> str | None:
    name = next((page.checkpoint for page in reversed(pages) if page.checkpoint), None)
    if name and not re.fullmatch(r"[0-9a-f]{32}\.npz", name):  # whoever owns the broker can write to that topic
        raise DamagedError(f"the topic that names the checkpoints in {folder} has foreign messages")
    if pages and not name and (pages[0].first or any(page.records for page in pages)):
        raise DamagedError(
            f"the topic that names the checkpoints in {folder} has lost messages. Use a new state folder"
        )
    return name


def records_since(pages: list[Page], position: int) -> list[tuple[int, Record]]:
    numbered = (own for page in pages for own in enumerate(page.records, page.first))
    return [(number, decode_record(entry)) for number, entry in numbered if number >= position]


def take_over(
    new: Processor, old: Processor, feeds: Mapping[str, Reader], relearn: bool, now: int, pause: Callable[[], None]
) -> None:
    """After an edit. Steps that are as they were keep their state. The others learn from what the topics still hold."""
    prints, before = new.plan.fingerprints(), old.plan.fingerprints()
    nodes = [node for node in new.engine.graph.nodes if node.layout]
    lasting = [node.name for node in nodes if node.operator.state_depends_on is not None or not relearn]
    kept = [name for name in lasting if prints[name] == before.get(name)]
    if changed := [node.name for node in nodes if node.name not in kept]:
        logger.warning(f"{quoted(changed)} will learn again from the messages that Kafka still has")
        _learn(new, feeds, now, pause)
        new.merge.load(old.merge.save())  # the rows that were still waiting there come with `load`
        new.deliver(new.merge.release(), now)
        same = [name for name in new.plan.readers if prints[name] == before.get(name)]
        new.engine.catch_up(old.engine.snapshot(only=same), same)
    slots = old.engine.keys.in_use()
    for own in np.array_split(slots, len(slots) // _DEVICES_AT_ONCE + 1):
        new.engine.restore(old.engine.snapshot(old.engine.keys.names[own], only=kept), kept)
        old.engine.graph.clear(own)
    new.merge.rows.clear()
    new.load(*old.save_waiting())
    new.position = old.position


def _learn(processor: Processor, feeds: Mapping[str, Reader], now: int, pause: Callable[[], None]) -> None:
    left = {(name, lane): offsets for name, feed in feeds.items() for lane, offsets in feed.past().items() if offsets}
    while left:
        processor.replay(0, Tick(now, list(feeds), [lane_name(*own) for own in left]), [])
        ahead = processor.merge.too_far_ahead()
        for source, lane in [own for own in left if lane_name(*own) not in ahead] or list(left):
            offsets = left.pop((source, lane))
            receipt: Any = {lane: [offsets.start, offsets[:_AT_ONCE].stop]}
            messages = feeds[source].recall(receipt).content
            processor.replay(0, Arrival(now, source, "", Delivery(messages)), [])
            left |= {(source, lane): offsets[_AT_ONCE:]} if len(offsets) > _AT_ONCE else {}
            pause()
