"""A shard's checkpoints, which hold only the devices that have changed, and are taken while it goes on working.

A round begins at a position of the input log. There it saves the little that all devices share, and the sources'
gates. The steps' state follows slice by slice, each at the position that the log has reached by then. A restart
replays from where the round began, and loads each slice as it passes that position. Until then those devices have a
wrong state. That does no harm: a replay gives out nothing, and no device of a shard depends on another.
"""

import io
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from headwater.connectors.failures import UnavailableError
from headwater.core.batch import NO_INTS, Ints
from headwater.core.errors import DamagedError, HeadwaterError
from headwater.core.state import Saved, from_bytes
from headwater.live.processor import Processor
from headwater.store.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from headwater.store.staging import files_in, write_durably

SLICE_BYTES = 16 * 2**20
_FIRST_SLICE = 64  # devices


class Slice(msgspec.Struct):
    name: str
    number: int
    position: int
    devices: int
    size: int


class Round(msgspec.Struct):
    """With the slices of earlier rounds that it still needs."""

    position: int
    about: dict[str, Any]
    head: str
    """The file of the gates, and of the rows that wait before them."""
    first: int
    """The number of its own first slice."""
    gone: dict[str, int]
    """Forgotten devices, each with the last slice that may hold it."""
    slices: list[Slice] = []
    devices: int = 0


def read_file(path: Path) -> Checkpoint:
    try:
        return read_checkpoint(path, file=io.BytesIO(path.read_bytes()))
    except FileNotFoundError:
        raise DamagedError(f"the checkpoint {path} is missing. Restore it, or start with a new state folder") from None


def write_file(path: Path, content: Checkpoint) -> int:
    """It gives the size."""
    save_checkpoint(file := io.BytesIO(), content)
    try:
        write_durably(path, file.getvalue())
    except HeadwaterError as error:
        raise UnavailableError(str(error)) from error
    return file.tell()


def read_round(path: Path) -> Round:
    return msgspec.convert(read_file(path).about["round"], Round)


