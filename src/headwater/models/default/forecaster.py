"""The default forecaster: one small online model per device.

A cell's first guess is the median of the most similar past days. A regression corrects it from the device's profiles,
from the latest readings, and from other streams; with future columns, two more experts have a say. That draft is
revised by the time of day, and gives way to the last reading where that has done better. All learn from the model's
own past questions, kept until their readings arrive, and so under the very delays with which it is used.
"""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot, kernel, part
from headwater.core.queues import Arrays
from headwater.core.state import Fixed, Layout, Ragged, State
from headwater.models import fence, waiting
from headwater.models.agenda import LAST_DAY, LAST_WEEK, LOWER, MEAN, MEDIAN, UPPER, Agenda, Lessons, note_outcome
from headwater.models.default import (
    analogues,
    ceiling,
    covariates,
    echo,
    experts,
    features,
    history,
    inertia,
    outage,
    profiles,
    regression,
    revision,
    samples,
    spread,
)
from headwater.models.default.experts import Experts
from headwater.models.default.net import Singles
from headwater.models.default.past import EARLY, RECENT, Past, hold_back, remember
from headwater.models.default.samples import Sample

_DEVICE = np.dtype(
    [
        ("step", "i8"),
        ("fence", fence.FENCE),
        ("recent", RECENT),
        ("likeness", analogues.LIKENESS),
        ("fit", regression.FIT),
        ("part_fits", regression.FIT, (revision.PARTS,)),
        ("inertia", inertia.SCORES, (spread.LEAD_CLASSES,)),
        ("outage", outage.OUTAGE),
        ("spread", spread.SPREAD),
        ("panel", experts.PANEL),
    ]
)
_PROFILES, _HISTORY, _SUMS, _KEPT, _TABLES = range(5)


class _Memory(NamedTuple):
    """The state of fixed size, indexed by slot."""

    device: Records
    early: Records
    future: Records
    measured: Records
    parts: Floats
    line: Floats
    weights: Singles
    replay: Singles


class _Desk(NamedTuple):
    """Constants, and room to work in. Nothing in it outlasts a lesson or an issue."""

    priors: Floats
    part_priors: Floats
    equations: Floats
    path: Records
    choice: Records
    sample: Sample
    room: experts.Room


class _Model(NamedTuple):
    """One device's share of the state."""

    device: Record
    past: Past
    sums: Floats
    parts: Floats
    kept: Floats
    future: Records
    measured: Records
    experts: Experts


class Forecaster:
    def __init__(self, future: int, measured: int) -> None:
        """The numbers of columns from other streams: with values for the times to forecast, and without."""
        self.future, self.measured, self.priors = future, measured, _priors(future, measured)
        self.part_priors = np.array([[*revision.PRIORS.values()], [revision.PRECISION] * len(revision.PRIORS)])
        line, weights, replay = experts.shapes(future, len(samples.blank(future, measured).inputs))
        self.layout: Layout = {
            "model device": Fixed(_DEVICE),
            "model early": Fixed(EARLY, (fence.SEEDS,)),
            "model future": Fixed(covariates.FUTURE, (future,)),
            "model measured": Fixed(covariates.MEASURED, (measured,)),
            "model parts": Fixed(float, revision.SUMS_SHAPE),
            "model line": Fixed(float, line),
            "model weights": Fixed(np.float32, weights),
            "model replay": Fixed(np.float32, replay),
            "model tables": Ragged(_TABLES),
        }

    def run(self, state: State, agenda: Agenda) -> None:
        memory, count = _Memory(*(state[f"model {name}"] for name in _Memory._fields)), self.priors.shape[1]
        sample, room = samples.blank(self.future, self.measured), experts.room(self.future)
        desk = _Desk(
            self.priors,
            self.part_priors,
            np.empty((count, count + 1)),
            np.zeros(1, echo.PATH),
            np.zeros(1, analogues.CHOICE),
            sample,
            room,
        )
        _run(memory, state["model tables"], agenda, desk)


def _priors(future: int, measured: int) -> Floats:
    """In the order of `Sample.x`."""
    others = [*covariates.FUTURE_PRECISIONS.values()] * future + [covariates.MEASURED_PRECISION] * measured
    weights = [*features.PRIORS.values()] + [0.0] * len(others)
    return np.array([weights, [features.PRECISION] * len(features.PRIORS) + others])


