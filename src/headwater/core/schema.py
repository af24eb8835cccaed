"""What a stream's rows hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

from headwater.core.errors import SettingError, suggest

Kind: TypeAlias = Literal["gauge", "state", "amount", "counter"]
ValueType: TypeAlias = Literal["number", "integer", "boolean", "text"]
ColumnType: TypeAlias = Literal[ValueType, "time"]
"""Steps can also make columns of moments, such as an event's end."""

RESERVED = ("key", "time", "issued")


@dataclass(frozen=True)
class Column:
    kind: Kind = "gauge"
    type: ColumnType = "number"
    """How values leave headwater. Inside, all are floats, and a text is its code in `Texts`."""
    hidden: bool = False
    """For other steps and the report only. No sink writes it."""
    optional: bool = False
    """Whether a run on files leaves it out if it is empty."""


class Curves(NamedTuple):
    every: int
    """How often they are issued."""
    reach: int
    """How far each looks from then, or 0 if they cover some later span."""
    add_up: bool
    """Whether their values are amounts."""


@dataclass(frozen=True)
class Schema:
    columns: Mapping[str, Column]
    """In the order of a batch's `values`."""
    keyed: bool = True
    """Whether rows belong to devices. A keyless stream, such as one weather feed, applies to all."""
    revised: bool = False
    """Whether rows are forecasts, with an `issued` of their own."""
    ahead: bool = False
    """Whether all rows are known from the start."""
    delay: int = 0
    """The usual distance from a row's time to the moment at which it is known."""
    punctual: bool = True
    """Whether no row takes longer than `delay`, so that a timer can tell that an interval is complete."""
    repeats: bool = False
    """Whether a device may have several rows of the same time."""
    on_change: bool = False
    """Whether devices report only changes, so that a gap means "as before"."""
    step: int = 0
    """The distance between a device's rows, if the flow fixes it."""
    actuals: str | None = None
    """For headwater's own forecasts: the stream that says what came true. `.name` is an output of the same step."""
    in_step: bool = True
    """For headwater's own forecasts: whether those of all devices are issued at the same moments."""
    until: str | None = None
    """For headwater's own forecasts: the period whose total they are of."""
    curves: Curves | None = None
    """For headwater's own forecasts that are not of a period."""
    quantiles: tuple[float, ...] = ()
    """For headwater's own forecasts: the levels of its last columns."""
    total: str | None = None
    """For headwater's own forecasts: the key under which the sum of all devices comes."""

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def visible(self) -> list[str]:
        return [name for name, column in self.columns.items() if not column.hidden]

    @cached_property
    def names(self) -> list[str]:
        return list(self.columns)

    @cached_property
    def all_visible(self) -> bool:
        return len(self.visible) == self.width

    @cached_property
    def blank_row(self) -> dict[str, Any]:
        """The columns that users see, in their order."""
        return dict.fromkeys(["key", *(["issued"] if self.revised else []), "time", *self.visible])

    @cached_property
    def special_columns(self) -> list[tuple[str, ColumnType]]:
        """Those that users do not see as floats."""
        return [(name, column.type) for name, column in self.columns.items() if column.type != "number"]

    @property
    def numeric(self) -> list[str]:
        return [name for name in self.visible if self.columns[name].type not in ("text", "time")]

    @property
    def measures(self) -> list[str]:
        """The numeric columns without true and false, if there are such."""
        return [name for name in self.numeric if self.columns[name].type != "boolean"] or self.numeric

    def index(self, name: str, setting: str) -> int:
        """A column's place in `values`. If there is none, the error blames `setting`."""
        if name not in self.columns:
            raise SettingError(setting, f'there is no column "{name}". {suggest(name, self.visible)}')
        return self.names.index(name)

    def numbers(self, names: Iterable[str] | None, setting: str) -> dict[str, int]:
        """The places of some numeric columns, or of all."""
        places = {name: self.index(name, setting) for name in (self.numeric if names is None else names)}
        for name in places:
            if (type_ := self.columns[name].type) in ("text", "time"):
                raise SettingError(setting, f'column "{name}" holds {type_}, not numbers')
        if not places:
            raise SettingError(setting, "there is no column of numbers to work on")
        return places

    def extended(self, columns: Iterable[tuple[str, Column]], setting: str) -> "Schema":
        extended = dict(self.columns)
        for name, column in columns:
            if name in extended or name in RESERVED:
                raise SettingError(setting, f'it would add a column "{name}", but that name is taken')
            extended[name] = column
        return replace(self, columns=extended)

    def filled(self, name: str) -> int:
        """The place of the column that says which of its values are made up, or -1."""
        marks = [mark for mark in (filled_mark(name), f"{name}_filled") if mark in self.columns]
        return self.names.index(marks[0]) if marks else -1

    def of_step(self, step: str) -> "Schema":
        """The schema as other steps see it."""
        return replace(self, actuals=step + self.actuals) if self.actuals and self.actuals[0] == "." else self

    def require_readings(self) -> None:
        if self.revised:
            raise SettingError(
                "input", "its input holds forecasts, with several rows for each time. Bring them in with a fuse step"
            )


def filled_mark(column: str) -> str:
    """The name of the hidden column that is 1 where a step made up the value of `column`."""
    return f"{column} is filled"
