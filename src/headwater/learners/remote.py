from typing import Annotated, Any

import msgspec
import numpy as np
from pydantic import AfterValidator

from headwater.core.batch import Floats, Ints
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.state import State
from headwater.learners.protocol import Learner, Problem
from headwater.models.tasks import Tasks
from headwater.net.http import check_url
from headwater.net.service import Service, ServiceSettings


class _Reply(msgspec.Struct):
    predictions: list[bool | float | str | list[float] | None]


class Remote(Learner):
    """A model behind an HTTP endpoint. It is only asked, and never taught.

    The request is a POST of `{"instances": [{"FEATURE": 1.5, ...}, ...]}`, with null for a missing value and up to
    1,000 rows. The reply is `{"predictions": [...]}`: for each row a number, a class, or a list with the probability
    of each class. While the service fails, a baseline stands in, and it is tried again after 30 seconds.

    ```yaml
    model: {type: http, url: "http://localhost:8080/predict", timeout: 1s}
    ```
    """

    class Settings(ServiceSettings):
        url: Annotated[str, AfterValidator(check_url)]
        """Where to send the features. `model: URL` will do."""

    short, learns, storable = "url", False, False

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        if problem.classes and not problem.labels:
            raise SettingError("url", "the service's classes must be known in advance. List them in `classes`")
        self.problem, self.context = problem, context
        self.service = Service(settings, context, lambda cause: self.complain(f"the model at {cause}"))

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        questions = np.flatnonzero(tasks.asks)
        for places in self.service.requests(tasks.slot[questions]):
            self._answer(tasks, questions[places], answers)

    def _answer(self, tasks: Tasks, places: Ints, answers: Floats) -> None:
        rows = [dict(zip(self.problem.features, row, strict=True)) for row in tasks.x[places].tolist()]
        body = msgspec.json.encode({"instances": rows})
        if reply := self.service.ask(body, tasks.slot[places], tasks.time[places]):
            try:
                predictions = msgspec.json.decode(reply, type=_Reply).predictions
                if len(predictions) != len(rows):
                    raise ValueError(f"it holds {len(predictions):,} predictions for {len(rows):,} rows")
                answers[places] = [self._outputs(prediction) for prediction in predictions]
            except ValueError as error:
                self.service.blame(f"its reply cannot be used: {str(error)[:200]}")

    def _outputs(self, prediction: Any) -> list[float]:
        labels, count = self.problem.labels, self.problem.outputs
        if prediction is None:
            return [np.nan] * count
        if isinstance(prediction, list) and len(prediction) in (len(labels), count):
            return prediction[-count:]
        if prediction in labels:
            return [float(prediction == label) for label in labels][-count:]
        if isinstance(prediction, float) and count == 1:  # a number, or the probability of the second class
            return [prediction]
        raise ValueError(f"{prediction!r} is no {'class of the target' if labels else 'number'}")
