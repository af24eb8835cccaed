"""Sensor faults injected into the real fleets, and the events on those fleets as they are.

Each trial takes 16 weeks of a random device, and starts one fault in the eleventh or twelfth. Sizes refer to the ten
weeks before: the *deviation* is their standard deviation, the *spread* runs from their 5th to their 95th percentile,
and the *range* from their least to their greatest value. Weeks in which a device shows one value for half of the time
or lacks a tenth of its rows are drawn again, since that device is broken already.

| Fault | Lasts | What happens |
|---|---|---|
| silent | 12 to 72 hours | No rows |
| stuck | 24 to 72 hours | The last value repeats |
| noisy | 2 to 5 days | Normal noise of 2 to 4 deviations is added |
| drifting | 2 to 4 weeks | An offset of either sign grows evenly to between 1.5 and 3 spreads |
| out of range | 3 to 24 hours | An error code, values 1,000 times too large, or an offset of 5 to 10 ranges |
| wrong interval | 2 to 5 days | Rows come 2 to 4 times as often or as seldom |
| wrong clock, arrived | 1 to 5 days | Stamps are 15 minutes to 12 hours off; rows arrive within a minute |
| wrong clock, pattern | 1 to 2 weeks | Stamps are 3 to 12 hours off, and nothing says when rows arrived |
| outage | 6 to 24 hours | No rows from half to all of the fleet |

A fault is found if an event of its kind opens while it lasts, or within a day after. An outage must also be the only
one, and bring no `silent` event for any of its devices. The source keeps sentinels: by default it would reject the
error codes before any step saw them, and the device would count as silent.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from measuring import finish, show

import headwater as hw
from headwater.core.times import DAY, HOUR, MINUTE, WEEK

FLEETS = ("campus", "homes", "water", "wind")
TRIALS, OUTAGES, SEED = 100, 15, 0
FOUND, MOST_EVENTS = 0.95, 1.0
MONTH = 30.44 * DAY


def during(time, start, length):
    return (time >= start) & (time < start + length)


def silent(random, time, value, start, past):
    length = random.uniform(12, 72) * HOUR
    kept = ~during(time, start, length)
    return length, {"time": time[kept], "value": value[kept]}


def stuck(random, time, value, start, past):
    length = random.uniform(24, 72) * HOUR
    return length, {"time": time, "value": np.where(during(time, start, length), past[-1], value)}


def noisy(random, time, value, start, past):
    length, noise = random.uniform(2, 5) * DAY, random.normal(0, random.uniform(2, 4) * past.std(), len(time))
    return length, {"time": time, "value": value + noise * during(time, start, length)}


def drifting(random, time, value, start, past):
    length, spread = random.uniform(2, 4) * WEEK, np.ptp(np.quantile(past, [0.05, 0.95]))
    offset = random.choice([-1, 1]) * random.uniform(1.5, 3) * spread * (time - start) / length
    return length, {"time": time, "value": value + offset * during(time, start, length)}


def out_of_range(random, time, value, start, past):
    length, offset = random.uniform(3, 24) * HOUR, random.choice([-1, 1]) * random.uniform(5, 10) * np.ptp(past)
    wrong = [random.choice([-9999.0, 32767.0, 65535.0]), 1000 * value, value + offset][random.integers(3)]
    return length, {"time": time, "value": np.where(during(time, start, length), wrong, value)}


def wrong_interval(random, time, value, start, past):
    length, factor = random.uniform(2, 5) * DAY, random.integers(2, 5)
    inside, step = during(time, start, length), np.median(np.diff(time))
    new_step = step * factor if random.random() < 0.5 else step / factor
    stamps = np.union1d(time[~inside], np.arange(start, start + length, new_step).astype(np.int64))
    return length, {"time": stamps, "value": np.interp(stamps, time, value)}


def wrong_clock_arrived(random, time, value, start, past):
    length, shift = random.uniform(1, 5) * DAY, random.choice([-1, 1]) * int(15 * 48 ** random.random()) * MINUTE
    arrived = time + random.integers(0, MINUTE, len(time))
    return length, {"time": time + shift * during(time, start, length), "value": value, "arrived": arrived}


def wrong_clock_pattern(random, time, value, start, past):
    length, shift = random.uniform(1, 2) * WEEK, random.choice([-1, 1]) * random.integers(3, 13) * HOUR
    stamps, first = np.unique(time + shift * during(time, start, length), return_index=True)
    return length, {"time": stamps, "value": value[first]}


FAULTS = {
    "silent": silent,
    "stuck": stuck,
    "noisy": noisy,
    "drifting": drifting,
    "out of range": out_of_range,
    "wrong interval": wrong_interval,
    "wrong clock, arrived": wrong_clock_arrived,
    "wrong clock, pattern": wrong_clock_pattern,
}


def load(folder):
    readings = pl.read_parquet(folder / "readings.parquet").sort("key", "time")
    readings = readings.select("key", pl.col("time").dt.epoch("us"), value=readings.columns[-1])
    return readings, json.loads((folder / "place.json").read_text())


def opened(readings, place, **step):
    """The opening rows of all events."""
    stamps = [name for name in ("time", "arrived") if name in readings]
    source = {"type": "input", "sentinels": "keep", **({"arrived": "arrived"} if "arrived" in readings else {})}
    flow = {**place, "sources": {"rows": source}, "steps": {"health": {"type": "health", "input": "rows", **step}}}
    rows = readings.with_columns(pl.col(stamps).cast(pl.Datetime("us", "UTC"))).sort(stamps[-1])
    events = hw.run(flow, {"rows": rows}, threads=1)["health"].filter(pl.col("end").is_null())
    return events.with_columns(pl.col("time", "start").dt.epoch("us"))


def draw(random, devices):
    """16 weeks of a device that works, and the start of a fault."""
    while True:
        device = devices[random.integers(len(devices))]
        time, value = device["time"].to_numpy(), device["value"].to_numpy()
        first = random.integers(time[0], time[-1] - 16 * WEEK)
        kept = during(time, first, 16 * WEEK)
        time, value = time[kept], value[kept]
        complete = len(time) > 0.9 * 16 * WEEK / np.median(np.diff(time))
        if complete and np.unique(value, return_counts=True)[1].max() < len(value) / 2:
            return time, value, time[time.searchsorted(first + random.uniform(10, 12) * WEEK)]


def injected(readings, fault, seed):
    """Each trial as a device of its own, and when its fault starts and ends."""
    random, devices, trials, truths = np.random.default_rng(seed), readings.partition_by("key"), [], []
    for trial in range(TRIALS):
        time, value, start = draw(random, devices)
        length, columns = fault(random, time, value, start, value[time < start])
        trials.append(pl.DataFrame({"key": str(trial), **columns}))
        truths.append({"key": str(trial), "from": start, "to": start + int(length)})
    return pl.concat(trials), pl.DataFrame(truths)


def caused(trials, truths, place):
    """The events that open during the faults. The trials are no fleet, so they have no outages."""
    events = opened(trials, place, outages=False).join(truths, "key")
    return events.filter(pl.col("time").is_between("from", pl.col("to") + DAY))


def finds_outage(random, readings, place):
    start = random.integers(readings["time"].min() + 3 * WEEK, readings["time"].max() - WEEK)
    end, keys = start + int(random.uniform(6, 24) * HOUR), readings["key"].unique().sort()
    cut = pl.col("key").is_in(random.permutation(keys)[: int(np.ceil(random.uniform(0.5, 1) * len(keys)))].tolist())
    rows = readings.filter(pl.col("time").is_between(start - 3 * WEEK, end + 2 * DAY))
    events = opened(rows.filter(~(cut & pl.col("time").is_between(start, end))), place)
    events = events.filter(pl.col("time").is_between(start, end + HOUR))
    return events.filter(kind="outage").height == 1 and events.filter(cut, kind="silent").is_empty()


def main(data):
    shares = {name: [] for name in (*FAULTS, "outage")}
    for number, fleet in enumerate(FLEETS):
        readings, place = load(data / "data/fleets" / fleet)
        months = readings.group_by("key").agg(pl.max("time") - pl.min("time"))["time"].sum() / MONTH
        kinds = opened(readings, place)["kind"]
        show(f"{fleet}, untouched: events per device-month", len(kinds) / months, at_most=MOST_EVENTS)
        for kind, count in kinds.value_counts().sort("kind").rows():
            show(f"{fleet}, untouched: {kind}", count / months)
        for place_in_list, (name, fault) in enumerate(FAULTS.items()):
            events = caused(*injected(readings, fault, [SEED, number, place_in_list]), place)
            shares[name].append(events.filter(kind=name.partition(",")[0])["key"].n_unique() / TRIALS)
            show(f"{fleet}, {name}: found", shares[name][-1])
            show(f"{fleet}, {name}: events of any kind per fault", events.height / TRIALS)
        random = np.random.default_rng([SEED, number])
        shares["outage"].append(np.mean([finds_outage(random, readings, place) for _ in range(OUTAGES)]))
        show(f"{fleet}, outage: found", shares["outage"][-1])
    for name, found in shares.items():
        show(f"all fleets, {name}: found", np.mean(found), at_least=FOUND)
    finish()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
