"""What each device has used in the open period, and the totals of those that it completes."""

from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot, part
from headwater.core.times import DAY, Period
from headwater.core.zones import next_boundary, shift
from headwater.models.agenda import LAST_DAY, LAST_WEEK, LOWER, MEAN, MEDIAN, UPPER
from headwater.models.period import usage
from headwater.models.period.usage import Models, Place

ACCOUNT = np.dtype(
    [
        ("since", "i8"),  # the period's start or, if that is later, the device's
        ("upto", "i8"),
        ("end", "i8"),
        ("used", "f8"),
        ("guessed", "f8"),  # days for which the use is an estimate
        ("previous", "f8"),  # the total of the period before
        ("asked", "i8"),  # the end of the period that was last forecast, and that forecast's mean
        ("mean", "f8"),
    ]
)

SLOT, TIME, KNOWN, VALUES = range(4)
"""The columns of a queue of output rows."""
_ACTUAL, _ERROR, _SPREAD, _ACTUALS_WIDTH = range(VALUES, VALUES + 4)
_FORECASTS_WIDTH = VALUES + LAST_WEEK + 1

_MOST_GUESSED = 0.2  # of a period that counts as measured


class Books(NamedTuple):
    """One device's account, and what it takes to keep it."""

    slot: int
    accounts: Records
    models: Models
    place: Place
    period: Period


@hot
def is_open(account: Record) -> bool:
    return account.end > account.since


@part
def enter(actuals: Floats, books: Books, start: int, end: int, used: float, known: int) -> Floats:
    """Count what was used between two moments, and an estimate for any time that was skipped before them."""
    account = books.accounts[books.slot]
    if not is_open(account):
        account.since = account.upto = start
        account.end = _end_after(books, start)
    if start > account.upto:
        actuals = _estimate(actuals, books, start, known)
    if end > account.end:
        return _share_out(actuals, books, end, used, known)
    return _add(actuals, books, end, used, known)


@part
def _estimate(actuals: Floats, books: Books, end: int, known: int) -> Floats:
    account = books.accounts[books.slot]
    while account.upto < end:
        stop = min(end, account.end)
        expected, _, days = usage.expect(books.models, books.slot, books.place, account.upto, stop)
        account.guessed += days
        actuals = _add(actuals, books, stop, expected, known)
    return actuals


@part
def _share_out(actuals: Floats, books: Books, end: int, used: float, known: int) -> Floats:
    """Give each period that a reading spans the part that the model expects of it."""
    account = books.accounts[books.slot]
    whole, _, length = usage.expect(books.models, books.slot, books.place, account.upto, end)
    while account.upto < end:
        stop = min(end, account.end)
        expected, _, days = usage.expect(books.models, books.slot, books.place, account.upto, stop)
        by_time = (stop - account.upto) / (end - account.upto)
        amount = used * (expected / whole if stop < end and 0 <= expected < whole else by_time)
        # The more of a reading lies in the period, the less can be wrong about its part.
        account.guessed += days * (1 - days / length)
        actuals, used, whole = _add(actuals, books, stop, amount, known), used - amount, whole - expected
    return actuals


@part
def _add(actuals: Floats, books: Books, end: int, used: float, known: int) -> Floats:
    account = books.accounts[books.slot]
    account.used, account.upto = account.used + used, end
    return _close(actuals, books, known) if end == account.end else actuals


@part
def _close(actuals: Floats, books: Books, known: int) -> Floats:
    account = books.accounts[books.slot]
    length, whole = account.end - account.since, account.end - _start_before(books, account.end)
    if account.guessed * DAY <= _MOST_GUESSED * length:
        actuals = queues.with_room(actuals, 1, _ACTUALS_WIDTH)
        row, asked = actuals[queues.append(actuals)], account.asked >= account.end
        row[SLOT], row[TIME], row[KNOWN], row[_ACTUAL] = books.slot, account.end, known, account.used
        # Without a spread, a total learns nothing from the error: the last forecast's says little about the others'.
        row[_ERROR], row[_SPREAD] = account.used - account.mean if asked else np.nan, np.nan
    account.previous = account.used if length >= (1 - _MOST_GUESSED) * whole else np.nan
    account.since, account.end = account.end, _end_after(books, account.end)
    account.used = account.guessed = 0.0
    return actuals


@part
def issue(forecasts: Floats, books: Books, moment: int) -> Floats:
    """Forecast the period that goes on after a moment."""
    account, end = books.accounts[books.slot], _end_after(books, moment)
    if end < account.end or not usage.is_taught(books.models, books.slot):
        return forecasts
    # Delayed readings may not have reached this period yet.
    used, start = (account.used, account.upto) if end == account.end else (0.0, _start_before(books, end))
    mean, deviation, days = usage.expect(books.models, books.slot, books.place, start, end)
    median, lower, upper = usage.bounds(books.models, books.slot, mean, deviation, days)
    forecasts = queues.with_room(forecasts, 1, _FORECASTS_WIDTH)
    row = forecasts[queues.append(forecasts)]
    row[SLOT], row[TIME], row[KNOWN] = books.slot, end, moment
    values, passed = row[VALUES:], account.upto - account.since if end == account.end else 0
    values[MEDIAN], values[MEAN], values[LOWER], values[UPPER] = used + median, used + mean, used + lower, used + upper
    values[LAST_DAY] = used * ((end - account.since) / passed) if passed else np.nan
    values[LAST_WEEK] = account.previous
    account.asked, account.mean = end, used + mean
    return forecasts


@hot
def _end_after(books: Books, moment: int) -> int:
    return next_boundary(books.place.zone, moment + 1, books.period, 0)


@hot
def _start_before(books: Books, end: int) -> int:
    # Where clocks change at midnight, one period back can be an hour past the start.
    return _end_after(books, shift(books.place.zone, end, books.period, -1) - DAY // 2)
