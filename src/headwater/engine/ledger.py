"""All that runs on files have read and produced so far. With a state folder, it lasts from one run to the next."""

from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from headwater.core.errors import HeadwaterError
from headwater.engine.graph import Parts
from headwater.engine.replay import sort_columns
from headwater.engine.workers import Workers
from headwater.flow.plan import Plan
from headwater.formats.frames import to_frame
from headwater.formats.layout import TableLayout
from headwater.formats.rejected import rejected_by_step
from headwater.store.spool import Spool


@dataclass
class Account:
    """Of one source."""

    history: Spool
    unreadable: Spool
    """Rejected rows that never entered the history."""
    count: int = 0
    versions: dict[str, str | None] = field(default_factory=dict)
    """The tables that have been read, by name."""


def stored_layouts(about: dict[str, Any]) -> dict[str, TableLayout]:
    return {name: TableLayout(**source["layout"]) for name, source in about.get("sources", {}).items()}


def stored_parts(about: dict[str, Any]) -> list[str]:
    sources = [
        part for source in about.get("sources", {}).values() for part in source["history"] + source["unreadable"]
    ]
    return [*sources, *(part for parts in about.get("results", {}).values() for part in parts)]


class Ledger:
    def __init__(
        self, plan: Plan, streams: list[str], about: dict[str, Any], folder: Path, memory: float | None
    ) -> None:
        """`about` is what `settle` gave in the run before, if there was one."""
        self.plan, self.folder, self.memory = plan, folder, memory
        self.accounts = {}
        for name in about.get("sources", {}).keys() - plan.readers.keys():
            raise HeadwaterError(
                f'the state holds rows of a source "{name}", which the flow no longer has. Use a new folder'
            )
        for name in plan.readers:
            stored = about.get("sources", {}).get(name, {})
            if stored and stored["reading"] != plan.reading_fingerprint(name):
                raise HeadwaterError(
                    f'the stamps of source "{name}" are now read differently than those in the state. Use a new folder'
                )
            history = self.spool(stored.get("history", ()), sort_columns(plan, name))
            unreadable = self.spool(stored.get("unreadable", ()))
            self.accounts[name] = Account(history, unreadable, stored.get("count", 0), stored.get("versions", {}))
        stored = about.get("results", {})
        self.results = {stream: self.spool(stored.get(stream, ())) for stream in [*streams, "rejected"]}
        self.same_flow = not about or (about["flow"] == plan.fingerprint() and stored.keys() == self.results.keys())

    def spool(self, parts: Any = (), sort_by: Any = ()) -> Spool:
        return Spool(self.folder, parts, sort_by, self.memory)

    def record(self, streams: dict[str, Parts], workers: Workers) -> None:
        """Keep the results of one pass of the engine."""
        texts, names = self.plan.context.texts, self.plan.context.keys.names
        for stream, spool in self.results.items():
            if stream in streams:
                convert = partial(to_frame, schema=self.plan.schemas[stream], texts=texts, names=names)
                for frame in workers.map(convert, streams[stream]):
                    spool.append(frame)
        for step, schema in self.plan.rejecting.items():
            for rows in streams.get(f"{step}.rejected", ()):
                if rows.size:
                    self.results["rejected"].append(rejected_by_step(step, rows, schema, texts, names))

    def forget_results(self) -> None:
        self.results = {stream: self.spool() for stream in self.results}

    def settle(self) -> dict[str, Any]:
        sources = {
            name: {
                "layout": asdict(self.plan.readers[name].layout),
                "reading": self.plan.reading_fingerprint(name),
                "history": account.history.settle(),
                "unreadable": account.unreadable.settle(),
                "count": account.count,
                "versions": account.versions,
            }
            for name, account in self.accounts.items()
        }
        results = {stream: spool.settle() for stream, spool in self.results.items()}
        return {"flow": self.plan.fingerprint(), "sources": sources, "results": results}
