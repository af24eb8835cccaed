"""Models that are fitted to a table, again and again."""

import re
from base64 import b64decode, b64encode
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from headwater.core import settings as base
from headwater.core.batch import Floats
from headwater.core.context import Context
from headwater.core.errors import SettingError, needs_extra
from headwater.core.settings import Length, PositiveLength
from headwater.core.state import Packed, State, pack_arrays, unpack_arrays
from headwater.core.times import NEVER, length_of
from headwater.learners import estimators
from headwater.learners.protocol import Learner, Problem, runs
from headwater.models.tasks import Tasks

_FEWEST = 32  # lessons for a first fit
_YOUNG = 200  # lessons: a failure before that, as for want of a second class, is to be expected
_PROCESSES = re.compile(
    r"job|thread|machine|file|path|output|input|memory|port|config|^fs$|^(train_|valid_|test_)?data$"
)
_WORD = re.compile(r"[\w\[\], .-]*")
_INLINE = "skops:"  # before a stored model's estimator as it was before any fit
_LARGEST = 1e38  # trees hold features in single precision
_fitting = ThreadPoolExecutor(2, "headwater-fit")


@dataclass
class Fit:
    """One model's state."""

    history: list[Floats] = field(default_factory=list)
    """The latest lessons, in pieces, with the label last."""
    lessons: int = 0
    fitted_with: int = 0
    """The number of lessons when the last fit began."""
    fitted_at: int = 0
    pending: Floats | None = None
    """The rows of a fit that has not taken effect. After a restart it is made again."""
    effective_at: int = NEVER
    estimator: Any = None
    future: Future[Any] | None = None
    dumped: bytes = b""
    """The estimator as it was saved."""


def pack(fit: Fit) -> bytes:
    fit.dumped = fit.dumped or (b"" if fit.estimator is None else estimators.dumped(fit.estimator))
    arrays = {
        "numbers": np.array([fit.lessons, fit.fitted_with, fit.fitted_at, fit.effective_at]),
        "estimator": np.frombuffer(fit.dumped, np.uint8),
    }
    tables = {"history": np.vstack(fit.history) if fit.history else None, "pending": fit.pending}
    return pack_arrays(arrays | {name: rows for name, rows in tables.items() if rows is not None})


def _unpack(content: bytes) -> Fit:
    arrays = unpack_arrays(content)
    (lessons, fitted_with, fitted_at, effective_at), dumped = arrays["numbers"].tolist(), arrays["estimator"].tobytes()
    history, estimator = (
        [arrays["history"]] if "history" in arrays else [],
        estimators.loaded(dumped) if dumped else None,
    )
    return Fit(history, lessons, fitted_with, fitted_at, arrays.get("pending"), effective_at, estimator, None, dumped)


LAYOUT = {"fit": Packed("estimator", pack, _unpack)}


class _Schedule(base.Settings):
    options: dict[str, Any] = {}
    """Arguments for the estimator."""
    history: int = Field(20_000, ge=0, le=10_000_000)
    """How many of the latest lessons it is fitted to."""
    refit: PositiveLength = "14d"
    """How often, in the data's time. A young model is also fitted whenever its lessons have doubled."""
    after: Length = "5m"
    """How long after its start, in the data's time, a fit takes effect. If it is not done by then, rows wait."""


