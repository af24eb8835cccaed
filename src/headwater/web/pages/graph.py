"""One device's corner of the knowledge graph."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, Response

from headwater.graph.facts import CENTRE
from headwater.server.access import Asking
from headwater.server.contents import Contents
from headwater.server.routes import fleet
from headwater.server.shapes import Name
from headwater.web import words
from headwater.web.forms import Text
from headwater.web.layout import Box, Drawing, Wire
from headwater.web.pages.devices import runs_with_rows
from headwater.web.rendering import page

_SUGGESTED = 200

router = APIRouter(prefix="/app/{org}")


@router.get("/graph")
def graph(caller: Asking, org: Name, run: Text = "", key: Text = "") -> Response:
    if not (runs := runs_with_rows(caller, org)):
        return page(caller, org, "graph", runs=[], run="", key="", keys=[], facts=None)
    item = caller.item(caller.org(org, "read"), "run", run := run or runs[0])
    caller.platform.freshen([item])
    keys = fleet.latest_readings(caller, Contents.of(caller, item))["key"].head(_SUGGESTED).to_list()
    folder, key = str(caller.platform.state_of(item).path), key or next(iter(keys), "")
    facts = caller.errand(caller.platform.options.query_seconds, "device_facts", folder, key)
    facts = facts if facts and any(facts.values()) else None
    return page(
        caller,
        org,
        "graph",
        runs=runs,
        run=run,
        key=key,
        keys=keys,
        facts=facts,
        drawing=facts and asdict(_drawing(key, facts)),
    )


def _drawing(key: str, facts: dict[str, Any]) -> Drawing:
    """From left to right: the clusters that sample it, the device, its sensors, and the events that they have seen."""
    attributes = [f"{name} {value}" for name, value in facts["attributes"].items()]
    boxes, wires = [Box("", key, "source", "device", attributes[:2], ports=[""] * bool(facts["clusters"]))], []
    for own in facts["clusters"]:
        centre = {name.removesuffix(CENTRE): value for name, value in own.items() if name.endswith(CENTRE)}
        place = ", ".join(f"{name} {words.number(value)}" for name, value in centre.items() if value is not None)
        size = f"a pattern of {words.number(own['size'])} readings"
        boxes.append(Box(f"cluster {own['cluster']}", f"Cluster {own['cluster']}", "step", size, [place]))
        wires.append(Wire(boxes[-1].id, ""))
    for name in facts["sensors"]:
        boxes.append(Box(f"sensor {name}", name, "source", "sensor", ports=[""]))
        wires.append(Wire("", boxes[-1].id))
    for own in reversed(facts["events"]):
        when = f"{own['start']:%Y-%m-%d %H:%M} UTC" + ", open" * (own["end"] is None)
        kind = own["kind"] + (f" near cluster {own['cluster']}" if own["cluster"] else "")
        boxes.append(Box(f"event {own['id']}", kind, "event", when, [own["detail"] or ""], ports=[""], gives=False))
        wires.append(Wire(f"sensor {own['sensor']}" if own["sensor"] in facts["sensors"] else "", boxes[-1].id))
    return Drawing(boxes, wires).arranged(90)
