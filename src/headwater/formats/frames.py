"""Polars frames to batches, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headwater.core.batch import Batch, Ints
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError
from headwater.core.keys import Keys, Texts
from headwater.core.schema import Column, Schema

UTC_TIME = pl.Datetime("us", "UTC")
TYPES: dict[str, Any] = {
    "number": pl.Float64,
    "integer": pl.Int64,
    "boolean": pl.Boolean,
    "text": pl.String,
    "time": UTC_TIME,
}


def as_frame(table: Any) -> pl.DataFrame:
    """A Polars or pandas frame, a dict of columns, one row as a dict, or a list of such rows."""
    if isinstance(table, pl.DataFrame):
        return table
    if isinstance(table, pl.LazyFrame):
        return table.collect()
    if type(table).__module__.startswith("pandas"):
        return _from_pandas(table)
    try:
        if isinstance(table, Mapping):
            return pl.DataFrame(table if any(np.ndim(value) for value in table.values()) else [table], strict=False)
        if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
            names = dict.fromkeys(name for row in table for name in row)
            return pl.DataFrame([_column(name, [row.get(name) for row in table]) for name in names])
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise HeadwaterError(f"the rows do not make a table: {error}") from error
    raise HeadwaterError(f"expected a frame, a dict or a list of dicts, but got {type(table).__name__}")


def _column(name: str, values: list[Any]) -> pl.Series:
    kinds = {(type(value), getattr(value, "tzinfo", None)) for value in values if value is not None}
    if len(kinds) > 1 and not all(issubclass(kind, int | float) for kind, _ in kinds):
        values = [None if value is None else str(value) for value in values]  # to be read like a CSV file's cells
    return pl.Series(name, values, strict=False)


def _from_pandas(table: Any) -> pl.DataFrame:
    """Column by column, since Polars' own conversion needs pyarrow."""
    if any(table.index.names) or table.index.dtype.kind == "M":
        table = (
            table.reset_index(names=[name or "time" for name in table.index.names])
            if table.ndim == 2
            else table.reset_index()
        )
    columns = []
    for name, column in table.items():
        if getattr(column.dtype, "tz", None):
            stamps = column.dt.tz_convert(None).to_numpy("datetime64[us]")
            columns.append(pl.Series(str(name), stamps).dt.replace_time_zone("UTC"))
        elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
            columns.append(
                pl.Series(str(name), column.to_numpy("datetime64[us]" if column.dtype.kind == "M" else None))
            )
        else:
            columns.append(_column(str(name), column.astype(object).where(column.notna(), None).tolist()))
    return pl.DataFrame(columns)


def coded(keys: pl.Series) -> tuple[list[str], Ints]:
    """The different keys, and each row's place among them."""
    names = pl.Categories.random()
    codes = keys.cast(pl.Categorical(names))
    return names.to_series().to_list(), codes.to_physical().to_numpy()


def by_key(rows: pl.DataFrame) -> tuple[pl.DataFrame, NDArray[np.uint32]]:
    """Sorted by key, and otherwise in their order; and each row's key's rank. It is quicker than sorting text."""
    names, codes = coded(rows["key"])
    keys = pl.Series("key", names, pl.String)
    ranks = keys.arg_sort().arg_sort().to_numpy().astype(np.min_scalar_type(len(names)))[codes]
    order, runs = (
        np.argsort(ranks, kind="stable"),
        np.repeat(np.arange(len(names), dtype=np.uint32), np.bincount(ranks)),
    )
    return rows.drop("key").rechunk()[order].insert_column(0, keys.sort().gather(runs)), runs


def slots_of(pieces: Sequence[tuple[list[str], Ints]], keys: Keys) -> Ints:
    """Each row's slot, from `coded` pieces of a column. New keys get theirs in order of name, however it was cut."""
    keys.slots_of(sorted({name for names, _ in pieces for name in names if name not in keys.slots}))
    return np.concatenate([keys.slots_of(names).take(codes) for names, codes in pieces])


class RowArrays:
    """Rows from `RowReader` as arrays."""

    def __init__(self, rows: pl.DataFrame, slots: Ints, schema: Schema, delay: int, context: Context) -> None:
        self.slot = slots
        self._time, self._known, self._delay = rows["time"].to_numpy(), rows["known"].to_numpy(), delay
        self._issued = rows["issued"].to_numpy() if schema.revised else None
        self._values = []
        for column in rows.get_columns()[4:]:
            if column.dtype == pl.String:
                by_text = {text: context.texts.code(text) for text in column.drop_nulls().unique()}
                column = column.replace_strict(by_text, default=None, return_dtype=pl.Float64)
            self._values.append(column.to_numpy())

    def take(self, order: Ints) -> Batch:
        time, values = self._time[order], np.empty((len(self._values), len(order)))
        for column, out in zip(self._values, values, strict=True):
            column.take(order, out=out, mode="clip")
        issued = time if self._issued is None else self._issued[order]
        return Batch(self.slot[order], time, self._known[order] + self._delay, issued, values)


def to_frame(rows: Batch, schema: Schema, texts: Texts, names: NDArray[Any]) -> pl.DataFrame:
    """The rows as users see them, but still with the hidden columns. `names` are the slots' keys."""
    stamps = {"issued": rows.issued, "time": rows.time} if schema.revised else {"time": rows.time}
    starts = np.flatnonzero(rows.slot[1:] != rows.slot[:-1]) + 1
    starts = np.concatenate([[0], starts, [rows.size]])
    keys = pl.Series("key", names[rows.slot[starts[:-1]]].tolist() if rows.size else [], pl.String)
    if rows.size > len(keys):
        keys = keys.gather(np.repeat(np.arange(len(keys), dtype=np.uint32), np.diff(starts)))
    columns = [keys, *(pl.Series(name, moments).cast(UTC_TIME) for name, moments in stamps.items())]
    holes = np.isnan(rows.values.min(axis=1, initial=0)).tolist()  # Polars' own search would hold the GIL
    for (name, column), values, has_nan in zip(schema.columns.items(), rows.values, holes, strict=True):
        columns.append(_typed(pl.Series(name, values, nan_to_null=has_nan), column, texts))
    return pl.DataFrame(columns)


def _typed(values: pl.Series, column: Column, texts: Texts) -> pl.Series:
    if column.type == "text":
        words = {code: texts.by_code[code] for code in values.drop_nulls().unique()}
        return values.alias("code").replace_strict(words, default=None, return_dtype=pl.String).alias(values.name)
    if column.type == "time":
        values = values.cast(pl.Int64)
    return values if column.type == "number" else values.cast(TYPES[column.type], strict=False)


def frame_of_dicts(rows: list[dict[str, Any]], schema: Schema) -> pl.DataFrame:
    """For a row or two, this is much quicker than making a series of each column."""
    # Polars takes longer over a schema than over the values, so only the types that it cannot see are given.
    unseen = {name: TYPES[schema.columns[name].type] for name, value in rows[0].items() if value is None}
    return pl.from_dicts(rows, schema_overrides=unseen or None)


def without_hidden(rows: pl.LazyFrame, schema: Schema) -> pl.LazyFrame:
    hidden = [name for name, column in schema.columns.items() if column.hidden]
    return rows.drop(pl.selectors.by_name(hidden)) if hidden else rows
