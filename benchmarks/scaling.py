"""Ten times the rows, by longer histories and by more keys."""

from functools import partial

from measuring import finish, seconds, show
from workloads import FORECASTS, WINDOWS, fleet, run, sensors

WORK = {
    "forecasts": (FORECASTS, fleet, (100, 100), (100, 1000), (1000, 100)),
    "windows": (WINDOWS, sensors, (200_000, 100), (2_000_000, 100), (2_000_000, 1000)),
}

for name, (flow, make, *sizes) in WORK.items():
    small, longer, wider = seconds(*(partial(run, flow, make(*size)) for size in sizes))
    show(f"{name}: time for 10 times the rows per key", longer / small, "times", at_most=11)
    show(f"{name}: time for 10 times the keys", wider / small, "times", at_most=11)
finish()
