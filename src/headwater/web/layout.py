"""Boxes and wires for the canvas, and places for the boxes that have none."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

ACROSS, DOWN = 260, 120
"""From one box's corner to the next."""


@dataclass
class Box:
    id: str
    title: str
    kind: str
    """It gives the colour."""
    subtitle: str = ""
    lines: list[str] = field(default_factory=list)
    problem: str = ""
    ports: list[str] = field(default_factory=list)
    """Where wires can end. The first is the main one."""
    gives: bool = True
    at: tuple[int, int] | None = None


@dataclass(frozen=True)
class Wire:
    start: str
    end: str
    port: str = ""
    label: str = ""


@dataclass
class Drawing:
    boxes: list[Box]
    wires: list[Wire]

    def arranged(self, down: int = DOWN) -> "Drawing":
        """Each box goes to the right of all that it reads, and as near to their height as there is room."""
        boxes, before = {box.id: box for box in self.boxes}, defaultdict[str, list[str]](list)
        for wire in self.wires:
            before[wire.end].append(wire.start)
        depths = _depths(boxes, before)
        for box in sorted((box for box in self.boxes if not box.at), key=lambda box: depths[box.id]):
            placed = [at for own in before[box.id] if (at := boxes[own].at)]
            x = max((x for x, _ in placed), default=-ACROSS) + ACROSS
            y = round(fmean([y for _, y in placed] or [0]) / 20) * 20
            column = sorted(own.at[1] for own in self.boxes if own.at and abs(own.at[0] - x) < ACROSS - 40)
            for taken in column:
                y = taken + down if abs(taken - y) < down else y
            box.at = x, y
        return self


def _depths(ids: Iterable[str], before: dict[str, list[str]]) -> dict[str, int]:
    """A flow that is being drawn may have circles."""
    depths = dict.fromkeys(ids, 0)
    for _ in range(min(len(depths), 100)):
        depths, earlier = {id: max((depths[own] + 1 for own in before[id]), default=0) for id in depths}, depths
        if depths == earlier:
            break
    return depths
