"""The flow that `forecast` stands for. It holds everything that was inferred, so it reads the same way next time."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headwater.connectors.protocol import Piece
from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.engine.intake import given_paths, given_pieces, sample_layout
from headwater.flow.validation import validated
from headwater.formats.frames import as_frame
from headwater.formats.layout import SAMPLE_ROWS, TableLayout
from headwater.formats.settings import Reading
from headwater.formats.values import as_key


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
    with_: Sequence[Any] = ()
    with_delay: str | None = None
    ahead: Sequence[Any] = ()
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


READING_OPTIONS = ("delay", "stamp", "interval", "time", "key", "time_format", "layout", "missing", "ignore")


@dataclass
class Shortcut:
    flow: dict[str, Any]
    inputs: dict[str, Any]
    """The frames among the sources."""
    notes: list[str]

    @property
    def result(self) -> str:
        return list(self.flow["steps"])[-1]


def forecast_flow(readings: Any, request: ForecastRequest, out: Path | None) -> Shortcut:
    """With `out`, the flow has sinks there. Its paths are relative to the current folder."""
    shortcut = Shortcut({}, {}, [])
    sources = {"readings": _readings(readings, request, shortcut)}
    for option, tables, settings in (
        ("covariates", request.with_, _given(delay=request.with_delay)),
        ("ahead", request.ahead, {"known_ahead": True}),
    ):
        for number, table in enumerate(tables if isinstance(tables, list | tuple) else [tables], 1):
            name = option if number == 1 else f"{option}-{number}"
            sources[name] = _side(name, table, settings, sources["readings"], request, shortcut)

    sides = [_via(name, sources[name], request) for name in list(sources)[1:]]
    steps: dict[str, Any] = {}
    if request.step:
        columns = _given(columns=request.target and [request.target])
        steps["resampled"] = {"type": "resample", "input": "readings", "every": request.step, **columns}
    timing = _given(horizon=request.horizon, every=request.every, at=request.at, **{"for": request.for_, "with": sides})
    steps["forecasts"] = {
        "type": "forecast",
        "input": [*steps, "readings"][0],
        **_given(target=request.target),
        **timing,
    }
    if request.total:
        steps["with-total"] = {"type": "total", "input": "forecasts"}

    paths = given_paths(readings)
    place = _given(timezone=request.timezone, holidays=request.holidays, closed=request.closed)
    shortcut.flow = {"name": Path(paths[0]).stem if paths else "forecast", **place}
    shortcut.flow |= {
        **_given(devices=request.devices and os.fspath(request.devices)),
        "sources": sources,
        "steps": steps,
    }
    if out is not None:
        shortcut.flow["sinks"] = {
            name: {"type": "file", "input": stream, "path": str(out / f"{name}.{request.format}")}
            for name, stream in (("forecasts", shortcut.result), ("rejected", "rejected"))
        }
    return shortcut


def relocated(flow: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The same flow, to be kept in another folder."""

    def moved(path: Any) -> Any:
        if isinstance(path, list):
            return moved(path[0]) if len(path) == 1 else [moved(item) for item in path]
        absolute = Path(path).expanduser().resolve()
        near = Path(path).is_relative_to(folder) or not Path(path).expanduser().is_absolute()
        return Path(os.path.relpath(absolute, folder.resolve())).as_posix() if near else str(absolute)

    flow = flow | ({"devices": moved(flow["devices"])} if "devices" in flow else {})
    for part in ("sources", "sinks"):
        flow[part] = {name: c | ({"path": moved(c["path"])} if "path" in c else {}) for name, c in flow[part].items()}
    return flow


def _given(**settings: Any) -> dict[str, Any]:
    return {
        name: list(v) if isinstance(v, tuple) else v
        for name, v in settings.items()
        if v is not None and v not in ((), [], {})
    }


