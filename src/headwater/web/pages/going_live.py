"""From a trial's rows to a stream, a flow and a pipeline."""

import re
import time
import unicodedata
from contextlib import ExitStack
from itertools import count
from typing import Any

from headwater.flow.editing import with_value
from headwater.net.posts import PATIENCE, RefusalError
from headwater.server.access import Caller
from headwater.server.routes import flows, pipelines, runs
from headwater.server.shapes import Limits
from headwater.server.trials import Trial

LONGEST_NAME = 50
EXAMPLE = {
    "steps": {
        "load": {"type": "forecast", "input": "readings", "horizon": "24h", "every": "3h"},
        "faults": {"type": "health", "input": "readings"},
        "anomalies": {"type": "detect", "input": "readings"},
        "events": {"type": "shortlist", "input": "faults", "others": ["anomalies"]},
    }
}

_SECTIONS = {"sources": 1, "steps": 2, "sinks": 3}
_DEVICE_BYTES = 200_000


def free_name(caller: Caller, org: str, wish: str) -> str:
    found = caller.org(org, "read")
    stem = (
        re.sub(
            r"[^a-z0-9_-]+", "-", unicodedata.normalize("NFKD", wish.lower()).encode("ascii", "ignore").decode()
        ).lstrip("_-")[:LONGEST_NAME]
        or "meters"
    )
    taken = {item.name for item in (*caller.items(found, "run"), *caller.items(found, "flow"))}
    names = (stem if number == 1 else f"{stem[: LONGEST_NAME - 5]}-{number}" for number in count(1))
    return next(name for name in names if taken.isdisjoint({name, f"{name}-readings"}))


def go_live(
    caller: Caller, org: str, name: str, trial: Trial, settings: dict[str, Any], flow: dict[str, Any], devices: int
) -> None:
    """`settings` are the stream's. If any of it fails, nothing stays."""
    stream, found, text = f"{name}-readings", caller.org(org, "edit"), ""
    memory = min(Limits(**found.limits).memory, max(pipelines.RunWanted().memory, devices * _DEVICE_BYTES))
    flow = flow | {"sources": {"readings": {"type": "stream", "name": stream}}}
    for section in sorted(flow, key=lambda own: _SECTIONS.get(own, 0)):
        text = with_value(text, (section,), flow[section])
    wanted = pipelines.SourceWanted(settings=settings, timezone=flow.get("timezone", "UTC"), memory=memory)
    with ExitStack() as undoing:
        with caller.platform.lock(found.id):
            if name != free_name(caller, org, name):
                raise RefusalError(409, f'"{name}" is taken. Choose another name')
            flows.flows_set(caller, org, name, flows.FlowText(text=text))
            undoing.callback(flows.flows_delete, caller, org, name)
            pipelines.streams_set(caller, org, stream, wanted)
            undoing.callback(runs.runs_delete, caller, org, stream)
        for body in sorted((trial.folder / "bodies").iterdir()):
            _push(caller, org, stream, body.read_bytes())
            body.unlink()
        pipelines.pipelines_set(caller, org, name, pipelines.PipelineWanted(flow=name, memory=memory))
        undoing.pop_all()


def _push(caller: Caller, org: str, stream: str, content: bytes) -> None:
    while True:
        try:
            _, safe = pipelines.hand_over(caller, org, stream, "", content, "")
            break
        except RefusalError as error:
            if error.status != 429:
                raise
            time.sleep(error.retry_after)
    if safe:
        safe.result(4 * PATIENCE)
