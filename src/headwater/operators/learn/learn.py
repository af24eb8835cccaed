from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from headwater.core import held
from headwater.core.batch import Batch, Floats, Ints, by_row
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema
from headwater.core.settings import Length, PositiveLength, Several
from headwater.core.state import TIMER, Fixed, Ragged, State
from headwater.core.times import NEVER, length_of
from headwater.core.zones import local_times
from headwater.learners.model import FLEET_PATIENCE, Model, ModelSettings, stored_model
from headwater.learners.protocol import Problem, training_table
from headwater.models import judging
from headwater.models.judging import NO_TICKET
from headwater.models.tasks import Tasks
from headwater.operators.learn import labels as pairing

USUAL_CLASSES, MOST_CLASSES = 8, 100


class Learn(Operator):
    """Predicts a number or a class for each row, and learns once the row's label is known. See [models](models.md).

    It adds `prediction`; `fallback`, which says that a baseline stood in; and the device's errors over about its last
    1,000 labels: `mae` and `rmse`, or `accuracy` and `f1`. For true and false, or two listed `classes`, `probability`
    is that of the second. Else `confidence` is that of the prediction. The stream `NAME.scored` has `prediction`,
    `actual` and `error` for each label.

    ```yaml
    dated: {type: calendar, input: meters, features: [time_of_day, weekend], lead: 3h}
    soon: {type: learn, input: dated, target: load, ahead: 3h}
    ```
    """

    class Settings(ModelSettings, StepSettings):
        target: str | None = None
        """The column that holds the labels. A loaded model needs none."""
        labels: str | None = None
        """The stream that has that column, with the same keys. By default, the input."""
        ahead: Length = "0s"
        """A row's label is the target's value this long after the row's time."""
        within: PositiveLength | None = None
        """The label is whether the target is true within this long after the row. With none, any row counts."""
        wait: Length | None = None
        """With `within`: how late such a row may be reported. From another stream, by default as long again."""
        tolerance: Length = "0s"
        """A label counts if it lies nearer to its time than half a step, or than this."""
        features: Several[str] | None = None
        """By default, all numbers; without the target, unless its value lies ahead."""
        task: Literal["regression", "classification"] | None = None
        """By default, text and true or false are classes, and numbers are not."""
        classes: list[bool | float | str] | None = Field(None, min_length=2, max_length=MOST_CLASSES)
        """All classes. By default, the first eight that are met."""
        most_waiting: int = Field(100_000, ge=1)
        """How many rows of a device may wait for their labels. Beyond that, the oldest are not learned."""

        def reads(self) -> Mapping[str, str]:
            return {self.input: "input"} | ({self.labels: "labels"} if self.labels not in (None, self.input) else {})

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema, source = inputs[settings.input], inputs[settings.labels or settings.input]
        schema.require_readings()
        if source.revised or source.keyed != schema.keyed:
            raise SettingError("labels", "the stream of labels must hold readings, and have keys just if the input has")
        stored, self.apart = stored_model(settings, "learn", context), len(settings.reads()) > 1
        self.labelled = bool(settings.target or (settings.within and self.apart))
        if not self.labelled and not stored and (settings.model or {}).get("type") != "http":
            raise SettingError("target", f"it needs a `target`. Choose from: {quoted(source.visible)}")
        target = source.index(settings.target, "target") if settings.target else -1
        if stored:
            about = stored.about
            if settings.target and not about.classes and source.columns[settings.target].type in ("text", "boolean"):
                raise SettingError(
                    "target", f'"{settings.target}" holds classes, and the stored model predicts numbers'
                )
        else:
            problem = _problem(settings, schema, source, self.apart)
            about = Model.describe(settings, "learn", settings.target, settings.model or {"type": "forest"}, problem)
        self.model = Model(settings, about, stored, context)
        self.rules = pairing.Rules(
            features=np.array([schema.numbers([name], "features")[name] for name in about.features], np.int64),
            target=target,
            filled=source.filled(settings.target) if settings.target else -1,
            ahead=length_of(settings.ahead),
            within=length_of(settings.within or "0s"),
            tolerance=length_of(settings.tolerance),
            wait=source.delay + length_of(settings.wait or (self.apart and settings.within) or "0s"),
            most=settings.most_waiting,
        )
        self.at_once = not self.labelled or not (self.apart or self.rules.ahead or self.rules.within)
        self.crosses_keys, self.patience = self.model.for_fleet, FLEET_PATIENCE
        self.also_depends_on, self.undivided, self.zones = self.model.depends_on, self.model.undivided, context.zones
        self.layout = dict(self.model.layout)
        if not self.at_once:
            self.layout |= {"device": Fixed(pairing.DEVICE, start=pairing.START), "waiting": Ragged(pairing.QUEUES)}
        if self.apart and not self.crosses_keys:
            self.layout |= {"due": TIMER, "labels to come": Ragged()}
        self._declare_outputs(settings, schema, source)

    def _declare_outputs(self, settings: Settings, schema: Schema, source: Schema) -> None:
        about = self.model.about
        label = Column("state", _type_of(about.labels, about.texts, settings, source)) if about.classes else Column()
        verdicts = {"prediction": (judging.PREDICTION, label)}
        verdicts |= (
            {"probability" if about.classes == 2 else "confidence": (judging.PROBABILITY, Column())}
            if about.classes
            else {}
        )
        verdicts |= {"fallback": (judging.FALLBACK, Column("state", "boolean"))}
        for place, name in enumerate(self.model.guarded.figure_names if self.labelled else (), judging.FIRST_FIGURE):
            verdicts[name] = place, Column()
        self.verdicts = [place for place, _ in verdicts.values()]
        self.outputs = {"out": schema.extended(((name, column) for name, (_, column) in verdicts.items()), "input")}
        later = replace(schema, columns={}, step=0, punctual=schema.punctual and self.at_once)
        self.outputs["scored"] = later.extended(
            {"prediction": label, "actual": label, "error": Column()}.items(), "input"
        )
        if settings.training:
            columns = [*((name, schema.columns[name]) for name in about.features), ("label", label)]
            self.outputs["training"] = later.extended(columns, "training")

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0]
        slot, time, known, asks, number, label, x = (
            self._at_once(rows) if self.at_once else self._paired(state, inputs, turn)
        )
        taught = np.flatnonzero(~np.isnan(label))
        lessons = slot[taught], time[taught], known[taught], time[taught]
        made = {"training": training_table(slot, time, known, x, label)} if "training" in self.outputs else {}
        local = local_times(self.zones[0], self.zones[1].values, slot, time + self.rules.ahead)
        tasks = Tasks(self.model.owners(slot), slot, local, known, asks, label.copy(), x)
        tickets = judging.Tickets(
            number, number - self.rules.most, label, np.ones(len(slot)), np.full(len(slot), np.nan)
        )
        verdicts = self.model.run(state, tasks, tickets)
        out = made["out"] = rows.widened(len(self.verdicts))
        out.values[len(rows.values) :] = verdicts[self.verdicts] if self.at_once else verdicts[self.verdicts][:, asks]
        said, actual = verdicts[judging.SAID, taught], label[taught]
        error = np.where(np.isnan(said), np.nan, said != actual) if self.model.about.classes else np.abs(said - actual)
        return made | {"scored": Batch(*lessons, np.array([said, actual, error]))}

    def _at_once(self, rows: Batch) -> tuple[Ints, Ints, Ints, np.ndarray, Ints, Floats, Floats]:
        """Each row brings its own label, if there is any."""
        rules = self.rules
        label = rows.values[rules.target].copy() if self.labelled else np.full(rows.size, np.nan)
        if rules.filled >= 0:
            label[rows.values[rules.filled] > 0] = np.nan
        x = by_row(rows.values, rules.features)
        return rows.slot, rows.time, rows.known, np.ones(rows.size, bool), np.full(rows.size, NO_TICKET), label, x

    def _paired(
        self, state: State, inputs: Sequence[Batch], turn: Turn
    ) -> tuple[Ints, Ints, Ints, np.ndarray, Ints, Floats, Floats]:
        rows, labels = inputs[0], inputs[-1]
        if "due" in self.layout:  # the labels' source may run ahead of the input's clock
            held.hold(state["labels to come"], labels)
            until = np.full_like(turn.until, NEVER - 1) if turn.closing else turn.until
            labels = held.release_known(state["labels to come"], turn.slots, until, len(labels.values), state["due"])
            held.trim(state["labels to come"], turn.slots, self.rules.most)
        slot, time, known = (np.concatenate(pair) for pair in zip(labels[:3], rows[:3], strict=True))
        order = np.lexsort((time, known) if self.crosses_keys else (time, known, slot))
        table = pairing.pair(pairing.Memory(state["device"], state["waiting"]), rows, labels, order, self.rules)
        slot, time, known, row, number = table[:, : pairing.LABEL].T.astype(np.int64, order="C")
        return slot, time, known, row >= 0, number, table[:, pairing.LABEL].copy(), table[:, pairing.FEATURES :].copy()

    def remarks(self, state: State) -> list[str]:
        remarks = self.model.guarded.remarks(state)
        if not self.at_once and 2 * (labels := state["judge record"]["labels"].sum()) < state["device"]["rows"].sum():
            cure = "Check that the labels have the rows' keys and times, or give a `tolerance`"
            remarks.append(f"Only {labels:,.0f} of {state['device']['rows'].sum():,} rows found their label. {cure}.")
        if not self.at_once and (late := state["device"]["too_late"].sum()):
            remarks.append(f"{late:,} labels came after their rows had been learned as false. Give a longer `wait`.")
        if self.rules.within and self.labelled and not state["judge tallies"][:, judging.ACTUAL, 1].any():
            remarks.append("No row was followed by a true label. Check that the labels have the rows' keys and times.")
        return remarks

    def conclude(self, state: State) -> list[str]:
        return self.model.conclude(state)


