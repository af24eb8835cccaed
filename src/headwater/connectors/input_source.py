from typing import Any

from headwater.connectors.protocol import Piece, Source
from headwater.formats.files import CHUNK_CELLS
from headwater.formats.frames import as_frame
from headwater.formats.settings import ReadingSettings


class InputSource(Source):
    """Has no rows of its own. They come from `hw.run(inputs=...)`, `Pipeline.push` or `headwater run --input`.

    ```yaml
    meters: {type: input, key: meter, columns: {kwh: {kind: amount}}}
    ```
    """

    Settings = ReadingSettings

    def pieces(self) -> list[Piece]:
        return []


def frame_piece(table: Any) -> Piece:
    frame = as_frame(table)
    return Piece(None, frame.head, lambda: frame.iter_slices(max(100, 4 * CHUNK_CELLS // max(frame.width, 1))))
