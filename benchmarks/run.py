"""Runs benchmarks, each in a process of its own, and says which targets are met.

python benchmarks/run.py [--data FOLDER] [NAME ...]
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

CORES = {"fleets": 1, "windows": 1, "push": 1, "threads": 2, "scaling": 1, "large": 2, "start": 1}
CORES |= dict.fromkeys(["learners", "periods", "maintenance", "events", "health", "sampling"], 1)
CORES |= dict.fromkeys(
    [
        "meters",
        "latency",
        "mqtt",
        "kafka",
        "gateway",
        "played",
        "kills",
        "files",
        "read",
        "clean",
        "connectors",
        "server",
        "fog",
        "pages",
        "backfill",
        "million",
        "sizing",
    ],
    2,
)
NEED_DATA = ("fleets", "played", "files", "learners", "periods", "maintenance", "events", "health", "sampling")

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(CORES)}")
parser.add_argument(
    "--data", type=Path, help="for the real fleets: a folder with data/fleets/, the scorer and the peer in tools/"
)
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(CORES):
    parser.error(f"there is no benchmark {', '.join(unknown)}")

# The tests' brokers and live runs serve here too.
os.environ["PYTHONPATH"] = str(Path(__file__).parents[1] / "tests")
failed = False
for name in arguments.names or CORES:
    if name in NEED_DATA and not arguments.data:
        print(f"{name}: skipped, since it needs --data")
        continue
    cores = sorted(os.sched_getaffinity(0))[-CORES[name] :]
    print(f"\n{name}, on {len(cores)} core(s)", flush=True)
    command = [sys.executable, "-B", Path(__file__).with_name(f"{name}.py"), str(arguments.data)]
    failed |= subprocess.run(command, preexec_fn=lambda cores=cores: os.sched_setaffinity(0, cores)).returncode != 0
sys.exit(failed)
