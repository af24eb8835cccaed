"""Reads the sources' tables into spools of rows."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from headwater.connectors.file_source import file_piece
from headwater.connectors.input_source import frame_piece
from headwater.connectors.protocol import Piece
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, suggest
from headwater.core.keys import KEYLESS
from headwater.core.times import wall_clock
from headwater.flow.flow import Flow
from headwater.formats.layout import SAMPLE_ROWS, TableLayout, infer_layout
from headwater.formats.rows import RowReader
from headwater.formats.settings import ReadingSettings

_MOST_SAMPLED = 200  # tables of one source
_FEW = 10  # rows


def find_pieces(
    flow: Flow, inputs: Mapping[str, Any], context: Context, only: str | None = None
) -> dict[str, list[Piece]]:
    """Each source's tables. `inputs` replaces a source's own by a frame, a path or pattern, or a list of paths."""
    for name in inputs.keys() - flow.sources.keys():
        raise HeadwaterError(f'there is an input for "{name}", but no such source. {suggest(name, flow.sources)}')
    pieces = {}
    for name, source in flow.sources.items():
        if only not in (None, name):
            continue
        if name in inputs:
            pieces[name] = given_pieces(inputs[name])
        else:
            with flow.blame("source", name):
                pieces[name] = source.code(source.settings, context).pieces()
    return pieces


def given_paths(given: Any) -> list[str] | None:
    items = given if isinstance(given, list | tuple) else [given]
    return (
        [os.fspath(item) for item in items] if items and all(isinstance(i, str | os.PathLike) for i in items) else None
    )


def given_pieces(given: Any) -> list[Piece]:
    paths = given_paths(given)
    if paths is not None:
        return [file_piece(path) for path in Context().files(paths)]
    several = isinstance(given, list | tuple) and given and not isinstance(given[0], Mapping)
    return [frame_piece(table) for table in (given if several else [given])]


def reading_of(piece: Piece, reading: ReadingSettings, live: bool = False) -> ReadingSettings:
    """A live source's settings describe its messages, whose fields a table of its past may not have."""
    if not (live or piece.stored):
        return reading
    head = piece.head(1000)
    update: dict[str, Any] = {role: None for role in ("time", "issued") if getattr(reading, role) not in head.columns}
    unused = ["arrived"] if "arrived" in head and not reading.arrived else []
    if not set(reading.key or ()) <= set(head.columns):
        update["key"] = None
    if reading.arrived and reading.arrived not in head:
        update["arrived"] = "arrived" if "arrived" in head else None
    if piece.stored:
        keyless = head["key"].unique().to_list() == [KEYLESS]
        update |= {"stamp": "end", "layout": "long", "key": [] if keyless else ["key"]}
        unused += ["key"] * keyless
    return reading.model_copy(update=update | {"ignore": [*reading.ignore, *unused]})


def sample_layout(pieces: list[Piece], reading: ReadingSettings, partial: bool = False) -> TableLayout:
    sampled = pieces if len(pieces) <= _MOST_SAMPLED else [*pieces[: _MOST_SAMPLED - 1], pieces[-1]]
    heads = [piece.head(max(200, SAMPLE_ROWS // len(sampled))) for piece in sampled]
    try:
        # The first table alone says which column is what. Others may repeat its rows, and add columns of values.
        first = next((head for head in heads if head.height), heads[0])
        layout = infer_layout(first, reading.model_copy(update={"columns": {}}) if len(heads) > 1 else reading, partial)
        if len(heads) == 1:
            return layout
        roles = {"time": layout.time, "key": layout.key, "issued": layout.issued, "interval": layout.interval}
        stamps = [name for name in (layout.time, layout.issued, reading.arrived) if name]
        others = [head.drop(stamps, strict=False) for head in heads if head is not first and layout.time in head]
        return infer_layout(
            pl.concat([first, *others], how="diagonal_relaxed"), reading.model_copy(update=roles), partial
        )
    except SettingError as error:
        raise SettingError(error.setting, f"{pieces[0].name}: {error}" if pieces[0].name else str(error)) from None


def checked_rows(reader: RowReader, piece: Piece) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """A table's usable and rejected rows. If most are unusable, that is a misunderstanding, and it is refused."""
    used = unusable = with_commas = 0
    example = None
    for rows, rejected in reader.read(piece.chunks(), wall_clock(), piece.name, piece.first_line):
        yield rows, rejected
        used += rows.height
        if rejected.height:
            whole = rejected.filter(pl.col("column").is_null(), pl.col("reason") != "out of range")
            unusable, example = unusable + whole.height, example or (whole.height and whole.row(0, named=True))
            commas = rejected.filter(pl.col("detail").str.contains(r"=[+-]?\d[\d.]*,\d"), reason="unreadable value")
            if (with_commas := with_commas + commas.height) > _FEW:
                raise _misread(
                    reader, piece, commas.row(0, named=True), "Save numbers with a decimal point and no thousands mark"
                )
    if example and unusable > used and (unusable > _FEW or not used):
        cure = _CURES.get(example["reason"], "Check the file")
        raise _misread(reader, piece, example, f"{unusable:,} of {used + unusable:,} rows are unusable. {cure}")


def _misread(reader: RowReader, piece: Piece, row: dict[str, Any], advice: str) -> HeadwaterError:
    place = f"{piece.name}:{row['line']}" if piece.name else f'row {row["line"]} of "{reader.source}"'
    return HeadwaterError(f"{place}: {row['reason']} ({row['detail']}). {advice}")


_CURES = {
    "unreadable time": "Give the stamps' pattern as `time_format`",
    "unreadable value": "If such cells stand for no reading, list them in `missing`",
    "in the future": "A table of forecasts needs an `issued` column, and a plan `known_ahead: true`",
    "no key": "Check that `key` names the right column",
}
