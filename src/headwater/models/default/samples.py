"""All about one question, in a buffer of floats whose parts `Sample` shows by name."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Records
from headwater.models.default import covariates, features, revision

_HEAD = np.dtype(
    [
        ("guess", "f8"),
        ("regression", "f8"),  # the opinions of two experts
        ("net", "f8"),
        ("line_share", "f8"),  # the third one's say in their blend
        ("complete", "f8"),  # whether all future columns had a value
        ("draft", "f8"),  # the regression's forecast, or the experts' blend
        ("revised", "f8"),
        ("last", "f8"),  # the latest reading
        ("median", "f8"),
        ("mean", "f8"),
        ("lower", "f8"),
        ("upper", "f8"),
        ("size", "f8"),  # the expected size of the error
        ("shape", "f8"),  # that, over the device's usual size
        ("lead_class", "f8"),
    ]
)
_OWN_INPUTS = np.dtype(
    [(name, "f8") for name in ("constant", "sine", "cosine", "fade", "last_fast", "last_slow", "guess", "error")]
)


class Sample(NamedTuple):
    """Views of one buffer. `head`, `second`, `own` and `own_inputs` hold a single record."""

    whole: Floats
    head: Records
    second_x: Floats
    """The revision's features, which the next shows by name."""
    second: Records
    values: Floats
    """Of the future columns."""
    x: Floats
    """The regression's features, which consist of the next three."""
    own: Records
    future: Records
    measured: Floats
    inputs: Floats
    """The net's inputs, which consist of the next two. Without future columns there are none."""
    own_inputs: Records
    future_inputs: Records


def blank(future: int, measured: int) -> Sample:
    """For the given numbers of columns from other streams."""
    number = np.dtype("f8")
    parts = {
        "head": (_HEAD, 1),
        "second": (revision.FEATURES, 1),
        "values": (number, future),
        "own": (features.FEATURES, 1),
        "future": (covariates.FEATURES, future),
        "measured": (number, measured),
        "own_inputs": (_OWN_INPUTS, min(future, 1)),
        "future_inputs": (covariates.INPUTS, future),
    }
    ends = dict(zip(parts, np.cumsum([kind.itemsize // 8 * count for kind, count in parts.values()]), strict=True))
    whole = np.zeros(max(ends.values()))
    pieces = np.split(whole, list(ends.values())[:-1])
    views = {name: piece.view(parts[name][0]) for name, piece in zip(parts, pieces, strict=True)}
    x, inputs = whole[ends["values"] : ends["measured"]], whole[ends["measured"] :]
    return Sample(whole, second_x=views["second"].view(number), x=x, inputs=inputs, **views)
