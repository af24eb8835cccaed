"""The zone that a file gives for its stamps, in a column's name or among its titles."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from headwater.formats.spellings import HOURS_AHEAD, fixed_offset

_WORD = re.compile(r"(?<![a-z])(?:(?:utc|gmt)(?: ?[+-]\d\d?(?::?\d\d)?)?|[a-z]+/[a-z_]+|[a-z]{3,4})(?![a-z])", re.I)
_LABEL = re.compile(r"#?\s*(time ?_?zone|zeitzone|tz):?", re.IGNORECASE)
_CHANGING = dict.fromkeys(["CET", "CET/CEST", "MEZ/MESZ"], "Europe/Berlin") | {
    "EET/EEST": "Europe/Helsinki",
    "EST/EDT": "America/New_York",
    "CST/CDT": "America/Chicago",
    "MST/MDT": "America/Denver",
    "PST/PDT": "America/Los_Angeles",
}
_known = cache(available_timezones)


def zone_in(text: str, exact_only: bool = False) -> str | None:
    """People write EST for local time too, so that is not exact."""
    text = re.sub("GMT/BST", "Europe/London", text)
    for word in _WORD.findall(text[:200]):
        if word.upper() in ("UTC", "GMT"):
            return "UTC"
        if fixed_offset(word) is not None or ("/" in word and word in _known()):
            return word
        if not exact_only and (word in _CHANGING or (word.isupper() and word.lower() in HOURS_AHEAD)):
            return _CHANGING.get(word) or f"UTC{HOURS_AHEAD[word.lower()]:+}"
    return None


def zone_among(pairs: Iterable[tuple[str, Any]]) -> str | None:
    """Of labels, each with what stands beside or below it."""
    zone = None
    for label, value in pairs:
        if label == "utc_offset_seconds" and re.fullmatch(r"-?\d{1,5}", str(value)) and abs(int(value)) < 54_000:
            return f"UTC{'-' if int(value) < 0 else '+'}{abs(int(value)) // 3600}:{abs(int(value)) // 60 % 60:02}"
        zone = zone or (zone_in(str(value)) if _LABEL.fullmatch(label[:20]) else None)
    return zone
