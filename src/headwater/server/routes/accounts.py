"""Logins, tokens and users."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from sqlalchemy import func, select

from headwater.core.errors import quoted
from headwater.net.posts import RefusalError
from headwater.server import logins
from headwater.server.access import Asking
from headwater.server.platform import Platform
from headwater.server.routes.organisations import dissolve
from headwater.server.shapes import NAME, Body, Name, Number, Right, moment
from headwater.server.tables import Deed, Item, Member, Org, Share, Token, User

FIRST_PASSWORD = "first-password"

_LOGIN_SECONDS = 30 * 86_400
_GUESSES = 0.1  # a second, for one user from one address; and ten times that for either alone
_MOST_TOKENS = 10_000

Password = Annotated[
    str, Field(min_length=logins.SHORTEST_PASSWORD, max_length=1000, json_schema_extra={"format": "password"})
]

router = APIRouter()


class Login(Body):
    user: str = Field(max_length=100)
    password: str = Field(max_length=1000, json_schema_extra={"format": "password"})


class TokenWanted(Body):
    label: str = Field(min_length=1, max_length=200)
    """What it is for."""
    scopes: list[Right] = Field(min_length=1, max_length=5)
    """It can never do more than its user."""
    org: str | None = Field(None, pattern=NAME)
    """The one organisation that it is for."""
    only: str | None = Field(None, pattern=NAME)
    """The one stream or pipeline of that organisation that it is for."""
    days: int | None = Field(None, ge=1, le=36_500)
    """How long it lasts. By default, until it is revoked."""


class TokenShown(BaseModel):
    id: int
    label: str
    scopes: list[Right] | None = None
    org: str | None = None
    only: str | None = None
    created: datetime
    expires: datetime | None


class NewToken(TokenShown):
    token: str
    """It is shown only this once."""


class Shared(BaseModel):
    org: str
    kind: str
    name: str
    table: str | None


class Me(BaseModel):
    name: str
    admin: bool
    roles: dict[str, str]
    shared: list[Shared]


class NewPassword(Body):
    old: str = Field(max_length=1000, json_schema_extra={"format": "password"})
    new: Password


class UserWanted(Body):
    password: Password | None = None
    """A new user needs one. Setting it revokes the user's logins and tokens."""
    admin: bool | None = None


class UserShown(BaseModel):
    name: str
    admin: bool


def _shown(token: Token) -> TokenShown:
    times = {"created": moment(token.created), "expires": moment(token.expires)}
    return TokenShown(id=token.id, label=token.label, **token.grant, **times)


@router.post("/login")
def login(request: Request, body: Login) -> NewToken:
    """Get a token that can do all that its user can, for 30 days."""
    platform: Platform = request.app.state.platform
    address = request.client and request.client.host
    guessers = {address: 10 * _GUESSES, (address, body.user): _GUESSES, (None, body.user): 10 * _GUESSES}
    for party, rate in guessers.items():
        platform.guessing.take(party, rate)
    with platform.sessions() as db:
        user = db.scalar(select(User).filter_by(name=body.user))
        right = logins.is_right(user, body.password)
        if user:
            db.add(Deed(user=user.id, action="log in" if right else "fail to log in", target=address or ""))
            db.commit()
        if not (user and right):
            raise RefusalError(401, "the user or the password is wrong")
        for party, rate in guessers.items():
            platform.guessing.give_back(party, rate)
        token, secret = logins.new_token(db, user, "login", {}, _LOGIN_SECONDS)
        db.commit()
    return NewToken(token=secret, **_shown(token).model_dump())


@router.post("/logout", status_code=204)
def logout(caller: Asking) -> None:
    """Revoke the token of this request."""
    with caller.changing(None, "revoke token", caller.token.label):
        caller.db.delete(caller.token)


@router.get("/me")
def me_show(caller: Asking) -> Me:
    """Your roles, and what others have shared with you."""
    user, db, only = caller.user, caller.db, caller.token.grant.get("org")
    roles = db.execute(select(Org.name, Member.role).join(Member).where(Member.user == user.id).order_by(Org.name))
    shares = db.execute(
        select(Org.name, Item, Share.table).select_from(Share).join(Item).join(Org).where(Share.user == user.id)
    )
    shared = [Shared(org=o, kind=i.content.get("kind", i.space), name=i.name, table=t or None) for o, i, t in shares]
    own = {org: role for org, role in roles if only in (None, org)}
    return Me(name=user.name, admin=user.admin, roles=own, shared=[s for s in shared if only in (None, s.org)])


