"""A clean CSV file of 1 GB: `hw.read`, which is told nothing and sorts, beside Polars with the schema."""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import workloads
from measuring import finish, seconds, show

import headwater as hw

SHAPES = {
    "one value, in order of time": lambda: workloads.fleet(1000, 1120).sort("time"),
    "six values, irregular stamps": lambda: workloads.sensors(12_500_000, 100).with_columns(
        pl.col(pl.Float64).round(3)
    ),
}

for name, make in SHAPES.items():
    with TemporaryDirectory() as folder:
        file, rows = Path(folder, "rows.csv"), make()
        rows.write_csv(file, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ")
        schema, rows = rows.schema, None
        size = file.stat().st_size
        ours, theirs = seconds(lambda f=file: hw.read(f), lambda f=file, s=schema: pl.read_csv(f, schema=s), repeats=2)
    show(f"{name}: size", size / 1e9, "GB")
    show(f"{name}: Polars", theirs, "s")
    show(f"{name}: hw.read", ours, "s")
    show(f"{name}: ours over Polars", ours / theirs, at_most=1.5)
finish()
