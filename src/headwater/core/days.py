"""Which days are holidays and which are weekends."""

import threading
from collections.abc import Iterable
from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator

from headwater.core.batch import Ints
from headwater.core.errors import suggest
from headwater.core.kernel import hot
from headwater.core.times import DAY, EARLIEST, EPOCH, LATEST, WEEK, to_datetime

if TYPE_CHECKING:
    from holidays import HolidayBase

HOLIDAY, WEEKEND = 1, 2
_FIRST_DAY = EARLIEST // DAY - 400
_DAYS = LATEST // DAY + 400 - _FIRST_DAY


def public_holidays(region: str, year: int | None = None) -> "HolidayBase":
    """The holidays of a country such as SE, or of a part of one such as GB-ENG."""
    import holidays

    country, _, part = region.partition("-")
    try:
        return holidays.country_holidays(country.upper(), subdiv=part or None, years=year, language="en_US")
    except NotImplementedError:
        regions = holidays.list_supported_countries(include_aliases=False)
        choices = [f"{country.upper()}-{name}" for name in regions.get(country.upper(), [])] or list(regions)
        raise ValueError(f'no holidays are known for "{region}". {suggest(region, choices)}') from None


def check_region(region: str) -> str:
    public_holidays(region)
    return region


def days_in(text: str) -> list[date]:
    """The days meant by `2024-12-24` or `2024-12-24..2025-01-02`."""
    first, _, last = text.partition("..")
    try:
        start, end = date.fromisoformat(first.strip()), date.fromisoformat((last or first).strip())
    except ValueError:
        raise ValueError(f'"{text}" is not a day. Write 2024-12-24, or a range like 2024-12-24..2025-01-02') from None
    if end < start or start.year < 1800 or end.year >= 2200:
        raise ValueError(f'"{text}" must run forwards, between the years 1800 and 2200')
    return [start + timedelta(days=offset) for offset in range((end - start).days + 1)]


def _check_days(text: str) -> str:
    days_in(text)
    return text


def _date_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


Region = Annotated[str, AfterValidator(check_region)]
Days = Annotated[str, BeforeValidator(_date_as_text), AfterValidator(_check_days)]


class Calendars:
    """Flags for every day in some regions. A year's holidays are looked up when it is first needed."""

    def __init__(self, regions: list[str | None], closed: Iterable[str]) -> None:
        self._regions = regions
        self._years: set[int] = set()
        self._lock = threading.Lock()
        self._flags = np.zeros((len(regions), _DAYS), np.uint8)
        for flags, region in zip(self._flags, regions, strict=True):
            for weekday in public_holidays(region).weekend if region else (5, 6):
                flags[(weekday - EPOCH.weekday() - _FIRST_DAY) % 7 :: 7] = WEEKEND
            flags[[_place(day) for text in closed for day in days_in(text)]] |= HOLIDAY

    def flags(self, times: Ints) -> NDArray[np.uint8]:
        """An array for `flags_of`, indexed [region, ...], that covers these times."""
        if len(times):
            first, last = to_datetime(int(times.min()) - WEEK), to_datetime(min(int(times.max()), LATEST) + WEEK)
            with self._lock:
                for year in set(range(first.year, last.year + 1)) - self._years:
                    self._add(year)
        return self._flags

    def _add(self, year: int) -> None:
        self._years.add(year)
        for flags, region in zip(self._flags, self._regions, strict=True):
            if region:
                days = public_holidays(region, year)
                # Some countries' laws, and some versions of the package, count every Sunday as a holiday.
                flags[[_place(day) for day, name in days.items() if name != "Sunday"]] |= HOLIDAY


def _place(day: date) -> int:
    return (day - EPOCH.date()).days - _FIRST_DAY


@hot
def flags_of(calendar: NDArray[np.uint8], day: int) -> int:
    return calendar[min(day - _FIRST_DAY, len(calendar) - 1)]
