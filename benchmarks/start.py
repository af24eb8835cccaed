"""How long a user waits for help, for a small forecast, and for the very first one."""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import finish, headwater, show
from workloads import fleet

with TemporaryDirectory() as scratch:
    readings, weather = Path(scratch, "readings.csv"), Path(scratch, "weather.csv")
    fleet(5, 60).write_csv(readings)
    fleet(1, 60).drop("key").write_csv(weather)
    command = [
        "forecast",
        readings,
        "--with",
        weather,
        "--timezone=Europe/London",
        "--holidays=GB-ENG",
        "--out",
        scratch,
    ]
    first, *later = (headwater(*command, NUMBA_CACHE_DIR=scratch) for _ in range(6))
    assert "Compiling" in first.errors
    assert not any(run.errors for run in later)
    show("--help", statistics.median(headwater("--help").wall for _ in range(9)), "s", at_most=0.3)
    show("a forecast of 5 devices over 60 days", statistics.median(run.wall for run in later), "s", at_most=3)
    show("the same on a new machine, compiling included", first.wall, "s", at_most=30)
finish()
