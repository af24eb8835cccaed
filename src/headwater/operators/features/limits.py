"""How much of the past a step may hold."""

from headwater.core.errors import SettingError
from headwater.core.schema import Schema
from headwater.core.times import Period

MOST_ROWS = 1_000_000
"""Per device, column and length."""

MOST_BYTES = 4 * 2**30
"""For all devices of one step."""


def too_large(
    setting: str, fact: str = f"it reaches back over more than {MOST_ROWS:,} rows of a device"
) -> SettingError:
    return SettingError(setting, f"{fact}, which is too much to hold. Resample first, to a longer step")


def check_reach(schema: Schema, periods: list[Period], setting: str) -> None:
    if schema.step and any(period.length // schema.step > MOST_ROWS for period in periods):
        raise too_large(setting)


def check_held(longest: int, total_bytes: int, setting: str) -> None:
    if longest > MOST_ROWS:
        raise too_large(setting)
    if total_bytes > MOST_BYTES:
        raise too_large(setting, f"its rows of all devices take over {MOST_BYTES >> 30} GB")
