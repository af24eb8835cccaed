"""Devices that fall silent: one by one, or many together in an outage."""

import numpy as np

from headwater.core.batch import Floats, Ints, Record, Records
from headwater.core.kernel import hot, part
from headwater.core.state import Saved
from headwater.core.times import ALWAYS, NEVER
from headwater.models.health.finding import OUTAGE, SILENT
from headwater.operators.events.events import added

HEARD, ALONE = 0, -1
"""A contact's status. Above zero, it is the place of the device's outage plus one."""

CONTACT = np.dtype(
    [
        ("status", "i8"),
        ("time", "i8"),  # of the last sign of life
        ("heard", "i8"),  # when that came, by the fleet's clock
        ("known", "i8"),  # and by its own, which may be behind
        ("step", "i8"),
        ("patience", "i8"),  # zero if no row is awaited
        ("due", "i8"),
        ("start", "i8"),  # of the silence
        ("said", "i8"),  # the time of the key's last event row
        ("told", "i8"),  # when that was known
        ("counted", "i8"),  # in the fleet's slot: when a large fleet's overdue devices were last counted
    ]
)
NO_CONTACT = {"due": NEVER, "said": ALWAYS, "told": ALWAYS, "counted": ALWAYS}

MOST_OUTAGES = 4
OUTAGE_SO_FAR = np.dtype([(name, "i8") for name in ("start", "devices", "missing", "fleet", "needed")])
"""It is open while it has devices."""

FLEET = 0
"""The slot of the key `all`, under which outages come."""

_FEWEST, _SHARE = 3, 0.3  # of the fleet
_MANY, _BY_CHANCE = 10, 0.01  # in a large fleet, this many devices beyond the share that may fail by chance
_OVER = 0.25  # of its devices: an outage ends when no more are missing
_HIGHEST_SCORE = 10.0
_BLOCK = 256  # slots
_LARGE, _COUNTS = 1000, 16  # a fleet of so many devices is counted at most so often within a device's patience


