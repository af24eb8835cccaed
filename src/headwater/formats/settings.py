"""The settings that say how to read a table of readings. Every source has them."""

from typing import Literal, Self

from pydantic import model_validator

from headwater.core.schema import Kind, ValueType
from headwater.core.settings import Length, PositiveLength, Settings, Several, Zone


class ColumnSettings(Settings):
    """What a column means."""

    kind: Kind | None = None
    """`gauge`, `state` (holds until it changes), `amount` (per interval) or `counter` (cumulative).
    By default numbers are gauges, and the rest are states."""
    type: ValueType | None = None
    """By default, what most of its values are."""
    min: float | None = None
    """Smaller values are rejected."""
    max: float | None = None
    """Larger values are rejected."""


class ReadingSettings(Settings):
    time: str | None = None
    """The column of time stamps. It is inferred where the table leaves no doubt."""
    key: Several[str] | None = None
    """The column or columns that name the device; `[]` if there is none. Inferred like `time`."""
    issued: str | None = None
    """In a table of forecasts, the column that says when each was made. Inferred like `time`."""
    arrived: str | None = None
    """A column with the moment at which each row became known, in place of `delay`."""
    delay: Length = "0s"
    """How long after its time, or after its issue, a row becomes known."""
    known_ahead: bool = False
    """All rows are known from the start, as with a tariff or a shift plan."""
    reports: Literal["regularly", "on_change"] = "regularly"
    """With `on_change` a gap means "unchanged": gauges hold, a counter's rise belongs to the bucket of its reading,
    and no device counts as silent."""
    stamp: Literal["end", "start"] = "end"
    """Whether a stamp is the end of the interval that its row covers, or the start."""
    interval: PositiveLength | None = None
    """With `stamp: start`, the length of that interval. It is inferred if all devices agree on it."""
    lateness: Length | None = None
    """For rows that arrive out of order: how long to hold them to put them in order. By default 10s for a live source
    whose rows bring their own stamps and no `arrived`; else 0s."""
    timezone: Zone | None = None
    """The zone of stamps without an offset. By default the device's, or the flow's."""
    time_format: str | None = None
    """For stamps that are not ISO 8601: a pattern like `%d/%m/%Y %H:%M`, or `epoch-s`, `-ms`, `-us` or `-ns`."""
    layout: Literal["long", "wide"] = "long"
    """`wide` means a column per device."""
    value: str = "value"
    """What to call the readings of a wide table."""
    columns: dict[str, ColumnSettings] = {}
    """What columns mean. Those not named here are read too."""
    ignore: Several[str] = []
    """Columns not to read."""
    missing: Several[str] = []
    """More values that mean "no reading", such as -999. Empty cells always do; among numbers, so do `NaN`,
    `NA`, `N/A`, `null`, `None`, `unavailable`, `unknown`, `?` and `-`."""

    @model_validator(mode="after")
    def _one_way_to_become_known(self) -> Self:
        ways = [self.arrived is not None, self.known_ahead, self.delay != "0s"]
        if sum(ways) > 1:
            raise ValueError("`arrived`, `known_ahead` and `delay` each say when rows become known. Keep one")
        if self.layout == "wide" and self.key:
            raise ValueError("a wide table's devices are its columns, so it has no `key`")
        return self
