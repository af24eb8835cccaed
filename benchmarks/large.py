"""100 million rows from a file to a file through `headwater forecast`. It needs about 12 GB of disk."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import finish, headwater, show

DEVICES, DAYS = 10_000, 417

with TemporaryDirectory() as scratch:
    source = {"type": "simulate", "devices": DEVICES, "days": DAYS}
    flow = {"sources": {"rows": source}, "sinks": {"file": {"type": "file", "input": "rows", "path": "rows.parquet"}}}
    Path(scratch, "make.yaml").write_text(json.dumps(flow))
    headwater("run", Path(scratch, "make.yaml"))
    usage = headwater("forecast", Path(scratch, "rows.parquet"), "--out", scratch)
    show(f"{DEVICES * DAYS * 24:,} rows of {DEVICES:,} devices", usage.wall, "s")
    show("peak memory", usage.megabytes, "MB", at_most=2000)
    show("report.html", Path(scratch, "report.html").stat().st_size / 1e6, "MB", at_most=15)
finish()
