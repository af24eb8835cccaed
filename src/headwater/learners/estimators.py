"""Finding, fitting, asking and saving estimators in the manner of scikit-learn."""

import warnings
from pkgutil import resolve_name
from typing import Any

import numpy as np

from headwater.core.batch import Floats
from headwater.core.errors import HeadwaterError, SettingError, needs_extra, quoted, suggest
from headwater.learners.protocol import Problem

with needs_extra("batch"):
    import skops.io
    from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils import all_estimators

# Beside estimators and what skops itself trusts: the modules of the plain parts that fitted estimators hold.
_PARTS = (
    "sklearn._loss.",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.gaussian_process.kernels.",
    "sklearn.metrics._dist_metrics.",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.",
    "sklearn.tree._tree.Tree",
    "lightgbm.basic.Booster",
)
_PLAIN = ("numpy.dtype", "collections.OrderedDict")
_BLOCK = 64  # rows
_KEPT_BITS = 32

warnings.filterwarnings("ignore", "X does not have valid feature names")


def by_name(name: str, options: dict[str, Any], problem: Problem) -> Any:
    """One of scikit-learn's own, with filled and scaled features. `Regressor` or `Classifier` may be left out."""
    kind = "classifier" if problem.classes else "regressor"
    known = dict(all_estimators(kind))
    if not (code := known.get(name) or known.get(name + kind.capitalize())):
        raise SettingError("estimator", f'scikit-learn has no {kind} "{name}". {suggest(name, known)}')
    try:
        estimator = code(**options)
        estimator._validate_params()
    except (TypeError, ValueError) as error:
        raise SettingError("options", str(error)) from None
    return make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), estimator)


def checked(estimator: Any, problem: Problem) -> Any:
    """A fresh copy whose random choices are the same in every run."""
    if not hasattr(estimator, "__sklearn_tags__") or not (is_classifier if problem.classes else is_regressor)(
        estimator
    ):
        kind = "classifier" if problem.classes else "regressor"
        raise SettingError("estimator", f"the target needs a {kind}, and {type(estimator).__name__} is none")
    unseeded = [
        name for name, value in estimator.get_params().items() if name.endswith("random_state") and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, 0))


def fitted(template: Any, rows: Floats) -> Any:
    """The label is each row's last value."""
    labels = rows[:, -1]
    return clone(template).fit(rows[:, :-1], labels.astype(int) if is_classifier(template) else labels)


def outputs(estimator: Any, x: Floats, problem: Problem, numbered: bool) -> Floats:
    """`numbered` says that it knows the classes by their numbers, and not all of them in order."""
    # The last bits of a matrix product depend on its shape. Whole blocks and rounding keep that from showing.
    count, x = len(x), np.pad(x, [(0, -len(x) % _BLOCK), (0, 0)], "edge")
    if not problem.classes:
        answers = np.reshape(estimator.predict(x), (len(x), 1))
    else:
        answers, classes = np.zeros((len(x), problem.classes)), estimator.classes_
        answers[:, classes if numbered else slice(None)] = (
            estimator.predict_proba(x)[:, : len(classes)]
            if hasattr(estimator, "predict_proba")
            else estimator.predict(x)[:, None] == classes
        )
    fractions, exponents = np.frexp(answers[:count, -problem.outputs :].astype(float))
    return np.ldexp(np.round(np.ldexp(fractions, _KEPT_BITS)), exponents - _KEPT_BITS)


def dumped(estimator: Any) -> bytes:
    content = skops.io.dumps(estimator)
    _types_in(content)
    return content


def loaded(content: bytes) -> Any:
    return skops.io.loads(content, trusted=_types_in(content))


def _types_in(content: bytes) -> list[str]:
    types = skops.io.get_untrusted_types(data=content)
    if foreign := [name for name in types if not _is_trusted(name)]:
        raise HeadwaterError(f"only scikit-learn's and LightGBM's own classes can be stored, and not {quoted(foreign)}")
    return types


def _is_trusted(name: str) -> bool:
    """It must be a class that is defined under that very name, and not something that the module has imported."""
    if not name.startswith(("sklearn.", "lightgbm.")) or "test" in name:
        return name in _PLAIN
    try:
        code = resolve_name(":".join(name.rsplit(".", 1)))
    except (ImportError, AttributeError, ValueError):
        return False
    defined_there = isinstance(code, type) and f"{code.__module__}.{code.__qualname__}" == name
    return defined_there and (issubclass(code, BaseEstimator) or name.startswith(_PARTS))
