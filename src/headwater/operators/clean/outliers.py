from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import Field

from headwater.core.batch import Batch, Floats
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.operator import StepSettings
from headwater.core.rejects import CLIPPED, MARKED, OUT_OF_RANGE, OUTLIER
from headwater.core.schema import Column, Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Fixed, Layout, State
from headwater.core.times import length_of
from headwater.operators.clean import clusters, spikes
from headwater.operators.clean.cells import Cells, Cleaner


class Outliers(Cleaner):
    """Finds values that cannot be right, and drops, clips or marks them. `NAME.changes` lists each.

    | Method | An outlier is |
    |---|---|
    | `range` | Below `min` or above `max` |
    | `median` | A spike: over `threshold` robust deviations from the median of the last `window` readings, `beyond` times as far from it as any accepted reading of the last two to four weeks (upwards 15 times that, if readings come in bursts), and back within `longest` readings. A suspect row waits to see that |
    | `kmeans` | A row that is `threshold` times as far from the nearest of `clusters` centres as most of the last `window` rows are. The column that is furthest off counts |

    ```yaml
    sane: {type: outliers, input: meters, how: median, action: drop}
    ```
    """  # noqa: E501

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """By default all numbers; for `median`, without states and counters."""
        how: Literal["range", "median", "kmeans"] | None = None
        """By default `range` if there is a limit, and else `median`."""
        action: Literal["drop", "clip", "mark"] = "drop"
        """`drop` makes the value missing, `clip` moves it to the limit, and `mark` adds `{column}_outlier`."""
        min: float | None = None
        """For `range`."""
        max: float | None = None
        """For `range`."""
        window: int | None = Field(None, ge=5, le=10_000)
        """By default 25 readings for `median`, and 200 for `kmeans`."""
        threshold: float = Field(6, gt=0)
        """Lower finds more."""
        beyond: float = Field(5, ge=0)
        """For `median`. With 0, ordinary peaks such as a kettle's count too."""
        longest: int = Field(2, ge=1, le=100)
        """For `median`: more suspects in a row are a real change."""
        wait: PositiveLength = "2d"
        """For `median`: a suspect that no reading follows for this long is an outlier."""
        clusters: int = Field(3, ge=1, le=50)
        """For `kmeans`."""

    unanswered = OUTLIER

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema, limited = inputs[settings.input], (settings.min, settings.max) != (None, None)
        self.settings, self.how = settings, settings.how or ("range" if limited else "median")
        self.low = -np.inf if settings.min is None else settings.min
        self.high = np.inf if settings.max is None else settings.max
        if (self.how == "range") != limited or self.low > self.high:
            raise SettingError("how", "`how: range` goes with a `min`, a `max`, or both in that order")
        kinds = ("gauge", "amount") if self.how == "median" else ("gauge", "amount", "state", "counter")
        usual = [name for name in schema.measures if schema.columns[name].kind in kinds]
        places = schema.numbers(settings.columns or usual, "columns")
        layout: Layout = {}
        if self.how == "median":
            shape = (len(places), 2, settings.window or 25)
            layout = {"recent": Fixed(np.float64, shape, np.inf), "watch": Fixed(spikes.WATCH, (len(places),))}
        elif self.how == "kmeans":
            shapes = {"recent": (settings.window or 200, len(places)), "centres": (settings.clusters + 1, len(places))}
            layout = {"fit": Fixed(clusters.FIT), **{name: Fixed(np.float64, s) for name, s in shapes.items()}}
        self.set_up(schema, places, length_of(settings.wait) * (self.how == "median"), context, layout)
        if settings.action == "mark":
            marks = [(f"{name}_outlier", Column("state", "boolean")) for name in places]
            self.outputs["out"] = self.outputs["out"].extended(marks, "action")

    def judge(self, state: State, cells: Cells) -> None:
        """Each method leaves the clipped value."""
        settings = self.settings
        if self.how == "median":
            spikes.find(
                cells,
                state["recent"],
                state["watch"],
                spikes.Rules(float(settings.threshold), float(settings.beyond), settings.longest),
            )
        elif self.how == "kmeans":
            clusters.find(cells, state["recent"], state["centres"], state["fit"], float(settings.threshold))
        else:
            cells.before.clip(self.low, self.high, out=cells.after)
            cells.verdict[(cells.before < self.low) | (cells.before > self.high)] = OUT_OF_RANGE

    def finish(self, rows: Batch, before: Floats, after: Floats, verdict: Floats) -> Batch:
        found, action = verdict > 0, self.settings.action
        if action != "clip":
            after[found] = np.nan if action == "drop" else before[found]
        if action != "drop":
            verdict[found] = CLIPPED if action == "clip" else MARKED
        rows = super().finish(rows, before, after, verdict)
        return rows.with_values(np.vstack([rows.values, found])) if action == "mark" else rows