class Slices:
    def __init__(self, folder: Path, processor: Processor, shared: Collection[str], wake: Callable[[], None]) -> None:
        self._folder, self._processor, self._engine, self._wake = folder, processor, processor.engine, wake
        self._sources, self._shared = list(processor.plan.readers), processor.plan.readers.keys() & set(shared)
        keys = self._engine.keys
        self._changed = self._engine.graph.changed = keys.derive(lambda _: 1)
        self._home = keys.derive(lambda _: -1)
        """The number of the slice that has each device's state."""
        self._engine.on_drop = self._dropped
        self._slices, self._gone, self._number = list[Slice](), dict[str, int](), 0
        self._due: deque[Slice] = deque()
        self._writer, self._writing = ThreadPoolExecutor(1), list[Future[None]]()
        self._waiting, self._at_once, self._texts = NO_INTS, _FIRST_SLICE, 0
        self._ending, self._needed = "", set[str]()
        self.round: Round | None = None
        """While one is under way."""
        self.bytes, self.longest_pause = 0, 0.0
        self._engine.snapshot([])  # its kernels would otherwise be loaded in the first pause

    def load(self, saved: Round) -> None:
        """As far as the round's position. The rest comes with `load_due`."""
        engine, self._slices, self._gone = self._engine, list(saved.slices), dict(saved.gone)
        engine.keys.reserve(saved.devices)  # growing step by step would leave holes in the heap
        self._number, self._due = saved.slices[-1].number + 1, deque(s for s in saved.slices if s.number >= saved.first)
        for own in (own for own in saved.slices if own.number < saved.first):
            self._load(own)
        slots = {key: engine.keys.slots[key] for key in saved.gone.keys() & engine.keys.slots.keys()}
        engine.drop(np.array([s for key, s in slots.items() if self._home.values[s] <= saved.gone[key]], np.int64))
        about, arrays = read_file(self._folder / saved.head)
        engine.restore(arrays, self._sources)
        self._processor.load(about, arrays)
        for name, clocks in engine.own.items():  # ticks count as no change, since the last one makes up for all
            clocks.tick(about["ticked"][name])

    def load_due(self) -> None:
        """Before each record of the replay, and after the last."""
        while self._due and self._due[0].position <= self._processor.position:
            self._load(self._due.popleft())

    def begin(self, about: dict[str, Any], everything: bool = False) -> None:
        began, engine, homes = time.monotonic(), self._engine, self._home.values
        engine.prune_texts()
        # A slice that is mostly out of date, or small, is saved again, so that its file can go.
        held = np.bincount(self._homes_in_use(), minlength=self._number)
        sparse = [
            own.number
            for own in self._slices
            if everything or own.size * held[own.number] / own.devices < max(own.size / 2, SLICE_BYTES / 4)
        ]
        shared = np.unique(np.concatenate([[0], *map(engine.seen_by, self._shared)]))
        changed = np.flatnonzero((self._changed.values > 0) | np.isin(homes, sparse))
        self._waiting = np.setdiff1d(self._in_use(changed), shared, assume_unique=True)
        own, arrays = self._processor.save_waiting()
        arrays |= engine.snapshot(engine.keys.names[self._waiting], only=self._sources)
        ticked = {name: clocks.ticked for name, clocks in engine.own.items()}
        head = self._write(own | {"ticked": ticked}, arrays)
        self.round = Round(self._processor.position, about, head, self._number, dict(self._gone))
        self._texts = len(engine.plan.context.texts.by_code)
        self._save(shared, began)

    @property
    def is_writing(self) -> bool:
        return not all(own.done() for own in self._writing)

    def go_on(self) -> str | None:
        """Save the next slice. At the end of the round, give the name of the file that stands for it."""
        assert self.round
        while self._writing:
            self._writing.pop().result()
        if len(self._waiting):
            slots, self._waiting = self._waiting[: self._at_once], self._waiting[self._at_once :]
            self._save(self._in_use(slots), time.monotonic())
            return None
        if self._ending:
            name, self._ending, self.round = self._ending, "", None
            return name
        needed = set(np.unique(self._homes_in_use()).tolist())
        self._slices = [own for own in self._slices if own.number in needed]
        self._gone = {key: last for key, last in self._gone.items() if last >= self._slices[0].number}
        self.round.gone = {key: last for key, last in self.round.gone.items() if last >= self._slices[0].number}
        self.round.slices, self.round.devices = self._slices, len(self._engine.keys.slots)
        self._ending = self._write({"round": msgspec.to_builtins(self.round)}, {})
        self._needed = {self._ending, self.round.head, self.round.about["plan"], *(own.name for own in self._slices)}
        return None

    def needless(self) -> list[Path]:
        """The files that the last round does not need. Look before the commit that names it, and delete them
        afterwards: a worker that has been replaced never gets that far, so it cannot delete its successor's."""
        return [path for path in files_in(self._folder) if path.name not in self._needed]

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)

    def _save(self, slots: Ints, began: float) -> None:
        if len(slots):
            arrays = self._engine.snapshot(self._engine.keys.names[slots], texts_from=self._texts)
            size = sum(array.nbytes for array in arrays.values())
            self._slices.append(
                Slice(self._write({}, arrays), self._number, self._processor.position, len(slots), size)
            )
            self._home.values[slots], self._changed.values[slots] = self._number, 0
            self._number, self._at_once = (
                self._number + 1,
                max(1, min(8 * self._at_once, SLICE_BYTES * len(slots) // size)),
            )
        self.longest_pause = max(self.longest_pause, time.monotonic() - began)

    def _write(self, about: dict[str, Any], arrays: Saved) -> str:
        def write() -> None:
            self.bytes += write_file(self._folder / name, Checkpoint(about, arrays))

        name = f"{uuid.uuid4().hex}.npz"
        self._writing.append(self._writer.submit(write))
        self._writing[-1].add_done_callback(lambda _: self._wake())
        return name

    def _load(self, own: Slice) -> None:
        arrays = read_file(self._folder / own.name).arrays
        self._engine.restore(arrays)
        slots = self._engine.keys.slots_of(from_bytes(arrays["engine"])["keys"])
        self._home.values[slots], self._changed.values[slots] = own.number, 0

    def _dropped(self, slots: Ints) -> None:
        names, pinned = self._engine.keys.names, self._engine.keys.pinned
        for slot in slots.tolist():
            self._gone |= {names[slot]: self._number - 1} if self._home.values[slot] >= 0 else {}
            self._home.values[slot], self._changed.values[slot] = -1, slot in pinned

    def _homes_in_use(self) -> Ints:
        homes = self._home.values[self._engine.keys.in_use()]
        return homes[homes >= 0]

    def _in_use(self, slots: Ints) -> Ints:
        return slots[np.not_equal(self._engine.keys.names[slots], None)]  # type: ignore[call-overload]
