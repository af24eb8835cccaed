"""What the commands on files share: they build a flow around some files, run it, and write it down."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from headwater.api.run import backtested
from headwater.core.bucket import BucketPath, path_of
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, quoted, suggest
from headwater.core.times import LATEST
from headwater.core.validation import validated
from headwater.engine.backtest import Options
from headwater.engine.intake import checked_rows, find_pieces, given_paths, given_pieces, sample_layout
from headwater.engine.ledger import stored_layouts
from headwater.engine.results import Results
from headwater.flow.document import dump_document
from headwater.flow.flow import Flow, as_plain
from headwater.formats.layout import SAMPLE_ROWS, TableLayout
from headwater.formats.piece import Piece
from headwater.formats.rows import RowReader
from headwater.formats.settings import ReadingSettings
from headwater.report.counters import rising_keys
from headwater.store.folder import StateFolder
from headwater.store.staging import check_writable


@dataclass
class Request:
    """The options that all of them have."""

    timezone: str | None = None
    holidays: str | None = None
    location: str | Sequence[float] | None = None
    closed: Sequence[str] = ()
    devices: str | os.PathLike[str] | None = None
    kind: Mapping[str, str] = field(default_factory=dict)
    stamps_in: str | None = None
    format: str = "parquet"
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The readings' other settings as a source."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From options in which a source's settings stand beside the others."""
        own = [field.name for field in fields(cls) if field.name != "reading"]
        options = given(**{f"{name}_" if name in ("with", "for") else name: value for name, value in options.items()})
        for name in options.keys() - {*own, *ReadingSettings.model_fields}:
            raise HeadwaterError(f'there is no option "{name}". {suggest(name, [*own, *ReadingSettings.model_fields])}')
        if not isinstance(options.get("kind", {}), Mapping):
            raise HeadwaterError('`kind` must be written like {"kwh": "counter"}')
        reading = {name: options.pop(name) for name in list(options) if name not in own}
        return cls(**options, reading=reading)


class Found(NamedTuple):
    """A source. Its `settings` are those in the flow, and can be added to."""

    settings: dict[str, Any]
    pieces: list[Piece]
    layout: TableLayout
    reading: ReadingSettings

    @property
    def where(self) -> str:
        return self.pieces[0].name or "the table"


