"""A step in plain Python."""

from datetime import timedelta


class CountReadings:
    """Counts each device's readings, and reports the count six hours after the first of them."""

    def row(self, row, state):
        if not state.get("count"):
            state.wake_at(row["time"] + timedelta(hours=6))
        state["count"] = state.get("count", 0) + 1

    def timer(self, time, state):
        return {"readings": state.pop("count")}
