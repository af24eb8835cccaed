"""Forecasts by a model of the user's choice.

The default model runs beside it, on the readings alone. It describes the device's past, gives the intervals their
shape, and stands in when the other fails.
"""

import numpy as np

from headwater.core.batch import Batch, Floats, Ints
from headwater.core.context import Context
from headwater.core.state import Fixed, Layout, Ragged, State
from headwater.core.times import NEVER
from headwater.core.zones import local_times
from headwater.learners.model import Model
from headwater.learners.protocol import training_table
from headwater.models import judging, questions
from headwater.models.agenda import MEDIAN, Agenda
from headwater.models.default.forecaster import Forecaster
from headwater.models.default.history import HISTORY
from headwater.models.tasks import Tasks
from headwater.operators.learn.table import Table


class Chosen:
    def __init__(self, model: Model, table: Table, exports: bool, context: Context) -> None:
        self.model, self.table, self.exports, self.context = model, table, exports, context
        self.default = Forecaster(0, 0)
        self.layout: Layout = {**self.default.layout, **model.layout, "samples": Ragged(), "fit": Fixed(questions.FIT)}

    def run(self, state: State, agenda: Agenda, known: Ints, fallback: Floats) -> Batch | None:
        """`known` is by lesson, and `fallback` gets a value for each question. Returns the training table."""
        agenda = agenda._replace(history=np.empty(len(agenda.questions), HISTORY))
        self.default.run(state, agenda._replace(future=agenda.future[:0], measured=agenda.measured[:0]))
        relative = self.model.for_fleet and not self.model.guarded.learner.is_baseline
        samples = self.table.samples(agenda, self.model.about.features, relative)
        lessons, issues, total = agenda.lessons, agenda.issues, len(known) + len(samples)
        laid = questions.Laid(np.empty(total + 1, np.int64), np.empty((total + 1, samples.shape[1])))
        count = questions.lay_out(state["samples"], agenda, samples, laid)

        def of_tasks(of_lessons: np.ndarray, of_questions: np.ndarray) -> np.ndarray:
            return np.concatenate([of_lessons, of_questions])[place]

        place, rows = laid.place[:count], np.arange(count)
        slot = of_tasks(lessons.slot, issues["slot"].repeat(issues["count"]))
        moment = of_tasks(known, issues["moment"].repeat(issues["count"]))
        if self.model.for_fleet:
            rows = np.lexsort((self.context.keys.ranks()[slot], place >= len(known), moment))
            place, slot, moment = place[rows], slot[rows], moment[rows]
        x, size, asks = laid.samples[rows, :-1], laid.samples[rows, -1], place >= len(known)
        time = of_tasks(lessons.cells["time"], agenda.questions["time"])
        label = of_tasks(lessons.value, np.full(len(samples), np.nan))
        training = training_table(slot, time, moment, x, label / size) if self.exports else None
        stale = of_tasks(np.full(len(known), -NEVER), issues["stale"].repeat(issues["count"]))
        baseline = of_tasks(np.full(len(known), np.nan), agenda.answers[MEDIAN])
        zones, zone_of = self.context.zones
        local = local_times(zones, zone_of.values, slot, time)
        tasks = Tasks(self.model.owners(slot), slot, local, moment, asks, label / size, np.ascontiguousarray(x))
        verdicts = self.model.run(state, tasks, judging.Tickets(time, stale, label, size, baseline))
        medians = np.full(total, np.nan)
        medians[place] = np.where(asks, verdicts[judging.PREDICTION], verdicts[judging.SAID])
        fallback[place[asks] - len(known)] = verdicts[judging.FALLBACK, asks]
        questions.replace_answers(state["fit"], agenda, medians, np.empty(1, questions.ANSWER))
        return training
