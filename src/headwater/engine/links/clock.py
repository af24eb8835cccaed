"""The clock of a stream that comes over links, as its senders have told it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headwater.core.batch import Batch, Ints
from headwater.core.keys import Keys, PerKey
from headwater.core.times import ALWAYS, HOUR, MINUTE, SECOND
from headwater.engine.clocks import ClockFace, extent
from headwater.engine.links.parcels import ClockUpdate

_SITE = np.dtype([(field, "i8") for field in (*ClockFace._fields, "earlier", "waited", "gap", "reached")])
"""Its last face, and the `present` of the one before. For how long others have been heard while it has made no
headway; and how far it was behind them, and where, when it was last heard."""
_LONGEST_LULL = 10 * SECOND


NO_SITE, OTHER_SITE = -1, -2


def site_places(keys: Keys, sites: Sequence[str]) -> PerKey:
    """For each key the place of its site among these."""
    places = {site: place for place, site in enumerate(sites)}

    def place(key: str) -> int:
        return 0 if "" in places else places.get(key.partition("/")[0], OTHER_SITE) if "/" in key else NO_SITE

    return keys.derive(place)


class LinkClock:
    """It never runs by itself, and is never ahead of the senders'. So no timer fires before its rows have come."""

    def __init__(self, keys: Keys, sites: Sequence[str], site_of: PerKey, send_every: int) -> None:
        self._keys, self._site_of, self._longest_lull = keys, site_of, max(_LONGEST_LULL, 2 * send_every)
        self._places = {site: place for place, site in enumerate(sites)}
        self._all = np.zeros(len(sites) + 2, _SITE)  # the last two are for keys of none of them
        self._all[[*ClockFace._fields, "earlier"]] = ALWAYS
        self._sites = self._all[: max(len(sites), 1)]
        self.offsets = keys.derive(lambda _: ALWAYS)
        self._until, self._version, self._heard = np.empty(0, np.int64), -1, 0

    def set(self, site: str, told: ClockUpdate, slots: Ints) -> None:
        """`slots` are those of its offsets."""
        own = self._sites[self._places[site]]
        own["earlier"], own["present"], own["base"] = own["present"], told.present_hours * HOUR, told.base
        own["slowest"], own["front"], own["top"] = (told.base + moment for moment in told.extent)
        self.offsets.values[slots] = [ALWAYS if s is None else s * SECOND for s in told.offsets.values()]
        self._version = -1

    def set_all(self, moment: int, present: int) -> None:
        """While stored rows are learned."""
        self._all[list(ClockFace._fields)], self._all["earlier"] = moment, present

    def reach(self, rows: Batch) -> None:
        """Offsets are rounded down, but a device's clock has got as far as its rows."""
        until = self.until()
        until[rows.slot] = np.maximum(until[rows.slot], rows.known)

    def hear(self, site: str, now: int, behind: bool) -> None:
        """A site has delivered. While none does, as when the server is down, none is being waited for."""
        self._sites["waited"] += min(now - self._heard, self._longest_lull) if self._heard else 0
        own, self._heard = self._sites[self._places[site]], now
        gap = min(extent(self._sites["front"])[1], now) - own["front"]  # one site's clock may be fast
        if behind or gap <= 0 or (own["front"] > own["reached"] and gap <= max(own["gap"] - MINUTE, MINUTE)):
            own["waited"] = 0
        own["gap"], own["reached"] = gap, own["front"]

    def until(self) -> Ints:
        if self._version != self._keys.version:
            offsets, bases = self.offsets.values, self._all["base"][self._site_of.values]
            self._until, self._version = np.where(offsets > ALWAYS, bases + offsets, ALWAYS), self._keys.version
        return self._until

    def together(self, patience: int) -> int:
        if not patience:
            return int(self._sites["top"].max())
        moments = np.maximum(self._sites["slowest"], self._sites["front"] - patience)
        return int(moments.min(initial=moments.max(), where=self._sites["waited"] < patience))

    def present(self) -> int:
        heard = self._sites["earlier"][self._sites["base"] > ALWAYS]
        return int(heard.min()) if len(heard) else ALWAYS

    def face(self, site: str) -> ClockFace:
        return ClockFace(*self._sites[self._places[site]].item()[: len(ClockFace._fields)])

    def save(self) -> Any:
        return dict(zip(self._places, self._sites.tolist(), strict=False)), self._heard

    def load(self, saved: Any) -> None:
        sites, self._heard = saved
        for site in sites.keys() & self._places.keys():
            self._sites[self._places[site]] = tuple(sites[site])
        self._version = -1
