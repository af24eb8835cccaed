"""Opens the parcels that come to an engine."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from headwater.core.batch import Batch, Ints
from headwater.core.keys import PerKey
from headwater.core.state import Saved, as_bytes, from_bytes
from headwater.core.times import ALWAYS, length_of
from headwater.engine.links.clock import NO_SITE, LinkClock, site_places
from headwater.engine.links.parcels import Parcel, Rows, opened, unpacked
from headwater.flow.part import LINKS, prefix_of
from headwater.flow.plan import Plan
from headwater.formats.frames import to_frame
from headwater.formats.rejected import described, rejected_frame


class Entrance:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._keys = plan, plan.context.keys
        self._sites = plan.flow.part.sites if plan.flow.part else []
        # Most engines have no links, and should do no work for them with each new key.
        self._site_of = site_places(self._keys, self._sites) if plan.linked else PerKey(lambda _: NO_SITE)
        apart = length_of(plan.flow.settings.send_every)
        self.clocks = {stream: LinkClock(self._keys, self._sites, self._site_of, apart) for stream in plan.linked}
        self._newest, self._had = ({s: self._keys.derive(lambda _: ALWAYS) for s in plan.linked} for _ in range(2))
        """By stream and slot: when its last row became known; and what that was when a sender last started over."""
        self.rejected: list[pl.DataFrame] = []
        """For the caller to take away."""

    def open(self, parcel: Parcel, site: str) -> dict[str, list[Batch]]:
        """Set the clocks, and give the rows."""
        streams = {}
        for stream, rows in parcel.rows.items():
            self._reject_unfit(stream, rows, site)
            if stream in self.clocks:
                batch = unpacked(
                    rows, self.slots(rows.keys, site), self._plan.schemas[stream], self._plan.context.texts
                )
                had = self._had[stream].values[batch.slot]
                if (batch := batch.where((batch.known > had) | (had == ALWAYS))).size:
                    streams[stream], self._newest[stream].values[batch.slot] = [batch], batch.known
        told = [
            (self.clocks[s], own, self.slots(own.offsets, site)) for s, own in parcel.clocks.items() if s in self.clocks
        ]
        for clock, own, slots in told:
            clock.set(site, own, slots)
        for stream, (batch,) in () if parcel.closing or parcel.ending else streams.items():
            self.clocks[stream].reach(batch)
        return streams

    def slots(self, keys: Iterable[str], site: str) -> Ints:
        prefix = prefix_of(site)
        return self._keys.slots_of(prefix + key for key in keys)

    def slots_at(self, site: str) -> Ints:
        return np.flatnonzero(self._site_of.values == self._sites.index(site))

    def start_over(self, site: str, streams: Iterable[str]) -> None:
        """A sender has gone back to an older state. It will make some rows again, which are then left out."""
        for stream in self.clocks.keys() & set(streams):
            slots = self.slots_at(site)
            self._had[stream].values[slots] = self._newest[stream].values[slots]

    def save(self, slots: Ints) -> Saved:
        saved = {f"{stream}/link/{name}": values[slots] for stream, name, values in self._by_slot()}
        return saved | {f"{stream}/link/sites": as_bytes(clock.save()) for stream, clock in self.clocks.items()}

    def load(self, slots: Ints, saved: Saved) -> None:
        for stream, name, values in self._by_slot():
            if f"{stream}/link/sites" in saved:
                values[slots] = saved[f"{stream}/link/{name}"]
        for stream, clock in self.clocks.items():
            if f"{stream}/link/sites" in saved:
                clock.load(from_bytes(saved[f"{stream}/link/sites"]))

    def _reject_unfit(self, stream: str, rows: Rows, site: str) -> None:
        """The sender has another version of the flow, or other sensors than most sites."""

        def reject(source: str, reason: str, column: str | None = None) -> None:
            table = to_frame(*opened(rows), np.array([prefix_of(site) + key for key in rows.keys], object))
            table = table.drop_nulls(column) if column else table
            detail = described([table[name] for name in ([column] if column else rows.columns)] or [table["key"]])
            about = {"key": table["key"], "time": table["time"], "column": column, "detail": detail}
            self.rejected.append(rejected_frame(table.height, source=source, reason=reason, **about))

        if stream not in self._plan.linked:
            reject(LINKS, f'"{stream}" is no longer taken here')
            return
        for name, column in self._plan.linked[stream].columns.items():
            if name in rows.columns and (name in rows.texts) != (column.type == "text"):
                reject(stream, "other type than at most sites", name)

    def _by_slot(self) -> Iterable[tuple[str, str, Ints]]:
        for stream, clock in self.clocks.items():
            own = {"offsets": clock.offsets, "newest": self._newest[stream], "had": self._had[stream]}
            yield from ((stream, name, by_key.values) for name, by_key in own.items())
