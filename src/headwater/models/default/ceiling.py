"""A limit to forecasts: the highest reading, unless records are being set or a forecast gives reason to expect one."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot

CEILING = np.dtype(
    [
        ("highest", "f8"),
        ("headroom", "f8"),  # by how much that has risen of late
        ("held", "f8"),  # how often of late an interval reached it and no record came, as at a turbine's capacity
    ]
)

_HEADROOM_KEPT, _HELD_KEPT = 0.99, 0.9995  # with each reading
_TRUST = 2.0  # the limit lies this many times as far above the highest reading as the forecast does
_HALVING_HELD = 10.0  # of that trust


@hot
def over(ceiling: Record, forecast: float, lead: float) -> float:
    # In a steady rise, the headroom is that of 1 / (1 - kept) steps.
    limit = ceiling.highest + ceiling.headroom * (1 + lead * (1 - _HEADROOM_KEPT))
    excess = forecast - ceiling.highest
    return limit + _TRUST * 0.5 ** (ceiling.held / _HALVING_HELD) * excess if excess > 0 else limit


@hot
def learn(ceiling: Record, value: float, upper: float) -> None:
    """Learn a reading, and the upper bound that was given for it."""
    rise = max(value - ceiling.highest, 0.0)
    ceiling.held = ceiling.held / 2 if rise > 0 else _HELD_KEPT * ceiling.held + (upper >= ceiling.highest)
    ceiling.highest, ceiling.headroom = ceiling.highest + rise, _HEADROOM_KEPT * ceiling.headroom + rise
