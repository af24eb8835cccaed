"""The real fleets' files, played through each broker to a running flow, against their backtests."""

import json
import sys
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from measuring import finish, headwater, show
from running import Process
from servers import Kafka, Mosquitto

import headwater as hw

SPEED = {"campus": 1_000_000, "homes": 2_000_000, "water": 5_000_000, "wind": 2_000_000}

with Mosquitto("max_queued_messages 10000000") as mosquitto, Kafka() as kafka:
    for name, speed in SPEED.items():
        data = Path(sys.argv[1], "data/fleets", name)
        place = {setting: value for setting, value in json.loads((data / "place.json").read_text()).items() if value}
        tables = {table: pl.read_parquet(data / f"{table}.parquet") for table in ("readings", "weather")}
        for table, rows in tables.items():
            late = timedelta(minutes=5 if table == "readings" else 20)
            tables[table] = rows.with_columns(arrived=rows["issued" if "issued" in rows else "time"] + late)
            kafka.topic(name=f"{name}.{table}")
        for kind, broker in {"mqtt": mosquitto, "kafka": kafka}.items():
            source = {"type": kind, "url": broker.url, "arrived": "arrived"}
            flow = place | {
                "sources": {table: source | {"topic": f"{name}.{table}"} for table in tables},
                "steps": {"ahead": {"type": "forecast", "input": "readings", "with": "weather"}},
            }
            # The end of the files flushes one more issue, which a live run has no reason to make.
            complete = pl.col("issued") < tables["readings"]["arrived"].max() - timedelta(days=1)
            expected = hw.run(flow, tables)["ahead"].drop("actual").filter(complete)
            with TemporaryDirectory() as folder, Process(flow, Path(folder)) as run:
                files = [Path(folder, f"{table}.parquet") for table in tables]
                for file, rows in zip(files, tables.values(), strict=True):
                    rows.write_parquet(file)
                run.listening()
                headwater("replay", *files, "--to", f"{broker.url}/{name}.{{file}}", "--speed", speed)
                run.wait(lambda run=run, count=expected.height: run.status().made["ahead"] >= count, seconds=300)
                found = run.table("ahead").filter(complete)
            same = found.join(expected, expected.columns, "semi", nulls_equal=True).height
            show(f"{name} through {kind}: forecasts", expected.height)
            show(
                f"{name} through {kind}: missing, extra or different",
                expected.height + found.height - 2 * same,
                at_most=0,
            )
finish()
