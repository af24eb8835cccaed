"""A text file as blocks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice

from headwater.core.errors import HeadwaterError
from headwater.formats.files.containers import Content

LONGEST_LINE = 16 * 2**20

_SAMPLE = 2**16
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "cp949", "gb18030"]
_CUT_OFF = re.compile(rb"(?<=[^\r\n\0])\0+")
"""A logger's power cut leaves zeros. What stands just before them may be half a number."""
_MOST_LINES_IN_A_CELL = 200


class Text:
    def __init__(self, content: Content, legacy: str | None, whole_lines: bool = False) -> None:
        """`legacy` is the encoding, if the text is not Unicode."""
        self.content, self.name, self._whole_lines = content, content.name, whole_lines
        self.encoding = _encoding(content, legacy)
        self.found = {} if self.encoding.startswith(("utf", "ascii")) else {"encoding": self.encoding}
        # Exports get joined, so UTF-8 may go on in a code page. No two names may become one by that.
        self._line_end, self._errors, other = b"\n", f"headwater {legacy}", legacy or "cp1252"
        codecs.register_error(self._errors, lambda e: (e.object[e.start : e.end].decode(other, "replace"), e.end))  # type: ignore[union-attr]
        self.start = next(self._decoded(_SAMPLE)).lstrip()
        if self.start.count(b"\r") > 2 * self.start.count(b"\n"):
            self._line_end = b"\r"

    def read(self) -> bytes:
        return self.content.read().decode(self.encoding, self._errors).removeprefix("\ufeff").encode()

    def blocks(self, size: int) -> Iterator[bytes]:
        """None ends inside quotes, unless those are never closed."""
        rest = ready = b""
        for block in self._decoded(size):
            end = block.rfind(b"\n") + 1
            if len(rest) + (block.find(b"\n") if end else len(block)) > LONGEST_LINE:
                raise HeadwaterError(f"it has a line of over {LONGEST_LINE >> 20} MB, which is the limit")
            if end and b'"' in block and (rest.count(b'"') + block.count(b'"', 0, end)) % 2:
                end = _before_open_quote(block, end)
            if end:
                yield from [ready] * bool(ready)
                ready = b"".join((rest, memoryview(block)[:end]))
            rest = block[end:] if end else rest + block
        rest = rest[: rest.rfind(b"\n") + 1] if self._whole_lines else rest
        if last := ready + rest:
            yield last if last.endswith(b"\n") else last + b"\n"

    def _decoded(self, size: int) -> Iterator[bytes]:
        decode = codecs.getincrementaldecoder(self.encoding)(self._errors).decode
        for place, block in enumerate(self.content.blocks(size)):
            block = block if self.encoding == "ascii" else decode(block).encode()
            block = block if place else block.removeprefix(codecs.BOM_UTF8)
            block = _CUT_OFF.sub(b"?\n", block).replace(b"\0", b"") if b"\0" in block else block
            yield block if self._line_end == b"\n" else block.replace(self._line_end, b"\n")


def _before_open_quote(block: bytes, end: int) -> int:
    cut, odd = end, True
    for _ in range(_MOST_LINES_IN_A_CELL):
        start = block.rfind(b"\n", 0, cut - 1) + 1
        cut, odd = start, odd != block.count(b'"', start, cut) % 2
        if not (cut and odd):
            return cut or end
    return end


def _encoding(content: Content, legacy: str | None) -> str:
    """Readings are nearly all digits, so the detector is shown the lines that are not plain ASCII."""
    for place, block in enumerate(content.blocks(2**20)):
        wide = not place and block[:200].count(0) > len(block[:200]) // 4
        if wide or not block.isascii():
            import chardet

            lines = (line for line in block.splitlines() if not line.isascii())
            sample = block[:_SAMPLE] if wide else b"\n".join(islice(lines, 300))
            found = chardet.detect(sample, include_encodings=_UNICODE + _LEGACY)["encoding"]
            if found is None:
                raise HeadwaterError("this is not text, nor Parquet, Excel, gzip or zip")
            found = codecs.lookup(found).name
            return found if found.startswith("utf") else legacy or found
    return "ascii"
