"""Spreadsheets: Excel's formats, and OpenDocument."""

import io
import re
import zipfile
from typing import Any

import polars as pl

from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.formats.files.containers import LARGEST_WHOLE, Content, chosen, largest_unpacked
from headwater.formats.files.header import ROWS, Header, find_header
from headwater.formats.piece import Piece, piece_of
from headwater.formats.settings import FileSettings

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
MOST_CELLS = 200_000_000

_FAR_CELL = re.compile(rb'<c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>')
_ROW = re.compile(rb'<c r="[A-Z]+(\d+)"')


def tables(content: Content, settings: FileSettings) -> list[Piece]:
    import fastexcel

    data = content.read()
    _check_size(data)
    try:
        book = fastexcel.read_excel(data)
        wanted = chosen({name: name for name in book.sheet_names}, settings.table, "sheet")
        inner = settings.model_copy(update={"table": None}) if len(book.sheet_names) > 1 else settings
        found = {name: sheet for name in wanted if (sheet := _sheet(book, name, inner))}
    except fastexcel.FastExcelError as error:
        raise HeadwaterError(f"cannot be read as a spreadsheet: {str(error).splitlines()[0]}") from None
    found = {name: sheet for name, sheet in found.items() if sheet[0].dated} or found
    if not found:
        raise HeadwaterError("it has no table")
    if len(found) > 1 and not settings.table:
        raise SettingError("table", f'it has the sheets {quoted(found)}. Name one as `table`, or all with "*"')
    return [
        piece_of(
            rows,
            f"{content.name}/{name}" if len(found) > 1 else content.name,
            first_line=settings.line_range[0] + header.start + 1,
            format="spreadsheet",
            zone=header.zone,
            stem=name if len(found) > 1 else content.stem,
            found={"table": name} if len(book.sheet_names) > len(found) == 1 else {},
        )
        for name, (header, rows) in found.items()
    ]


def _sheet(book: Any, name: str, settings: FileSettings) -> tuple[Header, pl.DataFrame] | None:
    skipped, last = settings.line_range
    text = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()[skipped:last]
    if not text.width or not text.height:
        return None
    header = find_header([[cell or "" for cell in row] for row in text.head(ROWS).iter_rows()], settings)
    body = text[header.start :]
    if len(header.names) < 2 or not body.height:
        return None
    # As text, numbers are rounded. So the columns that hold nothing else are loaded again.
    rows = {"skip_rows": skipped + header.start, "n_rows": body.height, "schema_sample_rows": None}
    typed = book.load_sheet(name, header_row=None, **rows).to_polars()
    columns = []
    for place, label in header.names.items():
        exact = typed.shape == body.shape and place < typed.width and typed.dtypes[place].is_numeric()
        cells = (
            (typed if exact else body).to_series(place)
            if place < body.width
            else pl.repeat(None, body.height, eager=True)
        )
        columns.append(cells.alias(label))
    return header, pl.DataFrame(columns)


def _check_size(data: bytes) -> None:
    """A sheet is loaded as a full rectangle, so one cell in a far corner would take hundreds of gigabytes."""
    if not data.startswith(SIGNATURES[0]):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > min(4 * LARGEST_WHOLE, largest_unpacked(len(data))):
            raise HeadwaterError("it unpacks to more than the limit for a spreadsheet. Save it as CSV")
        for xml in (archive.read(name) for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
            letters = max(set(_FAR_CELL.findall(xml)), key=lambda name: (len(name), name), default=b"Z")
            width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
            last = _ROW.match(xml, max(xml.rfind(b'<c r="', 0, xml.rfind(b"</c>")), 0))
            if last and width * int(last[1]) > MOST_CELLS:
                raise HeadwaterError(f"a sheet spans over {MOST_CELLS:,} cells, which is the limit")