class ScikitLearn(Learner):
    """Any estimator of scikit-learn, fitted anew in the background from the latest lessons. It needs the extra `batch`.

    ```yaml
    model: {type: sklearn, estimator: Ridge, options: {alpha: 0.1}, refit: 7d, history: 500}
    ```
    """

    class Settings(_Schedule):
        estimator: str | SkipJsonSchema[Any] = Field(union_mode="left_to_right")
        """A class such as `Ridge`, `KNeighbors`, `DecisionTree`, `HistGradientBoosting` or `RandomForest`, which then
        gets filled and scaled features; or `file.py:name` of your own pipeline or of a function that makes one. In a
        flow given as a dict, the estimator itself. `model: sklearn:NAME` will do."""

    short, layout = "estimator", LAYOUT

    def __init__(self, settings: Any, problem: Problem, context: Context) -> None:
        self.problem, self.most, self.learns = problem, settings.history, settings.history > 0
        self.refit, self.after = length_of(settings.refit), length_of(settings.after)
        for name, value in settings.options.items():  # LightGBM's can name files and machines
            if _PROCESSES.search(name) or not (isinstance(value, int | float) or _WORD.fullmatch(str(value))):
                context.require_trust(f"the option `{name}`", "options")
        template = self._estimator(settings, context)
        self.template = None if template is None else estimators.checked(template, problem)
        self.depends_on = None if self.template is None else repr(self.template.get_params())

    def _estimator(self, settings: Any, context: Context) -> Any:
        made = settings.estimator
        if isinstance(made, str) and ":" not in made:
            return estimators.by_name(made, settings.options, self.problem)
        if isinstance(made, str) and made.startswith(_INLINE):
            return estimators.loaded(b64decode(made.removeprefix(_INLINE)))
        made = context.code(made) if isinstance(made, str) else made
        try:
            return made(**settings.options) if callable(made) else made
        except Exception as error:
            raise SettingError("estimator", f"it cannot be made: {type(error).__name__}: {error}") from error

    def check_saving(self) -> None:
        estimators.dumped(self.template)

    def for_store(self, choice: dict[str, Any]) -> dict[str, Any]:
        if not self.names_code(choice) and isinstance(choice.get("estimator", ""), str):
            return choice
        return choice | {"estimator": _INLINE + b64encode(estimators.dumped(self.template)).decode(), "options": {}}

    @classmethod
    def names_code(cls, choice: dict[str, Any]) -> bool:
        estimator = choice.get("estimator")
        return isinstance(estimator, str) and ":" in estimator and not estimator.startswith(_INLINE)

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        for owner, start, end in runs(tasks.owner):
            fit = state["fit"][owner] = state["fit"][owner] or Fit()
            self._run(fit, Tasks._make(column[start:end] for column in tasks), answers[start:end])

    def _run(self, fit: Fit, tasks: Tasks, answers: Floats) -> None:
        """In stretches, each of which ends where a fit begins or takes effect."""
        start, teaches, known = 0, ~np.isnan(tasks.y), np.maximum.accumulate(tasks.known)
        lessons = fit.lessons + teaches.cumsum()
        while start < len(known):
            if fit.pending is not None and (self.frozen or known[start] >= fit.effective_at):
                self._take_effect(fit)
            if fit.pending is not None:
                end, begins = int(known.searchsorted(fit.effective_at)), False
            else:
                due = known[start:] >= fit.fitted_at + self.refit
                due |= (lessons[start:] >= 2 * fit.fitted_with) & (fit.fitted_with < self.most)
                due &= teaches[start:] & (lessons[start:] >= _FEWEST) & self.learns
                end, begins = (start + int(due.argmax()) + 1, True) if due.any() else (len(known), False)
            if fit.estimator is not None and len(asked := start + np.flatnonzero(tasks.asks[start:end])):
                answers[asked] = self._answers(fit.estimator, tasks.x[asked])
            if len(taught := start + np.flatnonzero(teaches[start:end])):
                self._remember(fit, np.column_stack([tasks.x[taught], tasks.y[taught]]))
            if begins:
                fit.pending, fit.fitted_with = np.vstack(fit.history)[-self.most :], fit.lessons
                fit.fitted_at, fit.effective_at = int(known[end - 1]), int(known[end - 1]) + self.after
                fit.history, fit.future = [fit.pending], self._begin(fit)
            start = end

    def _remember(self, fit: Fit, rows: Floats) -> None:
        fit.lessons += len(rows)
        fit.history.append(rows)
        if len(fit.history) > 64 or sum(map(len, fit.history)) > 1.1 * self.most:
            fit.history = [np.vstack(fit.history)[-self.most :].copy()]

    def _begin(self, fit: Fit) -> Future[Any]:
        assert fit.pending is not None
        return _fitting.submit(estimators.fitted, self.template, fit.pending)

    def _take_effect(self, fit: Fit) -> None:
        try:
            fit.estimator, fit.dumped = (fit.future or self._begin(fit)).result(), b""
        except Exception as error:
            if fit.lessons > _YOUNG:
                self.complain(f"the model could not be fitted: {type(error).__name__}: {error}")
        fit.pending, fit.future, fit.effective_at = None, None, NEVER

    def _answers(self, estimator: Any, x: Floats) -> Floats:
        """Rows with missing values are asked apart, so that an estimator that cannot take them fails only for those."""
        answers, holes = np.full((len(x), self.problem.outputs), np.nan), np.isnan(x).any(axis=1)
        usable = ~(np.abs(x) > _LARGEST).any(axis=1)
        for rows in (usable & ~holes, usable & holes):
            try:
                if rows.any():
                    answers[rows] = estimators.outputs(estimator, x[rows], self.problem, numbered=self.learns)
            except Exception as error:
                self.complain(f"the model failed: {type(error).__name__}: {error}")
        return answers


class LightGbm(ScikitLearn):
    """LightGBM, fitted anew in the background from the latest lessons. It needs the extra `batch`.

    A regression aims at the median, unless `options` name another `objective`.

    ```yaml
    model: {type: lightgbm, options: {n_estimators: 30}, history: 500}
    ```
    """

    Settings, short = _Schedule, None  # type: ignore[assignment]

    def _estimator(self, settings: Any, context: Context) -> Any:
        with needs_extra("batch"):
            from lightgbm import LGBMClassifier, LGBMRegressor
        options = {"n_jobs": 1, "verbose": -1, "deterministic": True, "force_col_wise": True}
        if self.problem.classes:
            return LGBMClassifier(**options | settings.options)
        return LGBMRegressor(**options | {"objective": "l1"} | settings.options)
