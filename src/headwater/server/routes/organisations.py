"""Organisations, their members and limits, and the audit log."""

import shutil
from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import aliased

from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.deploying import leave_cluster
from headwater.server.shapes import Body, Count, Limits, Name, Number, Role, moment
from headwater.server.tables import Deed, Member, Org, User

router = APIRouter()


class OrgShown(BaseModel):
    name: str
    limits: Limits
    storage: int
    """The bytes in use, as of the last minute."""


class Membership(Body):
    role: Role
    """A viewer reads. An editor also pushes readings, and changes flows, pipelines and devices. An owner also keeps
    members, connections, operators and shares, and erases data."""


class MemberShown(Membership):
    user: str


class DeedShown(BaseModel):
    id: int
    time: datetime
    user: str | None
    org: str | None
    action: str
    target: str
    about: str | None


def _shown(caller: Caller, org: Org) -> OrgShown:
    return OrgShown(name=org.name, limits=Limits(**org.limits), storage=caller.platform.storage.get(org.id, 0))


@router.get("/orgs")
def orgs_list(caller: Asking) -> list[OrgShown]:
    """For administrators: all organisations."""
    caller.as_admin()
    return [_shown(caller, org) for org in caller.db.scalars(select(Org).order_by(Org.name))]


@router.get("/orgs/{org}")
def orgs_show(caller: Asking, org: Name) -> OrgShown:
    """An organisation's limits, and its storage in use."""
    return _shown(caller, caller.org(org, "read"))


@router.put("/orgs/{org}")
def orgs_set(caller: Asking, org: Name, body: Limits) -> OrgShown:
    """For administrators: add an organisation, or change some of its limits."""
    caller.as_admin()
    given = body.model_dump(exclude_unset=True)
    with caller.changing(None, "set organisation", f"{org} {given}"[:2000]):
        if not (found := caller.db.scalar(select(Org).filter_by(name=org))):
            caller.db.add(found := Org(name=org, limits={}))
        found.limits = found.limits | given
        caller.commit()
        with caller.platform.lock(found.id):
            caller.platform.weigh(caller.db, found)
            caller.platform.sync(caller.db, found)
    return _shown(caller, found)


@router.delete("/orgs/{org}", status_code=204)
def orgs_delete(caller: Asking, org: Name) -> None:
    """For administrators: delete an organisation with all its data."""
    caller.as_admin()
    with caller.changing(None, "delete organisation", org):
        dissolve(caller, caller.org(org, "manage"))


def dissolve(caller: Caller, org: Org) -> None:
    platform = caller.platform
    with platform.lock(org.id):
        for run in caller.items(org, "run"):
            platform.supervisor.stop(run.id, forget=True)
            leave_cluster(caller, org, run)
        platform.hub.forget(org.id)
        shutil.rmtree(platform.folder_of(org.id).path, ignore_errors=True)
        caller.db.delete(org)
        caller.commit()
        platform.newest.forget(platform.folder_of(org.id).path)
        platform.errors.clear()
        platform.trials.clear(org.id)


@router.get("/orgs/{org}/members")
def members_list(caller: Asking, org: Name) -> list[MemberShown]:
    """Its members, with their roles."""
    members = select(User.name, Member.role).join(Member).filter_by(org=caller.org(org, "read").id).order_by(User.name)
    return [MemberShown.model_validate({"user": user, "role": role}) for user, role in caller.db.execute(members)]


@router.put("/orgs/{org}/members/{user}", status_code=204)
def members_set(caller: Asking, org: Name, user: Name, body: Membership) -> None:
    """Add a user to it, or change a role."""
    found, member = caller.org(org, "manage"), caller.named(user)
    with caller.changing(found, "set member", body.role, member):
        caller.db.merge(Member(org=found.id, user=member.id, role=body.role))


@router.delete("/orgs/{org}/members/{user}", status_code=204)
def members_delete(caller: Asking, org: Name, user: Name) -> None:
    """Take a user out of it."""
    found, member = caller.org(org, "manage"), caller.named(user)
    with caller.changing(found, "remove member", about=member):
        if not (membership := caller.db.get(Member, (found.id, member.id))):
            raise RefusalError(404, f'"{user}" is no member of "{org}"')
        caller.db.delete(membership)


@router.get("/orgs/{org}/audit")
def audit_list(caller: Asking, org: Name, before: Number | None = None, limit: Count = 100) -> list[DeedShown]:
    """Who has changed what in it, newest first. For the next page, give the last id as `before`."""
    return _deeds(caller, caller.org(org, "manage"), before, limit)


@router.get("/audit")
def audit_all(caller: Asking, before: Number | None = None, limit: Count = 100) -> list[DeedShown]:
    """For administrators: the whole audit log, with logins."""
    caller.as_admin()
    return _deeds(caller, None, before, limit)


def _deeds(caller: Caller, org: Org | None, before: int | None, limit: int) -> list[DeedShown]:
    other = aliased(User)
    deeds = select(Deed, User.name, Org.name, other.name).outerjoin(User, User.id == Deed.user)
    deeds = deeds.outerjoin(Org, Org.id == Deed.org).outerjoin(other, other.id == Deed.about)
    deeds = deeds.where(*[Deed.org == org.id] if org else [], *[Deed.id < before] if before else [])
    return [
        DeedShown(id=d.id, time=moment(d.time), user=user, org=own, action=d.action, target=d.target, about=about)
        for d, user, own, about in caller.db.execute(deeds.order_by(Deed.id.desc()).limit(limit))
    ]
