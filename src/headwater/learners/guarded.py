"""A learner as steps use it: shielded from wild values, set aside while it fails, and scored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from headwater.core.batch import Floats
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.state import Entry, Fixed, Layout, Ragged, State
from headwater.learners.protocol import MOST_FEATURES, Problem
from headwater.learners.registry import make_learner
from headwater.learners.top import Top
from headwater.models import judging, screening
from headwater.models.tasks import Tasks


class Guarded:
    def __init__(
        self, choice: dict[str, Any], problem: Problem, top: int | None, frozen: bool, context: Context
    ) -> None:
        width = len(problem.features)
        if width > MOST_FEATURES:
            raise SettingError("features", f"a model can use {MOST_FEATURES:,} features, not {width:,}")
        self.learner, self.problem = make_learner(choice, problem, context), problem
        if not width and not self.learner.is_baseline:
            raise SettingError("features", "there is no column of numbers to predict from")
        self.frozen = self.learner.frozen = frozen or not self.learner.learns
        self.top = Top(top, problem) if top and top < width and self.learner.learns else None
        codes = [context.texts.code(label) if isinstance(label, str) else label for label in problem.labels]
        self.declared = np.array(codes, float)
        self.rules = judging.Rules(not self.learner.is_baseline, problem.classes == 2)
        screened = self.learner.learns and not self.learner.is_baseline
        self.owned: dict[str, Entry] = {
            "screen features": Fixed(screening.SCREEN, (width * screened,)),
            "screen label": Fixed(screening.SCREEN),
            "screen classes": Fixed(float, (problem.classes,), start=np.nan),
            **_named("top", self.top.layout if self.top else {}),
            **_named("learner", self.learner.layout),
        }
        """What makes up a model. The rest of the layout is about devices."""
        self.layout: Layout = self.owned | {
            "judge record": Fixed(judging.RECORD),
            "judge tallies": Fixed(float, (judging.TALLIES, problem.classes)),
            "judge answers": Ragged(),
        }

    def run(self, state: State, tasks: Tasks, tickets: judging.Tickets) -> Floats:
        """Return the verdicts. It changes the tasks' features and labels."""
        count = len(tasks.slot)
        bounds, answers = np.empty((count, 2)), np.full((count, self.problem.outputs), np.nan)
        screens = screening.Memory(*(state[f"screen {name}"] for name in screening.Memory._fields))
        screening.screen(screens, tasks, self.declared, not self.frozen, bounds)
        lessons = tasks._replace(y=np.full(count, np.nan)) if self.frozen else tasks
        if self.top:
            self.top.run(_own("top", self.top.layout, state), lessons)
        self.learner.run(_own("learner", self.learner.layout, state), lessons, answers)
        verdicts = np.full((judging.VERDICTS, count), np.nan)
        memory = judging.Memory(state["judge record"], state["judge tallies"], state["judge answers"], screens.classes)
        judging.judge(memory, tasks, tickets, answers, bounds, self.rules, verdicts)
        return verdicts

    @property
    def figure_names(self) -> list[str]:
        return ["accuracy", "f1"] if self.problem.classes else ["mae", "rmse"]

    def scores(self, state: State) -> dict[str, float]:
        """The means over the devices of their running figures, and the number of labels scored."""
        scored = state["judge record"]["scored"] > 0
        records, figures = state["judge record"][scored], np.empty((2, scored.sum()))
        judging.fleet_figures(records, state["judge tallies"][scored], self.rules.two_classes, figures)
        known = {name: values[~np.isnan(values)] for name, values in zip(self.figure_names, figures, strict=True)}
        means = {name: float(values.mean()) for name, values in known.items() if len(values)}
        return means | {"labels": int(records["scored"].sum())}

    def remarks(self, state: State) -> list[str]:
        asked, fell_back, strangers = (
            state["judge record"][name].sum() for name in ("asked", "fell_back", "strangers")
        )
        remarks = []
        if 10 * fell_back > asked or self.learner.trouble:
            cause = self.learner.trouble or "it had too few labels yet, or its errors were too large"
            remarks.append(f"A baseline stood in for the model in {fell_back:,} of {asked:,} rows: {cause}.")
        if strangers:
            remarks.append(
                f"{strangers:,} labels are of none of the {self.problem.classes} classes. List all in `classes`."
            )
        return remarks


def _named(prefix: str, layout: Mapping[str, Entry]) -> dict[str, Entry]:
    return {f"{prefix} {name}": entry for name, entry in layout.items()}


def _own(prefix: str, layout: Mapping[str, Entry], state: State) -> State:
    return {name: state[f"{prefix} {name}"] for name in layout}
