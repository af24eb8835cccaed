import hashlib
from pathlib import Path

from pydantic import Field

from headwater.connectors.protocol import Piece, Source
from headwater.core.settings import Several
from headwater.formats.files import TableFile
from headwater.formats.settings import ReadingSettings


class FileSource(Source):
    """Reads Parquet and CSV files, in any row order and of any size. See [reading files](files.md).

    ```yaml
    meters: {type: file, path: meters/*.csv, time: timestamp, key: meter, columns: {kwh: {kind: counter}}}
    ```
    """

    class Settings(ReadingSettings):
        path: Several[str] = Field(min_length=1)
        """Files or patterns. A pattern's files are read in order of their names."""

    def pieces(self) -> list[Piece]:
        return [file_piece(path) for path in self.context.files(self.settings.path)]


def file_piece(path: Path) -> Piece:
    def digest() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    table = TableFile(path)
    return Piece(str(path), table.head, table.chunks, 2 if table.is_text else 1, path, digest)
