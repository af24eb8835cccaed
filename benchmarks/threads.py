"""Two threads against one. Each run has a process in which Polars is held to the same number."""

import statistics
import subprocess
import sys
from os import environ

from measuring import finish, show

WORK = {"forecasts": "FORECASTS, fleet(200, 365)", "windows": "WINDOWS, sensors(1_000_000, 100)"}


def timed(work, threads):
    code = f"from workloads import *; from measuring import *; w = {work}; "
    code += f"print(*seconds(lambda: run(*w, {threads}), repeats=3))"
    settings = {"env": environ | {"POLARS_MAX_THREADS": str(threads)}, "cwd": sys.path[0]}
    return float(subprocess.check_output([sys.executable, "-B", "-c", code], **settings))


for name, work in WORK.items():
    show(
        f"{name}: two threads over one",
        statistics.median(timed(work, 1) / timed(work, 2) for _ in range(3)),
        "times",
        at_least=1.6,
    )
finish()
