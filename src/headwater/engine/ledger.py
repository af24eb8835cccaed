"""All that runs on files have read and produced so far. With a state folder, it lasts from one run to the next."""

from functools import partial
from pathlib import Path
from typing import Any

from headwater.core.batch import joined
from headwater.core.errors import HeadwaterError
from headwater.engine.graph import Parts
from headwater.engine.history import SPOOLS, History
from headwater.engine.workers import Workers
from headwater.flow.plan import Plan
from headwater.formats.frames import to_frame
from headwater.formats.layout import TableLayout
from headwater.formats.rejected import rejected_by_step
from headwater.store.spool import Spool

_ALONE = Workers()


def stored_layouts(about: dict[str, Any]) -> dict[str, TableLayout]:
    return {name: TableLayout(**source["layout"]) for name, source in about.get("sources", {}).items()}


def stored_parts(about: dict[str, Any]) -> list[str]:
    sources = [part for source in about.get("sources", {}).values() for name in SPOOLS for part in source[name]]
    return [*sources, *(part for parts in about.get("results", {}).values() for part in parts)]


class Ledger:
    def __init__(
        self, plan: Plan, streams: list[str], about: dict[str, Any], folder: Path, memory: float | None
    ) -> None:
        """`about` is what `settle` gave in the run before, if there was one."""
        self.plan, self._new_spool = plan, partial(Spool, folder, memory=memory)
        sources = about.get("sources", {})
        for name, stored in sources.items():
            if name not in plan.readers:
                raise HeadwaterError(
                    f'the state has learned from a source "{name}". Give that again, or use a new folder'
                )
            for setting, value in plan.readers[name].meaning.items():
                if stored["meaning"][setting] != value:
                    raise HeadwaterError(
                        f'the rows of "{name}" in the state were read with another `{setting}`: '
                        f"{stored['meaning'][setting]}. Go back to that, or use a new folder"
                    )
        self.histories = {
            name: History(reader, sources.get(name, {}), self._new_spool) for name, reader in plan.readers.items()
        }
        stored = about.get("results", {})
        self.results = {stream: self._new_spool(stored.get(stream, ())) for stream in [*streams, "rejected"]}
        self.same_flow = not about or (about["flow"] == plan.fingerprint() and stored.keys() == self.results.keys())

    def record(self, streams: dict[str, Parts], workers: Workers = _ALONE) -> None:
        """Keep the results of one pass of the engine."""
        texts, names = self.plan.context.texts, self.plan.context.keys.names
        for stream, spool in self.results.items():
            if stream in streams:
                convert = partial(to_frame, schema=self.plan.schemas[stream], texts=texts, names=names)
                for frame in workers.map(convert, streams[stream]):
                    spool.append(frame)
        for step, schema in self.plan.rejecting.items():
            if parts := streams.get(f"{step}.rejected"):
                self.results["rejected"].append(rejected_by_step(step, joined(parts), schema, texts, names))

    def forget_results(self) -> None:
        self.results = {stream: self._new_spool() for stream in self.results}

    def settle(self) -> dict[str, Any]:
        sources = {name: history.settle() for name, history in self.histories.items()}
        results = {stream: spool.settle() for stream, spool in self.results.items()}
        return {
            "flow": self.plan.fingerprint(),
            "sources": sources,
            "results": results,
            "devices": self.plan.flow.devices,
            "loaded": self.plan.context.loaded,
        }
