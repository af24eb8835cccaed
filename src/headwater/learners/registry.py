"""Finds models by their type's name. Other packages add theirs through the entry point group `headwater.models`."""

from typing import Annotated, Any

from pydantic import BeforeValidator
from ruamel.yaml import YAML, YAMLError

from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.plugins import Plugins
from headwater.core.validation import validated
from headwater.learners.protocol import Learner, Problem

MODELS = Plugins(
    "headwater.models",
    {
        "forest": "learners.trees:Forest",
        "http": "learners.remote:Remote",
        "last_day": "learners.baselines:LastDay",
        "last_value": "learners.baselines:LastValue",
        "last_week": "learners.baselines:LastWeek",
        "least_squares": "learners.linear:LeastSquares",
        "lightgbm": "learners.refitted:LightGbm",
        "logistic": "learners.linear:Logistic",
        "neighbours": "learners.neighbours:Neighbours",
        "river": "learners.river_models:River",
        "sklearn": "learners.refitted:ScikitLearn",
        "tree": "learners.trees:Tree",
    },
)
DEFAULT = "default"


def _checked(value: Any) -> dict[str, Any] | None:
    """A model as a mapping with its `type`. `default` is none."""
    if value in (None, DEFAULT, {"type": DEFAULT}):
        return None
    if isinstance(value, str) and value.startswith("{"):  # as on a command line
        try:
            value = YAML(typ="safe").load(value)
        except YAMLError:
            raise ValueError("settings are written like {type: forest, trees: 5}") from None
    if isinstance(value, int | float | list):
        raise ValueError(f"it must be the name of a model, or a mapping with `type`. {suggest('', MODELS.names())}")
    if not isinstance(value, str | dict):
        type_ = "river" if hasattr(value, "learn_one") else "sklearn"
        value = {"type": type_, "estimator": value}
    text = value if isinstance(value, str) else str(value.get("type", ""))
    name, _, rest = ("http", "", text) if "://" in text else text.partition(":")
    if (code := MODELS.find(name)) is None:
        raise ValueError(f'there is no model "{name}". {suggest(name, [DEFAULT, *MODELS.names()])}')
    if rest and not code.short:
        raise ValueError(f'nothing can follow "{name}". Give its settings like {{type: {name}, ...}}')
    settings = ({code.short: rest} if rest else {}) | ({} if isinstance(value, str) else value)
    settings.pop("type", None)
    try:
        validated(code.Settings, settings)
    except SettingError as error:
        raise ValueError(str(error)) from None
    return {"type": name, **settings}


Choice = Annotated[dict[str, Any] | None, BeforeValidator(_checked, json_schema_input_type=str | dict[str, Any])]


def make_learner(choice: dict[str, Any], problem: Problem, context: Context) -> Learner:
    code = MODELS.find(choice["type"])
    try:
        return code(validated(code.Settings, {k: v for k, v in choice.items() if k != "type"}), problem, context)
    except SettingError as error:
        raise SettingError(f"model.{error.setting}", str(error)) from error.__cause__
