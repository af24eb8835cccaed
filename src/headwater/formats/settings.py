"""The settings that say how to read a table of readings. Every source has them."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from headwater.core.schema import Kind, ValueType
from headwater.core.settings import Length, PositiveLength, Settings, Several, Zone

FILE = "{file}"
JOIN = " + "


def _joined(value: Any) -> Any:
    return JOIN.join(map(str, value)) if isinstance(value, list | tuple) else value


def _known_encoding(name: str) -> str:
    try:
        b"text".decode(name, "replace")
    except LookupError:
        raise ValueError(f'"{name}" is no encoding. Give one like cp1252 or shift-jis') from None
    return codecs.lookup(name).name


def _one_character(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(text.encode()) != 1 or text in '"\r\n' or text.isalnum():
        raise ValueError("it must be one ASCII sign, or tab, or space")
    return text


class FileSettings(Settings):
    """How to find the table in a file."""

    table: str | None = None
    """Which sheet, which file in a zip, or which of several tables side by side: a name, a pattern or a number."""
    lines: str | None = Field(None, pattern=r"^[1-9]\d*(-([1-9]\d*)?)?$")
    """The lines that hold the table, from its header on, like `5-` or `5-800`."""
    names: Several[str] = []
    """The columns' names, in place of the header's. Without either, they are `column 1` and so on."""
    separator: Annotated[str, AfterValidator(_one_character)] | None = None
    """Of cells. `space` means any run of spaces and tabs."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """Of text that is not Unicode."""
    rows: str | None = None
    """In JSON, the field that holds the list of rows, like `data.samples`."""
    value: str = "value"
    """What to call readings that have no name, such as those of a wide table."""

    @property
    def line_range(self) -> tuple[int, int | None]:
        """How many lines to skip, and the last to read."""
        first, _, last = (self.lines or "1").partition("-")
        return int(first) - 1, int(last) if last else None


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
    private: bool = Field(False, exclude=True)
    """It [never leaves its site](gateways.md#private-readings)."""


class ReadingSettings(FileSettings):
    time: Annotated[str, BeforeValidator(_joined, json_schema_input_type=str | list[str])] | None = None
    """The column of time stamps, or several like `date + hour`. It is inferred where the table leaves no doubt."""
    key: Several[str] | None = None
    """The column or columns that name the device; `{file}` for the file's name; `[]` if there is none.
    Inferred like `time`."""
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
    stamp: Literal["end", "start"] | None = None
    """Whether a stamp is the end of the interval that its row covers, or the start. By default the end, unless the
    table has columns like from and to."""
    interval: PositiveLength | None = None
    """With `stamp: start`, the length of that interval. It is inferred if all devices agree on it."""
    first_time: str | None = None
    """For rows without stamps: the first one's. The others follow at each `interval`, by default each second."""
    ties: Literal["keep", "last"] | None = None
    """Of a device's rows with one stamp, `keep` takes all, a microsecond apart. The default is the `last`, unless
    readings clearly come faster than the stamps can show."""
    lateness: Length | None = None
    """For rows that arrive out of order: how long to hold them to put them in order. By default 10s for a live source
    whose rows bring their own stamps and no `arrived`; else 0s."""
    timezone: Zone | None = None
    """The zone of stamps without an offset, unless their header names one. By default the device's, or the flow's."""
    time_format: str | None = None
    """`day-first`, `month-first` or `year-first`; `epoch-s`, `-ms`, `-us` or `-ns`; `excel`; or a pattern like
    `%d/%m/%Y %H:%M`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one then marks thousands."""
    layout: Literal["long", "wide"] = "long"
    """`wide` means a column per device."""
    columns: dict[str, ColumnSettings] = {}
    """What columns mean. Those not named here are read too."""
    ignore: Several[str] = []
    """Columns not to read."""
    missing: Several[str] = []
    """More values that mean "no reading", such as -999. Empty cells always do; among numbers, so do `NaN`,
    `NA`, `N/A`, `null`, `None`, `unavailable`, `unknown`, `?` and `-`."""
    sentinels: Literal["reject", "keep"] = "reject"
    """What to do with undeclared values like -999 and 65535 that are far from their device's other readings. A column
    with a `min` or a `max` keeps them."""
    place: Literal["edge", "cloud"] | None = Field(None, exclude=True)
    """[Where it runs](gateways.md#placement) in a pipeline with gateways. By default the edge, but for a `stream`."""
    private: bool = Field(False, exclude=True)
    """Its rows [never leave their site](gateways.md#private-readings)."""

    def usual_kind(self, column: str) -> Kind | None:
        """What the source itself knows of a column."""
        return None

    @model_validator(mode="after")
    def _one_way_to_become_known(self) -> Self:
        ways = [self.arrived is not None, self.known_ahead, self.delay != "0s"]
        if sum(ways) > 1:
            raise ValueError("`arrived`, `known_ahead` and `delay` each say when rows become known. Keep one")
        if self.layout == "wide" and self.key:
            raise ValueError("a wide table's devices are its columns, so it has no `key`")
        return self
