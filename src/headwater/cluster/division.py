"""Which steps run in every shard, and which in one place: the centre."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from headwater.core.schema import Schema
from headwater.flow.flow import Flow
from headwater.flow.part import Link, Part
from headwater.flow.plan import Plan

CENTRE = "centre"


def maker_of(stream: str) -> str:
    return stream.partition(".")[0]


@dataclass(frozen=True)
class Division:
    shared: set[str]
    """The sources that every shard reads whole, and the steps that they drive. The first shard gives their rows."""
    central: set[str]
    """The steps that cross keys, and all that follow."""
    timed: list[str]
    """The shards' streams that those use."""
    linked: dict[str, Schema]
    """All that go to the centre."""

    @classmethod
    def of(cls, plan: Plan, wanted: Iterable[str] = ()) -> "Division":
        """The centre's sinks have `wanted` streams."""
        mapped = [
            side.input for step in plan.flow.steps.values() for side in getattr(step.settings, "sides", ()) if side.via
        ]
        shared = {name for name in plan.readers if not plan.schemas[name].keyed} | {plan.origins[s] for s in mapped}
        central, timed = set[str](), list[str]()
        for step in plan.steps:
            inputs = step.reads + step.looks_up
            is_shared = maker_of(step.reads[0]) in shared
            # A shard could give a shared key neither the rows of other shards, nor its own just once.
            mixed = any((maker_of(name) in shared) != is_shared for name in (inputs if is_shared else step.reads))
            if step.operator.crosses_keys or step.operator.undivided or mixed or central & set(map(maker_of, inputs)):
                central.add(step.name)
                timed += [name for name in inputs if maker_of(name) not in central and name not in timed]
            elif is_shared:
                shared.add(step.name)
        streams = [*timed, *(name for name in wanted if name != "rejected" and maker_of(name) not in central)]
        return cls(shared, central, timed, {name: plan.schemas[name] for name in streams})

    def is_of_shard(self, stream: str, shard: int) -> bool:
        return maker_of(stream) not in self.central and (shard == 0 or maker_of(stream) not in self.shared)

    def shard_flow(self, flow: Flow, sinks: Collection[str] = ()) -> Flow:
        return flow.cut_to({*flow.sources, *flow.steps} - self.central, sinks)

    def link(self, shard: int) -> Link:
        return Link([stream for stream in self.linked if self.is_of_shard(stream, shard)], self.timed)

    def central_flow(self, flow: Flow, sinks: Collection[str] = (), arrived: bool = False) -> Flow:
        return flow.cut_to(self.central, sinks, Part(CENTRE, list(self.linked), arrived=arrived))
