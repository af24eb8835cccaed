"""The events of `health` in words."""

from collections.abc import Sequence

from headwater.core.times import DAY, HOUR, MINUTE, SECOND
from headwater.models.health import finding

KINDS = {
    finding.SILENT: "silent",
    finding.NO_VALUE: "silent",
    finding.OUTAGE: "outage",
    finding.STUCK: "stuck",
    finding.NOISY: "noisy",
    finding.DRIFTING: "drifting",
    finding.OUT_OF_RANGE: "out of range",
    finding.MISCOUNT: "out of range",
    finding.INTERVAL: "wrong interval",
    finding.LAG: "wrong clock",
    finding.PATTERN: "wrong clock",
}

_UNITS = (("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND))


def sentence(cause: int, subject: str, facts: Sequence[float]) -> str:
    """What was seen and what was expected. The facts are those that the cause's test gives."""
    seen, usual, third = facts
    match cause:
        case finding.SILENT:
            return f"{subject} sent nothing for {_length(seen)}; it usually reports {_every(usual)}."
        case finding.NO_VALUE:
            return f"{subject} had no value in {seen:,.0f} rows in a row, while the device sent others."
        case finding.OUTAGE:
            return f"{seen:,.0f} of {max(seen, usual):,.0f} devices fell silent together, for {_length(third)}."
        case finding.STUCK:
            stayed = f"stayed at {_number(seen)} for {_length(third)}"
            return f"{subject} {stayed}; it usually changes about {usual:,.0f} times in those hours."
        case finding.NOISY:
            return f"{subject} jumped to and fro by about {_number(seen)}; usually by at most {_number(usual)}."
        case finding.DRIFTING:
            moved = f"{'rose' if seen > 0 else 'fell'} steadily by {_number(abs(seen))} in {usual:.0f} days"
            return f"{subject} {moved}; before, it varied by about {_number(third)} around its level."
        case finding.MISCOUNT:
            return f"{subject} read {_number(seen)}; as a counter, it should have gone on from {_number(usual)}."
        case finding.OUT_OF_RANGE if usual == third:
            return f"{subject} read {_number(seen)}; it usually reads {_number(usual)}."
        case finding.OUT_OF_RANGE:
            return f"{subject} read {_number(seen)}; it usually lies between {_number(usual)} and {_number(third)}."
        case finding.INTERVAL:
            return f"{subject} reported {_every(seen)}; it usually does {_every(usual)}."
        case finding.LAG:
            return f"{subject} stamped its rows {_side(seen)} they arrived; usually {_side(usual)}."
        case _:
            moved = f"{_length(abs(seen))} {'later' if seen > 0 else 'earlier'}"
            return f"{subject} showed its daily pattern {moved} than usual."


def joint_sentence(cause: int, device: str, facts: Sequence[float]) -> str:
    """Of a fault that many of a device's columns share."""
    columns, length, _ = facts
    seen = {
        "silent": "had no values, while the device sent others",
        "stuck": f"stayed at one value each for {_length(length)}; they usually change in those hours",
        "noisy": "jumped to and fro together, far more than usual",
        "drifting": "moved steadily together, to where they had not been",
        "out of range": "left their usual ranges together",
    }[KINDS[cause]]
    return f"{columns:,.0f} columns of {device or 'the device'} {seen}."


def _every(length: float) -> str:
    return f"every {_length(length).removeprefix('1 ')}"


def _side(lag: float) -> str:
    return f"{_length(abs(lag))} {'before' if lag >= 0 else 'after'}"


def _length(length: float) -> str:
    name, size = next((unit for unit in _UNITS if length >= 2 * unit[1] or length == unit[1]), _UNITS[-1])
    count = f"{length / size:.0f}" if length >= 10 * size else f"{length / size:.2g}"
    return f"{count} {name}{'s' * (count != '1')}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