def _problem(settings: Learn.Settings, schema: Schema, source: Schema, apart: bool) -> Problem:
    type_ = source.columns[settings.target].type if settings.target else "number"
    gives_itself_away = not apart and not length_of(settings.ahead)
    features = settings.features or [
        name for name in schema.numeric if not (gives_itself_away and name == settings.target)
    ]
    if gives_itself_away and settings.target in features and not settings.within:
        raise SettingError("features", f'"{settings.target}" is the target itself. Leave it out, or look `ahead`')
    for name in (name for name in features if features.count(name) > 1):
        raise SettingError("features", f'it names "{name}" twice')
    if type_ == "time" or (type_ == "text" and (settings.within or settings.task == "regression")):
        raise SettingError("target", f'column "{settings.target}" holds {type_}, not numbers')
    logistic = (settings.model or {}).get("type") == "logistic"
    classifies = settings.classes or settings.within or logistic or type_ in ("text", "boolean")
    if settings.task == "regression" or not (classifies or settings.task):
        return Problem(features)
    if settings.within or type_ == "boolean":
        return Problem(features, 2, [False, True])
    labels = [_as_label(label, type_ == "text" or not settings.target) for label in settings.classes or ()]
    return Problem(features, len(set(labels)) or USUAL_CLASSES, list(dict.fromkeys(labels)))


def _as_label(label: bool | float | str, text: bool) -> bool | float | str:
    if isinstance(label, str) and not text:
        raise SettingError("classes", f'the target holds numbers, so "{label}" cannot be one of its classes')
    return f"{label:g}" if text and isinstance(label, float) else label


def _type_of(
    labels: Sequence[object], texts: Sequence[str], settings: Learn.Settings, source: Schema
) -> Literal["text", "boolean", "number"]:
    """Of the predicted classes."""
    own = source.columns[settings.target].type if settings.target and not settings.within else None
    known = "text" if texts or any(isinstance(label, str) for label in labels) else None
    if own and (labels or texts) and (own == "text") != bool(known):
        raise SettingError("target", f"it holds {own}s, and the model's classes are of another kind")
    return "text" if "text" in (own, known) else "boolean" if labels and isinstance(labels[0], bool) else "number"
