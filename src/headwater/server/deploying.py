"""Checks a version of a run against the rest of its organisation, and makes it the one that runs."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import select

from headwater.connectors.stream_source import READINGS
from headwater.core.errors import HeadwaterError, quoted, suggest
from headwater.flow.cluster import Cluster
from headwater.flow.document import Place
from headwater.flow.part import CLOUD
from headwater.fog.cutting import Cut
from headwater.live.intake import feed_identity
from headwater.net.posts import RefusalError
from headwater.server.access import Caller
from headwater.server.clustered import check_wanted
from headwater.server.fog.updates import with_version
from headwater.server.jobs import components, job_of, names, refuse_variables, streams_in, tables_of
from headwater.server.shapes import Limits, RunKind
from headwater.server.tables import Agent, Item, Org
from headwater.store.folder import StateFolder
from headwater.store.news import bookmark
from headwater.store.staging import remove_folder
from headwater.supervisor.channel import GoneError

_CHECK_SECONDS, _TRIAL_SECONDS = 60, 180


class Checked(NamedTuple):
    version: dict[str, Any]
    """With gateways its `document` is the cloud's part, and it has the `whole` and the `cut`."""
    content: dict[str, Any]
    """What the run would have."""
    columns: dict[str, list[str] | None]
    warnings: list[str] = []


def whole_flow(version: Mapping[str, Any]) -> dict[str, Any]:
    """With gateways, a version's `document` is only the cloud's part."""
    return version.get("whole", version["document"])


def checked(
    caller: Caller,
    org: Org,
    name: str,
    kind: RunKind,
    version: dict[str, Any],
    file: str | None = None,
    lines: Mapping[Place, int] = {},
) -> Checked:
    """Raises for whatever would stop it."""
    platform, document = caller.platform, whole_flow(version)
    if "part" in document:
        raise HeadwaterError("there is no setting `part`")
    if version["memory"] > (most := Limits(**org.limits).memory):
        raise RefusalError(403, f"`memory` can be {most / 1e6:,.0f} MB at most. An administrator can raise that")
    refuse_variables(document)
    for stream in streams_in(document):
        check_stream(caller, org, name, stream)
    platform.freshen(caller.item(org, "run", stream.partition(".")[0]) for stream in streams_in(document))
    devices = devices_for(caller, org, kind, document)
    draft = Item(id=0, name=name, content={"kind": kind, "devices": devices})
    wanted, before = version["wanted"], run.content if (run := caller.find(org, "run", name)) else {}
    on_gateways, place = bool(wanted.get("site") or wanted.get("label")), (file, list(lines.items()))
    job = job_of(caller.db, org, platform.folder_of(org.id), draft, version | {"document": document}, not on_gateways)
    if before and ("places" in before, before.get("fleet", False)) != (on_gateways, bool(wanted.get("label"))):
        raise RefusalError(409, "whether a pipeline has a `site`, a `label` or neither cannot change. Make a new one")
    if run and bool(caller.version(run).content["wanted"].get("workers")) != bool(wanted.get("workers")):
        raise RefusalError(409, "whether a pipeline has `workers` cannot change. Make a new one")
    if wanted.get("workers"):
        check_wanted(platform.options.cluster, org, wanted)
        job.cluster = Cluster()
    if not on_gateways:
        return Checked(version, draft.content, caller.errand(_CHECK_SECONDS, "check", job, kind, *place))
    if wanted["site"] and wanted["site"] not in (
        sites := {*caller.db.scalars(select(Agent.site).filter_by(org=org.id))}
    ):
        raise RefusalError(404, f'no agent is at "{wanted["site"]}". {suggest(wanted["site"], sorted(sites))}')
    cut, demands, columns, warnings = caller.errand(
        _TRIAL_SECONDS, "check_cut", job, *place, wanted["devices"], wanted["rate"]
    )
    parts = {"whole": document, "cut": cut, "document": msgspec.convert(cut, Cut).document(document, CLOUD, 0, None)}
    content = {"places": {}, "sites": [], "starts": 0, "relearns": 0, "fleet": bool(wanted["label"])} | before
    return Checked(version | parts, content | draft.content | {"demands": demands}, columns, warnings)


