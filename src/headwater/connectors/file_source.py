from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from headwater.connectors.protocol import Source
from headwater.core.settings import Several
from headwater.formats.files import tables_of
from headwater.formats.piece import Piece
from headwater.formats.reshaping import reshaped
from headwater.formats.settings import ReadingSettings


class FileSource(Source):
    """Reads CSV, Excel, JSON, Parquet and more, in any row order. See [reading files](files.md).

    ```yaml
    meters: {type: file, path: meters/*.csv, time: timestamp, key: meter, columns: {kwh: {kind: counter}}}
    ```
    """

    local = True

    class Settings(ReadingSettings):
        path: Several[str] = Field(min_length=1)
        """Files or patterns. A pattern's files are read in order of their names."""

    def pieces(self) -> list[Piece]:
        return file_pieces(self.context.files(self.settings.path), self.settings)


def file_pieces(paths: Iterable[Path], reading: ReadingSettings, whole_lines: bool = False) -> list[Piece]:
    return [reshaped(piece, reading) for path in paths for piece in tables_of(path, reading, whole_lines)]
