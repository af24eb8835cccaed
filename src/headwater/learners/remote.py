import time
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
import numpy as np
from pydantic import AfterValidator, Field

from headwater.core import settings as base
from headwater.core.batch import Floats, Ints
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.settings import PositiveLength, Secret
from headwater.core.state import State
from headwater.core.times import SECOND, length_of
from headwater.learners.protocol import Learner, Problem
from headwater.models.tasks import Tasks
from headwater.net.http import Client, RequestError, check_url

_MOST_ROWS = 1000  # of a request
_REST = 30  # seconds without requests after a failure, so that a dead service holds up only few rows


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

    class Settings(base.Settings):
        url: Annotated[str, AfterValidator(check_url)]
        """Where to send the features. `model: URL` will do."""
        token: Secret | None = None
        """An environment variable, like `$MODEL_TOKEN`, with a bearer token."""
        timeout: PositiveLength = "5s"
        """How long to wait for a connection, and for each part of a reply."""
        retries: int = Field(2, ge=0, le=10)
        """How often to try again after a time-out, a refused connection, a 429 or a 5xx."""

    short, learns, storable = "url", False, False

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        if problem.classes and not problem.labels:
            raise SettingError("url", "the service's classes must be known in advance. List them in `classes`")
        headers = {"Authorization": f"Bearer {context.expanded(settings.token, 'token')}"} if settings.token else {}
        self.client = Client(length_of(settings.timeout) / SECOND, settings.retries, headers)
        self.url, self.problem, self.context, self._rests_until = settings.url, problem, context, 0.0

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        questions = np.flatnonzero(tasks.asks)
        # Slots differ between a run and its replay, which must make the very same requests.
        questions = questions[np.argsort(self.context.keys.ranks()[tasks.slot[questions]], kind="stable")]
        for start in range(0, len(questions), _MOST_ROWS):
            self._answer(tasks, questions[start : start + _MOST_ROWS], answers)

    def _answer(self, tasks: Tasks, places: Ints, answers: Floats) -> None:
        rows = [dict(zip(self.problem.features, row, strict=True)) for row in tasks.x[places].tolist()]
        body = msgspec.json.encode({"instances": rows})
        occasion = msgspec.json.encode(
            [self.url, tasks.time[places].tolist(), *self.context.keys.names[tasks.slot[places]]]
        )
        if reply := self.context.outside(occasion + body, lambda: self._ask(body)):
            try:
                predictions = msgspec.json.decode(reply, type=_Reply).predictions
                if len(predictions) != len(rows):
                    raise ValueError(f"it holds {len(predictions):,} predictions for {len(rows):,} rows")
                answers[places] = [self._outputs(prediction) for prediction in predictions]
            except ValueError as error:
                self._blame(f"its reply cannot be used: {str(error)[:200]}")

    def _ask(self, body: bytes) -> bytes:
        if time.monotonic() >= self._rests_until:
            try:
                return self.client.post(self.url, body) or b"null"
            except RequestError as error:
                self._rests_until = time.monotonic() + _REST
                self._blame(str(error))
        return b""

    def _blame(self, cause: str) -> None:
        self.complain(f"the model at {urlsplit(self.url).netloc.rpartition('@')[2]} failed: {cause}")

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
