"""Measures what a flow's steps cost, on made-up readings, before any gateway has run them."""

import time
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from headwater.core.batch import joined
from headwater.core.keys import KEYLESS
from headwater.core.schema import Schema
from headwater.core.state import bytes_in
from headwater.core.times import DAY, MINUTE, wall_clock
from headwater.engine.engine import Engine
from headwater.engine.graph import Parts
from headwater.engine.links.parcels import packed
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.fog.cutting import Cut
from headwater.fog.placing import Demand, Demands, speed_of_machine
from headwater.formats.layout import TableLayout

_DEVICES, _DAYS, _STEP, _ROUNDS = 8, 4, 5 * MINUTE, 8


def measure(flow: Flow, cut: Cut, layouts: Mapping[str, TableLayout], devices: int, rate: float) -> Demands:
    """For a site with so many devices, whose sources at the edge bring so many rows a second."""
    plan, seconds, sizes = Plan(flow, layouts, flow.context()), Counter[str](), Counter[str]()

    def weigh(streams: dict[str, Parts]) -> None:
        for stream in streams.keys() & {name for share in cut.shares.values() for name in share.part.receives}:
            slots, counts = np.unique((rows := joined(streams[stream])).slot, return_counts=True)
            schema, names = plan.schemas[stream], plan.context.keys.names[slots]
            block = packed(rows, names, counts, schema, schema, plan.context.texts)
            sizes[stream] += len(zlib.compress(msgspec.msgpack.encode(block)))

    engine = Engine(plan, "files", weigh)
    for node in engine.graph.nodes:
        node.operator.step = _timed(node.operator.step, seconds, node.name)  # type: ignore[method-assign]
    start = (wall_clock() // DAY - _DAYS) * DAY
    for number, times in enumerate(np.split(np.arange(start, start + _DAYS * DAY, _STEP), _ROUNDS)):
        if number == _ROUNDS // 2:  # by now its kernels are loaded, and its models at work
            seconds.clear()
            sizes.clear()
        frames = {name: _readings(plan.schemas[name], times) for name in plan.readers}
        engine.feed(frames, {name: int(times[-1]) + reader.delay for name, reader in plan.readers.items()})
    rows, speed = _DEVICES * _DAYS * DAY / _STEP / 2, speed_of_machine()
    states = {node.name: sum(map(bytes_in, node.state.values())) for node in engine.graph.nodes}
    demands = {}
    for name, share in cut.shares.items():
        own = share.components["source"] + share.components["step"]
        per_row = sum(seconds[step] for step in own) / rows
        state = sum(states.get(step, 0) for step in own) * devices // engine.keys.capacity
        traffic = {to: sum(sizes[s] for s in link.streams) / rows * rate for to, link in share.part.sends.items()}
        demands[name] = Demand(per_row * speed, rate, state, traffic, "in a trial")
    return demands


def guessed(layout: TableLayout, flow: Flow) -> TableLayout:
    """A source that declares no columns gets those that the steps name."""
    named = [getattr(step.settings, setting, None) for step in flow.steps.values() for setting in ("target", "columns")]
    names = [name for own in named for name in ([own] if isinstance(own, str) else own or ())]
    return layout if layout.types else replace(layout, types=dict.fromkeys(names[:1] or ["value"], "number"))


def _timed(step: Callable[..., Any], seconds: Counter[str], name: str) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        began = time.thread_time()
        try:
            return step(*arguments)
        finally:
            seconds[name] += time.thread_time() - began  # type: ignore[assignment]

    return timed


def _readings(schema: Schema, times: np.ndarray) -> pl.DataFrame:
    keys = [f"device {number}" for number in range(_DEVICES)] if schema.keyed else [KEYLESS]
    stamps, chance = times.repeat(len(keys)), np.random.default_rng(int(times[0]))
    columns: dict[str, Any] = {"key": keys * len(times), "time": stamps, "issued": stamps, "known": stamps}
    for place, column in enumerate(schema.columns.values()):
        level = stamps % (100 * DAY) / _STEP if column.kind == "counter" else 10 * np.sin(stamps / DAY * 2 * np.pi)
        values = (20 + level + chance.random(len(stamps))).round(2)
        flags = (values > 20).astype(float)
        columns[str(place)] = {"text": flags.astype(str), "boolean": flags}.get(column.type, values)
    return pl.DataFrame(columns)
