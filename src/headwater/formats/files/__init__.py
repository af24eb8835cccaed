"""A file's tables. Its content says what format it is, not its name."""

import csv
import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.formats.files import delimited, excel, influx, json_files
from headwater.formats.files.containers import Content, chosen, contents_of
from headwater.formats.files.text import Text
from headwater.formats.piece import MOST_COLUMNS, Piece, chunk_rows
from headwater.formats.settings import FileSettings


def tables_of(path: Path, settings: FileSettings, whole_lines: bool = False) -> list[Piece]:
    """With `whole_lines`, a last line without an end is left out."""
    with _explained(str(path)):
        contents = chosen({content.member: content for content in contents_of(path)}, settings.table, "file")
    pieces = []
    for content in contents:
        with _explained(content.name):
            own = settings.model_copy(update={"table": None}) if content.member and len(contents) == 1 else settings
            pieces += _tables(content, own if own.table != "*" or not content.member else settings, whole_lines)
    if len(pieces) > 1 and not settings.table and len({tuple(piece.head(1).columns) for piece in pieces}) > 1:
        members = quoted(content.member for content in contents)
        raise SettingError("table", f"{path}: its files {members} differ in their columns. Name one as `table`")

    @cache
    def digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return [_finished(piece, path, digest, place) for place, piece in enumerate(pieces)]


def _tables(content: Content, settings: FileSettings, whole_lines: bool) -> list[Piece]:
    with content.open() as file:
        start = file.read(8)
    if not start:
        raise HeadwaterError("the file is empty")
    if start.startswith(b"PAR1"):
        return [_parquet(content)]
    if content.name.lower().endswith(".parquet"):
        raise HeadwaterError("this is not a Parquet file, although it is named like one")
    if start.startswith(excel.SIGNATURES):
        return excel.tables(content, settings)
    text = Text(content, settings.encoding, whole_lines)
    reader = next((module for module in (json_files, influx) if module.recognises(text.start)), delimited)
    if settings.lines and reader is not delimited and settings.lines != "1-":
        raise SettingError("lines", "`lines` is for delimited text and spreadsheets")
    piece = reader.table(text, settings)
    return [replace(piece, stem=content.stem, found={**text.found, **piece.found})]


def _parquet(content: Content) -> Piece:
    rows = pl.scan_parquet(str(content.plain) if content.plain else io.BytesIO(content.read()), glob=False)
    if (width := len(rows.collect_schema())) > MOST_COLUMNS:
        raise HeadwaterError(f"it has {width:,} columns, over the limit of {MOST_COLUMNS:,}")

    def chunks() -> Iterator[pl.DataFrame]:
        for start in range(0, rows.select(pl.len()).collect().item(), size := chunk_rows(width)):
            yield rows.slice(start, size).collect()

    def head(count: int) -> pl.DataFrame:
        return rows.head(min(count, chunk_rows(width))).collect()

    return Piece(content.name, head, chunks, format="Parquet", stem=content.stem)


def _finished(piece: Piece, path: Path, digest: Callable[[], str], place: int) -> Piece:
    def head(count: int) -> pl.DataFrame:
        with _explained(piece.name):
            return piece.head(count)

    def explained(chunks: Callable[..., Iterable[pl.DataFrame]]) -> Any:
        def read(*arguments: Any) -> Iterator[pl.DataFrame]:
            with _explained(piece.name):
                yield from chunks(*arguments)

        return read

    return replace(
        piece,
        head=head,
        chunks=explained(piece.chunks),
        typed_chunks=piece.typed_chunks and explained(piece.typed_chunks),
        path=path,
        version=lambda: digest() + (f" {place}" if place else ""),
    )


@contextmanager
def _explained(name: str | None) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise SettingError(error.setting, f"{name}: {error}") from None
    except HeadwaterError as error:
        raise HeadwaterError(f"{name}: {error}") from None
    except (
        pl.exceptions.PolarsError,
        OSError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        csv.Error,
        NotImplementedError,
    ) as error:
        cause = (getattr(error, "strerror", None) or str(error) or type(error).__name__).splitlines()[0]
        raise HeadwaterError(f"{name}: cannot be read: {cause}") from error