class Shortcut:
    def __init__(self, readings: Any, request: Request, out: Path | None, options: Options) -> None:
        for path in (out / "flow.yaml", out / "report.html") if out else ():
            check_writable(path)
        self.request, self.out, self.options = request, out, options
        self.stored = stored_layouts(StateFolder(options.state).about()) if options.state else {}
        """How earlier runs with the same state read each source."""
        self.notes: list[str] = []
        self._frames, self._found = dict[str, Any](), dict[str, Found]()
        paths = given_paths(readings)
        self.flow: dict[str, Any] = {
            "name": Path(paths[0]).stem if paths else "readings",
            **given(
                timezone=request.timezone, holidays=request.holidays, closed=request.closed, location=request.location
            ),
            **given(devices=request.devices and os.fspath(request.devices)),
            "sources": {},
            "steps": {},
        }
        settings = {**request.reading, **given(timezone=request.stamps_in)}
        if settings.get("key") in (["none"], "none"):
            settings["key"] = []
        self.readings = self.add_source("readings", readings, settings)

    def add_source(self, name: str, table: Any, settings: Mapping[str, Any]) -> Found:
        reading, paths = validated(ReadingSettings, settings), given_paths(table)
        pieces = given_pieces(table, reading)
        self._frames |= {} if paths else {name: table}
        self.flow["sources"][name] = {**({"type": "file", "path": paths} if paths else {"type": "input"}), **settings}
        layout = self.stored.get(name) or sample_layout(pieces, reading)
        self._found[name] = Found(self.flow["sources"][name], pieces, layout, reading)
        return self._found[name]

    def add_import(self, name: str, settings: dict[str, Any]) -> None:
        self.flow["sources"][name] = settings
        flow = Flow.of(self.flow)
        pieces, reading = find_pieces(flow, {}, flow.context(), only=name)[name], flow.sources[name].settings
        self._found[name] = Found(settings, pieces, sample_layout(pieces, reading), reading)

    def times(self) -> pl.Series:
        """Of all readings, in microseconds and in order."""
        found = self.readings
        reader = RowReader("readings", found.reading, found.layout, Flow.of(self.flow).context())
        times = [rows["time"] for piece in found.pieces for rows, _ in checked_rows(reader, piece) if rows.height]
        if not times:
            raise HeadwaterError(f"there are no readings in {found.where}")
        return pl.concat(times).sort()

    def declare_kinds(self, columns: Mapping[str, Sequence[str]], cure: str) -> dict[str, str]:
        """Give the readings' columns the requested kinds, and find counters among some others.

        Those are given with the names that they have in the table. `cure` says what happens to a counter.
        """
        found, kinds = self.readings, dict(self.request.kind)
        declared = found.settings.get("columns", {})
        reader = RowReader("readings", found.reading, found.layout, Context(zone_is_given=True))
        sample = pl.concat(rows for rows, _ in reader.read([found.pieces[0].head(SAMPLE_ROWS)], LATEST))
        for name, own in columns.items():
            places = [str(place) for place, other in enumerate(found.layout.types) if other in own]
            if name in kinds or declared.get(name, {}).get("kind") or not places or found.layout.issued:
                continue
            labels = [
                pl.col("key") if len(places) == 1 else pl.lit(column) for column in found.layout.types if column in own
            ]
            long = pl.concat(
                sample.select("time", key=label, value=place) for label, place in zip(labels, places, strict=True)
            )
            sure, keys = rising_keys(long)
            if sure:
                kinds[name] = "counter"
                self.notes.append(
                    f'"{name}" hardly ever falls, so it was taken for a running total{cure}. '
                    f"If it is none, give --kind {name}=gauge."
                )
            elif keys and long["key"].n_unique() > len(keys):
                self.notes.append(
                    f'In "{name}", {quoted(keys, 3)} hardly ever falls, like a running total. A kind holds for a whole '
                    f"column, so run such devices on their own, with --kind {name}=counter."
                )
            elif keys:
                self.notes.append(f'"{name}" hardly ever falls. If it is a running total, give --kind {name}=counter.')
        merged = declared | {name: declared.get(name, {}) | {"kind": kind} for name, kind in kinds.items()}
        found.settings.update(given(columns=merged))
        return {name: column["kind"] for name, column in merged.items() if "kind" in column}

    def side_columns(self, future: bool) -> list[str]:
        """Of the sources beside the readings that have values for times to come, or of those that have none."""
        sides = [
            found
            for found in list(self._found.values())[1:]
            if bool(found.layout.issued or found.reading.known_ahead) == future
        ]
        return [name for found in sides for name in found.layout.numbers]

    def add_step(self, name: str, type_: str, **settings: Any) -> None:
        """It reads the step before it, unless told otherwise."""
        self.flow["steps"][name] = {"type": type_, "input": self.last, **given(**settings)}

    @property
    def last(self) -> str:
        return list(self.flow["steps"] or ["readings"])[-1]

    def run(self, **streams: str) -> Results:
        with self.running(**streams) as results:
            return results

    @contextmanager
    def running(self, **streams: str) -> Iterator[Results]:
        """`streams` are what to write, by the names of the files."""
        if self.out is not None:
            self.flow["sinks"] = self.flow.get("sinks", {}) | {
                name: {"type": "file", "input": stream, "path": str(self.out / f"{name}.{self.request.format}")}
                for name, stream in (streams | {"rejected": "rejected"}).items()
            }
        with backtested(Flow.of(self.flow), replace(self.options, inputs=self._frames)) as results:
            results.notes[:0] = self.notes
            yield results

    def flow_file(self, results: Results) -> dict[Path, str]:
        """The flow to keep in the folder, with all that was inferred, so that it reads the same way next time."""
        folder = self.out or Path()

        def moved(path: Any) -> Any:
            if isinstance(path, list):
                return moved(path[0]) if len(path) == 1 else [moved(item) for item in path]
            if isinstance(remote := path_of(path), BucketPath):
                return str(remote)
            absolute = Path(path).expanduser().resolve()
            if isinstance(folder, BucketPath):
                return str(absolute)
            near = Path(path).is_relative_to(folder) or not Path(path).expanduser().is_absolute()
            return Path(os.path.relpath(absolute, folder.resolve())).as_posix() if near else str(absolute)

        def kept(component: dict[str, Any]) -> dict[str, Any]:
            return component | ({"path": moved(component["path"])} if "path" in component else {})

        flow = self.flow | ({"devices": moved(self.flow["devices"])} if "devices" in self.flow else {})
        flow["sources"] = {
            name: kept(s) | (self.inferred(name, results) if s["type"] in ("file", "input") else {})
            for name, s in flow["sources"].items()
        }
        flow["sinks"] = {name: kept(sink) for name, sink in flow["sinks"].items()}
        return {folder / "flow.yaml": dump_document(as_plain(flow))}

    def inferred(self, source: str, results: Results) -> dict[str, Any]:
        """The settings that hold for all of a source's files."""
        layout, (first, *others) = results.ledger.plan.readers[source].layout, self._found[source].pieces
        found = {name: value for name, value in first.found.items() if all(p.found.get(name) == value for p in others)}
        found |= layout.settings()
        if not all({*layout.timing.columns, *layout.key} <= set(piece.head(1).columns) for piece in others):
            return {name: value for name, value in found.items() if name not in ("time", "key", "time_format")}
        return found


def given(**settings: Any) -> dict[str, Any]:
    """Without those that say nothing. An empty `key` does."""
    listed = {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}
    return {
        name: value for name, value in listed.items() if value is not None and (name == "key" or not _is_empty(value))
    }


def _is_empty(value: Any) -> bool:
    return isinstance(value, list | dict) and not value
