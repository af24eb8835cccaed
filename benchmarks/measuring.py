"""Timing, and figures against their targets."""

import json
import math
import os
import subprocess
import sys
import time
from typing import NamedTuple
from urllib.request import urlopen

missed = []


def show(what, value, unit="", at_least=-math.inf, at_most=math.inf):
    bounds = [
        f"{word} {bound:g}" for word, bound in (("at least", at_least), ("at most", at_most)) if math.isfinite(bound)
    ]
    met = at_least <= value <= at_most
    verdict = f"{'met' if met else 'MISSED'}: {', '.join(bounds)}" if bounds else ""
    print(f"  {what:<58}{f'{value:,.0f}' if value >= 1000 else f'{value:.3f}':>11} {unit:<8}{verdict}", flush=True)
    if not met:
        missed.append(what)


def finish():
    sys.exit(bool(missed))


def seconds(*functions, repeats=5):
    """Each function's best time over runs in a row, after one to warm up.

    A virtual machine may hand freed memory back to its host, and getting it again can cost more than the work itself.
    """
    best = []
    for function in functions:
        taken = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            result = function()
            taken.append(time.perf_counter() - start)
            del result
        best.append(min(taken[1:]))
    return best


class Usage(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    errors: str


def python(*arguments, **environment):
    """Run a whole process, and measure it."""
    start, command = time.perf_counter(), [sys.executable, "-B", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=os.environ | environment
    ) as child:
        errors = child.stderr.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(errors)
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, errors)


def headwater(*arguments, **environment):
    return python("-m", "headwater", *arguments, **environment)


def rate_of(port, count):
    """Rows a second of a live run, from when it has read some to when all `count` are read and their results sent."""
    first = None
    while True:
        time.sleep(0.1)
        try:
            status = json.load(urlopen(f"http://127.0.0.1:{port}/health"))
        except OSError:
            continue
        read = sum(status["read"].values())
        first = first or (read and (status["uptime"], read))
        if read >= count and not any(status["waiting_bytes"].values()):
            return (read - first[1]) / (status["uptime"] - first[0])
