"""Which rows of a table have been taken. Of each device it knows those near its newest; older ones count as taken."""

import zlib

import polars as pl

from headwater.core.times import wall_clock

_SCHEMA = pl.Schema({"key": pl.String, "time": pl.Int64, "digest": pl.UInt64})


class Seen:
    def __init__(self) -> None:
        self.rows, self._overlap = pl.DataFrame(schema=_SCHEMA), 0
        self._fronts = pl.DataFrame(schema={"key": pl.String, "front": pl.Int64})

    @staticmethod
    def marks(rows: pl.DataFrame, time: str, key: list[str]) -> pl.DataFrame:
        """What is kept of rows. Another Polars may give other digests; then the last minute comes twice."""
        # A sum over the cells that a row has stays the same when the table gets more columns.
        digests = [cells.hash(zlib.crc32(cells.name.encode())) * cells.is_not_null() for cells in rows if cells.count()]
        keys = [rows[name].cast(pl.String).fill_null("") for name in key if name in rows]
        if not rows.height:
            return pl.DataFrame(schema=_SCHEMA)
        moments = rows[time].dt.epoch("us")
        return pl.DataFrame({"time": moments}).select(
            key=pl.concat_str(keys, separator="/") if keys else pl.lit(""),
            time="time",
            digest=pl.sum_horizontal(digest.alias(str(place)) for place, digest in enumerate(digests)),
        )

    @property
    def newest(self) -> int | None:
        return self._fronts["front"].max()  # type: ignore[return-value]

    def fronts_of(self, marks: pl.DataFrame) -> pl.Series:
        """For each row, its device's newest stamp."""
        return marks.select("key").join(self._fronts, "key", "left", maintain_order="left")["front"]

    def are_new(self, marks: pl.DataFrame) -> pl.Series:
        floors = self.rows.filter(pl.col("digest").is_null()).group_by("key").agg(floor=pl.max("time"))
        floor = marks.select("key").join(floors, "key", "left", maintain_order="left")["floor"]
        taken = marks["digest"].is_in(self.rows["digest"].drop_nulls().implode()) | (marks["time"] <= floor)
        return self._are_near(marks) & ~taken.fill_null(False)

    def add(self, marks: pl.DataFrame, overlap: int) -> None:
        """A mark without a digest stands for all of its device's rows up to its time."""
        rows, self._overlap = pl.concat([self.rows, marks]), overlap
        # A stamp in the future, of a forecast or a wrong clock, must not hide the rows that are written after it.
        self._fronts = rows.filter(pl.col("time") <= wall_clock()).group_by("key").agg(front=pl.max("time"))
        self.rows = rows.filter(self._are_near(rows))

    def _are_near(self, marks: pl.DataFrame) -> pl.Series:
        return (marks["time"] > self.fronts_of(marks) - self._overlap).fill_null(True)
