"""Reads the sources' tables into spools of rows."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from headwater.connectors.file_source import file_piece
from headwater.connectors.input_source import frame_piece
from headwater.connectors.protocol import Piece
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, suggest
from headwater.flow.flow import Flow
from headwater.formats.layout import SAMPLE_ROWS, TableLayout, infer_layout
from headwater.formats.rows import RowReader
from headwater.formats.settings import Reading
from headwater.store.spool import Spool

_MOST_SAMPLED = 200  # tables of one source


def find_pieces(flow: Flow, inputs: Mapping[str, Any], context: Context) -> dict[str, list[Piece]]:
    """Each source's tables. `inputs` replaces a source's own by a frame, a path or pattern, or a list of paths."""
    for name in inputs.keys() - flow.sources.keys():
        raise HeadwaterError(f'there is an input for "{name}", but no such source. {suggest(name, flow.sources)}')
    pieces = {}
    for name, source in flow.sources.items():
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
    return [frame_piece(given)] if paths is None else [file_piece(path) for path in Context().files(paths)]


def sample_layout(pieces: list[Piece], reading: Reading) -> TableLayout:
    sampled = pieces if len(pieces) <= _MOST_SAMPLED else [*pieces[: _MOST_SAMPLED - 1], pieces[-1]]
    heads = [piece.head(max(200, SAMPLE_ROWS // len(sampled))) for piece in sampled]
    try:
        # The first table alone says which column is what. Others may repeat its rows, and add columns of values.
        first = next((head for head in heads if head.height), heads[0])
        layout = infer_layout(first, reading.model_copy(update={"columns": {}}) if len(heads) > 1 else reading)
        if len(heads) == 1:
            return layout
        roles = {"time": layout.time, "key": layout.key, "issued": layout.issued, "interval": layout.interval}
        stamps = [name for name in (layout.time, layout.issued, reading.arrived) if name]
        others = [head.drop(stamps, strict=False) for head in heads if head is not first and layout.time in head]
        return infer_layout(pl.concat([first, *others], how="diagonal_relaxed"), reading.model_copy(update=roles))
    except SettingError as error:
        raise SettingError(error.setting, f"{pieces[0].name}: {error}" if pieces[0].name else str(error)) from None


@dataclass
class Intake:
    """What one source gave in one run."""

    rows: Spool
    rejected: Spool
    count: int = 0

    def read(self, reader: RowReader, piece: Piece, now: int, progress: Callable[[int], None]) -> None:
        """Refuses a table of which most rows are unusable: that is a misunderstanding, not noise."""
        used, unusable, example = 0, 0, None
        for rows, rejected in reader.read(piece.chunks(), now, piece.name, piece.first_line):
            self.rows.append(rows)
            self.rejected.append(rejected)
            whole = (
                rejected.filter(pl.col("column").is_null(), pl.col("reason") != "out of range")
                if rejected.height
                else rejected
            )
            used, unusable = used + rows.height, unusable + whole.height
            self.count += rows.height + rejected["column"].null_count()
            example = example or (whole.row(0, named=True) if whole.height else None)
            progress(self.count)
        if example and unusable > used and (unusable > 10 or not used):
            place = f"{piece.name}:{example['line']}" if piece.name else f'row {example["line"]} of "{reader.source}"'
            raise HeadwaterError(
                f"{place}: {example['reason']} ({example['detail']}). {unusable:,} of {used + unusable:,} rows are "
                f"unusable. {_CURES.get(example['reason'], '')}".strip()
            )


_CURES = {
    "unreadable time": "Give the stamps' pattern as `time_format`",
    "unreadable value": "If such cells stand for no reading, list them in `missing`",
    "in the future": "A table of forecasts needs an `issued` column, and a plan `known_ahead: true`",
    "no key": "Check that `key` names the right column",
}
