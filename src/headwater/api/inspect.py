"""How files are read, and what is wrong in them."""

from dataclasses import replace
from typing import Any, NamedTuple

import polars as pl

from headwater.api.run import run_options
from headwater.api.shortcut import Request, Shortcut
from headwater.engine.backtest import Options
from headwater.engine.results import Results
from headwater.report.findings import findings


class Inspection(NamedTuple):
    format: str
    settings: dict[str, Any]
    """What was inferred, as a source's settings."""
    findings: pl.DataFrame
    """A row for each column and device."""
    results: Results
    """With "readings" and "rejected"."""


def inspect(readings: Any, **options: Any) -> Inspection:
    """Say how a table is read and, for each column and device, what is wrong in it.

    Args:
        readings: A Polars or pandas frame, a path or pattern, or a list of paths.
        options: Any of a source's settings.
    """
    return run_inspection(readings, Request.of(options), run_options(state=None))


def run_inspection(readings: Any, request: Request, options: Options) -> Inspection:
    shortcut = Shortcut(readings, request, None, options)
    found, also = shortcut.readings, ["readings"]
    shortcut.declare_kinds({}, "")
    if found.layout.numbers and not found.layout.issued:
        shortcut.add_step("spikes", "outliers", columns=found.layout.numbers, action="clip")
        also.append("spikes.changes")
    shortcut.options = replace(options, also=also)
    results = shortcut.run()
    formats = ", ".join(dict.fromkeys(piece.format for piece in found.pieces))
    return Inspection(formats, shortcut.inferred("readings", results), findings(results), results)
