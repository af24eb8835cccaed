"""Which of a flow's streams hold something private. It goes by settings alone, so it needs no data."""

from typing import NamedTuple

from headwater.core.errors import SettingError, quoted
from headwater.flow.flow import Component, Flow
from headwater.formats.settings import JOIN


class Taint(NamedTuple):
    origin: str
    path: tuple[str, ...]
    """The steps that have passed it on."""
    columns: frozenset[str] | None
    """Those that hold it, if the others are sure not to."""
    readings: frozenset[str]
    """The columns that are known to hold private readings as they came."""

    def shown(self, *further: str) -> str:
        return " → ".join([self.origin, *(f'step "{name}"' for name in self.path), *further])


class Marks(NamedTuple):
    """What a flow's author has marked."""

    private: list[tuple[str, str]] = []
    """Sources, each with a column or with "" for all."""
    released: list[str] = []

    def keep_all_that(self, other: "Marks") -> bool:
        hidden = all(mark in self.private or (mark[0], "") in self.private for mark in other.private)
        return hidden and (not other.private or set(self.released) <= set(other.released))


def marks_of(flow: Flow) -> Marks:
    private = [(name, "") for name, source in flow.sources.items() if source.settings.private]
    for name, source in flow.sources.items():
        private += [(name, column) for column, own in source.settings.columns.items() if own.private]
    return Marks(private, [name for name, step in flow.steps.items() if step.settings.released])


class Privacy:
    def __init__(self, flow: Flow) -> None:
        self._outs: dict[str, Taint | None] = {name: _of_source(source) for name, source in flow.sources.items()}
        self.seen = dict(self._outs)
        """By source and step, what it gets to see. That is also in its state, its rejected rows and other outputs."""
        for name, step in flow.steps.items():
            taints = [self.of(stream) for stream in (*step.settings.reads(), *step.settings.looks_up())]
            first = next(filter(None, taints), None)
            readings = frozenset().union(*(taint.readings for taint in taints if taint))
            self.seen[name] = first and Taint(first.origin, (*first.path, name), None, readings)
            with flow.blame("step", name):
                self._outs[name] = first and _of_step(step, first, readings)

    def of(self, stream: str) -> Taint | None:
        return self._outs[stream] if stream in self._outs else self.seen.get(stream.partition(".")[0])


def _of_source(source: Component) -> Taint | None:
    own = source.settings
    marked = frozenset(name for name, column in own.columns.items() if column.private)
    roles = {*(own.key or ["key"]), *(own.time or "time").split(JOIN), own.issued or "issued", own.arrived}
    if own.private or marked & roles:
        return Taint(f'source "{source.name}"', (), None, frozenset(own.columns))
    return Taint(f'column {quoted(sorted(marked))} of source "{source.name}"', (), marked, marked) if marked else None


def _of_step(step: Component, taint: Taint, readings: frozenset[str]) -> Taint | None:
    own, columns = step.settings, None
    if step.type == "select":

        def kept(names: frozenset[str]) -> frozenset[str]:
            left = {name for name in names if name not in own.drop and (own.columns is None or name in own.columns)}
            return frozenset(own.rename.get(name, name) for name in left)

        columns, readings = taint.columns and kept(taint.columns), kept(readings)
        if columns is not None and not columns:
            return None
        if own.released and (readings or own.columns is None):
            problem = f"it passes the private {quoted(sorted(readings))} on" if readings else "it names no `columns`"
            raise SettingError("released", f"it cannot be released, since {problem}")
    elif step.code.summarises:
        readings = frozenset()
    elif own.released:
        raise SettingError(
            "released",
            f"it cannot be released, since a {step.type} step may pass private readings on as they are. "
            "Follow it with a select step that names the `columns` to let out, and release that",
        )
    return None if own.released else Taint(taint.origin, (*taint.path, step.name), columns, readings)
