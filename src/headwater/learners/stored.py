"""Models on their way into the store, and out of it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from headwater.core.batch import Ints
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError
from headwater.core.keys import KEYLESS
from headwater.core.state import Entry, Fixed, Layout, Saved, State, without_slot
from headwater.core.times import to_datetime, wall_clock
from headwater.learners.protocol import Problem
from headwater.learners.registry import MODELS
from headwater.store.checkpoint import Checkpoint, write_checkpoint
from headwater.store.models import ModelStore


class About(BaseModel):
    """All that is needed to set a stored model up again."""

    step: str
    target: str | None
    model: dict[str, Any]
    per: Literal["key", "fleet"]
    top: int | None = None
    features: list[str]
    classes: int = 0
    labels: list[bool | float | str] = []
    texts: list[str] = []
    """The labels that are text, if they were not known in advance."""
    keys: list[str] = [KEYLESS]
    layouts: dict[str, str] = {}
    scores: dict[str, float] = {}
    saved: str = ""

    @classmethod
    def read(cls, store: ModelStore, name: str, version: int) -> "About":
        try:
            return cls.model_validate(store.read(name, version, arrays=False).about)
        except ValidationError:
            raise HeadwaterError(f'version {version} of "{name}" in {store.folder} is no model') from None

    @property
    def problem(self) -> Problem:
        return Problem(self.features, self.classes, self.labels)


def write_model(store: ModelStore, name: str, about: About, layout: Layout, state: State, slots: Ints) -> int:
    """`slots` are those of `about.keys`. Returns the new version."""
    arrays = {
        f"{part}/{label}": array
        for part, entry in layout.items()
        for label, array in entry.save(state[part], slots).items()
    }
    layouts = {part: entry.describe() for part, entry in layout.items()}
    about = about.model_copy(update={"layouts": layouts, "saved": f"{to_datetime(wall_clock()):%Y-%m-%dT%H:%M:%SZ}"})
    return store.add(name, Checkpoint(about.model_dump(), arrays))


def erase_from_models(store: ModelStore, key: str) -> list[str]:
    """Take a device's own model out of every version, and list those."""
    found = []
    for name, version in [(own, number) for own in store.names() for number in store.versions(own)]:
        if key in (about := About.read(store, name, version)).keys:
            parts: dict[str, Saved] = {}
            for path, array in store.read(name, version).arrays.items():
                parts.setdefault(path.rpartition("/")[0], {})[path.rpartition("/")[2]] = array
            rest = {part: without_slot(saved, about.keys.index(key), len(about.keys)) for part, saved in parts.items()}
            about.keys.remove(key)
            arrays = {f"{part}/{label}": array for part, saved in rest.items() for label, array in saved.items()}
            write_checkpoint(store.file(name, version), Checkpoint(about.model_dump(), arrays))
            found.append(f"{name}@{version}")
    return found


class Stored:
    """One version. A key's model is copied into the step's state when that key is first met."""

    layout: Layout = {"loaded": Fixed(bool)}

    def __init__(self, store: ModelStore, reference: str, context: Context) -> None:
        self.store, self.context = store, context
        self.name, self.version = store.find(context.loaded.get(reference, reference))
        context.loaded[reference] = f"{self.name}@{self.version}"
        self.about = About.read(store, self.name, self.version)
        code = MODELS.find(str(self.about.model.get("type")))
        if code is None or not code.storable or code.names_code(self.about.model):
            raise HeadwaterError(f'"{self.name}" cannot be loaded, since it would run code or is of an unknown type')
        for text in self.about.texts:
            context.texts.code(text)
        self._places = {key: place for place, key in enumerate(self.about.keys)}

    def bind(self, layout: Mapping[str, Entry]) -> None:
        if any(self.about.layouts.get(part, entry.describe()) != entry.describe() for part, entry in layout.items()):
            raise HeadwaterError(f'the model "{self.name}" does not fit this version of headwater. Train it again')
        self._layout = {part: entry for part, entry in layout.items() if part in self.about.layouts}

    def fill(self, state: State, owners: Ints) -> None:
        new = np.unique(owners[~state["loaded"][owners]])
        state["loaded"][new] = True
        if found := [(slot, self._places[key]) for slot, key in self._named(new) if key in self._places]:
            slots, places = np.array(found, np.int64).T.copy()
            for part, entry in self._layout.items():
                entry.load(state[part], slots, entry.save(self._state[part], places))

    def _named(self, slots: Ints) -> Sequence[tuple[int, str]]:
        return list(zip(slots.tolist(), self.context.keys.names[slots], strict=True))

    @cached_property
    def _state(self) -> State:
        arrays, count, state = self.store.read(self.name, self.version).arrays, len(self.about.keys), {}
        for part, entry in self._layout.items():
            saved: Saved = {path.rpartition("/")[2]: a for path, a in arrays.items() if path.rpartition("/")[0] == part}
            state[part] = entry.grown(None, count)
            entry.load(state[part], np.arange(count), saved)
        return state
