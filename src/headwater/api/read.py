"""Reading a table as a flow's source would."""

import warnings
from typing import Any

import polars as pl

from headwater.api.run import run
from headwater.engine.results import Results


def read(source: Any, **settings: Any) -> pl.DataFrame:
    """Read files or a frame into the columns key, time and the values, sorted by key and time.

    Args:
        source: A path or pattern, a list of those, or a frame.
        settings: Any of a source's settings, such as `timezone`, `key`, `missing` or `layout`.
    """
    results = run({"sources": {"readings": {"type": "input", **settings}}}, {"readings": source})
    warn_of_rejected(results, "A flow's run lists them")
    return results["readings"].sort("key", maintain_order=True)


def warn_of_rejected(results: Results, advice: str) -> None:
    """For callers who get one frame, and so would not see what is missing from it."""
    reasons = results.scan("rejected").group_by("reason").len().sort("reason").collect()
    if reasons.height:
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.rows())
        warnings.warn(f"Some rows or values were rejected: {counts}. {advice}.", stacklevel=3)
    for note in results.notes:
        warnings.warn(note, stacklevel=3)
