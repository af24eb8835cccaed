"""What a sandbox does for a pipeline with gateways. It reaches no address of theirs, which mean other machines here."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from headwater.api import run as backtests
from headwater.connectors.imports.base import Import
from headwater.core.errors import HeadwaterError
from headwater.engine.driver import share_a_clock
from headwater.flow.flow import Flow
from headwater.flow.parameters import at_site
from headwater.flow.part import CLOUD, EDGE
from headwater.flow.plan import Plan
from headwater.fog import trial
from headwater.fog.cutting import cut
from headwater.fog.placing import Demands
from headwater.formats.layout import declared_layout
from headwater.live.targets import check_sinks
from headwater.supervisor.job import Job


def check_cut(given: Any, file: str | None, lines: list[Any], devices: int, rate: float) -> tuple[Any, ...]:
    """The cut, what its parts demand, the steps' columns as far as they are known, and warnings."""
    job, places = msgspec.convert(given, Job), {tuple(place): line for place, line in lines}
    job.flow = at_site(job.flow, "site")
    where = job.path, Path(file) if file else None, places
    flow = Flow(job.flow, *where, fence=replace(job.fence, addresses=["*"]))
    whole, parts = cut(flow), {}
    for name in whole.shares:
        fence = job.fence if name == CLOUD else flow.fence
        part = parts[name] = Flow(whole.document(job.flow, name, 0, None), *where, fence=fence)
        for source in part.sources.values():
            with part.blame("source", source.name):
                if issubclass(source.code, Import) or source.type == "pushed":
                    raise HeadwaterError("Register it as an import or a stream, which `type: stream` reads")
                source.code.check_live(source.settings, part.context())
        share_a_clock({source.name: source.settings for source in part.live_sources.values()})
        check_sinks(part)
    layouts = {name: reader.layout for name, reader in backtests.check(parts[CLOUD]).readers.items()}
    at_edge = {name: declared_layout(own.settings, keyed=True) for name, own in parts[EDGE].sources.items()}
    # Undeclared columns may turn up as well, so a step that misses one is not yet wrong.
    schemas, demands, warnings = {}, Demands(), []
    try:
        schemas = Plan(
            flow, layouts | {name: own for name, own in at_edge.items() if own.types}, flow.context()
        ).schemas
    except HeadwaterError as error:
        warnings.append(f"unless the sources have more columns than they declare, it will not start: {error}")
    if len(whole.shares) > 2 and not any(_reaches_out(step) for step in flow.steps.values()):
        with suppress(HeadwaterError):
            guessed = {name: trial.guessed(own, flow) for name, own in at_edge.items()}
            demands = trial.measure(
                Flow(job.flow, *where, fence=replace(job.fence, addresses=[])), whole, layouts | guessed, devices, rate
            )
    columns = {
        name: list(schemas[name].blank_row) if name in schemas else None for name in (*flow.sources, *flow.steps)
    }
    return whole, demands if demands.keys() == whole.shares.keys() else {}, columns, warnings


def _reaches_out(step: Any) -> bool:
    return step.type == "service" or (getattr(step.settings, "model", None) or {}).get("type") == "http"