@router.put("/me/password", status_code=204)
def me_password(caller: Asking, body: NewPassword) -> None:
    """Change your password. That ends your other logins."""
    user = caller.as_self()
    caller.platform.guessing.take(user.id, _GUESSES)
    if not logins.is_right(user, body.old):
        raise RefusalError(403, "the old password is wrong")
    with caller.changing(None, "change password"):
        logins.set_password(caller.db, user, body.new, keep=caller.token.id)
    if user.id == 1:
        (caller.platform.folder / FIRST_PASSWORD).unlink(missing_ok=True)


@router.get("/me/tokens")
def tokens_list(caller: Asking) -> list[TokenShown]:
    """Your tokens and logins."""
    return list(map(_shown, caller.db.scalars(select(Token).filter_by(user=caller.as_self().id))))


@router.post("/me/tokens", status_code=201)
def tokens_add(caller: Asking, body: TokenWanted) -> NewToken:
    """Make a token for a device or a program."""
    user = caller.as_self()
    if body.only and not body.org:
        raise RefusalError(422, "with `only`, give the `org` too")
    with caller.changing(None, "make token", body.label):
        if (caller.db.scalar(select(func.count()).select_from(Token).filter_by(user=user.id)) or 0) >= _MOST_TOKENS:
            raise RefusalError(403, f"a user may have {_MOST_TOKENS:,} tokens")
        grant = body.model_dump(include={"scopes", "org", "only"})
        token, secret = logins.new_token(caller.db, user, body.label, grant, body.days and body.days * 86_400)
    return NewToken(token=secret, **_shown(token).model_dump())


@router.delete("/me/tokens/{id}", status_code=204)
def tokens_delete(caller: Asking, id: Number) -> None:
    """Revoke one of your tokens."""
    with caller.changing(None, "revoke token", str(id)):
        if not (token := caller.db.scalar(select(Token).filter_by(id=id, user=caller.as_self().id))):
            raise RefusalError(404, f"you have no token {id}")
        caller.db.delete(token)


@router.get("/users")
def users_list(caller: Asking) -> list[UserShown]:
    """For administrators: all users."""
    caller.as_admin()
    return [UserShown(name=user.name, admin=user.admin) for user in caller.db.scalars(select(User).order_by(User.name))]


@router.put("/users/{user}")
def users_set(caller: Asking, user: Name, body: UserWanted) -> UserShown:
    """For administrators: add a user, or change one."""
    caller.as_admin()
    if user == caller.user.name:
        caller.as_self()
    with caller.changing(None, "set user"):
        if not (found := caller.db.scalar(select(User).filter_by(name=user))):
            if not body.password:
                raise RefusalError(422, "a new user needs a `password`")
            caller.db.add(found := User(name=user, password=""))
            caller.db.flush()
        if body.password:
            logins.set_password(caller.db, found, body.password, keep=caller.token.id, reset=True)
        if body.admin is False:
            _keep_an_admin(caller, found)
        found.admin = found.admin if body.admin is None else body.admin
        caller.db.info["deed"].about = found.id
    return UserShown(name=user, admin=found.admin)


@router.delete("/users/{user}", status_code=204)
def users_delete(caller: Asking, user: Name, with_data: bool = False) -> None:
    """Delete yourself or, as an administrator, anyone. The audit log no longer names them. With `with_data`, each
    organisation goes too that has no other member."""
    caller.as_self() if user == caller.user.name else caller.as_admin()
    with caller.changing(None, "delete user"):
        _keep_an_admin(caller, found := caller.named(user))
        alone = select(Org).join(Member).group_by(Org.id).having(func.count() == 1)
        own = caller.db.scalars(alone.having(func.min(Member.user) == found.id, func.min(Member.role) == "owner")).all()
        if own and not with_data:
            advice = "Give it another, or set `with_data` to delete it with all its data"
            raise RefusalError(409, f'"{user}" is the only member of {quoted(org.name for org in own)}. {advice}')
        for org in own:
            dissolve(caller, org)
        for deed in caller.db.scalars(select(Deed).where(Deed.user == found.id, Deed.org.is_(None))):
            deed.target = ""  # addresses, and the labels of tokens
        caller.commit()
        caller.db.delete(found)


def _keep_an_admin(caller: Asking, leaving: User) -> None:
    if not caller.db.scalar(select(User.id).where(User.admin, User.id != leaving.id)):
        raise RefusalError(409, f'"{leaving.name}" is the last administrator')
