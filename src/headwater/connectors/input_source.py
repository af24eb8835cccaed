from typing import Any

from headwater.connectors.protocol import Source
from headwater.formats.frames import as_frame
from headwater.formats.piece import Piece, piece_of
from headwater.formats.reshaping import reshaped
from headwater.formats.settings import ReadingSettings


class InputSource(Source):
    """Has no rows of its own. They come from `hw.run(inputs=...)`, `Pipeline.push` or `headwater run --input`.

    ```yaml
    meters: {type: input, key: meter, columns: {kwh: {kind: amount}}}
    ```
    """

    local = True

    Settings = ReadingSettings

    def pieces(self) -> list[Piece]:
        return []


def frame_piece(table: Any, reading: ReadingSettings) -> Piece:
    return reshaped(piece_of(as_frame(table)), reading)
