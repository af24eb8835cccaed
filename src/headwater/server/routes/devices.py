"""Devices' metadata, and erasing all that is known of one."""

import re
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field
from sqlalchemy import delete, select, text
from sqlalchemy.dialects.sqlite import insert

from headwater.core.errors import HeadwaterError
from headwater.core.keys import KEYLESS
from headwater.flow.devices import check_devices
from headwater.flow.part import CLOUD, prefix_of
from headwater.fog.orders import Address
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.routes.dashboards import forget_on_dashboards
from headwater.server.shapes import Body, Count, Name
from headwater.server.tables import Item, Line
from headwater.supervisor.channel import GoneError

Text = Annotated[str, Field(min_length=1, max_length=1000, coerce_numbers_to_str=True)]
Key = Annotated[str, Path(min_length=1, max_length=1000)]

_ERASE_SECONDS, _AGENT_SECONDS = 3600, 600

router = APIRouter()


class Devices(Body):
    devices: dict[Text, Annotated[dict[Text, Text], Field(max_length=100)]]
    """By key, its attributes, such as `timezone`, `holidays`, `location` or `group`."""


class Device(BaseModel):
    key: str
    attributes: dict[str, str]


class Erased(BaseModel):
    rows: dict[str, int]
    """By run, how many it had."""
    models: list[str]
    """The versions from which the device's own model has been taken."""


@router.get("/orgs/{org}/devices")
def devices_list(
    caller: Asking, org: Name, after: Annotated[str, Query(max_length=1000)] = "", limit: Count = 1000
) -> list[Device]:
    """Those that have metadata, in order. For the next page, give the last key as `after`."""
    own = select(Item).filter_by(org=caller.org(org, "read").id, space="device").where(Item.name > after)
    return [Device(key=i.name, attributes=i.content) for i in caller.db.scalars(own.order_by(Item.name).limit(limit))]


@router.put("/orgs/{org}/devices", status_code=204)
def devices_set(caller: Asking, org: Name, body: Devices) -> None:
    """Replace some devices' attributes. A pipeline takes them in when it is next started or updated."""
    found = caller.org(org, "edit")
    check_devices(body.devices)
    with caller.changing(found, "set devices", f"{len(body.devices):,}"):
        rows = [{"org": found.id, "space": "device", "name": key, "content": own} for key, own in body.devices.items()]
        if rows:
            replace = {"index_elements": ["org", "space", "name"], "set_": {"content": insert(Item).excluded.content}}
            caller.db.execute(insert(Item).on_conflict_do_update(**replace), rows)  # type: ignore[arg-type]
        caller.check_quota(found, "device")


def _erase_at_sites(caller: Caller, run: Item, key: str) -> Iterator[str]:
    """Before the cloud's part, so that nothing is sent up again. It yields what has failed."""
    hub = caller.platform.hub
    deployment = hub.deployments.get(run.id)
    for site in deployment.places if deployment else ():
        assert deployment
        if key.startswith(prefix := prefix_of(site) * deployment.is_fleet):
            for address in (Address(run.id, site, part) for part in deployment.cut.shares if part != CLOUD):
                try:
                    if (host := deployment.host_of(site, address.part)) != CLOUD:
                        hub.wait_for(
                            hub.line_to(run.org, site, host).call("erase", address, key.removeprefix(prefix)),
                            _AGENT_SECONDS,
                        )
                    elif duty := hub.host.duties.get(address):
                        with caller.platform.supervisor.holding([duty.job.id]):
                            caller.errand(_ERASE_SECONDS, "erase", duty.job, key.removeprefix(prefix))
                    else:
                        raise HeadwaterError("start the pipeline first")
                except (HeadwaterError, RefusalError, GoneError) as error:
                    yield f'"{run.name}" at "{site}": {error}'


@router.delete("/orgs/{org}/devices/{key:path}")
def devices_erase(caller: Asking, org: Name, key: Key) -> Erased:
    """Erase a device's metadata, readings, results, state and stored models. All runs pause meanwhile."""
    found, platform, db = caller.org(org, "manage"), caller.platform, caller.db
    if key == KEYLESS:
        raise RefusalError(422, f'"{KEYLESS}" stands for the rows of no device')
    failures = [failure for run in caller.items(found, "run") for failure in _erase_at_sites(caller, run, key)]
    with caller.changing(found, "erase a device"):
        runs, rows = caller.items(found, "run"), {}
        with platform.supervisor.holding([run.id for run in runs]):
            db.execute(delete(Item).filter_by(org=found.id, space="device", name=key))
            forget_on_dashboards(caller, found, key)
            for run in runs:
                run.content = run.content | {"devices": {k: v for k, v in run.content["devices"].items() if k != key}}
            caller.commit()
            for run in (run for run in runs if platform.state_of(run).path.exists()):
                try:
                    rows[run.name] = caller.errand(_ERASE_SECONDS, "erase", platform.job(db, found, run), key)
                    if platform.state_of(run).cluster.exists() and not run.content["running"]:
                        raise HeadwaterError("its workers forget it only once the pipeline is started")
                except (HeadwaterError, RefusalError, GoneError) as error:
                    failures.append(f'"{run.name}": {error}')
            models = caller.errand(_ERASE_SECONDS, "erase_models", str(platform.folder_of(found.id).models), key)
            platform.recorder.flush()
            names_it = Line.text.regexp_match(rf'(["(]|rejected a row.*\W){re.escape(key)}(?![\w-])')
            db.execute(delete(Line).where(Line.item.in_([run.id for run in runs]), names_it))
            caller.commit()
            db.execute(text("PRAGMA wal_checkpoint(TRUNCATE)"))
            platform.newest.forget(platform.folder_of(found.id).path)
            platform.errors.clear()
            platform.trials.clear(found.id)
            platform.sync(db, found)
    if failures:
        raise RefusalError(409, f"it has been erased everywhere but in {'; '.join(failures)}. Erase it again")
    return Erased(rows={name: count for name, count in rows.items() if count}, models=models)
