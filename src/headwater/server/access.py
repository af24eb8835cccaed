"""Who is asking, and what they may do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session
from starlette.requests import HTTPConnection

from headwater.core.errors import suggest
from headwater.net.posts import RefusalError
from headwater.server.platform import Platform
from headwater.server.shapes import Limits, Right, moment
from headwater.server.tables import Deed, Item, Member, Org, Share, Space, Token, User, Version

_RIGHTS = {"viewer": {"read"}, "editor": {"read", "push", "edit"}, "owner": {"read", "push", "edit", "manage"}}
_MOST_VERSIONS = 200
_NOUNS = {"run": "pipeline, stream or import"}


@dataclass
class Caller:
    platform: Platform
    db: Session
    user: User
    token: Token

    def as_self(self) -> User:
        """For what concerns the account, which a token with limits must not touch."""
        if self.token.grant:
            raise RefusalError(403, "a token with scopes cannot do that. Log in")
        return self.user

    def as_admin(self) -> None:
        if not self.user.admin:
            raise RefusalError(403, "only an administrator can do that")
        self._check_token("admin")

    def role_in(self, org: Org) -> str | None:
        """Administrators own everything."""
        member = self.db.get(Member, (org.id, self.user.id))
        return "owner" if self.user.admin else member.role if member else None

    def org(self, name: str, right: Right, run: str | None = None) -> Org:
        """To those outside it, an organisation does not exist."""
        org = self.db.scalar(select(Org).filter_by(name=name))
        if not (org and (role := self.role_in(org))):
            raise RefusalError(404, f'you are in no organisation "{name}"')
        if right not in _RIGHTS[role]:
            least = next(role for role, rights in _RIGHTS.items() if right in rights)
            raise RefusalError(403, f'that takes the role {least} in "{name}", and yours is {role}')
        self._check_token(right, name, run)
        return org

    def readable(self, org: str, space: Space, name: str, run: str | None = None) -> tuple[Item, set[str] | None]:
        """An item; and, if it has only been shared with the caller, which of its tables have.

        A flow may be read for a `run`.
        """
        shared = select(Item, Share.table).join(Share).join(Org).where(Org.name == org, Share.user == self.user.id)
        found = self.db.execute(shared.where(Item.space == space, Item.name == name)).all()
        run = name if space == "run" else run
        if found and not self.role_in(self.db.get_one(Org, found[0][0].org)):
            self._check_token("read", org, run)
            return found[0][0], {table for _, table in found}
        return self.item(self.org(org, "read", run), space, name), None

    def find(self, org: Org, space: Space, name: str) -> Item | None:
        return self.db.scalar(select(Item).filter_by(org=org.id, space=space, name=name))

    def item(self, org: Org, space: Space, name: str) -> Item:
        if not (item := self.find(org, space, name)):
            others = [] if self.token.grant.get("only") else [other.name for other in self.items(org, space, 1000)]
            hint = f" {suggest(name, others)}" if others else ""
            raise RefusalError(404, f'"{org.name}" has no {_NOUNS.get(space, space)} "{name}".{hint}')
        return item

    def items(self, org: Org, space: Space, most: int | None = None) -> list[Item]:
        return list(self.db.scalars(select(Item).filter_by(org=org.id, space=space).order_by(Item.name).limit(most)))

    def named(self, user: str) -> User:
        if not (found := self.db.scalar(select(User).filter_by(name=user))):
            raise RefusalError(404, f'there is no user "{user}"')
        return found

    def put(self, org: Org, space: Space, name: str, content: dict[str, Any]) -> Item:
        if not (item := self.find(org, space, name)):
            self.db.add(item := Item(org=org.id, space=space, name=name))
        item.content = content
        self.db.flush()
        self.check_quota(org, space)
        return item

    def check_quota(self, org: Org, space: Space) -> None:
        quota = f"{space}s" if space in ("run", "device") else "items"
        most = getattr(Limits(**org.limits), quota)
        if (self.db.scalar(select(func.count()).select_from(Item).filter_by(org=org.id, space=space)) or 0) > most:
            raise RefusalError(
                403, f'"{org.name}" may have {most:,} {space}s. An administrator can raise its `{quota}`'
            )

    def check_room(self, org: Org) -> None:
        if self.platform.is_full(org):
            advice = "Delete something, or ask an administrator for more"
            raise RefusalError(403, f'the storage of "{org.name}" is full. {advice}')

    def version(self, item: Item, number: int | None = None) -> Version:
        """By default the last."""
        if not (version := self.platform.version(self.db, item, number)):
            raise RefusalError(404, f'"{item.name}" has no version {number}')
        return version

    def versions(self, item: Item) -> list[Version]:
        return list(self.db.scalars(select(Version).filter_by(item=item.id).order_by(Version.number.desc())))

    def authorship(self, version: Version) -> dict[str, Any]:
        author = self.db.get(User, version.author) if version.author else None
        return {"version": version.number, "author": author and author.name, "created": moment(version.created)}

    def add_version(self, item: Item, content: dict[str, Any]) -> Version:
        """Unless it is the same as the last."""
        last = self.platform.version(self.db, item)
        if last and last.content == content:
            return last
        self.db.add(
            new := Version(item=item.id, number=last.number + 1 if last else 1, content=content, author=self.user.id)
        )
        self.db.execute(delete(Version).where(Version.item == item.id, Version.number <= new.number - _MOST_VERSIONS))
        return new

    @contextmanager
    def changing(self, org: Org | None, action: str, target: str = "", about: User | None = None) -> Iterator[None]:
        """One change at a time in each organisation. It is committed together with its line in the audit log."""
        with self.platform.lock(org_id := org.id if org else None):
            self.db.expire_all()
            if org_id and not self.db.get(Org, org_id):
                raise RefusalError(404, "the organisation has just been deleted")
            deed = Deed(user=self.user.id, org=org_id, action=action, target=target, about=about and about.id)
            self.db.info["deed"] = deed
            try:
                yield
                self.commit()
            finally:
                self.db.info.pop("deed", None)
                self.db.rollback()

    def commit(self) -> None:
        """Within `changing`: what follows acts on the change."""
        if deed := self.db.info.pop("deed", None):
            self.db.add(deed)
        self.db.commit()

    def errand(self, seconds: float, name: str, *arguments: Any) -> Any:
        """In a sandbox."""
        return self.platform.sandboxes.call(self.user.id, seconds, name, *arguments)

    def _check_token(self, right: Right, org: str | None = None, run: str | None = None) -> None:
        grant = self.token.grant
        if grant and right not in grant["scopes"] and not (right == "read" and "edit" in grant["scopes"]):
            raise RefusalError(403, f"this token lacks the scope {right}")
        for field, wanted in (("org", org), ("only", run)):
            if grant.get(field) not in (None, wanted):
                raise RefusalError(403, f'this token is for "{grant[field]}" alone')


def _caller(connection: HTTPConnection) -> Iterator[Caller]:
    platform: Platform = connection.app.state.platform
    with platform.sessions() as db:
        user, token = (db.merge(row, load=False) for row in connection.state.holder)
        yield Caller(platform, db, user, token)


Asking = Annotated[Caller, Depends(_caller)]
