"""Reading a table as a flow's source would."""

import warnings
from collections.abc import Iterable
from typing import Any

import polars as pl

from headwater.core.errors import HeadwaterError, quoted
from headwater.core.rejects import DUPLICATE, REASONS, REPLACED
from headwater.engine.intake import check_overwriting, checked_rows, given_pieces, sample_layout
from headwater.engine.results import Results
from headwater.flow.flow import Flow
from headwater.formats.frames import TYPES, UTC_TIME, by_key
from headwater.formats.rows import RowReader

_SAME_ROW = ["key", "issued", "time"]


def read(source: Any, **settings: Any) -> pl.DataFrame:
    """Read files or a frame into the columns key, time and the values, sorted by key and time.

    Args:
        source: A path or pattern, a list of those, or a frame.
        settings: Any of a source's settings, such as `timezone`, `key`, `missing` or `layout`.
    """
    flow = Flow.of({"sources": {"readings": {"type": "input", **settings}}})
    pieces = given_pieces(source, reading := flow.sources["readings"].settings)
    reader = RowReader("readings", reading, sample_layout(pieces, reading), flow.context())
    layout, usable, faults = reader.layout, [], []
    unused = ["known"] if layout.issued else ["known", "issued"]
    for rows, rejected in (chunk for piece in pieces for chunk in checked_rows(reader, piece)):
        usable.append(rows.drop(unused))
        faults.append(rejected["reason"])
    if not any(rows.height for rows in usable):
        raise HeadwaterError(f"there are no readings in {quoted(piece.name or 'the frame' for piece in pieces)}")
    rows, repeats = _in_order(usable)
    check_overwriting(reader, int((repeats == REASONS[REPLACED]).sum()), rows.height + len(repeats))
    _warn(pl.concat([*faults, repeats]), "`headwater inspect` shows examples")
    # Tied rows were set apart only to keep their order.
    stamps = [(rows[n] // 1000 * 1000 if layout.ties else rows[n]).cast(UTC_TIME) for n in _SAME_ROW[1:] if n in rows]
    values = (
        (rows[str(i)].fill_nan(None) if type_ != "text" else rows[str(i)]).cast(TYPES[type_], strict=False).alias(name)
        for i, (name, type_) in enumerate(layout.types.items())
    )
    return pl.DataFrame([rows["key"], *stamps, *values])


def warn_of_results(results: Results, out: object) -> None:
    """For callers who get one frame, and so would not see what is missing from it."""
    advice = "With `out`, they are written there" if out is None else f"They are listed in {out}"
    _warn(results.scan("rejected").select("reason").collect().to_series(), advice, results.notes, 4)


def _warn(reasons: pl.Series, advice: str, notes: Iterable[str] = (), level: int = 3) -> None:
    if len(reasons):
        counts = ", ".join(f"{count:,} {reason}" for reason, count in sorted(reasons.value_counts().rows()))
        warnings.warn(f"Some rows or values were rejected: {counts}. {advice}.", stacklevel=level)
    for note in notes:
        warnings.warn(note, stacklevel=level)


def _in_order(chunks: list[pl.DataFrame]) -> tuple[pl.DataFrame, pl.Series]:
    """The last row of each key and time, and a reason for each other one."""
    rows, ranks = by_key(pl.concat(chunks))
    same, time = [name for name in _SAME_ROW if name in rows], rows["time"].to_numpy()
    if "issued" not in rows and ((time[1:] > time[:-1]) | (ranks[1:] != ranks[:-1])).all():
        return rows, pl.Series("reason", [], pl.String)
    rows = rows.sort(pl.Series(ranks), *same[1:], maintain_order=True)
    followed = rows.select(pl.all_horizontal(pl.col(same) == pl.col(same).shift(-1)).fill_null(False)).to_series()
    differs = pl.any_horizontal((pl.exclude(same) != pl.exclude(same).shift(-1)).fill_null(False))
    reasons = rows.select(reason=pl.when(differs).then(pl.lit(REASONS[REPLACED])).otherwise(pl.lit(REASONS[DUPLICATE])))
    return rows.filter(~followed), reasons["reason"].filter(followed)
