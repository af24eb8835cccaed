"""An operator's memory: it declares a layout, and the engine grows, frees, saves and moves the slots."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np
from numba import types
from numba.typed import List
from numpy.typing import DTypeLike, NDArray

from headwater.core import queues
from headwater.core.batch import Floats, Ints
from headwater.core.errors import HeadwaterError
from headwater.core.kernel import kernel
from headwater.core.queues import Arrays
from headwater.core.times import NEVER

Saved: TypeAlias = dict[str, NDArray[Any]]
State: TypeAlias = dict[str, Any]

_MATRIX = types.float64[:, ::1]


class Entry(Protocol):
    """One named part of a layout."""

    def grown(self, data: Any, capacity: int) -> Any:
        """The data with fresh slots up to `capacity`. It is None at first."""

    def describe(self) -> str:
        """Its form, to tell whether saved data still fits."""

    def clear(self, data: Any, slots: Ints) -> None: ...

    def save(self, data: Any, slots: Ints) -> Saved: ...

    def load(self, data: Any, slots: Ints, saved: Saved) -> None: ...


Layout: TypeAlias = Mapping[str, Entry]


@dataclass(frozen=True)
class Fixed:
    """An array indexed [slot, *shape]. `start` is a fresh slot's value or, for records, their fields but zeros."""

    dtype: DTypeLike
    shape: tuple[int, ...] = ()
    start: float | Mapping[str, float | tuple[float, ...]] = field(default_factory=dict)

    def grown(self, data: NDArray[Any] | None, capacity: int) -> NDArray[Any]:
        grown, old = np.zeros((capacity, *self.shape), self.dtype), 0 if data is None else len(data)
        if data is not None:
            grown[:old] = data
        if self.start:  # zeros take no memory until their slot is used
            grown[old:] = self._fresh()
        return grown

    def describe(self) -> str:
        return f"{np.dtype(self.dtype).descr} {list(map(int, self.shape))}"

    def clear(self, data: NDArray[Any], slots: Ints) -> None:
        data[slots] = self._fresh()

    def save(self, data: NDArray[Any], slots: Ints) -> Saved:
        return {"values": data[slots]}

    def load(self, data: NDArray[Any], slots: Ints, saved: Saved) -> None:
        data[slots] = saved["values"]

    def _fresh(self) -> NDArray[Any]:
        fresh = np.zeros((1, *self.shape), self.dtype)
        if isinstance(self.start, Mapping):
            for name, value in self.start.items():
                fresh[name] = value
        else:
            fresh[...] = self.start
        return fresh


TIMER = Fixed(np.int64, start=NEVER)
"""Under the name "due", this asks the engine for a step whenever a slot's clock reaches the value."""


@dataclass(frozen=True)
class Ragged:
    """A list of float matrices, indexed [slot * per_slot + i], which kernels replace by others of any shape.

    A fresh one is a single row of zeros, which is also an empty queue.
    """

    per_slot: int = 1

    def grown(self, data: Arrays | None, capacity: int) -> Arrays:
        data = _new_list() if data is None else data
        _extend(data, capacity * self.per_slot)
        return data

    def describe(self) -> str:
        return f"{self.per_slot} matrices"

    def clear(self, data: Arrays, slots: Ints) -> None:
        count = len(slots) * self.per_slot
        _unpack(data, self._places(slots), np.tile([1, 2], (count, 1)), np.zeros(2 * count))

    def save(self, data: Arrays, slots: Ints) -> Saved:
        shapes, cells = _pack(data, self._places(slots))
        return {"shapes": shapes, "cells": cells}

    def load(self, data: Arrays, slots: Ints, saved: Saved) -> None:
        if (saved["shapes"] < 0).any() or saved["shapes"].prod(axis=1).sum() != len(saved["cells"]):
            raise HeadwaterError("the saved state is damaged: its shapes do not match its values")
        _unpack(data, self._places(slots), saved["shapes"], saved["cells"])

    def _places(self, slots: Ints) -> Ints:
        return (slots[:, None] * self.per_slot + np.arange(self.per_slot)).ravel()


@dataclass(frozen=True)
class Objects:
    """A list with a Python value per slot, None at first. It is saved as JSON."""

    def grown(self, data: list[Any] | None, capacity: int) -> list[Any]:
        return (data or []) + [None] * (capacity - len(data or []))

    def describe(self) -> str:
        return "JSON"

    def clear(self, data: list[Any], slots: Ints) -> None:
        for slot in slots:
            data[slot] = None

    def save(self, data: list[Any], slots: Ints) -> Saved:
        values = [data[slot] for slot in slots]
        try:
            saved = as_bytes(values)
        except TypeError as error:
            raise HeadwaterError(f"its state cannot be saved: {error}. {_JSON_ONLY}") from error
        if not _has_text_keys(values):
            raise HeadwaterError(f"its state would change if it were saved. {_JSON_ONLY}")
        return {"json": saved}

    def load(self, data: list[Any], slots: Ints, saved: Saved) -> None:
        for slot, value in zip(slots, from_bytes(saved["json"]), strict=True):
            data[slot] = value


