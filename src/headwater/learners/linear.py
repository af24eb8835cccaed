import numpy as np
from pydantic import Field

from headwater.core import settings as base
from headwater.core.batch import Floats
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.state import Fixed, State
from headwater.learners.protocol import Learner, Problem
from headwater.models import recursive, scaler
from headwater.models.tasks import Tasks


class LeastSquares(Learner):
    """A linear regression by recursive least squares. Features need no scaling.

    ```yaml
    model: {type: least_squares, memory: 1000}
    ```
    """

    class Settings(base.Settings):
        memory: int = Field(500, ge=10)
        """About how many rows it remembers; at least four for each feature."""
        penalty: float = Field(0.1, ge=1e-6, le=1e6)
        """How many rows' worth of belief it keeps that each weight is zero."""

    classifies = False

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        if self.classifies != bool(problem.classes):
            other = "logistic" if problem.classes else "least_squares"
            raise SettingError("model", f"the target holds {'classes' if problem.classes else 'numbers'}. Use {other}")
        width, outputs = len(problem.features), problem.outputs
        self.rules = recursive.Rules(self.classifies, 1 - 1 / max(settings.memory, 4 * width), settings.penalty)
        self.layout = {
            "fit": Fixed(recursive.FIT),
            "scaler": Fixed(float, (scaler.ROWS, width)),
            "ridge": Fixed(float, (width,)),
            "weights": Fixed(float, (outputs, width + 1)),
            "covariance": Fixed(float, (outputs, width + 1, width + 1)),
        }

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        memory = recursive.Memory(*(state[name] for name in recursive.Memory._fields))
        recursive.run(memory, tasks, self.rules, np.ones((2, tasks.x.shape[1] + 1)), answers)


class Logistic(LeastSquares):
    """A logistic regression, which takes a Newton step for each row. With over two classes, one for each.

    ```yaml
    model: {type: logistic, penalty: 0.5}
    ```
    """

    class Settings(LeastSquares.Settings):
        memory: int = Field(5000, ge=10)
        """About how many rows it remembers; at least four for each feature."""
        penalty: float = Field(1.0, ge=1e-6, le=1e6)
        """How many rows' worth of belief it keeps that each weight is zero."""

    classifies = True
