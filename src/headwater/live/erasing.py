"""Takes one device out of the state folder of a run that has stopped."""

import json
import re
from contextlib import ExitStack, closing, suppress
from functools import partial

import polars as pl

from headwater.core.errors import HeadwaterError
from headwater.core.fence import Fence
from headwater.engine.links.parcels import without_device
from headwater.flow.part import LINKS, lane_ends, prefix_of
from headwater.live.intake import Bell
from headwater.live.records import Arrival, read_records
from headwater.live.startup import Startup, saved_flow
from headwater.store.folder import StateFolder
from headwater.store.log import Log, rewrite_log
from headwater.store.news import News, erase_news
from headwater.store.staging import write_durably
from headwater.store.table import Table


def erase(folder: StateFolder, key: str, fence: Fence | None) -> int:
    """Its rows, its state and the logs go. What it has added to totals and to models of the fleet stays.

    It returns the number of its rows.
    """
    with folder.locked(), ExitStack() as cleanup:
        log, news = cleanup.enter_context(closing(Log(folder.log))), cleanup.enter_context(closing(News(folder.news)))
        if saved := folder.checkpoints.newest():
            # 1. Work off the input log, which holds messages as they came.
            startup = Startup(folder, log, lambda *_, **__: [], cleanup, news)
            rest = (record for _, record, _ in read_records(log.folder, saved.about["position"]))
            if all(
                record.source in (*saved.about["flow"]["sources"], LINKS)
                for record in rest
                if isinstance(record, Arrival)
            ):
                saved.about["retired"] = False  # a start with an edited flow may have been cut short
            saved = startup.retire(saved, cleanup.enter_context(closing(Bell())), fence)
            if saved.about["position"] < log.end:
                raise HeadwaterError("it has input that it has not got through. Get it running, or delete it")
            # 2. Save the state without the device, as the only checkpoint.
            saver = startup.resume(saved_flow(saved.about, fence), saved, {})
            saver.processor.forget(key)
            saver.about["flow"].get("devices", {}).pop(key, None)
            saver.save(saved.about["now"], new_flow=True)
            # 3. Drop the logs that it has made needless.
            for own, end in ((log, log.end), *((box.log, box.sent) for box in saver.outboxes.values())):
                own.skip_to(own.end)
                own.prune(end)
        elif _mentions(folder, key):
            raise HeadwaterError("it has logged messages from which no steps could be built. Mend it, or delete it")
        # 4. Write the tables and the news again.
        count = sum(Table(path).erase(key) for path in folder.tables().values())
        for refused in folder.sinks.glob("*/refused.txt"):
            lines = refused.read_bytes().splitlines(keepends=True)
            write_durably(refused, b"".join(line for line in lines if not _is_of(line, key)))
        erase_news(folder.news, key)
        for lane in folder.links.glob("*/"):
            rewrite_log(lane, partial(without_device, key.removeprefix(prefix_of(lane_ends(lane.name)[1]))))
    return count


def _is_of(payload: bytes, key: str) -> bool:
    """A sink's message. One that is no JSON row counts if it holds the name, perhaps with escapes."""
    with suppress(ValueError, LookupError, TypeError):
        return json.loads(payload)["key"] == key
    escaped = r"\\?".join(map(re.escape, key))
    return bool(re.search(rf"(?<![\w-]){escaped}(?![\w-])", payload.decode(errors="replace")))


def _mentions(folder: StateFolder, key: str) -> bool:
    for delivery in (record.delivery for _, record, _ in read_records(folder.log, 0) if isinstance(record, Arrival)):
        texts = [*delivery.content.payloads, *map(str.encode, delivery.content.topics)] if delivery.content else []
        texts += [pl.read_ipc(delivery.table.content).write_ndjson().encode()] if delivery.table else []
        if any(form.encode() in text for text in texts for form in (key, json.dumps(key)[1:-1])):
            return True
    return False
