"""Passwords and tokens. Only their hashes are stored."""

import hashlib
import secrets
import threading
import time
from functools import cache
from typing import Any

from pwdlib import PasswordHash
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from headwater.server.tables import Agent, Token, User

SHORTEST_PASSWORD = 10

_SHORTEST_SECRET = 32
_hasher = PasswordHash.recommended()
_hashing = threading.Semaphore(2)  # each hash takes 64 MB


def hashed(password: str) -> str:
    with _hashing:
        return _hasher.hash(password)


def is_right(user: User | None, password: str) -> bool:
    """It takes as long for a user who does not exist."""
    stored = user.password if user else _nobodys()
    with _hashing:
        return _hasher.verify(password, stored) and user is not None


def set_password(db: Session, user: User, password: str, keep: int = 0, reset: bool = False) -> None:
    """That ends the user's logins, and a `reset` all other tokens too; but for the one to `keep`."""
    user.password = hashed(password)
    for token in db.scalars(select(Token).filter_by(user=user.id)).all():
        if (reset or not token.grant) and token.id != keep:
            db.delete(token)


def new_token(db: Session, user: User, label: str, grant: dict[str, Any], seconds: float | None) -> tuple[Token, str]:
    secret = f"hw_{secrets.token_urlsafe(32)}"
    db.execute(delete(Token).where(Token.expires < time.time()))
    token = Token(
        user=user.id, digest=digest(secret), label=label, grant=grant, expires=seconds and time.time() + seconds
    )
    db.add(token)
    db.flush()
    return token, secret


def holder_of(db: Session, secret: str) -> tuple[User, Token] | None:
    found = db.execute(select(User, Token).join(Token, Token.user == User.id).filter_by(digest=digest(secret))).first()
    return (found[0], found[1]) if found and (found[1].expires or float("inf")) > time.time() else None


def agent_with(db: Session, secret: str, token: str) -> Agent | None:
    """With a token that is still good, the secret becomes that agent's. One that has been revoked may join anew."""
    known = db.scalar(select(Agent).filter_by(digest=digest(secret), expires=None))
    invited = (Agent.digest == digest(token), Agent.expires > time.time(), Agent.name.is_not(None))
    if (
        token
        and len(secret) >= _SHORTEST_SECRET
        and not (known and known.name)
        and db.scalar(select(Agent).where(*invited))
    ):
        db.execute(delete(Agent).filter_by(digest=digest(secret), name=None))
        known = db.scalar(update(Agent).where(*invited).values(digest=digest(secret), expires=None).returning(Agent))
        db.commit()
    return known


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


@cache
def _nobodys() -> str:
    return hashed(secrets.token_hex())
