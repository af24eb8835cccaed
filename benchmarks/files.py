"""Real exports, each read with no options but those that say what the file itself cannot."""

import json
import math
import sys
import warnings
from pathlib import Path

from measuring import finish, show

import headwater as hw

USCRN = ["station_id", "utc_date", "utc_time", "local_date", "local_time", *(f"c{i}" for i in range(6, 24))]
OPTIONS = {
    "citypulse_aarhus_hum.txt": ({"timezone": "UTC", "value": "humidity"}, "humidity"),
    "dwd_10min_solar.txt": ({"timezone": "UTC", "missing": -999}, None),
    "dwd_hourly_wind.txt": ({"timezone": "UTC", "missing": -999}, None),
    "intel_lab_3_lines.txt": (
        {"names": ["date", "time", "epoch", "moteid", "temperature", "rh", "lx", "v"]},
        "temperature",
    ),
    "meter_at_kaernten_latin1.csv": ({"timezone": "Europe/Vienna", "stamp": "start"}, None),
    "meter_at_tinetz_dst.csv": ({"timezone": "Europe/Vienna", "table": 1}, "VALUE"),
    "meter_be_fluvius_dutch_dst.csv": ({"timezone": "Europe/Brussels"}, None),
    "noaa_uscrn_5min.txt": ({"names": USCRN, "missing": [-99999, -99, -9999]}, "c11"),
    "nrel_tmy3_24h.csv": ({"timezone": "UTC-5"}, None),
    "senml_spec_example.json": ({}, "%RH"),
    "zigbee2mqtt_freezer.jsonl": ({"first_time": "2025-01-01"}, None),
}

folder, wrong = Path(sys.argv[1], "data/files"), 0
files = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
for expected in files:
    options, column = OPTIONS.get(expected["file"], ({}, None))
    with warnings.catch_warnings(action="ignore"):
        values = hw.read(folder / expected["file"], **options)[column or expected["check_column"]]
    if values.count() != expected["check_valid_count"] or not math.isclose(values.sum(), expected["check_sum"]):
        wrong += 1
        print(f"  {expected['file']}: {values.count()} values, with the sum {values.sum()}")
show("files", len(files))
show("with a wrong count or sum", wrong, at_most=0)
finish()