@kernel
def _run(memory: _Memory, tables: Arrays, agenda: Agenda, desk: _Desk) -> None:
    """Go through the agenda in turns: a run of one device's lessons, or one issue."""
    lessons, lesson, i = agenda.lessons, 0, 0
    while lesson < len(lessons.slot) or i < len(agenda.issues):
        end = _run_end(lessons, lesson, agenda.issues[i].learned if i < len(agenda.issues) else len(lessons.slot))
        if lesson < end:
            slot, step = lessons.slot[lesson], lessons.step[lesson]
        else:
            issue = agenda.issues[i]
            slot, step = issue.slot, issue.step
            place = slot * _TABLES + _KEPT
            tables[place] = waiting.with_room(tables[place], issue.count, issue.stale, desk.sample.whole)
        device, first, future = memory.device[slot], slot * _TABLES, memory.future[slot]
        if device.step != step:
            _resize(device, tables, first, step, len(future), desk.priors)
        day, days = tables[first + _PROFILES], tables[first + _HISTORY]
        own = Past(step, device.fence, memory.early[slot], device.recent, device.likeness, day, days)
        panel = Experts(device.panel, memory.line[slot], memory.weights[slot], memory.replay[slot])
        model = _Model(
            device,
            own,
            tables[first + _SUMS],
            memory.parts[slot],
            tables[first + _KEPT],
            future,
            memory.measured[slot],
            panel,
        )
        if lesson < end:
            _learn(model, agenda, lesson, end, desk)
            lesson = end
        else:
            _answer(model, agenda, i, desk)
            i += 1


@hot
def _run_end(lessons: Lessons, start: int, limit: int) -> int:
    end = start
    while end < limit and lessons.slot[end] == lessons.slot[start] and lessons.step[end] == lessons.step[start]:
        end += 1
    return end


@part
def _resize(device: Record, tables: Arrays, first: int, step: int, future: int, priors: Floats) -> None:
    """Size the tables of a device that is new, or whose step has changed."""
    if device.step == 0:
        tables[first + _SUMS] = regression.fresh(priors)
    day = tables[first + _PROFILES] = profiles.regridded(tables[first + _PROFILES], step, future)
    device.step, tables[first + _HISTORY] = step, analogues.regridded(tables[first + _HISTORY], len(day))


@hot
def _learn(model: _Model, agenda: Agenda, start: int, end: int, desk: _Desk) -> None:
    head, bounds, day, step = desk.sample.head[0], model.past.fence, model.past.profiles, model.past.step
    for lesson in range(start, end):
        cell, value = agenda.lessons.cells[lesson], agenda.lessons.value[lesson]
        asked = waiting.take(model.kept, cell.time, desk.sample.whole)
        if asked:
            note_outcome(agenda.outcomes, lesson, value, head)
        if not fence.is_ready(bounds):
            hold_back(model.past, cell, value)
        elif not outage.covers(model.device.outage, day, cell, value, step) and fence.admit(bounds, value):
            if asked:
                _learn_from_sample(model, cell, value, desk)
            remember(model.past, cell, value, value - head.median if asked else 0.0, head.upper if asked else -np.inf)


@hot
def _learn_from_sample(model: _Model, cell: Record, value: float, desk: _Desk) -> None:
    sample, head, bounds, day = desk.sample, desk.sample.head[0], model.past.fence, model.past.profiles
    row, share = day[profiles.bin_of(day, cell)], profiles.share_of_bin(day, model.past.step)
    device, which, resolution = model.device, revision.part_of(cell), fence.resolution(bounds)
    spread.learn(device.spread, row, head, value, share)
    regression.learn(device.fit, model.sums, sample.x, value - head.guess, resolution)
    regression.learn(device.part_fits[which], model.parts[which], sample.second_x, value - head.draft, resolution)
    inertia.score(device.inertia[int(head.lead_class)], head, value)
    if len(model.future):
        experts.locate(desk.room.point, row, bounds, model.future, cell, sample.values)
        experts.score(model.experts, bounds, head, value, desk.room)
        if covariates.learn_future(model.future, row, cell, model.past.step, share, sample.values):
            profiles.learn_covariate(row, cell, len(model.future), value, share)
            experts.learn(model.experts, bounds, sample.inputs, value, desk.room)


