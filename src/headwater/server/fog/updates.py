"""A pipeline's versions on gateways. Agents roll back their own parts; this does it for the whole."""

import asyncio
import logging
import time
from typing import Any

import msgspec

from headwater.flow.part import CLOUD
from headwater.fog.cutting import Cut
from headwater.fog.orders import Address
from headwater.server.fog.hub import Hub
from headwater.server.tables import Item, Org, Version


def with_version(hub: Hub, run: Item, before: Version | None, new: Version) -> dict[str, Any]:
    """The run's content, with what it has to remember of its earlier versions."""
    content: dict[str, Any] = run.content | {"rolled back": ""}
    cut = _cut_of(new)
    if not before:
        return content | {"fallback": 0, "strict_since": 0, "same_since": dict.fromkeys(cut.recipes, new.number)}
    if before.number == new.number:
        return content
    old = _cut_of(before)
    content["same_since"] = {
        name: content["same_since"][name] if old.recipes.get(name) == recipe else new.number
        for name, recipe in cut.recipes.items()
    }
    if not old.marks.keep_all_that(cut.marks):  # what the parts at the sites have stored is private now
        content["places"] = {
            site: {part: own | {"private": own["private"] or own["host"] != CLOUD} for part, own in places.items()}
            for site, places in content["places"].items()
        }
        return content | {"fallback": 0, "strict_since": new.number}
    works = not content["fallback"] and _trouble_in_cloud(hub, run.id) == ""
    return content | {"fallback": before.number if works else content["fallback"]}


def lets_more_out(earlier: Version, last: Version) -> bool:
    return "cut" in last.content and not _cut_of(earlier).marks.keep_all_that(_cut_of(last).marks)


async def keep_judging(hub: Hub, patience: float) -> None:
    since: dict[tuple[int, int, bool], float] = {}
    while True:
        await asyncio.sleep(patience / 12)
        now, verdicts = time.monotonic(), {}
        for pipeline, deployment in hub.deployments.items():
            if deployment.on_trial and (cause := _verdict(hub, pipeline)) is not None:
                verdicts[pipeline, deployment.on_trial, bool(cause)] = cause
        since = {case: since.get(case, now) for case in verdicts}
        for case, cause in verdicts.items():
            # Agents take as long to judge, so only after that is their silence a good sign.
            if now - since[case] > patience * (1 if cause else 3):
                try:
                    await asyncio.to_thread(_conclude, hub, *case[:2], cause)
                except Exception:
                    logging.getLogger("headwater").exception("an update could not be concluded")


def _verdict(hub: Hub, pipeline: int) -> str | None:
    """What is wrong with the update; or "" if it works; or None if that does not show yet."""
    deployment, cloud = hub.deployments[pipeline], _trouble_in_cloud(hub, pipeline)
    agents = (own for site in deployment.places for own in hub.roster.at(deployment.org, site).values())
    parts = [own for agent in agents if agent.line and agent.report for own in agent.report.parts]
    parts = [own for own in parts if own.address.pipeline == pipeline]
    going = {own.address.site for own in parts} - {own.address.site for own in parts if own.rolled_back}
    if parts and not going:
        return "it has failed at every site that is online"
    return cloud if cloud or going else None


def _trouble_in_cloud(hub: Hub, pipeline: int) -> str | None:
    """As for a verdict. A sink or a source that is down is no fault of an update."""
    if not (duty := hub.host.duties.get(Address(pipeline, "", CLOUD))):
        return None
    report = hub.host.report(duty)
    return "" if report.stage == "running" else report.problems[0] if report.stage in ("failed", "waiting") else None


def _conclude(hub: Hub, pipeline: int, number: int, cause: str) -> None:
    platform = hub.platform
    if not (deployment := hub.deployments.get(pipeline)):
        return
    with platform.lock(deployment.org), platform.sessions() as db:
        if not (run := db.get(Item, pipeline)) or not (last := platform.version(db, run)) or last.number != number:
            return
        earlier = platform.version(db, run, run.content["fallback"]) if cause and run.content["fallback"] else None
        if earlier:
            db.add(again := Version(item=run.id, number=number + 1, content=earlier.content))
            said = f"version {number} has been rolled back to what version {earlier.number} was: {cause}"
            run.content = with_version(hub, run, last, again) | {"rolled back": said}
            platform.recorder.log(run.id, "error", said)
        run.content = run.content | {"fallback": 0}
        db.commit()
        hub.refresh(db, db.get_one(Org, run.org))


def _cut_of(version: Version) -> Cut:
    return msgspec.convert(version.content["cut"], Cut)
