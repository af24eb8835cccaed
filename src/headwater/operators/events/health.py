from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from headwater.core.batch import Batch, Floats, Ints
from headwater.core.context import Context
from headwater.core.keys import KEYLESS
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.settings import Several
from headwater.core.state import Fixed, State
from headwater.core.times import ALWAYS, NEVER
from headwater.models.health import sensor
from headwater.models.health.finding import FINDING, MISCOUNT
from headwater.models.health.rhythm import CALENDAR_REACH
from headwater.operators.events import checkup, diagnoses, events, silences
from headwater.operators.features.counters import COUNTER


class Health(Operator):
    """Finds broken sensors, with limits that it learns from each device.

    | `kind` | What was seen |
    |---|---|
    | `silent` | No rows for longer than the device ever pauses, or no values in one of its columns |
    | `outage` | Many devices fell silent together. It has the key `all`, and they get no events of their own |
    | `stuck` | One value, through hours in which it usually changes |
    | `noisy` | Values that jump to and fro far more than usual |
    | `drifting` | A level that has moved steadily for one to four weeks, to where it has not been |
    | `out of range` | Three values in a row far outside the range, one that is absurd, or a counter running back |
    | `wrong interval` | Rows come steadily, but more or less often than they did |
    | `wrong clock` | Stamps have moved against their arrival, or the daily pattern by two hours or more |

    An event is two rows with one `id`: the first when it opens, the second with its `end`. `detail` says what was seen
    and expected. `score` is 1 at the limit, and one more for each doubling, up to 10. A counter is judged by its rate.
    A fault that three or more columns share, and a third of those that vary, is one event without a `sensor`.
    Of a state only the range is checked, and with `reports: on_change` no device is silent or has an interval.

    ```yaml
    faults: {type: health, input: meters}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """The columns whose values are checked. By default, all numbers."""
        outages: bool = True
        """Whether devices that fall silent together give one event."""
        at_end: bool = False
        """When the data ends, repeat each open event with its present `detail` and `score`."""

    crosses_keys = True
    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        places = schema.numbers(settings.columns, "columns") if settings.columns or schema.numeric else {}
        places = {name: place for name, place in places.items() if schema.columns[name].type != "boolean"}
        self.context, self.periodic, self.at_end = context, not schema.on_change, settings.at_end
        self.sensors, self.labels, watched = list(places), [], []
        for name, place in places.items():
            kind = schema.columns[name].kind
            self.labels.append(f"The hourly rise in {name}" if kind == "counter" else name)
            watched.append((place, schema.filled(name), kind == "counter", kind == "state" or schema.on_change))
        self.watched = np.array(watched, checkup.WATCHED)
        self.alive = np.array([schema.index(name, "input") for name in schema.visible], np.int64)
        self.zones, self.zone_of = context.zones
        self.calendars, self.region_of = context.calendars()
        self.outputs = {"out": events.events_schema(schema)}
        self.layout = {
            "clock": Fixed(np.int64, start=ALWAYS),
            "outages": Fixed(silences.OUTAGE_SO_FAR, (silences.MOST_OUTAGES * settings.outages,)),
            "contacts": Fixed(silences.CONTACT, start=silences.NO_CONTACT),
            "earliest": silences.Earliest(),
            "devices": Fixed(checkup.DEVICE),
            "sensors": Fixed(sensor.SENSOR, (len(places),)),
            "counters": Fixed(COUNTER, (len(places),)),
            "findings": Fixed(FINDING, (checkup.OWN_FINDINGS + len(places) * sensor.FINDINGS,)),
        }

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        memory = checkup.Memory(*(state[name] for name in checkup.Memory._fields))
        calendars = self.calendars.flags(np.concatenate([rows.time - CALENDAR_REACH, rows.time + CALENDAR_REACH]))
        places = self.zones, self.zone_of.values, calendars, self.region_of.values
        setup, repeat = checkup.Setup(self.watched, self.alive, self.periodic, *places), self.at_end and turn.ending
        found = checkup.examine(memory, setup, rows, self._arrivals(rows), int(turn.until[0]), turn.slots, repeat)
        return {"out": events.as_batch(found, self.name, self.context, self._words(found))} if len(found) else {}

    def excuse(self, state: State, slots: Ints, length: int) -> None:
        contacts, devices = state["contacts"], state["devices"]
        if not devices["lags"]["rows"][slots].any():
            return
        # One device that goes along moves the clock by which all are awaited.
        contacts["heard"] += length
        contacts["due"][contacts["due"] < NEVER] += length
        contacts["time"][slots] += length
        contacts["known"][slots] += length

    def _arrivals(self, rows: Batch) -> Ints:
        """Live, a row is known by its device's clock, which says nothing of whether that clock is right."""
        now = self.context.now() if rows.size else None
        return rows.known if now is None else np.full(rows.size, now)

    def _words(self, found: Floats) -> Iterator[events.Words]:
        keys = self.context.keys.names[found[:, events.SLOT].astype(np.int64)]
        for key, (cause, column, *facts) in zip(keys, found[:, events.CAUSE :].tolist(), strict=True):
            label, kind = self.labels[int(column)] if column >= 0 else "", diagnoses.KINDS[cause]
            device = "" if key == KEYLESS else key
            if column == checkup.JOINT_COLUMN:
                yield events.Words(f"joint {kind}", kind, diagnoses.joint_sentence(cause, device, facts))
                continue
            sensor = self.sensors[int(column)] if column >= 0 else None
            subject = " of ".join(filter(None, [sensor if cause == MISCOUNT else label, device])) or "The device"
            yield events.Words(f"{kind} {label}", kind, diagnoses.sentence(cause, subject, facts), sensor)
