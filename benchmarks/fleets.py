"""Day-ahead error and CPU time on the real fleets, beside LightGBM run here and now."""

import json
import shutil
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from measuring import finish, headwater, python, show

FLEETS = ["campus", "homes", "water", "wind"]

root = Path(sys.argv[1]).resolve()
sys.path.insert(0, str(root / "tools"))
from score_forecasts import score  # noqa: E402

scored = []
for name in FLEETS:
    with TemporaryDirectory() as scratch:
        folder, out = Path(scratch, name), Path(scratch, "out")
        shutil.copytree(root / "data/fleets" / name, folder, copy_function=shutil.copyfile)
        peer = python(root / "tools/peer_lightgbm.py", folder, folder / "peers/lightgbm.parquet")

        place = json.loads((folder / "place.json").read_text())
        command = ["forecast", folder / "readings.parquet", "--with", folder / "weather.parquet", "--out", out]
        command += [f"--{option}={value}" for option, value in place.items() if value]
        cpu = statistics.median([headwater(*command, "--horizon=24h", "--every=24h").cpu for _ in range(4)][1:])
        figures = score(folder, pl.read_parquet(out / "forecasts.parquet"))
        show(f"{name}: error over LightGBM's", figures["lightgbm"], at_most=1)
        scored.append(figures)
        show(f"{name}: error over Chronos-2's (stored forecasts)", figures["chronos-2"])
        show(f"{name}: error over last week's", figures["last_week"])
        show(f"{name}: answered", figures["answered"], at_least=0.995)
        show(f"{name}: coverage", figures["coverage"], at_least=0.87, at_most=0.93)
        show(f"{name}: CPU time of the command", cpu, "s")
        show(f"{name}: CPU time of LightGBM", peer.cpu, "s")
        show(
            f"{name}: LightGBM's over ours", peer.cpu / cpu, "times", at_least=20 if name == "campus" else -float("inf")
        )

        headwater(*command, "--at=09:00", "--for=tomorrow", "--delay=24h", "--total")
        total = pl.read_parquet(out / "forecasts.parquet").filter(key="total").drop_nulls()
        show(
            f"{name}: size of the total's bias, 24h delay",
            abs(total["mean"].sum() / total["actual"].sum() - 1),
            at_most=0.02,
        )
show("mean error over LightGBM's", statistics.mean(figures["lightgbm"] for figures in scored), at_most=0.95)
show("mean error over Chronos-2's", statistics.mean(figures["chronos-2"] for figures in scored), at_most=1.02)
finish()
