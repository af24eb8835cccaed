"""A text file as blocks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Iterator

from headwater.core.errors import HeadwaterError
from headwater.formats.files.containers import Content

LONGEST_LINE = 16 * 2**20

_SAMPLE = 2**16
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "cp949", "gb18030"]
_FOREIGN_LINE = re.compile(rb"[^\n\r\x80-\xff]{0,200}[\x80-\xff][^\n\r]{0,2000}")


class Text:
    def __init__(self, content: Content, legacy: str | None, whole_lines: bool = False) -> None:
        """`legacy` is the encoding, if the text is not Unicode."""
        self.content, self.name, self._whole_lines = content, content.name, whole_lines
        self.encoding = _encoding(content, legacy)
        self.found = {} if self.encoding.startswith(("utf", "ascii")) else {"encoding": self.encoding}
        self._line_end = b"\n"
        self.start = next(self._decoded(_SAMPLE)).lstrip()
        if self.start.count(b"\r") > 2 * self.start.count(b"\n"):
            self._line_end = b"\r"

    def read(self) -> bytes:
        return self.content.read().decode(self.encoding, "replace").removeprefix("\ufeff").encode()

    def blocks(self, size: int) -> Iterator[bytes]:
        """None ends inside quotes, unless those are never closed."""
        rest = ready = b""
        for block in self._decoded(size):
            end = block.rfind(b"\n") + 1
            if len(rest) + (block.find(b"\n") if end else len(block)) > LONGEST_LINE:
                raise HeadwaterError(f"it has a line of over {LONGEST_LINE >> 20} MB, which is the limit")
            if end and b'"' in block and (rest.count(b'"') + block.count(b'"', 0, end)) % 2:
                end = block.rfind(b"\n", 0, max(block.rfind(b'"', 0, end), 0)) + 1 or end
            if end:
                yield from [ready] * bool(ready)
                ready = b"".join((rest, memoryview(block)[:end]))
            rest = block[end:] if end else rest + block
        rest = rest[: rest.rfind(b"\n") + 1] if self._whole_lines else rest
        if last := ready + rest:
            yield last if last.endswith(b"\n") else last + b"\n"

    def _decoded(self, size: int) -> Iterator[bytes]:
        decode = codecs.getincrementaldecoder(self.encoding)("replace").decode
        for place, block in enumerate(self.content.blocks(size)):
            block = block if self.encoding == "ascii" else decode(block).encode()
            block = block if place else block.removeprefix(codecs.BOM_UTF8)
            block = block.replace(b"\0", b"") if b"\0" in block else block  # as a logger's power cut leaves them
            yield block if self._line_end == b"\n" else block.replace(self._line_end, b"\n")


def _encoding(content: Content, legacy: str | None) -> str:
    """Readings are nearly all digits, so the detector is shown the lines that are not plain ASCII."""
    for place, block in enumerate(content.blocks(2**20)):
        wide = not place and block[:200].count(0) > len(block[:200]) // 4
        if wide or not block.isascii():
            import chardet

            first = 0 if wide else max(re.search(rb"[\x80-\xff]", block).start() - 200, 0)  # type: ignore[union-attr]
            sample = block[first : first + _SAMPLE]
            sample = sample if wide else b"\n".join(_FOREIGN_LINE.findall(sample))
            found = chardet.detect(sample, include_encodings=_UNICODE + _LEGACY)["encoding"]
            if found is None:
                raise HeadwaterError("this is not text, nor Parquet, Excel, gzip or zip")
            found = codecs.lookup(found).name
            return found if found.startswith("utf") else legacy or found
    return "ascii"
