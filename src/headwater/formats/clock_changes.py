"""Local stamps at the two nights of a year on which the clocks change."""

from collections import Counter

import polars as pl

from headwater.core.errors import SettingError
from headwater.core.times import DAY, EARLIEST, HOUR, LATEST, WEEK, to_datetime
from headwater.formats.stamps import from_local

_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Helsinki",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
)
"""Between them, they have the rules of most places."""
_A_SUNDAY = 3 * DAY


class Nights:
    """Counts the rows in the small hours of Sundays, where no zone is given."""

    def __init__(self) -> None:
        # An hour's last stamp may be written as its end, or be the next one's first.
        self._counts: dict[int, Counter[int]] = {0: Counter(), 1: Counter()}

    def add(self, micros: pl.Series) -> None:
        at_night = micros.filter((micros + (HOUR - _A_SUNDAY)) % WEEK <= 7 * HOUR).clip(EARLIEST, LATEST)
        for shift, counts in self._counts.items():
            counts.update(dict(((at_night - shift) // HOUR).alias("hour").value_counts().rows()))

    def check(self, where: str) -> None:
        """Refuse steady readings in which such an hour is missing, or comes twice."""
        for counts in self._counts.values():
            odd = sorted(hour + 1 for hour in counts if _stands_out(counts, hour + 1))
            middles = pl.Series(odd, dtype=pl.Int64) * HOUR + HOUR // 2
            for zone in _ZONES if odd else ():
                for hour, early, late in zip(
                    odd, *(from_local(middles, zone, w) for w in ("earliest", "latest")), strict=True
                ):
                    if (early is None and not counts[hour]) or (early != late and counts[hour]):
                        what = "comes twice" if counts[hour] else "is missing"
                        raise SettingError(
                            "timezone",
                            f"{where}: the hour from {to_datetime(hour * HOUR):%Y-%m-%d %H:%M} {what}, as when "
                            "the clocks change, so its stamps seem to be local. Give their zone, such as "
                            f"`timezone: {zone}`; or `timezone: UTC`",
                        )


def _stands_out(counts: Counter[int], hour: int) -> bool:
    around = [counts[hour - 1], counts[hour + 1], *filter(None, (counts[hour - 2], counts[hour + 2]))]
    steady = min(around) >= 0.9 * max(around)
    return steady and (not counts[hour] or 1.8 * min(around) <= counts[hour] <= 2.2 * max(around))


def to_utc(micros: pl.Series, zone: str) -> tuple[pl.Series, pl.Series]:
    """The earlier and the later moment that local stamps can mean.

    A stamp that ends an interval at the very moment of a change is often written by the clock before it.
    """
    sane = micros.clip(EARLIEST - DAY, LATEST + DAY)
    late = from_local(sane, zone, "latest")
    early = (from_local(sane - 1, zone, "earliest") + 1).fill_null(late)
    return early, late.fill_null(early)


def second_pass(first: pl.Expr, at_end: pl.Expr, night: list[pl.Expr]) -> pl.Expr:
    """When the clocks go back, a device's stamps pass through an hour twice. Their order tells the passes apart.

    `first` is each row's earlier moment, and `at_end` says whether its stamp is that hour's end.
    """
    back, level = (first < first.shift()).fill_null(False), (first == first.shift()).fill_null(False)
    steps_back = back | (level & ~back.any())
    unrepeated = pl.when(at_end).then(first.is_last_distinct()).otherwise(~first.is_first_distinct())
    return pl.when(steps_back.sum() == 1).then(steps_back.cum_max()).otherwise(unrepeated).over([*night, first // WEEK])
