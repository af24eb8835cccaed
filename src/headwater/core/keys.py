"""Devices' names and their slots, and the codes of text values."""

import hashlib
import heapq
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Ints
from headwater.core.errors import HeadwaterError
from headwater.core.schema import ColumnType
from headwater.core.times import to_datetime

KEYLESS = "all"
"""The key of rows that belong to no particular device. It always has slot 0."""

MOST_TEXTS = 1_000_000


class PerKey:
    """An integer for each slot that follows from the key's name, such as its zone. It is never saved."""

    def __init__(self, compute: Callable[[str], int]) -> None:
        self.compute = compute
        self.values: Ints = np.zeros(0, np.int64)


class Keys:
    """Gives each key a small number, its slot, by which all state is indexed."""

    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.names: NDArray[Any] = np.empty(0, object)
        self.pinned: set[int] = set()
        self.version = 0
        """Changes whenever a key comes or goes."""
        self._free: list[int] = []
        self._derived: list[PerKey] = []
        self._ranks = (-1, np.empty(0, np.int64))
        self.pin(KEYLESS)

    @property
    def capacity(self) -> int:
        return len(self.names)

    def slot(self, name: str) -> int:
        """The key's slot, which is a new one if the key is new."""
        slot = self.slots.get(name)
        if slot is None:
            if not self._free:
                self.reserve(self.capacity + max(8, self.capacity // 4))
            slot = self.slots[name] = heapq.heappop(self._free)
            self.names[slot] = name
            self.version += 1
            for derived in self._derived:
                derived.values[slot] = derived.compute(name)
        return slot

    def slots_of(self, names: Iterable[str]) -> Ints:
        return np.array([self.slot(name) for name in names], np.int64)

    def pin(self, name: str) -> int:
        """A slot that stays this key's for good, because the flow itself names the key."""
        slot = self.slot(name)
        self.pinned.add(slot)
        return slot

    def release(self, slots: Ints) -> None:
        self.names = self.names.copy()  # whoever still holds rows of these slots also holds their names
        for slot in set(slots.tolist()) - self.pinned:
            del self.slots[self.names[slot]]
            self.names[slot] = None
            heapq.heappush(self._free, slot)
        self.version += 1

    def in_use(self) -> Ints:
        return np.sort(np.fromiter(self.slots.values(), np.int64))

    def derive(self, compute: Callable[[str], int]) -> PerKey:
        derived = PerKey(compute)
        derived.values = np.array([0 if name is None else compute(name) for name in self.names], np.int64)
        self._derived.append(derived)
        return derived

    def ranks(self) -> Ints:
        """Each slot's place in the order of names. Unlike slots, that order is the same in every engine."""
        if self._ranks[0] != self.version:
            ranks = np.zeros(self.capacity, np.int64)
            ranks[[self.slots[name] for name in sorted(self.slots)]] = np.arange(len(self.slots))
            self._ranks = (self.version, ranks)
        return self._ranks[1]

    def reserve(self, capacity: int) -> None:
        old, extra = self.capacity, max(capacity - self.capacity, 0)
        self.names = np.concatenate([self.names, np.full(extra, None, object)])
        self._free += range(old, old + extra)
        for derived in self._derived:
            derived.values = np.concatenate([derived.values, np.zeros(extra, np.int64)])


def text_code(text: str) -> float:
    return float(int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest()) >> 3)  # 53 bits


class Texts:
    """Lets text travel in a float column. A code is a hash, so it means the same in every engine."""

    def __init__(self) -> None:
        self.by_code: dict[float, str] = {}

    def code(self, text: str) -> float:
        code = text_code(text)
        self.by_code[code] = text
        if len(self.by_code) > MOST_TEXTS:
            raise HeadwaterError(
                f"the text columns hold over {MOST_TEXTS:,} different values. Name them in the source's `ignore`"
            )
        return code

    def keep_only(self, arrays: Iterable[NDArray[Any]], constants: Iterable[float]) -> None:
        """Forget the texts whose codes occur in none of these arrays."""
        codes, kept = np.fromiter(self.by_code, float), set(constants)
        for array in arrays:
            for cells in [array[name] for name in array.dtype.names] if array.dtype.names else [array]:
                if cells.dtype == float:
                    kept.update(np.intersect1d(codes, cells).tolist())
        self.by_code = {code: text for code, text in self.by_code.items() if code in kept}

    def value(self, number: float, type_: ColumnType) -> Any:
        """The Python value that a cell stands for."""
        if number != number:
            return None
        if type_ == "text":
            return self.by_code[number]
        if type_ == "time":
            return to_datetime(int(number))
        return number if type_ == "number" else int(number) if type_ == "integer" else bool(number)
