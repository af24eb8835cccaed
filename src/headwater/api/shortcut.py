"""The flow that `forecast` stands for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from headwater.connectors.protocol import Piece
from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.engine.intake import given_paths, given_pieces, sample_layout
from headwater.flow.plan import Plan
from headwater.flow.validation import validated
from headwater.formats.layout import SAMPLE_ROWS, TableLayout
from headwater.formats.settings import ReadingSettings
from headwater.formats.stamps import parse_stamps
from headwater.formats.values import as_key, as_numbers


@dataclass
class ForecastRequest:
    """The options of `headwater forecast` and `hw.forecast`."""

    target: str | None = None
    horizon: str | None = None
    every: str | None = None
    at: str | None = None
    for_: str | None = None
    total: bool = False
    step: str | None = None
    with_: Any = ()
    with_delay: str | None = None
    ahead: Any = ()
    timezone: str | None = None
    holidays: str | None = None
    closed: Sequence[str] = ()
    devices: str | os.PathLike[str] | None = None
    kind: Mapping[str, str] = field(default_factory=dict)
    delay: str | None = None
    stamp: str | None = None
    interval: str | None = None
    time: str | None = None
    key: str | Sequence[str] | None = None
    time_format: str | None = None
    layout: str | None = None
    missing: Sequence[Any] = ()
    ignore: Sequence[str] = ()
    format: str = "parquet"


_READING_OPTIONS = ("delay", "stamp", "interval", "time", "key", "time_format", "layout", "missing", "ignore")


class Shortcut:
    def __init__(
        self, readings: Any, request: ForecastRequest, out: Path | None, stored: Mapping[str, TableLayout]
    ) -> None:
        """With `out`, the flow has sinks there. `stored` is how earlier runs with the same state read each source."""
        self._request, self._stored = request, stored
        self.inputs: dict[str, Any] = {}
        """The frames among the sources."""
        self.notes: list[str] = []
        sources = {"readings": self._readings(readings)}
        for role, tables, settings in (
            ("covariates", request.with_, _given(delay=request.with_delay)),
            ("ahead", request.ahead, {"known_ahead": True}),
        ):
            for number, table in enumerate(tables if isinstance(tables, list | tuple) else [tables], 1):
                name = role if number == 1 else f"{role}-{number}"
                sources[name] = self._side(name, table, settings | _given(missing=request.missing))
        steps = self._steps([self._reached(name, source) for name, source in list(sources.items())[1:]])
        self.result = list(steps)[-1]
        """The step that has the forecasts."""
        paths = given_paths(readings)
        self.flow: dict[str, Any] = {
            "name": Path(paths[0]).stem if paths else "forecast",
            **_given(timezone=request.timezone, holidays=request.holidays, closed=request.closed),
            **_given(devices=request.devices and os.fspath(request.devices)),
            "sources": sources,
            "steps": steps,
        }
        if out is not None:
            self.flow["sinks"] = {
                name: {"type": "file", "input": stream, "path": str(out / f"{name}.{request.format}")}
                for name, stream in (("forecasts", self.result), ("rejected", "rejected"))
            }

    def written(self, plan: Plan, folder: Path) -> dict[str, Any]:
        """The flow to keep in a folder, with all that was inferred, so that it reads the same way next time."""

        def moved(path: Any) -> Any:
            if isinstance(path, list):
                return moved(path[0]) if len(path) == 1 else [moved(item) for item in path]
            absolute = Path(path).expanduser().resolve()
            near = Path(path).is_relative_to(folder) or not Path(path).expanduser().is_absolute()
            return Path(os.path.relpath(absolute, folder.resolve())).as_posix() if near else str(absolute)

        def kept(component: dict[str, Any]) -> dict[str, Any]:
            return component | ({"path": moved(component["path"])} if "path" in component else {})

        flow = self.flow | ({"devices": moved(self.flow["devices"])} if "devices" in self.flow else {})
        flow["sources"] = {
            name: kept(s) | _settings_of(plan.readers[name].layout) for name, s in flow["sources"].items()
        }
        return flow | {"sinks": {name: kept(sink) for name, sink in flow["sinks"].items()}}

    def _steps(self, sides: list[Any]) -> dict[str, Any]:
        request, steps = self._request, {}
        if request.step:
            columns = _given(columns=request.target and [request.target])
            steps["resampled"] = {"type": "resample", "input": "readings", "every": request.step, **columns}
        steps["forecasts"] = {
            "type": "forecast",
            "input": "resampled" if request.step else "readings",
            **_given(target=request.target, horizon=request.horizon, every=request.every, at=request.at),
            **_given(**{"for": request.for_, "with": sides}),
        }
        return steps | ({"with-total": {"type": "total", "input": "forecasts"}} if request.total else {})

    def _origin(self, name: str, table: Any) -> tuple[dict[str, Any], list[Piece]]:
        if paths := given_paths(table):
            return {"type": "file", "path": paths}, given_pieces(paths)
        self.inputs[name] = table
        return {"type": "input"}, given_pieces(table)

    def _readings(self, table: Any) -> dict[str, Any]:
        request, (origin, pieces) = self._request, self._origin("readings", table)
        settings = _given(**{name: getattr(request, name) for name in _READING_OPTIONS})
        if request.key in ([], ["none"], "none"):
            settings["key"] = []
        reading = validated(ReadingSettings, settings)
        layout, where = self._stored.get("readings") or sample_layout(pieces, reading), pieces[0].name or "the table"
        numbers = [name for name, type_ in layout.types.items() if type_ != "text"]
        if not numbers:
            raise HeadwaterError(f"{where}: {quoted(layout.types)} holds text, so there are no numbers to forecast")
        if layout.issued:
            raise HeadwaterError(
                f'{where}: "{layout.issued}" makes it a table of forecasts. If it is not, name that in `ignore`'
            )
        settings |= _given(ignore=[*reading.ignore, *(name for name in layout.types if name not in numbers)])
        wide = layout.wide or (len(numbers) > 1 and not (layout.key or request.target or request.layout))
        if wide and not layout.wide:
            self.notes.append(
                f"Each column was taken as a device: {quoted(numbers, 3)}. Name a target to forecast one."
            )
        kinds = dict(request.kind)
        if wide:
            if len(set(kinds.values())) > 1 or (set(kinds) < set(numbers) and kinds):
                raise HeadwaterError(
                    "the columns of a wide table share one kind, given as value=KIND. Or name a target"
                )
            kinds = dict.fromkeys([request.target or "value"] * bool(kinds), next(iter(kinds.values()), ""))
            settings |= {"layout": "wide", **_given(value=request.target)}
        column = request.target if request.target in numbers else numbers[0]
        if not request.kind and _counts_up(pieces[0].head(SAMPLE_ROWS), layout, column, reading):
            cure = f"--kind {request.target or 'value' if wide else column}=counter"
            self.notes.append(f'"{column}" hardly ever falls. If it is a running total, forecast its use with {cure}.')
        return origin | settings | _given(columns={name: {"kind": kind} for name, kind in kinds.items()})

    def _side(self, name: str, table: Any, settings: dict[str, Any]) -> dict[str, Any]:
        origin, pieces = self._origin(name, table)
        if self._request.time_format and not _has_iso_stamps(pieces):
            settings["time_format"] = self._request.time_format
        try:
            layout = self._stored.get(name) or sample_layout(pieces, validated(ReadingSettings, settings))
        except SettingError as error:
            advice = "That setting belongs in a flow file; or give the columns the names key, time and issued"
            raise HeadwaterError(f"{error}. {advice}".replace("`", '"')) from None
        key, ignore = layout.key, [*layout.ignore, *(name for name, type_ in layout.types.items() if type_ == "text")]
        if name not in self._stored and key and key != ["key"] and _has_one_key(pieces, key[0]):
            key, ignore = [], [*ignore, *key]  # one station's weather, with its name in a column, is meant for all
        return origin | settings | {"key": key} | _given(ignore=ignore)

    def _reached(self, name: str, source: dict[str, Any]) -> Any:
        """A table keyed by a column that the table of devices has too, such as `station`, is reached through that."""
        devices, key = self._request.devices, source["key"]
        if devices and len(key) == 1 and key != ["key"] and key[0] in given_pieces(devices)[0].head(1):
            return {"input": name, "via": key[0]}
        return name


def _given(**settings: Any) -> dict[str, Any]:
    given = {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}
    return {name: value for name, value in given.items() if value not in (None, [], {})}


def _settings_of(layout: TableLayout) -> dict[str, Any]:
    inferred = _given(time=layout.time, issued=layout.issued, interval=layout.interval, ignore=layout.ignore)
    return inferred if layout.wide else inferred | {"key": layout.key}


def _has_iso_stamps(pieces: list[Piece]) -> bool:
    return any(parse_stamps(column, None).micros.count() for column in pieces[0].head(5).iter_columns())


def _has_one_key(pieces: list[Piece], column: str) -> bool:
    first = as_key(pieces[0].head(1)[column]).first()
    return all((as_key(chunk[column]) == first).all() for piece in pieces for chunk in piece.chunks())


def _counts_up(sample: pl.DataFrame, layout: TableLayout, column: str, reading: ReadingSettings) -> bool:
    if not {column, layout.time, *layout.key} <= set(sample.columns):
        return False
    table = pl.DataFrame(
        {
            "key": sample[layout.key[0]] if layout.key else pl.zeros(sample.height, eager=True),
            "time": parse_stamps(sample[layout.time], reading.time_format).micros,
            "value": as_numbers(sample[column], reading.missing, layout.decimal_comma)[0].fill_nan(None),
        }
    )
    changes = table.drop_nulls().sort("time").select(pl.col("value").diff().over("key")).to_series()
    return (changes > 0).sum() > 20 * max(1, (changes < 0).sum())
