"""A CSV file that a live run adds to, each row once."""

import json
import os
from pathlib import Path
from typing import Any

import polars as pl

from headwater.formats.writing import csv_text
from headwater.store.staging import move_aside, write_durably


def committed_rows(path: Path, note: Path) -> tuple[pl.DataFrame | None, int]:
    """As text, and the file's position."""
    committed = _read(note)
    content = path.read_bytes()[: committed["length"]] if path.is_file() else b""
    return pl.read_csv(content, infer_schema=False) if content else None, committed["position"]


def _read(note: Path) -> dict[str, Any]:
    return json.loads(note.read_bytes()) if note.exists() else {"position": 0, "file": None, "length": 0}


class AppendedFile:
    """A note in the state folder says how much of the file is committed. What lies beyond that is cut off."""

    def __init__(self, path: Path, note: Path) -> None:
        self.path, self._note = path, note
        self._committed = _read(note)
        self.position: int = self._committed["position"]
        self._cut()

    def append(self, rows: pl.DataFrame, position: int, provisional: bool = False) -> None:
        self._cut()
        if not (self._is_ours() and self._committed["columns"] == rows.columns):
            move_aside(self.path)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
            self._commit(rows.columns, self.position)
        with self.path.open("ab") as file:
            file.write(csv_text(rows, header=not file.tell()).encode())
            file.flush()
            os.fsync(file.fileno())
        if not provisional:
            self._commit(rows.columns, position)

    def _cut(self) -> None:
        if self._is_ours() and self.path.stat().st_size > self._committed["length"]:
            os.truncate(self.path, self._committed["length"])

    def _is_ours(self) -> bool:
        """It may have been moved away or replaced, as by logrotate or an editor."""
        return self.path.is_file() and self._committed["file"] == self._start(self._committed["length"])

    def _start(self, length: int) -> str:
        with self.path.open("rb") as file:
            return file.read(min(length, 500)).hex()

    def _commit(self, columns: list[str], position: int) -> None:
        length = self.path.stat().st_size
        self._committed = {"position": position, "file": self._start(length), "length": length, "columns": columns}
        write_durably(self._note, json.dumps(self._committed).encode())
        self.position = position
