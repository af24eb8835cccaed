"""Cuts a flow into a chain of parts: the edge, one for each `auto` step, and the cloud.

An `auto` step is a part wherever it runs. So moving it moves a state folder, and never changes a graph.
"""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from headwater.core.errors import HeadwaterError, SettingError
from headwater.flow.flow import Component, Flow, as_plain
from headwater.flow.part import CLOUD, EDGE, LINKS, Link, Part
from headwater.flow.registry import ROLES
from headwater.fog.privacy import Marks, Privacy, Taint, marks_of


class Share(Struct):
    """A part, and what it has of the flow."""

    part: Part
    components: dict[str, list[str]]
    """By role."""
    private: str = ""
    """If it holds something private, how that gets there."""


class Cut(Struct):
    shares: dict[str, Share]
    """In the chain's order."""
    stores: dict[str, dict[str, Any]]
    """The sinks that it gets by default."""
    marks: Marks
    recipes: dict[str, str]
    """By source and step, a digest of its settings and of those of all that it reads."""

    def document(self, whole: Mapping[str, Any], name: str, version: int, fleet: list[str] | None) -> dict[str, Any]:
        """One part's flow."""
        share, whole = self.shares[name], {**whole, "sinks": {**(whole.get("sinks") or {}), **self.stores}}
        own = {f"{role}s": {n: whole[f"{role}s"][n] for n in names} for role, names in share.components.items()}
        part = msgspec.structs.replace(share.part, version=version, fleet=fleet if name == CLOUD else None)
        return whole | own | {"part": msgspec.to_builtins(part)}


def cut(flow: Flow) -> Cut:
    """Raises if something private would leave its site."""
    privacy = Privacy(flow)
    homes: dict[str, str] = {}
    """By source and step, its part."""
    for component in (*flow.sources.values(), *flow.steps.values()):
        with flow.blame(component.role, component.name):
            homes[component.name] = _home(component, homes, privacy, flow)
    stores = _default_stores(flow, homes)
    sinks = flow.sinks | {name: flow.component("sink", name, dict(store)) for name, store in stores.items()}
    components = [*flow.sources.values(), *flow.steps.values(), *sinks.values()]
    arrived = any(source.settings.arrived for source in flow.sources.values())
    shares = {name: Share(Part(name, arrived=arrived), {role: [] for role in ROLES}) for name in _chain(flow)}
    for component in components:
        with flow.blame(component.role, component.name):
            _check_privacy(component, home := _home(component, homes, privacy, flow), privacy)
        shares[home].components[component.role].append(component.name)
        for stream in _inputs(component):
            _lay(shares, stream, homes[_maker(stream)], home, privacy, _drives(component, stream))
        if component.role != "sink" and (taint := privacy.seen[component.name]):
            shares[home].private = shares[home].private or taint.shown()
            shares[home].part.sees_private.append(component.name)
            shares[home].part.released += [component.name] * (not privacy.of(component.name))
        elif any(map(privacy.of, _inputs(component))):
            shares[home].part.sees_private.append(component.name)
    for share in (share for share in shares.values() if share.private):
        share.part.sees_private += [LINKS, *filter(privacy.of, share.part.receives)]
    if not shares[EDGE].components["source"]:
        raise HeadwaterError("none of its sources is at the edge, so it needs no site")
    for name, following in pairwise(shares):
        shares[name].part.sends.setdefault(following, Link())  # for rejected rows, if nothing else
    _hurry(shares, flow)
    return Cut(shares, stores, marks_of(flow), _recipes(flow))


def is_for_gateways(flow: Flow) -> bool:
    own = [part.settings for parts in (flow.sources, flow.steps, flow.sinks) for part in parts.values()]
    return any(settings.place == EDGE for settings in own) or any(Privacy(flow).seen.values())


def _recipes(flow: Flow) -> dict[str, str]:
    recipes: dict[str, str] = {}
    for own in (*flow.sources.values(), *flow.steps.values()):
        settings = own.settings.model_dump()
        if own.role == "source":  # a column may be named only to mark it
            settings["columns"] = {name: column for name, column in settings["columns"].items() if any(column.values())}
        made_of = own.type, as_plain(settings), [recipes[_maker(stream)] for stream in _inputs(own)]
        recipes[own.name] = hashlib.sha256(repr(made_of).encode()).hexdigest()[:16]
    return recipes


