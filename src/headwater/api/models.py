"""The model store."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headwater.core.errors import HeadwaterError
from headwater.learners.stored import About, write_model
from headwater.store.models import ModelStore

_SCORES = ("mae", "rmse", "accuracy", "f1")


def list_models(folder: str | os.PathLike[str] = "models") -> pl.DataFrame:
    """A row for each version of each stored model, with the scores that it had when it was saved."""
    if not Path(folder).is_dir():
        raise HeadwaterError(f"there is no folder {folder}. A step's `save` makes it")
    store = ModelStore(Path(folder))
    rows = [
        {
            "name": name,
            "version": version,
            **about.model_dump(include={"saved", "step", "per", "target", "features"}),
            "type": about.model["type"],
            **about.scores,
        }
        for name in store.names()
        for version in store.versions(name)
        for about in [About.read(store, name, version)]
    ]
    texts = dict.fromkeys(["saved", "step", "type", "per", "target"], pl.String)
    figures = {"labels": pl.Float64, **dict.fromkeys(_SCORES, pl.Float64)}
    schema = {"name": pl.String, "version": pl.Int64, **texts, **figures, "features": pl.List(pl.String)}
    return pl.DataFrame(rows, pl.Schema(schema)).with_columns(pl.col("labels").cast(pl.Int64))  # type: ignore[arg-type]


def save_model(
    estimator: Any,
    name: str,
    *,
    features: Sequence[str] | None = None,
    scores: dict[str, float] | None = None,
    folder: str | os.PathLike[str] = "models",
) -> str:
    """Add a fitted estimator of scikit-learn or LightGBM to the store, and return what a `learn` step's `load` takes.

    It serves all devices, gets its features as they are, and is never fitted again.

    Args:
        estimator: It may be a pipeline, but none that holds code of your own.
        name: Letters, digits, _ and -.
        features: The columns that it takes, in order; by default those of the frame that it was fitted to.
        scores: Any of mae, rmse, accuracy and f1, to keep with it.
        folder: The store.
    """
    from headwater.learners import refitted

    features = list(getattr(estimator, "feature_names_in_", ()) if features is None else features)
    if not hasattr(estimator, "n_features_in_"):
        raise HeadwaterError("the estimator must be one of scikit-learn or LightGBM, and fitted")
    if len(features) != estimator.n_features_in_:
        raise HeadwaterError(f"the estimator takes {estimator.n_features_in_} columns. Name them in `features`")
    labels = np.asarray(getattr(estimator, "classes_", ())).tolist()
    about = About(
        step="learn",
        target=None,
        model={"type": "sklearn", "estimator": None, "history": 0},
        per="fleet",
        features=features,
        classes=len(labels),
        labels=labels,
        scores=scores or {},
    )
    layout, state = {"learner fit": refitted.LAYOUT["fit"]}, {"learner fit": [refitted.Fit(estimator=estimator)]}
    return f"{name}@{write_model(ModelStore(Path(folder)), name, about, layout, state, np.zeros(1, np.int64))}"
