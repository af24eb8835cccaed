from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from headwater.core.batch import Batch, Ints
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.settings import Length, PositiveLength, Settings
from headwater.core.state import TIMER, Fixed, State
from headwater.core.times import ALWAYS, NEVER, length_of
from headwater.operators.events import alerts, events

MOST_RULES = 50


class Rule(Settings):
    """A limit on one column."""

    column: str | None = None
    """The column, if there are several."""
    above: float | None = None
    """The rule holds for larger values."""
    below: float | None = None
    """The rule holds for smaller values. With `above` too, it holds outside the two."""
    hysteresis: float = Field(0, ge=0)
    """Once the rule holds, the value must come back this far inside the limit to end that."""
    weight: float = 1
    """What the rule adds to the score while it holds."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.above is not None and self.below is not None and self.below > self.above:
            raise ValueError("with both limits a rule holds outside them, so `below` must be less than `above`")
        return self


class Threshold(Operator):
    """Adds up the weights of the rules that hold to a score, and gives alerts for high scores and for silent devices.

    An event is two rows with one `id`: the first when it opens, the second with its `end`. The other columns are `kind`
    (`threshold` or `silence`), `start`, `score` (at the end, the highest), `detail` and `sensor`. A missing value
    neither opens nor closes an alert. Other steps and sinks can read `NAME.scores`: the input with `score` and `alarm`,
    which marks an alert's first row. One rule's settings may stand in the step itself.

    ```yaml
    busy: {type: threshold, input: meters, column: load, above: 4, hysteresis: 0.5, silence: 3h}
    ```
    """

    class Settings(Rule, StepSettings):
        rules: list[Rule] = Field([], max_length=MOST_RULES // 2)
        """Several rules."""
        score: float | None = None
        """An alert is open while the score is at least this. By default, while any rule holds."""
        lasting: Length = Field("0s", alias="for")
        """An alert opens only with a reading that shows the score to have been high for this long."""
        silence: PositiveLength | None = None
        """An event opens when a device has sent no value for this long, unless its source has `reports: on_change`."""

    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        self.context, self.silence, self.columns = context, settings.silence, schema.names
        self.names, rules = _one_sided(settings, schema)
        self.rules = np.array(rules, alerts.RULE)
        silence = length_of(settings.silence) if settings.silence and not schema.on_change else 0
        least = -np.inf if settings.score is None else settings.score
        alive = np.array([schema.index(name, "input") for name in schema.visible], np.int64)
        self.limits = alerts.Limits(least, length_of(settings.lasting), silence, alive)
        self.state_depends_on = "nothing but its input's name"  # so an open alert closes under its id after an edit
        self.scores = events.Scores(schema)
        self.outputs = {"out": events.events_schema(schema), "scores": self.scores.schema}
        start = {"since": NEVER, "silent_since": NEVER, "said": ALWAYS, "peak": -np.inf}
        self.layout = {"due": TIMER, "device": Fixed(alerts.DEVICE, start=start)}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        scores = self.scores.blank(rows)
        found = alerts.watch(state["due"], state["device"], rows, turn, self.rules, self.limits, scores.values[-2:])
        if not len(found):
            return {"scores": scores}
        causes = found[:, events.CAUSE].astype(np.int64).tolist()
        words = {rules: self._words(rules) for rules in set(causes)}
        return {
            "scores": scores,
            "out": events.as_batch(found, self.name, self.context, map(words.__getitem__, causes)),
        }

    def excuse(self, state: State, slots: Ints, length: int) -> None:
        waiting = slots[state["due"][slots] < NEVER]
        state["due"][waiting] += length
        state["device"]["time"][waiting] += length

    def _words(self, rules: int) -> events.Words:
        if not rules:
            return events.Words("silence", "silence", f"no value for {self.silence or 'too long'}")
        holding = [place for place in range(len(self.names)) if rules >> place & 1]
        sensors = {self.columns[self.rules["column"][place]] for place in holding}
        detail = ", ".join(self.names[place] for place in holding)
        return events.Words("threshold", "threshold", detail, sensors.pop() if len(sensors) == 1 else None)


def _one_sided(settings: Threshold.Settings, schema: Schema) -> tuple[list[str], Sequence[tuple[float, ...]]]:
    """Each limit's name, and its fields as an `alerts.RULE`."""
    own = settings.model_fields_set & Rule.model_fields.keys()
    if own and settings.rules:
        raise SettingError(min(own), f"with `rules`, {quoted(own)} belongs inside each rule")
    if not (own or settings.rules or settings.silence):
        raise SettingError("rules", "it needs a limit: `above`, `below`, `rules` or `silence`")
    names, rules = [], []
    for place, rule in enumerate([settings] if own else settings.rules):
        setting = "column" if own else f"rules.{place}"
        columns = schema.numbers([rule.column] if rule.column else None, setting)
        if rule.above is None and rule.below is None:
            raise SettingError(setting, "a rule needs `above` or `below`")
        if len(columns) > 1:
            raise SettingError(setting, f"the limit could be on any of {quoted(columns)}. Name one as `column`")
        ((name, column),) = columns.items()
        for sign, word, limit in ((1, "above", rule.above), (-1, "below", rule.below)):
            if limit is not None:
                names.append(f"{name} {word} {limit:.12g}")
                rules.append((column, sign, sign * limit, sign * limit - rule.hysteresis, rule.weight))
    return names, rules
