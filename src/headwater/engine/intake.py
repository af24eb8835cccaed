"""Reads the sources' tables into spools of rows."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from headwater.connectors.file_source import file_pieces
from headwater.connectors.input_source import frame_piece
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, quoted, suggest
from headwater.core.keys import KEYLESS
from headwater.core.times import wall_clock
from headwater.flow.flow import Flow
from headwater.formats.layout import SAMPLE_ROWS, TableLayout, infer_roles, with_values
from headwater.formats.misreadings import Tally
from headwater.formats.piece import Piece
from headwater.formats.rows import RowReader
from headwater.formats.settings import JOIN, ReadingSettings
from headwater.formats.time_columns import candidates

_FIRST_LOOK = 1000  # rows
_MOST_SAMPLED = 200  # tables of one source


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
            pieces[name] = given_pieces(inputs[name], source.settings)
        else:
            with flow.blame("source", name):
                pieces[name] = source.code(source.settings, context).pieces()
    return pieces


def given_paths(given: Any) -> list[str] | None:
    items = given if isinstance(given, list | tuple) else [given]
    return (
        [os.fspath(item) for item in items] if items and all(isinstance(i, str | os.PathLike) for i in items) else None
    )


def given_pieces(given: Any, reading: ReadingSettings) -> list[Piece]:
    paths = given_paths(given)
    if paths is not None:
        return file_pieces(Context().files(paths), reading)
    several = isinstance(given, list | tuple) and given and not isinstance(given[0], Mapping)
    return [frame_piece(table, reading) for table in (given if several else [given])]


def reading_of(piece: Piece, reading: ReadingSettings, live: bool = False) -> ReadingSettings:
    """A live source's settings describe its messages, whose fields a table of its past may not have."""
    if not (live or piece.stored):
        return reading
    head = piece.head(1000)
    named = {role: (getattr(reading, role) or "").split(JOIN) for role in ("time", "issued")}
    update: dict[str, Any] = {role: None for role, columns in named.items() if not set(columns) <= set(head.columns)}
    unused = ["arrived"] if "arrived" in head and not reading.arrived else []
    if not set(reading.key or ()) <= set(head.columns):
        update["key"] = None
    if reading.arrived and reading.arrived not in head:
        update["arrived"] = "arrived" if "arrived" in head else None
    if piece.stored:
        keyless = head["key"].unique().to_list() == [KEYLESS]
        update |= {
            "stamp": "end",
            "sentinels": "keep",
            "ties": "last",
            "layout": "long",
            "key": [] if keyless else ["key"],
        }
        unused += ["key"] * keyless
    return reading.model_copy(update=update | {"ignore": [*reading.ignore, *unused]})


def sample_layout(pieces: list[Piece], reading: ReadingSettings, partial: bool = False) -> TableLayout:
    sampled = pieces if len(pieces) <= _MOST_SAMPLED else [*pieces[: _MOST_SAMPLED - 1], pieces[-1]]
    heads = [piece.head(max(200, SAMPLE_ROWS // len(sampled))) for piece in sampled]
    # The first table alone says which column is what. Others may repeat its rows, and add columns of values.
    piece, first = next(
        ((p, head) for p, head in zip(sampled, heads, strict=True) if head.height), (pieces[0], heads[0])
    )
    if not first.height and piece.name:
        raise HeadwaterError(f"there are no readings in {quoted(piece.name for piece in pieces)}")
    roles = reading if reading.key is not None or piece.key is None else reading.model_copy(update={"key": piece.key})
    try:
        layout = infer_roles(first, roles, lambda: (chunk for piece in pieces for chunk in piece.chunks()))
        wary = piece.found.get("separator") == ";" and layout.time_format == "day-first"
        others = [head for head in heads if head is not first and head.columns != first.columns]
        stamps = {name for head in others for found in candidates(head, head.columns) for name in found.columns}
        values = [
            head.drop([*stamps, *layout.timing.columns, *filter(None, [layout.issued, reading.arrived])], strict=False)
            for head in heads
        ]
        return with_values(layout, pl.concat(values, how="diagonal_relaxed"), reading, partial or piece.may_widen, wary)
    except SettingError as error:
        raise SettingError(error.setting, f"{piece.name}: {error}" if piece.name else str(error)) from None


def checked_rows(reader: RowReader, piece: Piece) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """A table's usable and rejected rows. If most are unusable, that is a misunderstanding, and it is refused."""
    head, tally = piece.head(_FIRST_LOOK), Tally(piece.name, reader.source)
    try:
        reader = reader.adapted(head, piece.zone)
    except SettingError as error:
        raise HeadwaterError(f"{piece.name or reader.source}: {error}") from None
    chunks = piece.typed_chunks(reader.plain_numbers(head.columns)) if piece.typed_chunks else piece.chunks()
    for rows, rejected in reader.read(chunks, wall_clock(), piece.name, piece.first_line):
        yield rows, rejected
        tally.add(rows.height, rejected)
    tally.check()


def check_overwriting(reader: RowReader, replaced: int, total: int) -> None:
    """Devices that were taken for one overwrite each other's readings."""
    guessed = reader.reading.key is None and reader.layout.key != ["key"] and not reader.layout.wide
    if guessed and not reader.reading.ties and replaced > max(10, 0.3 * total):
        raise HeadwaterError(
            f"{replaced:,} of {total:,} rows have the key and time of another row, but other values. If they are of "
            "different devices, name the column that tells them apart as `key`, or give `key: {file}` for a device in "
            "each file. If later rows are meant to replace earlier ones, give `ties: last`"
        )
