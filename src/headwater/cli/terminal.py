"""What the commands show while they work, and when they are done."""

import logging
import re
import shutil
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

_CLEAR_LINE = "\r\x1b[K"
_WIDEST = 40
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Names from users' files must not be able to steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def show(lines: Iterable[tuple[str, str]]) -> None:
    for label, text in lines:
        print(f"{label:<14}{printable(text)}")


def show_table(rows: Sequence[Sequence[str]], header: Sequence[str], whole: Collection[str] = ()) -> None:
    """Long cells are shortened, except in the columns that are wanted `whole`."""

    def shown(text: str, column: str) -> str:
        return text if len(text) <= _WIDEST or column in whole else f"{text[:20]}…{text[21 - _WIDEST :]}"

    lines = [list(map(shown, map(printable, row), header)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


@contextmanager
def messages_shown() -> Iterator[None]:
    """Print what headwater logs, on standard error."""

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {printable(record.getMessage())}\n"
            sys.stderr.write(_CLEAR_LINE * sys.stderr.isatty() + text)

    logger, printer = logging.getLogger("headwater"), Printer()
    logger.setLevel(logging.INFO)
    logger.addHandler(printer)
    try:
        yield
    finally:
        logger.removeHandler(printer)


def status_line(text: str) -> None:
    """On a terminal, in place of the last. An empty one clears it."""
    if sys.stderr.isatty():
        sys.stderr.write(_CLEAR_LINE + printable(text)[: shutil.get_terminal_size().columns - 1] + "\r")
        sys.stderr.flush()


@contextmanager
def compiling_announced() -> Iterator[None]:
    from headwater.core.kernel import on_compile

    @cache
    def announce() -> None:
        status_line("")
        print("Compiling for this machine. That takes about half a minute, and happens only once.", file=sys.stderr)

    with on_compile(announce):
        yield


@contextmanager
def progress() -> Iterator[Callable[[str, float | None], None]]:
    """Gives a function that takes the stage and the share done. On a terminal, it draws a bar."""
    with compiling_announced():
        if not sys.stderr.isatty():
            yield lambda stage, share: None
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Starting", total=None)

            def update(stage: str, share: float | None) -> None:
                bar.tasks[0].total = None if share is None else 1.0
                bar.update(task, description=stage, completed=min(share or 0, 0.999))

            yield update