@dataclass(frozen=True)
class Packed(Objects):
    """A list with a Python value per slot, None at first, and the functions that turn one into bytes and back."""

    name: str
    pack: Callable[[Any], bytes]
    unpack: Callable[[bytes], Any]

    def describe(self) -> str:
        return self.name

    def save(self, data: list[Any], slots: Ints) -> Saved:
        packs = [b"" if data[slot] is None else self.pack(data[slot]) for slot in slots]
        return {"lengths": np.array([*map(len, packs)], np.int64), "bytes": np.frombuffer(b"".join(packs), np.uint8)}

    def load(self, data: list[Any], slots: Ints, saved: Saved) -> None:
        for slot, pack in zip(slots, np.split(saved["bytes"], saved["lengths"].cumsum())[:-1], strict=True):
            data[slot] = self.unpack(pack.tobytes()) if len(pack) else None


@dataclass(frozen=True)
class Single:
    """An entry that exists once for all keys. It has the keyless slot, is saved with that, and is never freed."""

    entry: Entry

    def grown(self, data: Any, capacity: int) -> Any:
        return self.entry.grown(None, 1) if data is None else data

    def describe(self) -> str:
        return f"one of {self.entry.describe()}"

    def clear(self, data: Any, slots: Ints) -> None:
        return

    def save(self, data: Any, slots: Ints) -> Saved:
        return self.entry.save(data, slots[slots == 0])

    def load(self, data: Any, slots: Ints, saved: Saved) -> None:
        self.entry.load(data, slots[slots == 0], saved)


def without_slot(saved: Saved, place: int, count: int) -> Saved:
    """What an entry has saved of `count` slots, less the one at a place."""
    if "values" in saved:
        return {"values": np.delete(saved["values"], place, 0)}
    if "json" in saved:
        return {"json": as_bytes([value for at, value in enumerate(from_bytes(saved["json"])) if at != place])}
    index, content = ("shapes", "cells") if "shapes" in saved else ("lengths", "bytes")
    kept = np.arange(len(saved[index])) // (len(saved[index]) // count) != place
    sizes = saved[index].reshape(len(kept), -1).prod(axis=1)
    return {index: saved[index][kept], content: saved[content][kept.repeat(sizes)]}


def bytes_in(data: Any) -> int:
    """Of an entry's data. Python's own objects do not count."""
    return data.nbytes if isinstance(data, np.ndarray) else 8 * _count_cells(data) if isinstance(data, List) else 0


@kernel
def _count_cells(data: Arrays) -> int:
    count = 0
    for place in range(len(data)):
        count += data[place].size
    return count


def pack_arrays(arrays: Saved) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def unpack_arrays(content: bytes) -> Saved:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


_JSON_ONLY = "Keep only numbers, text, lists, and dicts with text keys in it"


def _has_text_keys(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _has_text_keys(item) for key, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))


def as_bytes(value: object) -> NDArray[np.uint8]:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def from_bytes(data: NDArray[np.uint8]) -> Any:
    return json.loads(data.tobytes())


@kernel
def _new_list() -> Arrays:
    return List.empty_list(_MATRIX)


@kernel
def _extend(arrays: Arrays, length: int) -> None:
    while len(arrays) < length:
        arrays.append(queues.zeros(1, 2))


@kernel
def _pack(arrays: Arrays, places: Ints) -> tuple[Ints, Floats]:
    shapes = np.empty((len(places), 2), np.int64)
    total = 0
    for i in range(len(places)):
        shapes[i, 0], shapes[i, 1] = arrays[places[i]].shape
        total += shapes[i, 0] * shapes[i, 1]
    cells = np.empty(total)
    cell = 0
    for i in range(len(places)):
        for value in arrays[places[i]].flat:
            cells[cell] = value
            cell += 1
    return shapes, cells


@kernel
def _unpack(arrays: Arrays, places: Ints, shapes: Ints, cells: Floats) -> None:
    cell = 0
    for i in range(len(places)):
        array = arrays[places[i]] = np.empty((shapes[i, 0], shapes[i, 1]))
        for row in range(array.shape[0]):
            for column in range(array.shape[1]):
                array[row, column] = cells[cell]
                cell += 1
