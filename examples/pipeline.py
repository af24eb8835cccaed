"""A flow inside a program: push each reading as it comes, and act on what comes out."""

from datetime import UTC, datetime, timedelta

import headwater as hw

pipeline = hw.Pipeline(
    {
        "sources": {"fridge": {"type": "input"}},
        "steps": {
            "recent": {"type": "window", "input": "fridge", "over": "30m", "stats": "min"},
            "warm": {"type": "filter", "input": "recent", "where": "celsius_min_30m > 7"},
        },
    }
)

start = datetime(2024, 6, 1, tzinfo=UTC)
for i, celsius in enumerate([4.0, 9.0, 4.5, 8.0, 8.5, 9.5]):
    outputs = pipeline.push("fridge", {"key": "kitchen", "time": start + timedelta(minutes=10 * i), "celsius": celsius})
    for row in outputs.rows("warm"):
        print(f"{row['key']} has been warm for half an hour at {row['time']:%H:%M}")
