"""What the steps that judge single values share: rows wait until each value is settled, and every change is listed.

A step's kernel goes through the fresh rows, writes values and verdicts, and may leave a cell `PENDING` for a later row
to `settle`. If none does within the step's wait, the value that it wrote at first stands.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from headwater.core import held
from headwater.core.batch import Batch, Floats, Ints, grouped, joined, run_end
from headwater.core.context import Context
from headwater.core.kernel import hot, inline, kernel
from headwater.core.operator import Operator, Turn
from headwater.core.rejects import REASONS, USED, rejected_schema
from headwater.core.schema import Column, Schema
from headwater.core.state import TIMER, Layout, Ragged, State
from headwater.core.times import ALWAYS, NEVER

PENDING = -1

CHANGES = {"column": Column("state", "text"), "change": Column("state", "text"), "before": Column(), "after": Column()}


class Cells(NamedTuple):
    rows: Batch
    """Each slot's waiting rows, and then its fresh ones."""
    fresh: Any
    before: Floats
    after: Floats
    verdict: Floats
    """These three are indexed [column of the step, row]."""
    ready: Ints
    """When each row's last cell was settled."""
    wait: int


@inline
def first_open(cells: Cells, column: int, row: int) -> int:
    """From here up to `row`, the column's cells are pending or missing."""
    first = row
    while first and cells.rows.slot[first - 1] == cells.rows.slot[row]:
        if cells.verdict[column, first - 1] != PENDING and not np.isnan(cells.before[column, first - 1]):
            break
        first -= 1
    return first


@hot
def settle(cells: Cells, column: int, earlier: int, row: int, value: float, verdict: int) -> bool:
    """Decide an earlier cell by this row, unless it is decided or has waited too long."""
    if cells.verdict[column, earlier] != PENDING or cells.rows.known[row] > cells.rows.known[earlier] + cells.wait:
        return False
    cells.after[column, earlier], cells.verdict[column, earlier] = value, verdict
    cells.ready[earlier] = max(cells.ready[earlier], cells.rows.known[row])
    return True


class Cleaner(Operator):
    unanswered: int = USED
    """The verdict on a cell that no later row settles."""

    def set_up(self, schema: Schema, places: Mapping[str, int], wait: int, context: Context, layout: Layout) -> None:
        schema.require_readings()
        self.width, self.places, self.wait = schema.width, list(places.values()), wait
        self._names = np.array([context.texts.code(name) for name in places])
        self._verdicts = np.array([context.texts.code(REASONS.get(v, "")) for v in range(max(REASONS) + 1)])
        self._numeric = np.array([schema.columns[name].type != "text" for name in places])
        out = replace(schema, punctual=schema.punctual and not wait)
        changes = replace(out, columns=CHANGES, step=0, repeats=True)
        self.outputs = {"out": out, "changes": changes, "rejected": rejected_schema(schema)}
        self.layout = {**layout, **({"due": TIMER, "waiting": Ragged()} if wait else {})}

    @abstractmethod
    def judge(self, state: State, cells: Cells) -> None: ...

    def finish(self, rows: Batch, before: Floats, after: Floats, verdict: Floats) -> Batch:
        """`rows` are a copy of the input's, for the step to change. So is `after`."""
        rows.values[self.places] = after
        return rows

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (given,), count = inputs, len(self.places)
        rows = given.widened(3 * count + 1)
        before, after, verdict = self._parts(rows)
        before[:] = after[:] = given.values[self.places]
        verdict[:], rows.values[-1] = USED, 1
        if self.wait and (state["due"][turn.slots] < NEVER).any():
            rows = grouped(joined([held.release_all(state["waiting"], turn.slots, len(rows.values)), rows]))
        before, after, verdict = self._parts(rows)
        cells = Cells(rows, rows.values[-1] > 0, before, after, verdict, rows.known.copy(), self.wait)
        self.judge(state, cells)
        if self.wait:
            goes = _schedule(cells, turn, state["due"], self.unanswered)
            if not goes.all():
                rows.values[-1] = 0
                held.hold(state["waiting"], rows.where(~goes))
            rows = rows._replace(known=cells.ready).where(goes)
        before, after, verdict = self._parts(rows)
        out = self.finish(rows.with_values(rows.values[: self.width]), before, after, verdict)
        return {"out": out, **(self._listed(rows) if verdict.any() else {})}

    def _parts(self, rows: Batch) -> list[Floats]:
        count = len(self.places)
        return [rows.values[start : start + count] for start in range(self.width, self.width + 3 * count, count)]

    def _listed(self, rows: Batch) -> dict[str, Batch]:
        verdicts = self._parts(rows)[2]
        places, columns = np.divmod(np.flatnonzero(verdicts.T != USED), len(verdicts))
        before, after, verdict = (part[columns, places] for part in self._parts(rows))
        stamps = rows.with_values(rows.values[:0]).take(places)
        shown = np.where(self._numeric[columns], [before, after], np.nan)
        changes = np.vstack([self._names[columns], self._verdicts[verdict.astype(np.int64)], shown])
        dropped, inputs = np.full((self.width, len(places)), np.nan), np.array(self.places)[columns]
        dropped[inputs, np.arange(len(places))] = before
        rejected = stamps.with_values(np.vstack([verdict, inputs, dropped])).where(np.isnan(after) & ~np.isnan(before))
        return {"changes": stamps.with_values(changes), "rejected": rejected}


@kernel
def _schedule(cells: Cells, turn: Turn, due: Ints, unanswered: int) -> Any:
    """Which rows go out. Each becomes known when it is settled, and not before those ahead of it."""
    goes, start = np.empty(len(cells.ready), np.bool_), 0
    for i in range(len(turn.slots)):
        slot, moment = turn.slots[i], ALWAYS
        end, due[slot] = run_end(cells.rows.slot, start, slot), NEVER
        for row in range(start, end):
            deadline = cells.rows.known[row] + cells.wait
            expired = deadline <= turn.until[i] or deadline < cells.rows.known[end - 1]
            for column in range(len(cells.verdict) if due[slot] == NEVER else 0):
                if cells.verdict[column, row] == PENDING and (expired or turn.closing):
                    cells.verdict[column, row] = unanswered
                    cells.ready[row] = max(cells.ready[row], deadline if expired else turn.until[i])
                elif cells.verdict[column, row] == PENDING:
                    due[slot] = deadline
            goes[row] = due[slot] == NEVER
            moment = cells.ready[row] = max(moment, cells.ready[row])
        start = end
    return goes
