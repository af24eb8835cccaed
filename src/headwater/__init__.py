"""Online machine learning for sensor streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from headwater.core.errors import HeadwaterError

if TYPE_CHECKING:
    from headwater.api.clean import clean
    from headwater.api.detect import detect
    from headwater.api.evaluate import evaluate
    from headwater.api.forecast import forecast
    from headwater.api.graph import sparql, turtle
    from headwater.api.inspect import inspect
    from headwater.api.live import run_live, verify
    from headwater.api.models import list_models, save_model
    from headwater.api.pipeline import Pipeline
    from headwater.api.query import query
    from headwater.api.read import read
    from headwater.api.run import check, run
    from headwater.flow.cluster import Cluster

__all__ = [
    "Cluster",
    "HeadwaterError",
    "Pipeline",
    "check",
    "clean",
    "detect",
    "evaluate",
    "forecast",
    "inspect",
    "list_models",
    "query",
    "read",
    "run",
    "run_live",
    "save_model",
    "sparql",
    "turtle",
    "verify",
]

# Loaded on first use, so that `import headwater` and `headwater --help` stay quick.
_MODULES = {
    "Cluster": "run",
    "Pipeline": "pipeline",
    "check": "run",
    "clean": "clean",
    "detect": "detect",
    "evaluate": "evaluate",
    "forecast": "forecast",
    "inspect": "inspect",
    "list_models": "models",
    "query": "query",
    "read": "read",
    "run": "run",
    "run_live": "live",
    "save_model": "models",
    "sparql": "graph",
    "turtle": "graph",
    "verify": "live",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'headwater' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"headwater.api.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
