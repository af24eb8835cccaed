"""A flow that has been cut is several flows. This is what each knows of the others."""

from msgspec import Struct

EDGE, CLOUD = "edge", "cloud"
"""The first part and the last. Those between them are named after their `auto` steps."""
LINKS = "links"
"""Stands for a part's inbound links where a source's name would."""


class Link(Struct):
    streams: list[str] = []
    timed: list[str] = []
    """Those that drive steps beyond it, and so bring their clocks."""
    forward: bool = True
    """Whether it leads to the next part. All that this needs from earlier ones goes through it, and stays in step."""
    prompt: bool = False
    """Whether something at the site waits for its rows."""
    private: bool = False


class Part(Struct):
    name: str
    receives: list[str] = []
    sends: dict[str, Link] = {}
    """By the part that receives."""
    released: list[str] = []
    sees_private: list[str] = []
    """The components and linked streams whose rejected rows and counts stay where they are."""
    version: int = 0
    strict_since: int = 0
    """The last version that made something private. What earlier ones have left unsent may hold it."""
    same_since: dict[str, int] = {}
    """By source and step, the version since which its rows have been made as they are now."""
    fleet: list[str] | None = None
    """For a cloud part that joins sites: their names, which it puts in front of their keys."""
    arrived: bool = False
    """Whether the flow's rows say when they arrived, so that no step is told the present."""

    @property
    def sites(self) -> list[str]:
        """Without a fleet there is one, which needs no name."""
        return [""] if self.fleet is None else self.fleet


def folder_of_lane(receiver: str, site: str) -> str:
    """For what goes to a part. A fleet's cloud part has one for each site."""
    return f"{receiver}@{site}" if site else receiver


def lane_ends(name: str) -> tuple[str, str]:
    receiver, _, site = name.partition("@")
    return receiver, site


def prefix_of(site: str) -> str:
    return site and f"{site}/"
