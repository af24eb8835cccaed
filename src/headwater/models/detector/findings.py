"""What was strangest about a row, and how to say it."""

import math
from collections.abc import Sequence

import numpy as np

from headwater.models.detector.views import MISFIT, OFF_PATTERN, OFF_RELATION, ROUGHNESS, VIEWS

FINDING = np.dtype(
    [
        ("score", "f8"),
        ("sensor", "i8"),
        ("partner", "i8"),  # for a relation
        ("view_number", "i8"),
        ("seen", "f8"),  # the reading, or else the view's mean
        ("expected", "f8"),  # what pattern or relation said of the reading, or else the known range's nearer end
    ]
)

_LARGEST_IN_FULL = 1e12


def in_words(names: Sequence[str], cause: Sequence[float]) -> tuple[str, str]:
    """An event's kind and detail. The cause is a finding without its score, and then whether the event lasted."""
    sensor, partner, view, seen, expected, lasted = cause
    name, (signal, length) = names[int(sensor)], VIEWS[int(view)]
    kind = "level shift" if lasted or length > 4 else "spike"
    if signal == ROUGHNESS:
        step, usual = _rounded(seen**2, expected**2)
        how, bound = ("restless", "most") if seen > expected else ("steady", "least")
        return "shape", f"{name} was unusually {how}: it moved by about {step} a reading, against at {bound} {usual}"
    value, usual = _rounded(seen, expected)
    if signal == MISFIT and seen > expected:
        return "shape", f"{name} left its daily pattern: it was off by {value} on average, against at most {usual}"
    if signal == MISFIT:
        return "shape", f"{name} was unusually regular: off its daily pattern by {value}, against at least {usual}"
    if signal in (OFF_PATTERN, OFF_RELATION):
        others = names[int(partner)] + (" and the other sensors" if len(names) > 2 else "")
        kind, fits = (kind, "is usual at this time") if signal == OFF_PATTERN else ("relation", f"would fit {others}")
        if length == 1:
            return kind, f"{name} read {value}, where about {usual} {fits}"
        gap, usual = _rounded(abs(seen), abs(expected) if seen * expected > 0 else 0.0)
        side, bound = "above" if seen > 0 else "below", "most" if (seen > expected) == (seen > 0) else "least"
        over = f"over about {length} readings, against at {bound} {usual} before"
        return kind, f"{name} averaged {gap} {side} what {fits} {over}"
    bound = "above its usual highest" if seen > expected else "below its usual lowest"
    if length == 1:
        return kind, f"{name} read {value}, {bound} of {usual}"
    return kind, f"{name} averaged {value} over about {length} readings, {bound} of {usual}"


def _rounded(seen: float, expected: float) -> tuple[str, str]:
    """Just enough digits to tell the two apart. That also keeps the number of different texts small."""
    gap = abs(seen - expected)

    def text(value: float) -> str:
        if not 0 < abs(value) < _LARGEST_IN_FULL:
            return f"{value + 0.0:.3g}"
        places = 1 - math.floor(math.log10(min(abs(value), gap) or abs(value)))
        return f"{round(value, places):.12g}"

    return text(seen), text(expected)
