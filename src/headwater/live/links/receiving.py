"""Takes the entries that carriers offer into the input log, each once."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import polars as pl
from msgspec.structs import replace

from headwater.connectors.failures import UnavailableError
from headwater.connectors.live import Delivery, Feed
from headwater.core.errors import HeadwaterError
from headwater.core.schema import Schema
from headwater.core.times import ALWAYS, HOUR, LATEST, SECOND
from headwater.engine.links.parcels import MOST_ROWS, check_size, decode_entry, opened
from headwater.flow.part import Part
from headwater.formats.rejected import rejected_from_rows
from headwater.live.links.described import Described, Description
from headwater.store.folder import StateFolder


class Offer(msgspec.Struct, array_like=True, omit_defaults=True):
    """Without entries it only asks for a receipt."""

    sender: str
    site: str
    identity: str
    """Of the sender's log. Under a new one, the numbers start anywhere."""
    first: int = 0
    entries: list[bytes] = []
    behind: bool = False
    """Whether more are waiting."""
    oldest: bool = False
    """Whether the sender has none before these."""
    description: bytes = b""
    mark: Any = None
    """Where a sender that has no log of its own is with these entries. Receipts give it back."""


class Receipt(NamedTuple):
    next: int
    """The entry that it wants, or -1 for any."""
    check: int = 0
    """The checksum of the one before."""
    mark: Any = None


class Accepted(msgspec.Struct, array_like=True):
    """An offer's new entries, as the input log has them."""

    offer: Offer
    repeats: list[str]
    """The streams of a sender that has started over."""


def accepted_in(receipt: Any) -> list[Accepted]:
    return receipt if isinstance(receipt[0], Accepted) else msgspec.convert(receipt, list[Accepted])


class LinkFeed(Feed):
    impatient = True

    def __init__(self, part: Part, folder: StateFolder, position: Any, wake: Callable[[], None]) -> None:
        self._part, self._wake, self.described = part, wake, Described(part, folder)
        self._positions: dict[str, tuple[Any, ...]] = {name: tuple(own) for name, own in (position or {}).items()}
        """By sender and site: the identity, and a receipt."""
        self._sent_by: dict[str, list[str]] = {}
        """The streams of the senders that have described them to this run."""
        self._offers, self._answers = deque[tuple[Offer, Future[Receipt]]](), list[tuple[Offer, Future[Receipt]]]()
        self._closed = False
        self._built_for: dict[str, Schema] | None = None
        self.news = 0
        """Counts the descriptions that were news."""
        self.outdated = False
        """Whether the steps have been built for other columns than are now described. It then takes no more."""

    def built_for(self, schemas: dict[str, Schema]) -> None:
        self._built_for, self.outdated = schemas, self.described.differ_from(schemas)

    def offer(self, offer: Offer, trusted: bool = False) -> Future[Receipt]:
        """Any thread may call it. The receipt comes once the entries are on disk."""
        if not trusted:
            check_offer(offer)
        if self._part.fleet is None:
            offer.site = ""
        elif offer.site not in self._part.fleet:
            raise UnavailableError(f'it does not know of "{offer.site}" yet')
        self._offers.append((offer, answer := Future[Receipt]()))
        self._turn_away() if self._closed else self._wake()
        return answer

    def poll(self) -> Delivery | None:
        taken, notice, seen = [], "", set()
        while self._offers and not self.outdated and (name := _name(self._offers[0][0])) not in seen:
            if self._offers[0][0].description and self._learn(self._offers[0][0]):
                break
            self._answers.append(self._offers.popleft())
            offer, (identity, wanted, *_) = self._answers[-1][0], self._positions.get(name, ("", 0, 0))
            seen.add(name)
            if identity != offer.identity and name not in self._sent_by:
                continue  # its receipt will make the sender introduce itself
            skipped = wanted - offer.first if identity == offer.identity else 0
            if skipped < 0 and offer.oldest and offer.entries:
                notice, skipped = f"{-skipped:,} parcels of {name} are lost, since its sender no longer has them", 0
            if 0 <= skipped < len(offer.entries):
                new = replace(offer, first=offer.first + skipped, entries=offer.entries[skipped:], description=b"")
                taken.append(Accepted(new, self._sent_by[name] if identity not in ("", offer.identity) else []))
        if self._offers and not self.outdated:
            self._wake()
        self.unacknowledged = len(self._answers)
        return Delivery(receipt=taken, notice=notice) if taken else None

    def note(self, receipt: Any) -> None:
        for offer in (taken.offer for taken in accepted_in(receipt)):
            end, check = offer.first + len(offer.entries), zlib.crc32(offer.entries[-1])
            self._positions[_name(offer)] = offer.identity, end, check, offer.mark

    def position(self) -> Any:
        return dict(self._positions)

    def acknowledge(self) -> None:
        for offer, answer in self._answers:
            identity, *receipt = self._positions.get(_name(offer), ("", 0, 0))
            answer.set_result(Receipt(*receipt) if identity == offer.identity else Receipt(-1))
        self._answers, self.unacknowledged = [], 0

    def close(self) -> None:
        self._closed = True
        self._offers += self._answers
        self._turn_away()

    def _learn(self, offer: Offer) -> bool:
        """Say whether the run has to start again."""
        said = msgspec.json.decode(offer.description, type=Description)
        self._sent_by[_name(offer)] = list(said.streams)
        if self.described.add(offer.site, said):
            self.news += 1
            self.outdated = self._built_for is not None and self.described.differ_from(self._built_for)
        return self.outdated

    def _turn_away(self) -> None:
        with suppress(IndexError):
            while True:
                if not (answer := self._offers.popleft()[1]).done():
                    answer.set_exception(UnavailableError("it is starting again"))


def _name(offer: Offer) -> str:
    return f'"{offer.sender}"' + f' at "{offer.site}"' * bool(offer.site)


def check_offer(offer: Offer) -> None:
    """An entry that stopped the run would be in its log, and stop every restart too."""
    try:
        if offer.description:
            msgspec.json.decode(offer.description, type=Description)
        _open_all(offer.entries)
    except (ValueError, TypeError, LookupError, OverflowError, pl.exceptions.PolarsError) as error:
        raise HeadwaterError(f"a parcel of {_name(offer)} cannot be read: {error}") from None


def _open_all(entries: Iterable[bytes]) -> None:
    for parcel in (parcel for entry in entries for parcel in decode_entry(entry).parcels):
        if sum(map(check_size, parcel.rows.values())) > MOST_ROWS or parcel.ending:
            raise ValueError("it has too many rows, or would end the run")
        for rows in parcel.rows.values():
            opened(rows)
        for told in parcel.clocks.values():
            moments = [told.base + moment for moment in (0, *told.extent)] + [told.present_hours * HOUR]
            if not all(ALWAYS - LATEST <= moment <= 2 * LATEST for moment in moments):
                raise ValueError("its clock is out of range")
            if not all(abs(seconds or 0) * SECOND <= 4 * LATEST for seconds in told.offsets.values()):
                raise ValueError("a device's clock is out of range")
        if parcel.jump and not 0 <= parcel.jump.length <= LATEST:
            raise ValueError("its clock's jump is out of range")
        if parcel.rejected:
            rejected_from_rows(parcel.rejected)
