"""Mistakes that a user can mend."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class HeadwaterError(Exception):
    """A mistake in a flow, a file or an option. Its message names the cause and the cure."""


class SettingError(HeadwaterError):
    """A mistake in one setting of a component. The flow adds the file, the line and the component's name."""

    def __init__(self, setting: str, message: str) -> None:
        super().__init__(message)
        self.setting = setting


class DamagedError(HeadwaterError):
    """A file of the state folder is not as it was written."""


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise HeadwaterError(f'this needs {error.name}. In headwater\'s folder, run: pip install ".[{name}]"') from None


def quoted(names: Iterable[object], most: int = 12) -> str:
    listed = [f'"{name}"' for name in names]
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more if listed else "none"


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them all."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(str(word).lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[close[0]]}"?'
    return f"Choose from: {quoted(by_lower.values())}."