def _chain(flow: Flow) -> list[str]:
    between = [name for name, step in flow.steps.items() if step.settings.place == "auto"]
    for name in {EDGE, CLOUD} & {*between} | {LINKS} & {*flow.sources, *flow.steps}:
        role = "step" if name in flow.steps else "source"
        raise flow.located(HeadwaterError("with gateways, that name is taken. Choose another"), role, name)  # type: ignore[arg-type]
    return [EDGE, *between, CLOUD]


def _default_stores(flow: Flow, homes: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """The steps in the cloud, and the last ones. Any other would have to be sent up just for that."""
    if any(sink.type == "store" for sink in flow.sinks.values()):
        return {}
    read = {stream for step in flow.steps.values() for stream in _inputs(step)}
    stored = [name for name in flow.steps if homes[name] == CLOUD or name not in read]
    for name in flow.sinks.keys() & stored:
        error = HeadwaterError(f'the table of the step "{name}" needs that name. Choose another')
        raise flow.located(error, "sink", name)
    return {name: {"type": "store", "input": name} for name in stored}


def _home(component: Component, homes: Mapping[str, str], privacy: Privacy, flow: Flow) -> str:
    place = component.settings.place
    if component.role == "source":
        if component.type == "stream" and place == EDGE:
            raise SettingError("place", "streams are in the cloud. Steps at the edge can read them there")
        return place or (CLOUD if component.type == "stream" else EDGE)
    stream = component.settings.input
    if component.role == "step":
        return component.name if place == "auto" else place or homes[_maker(stream)]
    if place or stream == "rejected":
        return place or CLOUD
    # A store sink with a source's name only sets the retention of that source's table.
    if component.type == "store" and component.name not in flow.sources and not privacy.of(stream):
        return CLOUD
    return CLOUD if homes[_maker(stream)] == CLOUD else EDGE


def _check_privacy(component: Component, home: str, privacy: Privacy) -> None:
    if home != CLOUD:
        return
    if component.role == "source" and privacy.seen[component.name]:
        raise SettingError("private", "it is in the cloud, so it has no site to stay in")
    for stream in _inputs(component):
        if taint := privacy.of(stream):
            path = taint.shown(f'{component.role} "{component.name}"')
            raise SettingError("place", f"something private would leave its site: {path}. {_advice(stream, taint)}")


def _advice(stream: str, taint: Taint) -> str:
    if taint.columns:
        return "Drop that column with a select step first, or run this at the edge"
    if "." in stream:
        return f'"{stream}" holds readings, and cannot be released. Run this at the edge'
    return "Run this at the edge, or mark a step before it as `released: true`"


def _lay(shares: dict[str, Share], stream: str, start: str, end: str, privacy: Privacy, timed: bool) -> None:
    """Forwards a stream passes through every part on the way. Backwards it goes straight."""
    chain, taint = list(shares), privacy.of(stream)
    forward = chain.index(start) <= chain.index(end)
    way = chain[chain.index(start) : chain.index(end) + 1] if forward else [start, end]
    for sender, receiver in pairwise(way):
        link = shares[sender].part.sends.setdefault(receiver, Link(forward=forward))
        for names, wanted in ((link.streams, True), (link.timed, timed), (shares[receiver].part.receives, True)):
            names += [stream] * (wanted and stream not in names)
        if taint:
            link.private, shares[receiver].private = True, shares[receiver].private or taint.shown()


def _hurry(shares: dict[str, Share], flow: Flow) -> None:
    """What comes back goes at once, and so does all that it is made from."""
    links = [link for share in shares.values() for link in share.part.sends.values()]
    awaited = {_maker(stream) for link in links if not link.forward for stream in link.streams}
    for name, step in reversed(flow.steps.items()):
        awaited |= {_maker(stream) for stream in _inputs(step)} if name in awaited else set()
    for link in links:
        link.prompt = any(_maker(stream) in awaited for stream in link.streams)


def _inputs(component: Component) -> Iterator[str]:
    if component.role == "step":
        yield from (*component.settings.reads(), *component.settings.looks_up())
    elif component.role == "sink" and component.settings.input != "rejected":
        yield component.settings.input


def _drives(component: Component, stream: str) -> bool:
    return component.role == "step" and stream == component.settings.input


def _maker(stream: str) -> str:
    return stream.partition(".")[0]