def _origin(name: str, table: Any, shortcut: Shortcut) -> tuple[dict[str, Any], list[Piece]]:
    if paths := given_paths(table):
        return {"type": "file", "path": paths}, given_pieces(paths)
    shortcut.inputs[name] = as_frame(table)
    return {"type": "input"}, given_pieces(shortcut.inputs[name])


def _inferred(layout: TableLayout, wide: bool = False) -> dict[str, Any]:
    return {
        **_given(time=layout.time, issued=layout.issued, interval=layout.interval),
        **({} if wide else {"key": layout.key}),
    }


def _readings(table: Any, request: ForecastRequest, shortcut: Shortcut) -> dict[str, Any]:
    origin, pieces = _origin("readings", table, shortcut)
    settings = _given(**{name: getattr(request, name) for name in READING_OPTIONS})
    if request.key in ([], ["none"], "none"):
        settings["key"] = []
    layout = sample_layout(pieces, validated(Reading, settings))
    numbers = [name for name, type_ in layout.types.items() if type_ != "text"]
    if not numbers:
        raise HeadwaterError(
            f"{pieces[0].name or 'the table'}: {quoted(layout.types)} holds text, so there are no numbers to forecast"
        )
    if not (layout.key or request.target or request.layout) and len(numbers) > 1:
        settings |= {"layout": "wide", **_given(ignore=[*request.ignore, *(layout.types.keys() - numbers)])}
        shortcut.notes.append(
            f"Each column was taken as a device: {quoted(numbers, 3)}. Name a target to forecast one."
        )
    wide = settings.get("layout") == "wide"
    columns = {name: {"kind": kind} for name, kind in request.kind.items()}
    if wide:
        if set(request.kind) == set(numbers) and len(set(request.kind.values())) == 1:
            columns = {request.target or "value": columns[numbers[0]]}
        elif set(request.kind) - {request.target or "value"}:
            raise HeadwaterError("the columns of a wide table share one kind, given as value=KIND. Or name a target")
        settings |= _given(value=request.target)
    return origin | settings | _inferred(layout, wide) | _given(columns=columns)


def _side(
    name: str,
    table: Any,
    settings: dict[str, Any],
    readings: dict[str, Any],
    request: ForecastRequest,
    shortcut: Shortcut,
) -> dict[str, Any]:
    origin, pieces = _origin(name, table, shortcut)
    settings = settings | _given(missing=request.missing)
    try:
        layout = _side_layout(pieces, settings, request.time_format)
    except SettingError as error:
        raise HeadwaterError(
            f"{error}. These are settings of a flow file: see `headwater run`".replace("`", "'")
        ) from None
    source = origin | settings | _inferred(layout)
    if layout.key:
        # One station's weather, with its name in a column, is meant for all devices.
        stations = as_key(pieces[0].head(SAMPLE_ROWS)[layout.key[0]]).drop_nulls().unique()
        if len(stations) == 1 and layout.key != readings.get("key") and _only_key(pieces, layout.key[0], stations[0]):
            source |= {"key": [], "ignore": layout.key}
    return source


def _side_layout(pieces: list[Piece], settings: dict[str, Any], time_format: str | None) -> TableLayout:
    """Its stamps may be ISO 8601, or be written like those of the readings."""
    try:
        return sample_layout(pieces, validated(Reading, settings))
    except SettingError as error:
        if error.setting != "time_format" or not time_format:
            raise
        settings["time_format"] = time_format
        return sample_layout(pieces, validated(Reading, settings))


def _only_key(pieces: list[Piece], column: str, key: str) -> bool:
    return all((as_key(chunk[column]) == key).all() for piece in pieces for chunk in piece.chunks())


def _via(name: str, source: dict[str, Any], request: ForecastRequest) -> Any:
    """A table keyed by a column that the table of devices has too, such as `station`, is reached through that."""
    if request.devices and len(source["key"]) == 1 and source["key"] != ["key"]:
        columns = given_pieces(request.devices)[0].head(1).columns
        if source["key"][0] in columns:
            return {"input": name, "via": source["key"][0]}
    return name