@hot
def _answer(model: _Model, agenda: Agenda, i: int, desk: _Desk) -> None:
    issue, own, sample, choice, out = agenda.issues[i], model.past, desk.sample, desk.choice[0], agenda.answers
    head, second, recent, device = sample.head[0], sample.second[0], own.recent, model.device
    floor = -np.inf if recent.negative else 0.0
    regression.refit(device.fit, model.sums, desk.priors, issue.step, desk.equations)
    for which in range(revision.PARTS):
        # A part gets only its share of the samples, as if the step were longer.
        fit, step = device.part_fits[which], issue.step * revision.PARTS
        regression.refit(fit, model.parts[which], desk.part_priors, step, desk.equations)
    echo.start(desk.path[0], recent.echo)
    for c in range(len(model.measured)):
        sample.measured[c] = recent.size * covariates.follow_measured(model.measured[c], agenda.measured[c, i])
    for question in range(issue.first, issue.first + issue.count):
        cell = agenda.questions[question]
        place, lead = profiles.bin_of(own.profiles, cell), max(1.0, (cell.time - recent.time) / issue.step)
        if question == issue.first or analogues.day_of(cell) != choice.day:
            analogues.choose(choice, own.likeness, own.history, cell, recent.value)
        fades = features.fades_at(lead, issue.step)
        head.guess = features.fill(sample.own[0], own, choice, place, cell, fades)
        if len(model.future):
            draft = _with_future(model, agenda, issue, question, fades, desk)
        else:
            draft = regression.corrected(head.guess, model.sums, sample.x)
        head.draft, head.last = max(fence.within_reach(own.fence, draft), floor), recent.value
        revision.fill(second, sample.own[0], head, own.profiles, place, fades.fast)
        second.crowd = analogues.pull(choice, own.history, place, head.draft, second.scatter)
        second.echo = echo.expected(desk.path[0], recent.echo, lead, recent.size)
        revision.damp(sample.second_x, head.line_share, device.spread.usual_size, recent.size)
        revised = regression.corrected(head.draft, model.parts[revision.part_of(cell)], sample.second_x)
        head.revised = max(fence.within_reach(own.fence, revised), floor)
        _conclude(head, device, own.profiles[place], lead, floor)
        waiting.keep(model.kept, cell.time, sample.whole)
        out[MEDIAN, question], out[MEAN, question] = head.median, head.mean
        out[LOWER, question], out[UPPER, question] = head.lower, head.upper
        out[LAST_DAY, question] = analogues.last_day(own.likeness, own.history[place])
        out[LAST_WEEK, question] = analogues.last_week(own.likeness, own.history[place], cell)
        if len(agenda.history):
            history.describe(agenda.history[question], own, place, cell, head.guess)


@hot
def _conclude(head: Record, device: Record, row: Floats, lead: float, floor: float) -> None:
    """Turn the revised forecast into the answers."""
    lead_class, top = spread.class_of(lead), ceiling.over(device.recent.ceiling, head.revised, lead)
    head.lead_class, head.median = lead_class, min(inertia.blend(device.inertia[lead_class], head), top)
    spread.surround(head, device.spread, row, device.fence.spread, floor, top)
    if outage.lasts(device.outage, lead):
        head.median = head.mean = 0.0
        head.lower, head.upper = min(head.lower, 0.0), max(head.upper, 0.0)


@hot
def _with_future(
    model: _Model, agenda: Agenda, issue: Record, question: int, fades: features.Fades, desk: _Desk
) -> float:
    """Complete the sample from the future columns, and ask all experts."""
    sample, head, bounds, cell = desk.sample, desk.sample.head[0], model.past.fence, agenda.questions[question]
    row = model.past.profiles[profiles.bin_of(model.past.profiles, cell)]
    head.complete = True
    for c in range(len(model.future)):
        column, inputs, usual = model.future[c], sample.future_inputs[c], profiles.usual_covariate(row, cell, c)
        values = agenda.future[c][issue.first : issue.first + issue.count]
        sample.values[c] = agenda.future[c, question]
        head.complete *= covariates.fill_inputs(inputs, column.fence, values, question - issue.first, usual)
        covariates.fill_features(sample.future[c], column, inputs, usual, fades.slow, bounds.spread)
    head.regression = fence.within_reach(bounds, regression.corrected(head.guess, model.sums, sample.x))
    experts.fill_inputs(sample.own_inputs[0], bounds, model.past.recent, cell, head.guess, fades)
    experts.locate(desk.room.point, row, bounds, model.future, cell, sample.values)
    return experts.blend(model.experts, bounds, sample, desk.room)
