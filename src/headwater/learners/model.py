"""A step's model, as its settings describe it: chosen or loaded, for each key or for the fleet, and perhaps saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
from pydantic import Field

from headwater.core.batch import Floats, Ints
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError
from headwater.core.settings import Settings
from headwater.core.state import Layout, Single, State
from headwater.core.times import MINUTE
from headwater.learners.guarded import Guarded
from headwater.learners.protocol import Problem
from headwater.learners.registry import Choice
from headwater.learners.stored import About, Stored, write_model
from headwater.models.judging import Tickets
from headwater.models.tasks import Tasks
from headwater.store.models import ModelStore

FLEET_PATIENCE = MINUTE
"""Live, how long a model for the fleet waits for the slowest device."""


class ModelSettings(Settings):
    model: Choice = None
    """A [model](models.md): its type, or a mapping with `type` and its settings."""
    per: Literal["key", "fleet"] = "key"
    """Whether each device has its own model, or all share one."""
    top: int | None = Field(None, ge=1)
    """After 1,000 labels, keep only this many features: those that told most about them."""
    training: bool = False
    """Add the stream `NAME.training`: each label with the features from which it was predicted."""
    save: str | None = None
    """When the run ends, add the model to the store as a new version of this name."""
    load: str | None = None
    """Start from a stored model, as `NAME` for its latest version or as `NAME@3`. It brings its own `model`, `per`,
    `top` and `features`."""
    frozen: bool = False
    """Use the loaded model as it is, and learn nothing more."""


def stored_model(settings: ModelSettings, step: str, context: Context) -> Stored | None:
    if not settings.load:
        if ":" in str((settings.model or {}).get("estimator")):
            context.require_trust("code, or an estimator that is not in the store", "model")
        if settings.frozen:
            raise SettingError("frozen", "a model that never learns must come from the store. Name it in `load`")
        return None
    for name in sorted(settings.model_fields_set & {"model", "per", "top", "features", "classes"}):
        raise SettingError(name, f"the stored model has its own `{name}`. Leave that out")
    with _blaming("load"):
        stored = Stored(_store_of(context), settings.load, context)
    if stored.about.step != step:
        raise SettingError("load", f'"{stored.name}" is a model for {stored.about.step} steps')
    return stored


class Model:
    def __init__(self, settings: ModelSettings, about: About, stored: Stored | None, context: Context) -> None:
        self.about, self.stored, self.context, self._name = about, stored, context, settings.save
        self.guarded = Guarded(about.model, about.problem, about.top, settings.frozen, context)
        self.for_fleet = about.per == "fleet"
        self.undivided = bool(settings.save) or hasattr(self.guarded.learner, "service")
        owned = {**self.guarded.owned, **(stored.layout if stored else {})}
        if self.for_fleet and not self.guarded.learner.is_baseline:
            owned = {name: Single(entry) for name, entry in owned.items()}
        self.layout: Layout = {**self.guarded.layout, **owned}
        self.depends_on = self.guarded.learner.depends_on, stored and stored.about.saved, stored and stored.version
        self._store = _store_of(context)
        if stored:
            with _blaming("load"):
                stored.bind(self.guarded.owned)
        if settings.save or context.state:
            with _blaming("model"):
                self.guarded.learner.check_saving()
        if settings.save:
            if not self.guarded.learner.storable:
                raise SettingError("save", f"a model of type {about.model['type']} cannot go into the store")
            with _blaming("save"):
                self._store.check_name(settings.save)

    @staticmethod
    def describe(
        settings: ModelSettings, step: str, target: str | None, model: dict[str, Any], problem: Problem
    ) -> About:
        own = {"features": list(problem.features), "classes": problem.classes, "labels": list(problem.labels)}
        return About(step=step, target=target, model=model, per=settings.per, top=settings.top, **own)

    def owners(self, slots: Ints) -> Ints:
        """The fleet's model lies in the slot of the rows that have no key."""
        return np.zeros_like(slots) if self.for_fleet else slots

    def run(self, state: State, tasks: Tasks, tickets: Tickets) -> Floats:
        """The verdicts of `judging`."""
        if self.stored:
            self.stored.fill(state, tasks.owner)
        return self.guarded.run(state, tasks, tickets)

    def conclude(self, state: State) -> list[str]:
        if not self._name:
            return []
        records = state["judge record"]
        slots = np.unique(self.owners(np.flatnonzero(records["asked"])))
        if not records["labels"].any():
            return [f'The model "{self._name}" was not saved, since it has learned nothing.']
        texts, classes = self.context.texts.by_code, np.unique(state["screen classes"][slots])
        about = self.about.model_copy(
            update={
                "model": self.guarded.learner.for_store(self.about.model),
                "keys": self.context.keys.names[slots].tolist(),
                "texts": [texts[code] for code in classes.tolist() if code in texts],
                "scores": self.guarded.scores(state),
            }
        )
        version = write_model(self._store, self._name, about, self.guarded.owned, state, slots)
        return [f'The model was saved as "{self._name}@{version}" in {self._store.folder}.']


def _store_of(context: Context) -> ModelStore:
    return ModelStore(context.path(context.models))


@contextmanager
def _blaming(setting: str) -> Iterator[None]:
    try:
        yield
    except HeadwaterError as error:
        raise SettingError(setting, str(error)) from None
