"""The features that a model of the user's choice gets for each cell of a forecast."""

from collections.abc import Sequence

import numpy as np

from headwater.core.batch import Floats
from headwater.core.errors import SettingError, suggest
from headwater.core.sun import FEATURES as SUN
from headwater.core.times import DAY, HOUR
from headwater.models.agenda import HOLIDAY, WORKING, Agenda
from headwater.models.default import history

GROUPS = ("measurements", "history", "weather", "forecasts", "calendar")

_CALENDAR = ("time_of_day", "day_sine", "day_cosine", "day_of_week", "free_day", "holiday")
_NEARBY = {"": 0, "_before": -2, "_after": 2}  # steps: forecasts are often early or late


class Table:
    def __init__(self, future: Sequence[str], measured: Sequence[str], has_sun: bool) -> None:
        """The names of other streams' columns. The sun's features follow the future ones in an agenda."""
        self.future, self.measured, self.sun = future, measured, SUN if has_sun else ()
        self.groups = {
            "measurements": ["last", "lead"],
            "history": [name for name in history.FEATURES if name != "last"],
            "weather": list(measured),
            "forecasts": [name + suffix for name in future for suffix in _NEARBY],
            "calendar": [*_CALENDAR, *self.sun],
        }

    def names(self, wanted: Sequence[str] | None) -> list[str]:
        """From names of features and of groups."""
        known = {name: [name] for names in self.groups.values() for name in names} | self.groups
        if len(known) < len(GROUPS) + sum(map(len, self.groups.values())):
            raise SettingError("with", "a column's name, after its stream's, is that of another feature. Rename it")
        for name in set(wanted or ()) - known.keys():
            raise SettingError("features", f'there is no feature or group "{name}". {suggest(name, [*GROUPS, *known])}')
        return list(dict.fromkeys(name for item in wanted or GROUPS for name in known[item]))

    def samples(self, agenda: Agenda, names: Sequence[str], relative: bool) -> Floats:
        """Indexed [question, feature], with the size last in which `relative` features of the readings are given."""
        cells, issues = agenda.questions, agenda.issues
        issue = np.repeat(np.arange(len(issues)), issues["count"])
        size = np.where(agenda.history["size"] > 0, agenda.history["size"], 1.0) if relative else np.ones(len(cells))
        angle, first = 2 * np.pi * (cells["clock"] + 1) / DAY, issues["first"][issue]
        calendar = (cells["clock"] + 1) / HOUR, np.sin(angle), np.cos(angle), cells["weekday"] + 1
        columns = {
            **{name: agenda.history[name] / size for name in history.FEATURES},
            "lead": (cells["time"] - issues["moment"][issue]) / HOUR,
            **dict(
                zip(_CALENDAR, (*calendar, cells["day_type"] != WORKING, cells["day_type"] == HOLIDAY), strict=True)
            ),
            **dict(zip(self.measured, agenda.measured[:, issue], strict=True)),
            **dict(zip(self.sun, agenda.future[len(self.future) :], strict=True)),
        }
        for suffix, steps in _NEARBY.items():
            places = np.clip(np.arange(len(cells)) + steps, first, first + issues["count"][issue] - 1)
            columns |= {name + suffix: agenda.future[c, places] for c, name in enumerate(self.future)}
        return np.ascontiguousarray(np.array([*(columns[name] for name in names), size], float).T)