def deploy(
    caller: Caller, org: Org, name: str, kind: RunKind, version: dict[str, Any], start: bool | None, *place: Any
) -> Item:
    """Within `changing`: make or update a run. By default a new one starts, and an old one stays as it is."""
    before = caller.find(org, "run", name)
    if before and before.content["kind"] != kind:
        raise RefusalError(409, f'"{name}" is a {before.content["kind"]} already'.replace("a import", "an import"))
    version, content, *_ = checked(caller, org, name, kind, version, *place)
    if before:
        _check_readers(caller, org, before, version["document"])
    running = start if start is not None else not before or before.content["running"]
    last = caller.version(before) if before else None
    new = caller.add_version(run := caller.put(org, "run", name, content | {"running": running}), version)
    if "places" in content:
        run.content = with_version(caller.platform.hub, run, last, new)
    caller.commit()
    caller.platform.sync(caller.db, org, [run])
    if before:
        drop_bookmarks(caller, org)
    return run


def leave_cluster(caller: Caller, org: Org, run: Item) -> None:
    """Before a run that has stopped is deleted. What cannot be reached now is left, and named in the server's log."""
    platform, state = caller.platform, caller.platform.state_of(run)
    if state.cluster.exists():
        try:
            job = platform.job(caller.db, org, run)
            assert job.cluster
            remove_folder(job.cluster.folder_for(state.path) / state.identity)
            caller.errand(_CHECK_SECONDS, "delete_topics", job)
        except (HeadwaterError, RefusalError, GoneError, OSError) as error:
            left = f"the topics hw-{state.identity}-*, and perhaps the folder {state.identity} of the storage"
            logging.getLogger("headwater").warning(f'"{run.name}" leaves behind {left}: {error}')


def check_unused(caller: Caller, org: Org, item: Item) -> None:
    versions = {run.name: caller.version(run).content for run in caller.items(org, "run")}
    if users := [run for run, own in versions.items() if names(whole_flow(own), item.space, item.name)]:
        raise RefusalError(409, f'"{item.name}" is used by {quoted(users)}')


def _documents(caller: Caller, org: Org) -> dict[str, dict[str, Any]]:
    return {run.name: caller.version(run).content["document"] for run in caller.items(org, "run")}


def check_stream(caller: Caller, org: Org, reader: str, stream: str) -> None:
    name, _, table = stream.partition(".")
    if name == reader:
        raise HeadwaterError(f'"{reader}" would read its own results')
    try:
        document = caller.version(caller.item(org, "run", name)).content["document"]
    except RefusalError as error:
        raise HeadwaterError(str(error)) from None
    if (table or READINGS) not in (tables := tables_of(document)):
        raise HeadwaterError(f'there is no table "{stream}". {suggest(stream, [f"{name}.{own}" for own in tables])}')
    for further in dict.fromkeys(streams_in(document)):
        check_stream(caller, org, reader, further)


def _check_readers(caller: Caller, org: Org, run: Item, document: Mapping[str, Any]) -> None:
    gone = set(tables_of(caller.version(run).content["document"])) - set(tables_of(document))
    for reader, own in _documents(caller, org).items() if gone else ():
        for stream in {f"{run.name}.{table}" for table in gone} & set(streams_in(own)):
            raise RefusalError(409, f'"{reader}" reads "{stream}", which would no longer be stored')


def devices_for(caller: Caller, org: Org, kind: RunKind, document: Mapping[str, Any]) -> dict[str, Any]:
    """Only those that it can meet, since a change of its devices makes it learn again."""
    if kind != "pipeline":
        return {}
    chosen = [own.get("devices") for role, _, own in components(document) if role == "source" and own.get("key") != []]
    devices = select(Item.name, Item.content).filter_by(org=org.id, space="device")
    found = {key: attributes for key, attributes in caller.db.execute(devices) if attributes}
    if not all(chosen):
        return found
    keys = {str(key) for own in chosen for key in (own if isinstance(own, list) else [own])}
    return {key: attributes for key, attributes in found.items() if key in keys}


def drop_bookmarks(caller: Caller, org: Org) -> None:
    """Those of sources that are gone would keep their streams' news for ever."""
    runs, wanted = caller.platform.folder_of(org.id).runs, set()
    found = set(runs.glob(str(bookmark(StateFolder(Path("*")).news, "hw-*"))))
    for reader, document in _documents(caller, org).items():
        for role, name, own in components(document) if (runs / reader / "identity").exists() else ():
            if (role, own.get("type")) == ("source", "stream"):
                news = StateFolder(runs / own["name"].partition(".")[0]).news
                wanted.add(bookmark(news, feed_identity(StateFolder(runs / reader), name)))
    for file in found - wanted:
        file.unlink(missing_ok=True)
