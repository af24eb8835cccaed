import pickle
from importlib import import_module
from typing import Any

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from headwater.core import settings as base
from headwater.core.batch import Floats
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, needs_extra
from headwater.core.state import Packed, State
from headwater.learners.protocol import Learner, Problem
from headwater.models.tasks import Tasks

_NEEDS_PICKLE = (
    "River's models can be saved only with pickle. If nobody else can write to the state folder, set `pickle: true`"
)


class River(Learner):
    """Any regressor or classifier of [River](https://riverml.xyz), at River's speed. Classes come to it as 0, 1, 2...

    ```yaml
    model: {type: river, estimator: linear_model.BayesianLinearRegression, options: {beta: 10}, pickle: true}
    ```
    """

    class Settings(base.Settings):
        estimator: str | SkipJsonSchema[Any] = Field(union_mode="left_to_right")
        """A class of River, which then gets scaled features; or `file.py:name` of your own model or of a function that
        makes one. In a flow given as a dict, the model itself. `model: river:NAME` will do."""
        options: dict[str, Any] = {}
        """Arguments for the class or the function."""
        pickle: bool = False
        """Allow saving its state. Whoever can write to the state folder can then run code in your process."""

    short, storable = "estimator", False

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        context.require_trust("River, whose state is a pickle")
        self.pickles = settings.pickle
        self.template, self.problem = _template(settings, context), problem
        self.depends_on = repr(self.template)
        self.context, self.layout = context, {"model": Packed("pickle", self._pack, self._unpack)}
        if hasattr(_last_step(self.template), "predict_proba_one") != bool(problem.classes):
            raise SettingError("estimator", f"the target needs a {'classifier' if problem.classes else 'regressor'}")

    def _pack(self, model: Any) -> bytes:
        self.check_saving()
        return pickle.dumps(model)

    def _unpack(self, content: bytes) -> Any:
        self.check_saving()
        return self.context.unpickled(content)

    def check_saving(self) -> None:
        if not (self.pickles or self.context.rehearsing):
            raise HeadwaterError(_NEEDS_PICKLE)

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        models, names, classes = state["model"], self.problem.features, self.problem.classes
        columns = (column.tolist() for column in (tasks.owner, tasks.asks, tasks.y, tasks.x))
        for task, (owner, asks, y, values) in enumerate(zip(*columns, strict=True)):
            x = {name: value for name, value in zip(names, values, strict=True) if value == value}
            try:
                if asks and models[owner] is not None:
                    answers[task] = self._answer(models[owner], x)
                if y == y:
                    models[owner] = self.template.clone() if models[owner] is None else models[owner]
                    models[owner].learn_one(x, (bool(y) if classes == 2 else int(y)) if classes else y)
            except Exception as error:
                self.complain(f"the model failed: {type(error).__name__}: {error}")

    def _answer(self, model: Any, x: dict[str, float]) -> Any:
        if not self.problem.classes:
            return np.nan if (answer := model.predict_one(x)) is None else answer
        chances = model.predict_proba_one(x)
        return [chances.get(c, 0.0) if chances else np.nan for c in range(self.problem.classes)][
            -self.problem.outputs :
        ]


def _template(settings: River.Settings, context: Context) -> Any:
    with needs_extra("river"):
        from river.preprocessing import StandardScaler
    made, rivers_own = settings.estimator, isinstance(settings.estimator, str) and ":" not in settings.estimator
    try:
        if rivers_own:
            package, _, name = made.removeprefix("river.").rpartition(".")
            made = getattr(import_module(f"river.{package}".rstrip(".")), name)
            if not hasattr(made, "learn_one"):
                raise TypeError("it is no model")
        elif isinstance(made, str):
            made = context.code(made)
        made = made(**settings.options) if isinstance(made, type) or not hasattr(made, "learn_one") else made
        made.learn_one, made.predict_one  # noqa: B018
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise SettingError(
            "estimator", f"it must be like tree.HoeffdingTreeRegressor. {settings.estimator}: {error}"
        ) from error
    return StandardScaler() | made if rivers_own else made


def _last_step(model: Any) -> Any:
    return [*model.steps.values()][-1] if hasattr(model, "steps") else model
