"""The server's database. Moments are seconds since 1970."""

import time
from typing import Any, Literal, TypeAlias

from sqlalchemy import JSON, ForeignKey, Index, String, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

Space: TypeAlias = Literal["connection", "dashboard", "device", "flow", "operator", "run"]
"""Streams, imports and pipelines are runs, and share their names."""


class Base(DeclarativeBase):
    type_annotation_map = {dict[str, Any]: JSON, Space: String}


def _owner(table: str, **options: Any) -> Any:
    return mapped_column(ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


_IDS_FOR_GOOD = {"sqlite_autoincrement": True}


class User(Base):
    __tablename__, __table_args__ = "users", _IDS_FOR_GOOD
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    password: Mapped[str]
    """Its hash."""
    admin: Mapped[bool] = mapped_column(default=False)


class Token(Base):
    __tablename__, __table_args__ = "tokens", _IDS_FOR_GOOD
    id: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[int] = _owner("users")
    digest: Mapped[str] = mapped_column(unique=True)
    label: Mapped[str]
    grant: Mapped[dict[str, Any]]
    """What it is limited to. That of a login is empty."""
    created: Mapped[float] = mapped_column(default=time.time)
    expires: Mapped[float | None]


class Org(Base):
    __tablename__, __table_args__ = "orgs", _IDS_FOR_GOOD
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    limits: Mapped[dict[str, Any]]


class Member(Base):
    __tablename__ = "members"
    org: Mapped[int] = _owner("orgs", primary_key=True)
    user: Mapped[int] = _owner("users", primary_key=True)
    role: Mapped[str]


class Item(Base):
    """Anything that an organisation keeps under a name."""

    __tablename__, __table_args__ = "items", (UniqueConstraint("org", "space", "name"), _IDS_FOR_GOOD)
    id: Mapped[int] = mapped_column(primary_key=True)
    org: Mapped[int] = _owner("orgs")
    space: Mapped[Space]
    name: Mapped[str]
    content: Mapped[dict[str, Any]]


class Agent(Base):
    __tablename__, __table_args__ = "agents", (UniqueConstraint("org", "name"), _IDS_FOR_GOOD)
    id: Mapped[int] = mapped_column(primary_key=True)
    org: Mapped[int] = _owner("orgs")
    name: Mapped[str | None]
    """None once it has been revoked. The row stays, so that it can be told so."""
    site: Mapped[str]
    labels: Mapped[dict[str, Any]]
    digest: Mapped[str] = mapped_column(unique=True)
    expires: Mapped[float | None]
    """Until it has joined, the digest is that of its token, which lasts this long. Then it is of its own secret."""
    machine: Mapped[dict[str, Any]] = mapped_column(default=dict)


class Version(Base):
    """Of a flow or a run."""

    __tablename__ = "versions"
    item: Mapped[int] = _owner("items", primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]
    author: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="SET NULL"))
    created: Mapped[float] = mapped_column(default=time.time)


class Share(Base):
    __tablename__ = "shares"
    item: Mapped[int] = _owner("items", primary_key=True)
    user: Mapped[int] = _owner("users", primary_key=True)
    table: Mapped[str] = mapped_column(primary_key=True)
    """Empty for a flow."""


class Acknowledgement(Base):
    """Of one event of a run."""

    __tablename__ = "acknowledgements"
    item: Mapped[int] = _owner("items", primary_key=True)
    event: Mapped[int] = mapped_column(primary_key=True)
    user: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="SET NULL"))
    time: Mapped[float] = mapped_column(default=time.time)


class Deed(Base):
    """A line of the audit log."""

    __tablename__, __table_args__ = "audit", _IDS_FOR_GOOD
    id: Mapped[int] = mapped_column(primary_key=True)
    time: Mapped[float] = mapped_column(default=time.time)
    user: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="SET NULL"))
    org: Mapped[int | None] = mapped_column(ForeignKey("orgs.id", ondelete="SET NULL"), index=True)
    action: Mapped[str]
    target: Mapped[str]
    about: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="SET NULL"))
    """The user whom it was done to."""


class Sample(Base):
    """A run's figures at one moment."""

    __tablename__ = "samples"
    item: Mapped[int] = _owner("items", primary_key=True)
    time: Mapped[int] = mapped_column(primary_key=True)
    figures: Mapped[dict[str, Any]]


class Line(Base):
    """Of a run's log."""

    __tablename__, __table_args__ = "lines", (Index("lines_by_item", "item", "id"), _IDS_FOR_GOOD)
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[int] = _owner("items")
    time: Mapped[float]
    level: Mapped[str]
    step: Mapped[str | None]
    text: Mapped[str]
