from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from headwater.core import held, queues
from headwater.core.batch import Batch, Ints, run_end
from headwater.core.context import Context
from headwater.core.kernel import kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.queues import Arrays
from headwater.core.schema import Column, Schema
from headwater.core.state import TIMER, Ragged, State
from headwater.core.times import NEVER, SILENCE


class JoinActuals(Operator):
    """Holds forecasts back until it can add what came true. A run on files puts it before its outputs."""

    class Settings(StepSettings):
        actuals: str

        def reads(self) -> Mapping[str, str]:
            return {self.input: "input", self.actuals: "actuals"}

    layout = {"due": TIMER, "waiting": Ragged(), "early": Ragged()}

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        self.patience_for_readings = inputs[settings.actuals].delay + SILENCE
        self.outputs = {"out": self.joined(inputs[settings.input])}

    @staticmethod
    def joined(forecasts: Schema) -> Schema:
        return replace(forecasts.extended([("actual", Column())], "input"), actuals=None)

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        forecasts, actuals = inputs
        forecasts = forecasts.widened(1)
        forecasts.values[-1] = np.nan
        held.hold(state["waiting"], forecasts)
        # A reading stamped ahead of the clock can come before the last forecast for its time, so it is kept until then.
        held.hold(state["early"], actuals)
        actuals = held.release_all(state["early"], turn.slots, len(actuals.values))
        ready = np.empty(len(turn.slots), np.int64)
        _match(state["waiting"], state["due"], actuals, turn, self.patience_for_readings, ready)
        held.hold(state["early"], actuals.where(actuals.time > turn.until_of(actuals)))
        return {"out": held.release(state["waiting"], turn.slots, ready, len(forecasts.values))}


@kernel
def _match(waiting: Arrays, due: Ints, actuals: Batch, turn: Turn, patience: int, ready: Ints) -> None:
    """Write readings into the rows that wait for them, and count the leading rows that need wait no more."""
    start = 0
    for i in range(len(turn.slots)):
        slot = turn.slots[i]
        queue, end, reading = waiting[slot], run_end(actuals.slot, start, slot), start
        last = queue.shape[1] - 1
        ready[i], due[slot] = 0, NEVER
        for place in range(queues.head(queue), queues.tail(queue)):
            time = int(queue[place, held.TIME])
            # Times rise within an issue and step back at the next, so the right reading is never far.
            while reading > start and actuals.time[reading - 1] >= time:
                reading -= 1
            while reading < end and actuals.time[reading] < time:
                reading += 1
            if reading < end and actuals.time[reading] == time and actuals.known[reading] <= time + patience:
                queue[place, last] = actuals.values[0, reading]
            settled = reading < end or not np.isnan(queue[place, last]) or time + patience <= turn.until[i]
            if due[slot] == NEVER and (settled or turn.closing):
                ready[i] += 1
            elif due[slot] == NEVER:
                due[slot] = time + patience
        start = end
