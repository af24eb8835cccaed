"""The flows of `kafka` and `meters` in Quix Streams, with its default settings. Prints its messages a second."""

import sys
import time
from datetime import timedelta

from quixstreams import Application
from quixstreams.dataframe.windows import Max, Mean, Min
from river.forest import ARFRegressor

address, source, target, kind, count, state = sys.argv[1:]
app = Application(address, consumer_group=target, auto_offset_reset="earliest", state_dir=state, loglevel="ERROR")
times, forests, waiting = [], {}, {}


def note(row):
    times.append(time.perf_counter())
    if len(times) == int(count):
        app.stop()


def predict(row, key, *_):
    """The forests stay in memory, and are never saved."""
    if key in waiting:
        forests[key].learn_one(waiting[key], row["load"])
    else:
        forests[key] = ARFRegressor(seed=0)
    hours = row["time"] / 3_600_000
    waiting[key] = {"load": row["load"], "hour": hours % 24, "day": hours // 24 % 7}
    return row | {"prediction": forests[key].predict_one(waiting[key])}


rows = app.dataframe(app.topic(source, timestamp_extractor=lambda row, *_: row["time"])).update(note)
if kind == "forest":
    rows.apply(predict, metadata=True).to_topic(app.topic(target))
else:
    windows = rows.sliding_window(timedelta(hours=1)) if kind == "sliding" else rows.tumbling_window(timedelta(hours=1))
    windows = windows.agg(mean=Mean("value"), min=Min("value"), max=Max("value"))
    (windows.current() if kind == "sliding" else windows.final()).to_topic(app.topic(target))
app.run()
print(len(times) / (times[-1] - times[0]))
