"""Types that several routes share."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeAlias

from fastapi import Path, Query
from pydantic import AfterValidator, BaseModel, ByteSize, ConfigDict, Field, WithJsonSchema

from headwater.core.fence import check_rule

NAME = r"^[a-z0-9][a-z0-9_-]{0,62}$"

Name = Annotated[str, Path(pattern=NAME, description="Lower-case letters, digits, _ and -.")]
TableName = Annotated[str, Path(pattern=r"^\w[\w.-]{0,199}$")]
Number = Annotated[int, Field(ge=0, le=2**53)]
Count = Annotated[int, Query(ge=1, le=10_000)]
Size = Annotated[ByteSize, Field(le=2**53), WithJsonSchema({"type": ["integer", "string"], "examples": ["256MB"]})]
RunKind: TypeAlias = Literal["pipeline", "stream", "import"]
Role: TypeAlias = Literal["viewer", "editor", "owner"]
Right: TypeAlias = Literal["read", "push", "edit", "manage", "admin"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, validate_default=True)


class Limits(Body):
    """An organisation's quotas, and the addresses that its flows may reach."""

    addresses: list[Annotated[str, AfterValidator(check_rule)]] = Field([], max_length=1000)
    """Like `broker.example.org:8883`, `*.example.org` or `10.1.0.0/16`."""
    runs: Number = 500
    """Pipelines, streams and imports together."""
    devices: Number = 1_000_000
    """Those with metadata."""
    agents: Number = 5000
    items: Number = 1000
    """Of each other kind, such as flows."""
    memory: Size = ByteSize(2 * 10**9)
    """The most that one run may ask for."""
    workers: Number = 8
    """The most that one pipeline may have on the server's cluster."""
    storage: Size = ByteSize(100 * 10**9)
    """Beyond it, readings are refused and pipelines wait."""
    rate: Number = 1_000_000
    """Readings a second that may be pushed, as a mean over ten seconds."""


class Problem(BaseModel):
    error: str


def moment(seconds: Any) -> Any:
    return seconds and datetime.fromtimestamp(seconds, UTC)