class Earliest:
    """An entry of a layout: for each block of slots, a moment before which none of them is due.

    It follows from the contacts, so it is not saved. `ALWAYS` has a block looked through again.
    """

    def grown(self, data: Ints | None, capacity: int) -> Ints:
        return np.full(-(-capacity // _BLOCK), ALWAYS, np.int64)

    def describe(self) -> str:
        return "nothing"

    def clear(self, data: Ints, slots: Ints) -> None:
        data[slots // _BLOCK] = ALWAYS

    def save(self, data: Ints, slots: Ints) -> Saved:
        return {"values": data[:0]}

    def load(self, data: Ints, slots: Ints, saved: Saved) -> None:
        self.clear(data, slots)


@part
def say(
    found: Floats, contacts: Records, slot: int, time: int, known: int, span: tuple[int, float], excess: float,
    cause: tuple[float, float, float, float, float],
) -> Floats:  # fmt: skip
    """Add an event's row. The score is 1 at a test's limit, and one more for each doubling."""
    # A backlog can come after the timer has spoken. Later steps rely on times that never go back.
    said = contacts[slot].said = max(contacts[slot].said, time)
    told = contacts[slot].told = max(contacts[slot].told, known)
    return added(found, slot, said, told, span[0], span[1], min(1 + np.log2(max(excess, 1.0)), _HIGHEST_SCORE), cause)


@hot
def expect(contacts: Records, earliest: Ints, slot: int, due: int) -> None:
    contacts[slot].due, earliest[slot // _BLOCK] = due, min(earliest[slot // _BLOCK], due)


@hot
def next_due(earliest: Ints) -> int:
    """No device is due before this moment."""
    due = NEVER
    for moment in earliest:
        due = min(due, moment)
    return due


@part
def time_out(found: Floats, contacts: Records, earliest: Ints, outages: Records, moment: int) -> tuple[Floats, int]:
    """Deal with any devices whose patience ends at this moment, and say when the next may be due."""
    slot = first = _due_from(contacts, earliest, moment, 0)
    while slot < len(contacts):
        _join_open(contacts[slot], outages)
        slot = _due_from(contacts, earliest, moment, slot + 1)
    slot = _due_from(contacts, earliest, moment, first)
    if slot < len(contacts) and contacts[FLEET].counted <= moment - contacts[slot].patience // _COUNTS:
        place = _begin_outage(contacts, outages, moment)
        if place >= 0:
            found = say_outage(found, contacts, outages[place], moment, np.nan)
    while slot < len(contacts):
        if contacts[slot].due == moment:
            found = fall_silent(found, contacts, slot, moment)
        slot = _due_from(contacts, earliest, moment, slot + 1)
    for block in range(len(earliest)):
        if earliest[block] <= moment:
            earliest[block] = NEVER
            for slot in range(block * _BLOCK, min((block + 1) * _BLOCK, len(contacts))):
                earliest[block] = min(earliest[block], contacts[slot].due)
    return found, next_due(earliest)


@hot
def _due_from(contacts: Records, earliest: Ints, moment: int, slot: int) -> int:
    """The first slot from this one on that is due at the moment, or one beyond the last."""
    while slot < len(contacts):
        if earliest[slot // _BLOCK] > moment:
            slot += _BLOCK - slot % _BLOCK
        elif contacts[slot].due == moment:
            break
        else:
            slot += 1
    return slot


@part
def fall_silent(found: Floats, contacts: Records, slot: int, moment: int) -> Floats:
    """Open a device's silence, or repeat it as it is by now."""
    contact = contacts[slot]
    waited = max(moment - contact.heard, contact.patience)
    if contact.status != ALONE:
        contact.status, contact.due, contact.start = ALONE, NEVER, contact.time + contact.step
    return _say_silence(found, contacts, slot, min(contact.known + waited, moment), waited, np.nan)


@part
def come_back(found: Floats, contacts: Records, outages: Records, slot: int, time: int, known: int) -> Floats:
    contact = contacts[slot]
    status, contact.status = contact.status, HEARD
    if status == ALONE:
        waited = max(known - contact.known, time - contact.time)
        return _say_silence(found, contacts, slot, known, waited, float(max(time, contact.start)))
    outages[status - 1].missing -= 1
    return found


@hot
def is_over(outage: Record) -> bool:
    return outage.devices > 0 and outage.missing <= _OVER * outage.devices


@part
def end_outages(found: Floats, contacts: Records, earliest: Ints, outages: Records, moment: int, every: bool) -> Floats:
    """Close those that are over, or every one. A device still missing gets its usual time, and then its own event."""
    for place in range(len(outages)):
        if is_over(outages[place]) or (every and outages[place].devices):
            found, outages[place].devices = say_outage(found, contacts, outages[place], moment, float(moment)), 0
            for slot in range(len(contacts)):
                if contacts[slot].status == place + 1:
                    contacts[slot].status = HEARD
                    expect(contacts, earliest, slot, moment + contacts[slot].patience)
    return found


@hot
def _join_open(contact: Record, outages: Records) -> None:
    """A device that reports seldom is missed later than the others."""
    for place in range(len(outages)):
        if outages[place].devices and abs(contact.heard - outages[place].start) < contact.patience:
            _join(contact, outages, place)
            return


@hot
def _join(contact: Record, outages: Records, place: int) -> None:
    contact.status, contact.due = place + 1, NEVER
    outages[place].devices += 1
    outages[place].missing += 1


@hot
def _is_overdue(contact: Record, moment: int) -> bool:
    return contact.due - moment < contact.patience // 2


@hot
def _begin_outage(contacts: Records, outages: Records, moment: int) -> int:
    """If enough devices are overdue, make them an outage and return its place. Otherwise -1."""
    fleet, overdue, last_heard, place = 0, 0, -NEVER, -1
    for free in range(len(outages)):
        place = place if outages[free].devices else free
    if place < 0:
        return -1
    for slot in range(len(contacts)):
        fleet += contacts[slot].due < NEVER
        if _is_overdue(contacts[slot], moment):
            overdue += 1
            last_heard = max(last_heard, contacts[slot].due - contacts[slot].patience)
    needed = int(np.ceil(max(_FEWEST, min(_SHARE * fleet, _MANY + _BY_CHANCE * fleet))))
    if overdue < needed:
        # Devices are overdue for half of their patience before they are due, so the next count is still in time.
        contacts[FLEET].counted = moment if fleet >= _LARGE else ALWAYS
        return -1
    outage = outages[place]
    outage.start, outage.missing, outage.fleet, outage.needed = last_heard, 0, fleet, needed
    for slot in range(len(contacts)):
        if _is_overdue(contacts[slot], moment):
            _join(contacts[slot], outages, place)
    return place


@part
def _say_silence(found: Floats, contacts: Records, slot: int, moment: int, waited: int, end: float) -> Floats:
    contact = contacts[slot]
    time = contact.time + waited if np.isnan(end) else int(end)
    cause = float(SILENT), -1.0, float(waited), float(contact.step), 0.0
    return say(found, contacts, slot, time, moment, (contact.start, end), waited / contact.patience, cause)


@part
def say_outage(found: Floats, contacts: Records, outage: Record, moment: int, end: float) -> Floats:
    cause = float(OUTAGE), -1.0, float(outage.devices), float(outage.fleet), float(moment - outage.start)
    return say(found, contacts, FLEET, moment, moment, (outage.start, end), outage.devices / outage.needed, cause)
