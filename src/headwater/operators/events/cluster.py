from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from headwater.core.batch import Batch, Floats
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.operator import Operator, Turn
from headwater.core.schema import Column, Schema
from headwater.core.settings import Several
from headwater.core.state import Fixed, State
from headwater.models import kmeans
from headwater.models.sampling import reservoir
from headwater.operators.events import events, resmeans
from headwater.operators.events.windows import Windows, WindowSettings

USUAL_ROWS = 500
FEWEST_ROWS, FEWEST_PER_CLUSTER = 20, 5

_KIND = "outlier"
_NUMBER = {"cluster": Column("state", "integer")}
_FIGURES = {"size": Column(type="integer"), "rows": Column(type="integer"), "sse": Column(), "total_sse": Column()}
_POWERS = {"euclidean": kmeans.EUCLIDEAN, "manhattan": kmeans.MANHATTAN, "cosine": kmeans.COSINE}


class Cluster(Operator):
    """Finds each device's usual patterns by res-means, and gives an event for rows that are far from all of them.

    When a window closes, k-means runs on a random sample of it. It starts from the last centres, so a cluster keeps its
    number. Each row is scored at once, against the last window's clusters: 0 at that sample's median distance from the
    nearest centre, and 1 at its 90th percentile. The first window gets no scores. Columns are scaled by their spread,
    missing values count for nothing, and wild rows move no centre.

    | Stream | Rows | Columns |
    |---|---|---|
    | `NAME` | Two for an event, as from `threshold` | `id`, `kind` (`outlier`), `start`, `end`, `score`, `detail`, `sensor`, and the nearest `cluster` |
    | `NAME.scores` | The input's | Those, and `cluster`, `score` and `alarm`, which marks an event's first row |
    | `NAME.clusters` | One for each cluster, at each window's end | `cluster`; its `size` in the sample; the window's `rows`; the sums of squared scaled distances `sse` and `total_sse`; and in each column's own units `{column}_centre` and `{column}_sse` |

    ```yaml
    odd: {type: cluster, input: meters, every: 2d, clusters: 2, threshold: 1.5}
    ```
    """  # noqa: E501

    class Settings(WindowSettings):
        rows: int | None = Field(None, ge=1, le=10**12)
        """A window closes when it has this many rows: 500, unless there is `every`. A window with under 20 rows, or
        under 5 for each cluster, is joined to the next."""
        columns: Several[str] | None = None
        """By default all numbers but counters and the `weight`."""
        clusters: int = Field(4, ge=1, le=100)
        """The most clusters. Each needs about 3% of the sample."""
        size: int = Field(256, ge=FEWEST_ROWS, le=100_000)
        """The most rows in a window's sample."""
        weight: str | None = None
        """A column to which a row's chance to be in the sample is in proportion."""
        distance: Literal["euclidean", "manhattan", "minkowski", "cosine"] = "euclidean"
        """With `manhattan`, centres are medians. `cosine` compares the columns' proportions, whatever their size."""
        power: float | None = Field(None, ge=1, le=20)
        """For `minkowski`."""
        threshold: float = Field(5, gt=0)
        """A higher score opens an event, and one under half of this closes it."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema, count = inputs[settings.input], settings.clusters
        self.context, self.windows = context, Windows(settings, schema, context, USUAL_ROWS)
        usual = [name for name in schema.measures if schema.columns[name].kind != "counter" and name != settings.weight]
        places = schema.numbers(settings.columns or usual, "columns")
        self.names, width = list(places), len(places)
        if (settings.distance == "minkowski") != (settings.power is not None):
            raise SettingError("distance", "`distance: minkowski` and `power` go together")
        if settings.distance == "cosine" and width < 2:
            raise SettingError("distance", "`cosine` compares the proportions of columns, so it needs at least two")
        fewest = max(FEWEST_ROWS, FEWEST_PER_CLUSTER * count)
        if settings.size < fewest:
            raise SettingError("size", f"{count} clusters need a sample with a `size` of at least {fewest}")
        self.rules = resmeans.Rules(
            np.array(list(places.values()), np.int64),
            schema.numbers([settings.weight], "weight")[settings.weight] if settings.weight else -1,
            float(settings.power or _POWERS[settings.distance]),
            float(settings.threshold),
            fewest,
        )
        self.scores = events.Scores(schema.extended(_NUMBER.items(), "input"))
        found = events.events_schema(schema)
        by_column = [(f"{name}_{figure}", Column()) for figure in ("centre", "sse") for name in places]
        self.outputs = {
            "out": found.extended(_NUMBER.items(), "input"),
            "scores": self.scores.schema,
            "clusters": replace(found, columns=_NUMBER | _FIGURES, on_change=False).extended(by_column, "columns"),
        }
        self.layout = {
            **self.windows.layout,
            "device": Fixed(resmeans.DEVICE),
            "reservoir": Fixed(reservoir.RESERVOIR),
            "entries": Fixed(reservoir.ENTRY, (settings.size,)),
            "sample": Fixed(np.float64, (settings.size, width)),
            "centres": Fixed(np.float64, (count, width)),
            "sizes": Fixed(np.int64, (count,)),
            "factors": Fixed(np.float64, (width,)),
        }

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        memory = resmeans.Memory(*(state[name] for name in resmeans.Memory._fields))
        results = {"scores": self.scores.blank(rows.widened(len(_NUMBER)))}
        added = results["scores"].values[-len(_NUMBER | events.SCORES) :]
        found, clusters = resmeans.watch(memory, rows, self.windows.cut(state, rows, turn), self.rules, added)
        if turn.closing and not turn.ending and len(last := resmeans.forget(memory.device, turn)):
            found = np.vstack([found, last]) if len(found) else last
            found = found[np.argsort(found[:, events.SLOT], kind="stable")]
        if len(found):
            results["out"] = self._events(found)
        if len(clusters):
            slot, time, known = (
                clusters[:, f].astype(np.int64) for f in (resmeans.SLOT, resmeans.TIME, resmeans.KNOWN)
            )
            results["clusters"] = Batch(slot, time, known, time, np.ascontiguousarray(clusters[:, resmeans.NUMBER :].T))
        return results

    def _events(self, found: Floats) -> Batch:
        batch = events.as_batch(found, self.name, self.context, map(self._words, found.tolist()))
        return batch.with_values(np.vstack([batch.values, found[:, resmeans.CLUSTER]]))

    def _words(self, event: list[float]) -> events.Words:
        name, seen, centre = self.names[int(event[resmeans.COLUMN])], event[resmeans.SEEN], event[resmeans.USUAL]
        where = f"the nearest cluster, {event[resmeans.CLUSTER]:.0f}, lies at {centre:.4g}"
        return events.Words(_KIND, _KIND, f"{name} read {seen:.4g}, and {where}.", name)
