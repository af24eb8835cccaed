"""Values as people read them."""

import re
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def number(value: float, digits: int = 4) -> str:
    """With so many digits, or all before the point."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def length(seconds: float) -> str:
    size, unit = next(((size, unit) for size, unit in _UNITS if seconds >= 2 * size or seconds == size), (1, "s"))
    return f"{seconds / size:,.0f} {unit}"


def size(count: float) -> str:
    power = min(max(len(str(int(count))) - 1, 3) // 3, 4)
    return f"{count / 1000**power:.3g} {' kMGT'[power]}B"


def cell(value: Any, digits: int = 4) -> Any:
    if value is None or value == []:
        return Markup('<span class="faint">–</span>')
    if isinstance(value, datetime):
        return Markup('<hw-time at="{}"></hw-time>').format(value.isoformat())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return number(value, digits) if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else value


def prose(text: str) -> Markup:
    """A docstring's sentences, with `code` and without links."""
    plain = re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", " ".join(text.split()))
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(plain))))


def sentence(text: str) -> str:
    """It may begin with a file's name."""
    return re.sub(r"^[a-z](?=[a-z']* )", lambda first: first[0].upper(), text) + "." * (text[-1:] not in ".?!")
