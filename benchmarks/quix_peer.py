"""The `kafka` benchmark's flows in Quix Streams, with its default settings. Prints its messages a second."""

import sys
import time
from datetime import timedelta

from quixstreams import Application
from quixstreams.dataframe.windows import Max, Mean, Min

address, source, target, kind, count, state = sys.argv[1:]
app = Application(address, consumer_group=target, auto_offset_reset="earliest", state_dir=state, loglevel="ERROR")
times = []


def note(row):
    times.append(time.perf_counter())
    if len(times) == int(count):
        app.stop()


rows = app.dataframe(app.topic(source, timestamp_extractor=lambda row, *_: row["time"])).update(note)
windows = rows.sliding_window(timedelta(hours=1)) if kind == "sliding" else rows.tumbling_window(timedelta(hours=1))
windows = windows.agg(mean=Mean("value"), min=Min("value"), max=Max("value"))
(windows.current() if kind == "sliding" else windows.final()).to_topic(app.topic(target))
app.run()
print(len(times) / (times[-1] - times[0]))
