"""Narrows a model down to its most telling features."""

import numpy as np

from headwater.core.state import Fixed, Layout, Packed, State, pack_arrays, unpack_arrays
from headwater.learners.protocol import Problem, runs
from headwater.models.importance import rank
from headwater.models.tasks import Tasks

EVIDENCE = 1000
"""The lessons by which it chooses. Until there are so many, the model gets all features."""


class Top:
    def __init__(self, count: int, problem: Problem) -> None:
        self.count, self.classes = count, problem.classes
        self.layout: Layout = {
            "dropped": Fixed(bool, (len(problem.features),)),
            "evidence": Packed("arrays", pack_arrays, unpack_arrays),
        }

    def run(self, state: State, tasks: Tasks) -> None:
        """Make the values of the other features missing."""
        dropped = state["dropped"][tasks.owner]
        undecided = np.flatnonzero(~dropped.any(axis=1))
        for owner, start, end in runs(tasks.owner[undecided]):
            places, so_far = undecided[start:end], (state["evidence"][owner] or {}).get("rows")
            lessons = places[~np.isnan(tasks.y[places])][: EVIDENCE - (0 if so_far is None else len(so_far))]
            rows = np.column_stack([tasks.x[lessons], tasks.y[lessons]])
            rows = rows if so_far is None else np.vstack([so_far, rows])
            state["evidence"][owner] = {"rows": rows} if len(rows) < EVIDENCE else None
            if len(rows) == EVIDENCE:
                y = rows[:, -1]
                targets = (y == np.unique(y)[:, None]) * 1.0 if self.classes else y[None]
                state["dropped"][owner, rank(rows[:, :-1], targets).order[self.count :]] = True
                dropped[places[places > lessons[-1]]] = state["dropped"][owner]
        tasks.x[dropped] = np.nan
